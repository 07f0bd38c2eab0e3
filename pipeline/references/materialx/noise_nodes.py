"""Noise: Perlin's (2002), its fractal sums, random cells, and Worley's (1996).

MaterialX takes its patterns from Open Shading Language, whose lattice is hashed by Jenkins's lookup3 (2006).
"""

import itertools
from collections.abc import Sequence

import drjit as dr
import mitsuba as mi

from pipeline.references.materialx.graph import LENGTHS, Point
from pipeline.references.materialx.math_nodes import Table, Value, joined, whole_number

MAX_OCTAVES = 16
PERLIN_SCALES = {2: 0.6616, 3: 0.9820}  # by the dimension: they bring the noise into [-1, 1]
# Where a channel that the three-channel noise does not give is looked up.
PERLIN_OFFSET = (19.0, 73.0, 29.0)
FRACTAL_OFFSET = (19.0, 193.0, 17.0)


def _rotated(word: "mi.UInt32", bits: int) -> "mi.UInt32":
    return (word << bits) | (word >> (32 - bits))


def _lookup3(keys: Sequence["mi.Int32"]) -> "mi.UInt32":
    """Hash up to four integers."""
    state = [mi.UInt32(0xDEADBEEF + 4 * len(keys) + 13) for _ in range(3)]
    for index, key in enumerate(keys[:3]):
        state[index] = state[index] + mi.UInt32(key)

    # A fourth key goes in after a round of mixing. In each step, the three words swap their roles.
    if len(keys) > 3:
        for step, bits in enumerate((4, 6, 8, 16, 19, 4)):
            first, second, third = ((step + offset) % 3 for offset in range(3))
            state[first] = (state[first] - state[third]) ^ _rotated(state[third], bits)
            state[third] = state[third] + state[second]
        state[0] = state[0] + mi.UInt32(keys[3])

    for step, bits in enumerate((14, 11, 25, 16, 4, 14, 24)):
        changed = (step + 2) % 3
        previous = state[(step + 1) % 3]
        state[changed] = (state[changed] ^ previous) - _rotated(previous, bits)
    return state[2]


def _cell_of(point: Value) -> list["mi.Int32"]:
    return [mi.Int32(dr.floor(coordinate)) for coordinate in point]


def _random(cell: Sequence["mi.Int32"], channels: int) -> Value:
    """Return numbers from 0 to 1 that belong to a cell."""
    keys = [cell] if channels == 1 else [[*cell, mi.Int32(channel)] for channel in range(channels)]
    return joined(*(mi.Float(_lookup3(key)) / 0xFFFFFFFF for key in keys))


def _along_gradient(bits: "mi.UInt32", offset: Sequence["mi.Float"]) -> "mi.Float":
    """Return the dot product of an offset with the gradient that some random bits select."""
    if len(offset) == 2:
        x, y = offset
        is_swapped = (bits & 4) != 0
        first = dr.select(is_swapped, y, x)
        second = 2 * dr.select(is_swapped, x, y)
    else:
        x, y, z = offset
        first = dr.select((bits & 8) != 0, y, x)
        second = dr.select((bits & 13) == 12, x, z)
        second = dr.select((bits & 12) == 0, y, second)
    return dr.select((bits & 1) != 0, -first, first) + dr.select((bits & 2) != 0, -second, second)


def _perlin(point: Value, channels: int) -> Value:
    """Return up to three channels of noise, each from one byte of the same hashes."""
    cell = _cell_of(point)
    inside = point - dr.floor(point)
    fade = inside * inside * inside * (inside * (6 * inside - 15) + 10)
    total = mi.ArrayXf([0.0])
    for corner in itertools.product((0, 1), repeat=len(point)):
        bits = _lookup3([index + step for index, step in zip(cell, corner, strict=True)])
        offset = list(inside - joined(*corner))
        weight = dr.prod(joined(*(near if step else 1 - near for near, step in zip(fade, corner, strict=True))))
        total = total + joined(*(weight * _along_gradient(bits >> 8 * byte, offset) for byte in range(channels)))
    return total * PERLIN_SCALES[len(point)]


def _noise(at: Point, amplitude: Value, pivot: Value, **place: Value) -> Value:
    (point,) = place.values()
    channels = LENGTHS[at.node.type]
    noise = _perlin(point, min(channels, 3))
    if channels == 4:
        noise = joined(noise, _perlin(point + joined(*PERLIN_OFFSET[: len(point)]), 1))
    return noise * amplitude + pivot


def _fractal(at: Point, amplitude: Value, octaves: Value, lacunarity: Value, diminish: Value, **place: Value) -> Value:
    (point,) = place.values()

    def summed(point: Value, channels: int) -> Value:
        total = mi.ArrayXf([0.0] * channels)
        strength = mi.ArrayXf([1.0])
        for _ in range(whole_number(octaves, "octaves", MAX_OCTAVES)):
            total = total + strength * _perlin(point, channels)
            strength = strength * diminish
            point = point * lacunarity
        return total

    channels = LENGTHS[at.node.type]
    if channels % 2:
        return summed(point, channels) * amplitude
    last = summed(point + joined(*FRACTAL_OFFSET[: len(point)]), 1)
    return joined(summed(point, channels - 1), last) * amplitude


def _cell_noise(at: Point, **place: Value) -> Value:
    (point,) = place.values()
    return _random(_cell_of(point), 1)


def _worley(at: Point, jitter: Value, style: Value, **place: Value) -> Value:
    """Return the distances to the nearest few of some scattered points, or with style 1, the nearest one's colour."""
    (point,) = place.values()
    channels = LENGTHS[at.node.type]
    cell = _cell_of(point)
    inside = point - dr.floor(point)

    # Each cell has one point. Keep the squared distances to the nearest, in order.
    distances = [mi.Float(1e6)] * channels
    to_nearest = inside * 0
    for step in itertools.product((-1, 0, 1), repeat=len(point)):
        scatter = _random([index + offset for index, offset in zip(cell, step, strict=True)], len(point))
        to_point = joined(*step) + 0.5 + (scatter - 0.5) * jitter - inside
        distance = dr.squared_norm(to_point)
        to_nearest = dr.select(joined(distance) < joined(distances[0]), to_point, to_nearest)
        for rank, kept in enumerate(distances):
            distances[rank] = dr.minimum(kept, distance)
            distance = dr.maximum(kept, distance)

    if whole_number(style, "style", 1):
        return _random(_cell_of(point + to_nearest), channels)
    return dr.sqrt(joined(*distances))


NODES: Table = {
    **dict.fromkeys(("noise2d", "noise3d"), _noise),
    **dict.fromkeys(("fractal2d", "fractal3d"), _fractal),
    **dict.fromkeys(("cellnoise2d", "cellnoise3d"), _cell_noise),
    **dict.fromkeys(("worleynoise2d", "worleynoise3d"), _worley),
}
