"""A family: a material some of whose parameters range freely.

One kernel must evaluate a different member in each lane. Where Mitsuba takes a texture for a parameter, it is given one
that returns the lane's own value. From the other parameters it precomputes tables, so those take their values from a
bank of instances that are loaded beforehand.

The bank has 24 instances for one such number, and 64 for up to four. The metrics also test the values in between.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.domains.base import Points
from pipeline.domains.variety import Random, Variety
from pipeline.domains.vary_setting import KeyPath, as_property, varied_parameters, with_values
from pipeline.errors import PipelineError
from pipeline.model.latent_family import LOG_STRETCH, Family
from pipeline.model.ops import Array
from pipeline.readers.descriptions import dictionary
from pipeline.references.bank import Bank
from pipeline.references.base import Reference
from pipeline.references.mitsuba_bsdf import MitsubaBsdf
from pipeline.references.surface import Surface
from pipeline.references.textured.roughness import MIN_ALPHA

BANK_FOR_ONE = 24  # instances, if one number is taken from the bank
BANK_FOR_MORE = 64
MAX_BANKED = 4  # numbers that so many instances can cover
# A network is weakest at its borders. So this fraction of a range is sampled beyond each end, and moved onto it.
OVERSHOOT = 0.03


@functools.cache
def _lane_texture_class(variant: str) -> type:
    class LaneTexture(mi.Texture):  # Each variant has its own mi.Texture.
        """A parameter with a value of its own in each lane. It is at `middle` until `values` is set."""

        def __init__(self, middle: list[float]) -> None:
            super().__init__(mi.Properties())
            self.middle = middle
            self.values: list[Array] = middle

        def eval(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Color3f":
            return mi.Color3f(*self.values)

        eval_3 = eval

        def eval_1(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Float":
            return mi.Float(sum(self.values) / len(self.values))

        def mean(self) -> "mi.Float":
            return mi.Float(float(np.mean(self.middle)))

    return LaneTexture


def _bank_fractions(count: int) -> np.ndarray:
    """Return [instances, count] numbers from 0 to 1 that cover their cube evenly, with its corners."""
    if count == 0:
        return np.zeros((1, 0))
    if count == 1:
        return np.linspace(0, 1, BANK_FOR_ONE)[:, None]
    corners = list(itertools.product((0, 1), repeat=count))
    irrational_steps = np.sqrt([2, 3, 5, 7][:count])
    inner = np.arange(1, BANK_FOR_MORE + 1 - len(corners))[:, None] * irrational_steps % 1
    return np.vstack([corners, inner])


class FamilyDomain(Variety):
    """Its points are the values of the parameters.

    Args:
        description: The material's dictionary.
        vary: The setting of that name.
        uv: The setting `sampling.uv`.
        like: The material's reference. The members are taken to be as built in and as noisy as that is.
    """

    latents: Family

    def __init__(
        self, description: Mapping[str, Any], vary: Mapping[str, Any], uv: Sequence[float] | None, like: Reference
    ) -> None:
        self.description = description
        self.uv = uv
        self.like = like
        self.parameters = varied_parameters(description, vary)
        self.latents = Family(tuple(parameter.range for parameter in self.parameters))
        self.least_alpha = max(parameter.floor or MIN_ALPHA for parameter in self.parameters)
        self.lane_textures = self._make_lane_textures()
        self.banked = self._banked_numbers()

        # The bank's points have the other numbers in the middle of their ranges.
        spread = _bank_fractions(len(self.banked))
        fractions = np.full((len(spread), self.latents.point_length), 0.5)
        fractions[:, self.banked] = spread
        self.bank = np.transpose(self.point_at(fractions.T))  # [instances, numbers]
        self.bank_columns = [mi.Float(column.astype(np.float32)) for column in self.bank.T]
        instances = (self._instance(self._floored(point, max), self.lane_textures) for point in self.bank)
        self.references = [surface.with_roughness_floor(self.least_alpha).reference for surface in instances]

    def _make_lane_textures(self) -> dict[KeyPath, "mi.Texture"]:
        """Return a texture for each parameter for which Mitsuba accepts one."""
        textures = {}
        for parameter in self.parameters:
            middle = [parameter.range.value_at(0.5, channel) for channel in range(len(parameter.range.low))]
            texture = _lane_texture_class(mi.variant())(middle)
            with suppress(PipelineError):
                dictionary.instantiate(with_values(self.description, {parameter.path: texture}))
                textures[parameter.path] = texture
        return textures

    def _banked_numbers(self) -> list[int]:
        """Return the places, in a point, of the numbers that the bank must cover."""
        banked = [parameter for parameter in self.parameters if parameter.path not in self.lane_textures]
        places = [index for parameter in banked for index in range(parameter.place.start, parameter.place.stop)]
        if len(places) > MAX_BANKED:
            names = ", ".join(".".join(parameter.path) for parameter in banked)
            raise PipelineError(
                f"vary: Mitsuba precomputes from {names}, and at most {MAX_BANKED} such numbers can vary."
            )
        return places

    def _instance(self, point: Sequence[float], textures: Mapping[KeyPath, "mi.Texture"]) -> Surface:
        values = {parameter.path: as_property(np.array(point[parameter.place])) for parameter in self.parameters}
        bsdf = dictionary.instantiate(with_values(self.description, values | dict(textures)))
        return Surface(MitsubaBsdf(bsdf, self.like.is_builtin, self.like.facts.is_noisy), self.uv)

    def _floored(self, point: Any, maximum: Callable[[Array, float], Array]) -> list[Array]:
        """Return the point's numbers, with any roughness raised to its floor."""
        floored = list(point)
        for parameter in self.parameters:
            if parameter.floor:
                floored[parameter.place] = [maximum(number, parameter.floor) for number in floored[parameter.place]]
        return floored

    def point_at(self, fractions: Any) -> list[Array]:
        """Return the point whose numbers lie at these fractions of their ranges."""
        point = []
        for parameter in self.parameters:
            for channel, fraction in enumerate(fractions[parameter.place]):
                if parameter.starts_polished and not parameter.range.is_logarithmic:
                    # A lobe changes fastest near a roughness of 0, so more of the points go there.
                    fraction = ((1 + LOG_STRETCH) ** fraction - 1) / LOG_STRETCH
                point.append(parameter.range.value_at(fraction, channel))
        return point

    @contextmanager
    def _lanes_at(self, point: list["mi.Float"]) -> Iterator[None]:
        floored = self._floored(point, dr.maximum)
        try:
            for parameter in self.parameters:
                if parameter.path in self.lane_textures:
                    self.lane_textures[parameter.path].values = floored[parameter.place]
            yield
        finally:  # A render traces every BSDF that is alive, and must not meet these lanes.
            for texture in self.lane_textures.values():
                texture.values = texture.middle

    def somewhere(self, choice: "mi.Float", random: Random) -> Points:
        index = dr.minimum(mi.UInt32(choice * len(self.bank)), len(self.bank) - 1)
        fractions = [dr.clip(random() * (1 + 2 * OVERSHOOT) - OVERSHOOT, 0, 1) for _ in self.bank_columns]
        point = self.point_at(fractions)
        for place in self.banked:
            point[place] = dr.gather(mi.Float, self.bank_columns[place], index)
        return Points(point, Surface(Bank(self.references, index, point, self._lanes_at), self.uv))

    def name_of(self, point: np.ndarray) -> str:
        """Return a point as text, such as "alpha=0.1"."""
        names = []
        for parameter in self.parameters:
            numbers = ",".join(f"{number:.3g}" for number in point[parameter.place])
            names.append(f"{parameter.range.key}={numbers}")
        return " ".join(names)

    def examples(self, count: int) -> dict[str, np.ndarray]:
        """Let each number take both ends of its range and even steps between, in an order of its own."""
        rng = np.random.default_rng(0)
        steps = np.linspace(0, 1, count)
        fractions = [steps, *(rng.permutation(steps) for _ in range(self.latents.point_length - 1))]
        return {self.name_of(point): point for point in np.transpose(self.point_at(fractions))}

    def surface_at(self, point: np.ndarray) -> Surface:
        """Load that very member, and not the nearest of the bank."""
        return self._instance(list(point), {}).with_roughness_floor(self.least_alpha)

    def describe(self) -> str:
        keys = [f"{entry.key} (logarithmic)" if entry.is_logarithmic else entry.key for entry in self.latents.ranges]
        bank = f", from a bank of {len(self.bank)} instances" if self.banked else ""
        return f"a family over {', '.join(keys)}{bank}"

    def raises_roughness(self) -> bool:
        return any(parameter.floor for parameter in self.parameters)
