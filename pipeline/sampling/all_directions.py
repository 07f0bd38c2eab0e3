"""Samples of a material that can be evaluated for any pair of directions."""

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.config import TrainConfig
from pipeline.domains.base import Domain, Points
from pipeline.frameworks.host import new_sampler, on_host, to_host
from pipeline.materials.material import Material
from pipeline.model.layout import RowKind
from pipeline.references.rows import Rows
from pipeline.references.simulators.converged import DISTINCT_WI
from pipeline.sampling import directions, held_out
from pipeline.sampling.dataset import Dataset, Samples

DEFAULT_REPEATS = 16  # estimates in a noisy target, if `sampling.repeats` is not set


class AllDirections(Dataset):
    """The usual dataset: a point of the domain, a pair of directions there, and the material's value for them."""

    # A noisy reference is held out at few rows, each of many estimates.
    noisy_rows = 256
    noisy_estimates = 4096

    def __init__(self, material: Material, domain: Domain, config: TrainConfig) -> None:
        super().__init__(material, domain)
        self.repeats = (config.sampling.repeats or DEFAULT_REPEATS) if material.traits.is_noisy else 1
        self.keeps_negatives = config.loss == "unbiased"
        self.marks_coarse_rows = config.loss == "by_level"

    def draw_pair(self, sampler: "mi.Sampler", points: Points, seed: "mi.UInt32") -> tuple["mi.Vector3f", ...]:
        """Draw wi and wo for the material at each lane's point."""
        guide = self.domain.guide(points, sampler) if self.marks_coarse_rows else points.surface
        return directions.training_pair(sampler, self.material.at(guide), seed, self.domain.least_jitter(points))

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        points = self.domain.draw(sampler, seed)
        points = points._replace(surface=points.surface.replace(repeats=self.repeats))
        wi, wo = self.draw_pair(sampler, points, seed)
        value, is_known, is_erratic, glint = self.domain.lesson(points, wi, wo, sampler)
        kind = dr.select(is_erratic & self.marks_coarse_rows, RowKind.COARSE, RowKind.USUAL)
        return Samples(wi, wo, value, is_known, points.coordinates, kind=kind, site=points.site, glint=glint)

    def held_out(self, count: int, seed: int, level: int = 0, reach: float = 0.0) -> Rows:
        """Half of the directions follow the material, and half the cosine, as a renderer's do."""
        is_noisy = self.material.traits.is_noisy
        if is_noisy:
            count = min(count, self.noisy_rows)
        rng = np.random.default_rng(seed)
        points = self.domain.held_out(rng, count, level, reach)
        material = self.material.at(points.surface)
        wi = held_out.scorable_directions(material, rng, count, distinct=DISTINCT_WI // 2)
        wo, is_valid = held_out.mixed_directions(material, wi, rng.random((count, 3)))

        if is_noisy:
            rows, is_known = self.domain.mean_rows(points, wi, wo, self.noisy_estimates)
        else:
            sampler = new_sampler(seed, count)
            value, is_known = on_host(lambda wi, wo: self.domain.true_value(points, wi, wo, sampler), wi, wo)
            rows = Rows(wi, wo, value)
        point = to_host(points.coordinates, count) if points.coordinates else None
        return rows._replace(point=point).at(is_valid & is_known)
