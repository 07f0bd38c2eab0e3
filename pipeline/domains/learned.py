"""The part of a model's latents that training may change. It has an entry for each texel, or for each member."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import mitsuba as mi
import numpy as np

from pipeline.model.latents import Latents


class Tap(NamedTuple):
    """One of the entries that a sample's latents are interpolated from."""

    entry: "mi.UInt32"
    weight: "mi.Float"  # which is zero where the sample reads nothing that is learned


class LearningPlan(NamedTuple):
    """What is known of a run when its domain chooses the entries to learn."""

    samples: int | None = None  # in the whole run. If given, only entries that get enough of them are learned.
    entries: int | None = None  # of a run that is resumed, which has chosen already
    is_encoded: bool = False  # A user's encoder gives the entries, and so has no say in the shading normals.


class LearnedLatents(ABC):
    """Its values are the latents as the network reads them.

    Attributes:
        latents: Its own copy of them, which `write` changes in place.
        columns: Which of a sample's latents it holds.
        rates: How far a value may move in one update, at first, as [columns] or [entries, columns].
    """

    latents: Latents
    columns: range
    rates: np.ndarray

    @abstractmethod
    def values(self) -> np.ndarray:
        """Return [entries, columns]."""

    @abstractmethod
    def taps(self, site: Sequence["mi.Float"]) -> list[Tap]:
        """Return the entries that each sample has read. `site` is that of `Samples`."""

    @abstractmethod
    def write(self, values: np.ndarray, memory: "mi.UInt32 | None") -> np.ndarray:
        """Store the values, also in a stream's `memory`. Return them limited to the range that can be stored."""

    @abstractmethod
    def descriptors(self) -> np.ndarray:
        """Return what the entries were baked from, [entries, numbers]. A user's encoder reads these."""

    def make_room_for(self, values: np.ndarray) -> None:
        """Widen the range that can be stored, before training, so that it holds these values with some to spare."""
        return
