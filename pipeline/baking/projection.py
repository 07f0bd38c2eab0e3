"""From many numbers that describe a material to a few latents, by principal component analysis."""

from dataclasses import dataclass

import mitsuba as mi
import numpy as np


@dataclass
class Projection:
    """An affine map: latents = numbers @ matrix + shift."""

    matrix: np.ndarray  # [numbers, latents]
    shift: np.ndarray  # [latents]

    @classmethod
    def principal(cls, rows: np.ndarray, count: int) -> "Projection":
        """Return the map onto the `count` largest components of rows [N, numbers], each with a variance of 1.

        If the rows have fewer components, the other latents are zero.
        """
        mean = rows.mean(axis=0, dtype=float)
        centred = rows - mean
        if len(rows) > rows.shape[1]:  # Their covariance has the same components, and is far smaller.
            _, variances, axes = np.linalg.svd(centred.T @ centred / len(rows), hermitian=True)
            deviations = np.sqrt(variances)
        else:
            _, deviations, axes = np.linalg.svd(centred / np.sqrt(len(rows)), full_matrices=False)
        deviations = deviations[:count]
        axes = axes[:count].T

        # An axis's sign is arbitrary. Making its largest entry positive gives the same latents on every machine.
        largest_entries = axes[np.abs(axes).argmax(axis=0), np.arange(len(deviations))]
        axes = axes * np.sign(largest_entries)

        is_above_rounding = deviations > max(1e-3 * deviations[0], 1e-5)  # The rows may be in half precision.
        matrix = axes * is_above_rounding / (deviations + 1e-30)
        matrix = np.pad(matrix, ((0, 0), (0, count - len(deviations))))
        return cls(matrix, -mean @ matrix)

    @classmethod
    def lossless(cls, rows: np.ndarray, count: int) -> "Projection | None":
        """Return `principal` if the rows have no more than `count` components, and otherwise None."""
        has_one_more = cls.principal(rows, count + 1).matrix[:, -1].any()
        return None if has_one_more else cls.principal(rows, count)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.matrix + self.shift

    def turned_towards(self, rows: np.ndarray, goal: np.ndarray) -> "Projection":
        """Return it rotated, so that it takes the rows as near to `goal` as it can (orthogonal Procrustes)."""
        centre = goal.mean(axis=0)
        left, _, right = np.linalg.svd(self(rows).T @ (goal - centre))
        return Projection(self.matrix @ left @ right, self.shift @ left @ right + centre)

    def traced(self, numbers: list["mi.Float"]) -> list["mi.Float"]:
        """Apply it in Dr.Jit, to as many of the numbers as it takes."""
        latents = []
        for weights, shift in zip(self.matrix.T.tolist(), self.shift.tolist(), strict=True):
            terms = (number * weight for number, weight in zip(numbers, weights, strict=False))
            latents.append(sum(terms, mi.Float(shift)))
        return latents
