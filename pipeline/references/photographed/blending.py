"""Interpolating between photographs, by a Gaussian process over their pairs of directions (kriging).

Only the nearest photographs take part in each blend, so its cost does not grow with their number.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pipeline import spherical
from pipeline.references.photographed.capture import Capture

BLENDED = 16  # photographs in one blend
MOST_LEFT_OUT = 96  # photographs that are predicted from their neighbours, to compare kernels
TOLERANCE = 0.15  # dB. A kernel that predicts this much worse than the best gets 1/e of its share.
LEAST_SHARE = 0.1  # of the best kernel's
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

    def blends(self, pairs: np.ndarray, shares: Mapping[Kernel, float], skipped: int = 0) -> Blends:
        """Return the mean of what some kernels give, by their shares."""
        members = self.nearest(pairs, BLENDED, skipped)
        known = self.pairs[members]
        among = np.sqrt(np.maximum(4 - 2 * known @ known.swapaxes(1, 2), 0))
        towards = np.linalg.norm(known - pairs[:, None], axis=2)[..., None]
        weights = np.zeros(members.shape)
        for kernel, share in shares.items():
            covariance = kernel(among) + kernel.noise * np.eye(members.shape[1])
            weights += share * np.linalg.solve(covariance, kernel(towards))[..., 0]
        padding = ((0, 0), (0, BLENDED - members.shape[1]))
        return Blends(np.pad(members, padding), np.pad(weights, padding).astype(np.float32))

    def errors(self, values: np.ndarray, kernel: Kernel) -> np.ndarray:
        """Return the mean squared error of each photograph of `left_out`, when it is predicted from the others."""
        predicted = self.blends(self.pairs[self.left_out], {kernel: 1}, skipped=1)(values)
        return np.square(predicted - values[self.left_out]).reshape(len(predicted), -1).mean(axis=1)

    def decibels(self, pictures: np.ndarray) -> np.ndarray:
        """Return the mean error of each of KERNELS, for pictures [photographs, ...]."""
        return np.array([np.mean(10 * np.log10(self.errors(pictures, kernel) + 1e-12)) for kernel in KERNELS])

    def best_kernels(self, pictures: np.ndarray) -> dict[Kernel, float]:
        """Return the kernels that predict the pictures about equally well, each with its share."""
        decibels = self.decibels(pictures)
        shares = np.exp((decibels.min() - decibels) / TOLERANCE)
        shares[shares < LEAST_SHARE] = 0
        return {kernel: share / shares.sum() for kernel, share in zip(KERNELS, shares, strict=True) if share}

    def smooth_part(self, numbers: np.ndarray) -> np.ndarray:
        """Return the part of a number for each photograph that follows its directions, and so is not just noise."""
        errors = [self.errors(numbers, kernel).mean() for kernel in KERNELS]
        if min(errors) > np.var(numbers) / 2:
            return np.full_like(numbers, numbers.mean())
        return self.blends(self.pairs, {KERNELS[np.argmin(errors)]: 1})(numbers)
