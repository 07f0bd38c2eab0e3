"""The interface of what gives samples. Nothing after a dataset knows which one it was."""

import dataclasses
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import mitsuba as mi

from pipeline.config import ModelConfig, TrainConfig, has_own_loss
from pipeline.config.limits import PIXEL_LOSS
from pipeline.domains.base import Domain
from pipeline.errors import PipelineError
from pipeline.materials.material import Material
from pipeline.model.encoding import Encoding
from pipeline.model.latents import Latents
from pipeline.model.layout import CHANNELS, RowKind
from pipeline.references.rows import Rows
from pipeline.sampling.inputs import choose_encoding, with_axes, with_facing

log = logging.getLogger(__name__)

BIASED_LOSSES = ("log_l1", "by_level", "l1", "smooth_l1")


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
    glint: "mi.Color3f | None" = None  # See `Lesson`.
    more_targets: Sequence["mi.Float"] = ()  # that follow the value, for a loss that reads more


class ChunkStart(NamedTuple):
    """Where a run stands when a chunk is drawn."""

    row: int  # the number of rows in all chunks before
    network: Callable[..., "mi.Color3f"] | None = None  # its f·cos, of wi, wo and uv, if the dataset `reads_network`


class Dataset(ABC):
    """Draws samples of a material. Its domain says at which points, and the dataset says for which directions.

    Attributes:
        rows_per_lane: The length of what `draw_rows` returns.
        marks_coarse_rows: Its samples at a texture's coarser levels are of the kind COARSE, for `loss=by_level`.
        keeps_negatives: Its loss can learn from a target that is negative even in the gamut, as noise can make one.
        targets: How many numbers of a row its loss reads.
        reads_network: Its samples depend on the network, as it was when their chunk began.
    """

    rows_per_lane = 1
    marks_coarse_rows = False
    keeps_negatives = False
    targets = CHANNELS
    reads_network = False

    def __init__(self, material: Material, domain: Domain) -> None:
        self.material = material
        self.domain = domain

    def require_suitable(self, config: TrainConfig) -> None:
        """Refuse resolved settings that cannot work with it, and warn of those that would work badly."""
        if config.loss == "contrastive":
            raise PipelineError("loss=contrastive is only for a reference that has nothing but scatter. Leave it out.")
        if config.loss == PIXEL_LOSS:
            raise PipelineError(f"loss={PIXEL_LOSS} is only for photographs of an object. Leave it out.")
        if self.material.traits.is_noisy and config.loss in BIASED_LOSSES:
            log.warning(
                f"loss={config.loss} does not learn the mean of noisy values, so the fit will be too dark. "
                "Use loss=unbiased, which is the default for this material."
            )
        if self.material.traits.is_noisy and has_own_loss(config):
            log.warning(
                f"The values are noisy, and loss={config.loss} may not learn their mean, as loss=unbiased does."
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

    @abstractmethod
    def draw(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> Samples:
        """Trace one sample for each of the sampler's lanes."""

    def draw_rows(self, sampler: "mi.Sampler", seed: "mi.UInt32") -> list[Samples]:
        """Trace all the samples that each lane gives."""
        return [self.draw(sampler, seed)]

    def draw_chunk(self, sampler: "mi.Sampler", seed: "mi.UInt32", start: ChunkStart) -> list[Samples]:
        """Do what `draw_rows` does. Only a dataset that changes as the run goes on needs `start`."""
        return self.draw_rows(sampler, seed)

    @abstractmethod
    def held_out(self, count: int, seed: int, level: int = 0, reach: float = 0.0) -> Rows:
        """Return about `count` samples that training does not see. `Domain.held_out` explains the rest."""

    def validation_rows(self, count: int, seed: int) -> Rows:
        """Return about `count` samples to watch during training. They are never those of the final metrics."""
        return self.held_out(count, seed)

    def known_rows(self, count: int) -> Rows:
        """Return `count` samples to fit anything else to, or all that there are if no more can be drawn."""
        return self.held_out(count, seed=1)

    def describe(self) -> str:
        """Return what the material is like, in words."""
        return "; ".join(filter(None, [self.domain.describe(), self.material.traits.describe()]))

    def caveat(self) -> str | None:
        """Return what a fit of it cannot know, if there is anything."""
        return None
