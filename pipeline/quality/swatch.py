"""A textured material and its fit, flat under a lamp. Each pixel is one pair of directions, and is not sampled."""

import numpy as np

from pipeline import spherical
from pipeline.quality import images
from pipeline.quality.images import Preview
from pipeline.quality.pair import Pair
from pipeline.references.simulators.converged import true_rows
from pipeline.references.textured.textures import Textures

# Their places over the picture, which is a unit square: to the right, down, and towards us.
LAMP = np.array([0.1, 0.1, 0.8])
EYE = np.array([0.6, 0.7, 1.5])
# Depth shows best from the side, under a low lamp.
RELIEF_LAMP = np.array([-1.5, -0.5, 2.0])
RELIEF_EYE = np.array([0.9, 2.4, 2.2])
ERROR_LAMPS = 8
# In a pixel of a noisy reference.
NOISY_ESTIMATES = 32
FLAT_MAP_ESTIMATES = 2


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

    def picture(values: np.ndarray) -> np.ndarray:
        return np.pi * values.reshape(size, size, 3)

    flat = domain.flat_maps()
    of_maps = picture(true_rows(flat.surface_at(points.T), wi, wo, FLAT_MAP_ESTIMATES)[0].value) if flat else None
    return Preview(picture(reference), picture(fit), "swatch", of_maps)


def shade_swatch(pair: Pair, size: int) -> Preview:
    """Return two pictures of `size` pixels a side, lit from the top left."""
    pixels = np.pad(_pixel_centres(size), ((0, 0), (0, 1)))
    if pair.source.domain.flat_maps():  # Its y lies along v.
        return _shaded(
            pair, size, spherical.normalized(RELIEF_EYE - pixels), spherical.normalized(RELIEF_LAMP - pixels)
        )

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
