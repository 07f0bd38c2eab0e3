"""Comparing each whole photograph with a rough render of its view: for its exposure, and for whether it lines up."""

from typing import NamedTuple

import numpy as np

from pipeline.references.object_scene.transport import Guess, KnownScene
from pipeline.references.photographed.checks import LEAST_SIDE, misalignments

LONGEST_SIDE = 96  # of a sketch
SAMPLES_A_SIDE = 3  # of each of its pixels

FEWEST_CARD_PIXELS = 64
DARKEST_CARD = 0.05  # of the picture's mean
CARD_SPREAD = 0.2  # Most of the background must be this near to one exposure, as a logarithm.
NOTABLE_EXPOSURE = 0.07  # likewise

UNLIKE = 0.3  # A photograph is of another view if it correlates with its render by under this much of what others do,
ALIKE = 0.7  # and they do by this much.


class Sketch(NamedTuple):
    """A photograph, averaged down by `factor`. Each array is [height, width], and then its channels."""

    radiance: np.ndarray
    is_clipped: np.ndarray
    is_valid: np.ndarray
    is_background: np.ndarray  # No part of the pixel shows the object.
    factor: int

    def light_in(self, picture: np.ndarray) -> float:
        """Return the mean of a picture of its size, where it is valid."""
        return float(picture[self.is_valid].mean()) if self.is_valid.any() else 0.0


def rendered(known: KnownScene, photo: int, sketch: Sketch, guess: Guess) -> np.ndarray:
    """Return the sketch's counterpart in the scene."""
    height, width = sketch.is_valid.shape
    x, y = (
        (np.arange(count * SAMPLES_A_SIDE) + 0.5) * (size / count / SAMPLES_A_SIDE)
        for count, size in zip((width, height), known.cameras.sizes[photo], strict=True)
    )
    places = np.stack(np.broadcast_arrays(photo, x, y[:, None]), axis=-1).reshape(-1, 3)
    return known.radiance_at(places, guess).reshape(height, SAMPLES_A_SIDE, width, SAMPLES_A_SIDE, 3).mean(axis=(1, 3))


def exposure_of(sketch: Sketch, render: np.ndarray) -> float | None:
    """Return how many times as bright as the scene a photograph is. The background is its grey card, if it can be."""
    seen, expected = (picture.mean(axis=2) for picture in (sketch.radiance, render))
    counts = sketch.is_background & sketch.is_valid & ~sketch.is_clipped.any(axis=2)
    counts &= (expected > DARKEST_CARD * expected.mean()) & (seen > 0)
    if counts.sum() < FEWEST_CARD_PIXELS:
        return None
    seen, expected = seen[counts], expected[counts]
    logarithms = np.log(seen / expected)
    distance = np.abs(logarithms - np.median(logarithms))
    if np.median(distance) > CARD_SPREAD:
        return None
    # The render is noisy, so a ratio of sums is fairer than the median of ratios.
    agrees = distance <= 5 * np.median(distance)
    exposure = float(seen[agrees].sum() / expected[agrees].sum())
    return exposure if abs(np.log(exposure)) > NOTABLE_EXPOSURE else 1.0


def _as_compared(picture: np.ndarray) -> np.ndarray:
    """Cut off a lamp in view, which would outweigh all else, and blur the render's noise."""
    picture = np.clip(picture / (np.quantile(picture, 0.95) + 1e-20), 0, 1)
    for axis in (0, 1):
        rows = np.moveaxis(picture, axis, 0)
        rows[1:-1] = (rows[:-2] + 2 * rows[1:-1] + rows[2:]) / 4
    return picture


def _correlation(seen: np.ndarray, fit: np.ndarray) -> float:
    """Return that of the brightness of two lists of pixels [N, 3]."""
    a, b = (root - root.mean() for root in (np.sqrt(x.max(axis=1)) for x in (seen, fit)))
    return float((a * b).sum() / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-12))


def faults_of(sketches: list[Sketch], renders: list[np.ndarray]) -> dict[int, str]:
    """Return what is wrong with each photograph that has a fault, as the rest of a sentence."""
    faults = {}
    likeness = {}
    for photo, (sketch, render) in enumerate(zip(sketches, renders, strict=True)):
        if min(sketch.is_valid.shape) < LEAST_SIDE or not sketch.is_valid.any():
            continue
        seen, fit = (_as_compared(picture * sketch.is_valid[..., None]) for picture in (sketch.radiance, render))
        likeness[photo] = _correlation(seen[sketch.is_valid], fit[sketch.is_valid])
        if shift := misalignments(seen[None], fit[None], sketch.is_valid[None]).get(0):
            right, down = (sketch.factor * pixels for pixels in shift)
            faults[photo] = f"does not line up: it is {right:+d} pixels to the right and {down:+d} down"

    usual = float(np.quantile(list(likeness.values()) or [0], 0.75))
    unlike = [photo for photo, correlation in likeness.items() if usual > ALIKE and correlation < UNLIKE * usual]
    return dict(sorted((dict.fromkeys(unlike, "does not look like what its sensor sees") | faults).items()))
