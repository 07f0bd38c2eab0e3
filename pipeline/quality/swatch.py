"""A textured material and its fit, flat under a lamp. Each pixel is one pair of directions, and is not sampled."""

import numpy as np

from pipeline import spherical
from pipeline.quality import images
from pipeline.quality.images import Preview
from pipeline.quality.pair import Pair
from pipeline.references.textures import Textures

# Their places over the picture, which is a unit square: to the right, down, and towards us.
LAMP = np.array([0.1, 0.1, 0.8])
EYE = np.array([0.6, 0.7, 1.5])
ERROR_LAMPS = 8
NOISY_ESTIMATES = 64  # in a pixel of a noisy reference


def _pixel_centres(size: int) -> np.ndarray:
    """Return [size², 2] places in the unit square, row by row."""
    axis = (np.arange(size) + 0.5) / size
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)


def _shaded(pair: Pair, size: int, wi: np.ndarray, wo: np.ndarray) -> Preview:
    """Return the grid's square at level 0, given each pixel's directions [size², 3]."""
    domain = pair.source.domain
    assert domain.grid
    square = _pixel_centres(size)
    points = np.column_stack([*domain.grid.from_square(*square.T), np.zeros(len(square))])
    lit_side = pair.material.traits.sides()[0]
    pixels = pair.at(points, domain.surface_at(points.T))
    reference, fit = pixels.values(spherical.on_side(wi, lit_side), spherical.on_side(wo, lit_side), NOISY_ESTIMATES)
    return Preview(np.pi * reference.reshape(size, size, 3), np.pi * fit.reshape(size, size, 3), name="swatch")


def shade_swatch(pair: Pair, size: int) -> Preview:
    """Return two pictures of `size` pixels a side, lit from the top left."""
    pixels = np.pad(_pixel_centres(size), ((0, 0), (0, 1)))
    # The shading frame's y points to the picture's top. But a bump map's slopes are taken with y along v.
    to_frame = [1, 1, 1] if Textures(pair.material.surface).normal == "bump" else [1, -1, 1]
    wi = spherical.normalized((EYE - pixels) * to_frame)
    wo = spherical.normalized((LAMP - pixels) * to_frame)
    return _shaded(pair, size, wi, wo)


def error_map(pair: Pair, size: int) -> np.ndarray:
    """Return the RMS error [size, size] of display values, under lamps of which half are near the mirror direction."""
    rng = np.random.default_rng(0)
    squared_errors = []
    for lamp in range(ERROR_LAMPS):
        wi = spherical.cosine_hemisphere(rng.random((size * size, 2)))
        wo = spherical.cosine_hemisphere(rng.random((size * size, 2)))
        if lamp % 2:
            wo = spherical.normalized(wi * [-1, -1, 1] + 0.1 * wo)
        shaded = _shaded(pair, size, wi, wo)
        squared_errors.append((images.display(shaded.fit) - images.display(shaded.reference)) ** 2)
    return np.sqrt(np.mean(squared_errors, axis=(0, 3)))
