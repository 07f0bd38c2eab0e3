"""The latents of a family: one material whose parameters each cover a range."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.model import fields
from pipeline.model.latents import Fetch, Latents, Stored, no_texture
from pipeline.model.ops import NUMPY, Array, Ops
from pipeline.model.parameters import Parameter, Range, Role

# A range that is not logarithmic also gives the network log(1 + LOG_STRETCH × fraction), which resolves its low end.
LOG_STRETCH = 50.0
SHARED_POINTS = 1024  # at which two families are compared


@dataclass(frozen=True)
class Family(Latents):
    """Its point is the parameters' values. It gives each from -1 to 1, on a linear and on a logarithmic scale."""

    kind = "family"
    description = "a family"
    ranges: tuple[Range, ...]

    @property
    def count(self) -> int:
        return 2 * sum(len(entry.low) for entry in self.ranges)

    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(
                name=entry.key,
                length=len(entry.low),
                role=Role.VALUE,
                meaning=f"clamped to {min(entry.low):g} .. {max(entry.high):g}",
                default=tuple(entry.value_at(0.5, channel) for channel in range(len(entry.low))),
                range=entry,
            )
            for entry in self.ranges
        )

    def at(self, ops: Ops, point: Sequence[Array], fetch: Fetch) -> list[Array]:
        channels = [(entry, channel) for entry in self.ranges for channel in range(len(entry.low))]
        latents = []
        for value, (entry, channel) in zip(point, channels, strict=True):
            low = entry.low[channel]
            high = entry.high[channel]
            # At either end itself the gradient must pass, or an optimizer that was clipped to it would stay there.
            clamped = ops.select(value < low, low, ops.select(value > high, high, value))
            fraction = (clamped - low) / (high - low)
            stretch = high / low - 1 if entry.is_logarithmic else LOG_STRETCH
            latents.append(2 * fraction - 1)
            latents.append(ops.log(1 + fraction * stretch) * (2 / math.log1p(stretch)) - 1)
        return latents

    def shared_points(self, other: Latents) -> tuple[np.ndarray, np.ndarray] | None:
        """The points are random ones in the other family's ranges, if it has the same parameters."""
        if not (isinstance(other, Family) and self._lengths() == other._lengths()):
            return None
        rng = np.random.default_rng(0)
        values = {
            entry.key: [entry.value_at(rng.random(SHARED_POINTS), channel) for channel in range(len(entry.low))]
            for entry in other.ranges
        }
        ours = self._at_values(values)
        theirs = other._at_values(values)
        return None if np.array_equal(ours, theirs) else (ours, theirs)

    def _lengths(self) -> dict[str, int]:
        return {entry.key: len(entry.low) for entry in self.ranges}

    def _at_values(self, values: Mapping[str, list[np.ndarray]]) -> np.ndarray:
        point = [channel for entry in self.ranges for channel in values[entry.key]]
        return np.transpose(self.at(NUMPY, point, no_texture))

    def stored(self) -> Stored:
        return {"ranges": [entry._asdict() for entry in self.ranges]}, {}

    @classmethod
    def parse(cls, entry: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> "Family":
        ranges = tuple(_parse_range(stored) for stored in entry["ranges"])
        keys = {parsed.key for parsed in ranges}
        if not ranges or len(keys) < len(ranges) or "" in keys:
            raise ValueError("its ranges need names of their own")
        return cls(ranges)


def _parse_range(stored: Mapping[str, Any]) -> Range:
    low = fields.numbers("range's low end", stored["low"])
    high = fields.numbers("range's high end", stored["high"])
    is_logarithmic = fields.flag("is_logarithmic", stored["is_logarithmic"])
    floor = 0 if is_logarithmic else -math.inf
    if len(low) not in (1, 3) or not all(floor < a < b for a, b in zip(low, high, strict=True)):
        raise ValueError("one of its ranges is not valid")
    return Range(fields.text("range's key", stored["key"]), low, high, is_logarithmic)
