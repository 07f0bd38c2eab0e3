"""The two ways in which a table of latents follows its gradient: entry by entry, or through a user's encoder."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pipeline.errors import PipelineError, cause_of
from pipeline.frameworks.own_network import MakeNetwork
from pipeline.training_engines.eager import seed_pytorch

BETA1 = 0.7  # There are only some hundreds of updates, so Adam's averages must forget quickly.
BETA2 = 0.95
# Adam's epsilon, in units of one sample's gradient. An entry that few samples reach moves less, and not by their noise.
DAMPING = 1.0

ENCODER_RATE = 0.002
ENCODER_STEPS = 4  # in each update
WARM_START_RATE = 0.01
WARM_START_STEPS = 400
WARM_START_BATCH = 1024
BLOCK = 2**14  # entries that go through an encoder at a time


class TableOptimizer(ABC):
    """Its `tensors` are all of its state, and a checkpoint stores them. It never makes the host wait for a GPU."""

    def __init__(self, parameters: Tensor) -> None:
        self.parameters = parameters
        self.mean = torch.zeros_like(parameters)
        self.variance = torch.zeros_like(parameters)
        self.steps = torch.zeros(1, device="cpu")  # The host counts them.

    def tensors(self) -> dict[str, Tensor]:
        return {"parameters": self.parameters, "mean": self.mean, "variance": self.variance, "steps": self.steps}

    def _descend(self, gradient: Tensor, rate: Tensor | float, damping: float) -> None:
        """Take one step of Adam."""
        self.steps += 1
        self.mean.lerp_(gradient, 1 - BETA1)
        self.variance.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
        spread = (self.variance / (1 - BETA2 ** self.steps.item())).sqrt_().add_(damping)
        self.parameters.addcdiv_(self.mean * rate, spread, value=-1 / (1 - BETA1 ** self.steps.item()))

    @abstractmethod
    def values(self) -> Tensor:
        """Return the table's values [entries, columns] as they are now."""

    @abstractmethod
    def step(self, gradient: Tensor, rate_fraction: float) -> None:
        """Follow a gradient [entries, columns], which is a sum over samples, at this fraction of the peak rate."""

    def require_finite(self) -> None:
        """Refuse values that have not all been finite, if a user's code gives them. This may wait for the device."""
        return


class FreeEntries(TableOptimizer):
    """Each entry is a parameter of its own."""

    def __init__(self, values: Tensor, rates: np.ndarray) -> None:
        super().__init__(values)
        self.rates = values.new_tensor(rates)

    def values(self) -> Tensor:
        """Return the parameters themselves, so that whoever limits them to what can be stored does so for good."""
        return self.parameters

    def step(self, gradient: Tensor, rate_fraction: float) -> None:
        self._descend(gradient, self.rates * rate_fraction, DAMPING)


class EncodedEntries(TableOptimizer):
    """The entries are what a user's module makes of their descriptors, which it gets with unit variance."""

    def __init__(self, make: MakeNetwork, descriptors: Tensor, columns: int, seed: int) -> None:
        self.descriptors = descriptors
        self.is_finite = descriptors.new_ones((), dtype=torch.bool)
        some = self.descriptors[:: max(len(descriptors) // BLOCK, 1)].float()
        self.centre = some.mean(dim=0)
        self.spread = some.std(dim=0, correction=0) + 1e-3
        self.columns = columns

        seed_pytorch(seed, 0, torch.device("cpu"))
        try:
            self.module = make(descriptors.shape[1], columns)
        except TypeError as error:
            raise PipelineError(f"encoder(inputs, outputs) cannot be called: {cause_of(error)}.") from error
        if not isinstance(self.module, torch.nn.Module):
            raise PipelineError(
                f"encoder(inputs, outputs) gives a {type(self.module).__name__}. Give a torch.nn.Module."
            )

        # A texel's latents must not depend on which others are encoded with it.
        self.module.eval().to(descriptors.device)
        self.leaves = [leaf for leaf in self.module.parameters() if leaf.requires_grad]
        super().__init__(torch.cat([self.centre[:0], *(leaf.detach().flatten() for leaf in self.leaves)]))
        torch.nn.utils.vector_to_parameters(self.parameters, self.leaves)  # They become views of it.

    def _encoded(self, entries: Tensor | slice) -> Tensor:
        inputs = (self.descriptors[entries].float() - self.centre) / self.spread
        outputs = self.module(inputs)
        if getattr(outputs, "shape", None) != (len(inputs), self.columns):
            found = list(outputs.shape) if torch.is_tensor(outputs) else f"a {type(outputs).__name__}"
            raise PipelineError(f"The encoder gives {found}. It must give [N, outputs], here [N, {self.columns}].")
        return outputs

    def _follow(self, blocks: Iterator[tuple[Tensor, Tensor]], rate: float) -> None:
        """Take one step, given blocks of the module's outputs with the loss's gradient by those."""
        gradient = torch.zeros_like(self.parameters)
        for outputs, by_outputs in blocks:
            parts = torch.autograd.grad(outputs, self.leaves, by_outputs, materialize_grads=True)
            gradient += torch.cat([part.flatten() for part in parts])
        self._descend(gradient, rate, damping=1e-12)

    def imitate(self, baked: np.ndarray) -> np.ndarray:
        """Teach the module to give the baked latents, so that the run starts from those. Return what it then gives."""
        goal = self.centre.new_tensor(baked)
        generator = torch.Generator().manual_seed(0)
        for step in range(WARM_START_STEPS if self.leaves else 0):
            entries = torch.randint(len(goal), (WARM_START_BATCH,), generator=generator).to(goal.device)
            outputs = self._encoded(entries)
            block = (outputs, outputs.detach() - goal[entries])
            self._follow(iter([block]), WARM_START_RATE * (1 - step / WARM_START_STEPS))
        for moment in (self.mean, self.variance, self.steps):
            moment.zero_()
        values = self.values()
        self.require_finite()
        return values.cpu().numpy()

    @torch.no_grad()
    def values(self) -> Tensor:
        blocks = (slice(first, first + BLOCK) for first in range(0, len(self.descriptors), BLOCK))
        values = torch.cat([self._encoded(block) for block in blocks]).float()
        self.is_finite &= values.isfinite().all()
        return values.nan_to_num()

    def require_finite(self) -> None:
        if not self.is_finite:
            raise PipelineError("The encoder gives latents that are not finite.")

    def step(self, gradient: Tensor, rate_fraction: float) -> None:
        # A CPU skips the entries that have no gradient. A GPU would have to tell the host how many those are.
        every_entry = torch.arange(len(gradient), device=gradient.device)
        reached = every_entry[gradient.any(dim=1)] if gradient.is_cpu else every_entry
        for part in range(ENCODER_STEPS if self.leaves else 0):
            blocks = reached[part::ENCODER_STEPS].split(BLOCK)
            self._follow(((self._encoded(x), gradient[x]) for x in blocks), ENCODER_RATE * rate_fraction)
