"""Scoring a way to draw wo: the variance that it gives a render, and whether its samples follow its density.

The render is that of a white sky, so a sample is worth its weight. Only the smooth part of the material counts.

The χ² test's bins follow the samples, so it holds for lobes of any width. It finds a density that is 3% off.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.domains.base import Domain
from pipeline.frameworks import arrays
from pipeline.frameworks.host import on_host
from pipeline.frameworks.traced import channel_mean
from pipeline.model.model_file import Model
from pipeline.model.ops import NUMPY
from pipeline.model.scatterer import Scatterer
from pipeline.quality import chi_square
from pipeline.quality.pair import Fit, Pair, on_arrays
from pipeline.quality.render_check import COSINE_BANDS

VIEWS = 8
SAMPLES = 2**16  # for each view
GUIDE_SAMPLES = 2**12  # of the source's own, for each view
SIGNIFICANCE = 0.001
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


class WeighedSamples(NamedTuple):
    wo: np.ndarray  # [N, 3]
    weight: np.ndarray  # [N]: the mean of RGB, which is zero if the sample failed, and NaN for a delta lobe's
    is_valid: np.ndarray  # [N]


@dataclass(frozen=True)
class Incidence:
    """A material and its fit at one point, seen from one direction wi [3]."""

    pair: Pair
    wi: np.ndarray

    def repeated(self, count: int) -> np.ndarray:
        return np.tile(self.wi, (count, 1))

    def is_lit(self, wo: np.ndarray) -> np.ndarray:
        """Tell which wo [N, 3] are on a side to which the material scatters. A render ignores the others."""
        support = self.pair.material.traits.support
        reflects, transmits = (
            (support.reflects_front, support.transmits_front)
            if self.wi[2] > 0
            else (support.reflects_back, support.transmits_back)
        )
        side = wo[:, 2] * self.wi[2]
        return (side > 0) & reflects | (side < 0) & transmits

    def weighed(self, wo: np.ndarray, density: np.ndarray) -> WeighedSamples:
        """Weigh samples by the fit. Radiance is compressed on the way into glass, and only the energy counts."""
        wi = self.repeated(len(wo))
        is_valid = self.is_lit(wo)
        wo = np.where(is_valid[:, None], wo, wi)
        eta = spherical.relative_eta(wi, wo, self.pair.material.traits.support.eta)
        energy = self.pair.fit(wi, wo).mean(axis=1, dtype=np.float64) * eta**2
        weight = np.divide(energy, density, out=np.zeros(len(wo)), where=is_valid & (density > 0))
        return WeighedSamples(wo, weight, is_valid)


class DirectionSampler(NamedTuple):
    draw: Callable[[Incidence, np.ndarray], WeighedSamples]  # from uniform numbers [N, 3]
    density: Callable[[Incidence, np.ndarray], np.ndarray] | None  # at wo [N, 3]; None if it is not known


def users_sampler(sample: Fit, pdf: Fit) -> DirectionSampler:
    """`sample(wi, numbers)` gives wo [N, 3], or zeros where it fails, and `pdf(wi, wo)` gives the density [N]."""

    def density(at: Incidence, wo: np.ndarray) -> np.ndarray:
        is_lit = at.is_lit(wo)
        found = np.zeros(len(wo))
        if is_lit.any():
            found[is_lit] = on_arrays(pdf, at.repeated(int(is_lit.sum())), wo[is_lit], at.pair.point)
        return found

    def draw(at: Incidence, numbers: np.ndarray) -> WeighedSamples:
        wo = on_arrays(sample, at.repeated(len(numbers)), numbers, at.pair.point)
        return at.weighed(wo, density(at, wo))

    return DirectionSampler(draw, density)


def lobes_sampler(model: Model) -> DirectionSampler:
    """Sample a model's lobes, with the plugin's own code. It needs no network."""

    def scatterer(at: Incidence, count: int) -> Scatterer:
        assert at.pair.point is not None
        latents = arrays.latents_at(model.encoding.latents, at.pair.point[None], at.wi[None])
        in_each_lane = [np.broadcast_to(latent, count) for latent in latents]
        return Scatterer(model, NUMPY, arrays.run, list(at.repeated(count).T), in_each_lane)

    def density(at: Incidence, wo: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):  # Both branches of each choice are computed.
            return scatterer(at, len(wo)).pdf(list(wo.T))

    def draw(at: Incidence, numbers: np.ndarray) -> WeighedSamples:
        with np.errstate(all="ignore"):
            sample = scatterer(at, len(numbers)).sample(numbers[:, 2], list(numbers.T[:2]))
        return at.weighed(np.where(sample.pdf > 0, list(sample.wo), 0).T, sample.pdf)

    return DirectionSampler(draw, density)


def _draw_from_source(at: Incidence, numbers: np.ndarray) -> WeighedSamples:
    def draw(wi: "mi.Vector3f", numbers: "mi.Vector3f") -> tuple[Any, ...]:
        sample, weight, is_valid, is_delta = at.pair.material.surface.drawn(wi, numbers.z, mi.Point2f(numbers.xy))
        eta = dr.select(sample.eta > 0, sample.eta, 1)
        return sample.wo, dr.select(is_valid, channel_mean(weight) * eta**2, 0), is_valid & is_delta

    wo, weight, is_delta = on_host(draw, at.repeated(len(numbers)), numbers)
    # The other samplers spend nothing on delta lobes, so these weights are those of a source that spends nothing.
    return WeighedSamples(wo, np.where(is_delta, np.nan, weight * (1 - is_delta.mean())), (weight != 0) & ~is_delta)


def _density_of_source(at: Incidence, wo: np.ndarray) -> np.ndarray:
    """Mitsuba marks a failed sample by a weight of zero, so no density counts where the value is zero."""
    surface = at.pair.material.surface

    def density(wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Float":
        return dr.select(dr.any(surface.target(wi, wo).value != 0), surface.pdf(wi, wo), 0)

    return np.nan_to_num(on_host(density, at.repeated(len(wo)), wo))


@dataclass(frozen=True)
class SamplerScore:
    """docs/comparing.md defines each. The last three are None for a sampler whose density is not known."""

    variance: float
    mean: float
    missed: float | None = None
    chi2_p: float | None = None
    passes_chi2: bool | None = None


def _incidences(pair: Pair, domain: Domain) -> list[Incidence]:
    """Spread the views evenly over the cosine, and let them take the sides and the domain's points in turn."""
    cosines = np.interp(np.arange(VIEWS) + 0.5, (0, VIEWS), (COSINE_BANDS[0], 1))
    sides = np.resize(pair.material.traits.sides(), VIEWS)
    views = spherical.from_angles(cosines * sides, GOLDEN_ANGLE * np.arange(VIEWS))
    points = cycle(domain.test_points(VIEWS).values())
    return [Incidence(pair.at(*point), wi) for wi, point in zip(views, points, strict=False)]


