"""Samples of a textured material: a point, a level, and the mean of the BSDF over that level's block of texels."""

import dataclasses
import logging
import os
import time
from functools import cached_property

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.backends.traced import DRJIT
from pipeline.config import TextureConfig
from pipeline.materials.baking import bake
from pipeline.materials.inputs import choose_encoding
from pipeline.materials.material import Material
from pipeline.materials.readers.table import Rows
from pipeline.materials.surface import on_host
from pipeline.materials.textures import Textures
from pipeline.model.encoding import Encoding
from pipeline.model.latents import Grid
from pipeline.sampling import directions
from pipeline.sampling.source import Samples, Source
from pipeline.sampling.whole import Whole

log = logging.getLogger(__name__)

X = lambda k, d: float(os.environ.get(k, d))
FINEST_SHARE = X("FS", 0.5)
FULL_LEVELS = 6  # each coarser one has a quarter of the texels, and gets half the samples
BETWEEN_SHARE = X(
    "BS", 0.2
)  # of the coarse samples lie between texels and between levels; the rest at a texel's centre
TAPS = int(X("TAPS", 4))  # a side, in training
SQRT_2_32 = 0x6A09E667  # steps independently of the golden ratio that picks the directions


class Textured(Source):
    def __init__(self, material: Material, settings: TextureConfig) -> None:
        super().__init__(material)
        self.settings = settings

    @cached_property
    def grid(self) -> Grid:
        return Textures(self.material.surface).grid(self.material.is_native, self.settings.resolution)

    def adopt(self, encoding: Encoding) -> None:
        self.grid = encoding.latents.grid  # type: ignore[union-attr]

    def encoding(self, inputs: str = "features") -> Encoding:
        started, latents = time.perf_counter(), bake(self.material, self.grid, self.settings.channels)
        log.info(
            f"Baked {self.grid.width} × {self.grid.height} texels of {self.settings.channels} bytes, in "
            f"{len(self.grid.sizes)} levels ({latents.texels.nbytes / 1e6:.1f} MB), in {time.perf_counter() - started:.1f} s."
        )
        is_anisotropic = mi.has_flag(self.material.surface.bsdf.flags(), mi.BSDFFlags.Anisotropic)
        return choose_encoding(self.material.traits, inputs, latents, is_anisotropic)

    def block_mean(
        self, wi: "mi.Vector3f", wo: "mi.Vector3f", point: "mi.Vector3f", jitter: "mi.Point2f", most_taps: int
    ) -> tuple["mi.Color3f", "mi.Bool"]:
        """Over the block about (u, v, level), from stratified taps. With as many taps as texels, it is exact."""
        grid, level, (s, t) = self.grid, point.z, self.grid.to_square(point.x, point.y)
        most_taps = most_taps if self.material.is_native else min(most_taps, TAPS)
        taps = mi.UInt32(dr.minimum(dr.ceil(dr.exp2(level) - 1e-3), most_taps))
        # Under level 1, a block shrinks to the point itself.
        sides = [
            dr.select(level < 1, 2 * level, dr.minimum(dr.exp2(level), size)) for size in (grid.width, grid.height)
        ]

        def add(
            number: "mi.UInt32", total: "mi.Color3f", known: "mi.Float"
        ) -> tuple["mi.UInt32", "mi.Color3f", "mi.Float"]:
            place = []
            for x, cell, shift, side, size in zip(
                (s, t),
                (number % taps, number // taps),
                (jitter + mi.Float(number) * mi.Point2f(0.7549, 0.5698)),
                sides,
                (grid.width, grid.height),
                strict=True,
            ):
                texel = (
                    x * size
                    + ((mi.Float(cell) + 0.01 + 0.98 * (shift - dr.floor(shift))) / mi.Float(taps) - 0.5) * side
                )
                place.append(dr.select(level < 1, texel, dr.floor(texel) + 0.5) / size)
            value, is_known = self.material.surface.at(*grid.from_square(*place)).target(wi, wo)
            is_known &= number < taps * taps
            return number + 1, total + dr.select(is_known, value, 0), known + dr.select(is_known, 1.0, 0.0)

        lanes = dr.width(wi, wo, point)
        state = (dr.zeros(mi.UInt32, lanes), dr.zeros(mi.Color3f, lanes), dr.zeros(mi.Float, lanes))
        if self.material.is_native:
            state = dr.while_loop(state, lambda number, *_: number < taps * taps, add)
        else:  # a user's code may do what a symbolic loop forbids
            for _ in range(most_taps**2):
                state = add(*state)
        return state[1] / dr.maximum(state[2], 1), state[2] > 0

    def point(self, square: "mi.Point2f", level: "mi.Float", is_centred: "mi.Bool") -> "mi.Vector3f":
        sizes = self.grid.size_at(DRJIT, dr.floor(level))
        s, t = (
            dr.select(is_centred, (dr.floor(x * size) + 0.5) / size, x) for x, size in zip(square, sizes, strict=True)
        )
        return mi.Vector3f(*self.grid.from_square(s, t), level)

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        # A run of samples shares its level, so that whole SIMD packets take one tap and leave the loop.
        run = dr.arange(mi.UInt32, sampler.wavefront_size()) // directions.RUN_LENGTH + seed
        choice, level = mi.Float(run * SQRT_2_32) * 2.0**-32, mi.Float(0)
        shares = np.array([0.5 ** max(coarse - FULL_LEVELS, 0) for coarse in range(1, len(self.grid.sizes))])
        for share in np.cumsum(shares) - shares:
            level += dr.select(choice > FINEST_SHARE + (1 - FINEST_SHARE) * float(share / shares.sum()), 1.0, 0.0)
        between = sampler.next_1d() / BETWEEN_SHARE
        level -= dr.select((between < 1) & (level > 0), between, 0)
        point = self.point(sampler.next_2d(), level, (between >= 1) & (level > 0))

        here = dataclasses.replace(self.material, surface=self.material.surface.at(point.x, point.y))
        wi, wo = directions.training_pair(sampler, here, seed)
        return Samples(wi, wo, *self.block_mean(wi, wo, point, sampler.next_2d(), TAPS), list(point))

    def at_level(self, level: int, count: int, seed: int, most_taps: int = 32) -> Rows:
        """Held-out samples: anywhere at level 0, and otherwise at texels' centres."""
        rng = np.random.default_rng(seed)
        point = on_host(
            lambda square: self.point(square, dr.opaque(mi.Float, level), mi.Bool(level > 0)), rng.random((count, 2))
        )
        here = Whole(dataclasses.replace(self.material, surface=self.material.surface.at(*map(mi.Float, point.T[:2]))))
        wi, wo, is_valid = here.pairs(rng, count)
        value, is_known = on_host(
            lambda *given: self.block_mean(*given, most_taps), wi, wo, point, rng.random((count, 2))
        )
        return Rows(wi, wo, value, point).at(is_valid & is_known)

    def held_out(self, count: int, seed: int) -> Rows:
        return self.at_level(0, count, seed)

    def mixture(self, fit):
        from pipeline.model.lobes import Lobe, Mixture

        return Mixture((Lobe("cosine", False, weights=(1.0,) * 20),), (0.5, 0.5, 0.5))
