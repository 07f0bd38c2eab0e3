"""Steps that are replayed as a CUDA graph.

A step's kernels are so short that launching them one by one from Python costs more than running them. A CUDA graph
records those launches once, and then repeats them all with a single call.
"""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from pipeline.config import RANGES, TrainConfig
from pipeline.errors import PipelineError, cause_of
from pipeline.training_engines.base import Engine, State, StepResult
from pipeline.training_engines.eager import EagerEngine

MAX_STEPS = RANGES["sampling.steps_per_launch"][1]  # in one call of `run`


class ReplayedEngine(Engine):
    """An engine whose step can be recorded as a CUDA graph. On a CPU, it just calls that step.

    A graph takes no arguments. So the step finds its batch and its learning rate by a counter on the device.

    Attributes:
        cursor: int64 [1]. That counter: the index of the next batch among those given to `run`.
        rates: [MAX_STEPS], the learning rate for each batch.
        losses: [MAX_STEPS], where each step leaves its loss.
    """

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        self.cursor = torch.zeros(1, dtype=torch.int64, device=self.weights.device)
        self.rates = self.weights.new_zeros(MAX_STEPS)
        self.losses = self.weights.new_zeros(MAX_STEPS)
        self.graph: torch.cuda.CUDAGraph | None = None

    @abstractmethod
    def point_at(self, batches: Tensor) -> None:
        """Make these batches [steps, batch_size, row] the ones that the cursor counts."""

    @abstractmethod
    def step_at_cursor(self) -> None:
        """Take a step and advance the cursor. This must neither call Dr.Jit nor wait for the device."""

    @abstractmethod
    def give_input_gradient(self, batches: Tensor, by_inputs: Tensor) -> None:
        """Fill `by_inputs` [steps, batch_size, inputs] for the batches that have just been trained on."""

    def run(self, batches: Tensor, rates: Tensor, by_inputs: Tensor | None) -> Tensor:
        self.point_at(batches)
        self.rates[: len(rates)].copy_(rates)
        self.cursor.zero_()
        take_step = self.graph.replay if self.graph else self.step_at_cursor
        for index in range(len(batches)):
            take_step()
            self.refresh_if_due(self.state.step + index + 1)
        if by_inputs is not None:
            self.give_input_gradient(batches, by_inputs[..., self.layout.features])
        return self.losses[: len(batches)].clone()

    def first_steps(self, batches: Tensor) -> None:
        """Take a few steps without a graph, which compiles their kernels, and undo them."""
        super().warm_up(batches)

    def warm_up(self, batches: Tensor) -> None:
        self.first_steps(batches)
        if self.weights.is_cuda:
            with self.state.preserved():
                self.graph = self._capture()

    def _capture(self) -> torch.cuda.CUDAGraph:
        """Record one step.

        Recording needs a side stream, and nothing orders that against Dr.Jit's stream. So we wait for the whole device
        before and after.
        """
        graph = torch.cuda.CUDAGraph()
        side_stream = torch.cuda.Stream()
        self.cursor.zero_()
        torch.cuda.synchronize()
        try:
            # The outer `with` puts the default stream back after a failed capture, which the inner one does not.
            with torch.cuda.stream(side_stream):
                self.step_at_cursor()  # cuBLAS sets up each stream on its first use, which a capture forbids.
                with torch.cuda.graph(graph, stream=side_stream, capture_error_mode="thread_local"):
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


class ReplayedEagerEngine(ReplayedEngine, EagerEngine):
    """Replays the eager engine's step. Nothing is compiled, which suits a head's few hundred steps.

    Attributes:
        staged: [steps_per_launch, batch_size, row]. A CUDA graph reads fixed addresses, and each chunk of samples
            arrives at a new one. So each is copied here, once.
        staged_by_inputs: [steps_per_launch, batch_size, inputs], where each step leaves its gradient by the inputs.
    """

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        steps_per_launch = int(config.sampling.steps_per_launch)
        self.staged = self.weights.new_zeros(steps_per_launch, config.batch_size, self.layout.length)
        learned_inputs = self.layout.inputs if state.learns_inputs else 0
        self.staged_by_inputs = self.weights.new_zeros(steps_per_launch, config.batch_size, learned_inputs)

    def point_at(self, batches: Tensor) -> None:
        self.staged[: len(batches)].copy_(batches)

    def step_at_cursor(self) -> None:
        self.take_at_cursor(self.step)

    def give_input_gradient(self, batches: Tensor, by_inputs: Tensor) -> None:
        by_inputs.copy_(self.staged_by_inputs[: len(batches)])

    def take_at_cursor(self, step: Callable[[Tensor, Tensor], StepResult]) -> None:
        """Give `step` the batch and the rate that are due, and keep what it returns."""
        # Plain indexing would read the cursor on the host, which waits for the device.
        batch = self.staged.index_select(0, self.cursor)[0]
        rate = self.rates.index_select(0, self.cursor)
        result = step(batch, rate)
        self.losses.index_copy_(0, self.cursor, result.loss[None])
        if result.by_inputs is not None:
            self.staged_by_inputs.index_copy_(0, self.cursor, result.by_inputs.T[None])
        self.cursor.add_(1)
