"""From many numbers that describe a material to a few latents, by principal components."""

from dataclasses import dataclass

import mitsuba as mi
import numpy as np


@dataclass
class Projection:
    matrix: np.ndarray  # [numbers, latents]
    shift: np.ndarray

    @classmethod
    def principal(cls, rows: np.ndarray, count: int) -> "Projection":
        """Onto the `count` largest components, each with a variance of 1. Those that the rows lack are zero."""
        mean = rows.mean(axis=0)
        _, spreads, axes = np.linalg.svd((rows - mean) / np.sqrt(len(rows)), full_matrices=False)
        spreads, axes = spreads[:count], axes[:count].T
        axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(spreads))])
        is_real = spreads > max(1e-3 * spreads[0], 1e-5)  # and not the rounding of half precision
        matrix = np.pad(axes * is_real / (spreads + 1e-30), ((0, 0), (0, count - len(spreads))))
        return cls(matrix, -mean @ matrix)

    @classmethod
    def lossless(cls, rows: np.ndarray, count: int) -> "Projection | None":
        """The same, if the rows have no more components than that."""
        return None if cls.principal(rows, count + 1).matrix[:, -1].any() else cls.principal(rows, count)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.matrix + self.shift

    def turned_towards(self, rows: np.ndarray, goal: np.ndarray) -> "Projection":
        """Rotated so that it takes the rows as near to `goal` as may be (orthogonal Procrustes)."""
        left, _, right = np.linalg.svd(self(rows).T @ (goal - goal.mean(axis=0)))
        return Projection(self.matrix @ left @ right, self.shift @ left @ right + goal.mean(axis=0))

    def traced(self, numbers: list["mi.Float"]) -> list["mi.Float"]:
        columns = zip(self.matrix.T.tolist(), self.shift.tolist(), strict=True)
        return [
            sum((x * weight for x, weight in zip(numbers, column, strict=True)), mi.Float(shift))
            for column, shift in columns
        ]
