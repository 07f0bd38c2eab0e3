"""A texture of latents, with MIP levels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np

from pipeline.model import fields
from pipeline.model.latents import Fetch, Latents, Stored, clamp
from pipeline.model.ops import Array, Ops
from pipeline.model.parameters import Parameter, Role

WRAPS = ("repeat", "mirror", "clamp")
# With `map`, the first two channels are the x and y of a unit normal, and with `bump` its slopes are per unit of uv.
# With `vector`, the first three are a normal of any length, which is normalised after it is filtered.
NORMALS = ("map", "bump", "vector")
BYTES = "latents.bytes."  # starts the names of the levels in a file
PARAMETERS = (
    Parameter("uv", 2, Role.UV, "as Mitsuba's and glTF's; pass 1 - v where v points up, as in three.js"),
    Parameter("level", 1, Role.FOOTPRINT, "the MIP level, from 0; it may be fractional", default=(0.0,)),
)


class Tap(NamedTuple):
    """One of the two rows, or columns, of texels between which a look-up interpolates."""

    position: Array
    weight: Array


class Corner(NamedTuple):
    """One of the texels of a level between which a look-up interpolates."""

    x: Array
    y: Array
    weight: Array


@dataclass(frozen=True)
class Grid:
    """How texels lie over uv. Each level has half the texels a side, rounded down, and covers the same square."""

    width: int
    height: int
    to_uv: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)  # two rows of an affine map, from uv into that square
    wrap: str = "repeat"
    is_nearest: bool = False  # at level 0
    uv_size: float = 1.0  # the length of one unit of uv on the surface where a bump map's slopes were taken

    @property
    def texels_per_area(self) -> float:
        """The texels of level 0 in a unit square of uv."""
        a, b, _, d, e, _ = self.to_uv
        return abs(a * e - b * d) * self.width * self.height

    @cached_property
    def sizes(self) -> list[tuple[int, int]]:
        levels = range(max(self.width, self.height).bit_length())
        return [(max(self.width >> level, 1), max(self.height >> level, 1)) for level in levels]

    @cached_property
    def starts(self) -> list[int]:
        """Where each level starts when all texels are laid end to end, and lastly their number."""
        return list(accumulate((width * height for width, height in self.sizes), initial=0))

    def to_square(self, u: Array, v: Array) -> tuple[Array, Array]:
        a, b, c, d, e, f = self.to_uv
        return a * u + b * v + c, d * u + e * v + f

    def from_square(self, s: Array, t: Array) -> tuple[Array, Array]:
        a, b, c, d, e, f = self.to_uv
        s = s - c
        t = t - f
        scale = 1 / (a * e - b * d)
        return (e * s - b * t) * scale, (a * t - d * s) * scale

    def size_at(self, ops: Ops, level: Array) -> list[Array]:
        """Return the width and height of a whole level."""
        shrink = 1 / ops.floor(ops.exp(level * float(np.log(2))) + 0.5)
        return [clamp(ops, ops.floor(size * shrink + 1e-4), 1.0, float(size)) for size in (self.width, self.height)]

    def wrapped(self, ops: Ops, index: Array, size: Array) -> Array:
        """Bring a texel's index into a row or column of this size."""
        if self.wrap != "clamp":
            period = size * 2 if self.wrap == "mirror" else size
            index = index - period * ops.floor((index + 0.5) / period)
            index = ops.select(index < size, index, period - 1 - index)
        return clamp(ops, index, 0.0, size - 1)

    def _taps(self, ops: Ops, position: Array, size: Array, level: Array) -> tuple[Tap, Tap]:
        first = ops.floor(position * size - 0.5)
        fraction = position * size - 0.5 - first
        if self.is_nearest:
            fraction = ops.select(level > 0, fraction, ops.floor(fraction + 0.5))
        return Tap(self.wrapped(ops, first, size), 1 - fraction), Tap(self.wrapped(ops, first + 1, size), fraction)

    def corners(self, ops: Ops, s: Array, t: Array, level: Array) -> list[Corner]:
        """Return the four texels around a place in the square, at one whole level."""
        width, height = self.size_at(ops, level)
        columns = self._taps(ops, s, width, level)
        rows = self._taps(ops, t, height, level)
        return [Corner(column.position, row.position, column.weight * row.weight) for column in columns for row in rows]

    def bilinear(
        self, ops: Ops, s: Array, t: Array, level: Array, fetch: Fetch, hardware: Fetch | None = None
    ) -> list[Array]:
        """Return each channel, filtered within one whole level."""
        if hardware:  # it always interpolates, so at level 0 it is asked for the nearest texel's centre
            s = ops.select(level > 0, s, (ops.floor(s * self.width) + 0.5) / self.width)
            t = ops.select(level > 0, t, (ops.floor(t * self.height) + 0.5) / self.height)
            return hardware(level, s, t)

        corners = [[weight * byte for byte in fetch(level, x, y)] for x, y, weight in self.corners(ops, s, t, level)]
        return [a + b + c + d for a, b, c, d in zip(*corners, strict=True)]


