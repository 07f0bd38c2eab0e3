"""What an engine must do: advance a state over batches, or say why it declines."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from pipeline.config import TrainConfig, own_parts
from pipeline.engines import optimizers
from pipeline.engines.schedule import step_sizes
from pipeline.engines.state import State
from pipeline.model.graph import Stage
from pipeline.model.layout import Layout


def fused_stages(state: State) -> tuple[Stage, ...]:
    """What the fused kernels train. Empty for any other network."""
    graph = getattr(state.net, "graph", None)
    return (graph.stages or ()) if graph else ()


def why_not_fused(state: State, config: TrainConfig) -> str | None:
    if parts := own_parts(config):
        return f"the fused kernels cannot run your own {' and '.join(parts)}"
    return None if fused_stages(state) else "the fused kernels run only a plain MLP"


class Engine(ABC):
    name: ClassVar[str]

    def __init__(self, state: State, config: TrainConfig) -> None:
        self.state = state
        self.config = config
        self.weights = state.net.weights.detach()
        self.layout = Layout(len(state.net.encoding.features))
        self.output = state.net.encoding.output

    @property
    def compilations(self) -> int:
        """How many graphs `torch.compile` has built for this engine."""
        return 0

    def advance(self, batches: Tensor) -> Tensor:
        """Take one step for each of the batches [steps, batch_size, row], and return each step's loss."""
        expected = (self.config.batch_size, self.layout.length)
        if batches.shape[1:] != expected or not batches.is_contiguous():
            raise ValueError(f"batches must be contiguous, of the shape (steps, *{expected}), not {batches.shape}")
        rates = step_sizes(self.config.optimizer, self.config.steps, self.state.step, len(batches), self.state.ending)
        on_host = torch.from_numpy(rates)
        # From pinned memory, the upload does not wait for the GPU.
        uploads = batches.is_cuda and not self.state.own_optimizer
        losses = self.run(batches, on_host.pin_memory().cuda(non_blocking=True) if uploads else on_host)
        self.state.step += len(batches)
        return losses

    def warm_up(self, batches: Tensor) -> None:
        """Pay for compilation now, and leave the state as it was."""
        with self.state.preserved():
            self.advance(batches[:2])
            self.refresh_if_due(0)  # loads the QR solver

    def loss(self, leaves: Sequence[Tensor], batch: Tensor) -> Tensor:
        """The loss of a batch, in PyTorch."""
        columns, layout = batch.T, self.layout
        predicted = self.state.net.predict(columns[layout.features], columns[layout.scale], leaves)
        return self.state.loss(predicted, columns[layout.value], columns[layout.scale])

    def descend(self, gradient: Tensor, rate: Tensor) -> None:
        state = self.state
        self.weights.sub_(rate * optimizers.direction(self.config.optimizer, state.net.shapes, state.moments, gradient))

    def refresh_if_due(self, steps_done: int) -> None:
        if "basis" in self.state.moments and steps_done % self.config.optimizer.refresh_interval == 0:
            optimizers.refresh_basis(self.state.net.shapes, self.state.moments)

    def close(self) -> None:  # noqa: B027 - most engines hold nothing
        """Release threads and graphs."""

    @abstractmethod
    def run(self, batches: Tensor, rates: Tensor) -> Tensor:
        """The steps themselves: update the weights and moments in place, and return the losses [steps]."""
