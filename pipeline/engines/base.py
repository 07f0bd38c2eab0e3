"""The state that engines share, and what an engine must do with it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from pipeline.backends.pytorch import NeuralBSDF, predict
from pipeline.config import TrainConfig
from pipeline.engines import optimizers
from pipeline.engines.losses import mean_loss
from pipeline.model.layout import CHANNELS, row_length


@dataclass
class State:
    net: NeuralBSDF
    moments: optimizers.Moments
    step: int = 0  # steps done

    @classmethod
    def start(cls, net: NeuralBSDF, config: TrainConfig) -> "State":
        return cls(net, optimizers.initial_moments(config.optimizer, net.weights.detach(), net.sizes))

    def tensors(self) -> dict[str, Tensor]:
        return {"weights": self.net.weights.detach(), **self.moments}

    def restore(self, tensors: Mapping[str, Tensor], step: int) -> None:
        """Engines hold on to the tensors' addresses, so this copies into them."""
        for name, tensor in self.tensors().items():
            tensor.copy_(tensors[name])
        self.step = step

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Undo the steps taken inside."""
        before, step = {name: tensor.clone() for name, tensor in self.tensors().items()}, self.step
        try:
            yield
        finally:
            self.restore(before, step)


class Engine(ABC):
    name: ClassVar[str]

    def __init__(self, state: State, config: TrainConfig) -> None:
        self.state = state
        self.config = config
        self.weights = state.net.weights.detach()
        self.sizes = state.net.sizes
        self.output = state.net.model.encoding.output

    @property
    def compilations(self) -> int:
        """How many graphs `torch.compile` has built for this engine."""
        return 0

    def advance(self, batches: Tensor) -> Tensor:
        """Take one step for each of the batches [steps, batch_size, row], and return each step's loss."""
        expected = (self.config.batch_size, row_length(self.sizes[0]))
        if batches.shape[1:] != expected or not batches.is_contiguous():
            raise ValueError(f"batches must be contiguous, of the shape (steps, *{expected}), not {batches.shape}")
        rates = optimizers.step_sizes(self.config.optimizer, self.config.steps, self.state.step, len(batches))
        on_host = torch.from_numpy(rates)
        # From pinned memory, the upload does not wait for the GPU.
        losses = self.run(batches, on_host.pin_memory().cuda(non_blocking=True) if batches.is_cuda else on_host)
        self.state.step += len(batches)
        return losses

    def warm_up(self, batches: Tensor) -> None:
        """Pay for compilation now, and leave the state as it was."""
        with self.state.preserved():
            self.advance(batches[:2])
            self.refresh_if_due(0)  # loads the QR solver

    def loss(self, tensors: Sequence[Tensor], batch: Tensor) -> Tensor:
        """The loss of a batch, in PyTorch, for the given `weights_and_biases`."""
        columns, inputs = batch.T, self.sizes[0]
        predicted = predict(tensors, self.output, columns[:inputs], columns[inputs + CHANNELS])
        return mean_loss(self.config.loss, predicted, columns[inputs : inputs + CHANNELS])

    def descend(self, gradient: Tensor, rate: Tensor) -> None:
        self.weights.sub_(rate * optimizers.direction(self.config.optimizer, self.sizes, self.state.moments, gradient))

    def refresh_if_due(self, steps_done: int) -> None:
        if self.config.optimizer.name == "soap" and steps_done % self.config.optimizer.refresh_interval == 0:
            optimizers.refresh_basis(self.sizes, self.state.moments)

    def close(self) -> None:  # noqa: B027 - most engines hold nothing
        """Release threads and graphs."""

    @abstractmethod
    def run(self, batches: Tensor, rates: Tensor) -> Tensor:
        """The steps themselves: update the weights and moments in place, and return the losses [steps]."""
