"""Latents in Dr.Jit."""

from collections.abc import Sequence
from typing import cast

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.frameworks.host import uploaded
from pipeline.frameworks.traced import DRJIT
from pipeline.frameworks.traced_filter import TrilinearFilter
from pipeline.model.latent_texture import Grid
from pipeline.model.latents import Fetch, Latents, WithShadows
from pipeline.model.ops import Vector


def texel_index(grid: Grid, level: "mi.Float", x: "mi.Float", y: "mi.Float") -> "mi.UInt32":
    """Return a texel's place among those of all levels, laid end to end."""
    level = mi.UInt32(level)
    start = mi.UInt32(0)
    for number, first in enumerate(grid.starts[1:-1], start=1):
        start = dr.select(level == number, first, start)
    return start + mi.UInt32(y) * dr.maximum(grid.width >> level, 1) + mi.UInt32(x)


def upload(latents: Latents, as_floats: bool = False) -> "mi.Float | mi.UInt32 | None":
    """Return the latents' texture, if any: its bytes, four to a word; or, to take gradients, floats from 0 to 1."""
    texture = latents.texture
    if texture is None:
        return None
    if as_floats:
        return mi.Float(texture.texels.ravel() / np.float32(255))
    words = np.ascontiguousarray(texture.texels).view("<u4").ravel()
    return uploaded(mi.UInt32, np.pad(words, (0, len(words) % 2)))  # A renderer reads them in pairs.


def fetching(latents: Latents, memory: "mi.Float | mi.UInt32 | None", active: "mi.Bool" = True) -> Fetch:
    """Return the function by which the latents read their texels. `memory` is what `upload` gave."""

    def fetch(level: "mi.Float", x: "mi.Float", y: "mi.Float") -> list["mi.Float"]:
        texture = latents.texture
        assert texture
        index = texel_index(texture.grid, level, x, y)
        channels = len(texture.scale)
        if dr.is_float_v(memory):
            return [255 * dr.gather(mi.Float, memory, index * channels + i, active) for i in range(channels)]
        words = [dr.gather(mi.UInt32, memory, index * (channels // 4) + i, active) for i in range(channels // 4)]
        return [mi.Float(mi.Int32(word >> shift & 255)) for word in words for shift in (0, 8, 16, 24)]

    return fetch


def latents_at(
    latents: Latents,
    point: Sequence["mi.Float"],
    memory: "mi.Float | mi.UInt32 | None",
    active: "mi.Bool" = True,
    is_render: bool = False,
    view: Vector = (0.0, 0.0, 1.0),
) -> list["mi.Float"]:
    """Return the latents at a point that is seen from `view`. `memory` is what `upload` gave.

    A render takes a faster filter, which rounds differently. Training keeps the plain one, so that old runs repeat.
    """
    fetch = fetching(latents, memory, active)
    point = latents.moved(DRJIT, [mi.Float(x) for x in point], [mi.Float(x) for x in view], fetch)
    texture = latents.texture
    if is_render and texture and not (texture.grid.is_nearest or dr.is_float_v(memory)):
        filtered = latents.at_with_sampler(DRJIT, point, fetch, TrilinearFilter(texture, memory, active))
        if isinstance(filtered, WithShadows):  # That filter reads two levels and all channels, and a march needs fewer.
            return WithShadows(filtered, cast(WithShadows, latents.at(DRJIT, point, fetch)).shadows)
        return filtered
    return latents.at(DRJIT, point, fetch)
