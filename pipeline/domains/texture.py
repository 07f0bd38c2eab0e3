"""The domain of a textured material: uv, and a MIP level.

At level 0, a point is the material there. At a coarser level, it is the material's mean over a block of texels.

Half of the samples are at level 0, or 60% if there are polished areas. A coarser target is the mean of 16 points.
"""

import copy
import logging
import time
from functools import cached_property, partial

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.baking.texels import Baker
from pipeline.config import TextureConfig
from pipeline.domains import polished
from pipeline.domains.base import Domain, Lesson, Points, run_choice
from pipeline.domains.learned import LearnedLatents, LearningPlan
from pipeline.domains.learned_texels import LearnedTexels, Rates
from pipeline.domains.strata import level_at, swept
from pipeline.errors import PipelineError
from pipeline.frameworks.host import columns_to_device, to_device
from pipeline.frameworks.traced import DRJIT
from pipeline.model.latent_coordinates import Coordinates
from pipeline.model.latent_texture import Grid, LatentTexture
from pipeline.model.latents import Latents
from pipeline.references.probing.traits import Probed
from pipeline.references.surface import Surface, Target
from pipeline.references.textured.textures import Textures

log = logging.getLogger(__name__)

POLISHED_FINEST_FRACTION = 0.7  # The noise of glints at the coarser levels would drown level 0.
FULL_LEVELS = 6  # These share the rest evenly. Each coarser one gets half as many as the one before.
FOCUS_TEXELS = 2**17  # `texture.focus` goes to the first level with fewer, which is the finest that a run can learn.
BETWEEN_FRACTION = 0.2  # of the coarse samples lie between texels and between levels, and the rest at a texel's centre
POLISHED_SECOND_FRACTION = 0.1  # of the samples move from level 0 to level 1, which must be nearly as sharp.
POLISHED_NORMAL_RATE = 0.001  # A learned normal must not stray by more than a polished lobe is wide.

# A block's mean is taken from so many taps a side. A noisy reference takes one, since more rows help it more.
TRAINING_TAPS = 4
SCORING_TAPS = 32
FEWEST_SAMPLES = 24  # for each texel of a level, in a whole run, if `auto` is to learn that level
MOST_LEARNED_TEXELS = 2**23
MOST_ENCODED_TEXELS = 2**21

JITTER_STEP = (0.7549, 0.5698)  # of a low-discrepancy sequence in the square (Roberts 2018)


