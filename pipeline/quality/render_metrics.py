"""Comparing two path-traced images, and telling the fit's error in their difference from noise.

Both images are rendered twice. Each of the two differences is the true error plus noise of its own, so the mean of
their product is the squared error alone.
"""

import importlib.util
from dataclasses import dataclass
from typing import NamedTuple

import mitsuba as mi
import numpy as np

from pipeline.quality import images
from pipeline.quality.shots import Shot


class Halves(NamedTuple):
    """An image, rendered as two halves with independent seeds."""

    pixels: np.ndarray  # [2, height, width, 3]
    seconds: float  # without tracing and compiling

    @classmethod
    def render(cls, scene: "mi.Scene", spp: int) -> "Halves":
        first, second = (Shot.take(scene, spp // 2, seed) for seed in (0, 1))
        return cls(np.stack([first.image, second.image]), first.seconds + second.seconds)

    @property
    def image(self) -> np.ndarray:
        return self.pixels.mean(axis=0)


@dataclass(frozen=True)
class RenderMetrics:
    """render.json has these under the same names, and docs/rendering.md defines them."""

    psnr: float
    psnr_of_noise: float
    psnr_of_fit: float | None  # None if it is lost in the noise
    psnr_of_fit_at_least: float
    noise_ratio: float | None

    @classmethod
    def between(cls, reference: np.ndarray, neural: np.ndarray) -> "RenderMetrics":
        """Compare two images that are each given as two halves [2, height, width, 3].

        Each of the two differences is the true error plus noise of its own. So the mean of their product is an
        unbiased estimate of the squared error.
        """
        first, second = images.display(neural) - images.display(reference)
        products = (first * second).mean(axis=-1, dtype=np.float64)
        squared_error = products.mean()
        uncertainty = 2 * products.std() / np.sqrt(products.size)
        reference_noise = _noise(reference)
        return cls(
            psnr=images.psnr(reference.mean(axis=0), neural.mean(axis=0)),
            psnr_of_noise=images.decibels(np.mean((first - second) ** 2) / 4),
            psnr_of_fit=images.decibels(squared_error) if squared_error > uncertainty else None,
            psnr_of_fit_at_least=images.decibels(max(squared_error, 0) + uncertainty),
            noise_ratio=_noise(neural) / reference_noise if reference_noise else None,
        )


def _noise(halves: np.ndarray) -> float:
    """Return the standard deviation of an image's display values."""
    first, second = images.display(halves)
    return float(np.sqrt(np.mean((second - first) ** 2)) / 2)


def flip_map(reference: np.ndarray, neural: np.ndarray) -> np.ndarray | None:
    """Return NVIDIA's FLIP error [height, width], or None where its package is not installed."""
    if not importlib.util.find_spec("flip_evaluator"):
        return None
    import flip_evaluator

    # In its HDR mode, an all-black reference ends the process.
    errors, _, _ = flip_evaluator.evaluate(images.display(reference), images.display(neural), "LDR", applyMagma=False)
    return errors[..., 0]
