"""The interface of what a material varies over."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.domains.table import LatentTable, LearningPlan
from pipeline.frameworks.host import new_sampler, tile
from pipeline.model.latent_texture import Grid
from pipeline.model.latents import Latents
from pipeline.references.surface import Surface, Target

RUN_LENGTH = 32  # So many samples in a row share a random choice, so that whole SIMD packets take one branch.
SQRT_2_FRACTION = 0x6A09E667  # in 32 bits


class Points(NamedTuple):
    """A point of the domain for each lane."""

    coordinates: list["mi.Float"]  # the model's arguments, in the order of `Latents.parameters`
    surface: Surface  # whose expected value is the material there
    site: Sequence["mi.Float"] = ()  # what `LatentTable.taps` needs, if that is not the place of the look-up

    def tiled(self, copies: int) -> "Points":
        """Return the same points repeated so many times."""
        return Points([tile(number, copies) for number in self.coordinates], self.surface.tiled(copies))


class TestPoint(NamedTuple):
    """One point at which the fit is scored as a uniform material."""

    coordinates: np.ndarray  # [P]
    surface: Surface


def run_choice(sampler: "mi.Sampler", seed: "mi.UInt32") -> "mi.Float":
    """Return a number from 0 to 1 that each run of lanes shares. The runs' numbers cover that range evenly."""
    run = dr.arange(mi.UInt32, sampler.wavefront_size()) // RUN_LENGTH + seed
    return mi.Float(run * SQRT_2_FRACTION) * 2.0**-32


class Domain(ABC):
    """What a material varies over. It draws points to train on, makes the latents, and lists points to test at.

    Attributes:
        recipe: The file in conf/recipe/ with its own defaults, if it has one.
        steps_per_launch: How many steps one launch should serve on a CPU. Tracing a long kernel takes time.
        plot: The name of the plot that `evaluate` draws over it: see `quality/evaluation.py`.
    """

    recipe: ClassVar[str | None] = None
    steps_per_launch: ClassVar[int] = 250
    plot: ClassVar[str]

    @property
    def is_one_point(self) -> bool:
        """Whether the material is the same all over it."""
        return False

    @property
    def grid(self) -> Grid | None:
        """Its texels and their MIP levels, if it lies over uv."""
        return None

    @abstractmethod
    def make_latents(self) -> Latents:
        """Return the latents of a new model. This may take some seconds."""

    def more_recipes(self) -> list[str]:
        """Return the files in conf/recipe/ that go on top of its `recipe`, for this material."""
        return []

    def table(self, latents: Latents, plan: LearningPlan) -> LatentTable | None:
        """Return the part of these latents to learn, or None if there is nothing that it would pay to."""
        return None

    def with_latents(self, latents: Latents) -> "Domain":
        """Return the domain as a stored model has it. Most follow from the settings alone."""
        return self

    @abstractmethod
    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Points:
        """Draw a point to train on for each of the sampler's lanes."""

    def target(self, points: Points, wi: "mi.Vector3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> Target:
        """Return what to train on at these points."""
        return points.surface.using(sampler).target(wi, wo)

    def is_coarse(self, points: Points) -> "mi.Bool":
        """Tell which of these points stand for the mean over a block of texels."""
        return mi.Bool(False)

    def guide(self, points: Points, sampler: "mi.Sampler") -> Surface:
        """Return the surface whose own samples may choose wo at these points, without biasing the fit."""
        return points.surface

    def least_jitter(self, points: Points) -> "mi.Float":
        """Return the angle by which wo must be moved at random, so that it aims at nothing that the latents hide."""
        return 0.0

    def held_out(self, rng: np.random.Generator, count: int, level: int = 0, reach: float = 0.0) -> Points:
        """Draw points that training has not seen.

        Where there is a `grid`, they lie on this MIP level, and up to `reach` tiles beyond its square.
        """
        seed = int(rng.integers(2**31))
        points = self.draw(new_sampler(seed, count), dr.opaque(mi.UInt32, seed))
        dr.eval(points.coordinates)
        return points

    def true_value(self, points: Points, wi: "mi.Vector3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> Target:
        """Return what to score against at these points. It may cost far more than `target`."""
        return self.target(points, wi, wo, sampler)

    def averaged_maps(self, level: int) -> AbstractContextManager[None]:
        """Inside the block, the material's textures are those of ordinary MIP mapping. It needs a `grid`."""
        raise NotImplementedError

    def flat_maps(self) -> "Domain | None":
        """If the material has real depth, return the domain of the best that flat maps can do for it."""
        return None

    def geometry(self, tiles: int) -> dict[str, Any]:
        """Return a scene's entries for so many tiles a side of the real geometry, if it has `flat_maps`."""
        raise NotImplementedError

    @abstractmethod
    def surface_at(self, point: np.ndarray) -> Surface:
        """Return the material at one point [P]."""

    @abstractmethod
    def test_points(self, count: int) -> dict[str, TestPoint]:
        """Return about `count` points that show all of it, by names for the user."""

    def describe(self) -> str:
        """Return what it is, in words, if the material's traits do not already say so."""
        return ""

    def raises_roughness(self) -> bool:
        """Tell whether it has points that are too smooth to fit, and are made rougher."""
        return False
