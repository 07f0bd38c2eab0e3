"""The named columns of a row. A batch has one row for each sample."""

from dataclasses import dataclass
from typing import Any

CHANNELS = 3


@dataclass(frozen=True)
class Layout:
    """The network's inputs, the target's RGB, the scale of the output, and for a user's loop wi, wo and the point."""

    inputs: int
    has_directions: bool = False
    point_length: int = 0

    @property
    def features(self) -> slice:
        return slice(0, self.inputs)

    @property
    def value(self) -> slice:
        return slice(self.inputs, self.scale)

    @property
    def scale(self) -> int:
        return self.inputs + CHANNELS

    @property
    def wi(self) -> slice:
        return slice(self.scale + 1, self.scale + 4)

    @property
    def wo(self) -> slice:
        return slice(self.scale + 4, self.scale + 7)

    @property
    def point(self) -> slice:
        return slice(self.wo.stop, self.wo.stop + self.point_length)

    @property
    def length(self) -> int:
        """Rows are padded with zeros to whole packets of four, which Dr.Jit stores twice as fast."""
        used = self.point.stop if self.has_directions else self.scale + 1
        return used + -used % 4

    def row(self, features: Any, value: Any, scale: Any, wi: Any, wo: Any, point: Any = ()) -> list[Any]:
        columns = [*features, *value, scale]
        if self.has_directions:
            columns += [*wi, *wo, *point]
        return columns + [0.0] * (self.length - len(columns))


def row_length(inputs: int) -> int:
    return Layout(inputs).length
