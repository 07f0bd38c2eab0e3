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


class ByteCoding(NamedTuple):
    """How values are stored as bytes. Each is [columns], and a value is byte × scale + offset."""

    scale: np.ndarray
    offset: np.ndarray


class LearnedLatents(ABC):
    """It says what may be learned, and where that is stored. Its values are the latents as the network reads them.

    Attributes:
        latents: Its own copy of them on the host, of which `table` is a view.
        table: All that `latents` stores, as [all entries, all columns], in bytes or floats.
        first: The first entry that is learned. All after it are too.
        columns: Which of a sample's latents are learned.
        rates: How far a value may move in one update, at first, as [columns] or [entries, columns].
    """

    latents: Latents
    table: np.ndarray
    first: int = 0
    columns: range
    rates: np.ndarray

    @property
    @abstractmethod
    def memory(self) -> "mi.UInt32 | mi.Float":
        """The `table` on the device, from where samples read it. It is always the same array."""

    @property
    def coding(self) -> ByteCoding | None:
        """What the learned columns' bytes mean, or None if the table holds the values themselves."""
        return None

    def values(self) -> np.ndarray:
        """Return the learned [entries, columns], as the host has them."""
        stored = self.table[self.first :, self.columns.start : self.columns.stop]
        return stored * self.coding.scale + self.coding.offset if self.coding else stored.copy()

    @abstractmethod
    def taps(self, site: Sequence["mi.Float"]) -> list[Tap]:
        """Return the learned entries that each sample has read. `site` is that of `Samples`."""

    @abstractmethod
    def descriptors(self) -> np.ndarray:
        """Return what the entries were baked from, [entries, numbers]. A user's encoder reads these."""

    def make_room_for(self, values: np.ndarray) -> None:
        """Widen the range that can be stored, before training, so that it holds these values with some to spare.

        It must come before `memory` is first used.
        """
        return
