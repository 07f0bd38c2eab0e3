"""What every engine does, and the parts of a step that engines share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from pipeline.config import TrainConfig, own_parts
from pipeline.frameworks.own_network import evaluating
from pipeline.model.graph import Graph, Stage
from pipeline.model.layout import CHANNELS, Layout
from pipeline.training_engines import optimizers
from pipeline.training_engines.formula import Formula
from pipeline.training_engines.schedule import step_sizes
from pipeline.training_engines.state import State

GRADIENT_BLOCK = 2**12  # rows at a time on a CPU, so that the activations stay in cache


def fused_stages(state: State) -> tuple[Stage, ...]:
    """Return the network's layers if it is a plain MLP, which the fused kernels can train, and otherwise none."""
    graph: Graph | None = getattr(state.net, "graph", None)  # A user's own module has no graph while it trains.
    if graph is None or graph.stages is None:
        return ()
    return graph.stages


def why_not_fused(state: State, config: TrainConfig) -> str | None:
    """Return the reason why no fused engine can train this, or None if one can."""
    if parts := own_parts(config):
        return f"the fused kernels cannot run your own {' and '.join(parts)}"
    if not fused_stages(state):
        return "the fused kernels run only a plain MLP"
    return None


class Engine(ABC):
    """Takes training steps on a `State`. Callers use `warm_up`, `advance` and `close`, and a subclass defines `run`.

    Attributes:
        name: The value of the setting `engine` that chooses it.
        weights: [parameters], the network's own memory, without autograd's tracking.
        layout: The columns of a sample's row.
        output: The output activation, "exp" or "linear".
    """

    name: ClassVar[str]

    def __init__(self, state: State, config: TrainConfig) -> None:
        self.state = state
        self.config = config
        self.weights = state.net.weights.detach()
        targets = state.loss.targets if isinstance(state.loss, Formula) else CHANNELS
        self.layout = Layout(len(state.net.encoding.features), targets=targets)
        self.output = state.net.encoding.output

    @property
    def compilations(self) -> int:
        """How many graphs `torch.compile` has built for this engine."""
        return 0

    def warm_up(self, batches: Tensor) -> None:
        """Pay for compilation now, by taking steps on `batches` [steps, batch_size, row] and undoing them."""
        with self.state.preserved():
            self.advance(batches[:2])
            self.refresh_if_due(0)  # This loads the QR solver.

    def advance(self, batches: Tensor) -> Tensor:
        """Take one step for each of the batches [steps, batch_size, row], and return the losses [steps]."""
        state = self.state
        expected = (self.config.batch_size, self.layout.length)
        if batches.shape[1:] != expected or not batches.is_contiguous():
            raise ValueError(f"batches must be contiguous, of the shape (steps, *{expected}), not {batches.shape}")

        schedule = step_sizes(self.config.optimizer, self.config.steps, state.step, len(batches), state.ending)
        rates = torch.from_numpy(schedule)
        if batches.is_cuda and not state.own_optimizer:  # A user's optimizer takes its rate as a Python number.
            rates = rates.pin_memory().cuda(non_blocking=True)  # From pinned memory, this does not wait for the GPU.

        losses = self.run(batches, rates)
        state.step += len(batches)
        return losses

    @abstractmethod
    def run(self, batches: Tensor, rates: Tensor) -> Tensor:
        """Take the steps, at the learning rates [steps], and return the losses [steps].

        It updates the weights and the moments in place, and leaves counting the steps to `advance`.
        """

    def input_gradient(self, rows: Tensor) -> Tensor:
        """Return the gradient of each of the rows [N, row] by its inputs, in the first columns of [N, inputs or more].

        It is that of the row's own error, summed over its channels, and not of a mean. No weight changes.
        """
        parts = []
        for block in rows.split(len(rows) if rows.is_cuda else GRADIENT_BLOCK):
            block = block.detach().requires_grad_()
            with evaluating(self.state.net):
                loss = self.loss(self.state.leaves, block) * (CHANNELS * len(block))
            parts.append(torch.autograd.grad(loss, block)[0])
        return torch.cat(parts)

    def close(self) -> None:  # noqa: B027 - most engines hold nothing
        """Release the engine's threads and CUDA graphs."""

    # The parts of a step, in plain PyTorch.

    def loss(self, leaves: Sequence[Tensor], batch: Tensor) -> Tensor:
        """Return the loss of a batch [batch_size, row], as a function of `leaves`, the network's parameters."""
        columns = batch.T
        scale = columns[self.layout.scale]
        prediction = self.state.net.predict(columns[self.layout.features], scale, leaves)
        return self.state.loss(prediction, columns[self.layout.value], scale, columns[self.layout.kind])

    def descend(self, gradient: Tensor, rate: Tensor) -> None:
        """Take one step of Adam or SOAP, given the gradient [parameters] and the learning rate."""
        direction = optimizers.direction(self.config.optimizer, self.state.net.shapes, self.state.moments, gradient)
        self.weights.sub_(rate * direction)

    def refresh_if_due(self, steps_done: int) -> None:
        """With SOAP, refresh its bases after every `optimizer.refresh_interval` steps."""
        is_soap = "basis" in self.state.moments
        if is_soap and steps_done % self.config.optimizer.refresh_interval == 0:
            optimizers.refresh_basis(self.state.net.shapes, self.state.moments)
