"""Which of an object's pairs of directions its photographs show, in cells of Rusinkiewicz's two angles."""

import numpy as np

from pipeline import spherical
from pipeline.references.rows import Rows

CELLS = 9  # along the half angle, and along the difference angle
LEAST_SHARE = 0.1  # A pair is seen if it gives this much of their light
FEWEST_PIXELS = 2  # to so many pixels.
PAIRS = 4096


def _cells(wi: np.ndarray, wo: np.ndarray) -> np.ndarray:
    h = spherical.normalized(wi + wo)
    half, difference = (np.arccos(np.clip(x, 1e-6, 1)) * (2 * CELLS / np.pi) for x in (h[:, 2], (wi * h).sum(axis=1)))
    return half.astype(int) * CELLS + difference.astype(int)


class Coverage:
    """`is_seen` is [half angle, difference angle]."""

    def __init__(self, pixels: Rows, values: np.ndarray) -> None:
        """`values` is f·cos at `pixels.spread_out()`. Both halves of a pixel must agree, since each is noisy."""
        assert pixels.light is not None
        terms = pixels.spread_out()
        light = np.abs(pixels.light.reshape(-1, 3) * values).sum(axis=1)
        half = np.arange(len(light)) // (pixels.light.shape[1] // 2)
        sums = np.bincount(half * CELLS**2 + _cells(terms.wi, terms.wo), light, (half[-1] + 1) * CELLS**2)
        sums = sums.reshape(-1, 2, CELLS**2)
        shows = (sums > LEAST_SHARE * sums.sum(axis=2, keepdims=True)).all(axis=1)
        self.is_seen = (shows.sum(axis=0) >= FEWEST_PIXELS).reshape(CELLS, CELLS)

    @property
    def unseen_fraction(self) -> float:
        """Of pairs of cosine-distributed directions."""
        wi, wo = (spherical.cosine_hemisphere(square) for square in np.random.default_rng(0).random((2, PAIRS, 2)))
        return 1 - float(self.is_seen.ravel()[_cells(wi, wo)].mean())

    def unseen_angles(self) -> list[str]:
        """Return the ranges of the angle between a lamp and a camera at which no highlight was seen."""
        is_unseen = np.pad(~self.is_seen[0], 1)
        edges = np.flatnonzero(is_unseen[1:] != is_unseen[:-1]).reshape(-1, 2) * 180 // CELLS
        return [f"{first}° to {last}°" for first, last in edges]
