"""Pearson's χ² test of whether directions follow a density, however narrow its lobes are.

A fixed grid cannot integrate a narrow lobe, and so fails samplers that are right. Here the sphere is laid along a
Morton curve. One half of the samples cuts that into bins of equal counts, and into far finer strata, over which the
density is integrated. The other half is counted. The integral's own variance is part of the statistic.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

BITS = 26  # of each angle, which is finer than float32 directions are
CURVE_LENGTH = 4**BITS
BIN_SAMPLES = 512
STRATUM_SAMPLES = 2
EVEN_STRATA = 2**12  # These find a density in places that no sample reaches.


class Statistic(NamedTuple):
    value: float
    degrees_of_freedom: int


def _places(w: np.ndarray) -> np.ndarray:
    """Return where directions [N, 3] lie along the curve."""
    x, y, z = w.T.astype(np.float64)
    square = np.stack([np.arctan2(np.hypot(x, y), z) / np.pi, np.arctan2(y, x) / (2 * np.pi) + 0.5])
    row, column = np.minimum(square * 2**BITS, 2**BITS - 1).astype(np.int64)
    places = np.zeros(len(w), np.int64)
    for bit in range(BITS):
        places |= (row & 1 << bit) << bit + 1 | (column & 1 << bit) << bit
    return places


def _directions(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the directions at places along the curve, and the solid angle of one unit of it there."""
    row, column = (sum(places >> bit + shift & 1 << bit for bit in range(BITS)) for shift in (1, 0))
    theta = np.pi * (row + 0.5) / 2**BITS
    phi = 2 * np.pi * ((column + 0.5) / 2**BITS - 0.5)
    w = np.stack([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)], axis=1)
    return w.astype(np.float32), 2 * np.pi**2 * np.sin(theta) / CURVE_LENGTH


def statistic(
    wo: np.ndarray,
    counts: np.ndarray,
    density: Callable[[np.ndarray], np.ndarray],
    guide: np.ndarray,
    rng: np.random.Generator,
) -> Statistic:
    """Compare independent samples with their density over solid angle.

    Args:
        wo: The samples [N, 3].
        counts: Whether each [N] is to be counted. The density integrates to the share of those that are.
        guide: Directions [M, 3] about which the density may have detail, even if no sample goes there.
    """
    half = len(wo) // 2
    pilot = np.sort(_places(wo[:half][counts[:half]]))
    counted = _places(wo[half:][counts[half:]])
    bins = np.unique([0, *pilot[BIN_SAMPLES : -BIN_SAMPLES // 2 : BIN_SAMPLES], CURVE_LENGTH])
    even = np.arange(EVEN_STRATA) * (CURVE_LENGTH // EVEN_STRATA)
    strata = np.unique(np.concatenate([bins, pilot[::STRATUM_SAMPLES], _places(guide), even]))

    # Two independent points in each stratum give its expected count, and the variance of that estimate.
    directions, solid_angle = _directions(rng.integers(strata[:-1], strata[1:], (2, len(strata) - 1)).ravel())
    first, second = (density(directions) * solid_angle).reshape(2, -1) * np.diff(strata) * (len(wo) - half)
    starts = np.searchsorted(strata, bins[:-1])
    expected = np.add.reduceat((first + second) / 2, starts)
    uncertainty = np.add.reduceat((first - second) ** 2 / 4, starts)

    observed = np.bincount(np.searchsorted(bins, counted, side="right") - 1, minlength=len(starts))
    return Statistic(float(((observed - expected) ** 2 / (np.maximum(expected, 1) + uncertainty)).sum()), len(starts))


def p_value(statistics: Sequence[Statistic]) -> float:
    """Return the probability that a sampler which is right would miss by as much, in all these tests together."""
    value, degrees_of_freedom = torch.tensor(statistics, dtype=torch.float64).sum(dim=0)
    return float(torch.special.gammaincc(degrees_of_freedom / 2, value / 2))
