"""Comparing two images, as a display shows them."""

import io

import numpy as np
from PIL import Image

ERROR_GAIN = 10


def display(linear: np.ndarray) -> np.ndarray:
    return np.clip(linear, 0, 1) ** (1 / 2.2)


def decibels(mean_square: float) -> float:
    return float(-10 * np.log10(max(mean_square, 1e-12)))


def psnr(reference: np.ndarray, image: np.ndarray) -> float:
    return decibels(np.mean((display(reference) - display(image)) ** 2))


def side_by_side(reference: np.ndarray, image: np.ndarray) -> bytes:
    """A PNG of the reference, the image, and their difference times ERROR_GAIN."""
    error = np.minimum(ERROR_GAIN * np.abs(display(reference) - display(image)), 1)
    pixels = np.rint(255 * np.hstack([display(reference), display(image), error])).astype(np.uint8)
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG")
    return png.getvalue()
