"""The minimal workload, for timing."""

import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.lobe_fitting.lobe_fit import Values
from pipeline.model.encoding import SLICE, Encoding
from pipeline.model.latents import Latents
from pipeline.references.rows import Rows
from pipeline.references.simulators.converged import true_rows
from pipeline.sampling.source import Lobes, Samples, Source

NOISY_ESTIMATES = 256


class Slice(Source):
    """One slice of a uniform material: wi is the normal, and wo is anywhere. Its fit cannot be rendered."""

    incident_degrees = (0,)

    @property
    def steps_per_launch(self) -> int:
        return 100

    def encoding(self, inputs: str = "features", latents: Latents | None = None) -> Encoding:
        return SLICE

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        wi = mi.Vector3f(0, 0, 1)
        wo = mi.warp.square_to_uniform_sphere(sampler.next_2d())
        value, is_known = self.material.surface.using(sampler).target(wi, wo)
        return Samples(wi, wo, value, is_known)

    def held_out(self, count: int, seed: int, level: int = 0, reach: float = 0.0) -> Rows:
        wi = np.tile(np.array([0, 0, 1], np.float32), (count, 1))
        wo = spherical.uniform_sphere(np.random.default_rng(seed), count)
        rows, is_known = true_rows(self.material.surface, wi, wo, NOISY_ESTIMATES)
        return rows.at(is_known)

    def fit_lobes(self, encoding: Encoding, fit: Values, are_few: bool = False) -> Lobes:
        return Lobes(mixture=None)
