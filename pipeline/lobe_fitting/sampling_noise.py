"""How much noise a mixture of lobes adds to a render, beside the material's own sampling."""

from typing import TYPE_CHECKING

import numpy as np

from pipeline import spherical
from pipeline.frameworks import arrays
from pipeline.frameworks.host import on_host, to_host
from pipeline.model.encoding import Encoding
from pipeline.model.lobes import Mixture
from pipeline.model.model_file import Model
from pipeline.model.ops import NUMPY
from pipeline.model.scatterer import Scatterer

if TYPE_CHECKING:
    from pipeline.domains.base import Domain

SAMPLES = 2**13
MIN_COSINE = 0.15  # A ray that grazes more than that fills few pixels.


class SamplingNoise:
    """Call it with a mixture, for the mean square of its samples' weights over that of the material's own.

    Both are estimated from the material's own samples, which also reach the places that the mixture misses.
    """

    def __init__(self, domain: "Domain", encoding: Encoding) -> None:
        self.encoding = encoding
        support = encoding.support
        rng = np.random.default_rng(4)
        points = domain.held_out(rng, SAMPLES)
        sides = rng.choice(support.sides, SAMPLES)
        self.wi = spherical.from_angles(sides * rng.uniform(MIN_COSINE, 1, SAMPLES), rng.uniform(0, 2 * np.pi, SAMPLES))

        self.wo, weight, is_delta, eta = on_host(
            points.surface.sample, self.wi, rng.random(SAMPLES), rng.random((SAMPLES, 2))
        )
        value, is_known = on_host(points.surface.target, self.wi, self.wo)
        # Radiance is compressed on the way into glass, and only the energy counts.
        self.weight = np.nan_to_num(weight * eta**2) * ~is_delta * is_known
        self.value = np.nan_to_num(np.abs(value).mean(axis=1) * eta**2)

        self.latents = arrays.latents_at(encoding.latents, to_host(points.coordinates, SAMPLES), self.wi)

    def __call__(self, mixture: Mixture) -> float:
        model = Model(self.encoding, layers=[], mixture=mixture)
        with np.errstate(all="ignore"):  # Both branches of each choice are computed.
            density = Scatterer(model, NUMPY, arrays.run, list(self.wi.T), self.latents).pdf(list(self.wo.T))
        weight_in_mixture = np.divide(self.value, density, out=np.zeros(SAMPLES), where=density > 0)
        return float(self.weight @ weight_in_mixture / (self.weight @ self.weight + 1e-20))
