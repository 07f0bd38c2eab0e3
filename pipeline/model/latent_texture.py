"""A texture of latents, with MIP levels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from pipeline.model import fields
from pipeline.model.latents import Fetch, Latents, clamp
from pipeline.model.ops import Array, Ops

WRAPS = ("repeat", "mirror", "clamp")
BYTES = "latents.bytes."  # starts the names of the levels in a file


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
        """Of the levels' texels, laid end to end; and their number."""
        return list(accumulate((width * height for width, height in self.sizes), initial=0))

    def to_square(self, u: Array, v: Array) -> tuple[Array, Array]:
        a, b, c, d, e, f = self.to_uv
        return a * u + b * v + c, d * u + e * v + f

    def from_square(self, s: Array, t: Array) -> tuple[Array, Array]:
        a, b, c, d, e, f = self.to_uv
        s, t, scale = s - c, t - f, 1 / (a * e - b * d)
        return (e * s - b * t) * scale, (a * t - d * s) * scale

    def size_at(self, ops: Ops, level: Array) -> list[Array]:
        shrink = 1 / ops.floor(ops.exp(level * float(np.log(2))) + 0.5)
        return [clamp(ops, ops.floor(size * shrink + 1e-4), 1.0, float(size)) for size in (self.width, self.height)]

    def wrapped(self, ops: Ops, index: Array, size: Array) -> Array:
        if self.wrap != "clamp":
            period = size * 2 if self.wrap == "mirror" else size
            index = index - period * ops.floor((index + 0.5) / period)
            index = ops.select(index < size, index, period - 1 - index)
        return clamp(ops, index, 0.0, size - 1)

    def bilinear(self, ops: Ops, s: Array, t: Array, level: Array, fetch: Fetch, hardware: Fetch | None) -> list[Array]:
        """At a whole level."""
        if hardware:  # which is nearest at a texel's centre
            sizes = zip((s, t), (self.width, self.height), strict=True)
            return hardware(level, *(ops.select(level > 0, x, (ops.floor(x * n) + 0.5) / n) for x, n in sizes))
        neighbours = []
        for position, size in zip((s, t), self.size_at(ops, level), strict=True):
            first = ops.floor(position * size - 0.5)
            share = position * size - 0.5 - first
            share = ops.select(level > 0, share, ops.floor(share + 0.5)) if self.is_nearest else share
            neighbours.append([(self.wrapped(ops, first + i, size), share if i else 1 - share) for i in (0, 1)])
        corners = [[a * b * c for c in fetch(level, x, y)] for x, a in neighbours[0] for y, b in neighbours[1]]
        return [a + b + c + d for a, b, c, d in zip(*corners, strict=True)]


@dataclass(frozen=True, eq=False)
class LatentTexture(Latents):
    """Its point is (u, v, level). It gives its channels, filtered trilinearly, and two numbers for the level."""

    kind = "texture"
    grid: Grid
    texels: np.ndarray  # uint8 [all levels' texels, channels]
    scale: tuple[float, ...]  # a channel is byte × scale + offset
    offset: tuple[float, ...]
    normal: str | None = None  # `map`; or `bump`, whose slopes are per unit of uv

    @property
    def count(self) -> int:
        return len(self.scale) + 2

    @property
    def point_length(self) -> int:
        return 3

    @property
    def tilts(self) -> bool:
        return self.normal is not None

    @property
    def format_version(self) -> int:
        return 2 if self.grid.uv_size == 1 else 3

    def at(self, ops: Ops, point: Sequence[Array], fetch: Fetch, hardware: Fetch | None = None) -> list[Array]:
        """`hardware(level, s, t)` filters the bytes itself, trilinearly."""
        last, (s, t) = float(len(self.grid.sizes) - 1), self.grid.to_square(point[0], point[1])
        level = clamp(ops, point[2], 0.0, last)
        if hardware and not self.grid.is_nearest:
            filtered = hardware(level, s, t)
        else:
            finer = ops.floor(level)
            levels = (finer, clamp(ops, finer + 1, 0.0, last))
            below, above = (self.grid.bilinear(ops, s, t, x, fetch, hardware) for x in levels)
            filtered = [a + (level - finer) * (b - a) for a, b in zip(below, above, strict=True)]
        latents = [x * scale + offset for x, scale, offset in zip(filtered, self.scale, self.offset, strict=True)]
        return [*latents, level * 0.25 - 1, 2 * clamp(ops, level, 0.0, 1.0) - 1]

    def levels(self) -> list[np.ndarray]:
        """[height, width, channels] each."""
        pieces = np.split(self.texels, self.grid.starts[1:-1])
        return [piece.reshape(size[1], size[0], -1) for piece, size in zip(pieces, self.grid.sizes, strict=True)]

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        entry = {key: getattr(self.grid, key) for key in ("to_uv", "wrap", "is_nearest")}
        entry |= {"scale": self.scale, "offset": self.offset, "normal": self.normal}
        if self.grid.uv_size != 1:
            entry["uv_size"] = self.grid.uv_size
        return entry, {f"{BYTES}{level}": texels for level, texels in enumerate(self.levels())}

    @classmethod
    def parse(cls, entry: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> "LatentTexture":
        height, width, channels = tensors[f"{BYTES}0"].shape
        to_uv, scale, offset = (fields.numbers(key, entry[key]) for key in ("to_uv", "scale", "offset"))
        grid = Grid(width, height, to_uv, entry["wrap"], fields.flag("is_nearest", entry["is_nearest"]))
        levels = [tensors[f"{BYTES}{level}"] for level in range(len(grid.sizes))]
        grid = replace(grid, uv_size=fields.number("uv_size", entry.get("uv_size", 1)))
        fits = 0 < grid.uv_size < 1e30 and all(
            x.shape == (h, w, channels) and x.dtype == np.uint8 for x, (w, h) in zip(levels, grid.sizes, strict=True)
        )
        is_known = grid.wrap in WRAPS and entry["normal"] in (None, "map", "bump") and len(to_uv) == 6
        is_whole = len(scale) == len(offset) == channels >= 4 and channels % 4 == 0
        is_invertible = is_known and to_uv[0] * to_uv[4] != to_uv[1] * to_uv[3]
        if not (fits and is_invertible and is_whole):
            raise ValueError("its latent texture is not valid")
        return cls(grid, np.concatenate([x.reshape(-1, channels) for x in levels]), scale, offset, entry["normal"])
