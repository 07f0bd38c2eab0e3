"""A sphere in a studio, shaded with the material and with its fit from the very same samples."""

from dataclasses import dataclass

import numpy as np

from pipeline import spherical
from pipeline.quality import images
from pipeline.quality.pair import Pair
from pipeline.rendering.preview import studio_radiance

PIXELS_AT_A_TIME = 4096
# Few points and many samples: with fewer, the PSNR measures the noise of the difference, up to 12 dB of it.
PSNR_POINTS, PSNR_SAMPLES = 256, 512


@dataclass(frozen=True)
class Sphere:
    reference: np.ndarray  # [size, size, 3], linear
    fit: np.ndarray


def _shade(pair: Pair, normal: np.ndarray, samples: int) -> np.ndarray:
    tangent = np.cross(np.array([0, 1, 0], np.float32), normal)
    tangent /= np.linalg.norm(tangent, axis=1, keepdims=True)
    to_world = np.stack([tangent, np.cross(normal, tangent), pair.sides()[0] * normal], axis=1)
    wo, reference, fit, _ = pair.scatter(to_world[:, :, 2], samples)
    light = studio_radiance(wo @ to_world)
    return np.stack([(reference * light).mean(axis=1), (fit * light).mean(axis=1)])


def shade_sphere(pair: Pair, size: int, samples: int) -> Sphere:
    axis = np.linspace(-1.04, 1.04, size, dtype=np.float32)
    x, y = np.meshgrid(axis, -axis)
    inside = x * x + y * y < 0.998
    normals = np.stack([x[inside], y[inside], np.sqrt(1 - (x * x + y * y)[inside])], axis=1)

    pixels = np.zeros((2, size, size, 3), np.float32)
    blocks = np.array_split(normals, -(-len(normals) // PIXELS_AT_A_TIME))
    pixels[:, inside] = np.concatenate([_shade(pair, block, samples) for block in blocks], axis=1)
    return Sphere(pixels[0], pixels[1])


def sphere_psnr(pair: Pair) -> float:
    """Over points that cover the sphere's image evenly, as a sunflower's seeds do."""
    index = np.arange(PSNR_POINTS) + 0.5
    normals = spherical.from_angles(np.sqrt(1 - index / PSNR_POINTS), index * np.pi * (3 - np.sqrt(5)))
    return images.psnr(*_shade(pair, normals, PSNR_SAMPLES))
