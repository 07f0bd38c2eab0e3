"""What stands in for latents under `texture.latents=none`: the point itself, for a network that encodes it."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.model import fields
from pipeline.model.latent_texture import PARAMETERS, WRAPS, Grid
from pipeline.model.latents import Fetch, Latents, Stored, clamp
from pipeline.model.ops import Array, Ops
from pipeline.model.parameters import Parameter

UNDER_ONE = 1 - 2.0**-22  # Times any number of cells, it still rounds to less than that number.
MAX_SIDE = 2**16


@dataclass(frozen=True)
class Coordinates(Latents):
    """Its point is (u, v, level). It gives the same, brought into the material's square and its range of levels.

    So the network sees u and v from 0 to under 1, and the fit repeats as the material's textures do.

    Attributes:
        grid: The material's texels, by which the levels are counted.
        along_uv: The material is a patch or has a bump map, so its y lies along v.
    """

    kind = "coordinates"
    description = "textured"
    format_version = 4
    count = 3
    may_hide_normals = True
    grid: Grid
    along_uv: bool = False

    def parameters(self) -> tuple[Parameter, ...]:
        return PARAMETERS

    @property
    def uv_grid(self) -> Grid:
        return self.grid

    @property
    def is_tile(self) -> bool:
        return self.along_uv

    def _wrapped(self, ops: Ops, x: Array) -> Array:
        if self.grid.wrap == "repeat":
            x = x - ops.floor(x)
        elif self.grid.wrap == "mirror":
            x = abs(x - 2 * ops.floor(0.5 * x + 0.5))
        return clamp(ops, x, 0.0, UNDER_ONE)

    def at(self, ops: Ops, point: Sequence[Array], fetch: Fetch) -> list[Array]:
        u, v, level = point
        square = [self._wrapped(ops, x) for x in self.grid.to_square(u, v)]
        return [*square, clamp(ops, level, 0.0, len(self.grid.sizes) - 1.0)]

    def examples(self, uniform: Array) -> list[Array]:
        u, v, level = uniform
        return [u, v, (level * len(self.grid.sizes)).clip(max=len(self.grid.sizes) - 1)]

    def offered_arguments(self) -> dict[str, object]:
        return {"texture_size": (self.grid.width, self.grid.height)}

    def stored(self) -> Stored:
        return dataclasses.asdict(self.grid) | {"along_uv": self.along_uv}, {}

    @classmethod
    def parse(cls, entry: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> "Coordinates":
        width, height = (fields.whole(key, entry[key], low=1) for key in ("width", "height"))
        to_uv = fields.numbers("to_uv", entry["to_uv"])
        is_nearest = fields.flag("is_nearest", entry["is_nearest"])
        uv_size = fields.number("uv_size", entry["uv_size"], low=1e-30)
        is_invertible = len(to_uv) == 6 and to_uv[0] * to_uv[4] != to_uv[1] * to_uv[3]
        if not (entry["wrap"] in WRAPS and is_invertible and max(width, height) <= MAX_SIDE):
            raise ValueError("its coordinates are not valid")
        grid = Grid(width, height, to_uv, entry["wrap"], is_nearest, uv_size)
        return cls(grid, fields.flag("along_uv", entry["along_uv"]))
