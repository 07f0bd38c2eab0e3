"""Interpolating between photographs, by a Gaussian process over their pairs of directions (kriging).

Only the nearest photographs take part in each blend, so its cost does not grow with their number.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline import spherical
from pipeline.references.photographed.capture import Capture

BLENDED = 12  # photographs in one blend
MOST_LEFT_OUT = 96  # photographs that are predicted from their neighbours, to compare kernels
BLOCK = 512  # blends at a time


class Kernel(NamedTuple):
    """A Matérn kernel plus a constant, with the variance of each photograph's own noise."""

    is_smooth: bool  # It has the order 3/2, and not 1/2. Moving shadows and glints are not smooth.
    length: float
    noise: float

    def __call__(self, distance: np.ndarray) -> np.ndarray:
        x = distance / self.length
        return 1 + ((1 + math.sqrt(3) * x) * np.exp(-math.sqrt(3) * x) if self.is_smooth else np.exp(-x))


KERNELS = tuple(
    Kernel(is_smooth, length, noise)
    for is_smooth, length in ((False, 3.0), (True, 1.0), (True, 3.0))
    for noise in (1e-4, 1e-3, 0.01, 0.1, 1.0)
)


class Blends(NamedTuple):
    """For each of some pairs of directions, the nearest photographs and their weights. Both are [pairs, BLENDED]."""

    members: np.ndarray  # as places in the list of photographs
    weights: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Blend values [photographs, ...]."""
        return np.stack([np.tensordot(w, values[i], 1) for i, w in zip(self.members, self.weights, strict=True)])


class Blender:
    """It blends these photographs of a capture."""

    def __init__(self, capture: Capture, photos: Sequence[int]) -> None:
        self.places = np.hstack([capture.cameras, capture.lamps])[list(photos)]
        self.pairs = self.pairs_of(self.places)
        self.left_out = np.unique(np.linspace(0, len(photos) - 1, MOST_LEFT_OUT).astype(int))

    @staticmethod
    def pairs_of(places: np.ndarray) -> np.ndarray:
        """Return wi and wo [N, 6] at the sample's centre, for cameras and lamps [N, 8]."""
        return np.hstack([spherical.normalized(places[:, :3]), spherical.normalized(places[:, 4:7])])

    def nearest(self, pairs: np.ndarray, count: int, skipped: int = 0) -> np.ndarray:
        """Return the nearest photographs [pairs, count], after the first `skipped`. There may be fewer."""
        blocks = np.array_split(pairs, math.ceil(len(pairs) / BLOCK))
        return np.vstack([np.argsort(-x @ self.pairs.T, kind="stable")[:, skipped : skipped + count] for x in blocks])

    def blends(self, pairs: np.ndarray, kernel: Kernel, skipped: int = 0) -> Blends:
        members = self.nearest(pairs, BLENDED, skipped)
        known = self.pairs[members]
        among = kernel(np.linalg.norm(known[:, :, None] - known[:, None], axis=3))
        towards = kernel(np.linalg.norm(known - pairs[:, None], axis=2))
        weights = np.linalg.solve(among + kernel.noise * np.eye(members.shape[1]), towards[..., None])[..., 0]
        padding = ((0, 0), (0, BLENDED - members.shape[1]))
        return Blends(np.pad(members, padding), np.pad(weights, padding).astype(np.float32))

    def errors(self, values: np.ndarray, kernel: Kernel) -> np.ndarray:
        """Return the mean squared error of each photograph of `left_out`, when it is predicted from the others."""
        predicted = self.blends(self.pairs[self.left_out], kernel, skipped=1)(values)
        return np.square(predicted - values[self.left_out]).reshape(len(predicted), -1).mean(axis=1)

    def best_kernel(self, values: np.ndarray) -> tuple[Kernel, float]:
        """Return the kernel that predicts pictures [photographs, ...] best, and its mean error in dB."""
        decibels = [float(np.mean(10 * np.log10(self.errors(values, kernel) + 1e-12))) for kernel in KERNELS]
        return KERNELS[np.argmin(decibels)], min(decibels)

    def smooth_part(self, numbers: np.ndarray) -> np.ndarray:
        """Return the part of a number for each photograph that follows its directions, and so is not just noise."""
        errors = [self.errors(numbers, kernel).mean() for kernel in KERNELS]
        if min(errors) > np.var(numbers) / 2:
            return np.full_like(numbers, numbers.mean())
        return self.blends(self.pairs, KERNELS[np.argmin(errors)])(numbers)
