"""Adapters for the sampling interface that predates `pipeline.domains`.

A function here that takes `self` is attached to its class as a method, by the tables in `moved_names.py`.
"""

from collections.abc import Collection
from types import SimpleNamespace

import mitsuba as mi
import numpy as np

from pipeline.backends.host import on_host
from pipeline.config import TextureConfig, TrainConfig
from pipeline.domains.base import Points, TestPoint
from pipeline.domains.texture import TRAINING_TAPS, TextureDomain
from pipeline.domains.variety import Variety
from pipeline.fitting import heads
from pipeline.fitting.lobe_fit import Values
from pipeline.materials.material import Material
from pipeline.model.delta import Delta
from pipeline.model.encoding import Encoding
from pipeline.model.latent_texture import Grid
from pipeline.model.lobes import Mixture
from pipeline.references.rows import Rows
from pipeline.references.surface import Surface, Target
from pipeline.sampling import directions, held_out
from pipeline.sampling.all_directions import AllDirections
from pipeline.sampling.source import Source
from pipeline.training.settings import Request


def adopt(self: Source, encoding: Encoding) -> None:
    self.domain = self.for_encoding(encoding).domain


def mixture(self: Source, fit: Values) -> Mixture | None:
    return self.fit_lobes(self.encoding(), fit).mixture


def known_at(self: Source, wi: np.ndarray, wo: np.ndarray) -> Rows:
    value, is_known = on_host(self.material.surface.target, wi, wo)
    return Rows(wi, wo, value).at(is_known)


def sides(self: Source) -> list[float]:
    return self.material.traits.sides()


def incident_directions(self: Source, rng: np.random.Generator, count: int) -> np.ndarray:
    return held_out.incident_directions(self.material.traits, rng, count)


def cosine_directions(self: Source, wi: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return held_out.cosine_directions(self.material.traits, wi, numbers)


def own_directions(self: Source, wi: np.ndarray, numbers: np.ndarray) -> held_out.Directions:
    return held_out.own_directions(self.material, wi, numbers)


def pairs(self: Source, rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
    wi = incident_directions(self, rng, count)
    return wi, *held_out.mixed_directions(self.material, wi, rng.random((count, 3)))


class Varying(AllDirections):
    """The released source of any material that varies. Its methods now ask the domain."""

    def somewhere(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Points:
        return self.domain.draw(sampler, seed)

    def examples(self, count: int) -> dict[str, TestPoint]:
        return self.domain.test_points(count)

    def pair_on(self, surface: Surface, sampler: "mi.Sampler", seed: "mi.UInt32") -> tuple["mi.Vector3f", ...]:
        return directions.training_pair(sampler, self.material.at(surface), seed)


class Varied(Varying):
    """The released source of a family or a collection."""

    def __init__(self, material: Material, variety: Variety) -> None:
        super().__init__(material, variety)
        self.variety = variety


class Textured(Varying):
    domain: TextureDomain

    def __init__(self, material: Material, settings: TextureConfig) -> None:
        super().__init__(material, TextureDomain(material, settings))

    @property
    def grid(self) -> Grid:
        return self.domain.grid

    def within(self, point: "mi.Vector3f", place: "mi.Point2f") -> Surface:
        return self.domain.within(point, place)

    def point(self, square: "mi.Point2f", level: "mi.Float", is_centred: "mi.Bool") -> "mi.Vector3f":
        return self.domain.point(square, level, is_centred)

    def block_mean(
        self,
        wi: "mi.Vector3f",
        wo: "mi.Vector3f",
        point: "mi.Vector3f",
        jitter: "mi.Point2f",
        most_taps: int = TRAINING_TAPS,
    ) -> Target:
        return self.domain.block_mean(wi, wo, point, SimpleNamespace(next_2d=lambda: jitter), most_taps)

    def at_level(self, level: int, count: int, seed: int) -> Rows:
        return self.held_out(count, seed, level)


def fit_mixture(source: Source, encoding: Encoding) -> Mixture | None:
    return source.fit_lobes(encoding, lambda wi, wo: np.zeros_like(wi)).mixture


def fit_delta(source: Source, encoding: Encoding) -> Delta | None:
    return heads.fit_delta_head(source.domain, encoding) if source.material.traits.has_delta else None


def resolved(config: TrainConfig, source: Source, variant: str, explicit: Collection[str] | None = None) -> TrainConfig:
    return Request(config, explicit).resolve(source, variant)
