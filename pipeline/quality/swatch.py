"""A textured material and its fit, flat under a lamp. Each pixel is one pair of directions, and is not sampled."""

import numpy as np

from pipeline import spherical
from pipeline.domains.texture import TextureDomain
from pipeline.quality import images
from pipeline.quality.images import Preview
from pipeline.quality.pair import Pair

ERROR_LAMPS = 8
NOISY_ESTIMATES = 32  # in a pixel of a noisy reference


def _pixel_centres(size: int) -> np.ndarray:
    """Return [size², 2] places in the unit square, row by row."""
    axis = (np.arange(size) + 0.5) / size
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)


def towards(place: tuple[float, float, float], size: int) -> np.ndarray:
    """Return the directions [size², 3] from the pixels to a place: to the right, down, and towards us."""
    return spherical.normalized(np.array(place) - np.pad(_pixel_centres(size), ((0, 0), (0, 1))))


def pixel_points(domain: TextureDomain, size: int) -> np.ndarray:
    """Return the points [size², 3] at level 0 that cover the grid's square."""
    return np.column_stack([*domain.grid.from_square(*_pixel_centres(size).T), np.zeros(size * size)])


def as_picture(values: np.ndarray, size: int) -> np.ndarray:
    """Turn f·cos [size², 3] into a picture, in which a white surface under a lamp overhead is 1."""
    return np.pi * values.reshape(size, size, 3)


def shade_swatch(pair: Pair, domain: TextureDomain, size: int, wi: np.ndarray, wo: np.ndarray) -> Preview:
    """Return two pictures of `size` pixels a side, given each pixel's directions [size², 3]."""
    points = pixel_points(domain, size)
    lit_side = pair.material.traits.sides()[0]
    pixels = pair.at(points, domain.surface_at(points.T))
    reference, fit = pixels.values(spherical.on_side(wi, lit_side), spherical.on_side(wo, lit_side), NOISY_ESTIMATES)
    return Preview(as_picture(reference, size), as_picture(fit, size), "swatch")


def error_map(pair: Pair, domain: TextureDomain, size: int) -> np.ndarray:
    """Return the RMS error [size, size] of display values, under lamps of which half are near the mirror direction."""
    rng = np.random.default_rng(0)
    squared_errors = []
    for lamp in range(ERROR_LAMPS):
        wi = spherical.cosine_hemisphere(rng.random((size * size, 2)))
        wo = spherical.cosine_hemisphere(rng.random((size * size, 2)))
        if lamp % 2:
            wo = spherical.normalized(wi * [-1, -1, 1] + 0.1 * wo)
        shaded = shade_swatch(pair, domain, size, wi, wo)
        squared_errors.append((images.display(shaded.fit) - images.display(shaded.reference)) ** 2)
    return np.sqrt(np.mean(squared_errors, axis=(0, 3)))
