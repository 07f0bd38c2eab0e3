"""The check that does what a renderer does: it draws BSDF samples from the fit and from its source.

The other metrics compare values at directions like those of training. A renderer also meets the fit's own sampling, its
delta lobes, every MIP level and uv outside the unit square. Here each side scatters the same rays with its own
`sample`, and the mean weights, which are what a white sky would show, are compared in groups of similar rays.

Each setting of a family, or member of a collection, gets a quarter of the rays. Rays are grouped by side, by angle and
by each latent, so that errors cannot cancel. A group's error is its difference in brightness, less three standard
errors, over its brightness. The largest, in any channel, is `render_error`. A level's `albedo_error` is that of the
mean weight, in the worst channel.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.frameworks import arrays
from pipeline.frameworks.host import on_host
from pipeline.model.model_file import Model
from pipeline.model.ops import NUMPY, Vector
from pipeline.model.scatterer import Scatterer
from pipeline.references.surface import Surface

RAYS = 2**14  # for a uniform material, or for one level of a texture
BLOCK = 2**13  # rays at a time, so that the network's activations stay in cache
COSINE_BANDS = (0.15, 0.5, 0.8, 1.0)  # of wi; a ray that grazes more than that fills few pixels
DARK = 0.1  # an error is relative to the group's brightness, or to this if the group is darker
SIGNIFICANCE = 3.0  # standard errors, which are taken off each difference
MIN_GROUP = 200  # rays


@dataclass(frozen=True)
class Rays:
    """What both sides are asked."""

    wi: np.ndarray  # [N, 3]
    numbers: np.ndarray  # [N, 3]: for the choice of a lobe, and for the direction

    @classmethod
    def draw(cls, rng: np.random.Generator, count: int, sides: list[float]) -> "Rays":
        cosines = rng.uniform(COSINE_BANDS[0], 1, count) * rng.choice(sides, count)
        wi = spherical.from_angles(cosines, rng.uniform(0, 2 * np.pi, count))
        return cls(wi, rng.random((count, 3), np.float32))


def _by_hemisphere(wi: np.ndarray, wo: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """Return [N, 6]: the reflected RGB, and then the transmitted."""
    is_reflected = (wi[:, 2] * wo[:, 2] > 0)[:, None]
    return np.nan_to_num(np.hstack([energy * is_reflected, energy * ~is_reflected]), posinf=0, neginf=0)


def source_energy(surface: Surface, rays: Rays) -> np.ndarray:
    """Return the energy [N, 6] that the source's own `sample` gives each ray."""

    def scatter(wi: "mi.Vector3f", numbers: "mi.Vector3f") -> tuple["mi.Vector3f", "mi.Color3f"]:
        sample, weight = surface.propose(wi, numbers.x, mi.Point2f(numbers.yz))
        # Radiance is compressed on the way into glass.
        eta = dr.select(sample.eta > 0, sample.eta, 1)
        return sample.wo, dr.select(sample.pdf > 0, weight * eta * eta, 0)

    return _by_hemisphere(rays.wi, *on_host(scatter, rays.wi, rays.numbers))


