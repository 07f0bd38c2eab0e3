"""Whether an object is textured, and the map of its plain model's colours if it is."""

import dataclasses

import numpy as np

from pipeline.references.object_scene.cameras import Pixels
from pipeline.references.object_scene.directions import STRATA
from pipeline.references.object_scene.plain_model import LANES, PlainModel
from pipeline.references.object_scene.transport import KnownScene

SIDES = [2**power for power in range(3, 12)]
PIXELS_PER_TEXEL = 1.75  # at least, among the texels that have any

MOST_PAIRS = 2048  # of pixels that show one spot from two cameras
FEWEST_PAIRS = 128
# An object is textured if what one colour misses at a spot is this alike in two photographs, and this large.
LEAST_CORRELATION = 0.2
LEAST_CONTRAST = 0.02

LANES_IN_ALL = 2**20  # A map of few pixels gets more lanes for each, up to this.
SWEEPS = 3  # at each size of the map
DAMPING = 0.05  # in pixels. A texel that has fewer keeps the colour of the coarser map.
COARSE_PIXELS = 32  # for each texel, are enough for a coarser map
DISTRUST = 4.0  # of a pixel in a highlight, which the plain model has the wrong shape for


def _texels(uv: np.ndarray, side: int) -> np.ndarray:
    column, row = (np.floor(uv * side).astype(np.int64) % side).T
    return row * side + column


def side_for(uv: np.ndarray) -> int:
    """Return the side of the finest map that pixels at these uv [N, 2] can fill."""
    side = SIDES[0]
    for finer in SIDES[1:]:
        if np.count_nonzero(np.bincount(_texels(uv, finer))) * PIXELS_PER_TEXEL > len(uv):
            break
        side = finer
    return side


def looks_textured(known: KnownScene, pixels: Pixels, uv: np.ndarray, model: PlainModel) -> bool:
    """Tell whether what a uniform model misses at one spot is alike in two photographs, and is large.

    A highlight that the model misses moves with the view, whereas a texture stays where it is.
    """
    texel = _texels(uv, side_for(uv))
    order = np.argsort(texel, kind="stable")
    is_pair = (np.diff(texel[order]) == 0) & (np.diff(pixels.photo[order]) != 0)
    firsts = np.random.default_rng(0).permutation(np.flatnonzero(is_pair))[:MOST_PAIRS]
    if len(firsts) < FEWEST_PAIRS:
        return False

    paired = pixels.at(order[np.concatenate([firsts, firsts + 1])])
    shaded = known.paths(paired.place, LANES, model.guess).shaded(model.value, LANES)
    seen, fit = np.maximum(paired.radiance, 0), np.maximum(shaded, 0)
    misses = ((seen - fit) / (seen + fit + 0.2 * seen.mean()) * ~paired.is_clipped).reshape(2, -1, 3)
    misses -= misses.mean(axis=(0, 1))
    covariance = max(float((misses[0] * misses[1]).mean()), 0.0)
    correlation = covariance / (float(np.square(misses).mean()) + 1e-12)
    return correlation > LEAST_CORRELATION and covariance**0.5 > LEAST_CONTRAST


def _bilinear(uv: np.ndarray, side: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the four texels [N] that each uv reads, each with its weight [N, 1]."""
    place = uv * side - 0.5
    corner = np.floor(place)
    taps = []
    for step in ((0, 0), (1, 0), (0, 1), (1, 1)):
        weight = (1 - np.abs(corner + step - place)).prod(axis=1, keepdims=True)
        taps.append((_texels((corner + step + 0.5) / side, side), weight.astype(np.float32)))
    return taps


def _spread(taps: list[tuple[np.ndarray, np.ndarray]], values: np.ndarray, side: int) -> np.ndarray:
    """Add values [N, 3] to the texels [side², 3] that their pixels read."""
    return np.sum([[np.bincount(texel, x, side * side) for x in (weight * values).T] for texel, weight in taps], 0).T


def _doubled(colour: np.ndarray) -> np.ndarray:
    for axis in (0, 1):
        halves = [0.75 * colour + 0.25 * np.roll(colour, shift, axis) for shift in (1, -1)]
        colour = np.stack(halves, axis + 1).reshape(*colour.shape[:axis], -1, *colour.shape[axis + 1 :])
    return colour


def fit_map(known: KnownScene, pixels: Pixels, uv: np.ndarray, uniform: PlainModel) -> PlainModel:
    """Return the model with a map of colours. It is refined from coarse to fine, so unseen areas match their edges."""
    lanes = STRATA * int(np.clip(LANES_IN_ALL // STRATA // len(uv), 1, 4))

    def shading(places: np.ndarray) -> np.ndarray:
        return uniform.shading(known.paths(places, lanes, uniform.guess), lanes).swapaxes(0, 1)

    coloured, white = known.in_blocks(shading, pixels.place, lanes).swapaxes(0, 1)
    weights = pixels.weights(coloured * uniform.colour.mean() + white)
    weights = (weights / (1 + DISTRUST * weights * np.abs(white))) ** 2 * coloured * ~pixels.is_clipped
    damping = DAMPING * (weights * coloured).mean() + 1e-20
    rest = pixels.radiance - white

    colour = uniform.colour
    finest = side_for(uv)
    order = np.random.default_rng(0).permutation(len(uv))
    while len(colour) < finest:
        colour = _doubled(colour)
        side = len(colour)
        some = order[: COARSE_PIXELS * side * side] if side < finest else order
        taps = _bilinear(uv[some], side)
        of_weights, of_coloured, of_rest = weights[some], coloured[some], rest[some]
        evidence = np.maximum(_spread(taps, of_weights * of_coloured, side), 0) + damping
        texels = colour.reshape(-1, 3)
        for _ in range(SWEEPS):
            miss = of_rest - of_coloured * sum(texels[texel] * weight for texel, weight in taps)
            texels = np.clip(texels + _spread(taps, of_weights * miss, side) / evidence, 0, 1)
        colour = texels.reshape(colour.shape)
    return dataclasses.replace(uniform, colour=colour)
