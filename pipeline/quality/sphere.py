"""A sphere in a studio, shaded with the material and with its fit from the very same samples."""

import math
from dataclasses import dataclass

import numpy as np

from pipeline.quality import images
from pipeline.quality.pair import Pair

# Direction (x right, y up, z to the camera), angular radius, and radiance of each lamp.
LAMPS = (((-0.55, 0.6, 0.58), 0.33, 7.0), ((0.85, 0.1, 0.52), 0.45, 1.5), ((0.5, 0.5, -0.7), 0.4, 3.0))
PIXELS_AT_A_TIME = 4096


@dataclass(frozen=True)
class Sphere:
    reference: np.ndarray  # [size, size, 3], linear
    fit: np.ndarray
    psnr: float  # over the sphere alone


def _studio(w: np.ndarray) -> np.ndarray:
    radiance = 0.22 + 0.16 * np.tanh(6 * w[..., 1])
    for direction, radius, brightness in LAMPS:
        offset = (1 - w @ np.array(direction, np.float32) / math.hypot(*direction)) / (1 - math.cos(radius))
        radiance += brightness * np.clip(2 - 2 * offset, 0, 1)
    return radiance[..., None]


def _shade(pair: Pair, normal: np.ndarray, samples: int) -> np.ndarray:
    tangent = np.cross(np.array([0, 1, 0], np.float32), normal)
    tangent /= np.linalg.norm(tangent, axis=1, keepdims=True)
    to_world = np.stack([tangent, np.cross(normal, tangent), pair.sides()[0] * normal], axis=1)
    wo, reference, fit = pair.scatter(to_world[:, :, 2], samples)
    light = _studio(wo @ to_world)
    return np.stack([(reference * light).mean(axis=1), (fit * light).mean(axis=1)])


def shade_sphere(pair: Pair, size: int, samples: int) -> Sphere:
    axis = np.linspace(-1.04, 1.04, size, dtype=np.float32)
    x, y = np.meshgrid(axis, -axis)
    inside = x * x + y * y < 0.998
    normals = np.stack([x[inside], y[inside], np.sqrt(1 - (x * x + y * y)[inside])], axis=1)

    pixels = np.zeros((2, size, size, 3), np.float32)
    blocks = np.array_split(normals, -(-len(normals) // PIXELS_AT_A_TIME))
    pixels[:, inside] = np.concatenate([_shade(pair, block, samples) for block in blocks], axis=1)
    return Sphere(pixels[0], pixels[1], images.psnr(*pixels[:, inside]))
