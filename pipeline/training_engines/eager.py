"""`engine=eager`: PyTorch's autograd, one operation at a time. Every other engine is tested against this one."""

import torch
from torch import Tensor

from pipeline.config import TrainConfig, own_parts
from pipeline.frameworks.pytorch import flattened
from pipeline.training_engines.base import Engine, State

# 2⁶⁴ divided by the golden ratio. Its multiples lie far apart, so runs with different seeds share no step's seed.
SEED_SPACING = 0x9E3779B97F4A7C15


def seed_pytorch(seed: int, step: int, device: torch.device) -> None:
    """Seed PyTorch's global generator for one step.

    A user's code may draw random numbers, as dropout does. Like the samples, those then depend only on the seed and the
    step, so a resumed run repeats them.
    """
    generator = torch.cuda.default_generators[0] if device.type == "cuda" else torch.default_generator
    generator.manual_seed((seed * SEED_SPACING + step) % 2**64)


class EagerEngine(Engine):
    """A plain PyTorch training loop. It runs any network, loss and optimizer, on any device."""

    name = "eager"

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        self.runs_own_code = bool(own_parts(config))

    def run(self, batches: Tensor, rates: Tensor) -> Tensor:
        losses = []
        for index, (batch, rate) in enumerate(zip(batches, rates, strict=True)):
            step_number = self.state.step + index + 1
            if self.runs_own_code:
                seed_pytorch(self.config.seed, step_number, batch.device)
            losses.append(self.step(batch, rate))
            self.refresh_if_due(step_number)
        return torch.stack(losses)

    def step(self, batch: Tensor, rate: Tensor) -> Tensor:
        """Take one step on a batch [batch_size, row], and return the loss from before the update."""
        leaves = self.state.leaves
        if self.state.own_optimizer:
            return self.state.own_optimizer.step(lambda: self.loss(leaves, batch), float(rate))
        loss = self.loss(leaves, batch)
        gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)  # An unused parameter gets zeros.
        self.descend(flattened(gradients), rate)
        return loss.detach()
