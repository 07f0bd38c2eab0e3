"""A sphere in a studio, shaded with the material and with its fit from the very same samples."""

import numpy as np

from pipeline import spherical
from pipeline.quality import images
from pipeline.quality.images import Preview
from pipeline.quality.metrics import Metrics
from pipeline.quality.pair import Pair
from pipeline.quality.scattering import scatter
from pipeline.rendering.preview import studio_radiance

PIXELS_AT_A_TIME = 4096
# The PSNR takes few points and many samples. With fewer samples, it would measure their noise, up to 12 dB of it.
PSNR_POINTS = 256
PSNR_SAMPLES = 512
# Of a noisy reference.
NOISY_SAMPLE_FACTOR = 4
BLUR = 0.05  # of the picture's width
MAX_NOISY_ROUNDS = 8
RESOLVED_PSNR = 45.0  # Rounds are added until an error of this size would show.

GOLDEN_ANGLE_IN_HALF_TURNS = 3 - np.sqrt(5)


def _shade(pair: Pair, normal: np.ndarray, samples: int, seed: int = 1) -> np.ndarray:
    """Return the radiance [reference and fit, N, 3] of points with these normals, for a camera that looks down z."""
    tangent = spherical.normalized(np.cross(np.array([0, 1, 0], np.float32), normal))
    lit_side = pair.material.traits.sides()[0]
    to_world = np.stack([tangent, np.cross(normal, tangent), lit_side * normal], axis=1)
    scattered = scatter(pair, wi=to_world[:, :, 2], count=samples, seed=seed)
    light = studio_radiance(scattered.wo @ to_world)
    return np.stack([(scattered.reference * light).mean(axis=1), (scattered.fit * light).mean(axis=1)])


def _blurred(image: np.ndarray, is_inside: np.ndarray) -> np.ndarray:
    """Return an image [size, size, 3] under a Gaussian blur that reaches only the pixels inside a mask."""
    places = np.linspace(0, 1, len(image))
    kernel = np.exp(-0.5 * ((places[:, None] - places) / BLUR) ** 2)
    total = np.einsum("ij,jkc,lk->ilc", kernel, image, kernel, optimize=True)
    return np.where(is_inside[..., None], total / (kernel @ is_inside @ kernel.T)[..., None], 0)


def shade_sphere(pair: Pair, size: int, samples: int) -> Preview:
    """Return two pictures of `size` pixels a side, with so many samples for each pixel."""
    axis = np.linspace(-1.04, 1.04, size, dtype=np.float32)
    x, y = np.meshgrid(axis, -axis)
    is_inside = x * x + y * y < 0.998
    normals = np.stack([x[is_inside], y[is_inside], np.sqrt(1 - (x * x + y * y)[is_inside])], axis=1)

    is_noisy = pair.material.traits.is_noisy
    if is_noisy:
        samples *= NOISY_SAMPLE_FACTOR

    pixels = np.zeros((2, size, size, 3), np.float32)
    blocks = np.split(normals, range(PIXELS_AT_A_TIME, len(normals), PIXELS_AT_A_TIME))
    pixels[:, is_inside] = np.concatenate([_shade(pair, block, samples) for block in blocks], axis=1)
    reference, fit = pixels
    if is_noisy:  # The two have different noise. Their true difference is smooth, so blurring it removes mostly that.
        reference = fit + _blurred(reference - fit, is_inside)
    return Preview(reference, fit)


def _noisy_psnr(pair: Pair, normals: np.ndarray) -> Metrics:
    """Shade the points twice, independently. The mean product of the two differences is the squared error alone.

    An error that is too small to be told from the noise is given as at least that noise, and is marked.
    """
    halves = np.zeros((2, 2, len(normals), 3))
    for done in range(1, MAX_NOISY_ROUNDS + 1):
        halves += [_shade(pair, normals, PSNR_SAMPLES, seed=2 * done + half) for half in (0, 1)]
        first, second = (images.display(fit) - images.display(reference) for reference, fit in halves / done)
        products = (first * second).mean(axis=1)
        standard_error = products.std() / np.sqrt(len(products))
        if images.decibels(standard_error) > RESOLVED_PSNR:
            break
    if products.mean() > 3 * standard_error:
        return Metrics(psnr=images.decibels(products.mean()))
    return Metrics(psnr=images.decibels(max(products.mean(), standard_error)), psnr_is_hidden_by_noise=True)


def sphere_metrics(pair: Pair) -> Metrics:
    """Return the PSNR over points that cover the sphere's picture evenly, as a sunflower's seeds do."""
    index = np.arange(PSNR_POINTS) + 0.5
    normals = spherical.from_angles(np.sqrt(1 - index / PSNR_POINTS), index * np.pi * GOLDEN_ANGLE_IN_HALF_TURNS)
    if pair.material.traits.is_noisy:
        return _noisy_psnr(pair, normals)
    reference, fit = _shade(pair, normals, PSNR_SAMPLES)
    return Metrics(psnr=images.psnr(reference, fit))
