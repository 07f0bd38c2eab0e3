"""Samples of a material in NumPy: a table's measurements, or those that are held out of training."""

from typing import NamedTuple

import numpy as np


class Rows(NamedTuple):
    """Samples of a material, with directions in the shading frame."""

    wi: np.ndarray  # [N, 3]
    wo: np.ndarray  # [N, 3]
    value: np.ndarray  # [N, 3]: f·cos
    point: np.ndarray | None = None  # [N, P], of a material that varies

    def at(self, index: np.ndarray) -> "Rows":
        """Return the rows that an array of indices or a mask selects."""
        return Rows(*(column[index] for column in self if column is not None))

    def first(self, count: int) -> "Rows":
        """Return the first `count` rows, or all of them if there are fewer."""
        return self.at(np.arange(min(count, len(self.wi))))
