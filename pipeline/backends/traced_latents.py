"""Latents in Dr.Jit."""

from collections.abc import Sequence
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.backends.traced import DRJIT
from pipeline.model.latent_texture import Grid, LatentTexture
from pipeline.model.latents import Latents


def texel_index(grid: Grid, level: "mi.Float", x: "mi.Float", y: "mi.Float") -> "mi.UInt32":
    """In all levels, laid end to end."""
    level, start = mi.UInt32(level), mi.UInt32(0)
    for number, first in enumerate(grid.starts[1:-1], start=1):
        start = dr.select(level == number, first, start)
    return start + mi.UInt32(y) * dr.maximum(grid.width >> level, 1) + mi.UInt32(x)


def upload(latents: Latents | None, as_floats: bool = False) -> Any:
    """A texture's bytes, four to a word; or, to take gradients, as floats from 0 to 1."""
    if not isinstance(latents, LatentTexture):
        return None
    if as_floats:
        return mi.Float(latents.texels.ravel() / np.float32(255))
    return mi.UInt32(np.ascontiguousarray(latents.texels).view("<u4").ravel())


def latents_at(latents: Any, point: Sequence["mi.Float"], memory: Any, active: Any = True) -> list["mi.Float"]:
    """`memory` is what `upload` gave."""

    def fetch(level: "mi.Float", x: "mi.Float", y: "mi.Float") -> list["mi.Float"]:
        index, channels = texel_index(latents.grid, level, x, y), len(latents.scale)
        if dr.is_float_v(memory):
            return [255 * dr.gather(mi.Float, memory, index * channels + i, active) for i in range(channels)]
        words = [dr.gather(mi.UInt32, memory, index * (channels // 4) + i, active) for i in range(channels // 4)]
        return [mi.Float(mi.Int32(word >> shift & 255)) for word in words for shift in (0, 8, 16, 24)]

    return latents.at(DRJIT, [mi.Float(x) for x in point], fetch)
