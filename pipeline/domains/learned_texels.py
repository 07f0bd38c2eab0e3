"""The texels of a latent texture, which training may change."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.domains.learned import ByteCoding, LearnedLatents, Tap
from pipeline.frameworks.traced import DRJIT
from pipeline.frameworks.traced_latents import texel_index, upload
from pipeline.model.latent_texture import Grid, LatentTexture

NARROWEST_RANGE = 1.0  # A channel with less than this is all but constant, and gets room to become something.
SPARE_RANGE = 0.25  # on each side of an encoder's first outputs, as a fraction of their range
# A coarse level varies little, so Adam's steps would be noise to it. Each of so many levels moves more slowly by this.
SLOWING = 0.55
SLOWING_LEVELS = 4


class Rates(NamedTuple):
    """How far a channel may move in one update. A narrow lobe is lost if its normal strays, so that moves less."""

    of_normals: float
    of_others: float


def _slowing(grid: Grid, first: int) -> np.ndarray:
    """Return the fraction of the rates that each texel from `first` on gets."""
    texel_counts = np.diff([start for start in grid.starts if start >= first])
    levels = np.minimum(np.arange(len(texel_counts)), SLOWING_LEVELS)
    return np.repeat(SLOWING**levels, texel_counts)


class LearnedTexels(LearnedLatents):
    """It holds the levels from the one that starts at the texel `first`. The network always reads them as bytes."""

    latents: LatentTexture

    def __init__(
        self, texture: LatentTexture, first: int, columns: range, rates: Rates, describe: Callable[[], np.ndarray]
    ) -> None:
        self.latents = dataclasses.replace(texture, texels=texture.texels.copy())
        self.table = self.latents.texels
        self.first = first
        self.columns = columns
        of_columns = np.where(np.array(columns) < texture.normal_channels, rates.of_normals, rates.of_others)
        self.rates = np.outer(_slowing(texture.grid, first), of_columns).astype(np.float32)
        self.describe = describe

    @cached_property
    def memory(self) -> "mi.UInt32":
        return upload(self.latents)

    @property
    def coding(self) -> ByteCoding:
        texture = self.latents
        return ByteCoding(*(np.array(numbers, np.float32)[self.columns] for numbers in (texture.scale, texture.offset)))

    def taps(self, site: Sequence["mi.Float"]) -> list[Tap]:
        taps = []
        for level, corner in self.latents.corners(DRJIT, site):
            index = texel_index(self.latents.grid, level, corner.x, corner.y)
            taps.append(Tap(index - self.first, dr.select(index >= self.first, corner.weight, 0)))
        return taps

    def descriptors(self) -> np.ndarray:
        return self.describe()[self.first :]

    def make_room_for(self, values: np.ndarray) -> None:
        texture = self.latents
        scales = list(texture.scale)
        offsets = list(texture.offset)
        for channel, wanted in zip(self.columns, values.T, strict=True):
            low = offsets[channel]
            high = low + 255 * scales[channel]
            is_normal = channel < texture.normal_channels
            has_room = is_normal or high - low >= NARROWEST_RANGE
            if has_room and low - scales[channel] <= wanted.min() and wanted.max() <= high + scales[channel]:
                continue

            stored = texture.texels[:, channel] * scales[channel] + low
            spare = max(SPARE_RANGE * float(np.ptp(wanted)), NARROWEST_RANGE)
            offsets[channel] = min(low, float(wanted.min()) - spare)
            scales[channel] = (max(high, float(wanted.max()) + spare) - offsets[channel]) / 255
            texture.texels[:, channel] = np.rint((stored - offsets[channel]) / scales[channel])
        self.latents = dataclasses.replace(texture, scale=tuple(scales), offset=tuple(offsets))
