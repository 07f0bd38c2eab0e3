"""Fitting the sampling lobes of a uniform material, by maximum likelihood.

The material's own samples are drawn once. Expectation-maximisation (EM) then finds the mixture under which they are
likeliest, and GGX lobes are added to it for as long as each one helps.
"""

import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.cache import cached, code_digest
from pipeline.frameworks.host import on_host
from pipeline.model.encoding import Support
from pipeline.model.features import Geometry
from pipeline.model.lobes import Lobe, Mixture, knot_weights, parse_mixture
from pipeline.model.ops import NUMPY
from pipeline.references.surface import Surface

SAMPLES = 2**14
MAX_GGX_LOBES = 4
ITERATIONS = 25
WORTHWHILE_GAIN = 0.002  # of the log-likelihood. Each lobe costs render time.
WORTHWHILE_GAIN_OF_FEW = 0.01  # It takes about as much off the noise as a lobe adds to the time.
STARTING_ALPHAS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
STARTING_WEIGHT = np.float32(0.2)  # of a lobe that is added
ALPHA_RANGE = (1e-4, 3.0)
MIN_WEIGHT = 2e-4  # It keeps the density positive wherever the network is.
CODE = ("lobe_fitting/lobe_fit.py", "model/*.py")  # what the lobes depend on, beside their samples

Values = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from wi and wo [N, 3] to f·cos [N, 3]


@dataclass
class _Samples:
    geometry: Geometry
    energy: np.ndarray  # [N], which sums to 1
    knots: np.ndarray  # [knots, N]: how much each of a lobe's weights counts at the sample's wi
    isotropic: bool
    facets_only: bool


@dataclass
class _Fit:
    lobes: list[Lobe]
    weights: np.ndarray  # [lobes, knots]
    density: np.ndarray  # [N]
    likelihood: float


def _with_better_alpha(lobe: Lobe, samples: _Samples, energy: np.ndarray) -> Lobe:
    """Take a step towards the roughness at which the lobe's part of the samples, `energy` [N], is likeliest.

    The likelihood's derivative by each alpha is the difference of two sums. Their ratio is the factor to apply.
    """
    g = samples.geometry
    x, y = lobe.slopes(g)
    *stretched_squares, length = lobe.stretched_wi(g)
    widening = np.stack([x * x, y * y]) @ (4 * energy / (x * x + y * y + g.h[2] ** 2))
    narrowing = energy.sum() + np.stack(stretched_squares) @ (energy / (length * (g.wi[2] + length)))
    if samples.isotropic:
        widening = np.full(2, widening.mean())
        narrowing = narrowing.mean()

    factor = np.clip((widening + 1e-30) / (narrowing + 1e-30), 0.5, 2)
    alpha = np.clip(lobe.alpha * factor, *ALPHA_RANGE)
    return dataclasses.replace(lobe, alpha=(float(alpha[0]), float(alpha[1])))


def _maximise(lobes: list[Lobe], weights: np.ndarray, samples: _Samples) -> _Fit:
    for _ in range(ITERATIONS):
        # Expectation: divide each sample's energy between the lobes, by how likely each is to have drawn it.
        densities = np.stack([lobe.density(samples.geometry) for lobe in lobes])
        weighted_densities = (weights @ samples.knots) * densities
        density = weighted_densities.sum(axis=0) + np.float32(1e-20)
        energy_over_density = samples.energy / density

        # Maximisation: give each lobe the weights and the roughness that suit its part.
        weights = weights * ((densities * energy_over_density) @ samples.knots.T + np.float32(1e-12))
        weights = np.maximum(weights / weights.sum(axis=0), MIN_WEIGHT)
        weights /= weights.sum(axis=0)
        lobes = [
            _with_better_alpha(lobe, samples, weighted * energy_over_density) if lobe.kind == "ggx" else lobe
            for lobe, weighted in zip(lobes, weighted_densities, strict=True)
        ]
    return _Fit(lobes, weights, density, float(samples.energy @ np.log(density)))


def _with_one_more(fit: _Fit, candidates: dict[Lobe, np.ndarray], samples: _Samples) -> _Fit:
    """Add the candidate that helps most. Each comes with its density [N]."""

    def likelihood_with(lobe: Lobe) -> float:
        return samples.energy @ np.log((1 - STARTING_WEIGHT) * fit.density + STARTING_WEIGHT * candidates[lobe])

    best = max(candidates, key=likelihood_with)
    weights = np.vstack([(1 - STARTING_WEIGHT) * fit.weights, np.full_like(fit.weights[0], STARTING_WEIGHT)])
    return _maximise([*fit.lobes, best], weights, samples)


