"""Points that cover each level of a texture evenly, in the order in which its texels lie in memory.

At random points, most of a sample's time goes into waiting for texels that are not in the cache. Here each level gets a
range of lanes, and those sweep over it in bands, as one reads a page. So neighbouring lanes read the same memory. Each
point is jittered within its own cell, so the points are as uniform as random ones, and have no clumps or holes.
"""

import itertools
from collections.abc import Sequence

import drjit as dr
import mitsuba as mi


def level_at(fractions: Sequence[float], choice: "mi.Float") -> tuple["mi.Float", "mi.Float", "mi.Float"]:
    """Turn a uniform number into a whole level. Also return where that level's part of [0, 1) starts, and its size."""
    level = mi.Float(0)
    start = mi.Float(0)
    fraction = mi.Float(fractions[0])
    for its_start, its_fraction in zip(itertools.accumulate(fractions), fractions[1:], strict=False):
        is_reached = choice > its_start
        level = dr.select(is_reached, level + 1, level)
        start = dr.select(is_reached, its_start, start)
        fraction = dr.select(is_reached, its_fraction, fraction)
    return level, start, fraction


def swept(fractions: Sequence[float], sampler: "mi.Sampler") -> tuple["mi.Float", "mi.Point2f"]:
    """Return each lane's whole level, and its place in the unit square. Each level gets its fraction of the lanes."""
    lanes = dr.opaque(mi.Float, sampler.wavefront_size())
    progress = (dr.arange(mi.Float, sampler.wavefront_size()) + sampler.next_1d()) / lanes
    level, start, fraction = level_at(fractions, progress)

    # With this many bands, a lane's cell is about square.
    bands = dr.ceil(dr.sqrt(fraction * lanes))
    in_bands = (progress - start) / fraction * bands
    jitter = sampler.next_2d()
    place = mi.Point2f(in_bands + jitter.x / bands, (dr.floor(in_bands) + jitter.y) / bands)
    return level, place - dr.floor(place)
