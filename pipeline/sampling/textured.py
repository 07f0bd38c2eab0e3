"""Samples of a textured material: a point, a level, and the mean of the BSDF over that level's block of texels."""

import dataclasses
import logging
import time
from functools import cached_property, partial

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.backends.traced import DRJIT
from pipeline.config import TextureConfig
from pipeline.fitting.baking import bake
from pipeline.fitting.inputs import choose_encoding
from pipeline.materials.material import Material
from pipeline.model.encoding import Encoding
from pipeline.model.latent_texture import Grid
from pipeline.readers.table import Rows
from pipeline.references import taps
from pipeline.references.surface import Surface, on_host
from pipeline.references.textures import Textures
from pipeline.sampling.source import Samples
from pipeline.sampling.varying import Varying, run_choice
from pipeline.sampling.whole import Whole

log = logging.getLogger(__name__)

FINEST_SHARE = 0.5
FULL_LEVELS = 6  # each coarser one has a quarter of the texels, and gets half the samples
BETWEEN_SHARE = 0.2  # of the coarse samples lie between texels and between levels; the rest at a texel's centre
TAPS = int(taps.UNROLLED**0.5)  # a side. `log_l1` learns the median of a noisy target, so one tap would be too dark
SCORING_TAPS = 32


class Textured(Varying):
    steps_per_launch = 100

    def __init__(self, material: Material, settings: TextureConfig) -> None:
        super().__init__(material)
        self.settings, self.recipe = settings, "texture"

    @cached_property
    def grid(self) -> Grid:
        surface = self.material.surface
        grid = Textures(surface).grid(self.material.is_native, self.settings.resolution, self.settings.uv_size)
        surface.uv_size = grid.uv_size
        return grid

    def adopt(self, encoding: Encoding) -> None:
        self.grid = encoding.latents.grid  # type: ignore[union-attr]
        self.material.surface.uv_size = self.grid.uv_size

    def encoding(self, inputs: str = "features") -> Encoding:
        grid, started = self.grid, time.perf_counter()
        log.info(
            f"Baking {grid.width} × {grid.height} texels of {self.settings.channels} bytes, with their MIP levels."
        )
        latents = bake(self.material, grid, self.settings.channels)
        log.info(f"Baked {latents.texels.nbytes / 1e6:.1f} MB in {time.perf_counter() - started:.1f} s.")
        is_anisotropic = mi.has_flag(self.material.surface.bsdf.flags(), mi.BSDFFlags.Anisotropic)
        return choose_encoding(self.material.traits, inputs, latents, is_anisotropic)

    def within(self, point: "mi.Vector3f", place: "mi.Point2f") -> Surface:
        """At the texel at `place`, from 0 to 1, in the point's block. Under level 1, the block shrinks away."""
        grid, level, square = self.grid, point.z, []
        for x, share, size in zip(grid.to_square(point.x, point.y), place, (grid.width, grid.height), strict=True):
            texel = x * size + (share - 0.5) * dr.select(level < 1, 2 * level, dr.minimum(dr.exp2(level), size))
            square.append(dr.select(level < 1, texel, dr.floor(texel) + 0.5) / size)
        return self.material.surface.at(*grid.from_square(*square))

    def block_mean(
        self, wi: "mi.Vector3f", wo: "mi.Vector3f", point: "mi.Vector3f", jitter: "mi.Point2f", most_taps: int = TAPS
    ) -> tuple["mi.Color3f", "mi.Bool"]:
        """Over the block about (u, v, level), from stratified taps. With as many taps as texels, it is exact."""
        is_native = self.material.is_native
        side = mi.UInt32(dr.minimum(dr.ceil(dr.exp2(point.z) - 1e-3), most_taps if is_native else TAPS))

        def tap(number: "mi.UInt32") -> list["mi.Float"]:
            shift = jitter + mi.Float(number) * mi.Point2f(0.7549, 0.5698)
            cell = mi.Point2f(mi.Float(number % side), mi.Float(number // side))
            value, is_known = self.within(
                point, (cell + 0.01 + 0.98 * (shift - dr.floor(shift))) / mi.Float(side)
            ).target(wi, wo)
            return [*value, dr.select(is_known, 1.0, 0.0)]

        *value, known = taps.total(tap, 4, side * side, dr.width(wi, wo, point), is_native)
        return mi.Color3f(*value) / dr.maximum(known, 1), known > 0

    def point(self, square: "mi.Point2f", level: "mi.Float", is_centred: "mi.Bool") -> "mi.Vector3f":
        sizes = self.grid.size_at(DRJIT, dr.floor(level))
        s, t = (dr.select(is_centred, (dr.floor(x * n) + 0.5) / n, x) for x, n in zip(square, sizes, strict=True))
        return mi.Vector3f(*self.grid.from_square(s, t), level)

    def somewhere(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> tuple[list["mi.Float"], Surface]:
        choice, level = run_choice(sampler, seed), mi.Float(0)
        shares = np.array([0.5 ** max(coarse - FULL_LEVELS, 0) for coarse in range(1, len(self.grid.sizes))])
        for share in np.cumsum(shares) - shares:
            level += dr.select(choice > FINEST_SHARE + (1 - FINEST_SHARE) * float(share / shares.sum()), 1.0, 0.0)
        between = sampler.next_1d() / BETWEEN_SHARE
        level -= dr.select((between < 1) & (level > 0), between, 0)
        point = self.point(sampler.next_2d(), level, (between >= 1) & (level > 0))
        return list(point), self.within(point, sampler.next_2d())

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        point, surface = self.somewhere(sampler, seed)
        wi, wo = self.pair_on(surface, sampler, seed)
        return Samples(wi, wo, *self.block_mean(wi, wo, mi.Vector3f(*point), sampler.next_2d()), point)

    def at_level(self, level: int, count: int, seed: int, uv: np.ndarray | None = None) -> Rows:
        """Held-out samples: anywhere at level 0, and otherwise at the centres of texels. Or at the given `uv`."""
        rng, depth = np.random.default_rng(seed), dr.opaque(mi.Float, level)
        square = rng.random((count, 2)) if uv is None else np.transpose(self.grid.to_square(*uv.T))
        point = on_host(lambda square: self.point(square, depth, depth > 0), square)
        here = self.material.surface.at(*map(mi.Float, np.ascontiguousarray(point.T[:2])))
        wi, wo, is_valid = Whole(dataclasses.replace(self.material, surface=here)).pairs(rng, count)
        value, is_known = on_host(
            partial(self.block_mean, most_taps=SCORING_TAPS), wi, wo, point, rng.random((count, 2))
        )
        return Rows(wi, wo, value, point).at(is_valid & is_known)

    def held_out(self, count: int, seed: int) -> Rows:
        return self.at_level(0, count, seed)

    def examples(self, count: int) -> dict[str, tuple[np.ndarray, Surface]]:
        points = np.transpose(self.grid.from_square(*np.random.default_rng(0).random((2, count))))
        return {
            f"uv={u:.3f},{v:.3f}": (
                np.array([u, v, 0]),
                self.material.surface.at(*(dr.opaque(mi.Float, x) for x in (u, v))),
            )
            for u, v in points.tolist()
        }
