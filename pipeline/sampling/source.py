"""What gives samples. Nothing after a source knows which kind it was."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import mitsuba as mi
import numpy as np

from pipeline.config import ModelConfig
from pipeline.fitting.inputs import choose_encoding
from pipeline.fitting.lobe_fit import Values
from pipeline.materials.material import Material
from pipeline.model.encoding import Encoding
from pipeline.model.lobes import Mixture
from pipeline.readers.table import Rows
from pipeline.references.surface import on_host


class Samples(NamedTuple):
    wi: "mi.Vector3f"
    wo: "mi.Vector3f"
    value: "mi.Color3f"  # f·cos
    is_known: "mi.Bool"
    point: Sequence["mi.Float"] = ()  # of a material that varies


class Source(ABC):
    steps_per_launch = 250  # on a CPU, at most
    recipe: str | None = None  # the file in conf/recipe/ with its own defaults

    def __init__(self, material: Material) -> None:
        self.material = material

    def encoding(self, inputs: str = "features") -> Encoding:
        return choose_encoding(self.material.traits, inputs)

    def encoding_for(self, model: ModelConfig) -> Encoding:
        return dataclasses.replace(self.encoding(model.inputs), horizon=model.horizon)

    def adopt(self, encoding: Encoding) -> None:  # noqa: B027 - most sources need nothing of it
        """Draw for a stored encoding, in place of the one that `encoding` would make."""

    @abstractmethod
    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        """One sample for each of the sampler's lanes, traced into the kernel."""

    @abstractmethod
    def held_out(self, count: int, seed: int) -> Rows:
        """About `count` samples that training does not see."""

    def validation_rows(self, count: int, seed: int) -> Rows:
        """About `count` samples to watch during training. They are never those of the final metrics."""
        return self.held_out(count, seed)

    @abstractmethod
    def mixture(self, fit: Values) -> Mixture | None:
        """The lobes to render the fit with, if it can be rendered."""

    def caveat(self) -> str | None:
        """What a fit of it cannot know."""
        return None

    def known_at(self, wi: np.ndarray, wo: np.ndarray) -> Rows:
        value, is_known = on_host(self.material.surface.target, wi, wo)
        return Rows(wi, wo, value).at(is_known)