def _scatter_block(model: Model, wi: np.ndarray, numbers: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each ray's wo, weight and latents."""

    def columns(vector: Vector) -> np.ndarray:
        return np.stack(np.broadcast_arrays(wi[:, 0], *vector)[1:], axis=1)

    latents = arrays.latents_at(model.encoding.latents, points, wi)
    scatterer = Scatterer(model, NUMPY, arrays.run, list(wi.T), latents, is_radiance=False)
    sample = scatterer.sample(numbers[:, 0], list(numbers.T[1:]))
    weight = columns(sample.delta_weight)
    if scatterer.is_smooth:
        value = arrays.predict(model, *scatterer.arguments(sample.wo), scatterer.gains).T
        weight = np.where(columns([sample.is_delta]) > 0, weight, value / sample.pdf[:, None])
    return columns(sample.wo), np.where(sample.pdf[:, None] > 0, weight, 0), columns([wi[:, 0], *latents])[:, 1:]


def fit_energy(model: Model, surface: Surface, rays: Rays, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the energy [N, 6] that the fit gives each ray at its point, and the latents [count, N] that it has read.

    It runs the scatterer, which is the plugin's own code, on NumPy arrays: compiling the plugin takes seconds.
    """
    blocks = (slice(first, first + BLOCK) for first in range(0, len(rays.wi), BLOCK))
    with np.errstate(all="ignore"):  # both branches of each choice are computed
        scattered = [_scatter_block(model, rays.wi[x], rays.numbers[x], points[x]) for x in blocks]
    wo, energy, latents = (np.concatenate(parts) for parts in zip(*scattered, strict=True))
    # The source is black in its gaps, and the fit rightly is not.
    energy = energy * on_host(surface.reference.is_known, rays.wi, wo)[:, None]
    return _by_hemisphere(rays.wi, wo, energy), latents.T


def _groups(rays: Rays, latents: np.ndarray) -> np.ndarray:
    """Return masks [groups, N] of similar rays. An error on one kind of texel must not cancel an error on another."""
    cosines = np.abs(rays.wi[:, 2])
    lows, highs = np.quantile(latents, (0.25, 0.75), axis=1)[..., None] if len(latents) else (0, 0)
    bands = [(cosines >= low) & (cosines < high) for low, high in pairwise(COSINE_BANDS)]
    groups = np.vstack([*bands, latents <= lows, latents >= highs])
    groups = np.vstack([groups & (rays.wi[:, 2] > 0), groups & (rays.wi[:, 2] < 0)])
    return groups[groups.sum(axis=1) >= MIN_GROUP]


def worst_error(source: np.ndarray, fit: np.ndarray, rays: Rays, latents: np.ndarray) -> float:
    """Return the largest relative difference between two energies [N, 6] in any group, beyond what noise explains."""
    groups = _groups(rays, latents)
    counts = groups.sum(axis=1, keepdims=True)
    difference = (fit - source).astype(float)
    means = groups @ np.hstack([difference, difference**2, source[:, :3] + source[:, 3:]]) / counts
    mean, mean_square, colour = np.split(means, [6, 12], axis=1)

    standard_error = np.sqrt(np.maximum(mean_square - mean**2, 0) / counts)
    certain = np.abs(mean) - SIGNIFICANCE * standard_error
    return float((certain / np.maximum(colour.max(axis=1, keepdims=True), DARK)).max(initial=0))


class RenderCheck(NamedTuple):
    """What the check found. Each is None for a fit that has no `sample`."""

    error: float | None = None
    noise: float | None = None  # the mean square of the fit's weights, over that of the source's
    albedo_error: float | None = None  # relative, over all the rays, in the worst channel


def _mean_square(energy: np.ndarray) -> float:
    """Return the mean square of the rays' grey weights. The floor keeps a nearly black material from deciding."""
    return float(np.square(energy.sum(axis=1, dtype=np.float64) / 3).mean()) + DARK**2 / 4


def _albedo_error(source: np.ndarray, fit: np.ndarray) -> float:
    of_source, of_fit = (energy.mean(axis=0, dtype=float).reshape(2, 3).sum(axis=0) for energy in (source, fit))
    return float(np.abs(of_fit - of_source).max() / max(of_source.max(), DARK))


def check_render(model: Model, surface: Surface, rays: Rays, points: np.ndarray) -> RenderCheck:
    """Compare the fit at `points` [N, P] with `surface`, which has a lane for each of the rays."""
    source = source_energy(surface, rays)
    fit, latents = fit_energy(model, surface, rays, points)
    noise = _mean_square(fit) / _mean_square(source)
    return RenderCheck(worst_error(source, fit, rays, latents), noise, _albedo_error(source, fit))
