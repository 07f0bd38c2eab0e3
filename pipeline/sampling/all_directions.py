"""Samples of a material that can be evaluated for any pair of directions."""

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.config import TrainConfig
from pipeline.domains.base import Domain, Points
from pipeline.frameworks.host import new_sampler, on_host, to_host
from pipeline.lobe_fitting import heads
from pipeline.lobe_fitting.delta_probe import fit_delta
from pipeline.lobe_fitting.lobe_fit import Values, fit_lobes
from pipeline.lobe_fitting.sampling_noise import SamplingNoise
from pipeline.materials.material import Material
from pipeline.model.encoding import Encoding
from pipeline.model.layout import RowKind
from pipeline.model.lobes import Mixture
from pipeline.references.rows import Rows
from pipeline.references.simulators.converged import DISTINCT_WI, mean_of_estimates, true_rows
from pipeline.references.surface import Target
from pipeline.sampling import directions, held_out
from pipeline.sampling.source import Lobes, Samples, Source

NO_LOBES = Mixture((), (0.0, 0.0, 0.0))
TOLERABLE_NOISE = 1.5  # of analytic lobes, over the material's own
WORTHWHILE_NOISE = 0.7  # of learned lobes, over that of analytic ones, which are cheaper to render
DEFAULT_REPEATS = 16  # estimates in a noisy target, if `sampling.repeats` is not set


class AllDirections(Source):
    """The usual source: a point of the domain, a pair of directions there, and the material's value for them."""

    covers_all_directions = True
    # A noisy reference is held out at few rows, each of many estimates.
    noisy_rows = 256
    noisy_estimates = 4096

    def __init__(self, material: Material, domain: Domain | None = None, config: TrainConfig | None = None) -> None:
        super().__init__(material, domain)
        repeats = config.sampling.repeats if config else None
        self.repeats = (repeats or DEFAULT_REPEATS) if material.traits.is_noisy else 1
        self.keeps_negatives = bool(config and config.loss == "unbiased")
        self.marks_coarse_rows = bool(config and config.loss == "by_level")

    def recipes_of_loss(self) -> list[str]:
        """Return the recipes that make the fit learn the mean, where its targets would otherwise mislead it."""
        traits = self.material.traits
        if not traits.is_noisy:
            return ["levels"] if self.domain.grid else []
        return ["noisy", "sparse"] if traits.is_sparse and not self.material.is_native else ["noisy"]

    def recipes(self, device: str) -> list[str]:
        traits = self.material.traits
        if not traits.is_smooth:
            return super().recipes(device)
        recipes = self.recipes_of_loss()
        if self.domain.recipe:
            return [*recipes, self.domain.recipe, *self.domain.more_recipes()]
        if self.material.uses_plugin("measured"):
            recipes = ["measured", "saturated", *recipes] if traits.gamut.is_wide else ["measured", *recipes]
        if self.material.description and self.material.description.get("type") == "hair":
            recipes.append("fibre")
        return [*recipes, "cuda"] if device == "cuda" else recipes

    def draw_pair(self, sampler: "mi.Sampler", points: Points, seed: "mi.UInt32") -> tuple["mi.Vector3f", ...]:
        """Draw wi and wo for the material at each lane's point."""
        guide = self.domain.guide(points, sampler) if self.marks_coarse_rows else points.surface
        return directions.training_pair(sampler, self.material.at(guide), seed, self.domain.least_jitter(points))

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        points = self.domain.draw(sampler, seed)
        points = points._replace(surface=points.surface.replace(repeats=self.repeats))
        wi, wo = self.draw_pair(sampler, points, seed)
        value, is_known = self.domain.target(points, wi, wo, sampler)
        is_coarse = self.domain.is_coarse(points) if self.marks_coarse_rows else mi.Bool(False)
        kind = dr.select(is_coarse, RowKind.COARSE, RowKind.USUAL)
        return Samples(wi, wo, value, is_known, points.coordinates, kind=kind, site=points.site)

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

        def estimator(copies: int, wi: "mi.Vector3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> Target:
            return self.domain.true_value(points.tiled(copies), wi, wo, sampler)

        if self.domain.is_one_point:
            rows, is_known = true_rows(points.surface, wi, wo, self.noisy_estimates)
        elif is_noisy:
            rows, is_known = mean_of_estimates(estimator, wi, wo, self.noisy_estimates)
        else:
            sampler = new_sampler(seed, count)
            value, is_known = on_host(lambda wi, wo: self.domain.true_value(points, wi, wo, sampler), wi, wo)
            rows = Rows(wi, wo, value)
        point = to_host(points.coordinates, count) if points.coordinates else None
        return rows._replace(point=point).at(is_valid & is_known)

    def _analytic_lobes(self, encoding: Encoding, fit: Values, are_few: bool) -> Mixture:
        traits = self.material.traits
        surface = self.material.surface
        if self.domain.is_one_point:
            # The fit is a quieter witness than a noisy reference that has no sampling of its own.
            values = fit if traits.is_sparse else None
            return fit_lobes(surface, traits.support, traits.isotropic, values, are_few)
        # The flags of one member say nothing of a whole family or collection.
        is_glossy = bool(self.material.variety or surface.reference.lobe_flags() & +mi.BSDFFlags.Glossy)
        return heads.fit_sampling_head(self.domain, encoding, is_glossy, are_few)

    def _sampling_lobes(self, encoding: Encoding, fit: Values, are_few: bool) -> Mixture:
        """Return analytic lobes, or learned ones where those are too noisy and these do better."""
        analytic = self._analytic_lobes(encoding, fit, are_few)
        if self.material.traits.is_noisy:  # Its own samples are no standard to hold the lobes to.
            return analytic
        noise = SamplingNoise(self.domain, encoding)
        analytic_noise = noise(analytic)
        if analytic_noise <= TOLERABLE_NOISE:
            return analytic
        learned = heads.fit_learned_lobes(self.domain, encoding)
        return learned if noise(learned) < WORTHWHILE_NOISE * analytic_noise else analytic

    def fit_lobes(self, encoding: Encoding, fit: Values, are_few: bool = False) -> Lobes:
        traits = self.material.traits
        mixture = self._sampling_lobes(encoding, fit, are_few) if traits.is_smooth else NO_LOBES
        if self.domain.is_one_point:
            return Lobes(mixture, fit_delta(self.material))
        return Lobes(mixture, heads.fit_delta_head(self.domain, encoding) if traits.has_delta else None)
