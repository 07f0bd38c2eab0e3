"""The named columns of a row. A batch has one row for each sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from pipeline.model.ops import Array, Vector

CHANNELS = 3
WIDEST_VECTOR = 16  # floats, on any processor
PIXEL_ROWS = 64  # in a row make one pixel of a photograph


class RowKind:
    """The numbers in the column `kind`. Three of the losses compare a second kind of row in a way of its own."""

    USUAL = 0.0
    COARSE = 1.0  # Its target is a random estimate of the mean over a block of texels.
    DECOY = 2.0  # Its direction is no ray of the simulator's: see `kinds/walks.py`.
    PIXEL = 3.0  # It is one term of a pixel's sum: see `training_engines/pixel_loss.py`.


@dataclass(frozen=True)
class PixelTargets:
    """The targets of a row under `loss=by_pixel`. Each is an RGB.

    Attributes:
        value: Of a usual row: its f·cos, in the gamut.
        weight: Of a usual row: that of its error. Of a pixel's row: that of its f·cos in the sum.
        low, high: The bounds of a pixel's sum. They are equal, unless the photograph is clipped there.
    """

    value: Sequence[Array]
    weight: Sequence[Array]
    low: Sequence[Array]
    high: Sequence[Array]
    COLUMNS: ClassVar[int] = 4 * CHANNELS

    @classmethod
    def of(cls, columns: Sequence[Array]) -> "PixelTargets":
        return cls(columns[0:3], columns[3:6], columns[6:9], columns[9:12])


@dataclass(frozen=True)
class Layout:
    """The network's inputs, the target's RGB, the output's scale, the kind; for a user's loop, wi, wo and the point."""

    inputs: int
    has_directions: bool = False
    point_length: int = 0
    targets: int = CHANNELS  # A head's rows, and a pixel's, have as many as their loss needs.

    @property
    def features(self) -> slice:
        return slice(0, self.inputs)

    @property
    def value(self) -> slice:
        return slice(self.inputs, self.scale)

    @property
    def scale(self) -> int:
        return self.inputs + self.targets

    @property
    def kind(self) -> int:
        return self.scale + 1

    @property
    def wi(self) -> slice:
        return slice(self.kind + 1, self.kind + 4)

    @property
    def wo(self) -> slice:
        return slice(self.kind + 4, self.kind + 7)

    @property
    def point(self) -> slice:
        return slice(self.wo.stop, self.wo.stop + self.point_length)

    @property
    def length(self) -> int:
        """Rows are padded with zeros to whole packets of four, which Dr.Jit stores twice as fast."""
        used = self.point.stop if self.has_directions else self.kind + 1
        return used + -used % 4

    @property
    def gradient_length(self) -> int:
        """The columns in a row of gradients by the inputs. It is padded, so that whole vectors can be stored in it."""
        return self.inputs + -self.inputs % WIDEST_VECTOR

    def row(
        self,
        features: Sequence[Array],
        value: Vector,
        scale: Array,
        kind: Array,
        wi: Vector,
        wo: Vector,
        point: Sequence[Array] = (),
    ) -> list[Array]:
        columns = [*features, *value, scale, kind]
        if self.has_directions:
            columns += [*wi, *wo, *point]
        return columns + [0.0] * (self.length - len(columns))
