"""The interface of what a material varies over."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.domains.learned import LearnedLatents, LearningPlan
from pipeline.frameworks.host import new_sampler, replicated
from pipeline.model.latents import Latents
from pipeline.references.rows import Rows
from pipeline.references.simulators.converged import mean_of_estimates
from pipeline.references.surface import Surface, Target

RUN_LENGTH = 32  # So many samples in a row share a random choice, so that whole SIMD packets take one branch.
SQRT_2_FRACTION = 0x6A09E667  # in 32 bits


class Points(NamedTuple):
    """A point of the domain for each lane."""

    coordinates: list["mi.Float"]  # the model's arguments, in the order of `Latents.parameters`
    surface: Surface  # whose expected value is the material there
    site: Sequence["mi.Float"] = ()  # what `LearnedLatents.taps` needs, if that is not the place of the look-up

    def replicated(self, copies: int) -> "Points":
        """Return the same points repeated so many times."""
        return Points([replicated(number, copies) for number in self.coordinates], self.surface.replicated(copies))


class Lesson(NamedTuple):
    """What the network is taught for a pair of directions. The first two are those of a `Target`."""

    value: "mi.Color3f"
    is_known: "mi.Bool"
    is_erratic: "mi.Bool"  # It may hide glints that no latents foretell, so that only its mean can be learned.
    glint: "mi.Color3f | None" = None  # energy that is not in `value`, and is reflected about the latents' normal


class TestPoint(NamedTuple):
    """One point at which the fit is scored as a uniform material."""

    coordinates: np.ndarray  # [P]
    surface: Surface


def run_choice(sampler: "mi.Sampler", seed: "mi.UInt32") -> "mi.Float":
    """Return a number from 0 to 1 that each run of lanes shares. The runs' numbers cover that range evenly."""
    run = dr.arange(mi.UInt32, sampler.wavefront_size()) // RUN_LENGTH + seed
    return mi.Float(run * SQRT_2_FRACTION) * 2.0**-32


class Domain(ABC):
    """What a material varies over. It draws points to train on, makes the latents, and lists points to test at."""

    # Whether neighbouring lanes get neighbouring points, so that a range of lanes is no fair sample of it.
    draws_in_order = False

    @abstractmethod
    def make_latents(self) -> Latents:
        """Return the latents of a new model. This may take some seconds."""

    def learned_part(self, latents: Latents, plan: LearningPlan) -> LearnedLatents | None:
        """Return the part of these latents to learn, or None if there is nothing that it would pay to.

        Ask the domain that `with_latents` gave for them, and that the run draws its points from.
        """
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

    def lesson(self, points: Points, wi: "mi.Vector3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> Lesson:
        """Return the `target` in the form that a network learns best."""
        return Lesson(*self.target(points, wi, wo, sampler), is_erratic=mi.Bool(False))

    def guide(self, points: Points, sampler: "mi.Sampler") -> Surface:
        """Return the surface whose own samples may choose wo at these points, without biasing the fit."""
        return points.surface

    def least_jitter(self, points: Points) -> "mi.Float":
        """Return the angle by which wo must be moved at random, so that it aims at nothing that the latents hide."""
        return 0.0

    def held_out(self, rng: np.random.Generator, count: int, level: int = 0, reach: float = 0.0) -> Points:
        """Draw points that training has not seen.

        Over uv, they lie on this MIP level, and up to `reach` tiles beyond its square.
        """
        seed = int(rng.integers(2**31))
        points = self.draw(new_sampler(seed, count), dr.opaque(mi.UInt32, seed))
        dr.eval(points.coordinates)
        return points

    def true_value(self, points: Points, wi: "mi.Vector3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> Target:
        """Return what to score against at these points. It may cost far more than `target`."""
        return self.target(points, wi, wo, sampler)

    def mean_rows(self, points: Points, wi: np.ndarray, wo: np.ndarray, estimates: int) -> tuple[Rows, np.ndarray]:
        """Return rows with the mean of up to so many estimates of `true_value`, and whether each [N] is known."""

        def estimator(copies: int, wi: "mi.Vector3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> Target:
            return self.true_value(points.replicated(copies), wi, wo, sampler)

        return mean_of_estimates(estimator, wi, wo, estimates)

    @abstractmethod
    def surface_at(self, point: np.ndarray) -> Surface:
        """Return the material at one point [P]."""

    @abstractmethod
    def examples(self, count: int) -> dict[str, np.ndarray]:
        """Return about `count` points [P] that show all of it, by names for the user."""

    def test_points(self, count: int) -> dict[str, TestPoint]:
        """Return the `examples`, each with the material there."""
        return {name: TestPoint(point, self.surface_at(point)) for name, point in self.examples(count).items()}

    def describe(self) -> str:
        """Return what it is, in words, if the material's traits do not already say so."""
        return ""

    def raises_roughness(self) -> bool:
        """Tell whether it has points that are too smooth to fit, and are made rougher."""
        return False
