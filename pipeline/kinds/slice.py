"""`experiment=slice`, the minimal workload. It is no whole material, so it gets no lobes and no verdict."""

from functools import cached_property
from typing import ClassVar

import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.config import TrainConfig
from pipeline.domains.base import Domain
from pipeline.errors import PipelineError
from pipeline.kinds.base import Kind, Lobes
from pipeline.lobe_fitting.lobe_fit import Values
from pipeline.materials.material import Material
from pipeline.model.encoding import SLICE, Encoding
from pipeline.model.latents import Latents
from pipeline.quality import at_points, plots
from pipeline.quality.assessment import SHORT, Assessment, Effort
from pipeline.quality.metrics import Metrics, errors_on
from pipeline.quality.pair import Pair, View
from pipeline.references.rows import Rows
from pipeline.references.simulators.converged import true_rows
from pipeline.sampling.dataset import Dataset, Samples

NOISY_ESTIMATES = 256


class Slice(Dataset):
    """One slice of a uniform material: wi is the normal, and wo is anywhere. Its fit cannot be rendered."""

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


class SliceKind(Kind):
    steps_per_launch: ClassVar = {"cpu": 100, "cuda": 500}
    plot_name = "lobes"
    lacks_pictures = "experiment=slice gives none"

    @staticmethod
    def takes(material: Material, config: TrainConfig) -> bool:
        return config.workload == "slice"

    def new_domain(self) -> Domain:
        if self.material.variety or self.material.traits.textured:
            raise PipelineError(
                "experiment=slice needs one uniform material. sampling.uv=[u,v] picks a texture's point."
            )
        if not self.material.surface.reference.can_estimate:
            raise PipelineError(
                "experiment=slice needs a material that can be asked at any direction, and not a table."
            )
        return super().new_domain()

    @cached_property
    def dataset(self) -> Slice:
        return Slice(self.material, self.domain)

    def smooth_recipes(self, device: str) -> list[str]:
        """It is the same job on every device."""
        return []

    def fit_lobes(self, encoding: Encoding, fit: Values) -> Lobes:
        return Lobes(mixture=None)

    def assess(self, pair: Pair, effort: Effort = SHORT) -> Assessment:
        rows = self.dataset.held_out(at_points.DIRECTIONS, seed=2)
        return Assessment(errors_on(rows, pair.fit_on(rows)))

    def plot(self, pair: Pair, metrics: Metrics) -> plots.Plot:
        return plots.Plot(plots.lobe_slices(pair, [View(1.0, 0, "front")], angles=(0,)))