class TextureDomain(Domain):
    """Its points are (u, v, level)."""

    finest_fraction = 0.5  # of the samples are at level 0
    unbaked_finest_fraction = 0.7  # Under `texture.latents=none`, samples must teach all its texels.
    rates = Rates(of_normals=0.003, of_others=0.02)

    def __init__(self, material: Probed, settings: TextureConfig) -> None:
        self.material = material
        self.settings = settings
        self.draws_in_order = settings.stratified

    @cached_property
    def grid(self) -> Grid:
        """Its texels and their MIP levels. A stored model brings its own."""
        return Textures(self.material.surface).grid(self.settings.resolution, self.settings.uv_size)

    @property
    def surface(self) -> Surface:
        """The material, on a surface of the size that the grid was made for."""
        return self.material.surface.replace(uv_size=self.grid.uv_size)

    def _bake(self) -> LatentTexture:
        return Baker(self.material, self.grid, self.settings.channels).bake(self.is_polished)

    def _describe_texels(self, texture: LatentTexture) -> np.ndarray:
        return Baker(self.material, texture.grid, len(texture.scale)).describe()

    @property
    def _lies_along_uv(self) -> bool:
        """Whether the material's y lies along v."""
        return Textures(self.surface).normal == "bump"

    def _holds_textures(self) -> bool:
        return Baker(self.material, self.grid, self.settings.channels).holds_textures()

    def make_latents(self) -> Latents:
        grid = self.grid
        if self.settings.latents == "none":
            return Coordinates(grid, self._lies_along_uv)
        channels = self.settings.channels
        log.info(f"Baking {grid.width} × {grid.height} texels of {channels} bytes, with their MIP levels.")
        started = time.perf_counter()
        latents = self._bake()
        log.info(f"Baked {latents.texels.nbytes / 1e6:.1f} MB in {time.perf_counter() - started:.1f} s.")
        return latents

    def _first_learned_texel(self, plan: LearningPlan) -> int:
        """The levels from there on are learned.

        A texel that few samples reach would learn only their noise, and so would one that is already exact.
        """
        grid = self.grid
        total = grid.starts[-1]
        if plan.entries is not None:
            return total - plan.entries
        if plan.is_encoded and total > MOST_ENCODED_TEXELS:
            raise PipelineError(
                f"An encoder can give up to {MOST_ENCODED_TEXELS:,} texels in all levels, and this texture has "
                f"{total:,}. Set texture.resolution=1024 or less."
            )
        for start, (width, height), fraction in zip(grid.starts, grid.sizes, self._level_fractions(), strict=False):
            has_enough = plan.samples is None or plan.samples * fraction >= FEWEST_SAMPLES * width * height
            if start == 0 and has_enough and plan.samples is not None:
                has_enough = not self._holds_textures()
            if has_enough and total - start <= MOST_LEARNED_TEXELS:
                return start
            if has_enough:
                log.warning(f"The level of {width} × {height} texels is too large to learn, and stays as it is baked.")
        return total

    def learned_part(self, latents: Latents, plan: LearningPlan) -> LearnedLatents | None:
        assert isinstance(latents, LatentTexture)
        first = self._first_learned_texel(plan)
        columns = range(latents.normal_channels if plan.is_encoded else 0, len(latents.scale) - latents.fixed_channels)
        if not (0 <= first < len(latents.texels) and columns):
            return None
        rates = self.rates._replace(of_normals=POLISHED_NORMAL_RATE) if self.is_polished else self.rates
        return LearnedTexels(latents, first, columns, rates, lambda: self._describe_texels(latents))

    def with_latents(self, latents: Latents) -> "TextureDomain":
        assert latents.uv_grid
        stored = copy.copy(self)
        stored.grid = latents.uv_grid
        return stored

    # Points, and the blocks of texels that they stand for.

    def point(self, square: "mi.Point2f", level: "mi.Float", is_centred: "mi.Bool") -> "mi.Vector3f":
        """Return the point at a place in the grid's square, or at the centre of the level's texel there."""
        sizes = self.grid.size_at(DRJIT, dr.floor(level))
        place = [
            dr.select(is_centred, (dr.floor(position * size) + 0.5) / size, position)
            for position, size in zip(square, sizes, strict=True)
        ]
        return mi.Vector3f(*self.grid.from_square(*place), level)

    def _uv_within(self, point: "mi.Vector3f", place: "mi.Point2f") -> tuple["mi.Float", "mi.Float"]:
        """Return the centre of the texel at `place`, from 0 to 1, in the point's block."""
        grid = self.grid
        level = point.z
        square = []
        for centre, fraction, size in zip(
            grid.to_square(point.x, point.y), place, (grid.width, grid.height), strict=True
        ):
            # From level 1 down to level 0, the block shrinks from two texels to a point.
            block = dr.select(level < 1, 2 * level, dr.minimum(dr.exp2(level), size))
            texel = centre * size + (fraction - 0.5) * block
            square.append(dr.select(level < 1, texel, dr.floor(texel) + 0.5) / size)
        return grid.from_square(*square)

    def within(self, point: "mi.Vector3f", place: "mi.Point2f") -> Surface:
        """Return the material at `place`, from 0 to 1, in the point's block."""
        return self.surface.at(*self._uv_within(point, place))

    def _block_sums(
        self, point: "mi.Vector3f", sampler: "mi.Sampler", most_taps: int, at: polished.AtTap, results: int, lanes: int
    ) -> list["mi.Float"]:
        """Add up the `results` numbers of `at(texel, number)` over stratified taps in the point's block."""
        jitter = sampler.next_2d()
        most_taps = int(self.surface.most_terms(most_taps**2) ** 0.5)
        side = mi.UInt32(dr.minimum(dr.ceil(dr.exp2(point.z) - 1e-3), most_taps))

        def tap(surface: Surface, number: "mi.UInt32") -> list["mi.Float"]:
            cell = mi.Point2f(mi.Float(number % side), mi.Float(number // side))
            shift = jitter + mi.Float(number) * mi.Point2f(*JITTER_STEP)
            # The margin keeps rounding from moving a tap into the next texel.
            place = (cell + 0.01 + 0.98 * (shift - dr.floor(shift))) / mi.Float(side)
            return at(surface.at(*self._uv_within(point, place)), number)

        return self.surface.using(sampler).total(tap, results, side * side, lanes)

    def block_mean(
        self, wi: "mi.Vector3f", wo: "mi.Vector3f", point: "mi.Vector3f", sampler: "mi.Sampler", most_taps: int
    ) -> Target:
        """Return the mean over the point's block. With a tap for each texel, it is exact."""

        def at(texel: Surface, number: "mi.UInt32") -> list["mi.Float"]:
            value, is_known = texel.target(wi, wo)
            return [*value, dr.select(is_known, 1.0, 0.0)]

        *total, known_taps = self._block_sums(point, sampler, most_taps, at, 4, dr.width(wi, wo, point))
        return Target(mi.Color3f(*total) / dr.maximum(known_taps, 1), known_taps > 0)

    # Training.

    def _level_fractions(self) -> list[float]:
        """Return the fraction of the samples that each level gets."""
        sizes = self.grid.sizes
        weights = np.array([0.5 ** max(level - FULL_LEVELS, 0) for level in range(1, len(sizes))])
        finest = self.unbaked_finest_fraction if self.settings.latents == "none" else self.finest_fraction
        finest = POLISHED_FINEST_FRACTION if self.is_polished else finest
        fractions = np.array([finest, *((1 - finest) * weights / weights.sum())])

        focused = next(level for level, (width, height) in enumerate(sizes) if width * height < FOCUS_TEXELS)
        if focused > 0 and self.settings.latents != "baked":
            fractions[1:] *= 1 - self.settings.focus
            fractions[focused] += self.settings.focus * (1 - finest)
        if self.is_polished and len(sizes) > 1:
            fractions[:2] += [-POLISHED_SECOND_FRACTION, POLISHED_SECOND_FRACTION]
        return fractions.tolist()

    def _draw_place(
        self, sampler: "mi.Sampler", seed: "mi.UInt32", between_fraction: float
    ) -> tuple["mi.Point2f", "mi.Float", "mi.Bool"]:
        """Return a place in the square, a level, and whether that is one of the whole levels after the first."""
        between = sampler.next_1d() / between_fraction
        if self.draws_in_order:
            level, square = swept(self._level_fractions(), sampler)
        else:
            level, _, _ = level_at(self._level_fractions(), run_choice(sampler, seed))
            square = sampler.next_2d()
        is_between = (between < 1) & (level > 0)
        return square, level - dr.select(is_between, between, 0), ~is_between & (level > 0)

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Points:
        point = self.point(*self._draw_place(sampler, seed, BETWEEN_FRACTION))
        return Points(list(point), self.within(point, sampler.next_2d()))

    def target(self, points: Points, wi: "mi.Vector3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> Target:
        if self.surface.is_noisy:
            return super().target(points, wi, wo, sampler)
        return self.block_mean(wi, wo, mi.Vector3f(*points.coordinates), sampler, TRAINING_TAPS)

    def is_coarse(self, points: Points) -> "mi.Bool":
        """Tell which of these points stand for the mean over a block of texels."""
        _, _, level = points.coordinates
        return level > 0

    def lesson(self, points: Points, wi: "mi.Vector3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> Lesson:
        if not self.is_polished:
            return Lesson(*self.target(points, wi, wo, sampler), is_erratic=self.is_coarse(points))
        point = mi.Vector3f(*points.coordinates)
        block_sums = partial(self._block_sums, point, sampler, TRAINING_TAPS, lanes=dr.width(wi, wo, point))
        has_its_normal = self.textures.has_one_normal and self.settings.latents != "none"
        may_gather = has_its_normal and not self.material.traits.support.transmits
        return polished.lesson(block_sums, point.z, wi, wo, sampler, self.textures, may_gather)

    def guide(self, points: Points, sampler: "mi.Sampler") -> Surface:
        """At a coarse level, that is a texel from anywhere.

        One from the block itself would aim at glints that the latents do not show. The network would then see them more
        often than a renderer does, and turn out too bright. But up to level 1, a polished block's latents show what
        lies between its texels, and its gathered glint is found only from there.
        """
        u, v, level = points.coordinates
        elsewhere = mi.Point2f(*self.grid.from_square(*sampler.next_2d()))
        if self.is_polished:
            elsewhere = dr.select(level <= 1, mi.Point2f(u, v), elsewhere)
        return points.surface.at(*dr.select(self.is_coarse(points), elsewhere, mi.Point2f(*points.surface.uv)))

    @cached_property
    def textures(self) -> Textures:
        return Textures(self.surface)

    @cached_property
    def is_polished(self) -> bool:
        """Whether it has normals, and a lobe only a few steps of an 8-bit normal map wide. Only then does it glint."""
        has_normals = bool(self.textures.normal)
        return has_normals and not self.surface.is_noisy and polished.has_polished_areas(self.surface, self.grid)

    def least_jitter(self, points: Points) -> "mi.Float":
        _, _, level = points.coordinates
        return polished.least_jitter(level) if self.is_polished else 0.0

    # Scoring.

    def held_out(self, rng: np.random.Generator, count: int, level: int = 0, reach: float = 0.0) -> Points:
        """Draw points anywhere at level 0, and otherwise at the centres of texels."""
        square = to_device(rng.uniform(-reach, 1 + reach, (count, 2)))
        any_level = dr.opaque(mi.Float, level)  # All levels share one kernel.
        point = self.point(square, any_level, is_centred=any_level > 0)
        surface = self.within(point, to_device(rng.random((count, 2))))
        # Once evaluated, they add nothing to the kernels that use them, which are then already compiled.
        coordinates = [coordinate + dr.zeros(mi.Float, count) for coordinate in point]
        dr.eval(coordinates, surface.uv)
        return Points(coordinates, surface)

    def true_value(self, points: Points, wi: "mi.Vector3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> Target:
        point = mi.Vector3f(*points.coordinates)
        if self.surface.is_noisy:  # It is called many times over, each time for another texel of the block.
            return self.within(point, sampler.next_2d()).using(sampler).target(wi, wo)
        return self.block_mean(wi, wo, point, sampler, SCORING_TAPS)

    def surface_at(self, point: np.ndarray) -> Surface:
        """Return the material at level 0. For points [3, N], each lane has its own."""
        return self.surface.at(*columns_to_device(np.atleast_2d(point.T)[:, :2]))

    def examples(self, count: int) -> dict[str, np.ndarray]:
        square = np.random.default_rng(0).random((2, count))
        points = np.column_stack([*self.grid.from_square(*square), np.zeros(count)])
        return {f"uv={point[0]:.3f},{point[1]:.3f}": point for point in points}
