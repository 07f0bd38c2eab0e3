"""Samples of a material in NumPy: a table's measurements, or those that are held out of training."""

from typing import NamedTuple

import numpy as np

from pipeline import spherical

CONE_POINTS = 256  # at which a fit is evaluated, for its mean over a cone


class Rows(NamedTuple):
    """Samples of a material, with directions in the shading frame.

    Attributes:
        wi: [N, 3].
        wo: [N, 3].
        value: [N, 3], f·cos.
        point: [N, P], of a material that varies.
        noise: [N, 3], if `value` is a mean of random estimates: a second draw of the error that is left in it.
        cone: [N], if `value` is a mean over a cone of directions about wo: the cosine of that cone's half-angle.
        light: [N, K, 3], if `value` is a pixel: the sum of K terms, each this times f·cos. Then wi, wo and the point
            are [N, K, 3] too.
    """

    wi: np.ndarray
    wo: np.ndarray
    value: np.ndarray
    point: np.ndarray | None = None
    noise: np.ndarray | None = None
    cone: np.ndarray | None = None
    light: np.ndarray | None = None

    def at(self, index: np.ndarray) -> "Rows":
        """Return the rows that an array of indices or a mask selects."""
        return Rows(*(None if column is None else column[index] for column in self))  # type: ignore[arg-type]

    def first(self, count: int) -> "Rows":
        """Return the first `count` rows, or all of them if there are fewer."""
        return self.at(np.arange(min(count, len(self.wi))))

    def spread_out(self) -> "Rows":
        """Return the directions at which to evaluate a fit. Those are the rows' own, or many for a cone or a pixel."""
        if self.light is not None:
            point = None if self.point is None else self.point.reshape(-1, 3)
            return Rows(self.wi.reshape(-1, 3), self.wo.reshape(-1, 3), self.light.reshape(-1, 3), point)
        if self.cone is None:
            return self
        spread = self.at(np.arange(len(self.wi)).repeat(CONE_POINTS))
        return spread._replace(wo=spherical.in_cones(self.wo, self.cone, CONE_POINTS).reshape(-1, 3), cone=None)

    def gathered(self, values: np.ndarray) -> np.ndarray:
        """Return one value [N, 3] for each row, given a fit's values at `spread_out`."""
        if self.light is not None:
            return self.halves(values).mean(axis=0)
        return values if self.cone is None else values.reshape(-1, CONE_POINTS, 3).mean(axis=1)

    def halves(self, values: np.ndarray) -> np.ndarray:
        """Return two independent estimates [2, N, 3] of pixels, given a fit's values at `spread_out`."""
        assert self.light is not None
        terms = self.light * values.reshape(self.light.shape)
        return 2 * terms.reshape(len(terms), 2, -1, 3).sum(axis=2).swapaxes(0, 1)
