"""`engine=eager`: PyTorch's autograd, one operation at a time. Every other engine is tested against this one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pipeline.config import TrainConfig, own_parts
from pipeline.frameworks.pytorch import flattened
from pipeline.training_engines import table_steps
from pipeline.training_engines.base import Engine, State, StepResult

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

    def run(self, batches: Tensor, rates: Tensor, by_inputs: Tensor | None) -> Tensor:
        losses = []
        for index, (batch, rate) in enumerate(zip(batches, rates, strict=True)):
            step_number = self.state.step + index + 1
            if self.runs_own_code:
                seed_pytorch(self.config.seed, step_number, batch.device)
            result = self.step(batch, rate)
            losses.append(result.loss)
            if by_inputs is not None and result.by_inputs is not None:
                by_inputs[index, :, self.layout.features] = result.by_inputs.T
            self.refresh_if_due(step_number)
        return torch.stack(losses)

    def step(self, batch: Tensor, rate: Tensor) -> StepResult:
        """Take one step on a batch [batch_size, row]."""
        leaves = self.state.leaves
        inputs = self.inputs_of(batch).detach().requires_grad_(self.state.learns_inputs)
        if self.state.own_optimizer:

            def loss_anew() -> Tensor:
                inputs.grad = None  # L-BFGS goes backward several times, and autograd would add those up.
                return self.loss(leaves, batch, inputs)

            return StepResult(self.state.own_optimizer.step(loss_anew, float(rate)), inputs.grad)

        loss = self.loss(leaves, batch, inputs)
        tables = self.state.net.tables()
        variables = [*leaves, *tables, inputs] if self.state.learns_inputs else [*leaves, *tables]
        gradients = torch.autograd.grad(loss, variables, materialize_grads=True)  # An unused parameter gets zeros.
        self.descend(flattened(gradients[: len(leaves)]), rate)
        self._descend_tables(gradients[len(leaves) :], rate)
        return StepResult(loss.detach(), *gradients[len(leaves) + len(tables) :])

    def _descend_tables(self, gradients: Sequence[Tensor], rate: Tensor) -> None:
        """The tables of a user's network follow the same schedule as its other weights, from a peak of their own."""
        optimizer = self.config.optimizer
        for table, squares, gradient in zip(self.state.net.tables(), self.state.squares, gradients, strict=False):
            assert optimizer.table_lr
            table_steps.descend(table.detach(), squares, gradient, rate * (optimizer.table_lr / optimizer.lr))
