"""What tells one point of a varying material from another: a few numbers, which are inputs of the network.

They are fixed before training, so every engine trains a varying material as it does a uniform one.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pipeline.errors import PipelineError, did_you_mean
from pipeline.model import fields
from pipeline.model.ops import Array, Ops

Fetch = Callable[[Array, Array, Array], list[Array]]  # level, x and y, as whole floats -> each channel's byte

# A range that is not logarithmic also gives the network log(1 + LOG_STRETCH × fraction), which resolves its low end.
LOG_STRETCH = 50.0


class Latents(ABC):
    kind: ClassVar[str]

    @property
    @abstractmethod
    def count(self) -> int:
        """Of the numbers that `at` gives."""

    @property
    def point_length(self) -> int:
        return self.count

    @property
    def tilts(self) -> bool:
        """Whether the first two are the x and y of a shading normal."""
        return False

    @property
    def format_version(self) -> int:
        """The oldest version of the file formats that can hold these latents."""
        return 2

    @abstractmethod
    def at(self, ops: Ops, point: Sequence[Array], fetch: Fetch) -> list[Array]: ...

    @abstractmethod
    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """For a file: JSON and tensors."""


@dataclass(frozen=True)
class Uniform(Latents):
    """The latents of a material that is the same everywhere: there are none. Like an empty list, it is false."""

    kind = "uniform"

    @property
    def count(self) -> int:
        return 0

    def __bool__(self) -> bool:
        return False

    def at(self, ops: Ops, point: Sequence[Array], fetch: Fetch) -> list[Array]:
        return []

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {}, {}


UNIFORM = Uniform()


def clamp(ops: Ops, x: Array, low: Array, high: Array) -> Array:
    """A NaN becomes `low`, so that no look-up leaves its texture."""
    return ops.select(x > low, ops.select(x < high, x, high), low)


class Range(NamedTuple):
    key: str
    low: tuple[float, ...]  # one number, or three for a colour
    high: tuple[float, ...]
    is_logarithmic: bool  # how it is sampled

    def require(self, value: Any) -> None:
        slack = 1e-6 * np.maximum(np.abs(self.low), np.abs(self.high))  # an end itself, rounded to float32
        if not ((np.array(self.low) - slack <= value) & (value <= np.array(self.high) + slack)).all():
            low, high = (end[0] if len(set(end)) == 1 else list(end) for end in (self.low, self.high))
            raise PipelineError(f"{self.key}={np.round(value, 6)} is outside the trained range, {low} to {high}.")

    def value_at(self, share: Array, channel: int = 0) -> Array:
        low, high = self.low[channel], self.high[channel]
        return low * (high / low) ** share if self.is_logarithmic else low + (high - low) * share


@dataclass(frozen=True)
class Family(Latents):
    """Its point is the parameters' values. It gives each from -1 to 1, on a linear and on a logarithmic scale."""

    kind = "family"
    ranges: tuple[Range, ...]

    @property
    def point_length(self) -> int:
        return sum(len(entry.low) for entry in self.ranges)

    @property
    def count(self) -> int:
        return 2 * self.point_length

    def at(self, ops: Ops, point: Sequence[Array], fetch: Fetch) -> list[Array]:
        latents = []
        limits = [
            (*pair, entry.is_logarithmic) for entry in self.ranges for pair in zip(entry.low, entry.high, strict=True)
        ]
        for value, (low, high, is_logarithmic) in zip(point, limits, strict=True):
            # At either end itself the gradient must pass, or an optimizer that was clipped to it would stay there.
            share = (ops.select(value < low, low, ops.select(value > high, high, value)) - low) / (high - low)
            ratio = high / low - 1 if is_logarithmic else LOG_STRETCH
            latents += [2 * share - 1, ops.log(1 + share * ratio) * (2 / math.log1p(ratio)) - 1]
        return latents

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"ranges": [entry._asdict() for entry in self.ranges]}, {}

    @classmethod
    def parse(cls, entry: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> "Family":
        ranges = []
        for stored in entry["ranges"]:
            low, high = (fields.numbers(f"range's {end} end", stored[end]) for end in ("low", "high"))
            is_logarithmic = fields.flag("is_logarithmic", stored["is_logarithmic"])
            floor = 0 if is_logarithmic else -math.inf
            if len(low) not in (1, 3) or not all(floor < a < b for a, b in zip(low, high, strict=True)):
                raise ValueError("one of its ranges is not valid")
            ranges.append(Range(fields.text("range's key", stored["key"]), low, high, is_logarithmic))
        keys = {entry.key for entry in ranges}
        if not ranges or len(keys) < len(ranges) or "" in keys:
            raise ValueError("its ranges need names of their own")
        return cls(tuple(ranges))


@dataclass(frozen=True, eq=False)
class Codes(Latents):
    """A collection. Its point is a code: a member's, or any other."""

    kind = "collection"
    names: tuple[str, ...]
    codes: np.ndarray  # [members, length]

    @property
    def count(self) -> int:
        return self.codes.shape[1]

    def at(self, ops: Ops, point: Sequence[Array], fetch: Fetch) -> list[Array]:
        return list(point)

    def code_of(self, member: str | Mapping[str, float]) -> np.ndarray:
        """Of one member, or of a blend: `{name: share}`."""
        shares = {member: 1.0} if isinstance(member, str) else dict(member)
        for name in shares:
            if name not in self.names:
                raise PipelineError(
                    f"The collection has no member {name!r}.{did_you_mean(str(name), self.names)} "
                    f"It has: {', '.join(self.names)[:2000]}."
                )
        if not (shares and min(shares.values()) >= 0 and 0 < sum(shares.values()) < math.inf):
            raise PipelineError(f"A blend needs shares of 0 or more, and not all 0. It has {shares}.")
        codes = self.codes[[self.names.index(name) for name in shares]]
        return np.average(codes, axis=0, weights=list(shares.values())).astype(np.float32)

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"names": self.names}, {"latents.codes": self.codes}

    @classmethod
    def parse(cls, entry: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> "Codes":
        codes = cls(fields.texts("members' names", entry["names"]), tensors["latents.codes"])
        if codes.codes.ndim != 2 or len(codes.codes) != len(codes.names) or not codes.codes.size:
            raise ValueError("its codes do not fit its members")
        return codes
