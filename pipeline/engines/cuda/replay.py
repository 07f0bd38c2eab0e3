"""Steps that are replayed as a CUDA graph, since launching their kernels one by one costs more than running them."""

from abc import abstractmethod

import torch
from torch import Tensor

from pipeline.config import RANGES, TrainConfig
from pipeline.engines.base import Engine, State
from pipeline.errors import PipelineError, cause_of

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

    def first_steps(self, batches: Tensor) -> None:
        """Compile the step's kernels."""
        super().warm_up(batches)

    def warm_up(self, batches: Tensor) -> None:
        self.first_steps(batches)
        if self.weights.is_cuda:
            with self.state.preserved():
                self.graph = self._capture()

    def _capture(self) -> torch.cuda.CUDAGraph:
        """This needs a side stream, which Dr.Jit's is not ordered against: hence the full stops around it."""
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        self.cursor.zero_()
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(side):  # also puts the stream back after a failed capture, which `graph` does not
                self.step_at_cursor()  # cuBLAS sets up each stream on first use, which a capture forbids
                with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                    self.step_at_cursor()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise PipelineError(
                f"engine={self.name}: its step cannot be captured as a CUDA graph: {cause_of(error)} Use engine=eager."
            ) from error
        finally:
            torch.cuda.synchronize()
        return graph

    def close(self) -> None:
        if self.graph:
            torch.cuda.synchronize()
            self.graph = None
