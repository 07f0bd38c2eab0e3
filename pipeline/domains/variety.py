"""What a family and a collection have in common: many uniform materials, sampled as one."""

from abc import abstractmethod
from collections.abc import Callable

import mitsuba as mi

from pipeline.domains.base import Domain, Points, run_choice
from pipeline.model.latents import Latents

Random = Callable[[], "mi.Float"]  # Each call gives a new uniform number for each lane.


class Variety(Domain):
    """A domain whose latents follow from its settings, and whose lanes each see one of a `Bank` of references."""

    latents: Latents

    def make_latents(self) -> Latents:
        return self.latents

    @abstractmethod
    def somewhere(self, choice: "mi.Float", random: Random) -> Points:
        """Return a point for each lane. `choice` picks from the bank, so neighbouring lanes should share it."""

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Points:
        return self.somewhere(run_choice(sampler, seed), sampler.next_1d)
