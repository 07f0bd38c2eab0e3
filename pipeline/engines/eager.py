"""The reference engine: PyTorch's autograd, one operation at a time."""

import torch
from torch import Tensor

from pipeline.backends.pytorch import flattened, weights_and_biases
from pipeline.config import TrainConfig
from pipeline.engines.base import Engine, State


class EagerEngine(Engine):
    name = "eager"

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        # Leaves that share the flat parameter's memory spare autograd from undoing the slicing on every step.
        self.leaves = [view.detach().requires_grad_() for view in weights_and_biases(self.weights, self.sizes)]

    def step(self, batch: Tensor, rate: Tensor) -> Tensor:
        loss = self.loss(self.leaves, batch)
        self.descend(flattened(torch.autograd.grad(loss, self.leaves)), rate)
        return loss.detach()

    def run(self, batches: Tensor, rates: Tensor) -> Tensor:
        losses = []
        for index, (batch, rate) in enumerate(zip(batches, rates, strict=True)):
            losses.append(self.step(batch, rate))
            self.refresh_if_due(self.state.step + index + 1)
        return torch.stack(losses)
