"""A sphere in a studio, shaded with the material and with its fit from the very same samples."""

import numpy as np

from pipeline import spherical
from pipeline.quality import images
from pipeline.quality.images import Preview
from pipeline.quality.pair import Pair
from pipeline.quality.scattering import scatter
from pipeline.rendering.preview import studio_radiance

PIXELS_AT_A_TIME = 4096
# The PSNR takes few points and many samples. With fewer samples, it would measure their noise, up to 12 dB of it.
PSNR_POINTS = 256
PSNR_SAMPLES = 512
GOLDEN_ANGLE_IN_HALF_TURNS = 3 - np.sqrt(5)


def _shade(pair: Pair, normal: np.ndarray, samples: int) -> np.ndarray:
    """Return the radiance [reference and fit, N, 3] of points with these normals, for a camera that looks down z."""
    tangent = spherical.normalized(np.cross(np.array([0, 1, 0], np.float32), normal))
    lit_side = pair.material.traits.sides()[0]
    to_world = np.stack([tangent, np.cross(normal, tangent), lit_side * normal], axis=1)
    scattered = scatter(pair, wi=to_world[:, :, 2], count=samples)
    light = studio_radiance(scattered.wo @ to_world)
    return np.stack([(scattered.reference * light).mean(axis=1), (scattered.fit * light).mean(axis=1)])


def shade_sphere(pair: Pair, size: int, samples: int) -> Preview:
    """Return two pictures of `size` pixels a side, with so many samples for each pixel."""
    axis = np.linspace(-1.04, 1.04, size, dtype=np.float32)
    x, y = np.meshgrid(axis, -axis)
    is_inside = x * x + y * y < 0.998
    normals = np.stack([x[is_inside], y[is_inside], np.sqrt(1 - (x * x + y * y)[is_inside])], axis=1)

    pixels = np.zeros((2, size, size, 3), np.float32)
    blocks = np.split(normals, range(PIXELS_AT_A_TIME, len(normals), PIXELS_AT_A_TIME))
    pixels[:, is_inside] = np.concatenate([_shade(pair, block, samples) for block in blocks], axis=1)
    return Preview(reference=pixels[0], fit=pixels[1])


def sphere_psnr(pair: Pair) -> float:
    """Return the PSNR over points that cover the sphere's picture evenly, as a sunflower's seeds do."""
    index = np.arange(PSNR_POINTS) + 0.5
    normals = spherical.from_angles(np.sqrt(1 - index / PSNR_POINTS), index * np.pi * GOLDEN_ANGLE_IN_HALF_TURNS)
    reference, fit = _shade(pair, normals, PSNR_SAMPLES)
    return images.psnr(reference, fit)
