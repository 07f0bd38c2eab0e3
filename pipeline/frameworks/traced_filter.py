"""Trilinear filtering of a latent texture in Dr.Jit, arranged for the speed of a render.

It stands where a shader has its GPU's sampler, and gives what `Grid.bilinear` gives, but for rounding.
"""

from typing import NamedTuple

import drjit as dr
import mitsuba as mi

from pipeline.model.latent_texture import LatentTexture, Tap


class _Level(NamedTuple):
    start: "mi.Int32"  # the index of its first texel
    width: "mi.Int32"
    height: "mi.Int32"


def _into_square(position: "mi.Float", wrap: str) -> "mi.Float":
    """Bring a coordinate into the range from 0 to 1."""
    if wrap == "repeat":
        return position - dr.floor(position)
    if wrap == "mirror":
        return dr.abs(position - 2 * dr.round(position * 0.5))
    return dr.clip(position, 0, 1)


def _taps(position: "mi.Float", size: "mi.Int32", wrap: str) -> tuple[Tap, Tap]:
    """Return the two rows, or columns, on either side of a coordinate from 0 to 1."""
    in_texels = dr.fma(position, mi.Float(size), -0.5)
    whole = dr.floor(in_texels)
    fraction = in_texels - whole

    # The first tap may lie just before the edge, and the second just past it. A NaN must not lead further out.
    last = size - 1
    first = dr.minimum(mi.Int32(dr.maximum(whole, -1)), last)
    before = dr.select(first < 0, last if wrap == "repeat" else 0, first)
    after = dr.select(first < last, first + 1, 0 if wrap == "repeat" else last)
    return Tap(before, 1 - fraction), Tap(after, fraction)


class TrilinearFilter:
    """Call it with (level, s, t) for each channel's filtered byte. `words` is what `traced_latents.upload` gave."""

    def __init__(self, texture: LatentTexture, words: "mi.UInt32", active: "mi.Bool") -> None:
        self.grid = texture.grid
        self.channels = len(texture.scale)
        self.words = words
        self.active = active

    def _bytes_of(self, texel: "mi.UInt32") -> list["mi.Float"]:
        """Read a texel. Where it can, it reads a packet of words, which costs a CPU less than one plain gather."""
        count = self.channels // 4
        if count == 1:
            pair = dr.gather(mi.Vector2u, self.words, texel >> 1, self.active)
            words = [dr.select(texel & 1 == 0, pair.x, pair.y)]
        elif count in (2, 4):
            words = list(dr.gather(mi.Vector2u if count == 2 else mi.Vector4u, self.words, texel, self.active))
        else:
            words = [dr.gather(mi.UInt32, self.words, texel * count + i, self.active) for i in range(count)]
        return [mi.Float(mi.Int32(word >> shift & 255)) for word in words for shift in (0, 8, 16, 24)]

    def _levels_from(self, number: "mi.Int32") -> tuple[_Level, _Level]:
        """Return this level and the next. The last level is its own next."""
        grid = self.grid
        start = mi.Int32(0)
        for other, first in enumerate(grid.starts[1:-1], start=1):
            start = dr.select(number == other, first, start)
        width = dr.maximum(grid.width >> number, 1)
        height = dr.maximum(grid.height >> number, 1)
        next_start = dr.minimum(start + width * height, grid.starts[-2])
        return _Level(start, width, height), _Level(next_start, dr.maximum(width >> 1, 1), dr.maximum(height >> 1, 1))

    def __call__(self, level: "mi.Float", s: "mi.Float", t: "mi.Float") -> list["mi.Float"]:
        wrap = self.grid.wrap
        s = _into_square(s, wrap)
        t = _into_square(t, wrap)
        whole = dr.floor(level)
        level_weights = (1 - (level - whole), level - whole)

        sums = [mi.Float(0)] * self.channels
        for (start, width, height), level_weight in zip(self._levels_from(mi.Int32(whole)), level_weights, strict=True):
            columns = _taps(s, width, wrap)
            for row in _taps(t, height, wrap):
                row_start = start + row.position * width
                row_weight = level_weight * row.weight
                for column in columns:
                    texel = self._bytes_of(mi.UInt32(row_start + column.position))
                    weight = row_weight * column.weight
                    sums = [dr.fma(byte, weight, total) for byte, total in zip(texel, sums, strict=True)]
        return sums
