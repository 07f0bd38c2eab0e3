"""A gain on each channel of the network's value, which depends on wi's angle from the normal.

A small network's errors do not cancel over wo, so its albedo is a few percent off at some angles. The gains undo that.
They take far less work than the further units that would, and none of it depends on wo.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from pipeline.model import fields
from pipeline.model.ops import Array, Ops

MIN_GAIN = 0.5
MAX_GAIN = 2.0
MIN_SPACING = 1e-3  # of two knots


def position(ops: Ops, cosine: Array) -> Array:
    """Return √(1 - |cos θ|), which grows almost evenly with θ, from 0 to 1."""
    return ops.sqrt(ops.relu(1 - abs(cosine)) + 1e-6)


@dataclass(frozen=True)
class Calibration:
    """The gains are linear between knots, and constant beyond the first and the last. With no knots, there are none.

    Attributes:
        knots: Their `position`s, in rising order.
        gains: At each knot, one for each channel of the network's gamut.
    """

    knots: tuple[float, ...] = ()
    gains: tuple[tuple[float, ...], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.knots)

    def at(self, ops: Ops, cosine: Array) -> list[Array]:
        """Return the three gains for this cosine of wi, or none. Each knot adds a ramp, so nothing is looked up."""
        if not self:
            return []
        slopes = np.diff(self.gains, axis=0) / np.diff(self.knots)[:, None]
        bends = np.diff(slopes, axis=0, prepend=0, append=0)
        x = position(ops, cosine)
        gains: list[Array] = list(self.gains[0])
        for knot, bend in zip(self.knots, bends.tolist(), strict=True):
            ramp = ops.relu(x - knot)
            gains = [ramp * change + gain for gain, change in zip(gains, bend, strict=True)]
        return gains


UNCALIBRATED = Calibration()


def parse_calibration(entry: dict[str, Any]) -> Calibration:
    def three_gains(stored: object) -> tuple[float, ...]:
        red, green, blue = fields.sequence("calibration's gains", stored)
        return tuple(fields.number("calibration's gain", gain, MIN_GAIN, MAX_GAIN) for gain in (red, green, blue))

    stored_knots = fields.sequence("calibration's knots", fields.mapping("calibration", entry)["knots"])
    knots = tuple(fields.number("calibration's knot", knot, 0, 1) for knot in stored_knots)
    gains = tuple(map(three_gains, fields.sequence("calibration's gains", entry["gains"])))
    if len(knots) < 2 or len(gains) != len(knots) or any(b - a < MIN_SPACING for a, b in pairwise(knots)):
        raise ValueError("its calibration needs two or more rising knots, and gains for each")
    return Calibration(knots, gains)
