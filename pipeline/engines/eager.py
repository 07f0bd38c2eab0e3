"""The reference engine: PyTorch's autograd, one operation at a time."""

import torch
from torch import Tensor

from pipeline.backends.pytorch import flattened
from pipeline.config import TrainConfig, own_parts
from pipeline.engines.base import Engine, State


def seed_pytorch(seed: int, step: int, device: torch.device) -> None:
    """A user's code may draw numbers, as dropout does. Like the samples, they then depend only on seed and step."""
    generator = torch.cuda.default_generators[0] if device.type == "cuda" else torch.default_generator
    generator.manual_seed((seed * 0x9E3779B97F4A7C15 + step) % 2**64)


class EagerEngine(Engine):
    name = "eager"

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        self.runs_own_code = bool(own_parts(config))

    def step(self, batch: Tensor, rate: Tensor) -> Tensor:
        leaves = self.state.leaves
        if self.state.own_optimizer:
            return self.state.own_optimizer.step(lambda: self.loss(leaves, batch), float(rate))
        loss = self.loss(leaves, batch)
        self.descend(flattened(torch.autograd.grad(loss, leaves, materialize_grads=True)), rate)
        return loss.detach()

    def run(self, batches: Tensor, rates: Tensor) -> Tensor:
        losses = []
        for step, (batch, rate) in enumerate(zip(batches, rates, strict=True), start=self.state.step + 1):
            if self.runs_own_code:
                seed_pytorch(self.config.seed, step, batch.device)
            losses.append(self.step(batch, rate))
            self.refresh_if_due(step)
        return torch.stack(losses)
