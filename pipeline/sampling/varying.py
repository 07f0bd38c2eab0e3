"""Samples of a material that varies: each has a point of its own."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.domains.base import Variety
from pipeline.fitting.delta_probe import require_one_refraction
from pipeline.fitting.inputs import choose_encoding
from pipeline.materials.material import Material
from pipeline.model.encoding import Encoding
from pipeline.readers.table import Rows
from pipeline.references.surface import Surface
from pipeline.sampling import directions
from pipeline.sampling.source import Samples
from pipeline.sampling.whole import Whole

SQRT_2_32 = 0x6A09E667  # steps independently of the golden ratio that picks the directions


def run_choice(sampler: "mi.Sampler", seed: "mi.UInt32") -> "mi.Float":
    """From 0 to 1. A run of samples shares it, so that whole SIMD packets take one branch."""
    run = dr.arange(mi.UInt32, sampler.wavefront_size()) // directions.RUN_LENGTH + seed
    return mi.Float(run * SQRT_2_32) * 2.0**-32


def drawn_on_host(draw: Callable[["mi.Sampler", "mi.UInt32"], list[Any]], count: int, seed: int) -> list[np.ndarray]:
    """What `draw` gives for `count` lanes, as arrays [count, ...]."""
    sampler = mi.load_dict({"type": "independent"})
    sampler.seed(seed, count)
    dr.eval(results := draw(sampler, dr.opaque(mi.UInt32, seed)))
    columns = (list(x) if isinstance(x, list) or dr.depth_v(x) == 2 else [x] for x in results)
    return [np.stack([np.broadcast_to(x.numpy(), count) for x in group], axis=1) for group in columns]


class Varying(Whole):
    @abstractmethod
    def somewhere(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> tuple[list["mi.Float"], Surface]:
        """A point for each lane, and a surface whose expectation is the material there."""

    @abstractmethod
    def examples(self, count: int) -> dict[str, tuple[np.ndarray, Surface]]:
        """Points to score, by name, each with its surface."""

    def pair_on(self, surface: Surface, sampler: "mi.Sampler", seed: "mi.UInt32") -> directions.Pair:
        return directions.training_pair(sampler, dataclasses.replace(self.material, surface=surface), seed)


class Varied(Varying):
    """A family or a collection."""

    steps_per_launch = 500  # a bank takes long to trace

    def __init__(self, material: Material, variety: Variety) -> None:
        super().__init__(material)
        self.variety, self.recipe = variety, variety.latents.kind
        if material.traits.has_delta:
            require_one_refraction(material, {name: x for name, (_, x) in self.examples(8).items()})

    def encoding(self, inputs: str = "features") -> Encoding:
        return choose_encoding(self.material.traits, inputs, self.variety.latents)

    def adopt(self, encoding: Encoding) -> None:
        self.variety.use(encoding.latents)

    def somewhere(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> tuple[list["mi.Float"], Surface]:
        return self.variety.somewhere(run_choice(sampler, seed), sampler.next_1d)

    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        point, surface = self.somewhere(sampler, seed)
        wi, wo = self.pair_on(surface, sampler, seed)
        return Samples(wi, wo, *surface.target(wi, wo), point)

    def held_out(self, count: int, seed: int) -> Rows:
        wi, wo, value, is_known, point = drawn_on_host(lambda *given: list(self.draw(*given)), count, seed)
        return Rows(wi, wo, value, point).at(is_known[:, 0])

    def examples(self, count: int) -> dict[str, tuple[np.ndarray, Surface]]:
        return {name: (point, self.variety.surface_at(point)) for name, point in self.variety.examples(count).items()}