def _score(sampler: DirectionSampler, incidences: list[Incidence]) -> SamplerScore:
    rng = np.random.default_rng(8)
    moments = []
    statistics = []
    missed_energy = all_energy = 0.0
    for at in incidences:
        with at.pair.material.surface.as_given():
            drawn = sampler.draw(at, rng.random((SAMPLES, 3), np.float32))
            weights = drawn.weight[~np.isnan(drawn.weight)].astype(np.float64)
            moments.append((weights.var(), weights.mean()) if len(weights) else (0.0, 0.0))
            if not (density := sampler.density):
                continue

            own = _draw_from_source(at, rng.random((GUIDE_SAMPLES, 3), np.float32))
            guide = own.wo[own.is_valid]
            energy = np.abs(own.weight[own.is_valid])
            missed_energy += float(energy[density(at, guide) <= 0].sum()) if len(guide) else 0.0
            all_energy += float(energy.sum())
            statistics.append(chi_square.statistic(drawn.wo, drawn.is_valid, partial(density, at), guide, rng))

    variance, mean = map(float, np.mean(moments, axis=0))
    if not statistics:
        return SamplerScore(variance, mean)
    p = chi_square.p_value(statistics)
    return SamplerScore(variance, mean, missed_energy / (all_energy or 1), p, passes_chi2=p >= SIGNIFICANCE)


def score_samplers(pair: Pair, domain: Domain, samplers: dict[str, DirectionSampler]) -> dict[str, dict[str, Any]]:
    """Score these samplers of the pair's fit, and as `source` the material's own sampling of itself."""
    source = DirectionSampler(_draw_from_source, None if pair.material.traits.is_noisy else _density_of_source)
    incidences = _incidences(pair, domain)
    samplers = samplers | {"source": source}
    return {name: dataclasses.asdict(_score(sampler, incidences)) for name, sampler in samplers.items()}
