"""Samples of a material that can be evaluated for any pair of directions."""

import mitsuba as mi
import numpy as np

from pipeline.backends.host import new_sampler, on_host, to_host
from pipeline.fitting import heads
from pipeline.fitting.delta_probe import fit_delta
from pipeline.fitting.lobe_fit import Values, fit_lobes
from pipeline.fitting.sampling_noise import SamplingNoise
from pipeline.model.encoding import Encoding
from pipeline.model.lobes import Mixture
from pipeline.references.rows import Rows
from pipeline.sampling import directions, held_out
from pipeline.sampling.source import Lobes, Samples, Source

NO_LOBES = Mixture((), (0.0, 0.0, 0.0))
TOLERABLE_NOISE = 1.5  # of analytic lobes, over the material's own
WORTHWHILE_NOISE = 0.7  # of learned lobes, over that of analytic ones, which are cheaper to render


class AllDirections(Source):
    """The usual source: a point of the domain, a pair of directions there, and the material's value for them."""

    covers_all_directions = True

    def recipes(self, device: str) -> list[str]:
        if not self.material.traits.is_smooth:
            return super().recipes(device)
        if self.domain.recipe:
            return [self.domain.recipe]
        recipes = ["measured"] if self.material.uses_plugin("measured") else []
        if self.material.description and self.material.description.get("type") == "hair":
            recipes.append("fibre")
        return [*recipes, "cuda"] if device == "cuda" else recipes

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        points = self.domain.draw(sampler, seed)
        wi, wo = directions.training_pair(sampler, self.material.at(points.surface), seed)
        target = self.domain.target(points, wi, wo, sampler)
        return Samples(wi, wo, target.value, target.is_known, points.coordinates)

    def held_out(self, count: int, seed: int, level: int = 0, reach: float = 0.0) -> Rows:
        """Half of the directions follow the material, and half the cosine, as a renderer's do."""
        rng = np.random.default_rng(seed)
        points = self.domain.held_out(rng, count, level, reach)
        wi = held_out.incident_directions(self.material.traits, rng, count)
        wo, is_valid = held_out.mixed_directions(self.material.at(points.surface), wi, rng.random((count, 3)))

        sampler = new_sampler(seed, count)
        value, is_known = on_host(lambda wi, wo: self.domain.true_value(points, wi, wo, sampler), wi, wo)
        point = to_host(points.coordinates, count) if points.coordinates else None
        return Rows(wi, wo, value, point).at(is_valid & is_known)

    def _analytic_lobes(self, encoding: Encoding, are_few: bool) -> Mixture:
        traits = self.material.traits
        surface = self.material.surface
        if self.domain.is_one_point:
            return fit_lobes(surface, traits.support, traits.isotropic, are_few=are_few)
        # The flags of one member say nothing of a whole family or collection.
        is_glossy = bool(self.material.variety or surface.reference.lobe_flags() & +mi.BSDFFlags.Glossy)
        return heads.fit_sampling_head(self.domain, encoding, is_glossy, are_few)

    def _sampling_lobes(self, encoding: Encoding, are_few: bool) -> Mixture:
        """Return analytic lobes, or learned ones where those are too noisy and these do better."""
        analytic = self._analytic_lobes(encoding, are_few)
        noise = SamplingNoise(self.domain, encoding)
        analytic_noise = noise(analytic)
        if analytic_noise <= TOLERABLE_NOISE:
            return analytic
        learned = heads.fit_learned_lobes(self.domain, encoding)
        return learned if noise(learned) < WORTHWHILE_NOISE * analytic_noise else analytic

    def fit_lobes(self, encoding: Encoding, fit: Values, are_few: bool = False) -> Lobes:
        traits = self.material.traits
        mixture = self._sampling_lobes(encoding, are_few) if traits.is_smooth else NO_LOBES
        if self.domain.is_one_point:
            return Lobes(mixture, fit_delta(self.material))
        return Lobes(mixture, heads.fit_delta_head(self.domain, encoding) if traits.has_delta else None)
