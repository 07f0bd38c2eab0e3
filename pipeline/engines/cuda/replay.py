"""Steps that are replayed as a CUDA graph, since launching their kernels one by one costs more than running them."""

from abc import abstractmethod

import torch
from torch import Tensor

from pipeline.config import RANGES, TrainConfig
from pipeline.engines.base import Engine, State

MAX_STEPS = RANGES["sampling.steps_per_launch"][1]


class ReplayedEngine(Engine):
    """A graph has no arguments. So `step_at_cursor` finds its batch, rate and loss by a counter on the device."""

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        self.cursor = torch.zeros(1, dtype=torch.int64, device=self.weights.device)
        self.rates = self.weights.new_zeros(MAX_STEPS)
        self.losses = self.weights.new_zeros(MAX_STEPS)
        self.graph: torch.cuda.CUDAGraph | None = None

    @abstractmethod
    def point_at(self, batches: Tensor) -> None:
        """Make these the batches that the cursor counts."""

    @abstractmethod
    def step_at_cursor(self) -> None:
        """Take a step and advance the cursor, with no Dr.Jit call and nothing that waits for the device."""

    def run(self, batches: Tensor, rates: Tensor) -> Tensor:
        self.point_at(batches)
        self.rates[: len(rates)].copy_(rates)
        self.cursor.zero_()
        step = self.graph.replay if self.graph else self.step_at_cursor
        for index in range(len(batches)):
            step()
            self.refresh_if_due(self.state.step + index + 1)
        return self.losses[: len(batches)].clone()

    def warm_up(self, batches: Tensor) -> None:
        super().warm_up(batches)
        if not self.weights.is_cuda:
            return
        # Capture needs a side stream, which Dr.Jit's is not ordered against: hence the full stops around it.
        side = torch.cuda.Stream()
        with self.state.preserved():
            self.cursor.zero_()
            torch.cuda.synchronize()
            with torch.cuda.stream(side):
                self.step_at_cursor()  # cuBLAS sets up each stream on first use, which a capture forbids
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                self.step_at_cursor()
            torch.cuda.synchronize()
        self.graph = graph

    def close(self) -> None:
        if self.graph:
            torch.cuda.synchronize()
            self.graph = None
