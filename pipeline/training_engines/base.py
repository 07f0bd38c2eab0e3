"""What every engine does, and the parts of a step that engines share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from pipeline.config import TrainConfig, own_parts
from pipeline.model.graph import Graph, Stage
from pipeline.model.layout import CHANNELS, Layout
from pipeline.training_engines import optimizers
from pipeline.training_engines.formula import Recorded
from pipeline.training_engines.schedule import step_sizes
from pipeline.training_engines.state import State


class StepResult(NamedTuple):
    """What one step finds, before it changes the weights."""

    loss: Tensor
    by_inputs: Tensor | None = None  # [inputs, batch_size], the loss's gradient, if the state `learns_inputs`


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


def _require_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape or not tensor.is_contiguous():
        raise ValueError(f"{name} must be contiguous, of the shape {shape}, not {tuple(tensor.shape)}")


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
        targets = state.loss.targets if isinstance(state.loss, Recorded) else CHANNELS
        self.layout = Layout(len(state.net.encoding.features), targets=targets)
        self.output = state.net.encoding.output

    @property
    def compilations(self) -> int:
        """How many graphs `torch.compile` has built for this engine."""
        return 0

    def warm_up(self, batches: Tensor) -> None:
        """Pay for compilation now, by taking steps on `batches` [steps, batch_size, row] and undoing them."""
        with self.state.preserved():
            first = batches[:2]
            shape = (*first.shape[:2], self.layout.gradient_length)
            self.advance(first, first.new_empty(shape) if self.state.learns_inputs else None)
            self.refresh_if_due(0)  # This loads the QR solver.

    def advance(self, batches: Tensor, by_inputs: Tensor | None = None) -> Tensor:
        """Take one step for each of the batches [steps, batch_size, row], and return the losses [steps].

        Args:
            by_inputs: [steps, batch_size, layout.gradient_length], if the state `learns_inputs`. Each step's backward
                pass leaves its loss's gradient by the network's inputs in the first columns.
        """
        state = self.state
        _require_shape("batches", batches, (len(batches), self.config.batch_size, self.layout.length))
        if by_inputs is not None:
            if not state.learns_inputs:
                raise ValueError("by_inputs needs an engine whose state learns_inputs")
            _require_shape("by_inputs", by_inputs, (*batches.shape[:2], self.layout.gradient_length))

        schedule = step_sizes(self.config.optimizer, self.config.steps, state.step, len(batches), state.ending)
        rates = torch.from_numpy(schedule)
        if batches.is_cuda and not state.own_optimizer:  # A user's optimizer takes its rate as a Python number.
            rates = rates.pin_memory().cuda(non_blocking=True)  # From pinned memory, this does not wait for the GPU.

        losses = self.run(batches, rates, by_inputs)
        state.step += len(batches)
        return losses

    @abstractmethod
    def run(self, batches: Tensor, rates: Tensor, by_inputs: Tensor | None) -> Tensor:
        """Take the steps, at the learning rates [steps], and return the losses [steps].

        It updates the weights and the moments in place, and leaves counting the steps to `advance`.
        """

    def close(self) -> None:  # noqa: B027 - most engines hold nothing
        """Release the engine's threads and CUDA graphs."""

    # The parts of a step, in plain PyTorch.

    def inputs_of(self, batch: Tensor) -> Tensor:
        """Return the network's inputs [inputs, N] in rows [N, row]."""
        return batch.T[self.layout.features]

    def loss(self, leaves: Sequence[Tensor], batch: Tensor, inputs: Tensor | None = None) -> Tensor:
        """Return the loss of a batch [batch_size, row], as a function of `leaves`, the network's parameters.

        To differentiate by the inputs too, pass `inputs_of(batch)` as well.
        """
        columns = batch.T
        scale = columns[self.layout.scale]
        prediction = self.state.net.predict(self.inputs_of(batch) if inputs is None else inputs, scale, leaves)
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