@dataclass(frozen=True, eq=False)
class LatentTexture(Latents):
    """Its point is (u, v, level). It gives its channels, filtered trilinearly, and two numbers for the level."""

    kind = "texture"
    description = "textured"
    fixed_channels = 0  # How many of its last channels steer the look-up itself, and so are never learned.
    grid: Grid
    texels: np.ndarray  # uint8 [all levels' texels, channels]
    scale: tuple[float, ...]  # a channel is byte × scale + offset
    offset: tuple[float, ...]
    normal: str | None = None  # one of NORMALS
    normals: int = 1  # how many it has, if it has any

    @property
    def count(self) -> int:
        return len(self.scale) + 2

    def parameters(self) -> tuple[Parameter, ...]:
        return PARAMETERS

    @property
    def texture(self) -> "LatentTexture":
        return self

    def with_texture(self, texture: "LatentTexture") -> "LatentTexture":
        return texture

    @property
    def bump_uv_size(self) -> float | None:
        return self.grid.uv_size if self.normal == "bump" else None

    @property
    def normal_count(self) -> int:
        return self.normals if self.normal else 0

    @property
    def normal_channels(self) -> int:
        """How many of its first channels hold shading normals."""
        return 3 if self.normal == "vector" else 2 * self.normal_count

    @property
    def format_version(self) -> int:
        return 2 if self.grid.uv_size == 1 and self.normal != "vector" and self.normals == 1 else 3

    def corners(self, ops: Ops, point: Sequence[Array]) -> list[tuple[Array, Corner]]:
        """Return the eight texels that `at` interpolates between, each with its level."""
        u, v, level, *_ = point
        s, t = self.grid.to_square(u, v)
        last = float(len(self.grid.sizes) - 1)
        level = clamp(ops, level, 0.0, last)
        finer = ops.floor(level)
        levels = ((finer, 1 - (level - finer)), (clamp(ops, finer + 1, 0.0, last), level - finer))
        return [
            (whole, corner._replace(weight=corner.weight * weight))
            for whole, weight in levels
            for corner in self.grid.corners(ops, s, t, whole)
        ]

    def at(self, ops: Ops, point: Sequence[Array], fetch: Fetch, hardware: Fetch | None = None) -> list[Array]:
        """`hardware(level, s, t)` filters the bytes itself, trilinearly."""
        u, v, level = point
        s, t = self.grid.to_square(u, v)
        last = float(len(self.grid.sizes) - 1)
        level = clamp(ops, level, 0.0, last)

        if hardware and not self.grid.is_nearest:
            filtered = hardware(level, s, t)
        else:
            finer = ops.floor(level)
            coarser = clamp(ops, finer + 1, 0.0, last)
            below = self.grid.bilinear(ops, s, t, finer, fetch, hardware)
            above = self.grid.bilinear(ops, s, t, coarser, fetch, hardware)
            filtered = [a + (level - finer) * (b - a) for a, b in zip(below, above, strict=True)]

        latents = [x * scale + offset for x, scale, offset in zip(filtered, self.scale, self.offset, strict=True)]
        if self.normal == "vector":
            x, y, z = latents[:3]
            inverse_length = 1 / ops.sqrt(x * x + y * y + z * z + 1e-12)
            latents[:2] = [x * inverse_length, y * inverse_length]
        # The network also learns the level, and how far it is from the unfiltered level 0.
        return [*latents, level * 0.25 - 1, 2 * clamp(ops, level, 0.0, 1.0) - 1]

    def at_with_sampler(self, ops: Ops, point: Sequence[Array], fetch: Fetch, sampler: Fetch) -> list[Array]:
        return self.at(ops, point, fetch, sampler)

    def levels(self) -> list[np.ndarray]:
        """Return the bytes [height, width, channels] of each level."""
        pieces = np.split(self.texels, self.grid.starts[1:-1])
        return [piece.reshape(size[1], size[0], -1) for piece, size in zip(pieces, self.grid.sizes, strict=True)]

    def requantized(self, values: np.ndarray) -> Self:
        """Return a copy with these texels [all levels' texels, channels], given as bytes that need not be whole.

        A channel that has left the range from 0 to 255 gets a wider one.
        """
        low = np.minimum(values.min(axis=0), 0)
        stretch = (np.maximum(values.max(axis=0), 255) - low) / 255
        return replace(
            self,
            texels=np.rint((values - low) / stretch).astype(np.uint8),
            scale=tuple(self.scale * stretch),
            offset=tuple(self.offset + low * self.scale),
        )

    def stored(self) -> Stored:
        entry = {key: getattr(self.grid, key) for key in ("to_uv", "wrap", "is_nearest")}
        entry |= {"scale": self.scale, "offset": self.offset, "normal": self.normal}
        if self.grid.uv_size != 1:
            entry["uv_size"] = self.grid.uv_size
        if self.normals != 1:
            entry["normals"] = self.normals
        return entry, {f"{BYTES}{level}": texels for level, texels in enumerate(self.levels())}

    @classmethod
    def parse(cls, entry: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> "LatentTexture":
        height, width, channels = tensors[f"{BYTES}0"].shape
        to_uv = fields.numbers("to_uv", entry["to_uv"])
        scale = fields.numbers("scale", entry["scale"])
        offset = fields.numbers("offset", entry["offset"])
        is_nearest = fields.flag("is_nearest", entry["is_nearest"])
        uv_size = fields.number("uv_size", entry.get("uv_size", 1))
        grid = Grid(width, height, to_uv, entry["wrap"], is_nearest, uv_size)
        levels = [tensors[f"{BYTES}{level}"] for level in range(len(grid.sizes))]

        levels_fit = all(
            level.shape == (rows, columns, channels) and level.dtype == np.uint8
            for level, (columns, rows) in zip(levels, grid.sizes, strict=True)
        )
        normals = fields.whole("number of normals", entry.get("normals", 1), low=1)
        channels_fit = len(scale) == len(offset) == channels >= max(4, 2 * normals) and channels % 4 == 0
        is_known = grid.wrap in WRAPS and entry["normal"] in (None, *NORMALS)
        is_invertible = len(to_uv) == 6 and to_uv[0] * to_uv[4] != to_uv[1] * to_uv[3]
        if not (levels_fit and channels_fit and is_known and is_invertible and 0 < uv_size < 1e30):
            raise ValueError("its latent texture is not valid")
        texels = np.concatenate([level.reshape(-1, channels) for level in levels])
        return cls(grid, texels, scale, offset, entry["normal"], normals)
