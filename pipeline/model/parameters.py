"""What a varying model takes beside the two directions.

`Latents.parameters()` lists these once. PyTorch's call, the plugin, the exports and the page all read that list.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pipeline.errors import PipelineError, did_you_mean, listed
from pipeline.model.ops import Array


class Role(Enum):
    """Where a renderer gets a parameter's value. A model may have many of VALUE, and at most one of each other."""

    UV = auto()  # the texture coordinates of the hit
    FOOTPRINT = auto()  # the MIP level that fits the ray's footprint in the latents' texture
    VALUE = auto()  # a number, a colour or a texture that the user gives
    CODE = auto()  # the code of a member that the user names


class Range(NamedTuple):
    """The values over which a parameter was trained. The fields' names are keys in the model file."""

    key: str
    low: tuple[float, ...]  # one number, or three for a colour
    high: tuple[float, ...]
    is_logarithmic: bool  # how it is sampled

    def require(self, value: ArrayLike) -> None:
        """Refuse a value outside the range."""
        value = np.asarray(value)
        slack = 1e-6 * np.maximum(np.abs(self.low), np.abs(self.high))  # an end itself, rounded to float32
        is_inside = (np.array(self.low) - slack <= value) & (value <= np.array(self.high) + slack)
        if not is_inside.all():
            low, high = (end[0] if len(set(end)) == 1 else list(end) for end in (self.low, self.high))
            raise PipelineError(f"{self.key}={np.round(value, 6)} is outside the trained range, {low} to {high}.")

    def value_at(self, share: Array, channel: int = 0) -> Array:
        """Return the value at this fraction of the way from the low end to the high one."""
        low = self.low[channel]
        high = self.high[channel]
        if self.is_logarithmic:
            return low * (high / low) ** share
        return low + (high - low) * share


@dataclass(frozen=True, eq=False)
class Parameter:
    """One argument of a model. The values of all its parameters, laid end to end, make a *point*."""

    name: str
    length: int  # how many numbers it has
    role: Role
    meaning: str  # for the header of an export
    default: tuple[float, ...] = ()  # empty if there is none
    range: Range | None = None
    named_values: Mapping[str, np.ndarray] = field(default_factory=dict)  # such as a collection's members

    def __post_init__(self) -> None:
        if self.role is Role.VALUE and not (self.range and len(self.default) == self.length in (1, 3)):
            raise ValueError(f"the parameter {self.name} needs a range, and a default of one number or three")
        if self.role is Role.CODE and not self.named_values:
            raise ValueError(f"the parameter {self.name} needs named values")

    @property
    def property_name(self) -> str:
        """Its name in the plugin. Mitsuba keeps the dot for its own paths."""
        return self.name.replace(".", "_")

    def require(self, value: ArrayLike) -> None:
        """Refuse a value outside the trained range, if there is one."""
        if self.range:
            self.range.require(value)

    def value_of(self, member: str | Mapping[str, float]) -> np.ndarray:
        """Return the value [length] of one name, or of a blend `{name: weight}`."""
        weights = {member: 1.0} if isinstance(member, str) else dict(member)
        names = tuple(self.named_values)
        for name in weights:
            if name not in names:
                raise PipelineError(
                    f"The collection has no member {name!r}.{did_you_mean(str(name), names)} It has: {listed(names)}."
                )
        if not (weights and min(weights.values()) >= 0 and 0 < sum(weights.values()) < np.inf):
            raise PipelineError(f"A blend needs shares of 0 or more, and not all 0. It has {weights}.")
        values = np.array([self.named_values[name] for name in weights])
        return np.average(values, axis=0, weights=list(weights.values())).astype(np.float32)

    def settings_at(self, value: np.ndarray) -> dict[str, object]:
        """Return the plugin's properties that give this value [length]. For a code, they name the nearest member."""
        if self.role is Role.CODE:
            distances = {name: np.abs(code - value).sum() for name, code in self.named_values.items()}
            return {"member": min(distances, key=distances.__getitem__)}
        if self.role is not Role.VALUE:  # the hit decides it
            return {}
        if self.length == 1:
            return {self.property_name: float(value[0])}
        return {self.property_name: {"type": "rgb", "value": value.tolist()}}
