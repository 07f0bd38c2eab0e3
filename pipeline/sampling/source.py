"""The interface of what gives samples. Nothing after a source knows which kind it was."""

import copy
import dataclasses
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import mitsuba as mi

from pipeline.config import ModelConfig, TrainConfig
from pipeline.domains.base import Domain
from pipeline.domains.uniform import UniformDomain
from pipeline.errors import PipelineError
from pipeline.lobe_fitting.lobe_fit import Values
from pipeline.materials.material import Material
from pipeline.model.delta import Delta
from pipeline.model.encoding import Encoding
from pipeline.model.latents import Latents
from pipeline.model.layout import RowKind
from pipeline.model.lobes import Mixture
from pipeline.references.rows import Rows
from pipeline.sampling.inputs import choose_encoding, with_axes, with_facing

log = logging.getLogger(__name__)

BIASED_LOSSES = ("log_l1", "by_level", "l1", "smooth_l1")
INCIDENT_DEGREES = (0, 30, 60, 80)


class Samples(NamedTuple):
    """One sample to train on for each lane."""

    wi: "mi.Vector3f"
    wo: "mi.Vector3f"
    value: "mi.Color3f"  # f·cos, in sRGB
    is_known: "mi.Bool"
    point: Sequence["mi.Float"] = ()  # in the material's domain
    factor: "mi.Float" = 1.0  # by which the network's output is multiplied before it is compared with `value`
    kind: "mi.Float" = RowKind.USUAL
    site: Sequence["mi.Float"] = ()  # See `Points`.


class Lobes(NamedTuple):
    """What a renderer needs beside the network."""

    mixture: Mixture | None  # None if the fit cannot be rendered
    delta: Delta | None = None


class Source(ABC):
    """Draws samples of a material. Its domain says at which points, and the source says for which directions.

    Attributes:
        covers_all_directions: It has a value for any pair of directions. Otherwise only its `held_out` rows can be
            scored.
        rows_per_lane: The length of what `draw_rows` returns.
        marks_coarse_rows: Its samples at a texture's coarser levels are of the kind COARSE, for `loss=by_level`.
        keeps_negatives: Its loss can learn from a target that is negative even in the gamut, as noise can make one.
        incident_degrees: The angles of wi for which `evaluate` plots the lobes.
    """

    covers_all_directions = False
    rows_per_lane = 1
    marks_coarse_rows = False
    keeps_negatives = False
    incident_degrees: tuple[int, ...] = INCIDENT_DEGREES

    def __init__(self, material: Material, domain: Domain | None = None) -> None:
        self.material = material
        self.domain = domain or UniformDomain(material.surface)

    @property
    def steps_per_launch(self) -> int:
        """How many steps one launch should serve on a CPU, at most."""
        return self.domain.steps_per_launch

    @property
    def is_slow_to_sample(self) -> bool:
        """Whether drawing its samples takes about as long as training on them, or longer."""
        return self.domain.grid is not None or self.material.traits.is_noisy

    @property
    def plot(self) -> str:
        """The name of the plot that `evaluate` draws for it."""
        return self.domain.plot

    def recipes(self, device: str) -> list[str]:
        """Return the files in conf/recipe/ that hold its defaults on "cpu" or "cuda". The last one wins."""
        return [] if self.material.traits.is_smooth else ["delta"]

    def require_suitable(self, config: TrainConfig) -> None:
        """Refuse resolved settings that cannot work with it, and warn of those that would work badly."""
        if config.loss == "contrastive":
            raise PipelineError("loss=contrastive is only for a reference that has nothing but scatter. Leave it out.")
        if self.material.traits.is_noisy and config.loss in BIASED_LOSSES:
            log.warning(
                f"loss={config.loss} does not learn the mean of noisy values, so the fit will be too dark. "
                "Use loss=unbiased, which is the default for this material."
            )

    def encoding(self, inputs: str = "features", latents: Latents | None = None) -> Encoding:
        """Return the encoding for a new network, with these latents or new ones. `inputs` is `model.inputs`."""
        if latents is None:
            latents = self.domain.make_latents()
        is_anisotropic = bool(self.material.surface.reference.lobe_flags() & +mi.BSDFFlags.Anisotropic)
        encoding = choose_encoding(self.material.traits, inputs, latents, is_anisotropic)
        return with_facing(with_axes(encoding, self.material.traits), self.material.surface.reference)

    def encoding_for(self, model: ModelConfig, latents: Latents | None = None) -> Encoding:
        """Return the encoding for a new network with these settings."""
        encoding = self.encoding(model.inputs, latents)
        return dataclasses.replace(encoding, horizon=model.horizon, gamut=self.material.traits.gamut)

    def for_encoding(self, encoding: Encoding) -> "Source":
        """Return the source that draws for a stored encoding, whose latents may differ from new ones."""
        stored = copy.copy(self)
        stored.domain = self.domain.with_latents(encoding.latents)
        return stored

    @abstractmethod
    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        """Trace one sample for each of the sampler's lanes."""

    def draw_rows(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> list[Samples]:
        """Trace all the samples that each lane gives."""
        return [self.draw(sampler, seed)]

    @abstractmethod
    def held_out(self, count: int, seed: int, level: int = 0, reach: float = 0.0) -> Rows:
        """Return about `count` samples that training does not see. `Domain.held_out` explains the rest."""

    def held_out_count(self) -> int | None:
        """Return how many samples are kept from training, or None if new ones can be drawn without end."""
        return None

    def validation_rows(self, count: int, seed: int) -> Rows:
        """Return about `count` samples to watch during training. They are never those of the final metrics."""
        return self.held_out(count, seed)

    @abstractmethod
    def fit_lobes(self, encoding: Encoding, fit: Values, are_few: bool = False) -> Lobes:
        """Return the lobes to render a trained network with. `fit` gives its values. `are_few` is `lobes=few`."""

    def describe(self) -> str:
        """Return what the material is like, in words."""
        return "; ".join(filter(None, [self.domain.describe(), self.material.traits.describe()]))

    def caveat(self) -> str | None:
        """Return what a fit of it cannot know, if there is anything."""
        return None
