"""Fitting the sampling lobes by maximum likelihood: expectation-maximisation, adding lobes while they help."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline import spherical
from pipeline.model.encoding import Support
from pipeline.model.features import Geometry
from pipeline.model.lobes import Lobe, Mixture, knot_shares
from pipeline.model.ops import NUMPY
from pipeline.references.surface import Surface, on_host

SAMPLES = 2**14
MAX_GGX_LOBES = 4
ITERATIONS = 25
WORTHWHILE_GAIN = 0.002  # in nats; each lobe costs render time
STARTING_ALPHAS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
ALPHA_RANGE = (1e-4, 3.0)
MIN_WEIGHT = 2e-4  # keeps the density positive wherever the network is

Values = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass
class _Samples:
    g: Geometry
    energy: np.ndarray  # [N], sums to 1
    knots: np.ndarray  # [knots, N]
    isotropic: bool


@dataclass
class _Fit:
    lobes: list[Lobe]
    weights: np.ndarray  # [lobes, knots]
    density: np.ndarray  # [N]
    likelihood: float


def _better_alpha(lobe: Lobe, samples: _Samples, energy: np.ndarray) -> Lobe:
    """A fixed-point step towards the roughness at which the lobe's own samples are likeliest."""
    g = samples.g
    x, y = lobe.slopes(g)
    *stretched, length = lobe.stretched_wi(g)
    widening = np.stack([x * x, y * y]) @ (4 * energy / (x * x + y * y + g.h[2] ** 2))
    narrowing = energy.sum() + np.stack(stretched) @ (energy / (length * (g.wi[2] + length)))
    if samples.isotropic:
        widening, narrowing = np.full(2, widening.mean()), narrowing.mean()
    alpha = np.clip(lobe.alpha * np.clip((widening + 1e-30) / (narrowing + 1e-30), 0.5, 2), *ALPHA_RANGE)
    return dataclasses.replace(lobe, alpha=(float(alpha[0]), float(alpha[1])))


def _maximise(lobes: list[Lobe], weights: np.ndarray, samples: _Samples) -> _Fit:
    for _ in range(ITERATIONS):
        densities = np.stack([lobe.density(samples.g) for lobe in lobes])
        parts = (weights @ samples.knots) * densities
        density = parts.sum(axis=0) + np.float32(1e-20)
        # Each sample's energy is shared between the lobes by how likely each is to have drawn it.
        per_density = samples.energy / density
        weights = weights * ((densities * per_density) @ samples.knots.T + np.float32(1e-12))
        weights = np.maximum(weights / weights.sum(axis=0), MIN_WEIGHT)
        weights /= weights.sum(axis=0)
        lobes = [
            _better_alpha(lobe, samples, part * per_density) if lobe.kind == "ggx" else lobe
            for lobe, part in zip(lobes, parts, strict=True)
        ]
    return _Fit(lobes, weights, density, float(samples.energy @ np.log(density)))


def _with_one_more(fit: _Fit, candidates: dict[Lobe, np.ndarray], samples: _Samples) -> _Fit:
    share = np.float32(0.2)
    best = max(
        candidates, key=lambda lobe: samples.energy @ np.log((1 - share) * fit.density + share * candidates[lobe])
    )
    return _maximise(
        [*fit.lobes, best], np.vstack([(1 - share) * fit.weights, np.full_like(fit.weights[0], share)]), samples
    )


def _draw(surface: Surface, support: Support, values: Values | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """wi, the material's own wo, and f·cos over its density."""
    rng = np.random.default_rng(3)
    sides = rng.choice([side for side, present in ((1, support.front), (-1, support.back)) if present], SAMPLES)
    wi = spherical.from_angles(sides * rng.uniform(1e-3, 1, SAMPLES), rng.uniform(0, 2 * np.pi, SAMPLES))
    wo, weight, is_delta, _ = on_host(surface.sample, wi, rng.random(SAMPLES), rng.random((SAMPLES, 2)))
    pdf = on_host(surface.pdf, wi, wo)
    valid = (weight > 0) & ~is_delta & (pdf > 0)
    value = values(wi, wo) if values else on_host(surface.target, wi, wo)[0]
    return wi, wo, value * (valid / np.where(valid, pdf, 1))[:, None]


def fit_lobes(surface: Surface, support: Support, isotropic: bool, values: Values | None = None) -> Mixture:
    """`values(wi, wo)` takes the place of the surface's own, which then only proposes directions."""
    wi, wo, throughput = _draw(surface, support, values)
    g = Geometry(NUMPY, np.ascontiguousarray(wi.T), np.ascontiguousarray(wo.T), support.eta)
    red, green, blue = np.average(throughput * ~g.is_transmitted[:, None], axis=0, weights=g.wi[2]).tolist()
    # Radiance is compressed on the way into glass and expands on the way out, so a path keeps only the energy.
    energy = throughput.mean(axis=1) * np.where(g.is_transmitted, g.eta**2, 1).astype(np.float32)
    energy = np.minimum(energy, np.quantile(energy[energy > 0], 0.999)) if energy.any() else energy + 1  # no fireflies
    samples = _Samples(g, energy / energy.sum(), np.stack(knot_shares(g)), isotropic)

    crossings = [transmits for transmits, present in ((False, support.reflects), (True, support.transmits)) if present]
    cosines = [Lobe("cosine", transmits) for transmits in crossings]
    fit = _maximise(cosines, np.ones((len(cosines), len(samples.knots)), np.float32) / len(cosines), samples)
    starts = (Lobe("ggx", transmits, (alpha, alpha)) for transmits in crossings for alpha in STARTING_ALPHAS)
    candidates = {lobe: lobe.density(g) for lobe in starts}
    for _ in range(MAX_GGX_LOBES):
        larger = _with_one_more(fit, candidates, samples)
        if larger.likelihood < fit.likelihood + WORTHWHILE_GAIN:
            break
        fit = larger

    lobes = (
        dataclasses.replace(lobe, weights=tuple(row)) for lobe, row in zip(fit.lobes, fit.weights.tolist(), strict=True)
    )
    return Mixture(tuple(lobes), (red, green, blue))
