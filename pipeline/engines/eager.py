"""The reference engine: PyTorch's autograd, one operation at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pipeline.config import TrainConfig
from pipeline.engines import optimizers
from pipeline.engines.base import Engine, State
from pipeline.network.batch import CHANNELS
from pipeline.network.losses import mean_loss
from pipeline.network.mlp import predict, weights_and_biases


class EagerEngine(Engine):
    name = "eager"

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        # Leaves that share the flat parameter's memory spare autograd from undoing the slicing on every step.
        self.leaves = [view.detach().requires_grad_() for view in weights_and_biases(self.weights, self.sizes)]

    def loss(self, tensors: Sequence[Tensor], batch: Tensor) -> Tensor:
        columns, inputs = batch.T, self.sizes[0]
        predicted = predict(tensors, self.output, columns[:inputs], columns[inputs + CHANNELS])
        return mean_loss(self.config.loss, predicted, columns[inputs : inputs + CHANNELS])

    def descend(self, gradients: Sequence[Tensor], rate: Tensor) -> None:
        gradient = torch.cat([piece.reshape(-1) for piece in gradients])
        self.weights.sub_(rate * optimizers.direction(self.config.optimizer, self.sizes, self.state.moments, gradient))

    def step(self, batch: Tensor, rate: Tensor) -> Tensor:
        loss = self.loss(self.leaves, batch)
        self.descend(torch.autograd.grad(loss, self.leaves), rate)
        return loss.detach()

    def run(self, batches: Tensor, rates: Tensor) -> Tensor:
        losses = []
        for steps_done, (batch, rate) in enumerate(zip(batches, rates, strict=True), start=self.state.step + 1):
            losses.append(self.step(batch, rate))
            if optimizers.refreshes_after(self.config.optimizer, steps_done):
                optimizers.refresh_basis(self.sizes, self.state.moments)
        return torch.stack(losses)
