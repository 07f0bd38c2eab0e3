"""Samples of a model's own network. Once a user has trained it further, it is the only material that there is."""

from typing import NamedTuple

import numpy as np

from pipeline import spherical
from pipeline.frameworks import arrays
from pipeline.model.latents import Latents
from pipeline.model.lobes import KNOTS, Lobe, Mixture
from pipeline.model.model_file import Model
from pipeline.model.ops import NUMPY
from pipeline.model.parameters import Role
from pipeline.model.scatterer import Scatterer

# The model's old lobes may no longer suit it, so directions are drawn from lobes of all these widths.
ALPHAS = (0.003, 0.015, 0.07, 0.3)
BLOCK = 2**13  # samples at a time, so that the network's activations stay in cache


class OwnSamples(NamedTuple):
    """Each array is [N, channels]."""

    wo: np.ndarray
    energy: np.ndarray  # f·cos over the density, which is zero where the sample failed


def random_points(latents: Latents, rng: np.random.Generator, count: int) -> np.ndarray:
    """Return points [count, P] from all over the domain of these latents."""
    grid = latents.uv_grid
    columns: list[np.ndarray] = []
    for parameter in latents.parameters():
        if parameter.role is Role.UV:
            square = rng.random((2, count))
            columns.extend(grid.from_square(*square) if grid else square)
        elif parameter.role is Role.FOOTPRINT:
            # Fine levels have the most detail to learn. A quarter of the points are at level 0, and some at the last.
            levels = len(grid.sizes) if grid else 1
            columns.append(np.clip((rng.random(count) ** 1.5 * 8 - 1) * levels / 7, 0, levels - 1))
        elif parameter.range:
            columns.extend(parameter.range.value_at(rng.random(count), channel) for channel in range(parameter.length))
        else:
            columns.extend(rng.choice(np.array(list(parameter.named_values.values())), count).T)
    return np.array(columns, np.float32).reshape(-1, count).T


def random_views(model: Model, rng: np.random.Generator, count: int) -> np.ndarray:
    """Return uniform wi [count, 3], on the sides from which the model scatters any light."""
    support = model.encoding.support
    front, back = model.delta.faces if model.delta else (False, False)
    sides = [side for side, is_lit in ((1, support.front or front), (-1, support.back or back)) if is_lit]
    return spherical.on_side(spherical.uniform_sphere(rng, count), rng.choice(sides or [1], count)).astype(np.float32)


def _lobes_of_all_widths(model: Model) -> Mixture:
    normals = range(max(model.encoding.latents.normal_count, 1))
    lobes = []
    for transmits in model.encoding.support.crossings:
        # The cosine lobe gets as many samples as the others together.
        lobes.append(Lobe("cosine", transmits, weights=(1.0,) * 2 * KNOTS))
        weights = (1 / (len(ALPHAS) * len(normals)),) * 2 * KNOTS
        lobes += [Lobe("ggx", transmits, (alpha, alpha), weights, normal) for alpha in ALPHAS for normal in normals]
    return Mixture(tuple(lobes), (0.0, 0.0, 0.0))


def own_samples(model: Model, points: np.ndarray, wi: np.ndarray, rng: np.random.Generator) -> OwnSamples:
    """Scatter rays from wi [N, 3] off the model's smooth part, at points [N, P]."""
    support = model.encoding.support
    if not (support.front or support.back):
        return OwnSamples(wi, np.zeros_like(wi))
    model = model.replace(mixture=_lobes_of_all_widths(model), delta=None)

    def scatter(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        latents = arrays.latents_at(model.encoding.latents, points[rows], wi[rows])
        scatterer = Scatterer(model, NUMPY, arrays.run, list(wi[rows].T), latents, is_radiance=False)
        choice, *square = rng.random((3, len(wi[rows])), np.float32)
        sample = scatterer.sample(choice, square)
        energy = arrays.predict(model, *scatterer.arguments(sample.wo), scatterer.gains) / sample.pdf
        return np.where(sample.pdf > 0, list(sample.wo), wi[rows].T).T, np.where(sample.pdf > 0, energy, 0).T

    with np.errstate(all="ignore"):  # Both branches of each choice are computed.
        blocks = [scatter(slice(first, first + BLOCK)) for first in range(0, len(wi), BLOCK)]
    return OwnSamples(*(np.concatenate(parts, dtype=np.float32) for parts in zip(*blocks, strict=True)))
