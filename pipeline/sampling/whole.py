"""Samples of a uniform material, over all directions."""

import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.fitting.lobe_fit import Values, fit_lobes
from pipeline.materials.material import Material
from pipeline.model.lobes import Mixture
from pipeline.readers import dictionary
from pipeline.readers.table import Rows
from pipeline.references.surface import on_host
from pipeline.sampling import directions
from pipeline.sampling.source import Samples, Source


class Whole(Source):
    """A material that can be asked at any pair of directions."""

    def __init__(self, material: Material) -> None:
        super().__init__(material)
        if any(plugin["type"] == "measured" for plugin in dictionary.plugins(material.description or {"type": None})):
            self.recipe = "measured"

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        wi, wo = directions.training_pair(sampler, self.material, seed)
        return Samples(wi, wo, *self.material.surface.target(wi, wo))

    def pairs(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """wi, wo, and which are valid. Half of them follow the material, and half the cosine."""
        wi, numbers = self.incident_directions(rng, count), rng.random((count, 3))
        own, is_valid = self.own_directions(wi, numbers)
        follows = np.arange(count) % 2 == 0
        return wi, np.where(follows[:, None], own, self.cosine_directions(wi, numbers)), is_valid | ~follows

    def held_out(self, count: int, seed: int) -> Rows:
        wi, wo, is_valid = self.pairs(np.random.default_rng(seed), count)
        return self.known_at(wi[is_valid], wo[is_valid])

    def mixture(self, fit: Values) -> Mixture:
        if not self.material.traits.is_smooth:
            return Mixture((), (0.0, 0.0, 0.0))
        return fit_lobes(self.material.surface, self.material.traits.support, self.material.traits.isotropic)

    def sides(self) -> list[float]:
        """The sides of wi that are worth a look of their own."""
        traits = self.material.traits
        back = traits.support.back and not traits.same_both_sides
        return [side for side, present in ((1.0, traits.support.front), (-1.0, back)) if present] or [1.0]

    def incident_directions(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return spherical.on_side(spherical.cosine_hemisphere(rng.random((count, 2))), rng.choice(self.sides(), count))

    def cosine_directions(self, wi: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Cosine-distributed on wi's side, or on both if the material transmits."""
        crossing = np.where(self.material.traits.support.transmits & (numbers[:, 2] < 0.5), -1, 1)
        return spherical.on_side(spherical.cosine_hemisphere(numbers), wi[:, 2] * crossing)

    def own_directions(self, wi: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The material's samples, and which of them are valid and not from a delta lobe."""
        wo, weight, is_delta, _ = on_host(self.material.surface.sample, wi, numbers[:, 2], numbers[:, :2])
        return wo, (weight > 0) & ~is_delta
