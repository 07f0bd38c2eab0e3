"""The domain of one point."""

import mitsuba as mi
import numpy as np

from pipeline.domains.base import Domain, Points
from pipeline.model.latents import UNIFORM, Latents
from pipeline.references.rows import Rows
from pipeline.references.simulators.converged import true_rows
from pipeline.references.surface import Surface


class UniformDomain(Domain):
    """A material that is the same everywhere. Its one point has no coordinates."""

    def __init__(self, surface: Surface) -> None:
        self.surface = surface

    def make_latents(self) -> Latents:
        return UNIFORM

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Points:
        return Points([], self.surface)

    def held_out(self, rng: np.random.Generator, count: int, level: int = 0, reach: float = 0.0) -> Points:
        return Points([], self.surface)

    def mean_rows(self, points: Points, wi: np.ndarray, wo: np.ndarray, estimates: int) -> tuple[Rows, np.ndarray]:
        """At one point, even a reference that only scatters rays has values."""
        return true_rows(self.surface, wi, wo, estimates)

    def surface_at(self, point: np.ndarray) -> Surface:
        return self.surface

    def examples(self, count: int) -> dict[str, np.ndarray]:
        return {"": np.zeros(0)}
