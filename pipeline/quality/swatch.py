"""A textured material and its fit, shaded side by side under a lamp. There is no noise: each pixel is one pair."""

import numpy as np

from pipeline import spherical
from pipeline.quality import images
from pipeline.quality.pair import Pair, on_arrays
from pipeline.references.surface import on_host
from pipeline.references.textures import Textures
from pipeline.sampling.textured import Textured

LAMP, EYE = np.array([0.1, 0.1, 0.8]), np.array([0.6, 0.7, 1.5])  # over the picture: right, down, and towards us
ERROR_LAMPS = 8


def _square(size: int) -> np.ndarray:
    return np.stack(np.meshgrid(*[(np.arange(size) + 0.5) / size] * 2), axis=-1).reshape(-1, 2)


def _shaded(pair: Pair, source: Textured, square: np.ndarray, wi: np.ndarray, wo: np.ndarray) -> np.ndarray:
    """[reference and fit, size, size, 3], at level 0."""
    point, size = (
        np.column_stack([*source.grid.from_square(*square.T), np.zeros(len(square))]),
        round(len(square) ** 0.5),
    )
    wi, wo = (spherical.on_side(w, source.sides()[0]) for w in (wi, wo))
    reference = on_host(lambda wi, wo, at: source.material.surface.at(at.x, at.y).target(wi, wo)[0], wi, wo, point)
    return np.pi * np.stack([reference, on_arrays(pair.net, wi, wo, point)]).reshape(2, size, size, 3)


def lit_swatch(pair: Pair, source: Textured, size: int) -> np.ndarray:
    wi, wo = (place - np.pad(_square(size), ((0, 0), (0, 1))) for place in (EYE, LAMP))
    if Textures(source.material.surface).normal != "bump":  # whose slopes are taken with y along v
        wi, wo = wi * [1, -1, 1], wo * [1, -1, 1]  # the frame's y points to the picture's top
    return _shaded(pair, source, _square(size), *(w / np.linalg.norm(w, axis=1, keepdims=True) for w in (wi, wo)))


def error_over_uv(pair: Pair, source: Textured, size: int) -> np.ndarray:
    """[size, size]: the RMS error of display values, under lamps of which half are near the mirror direction."""
    rng, square, squares = np.random.default_rng(0), _square(size), []
    for lamp in range(ERROR_LAMPS):
        wi, wo = (spherical.cosine_hemisphere(rng.random((len(square), 2))) for _ in range(2))
        near = wi * [-1, -1, 1] + 0.1 * wo
        wo = near / np.linalg.norm(near, axis=1, keepdims=True) if lamp % 2 else wo
        squares.append(np.diff(images.display(_shaded(pair, source, square, wi, wo)), axis=0)[0] ** 2)
    return np.sqrt(np.mean(squares, axis=(0, 3)))
