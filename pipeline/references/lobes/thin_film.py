"""The interference in a thin film, integrated over the spectrum (Belcour and Barla 2017)."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import drjit as dr
import mitsuba as mi

ORDERS = 2  # of interference that are summed


class _Gaussian(NamedTuple):
    """A peak of a colour matching function, over wave numbers in 1/nm."""

    channel: int
    height: float
    centre: float
    variance: float


_MATCHING_FUNCTIONS = (
    _Gaussian(0, 5.4856e-13, 1.6810e-3, 4.3278e-9),
    _Gaussian(0, 9.7470e-14, 2.2399e-3, 4.5282e-9),
    _Gaussian(1, 4.4201e-13, 1.7953e-3, 9.3046e-9),
    _Gaussian(2, 5.2481e-13, 2.2084e-3, 6.6121e-9),
)
_AREA_OF_Y = 1.0685e-16

Sensitivity = Callable[["mi.Float", "mi.Color3f"], "mi.Color3f"]


def xyz_sensitivity(path_difference: "mi.Float", shift: "mi.Color3f") -> "mi.Color3f":
    """Return the XYZ of the fringes of two rays, whose paths differ by so many nm and whose phases by a shift."""
    phase = dr.two_pi * path_difference
    xyz = mi.Color3f(0)
    for peak in _MATCHING_FUNCTIONS:
        area = peak.height * math.sqrt(2 * math.pi * peak.variance) / _AREA_OF_Y
        fringe = dr.cos(peak.centre * phase + shift[peak.channel])
        xyz[peak.channel] += area * fringe * dr.exp(-peak.variance * phase * phase)
    return xyz


def transformed(rows: Sequence[Sequence[float]], colour: "mi.Color3f") -> "mi.Color3f":
    """Return a 3×3 matrix times a colour."""
    return mi.Color3f(*(dr.dot(mi.Color3f(*row), colour) for row in rows))


def airy_sum(
    top: "mi.Float",
    bottom: "mi.Color3f",
    round_trip: "mi.Color3f",
    path_difference: "mi.Float",
    shift: "mi.Color3f",
    sensitivity: Sensitivity,
) -> "mi.Color3f":
    """Return the reflectance of a film, as the sum over all the bounces inside it.

    Args:
        top: The reflectance of the film's upper interface.
        bottom: That of its lower one.
        round_trip: The fraction of the light that survives a bounce off each.
        path_difference: The optical length of that round trip, in nm.
        shift: The phase that its two reflections add.
    """
    from_inside = dr.square(1 - top) * bottom / dr.maximum(1 - round_trip, 1e-7)
    total = top + from_inside
    amplitude = from_inside - (1 - top)
    for order in range(1, ORDERS + 1):
        amplitude = amplitude * dr.safe_sqrt(round_trip)
        total += 2 * amplitude * sensitivity(order * path_difference, order * shift)
    return total