def _without_idle_cosines(fit: _Fit, samples: _Samples) -> _Fit:
    """Leave out the cosine lobes if they hardly help. GGX lobes too have a positive density on all of their side."""
    is_glossy = [lobe.kind == "ggx" for lobe in fit.lobes]
    glossy = [lobe for lobe in fit.lobes if lobe.kind == "ggx"]
    sides = {lobe.transmits for lobe in glossy}
    if samples.geometry.refracts and True in sides:
        if not samples.facets_only:  # A dielectric reaches only where a microfacet can refract the light.
            return fit
        sides.add(False)  # It also reflects.
    if not sides >= {lobe.transmits for lobe in fit.lobes}:
        return fit
    weights = fit.weights[is_glossy]
    smaller = _maximise(glossy, weights / weights.sum(axis=0), samples)
    return smaller if smaller.likelihood > fit.likelihood - WORTHWHILE_GAIN_OF_FEW else fit


def _draw(surface: Surface, support: Support, values: Values | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return wi, the material's own wo, and the sample's weight [N, 3]: f·cos over the density of wo."""
    rng = np.random.default_rng(3)
    sides = rng.choice(support.sides, SAMPLES)
    wi = spherical.from_angles(sides * rng.uniform(1e-3, 1, SAMPLES), rng.uniform(0, 2 * np.pi, SAMPLES))
    choice = rng.random(SAMPLES)
    square = rng.random((SAMPLES, 2))

    if surface.is_noisy and not values:  # Its density is not known, but its samples' own weights will do.

        def sample(wi: "mi.Vector3f", choice: "mi.Float", square: "mi.Point2f") -> tuple["mi.Vector3f", "mi.Color3f"]:
            drawn = surface.drawn(wi, choice, square)
            counts = drawn.is_valid & ~drawn.is_delta
            return dr.select(counts, drawn.sample.wo, wi), dr.select(counts, dr.maximum(drawn.weight, 0), 0)

        wo, weight = on_host(sample, wi, choice, square)
        return wi, wo, weight
    if values:
        wo, pdf = on_host(surface.blind_sample, wi, choice, square)
        is_valid = pdf > 0
        value = values(wi, wo)
    else:
        wo, weight, is_delta, _ = on_host(surface.sample, wi, choice, square)
        pdf = on_host(surface.pdf, wi, wo)
        is_valid = (weight > 0) & ~is_delta & (pdf > 0)
        value, _ = on_host(surface.target, wi, wo)
    return wi, wo, value * (is_valid / np.where(is_valid, pdf, 1))[:, None]


def _likeliest_mixture(
    wi: np.ndarray, wo: np.ndarray, weight: np.ndarray, support: Support, isotropic: bool, are_few: bool
) -> Mixture:
    g = Geometry(NUMPY, np.ascontiguousarray(wi.T), np.ascontiguousarray(wo.T), support.eta)
    red, green, blue = np.average(weight * ~g.is_transmitted[:, None], axis=0, weights=g.wi[2]).tolist()

    # Radiance is compressed on the way into glass and expands on the way out, so a path keeps only the energy.
    energy = np.abs(weight).mean(axis=1) * np.where(g.is_transmitted, g.eta**2, 1).astype(np.float32)
    if not energy.any():
        energy = np.ones_like(energy)
    energy = np.minimum(energy, np.quantile(energy[energy > 0], 0.999))  # This removes fireflies.
    samples = _Samples(g, energy / energy.sum(), np.stack(knot_weights(g)), isotropic, support.facets_only)

    # Start with cosine lobes alone.
    cosines = [Lobe("cosine", transmits) for transmits in support.crossings]
    fit = _maximise(cosines, np.ones((len(cosines), len(samples.knots)), np.float32) / len(cosines), samples)

    glossy = [Lobe("ggx", transmits, (alpha, alpha)) for transmits in support.crossings for alpha in STARTING_ALPHAS]
    candidates = {lobe: lobe.density(g) for lobe in glossy}
    for _ in range(MAX_GGX_LOBES):
        larger = _with_one_more(fit, candidates, samples)
        if larger.likelihood < fit.likelihood + (WORTHWHILE_GAIN_OF_FEW if are_few else WORTHWHILE_GAIN):
            break
        fit = larger
    if are_few:
        fit = _without_idle_cosines(fit, samples)

    weighted = zip(fit.lobes, fit.weights.tolist(), strict=True)
    lobes = tuple(dataclasses.replace(lobe, weights=tuple(weights)) for lobe, weights in weighted)
    return Mixture(lobes, (red, green, blue))


def fit_lobes(
    surface: Surface, support: Support, isotropic: bool, values: Values | None = None, are_few: bool = False
) -> Mixture:
    """Return the lobes to sample the surface with. If it has no values of its own, `values(wi, wo)` gives them.

    All runs of one material draw the same samples, so only the first fits them. The others find the lobes in the cache.
    """
    wi, wo, weight = _draw(surface, support, values)

    def fit() -> bytes:
        return json.dumps(_likeliest_mixture(wi, wo, weight, support, isotropic, are_few).stored()).encode()

    samples = (array.tobytes() for array in (wi, wo, weight))
    return parse_mixture(json.loads(cached(fit, code_digest(*CODE), f"{support} {isotropic} {are_few}", *samples)))
