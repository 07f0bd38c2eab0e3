"""`loss=by_pixel`, which compares a photograph's pixel with a weighted sum of the network's values.

A pixel fills PIXEL_ROWS rows in a row, and each half of those is an independent estimate of it. The square of a noisy
error would also reward a fit for being quiet, and so make it dull. The product of two independent errors does not.

Rows of the usual kind hold a plain model's values. They pull only weakly, so they decide where no pixel does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from pipeline.frameworks.pytorch import TORCH
from pipeline.frameworks.symbolic import SYMBOLIC, Term
from pipeline.model.gamut import SRGB, Gamut
from pipeline.model.layout import CHANNELS, PIXEL_ROWS, PixelTargets, RowKind
from pipeline.model.ops import Array, Ops
from pipeline.model.output import activate
from pipeline.training_engines.formula import Recorded, arguments
from pipeline.training_engines.losses import FLOOR

HALF = PIXEL_ROWS // 2
# A row that outweighs its whole pixel by this much counts only by its logarithm, so that no step is thrown by it.
SPIKE = 4.0
SPIKE_COST = 0.15  # of what is over that. Otherwise a fit could hide light in spikes that few rows find.
SOFTNESS = 0.2  # of a usual row's error, which is a square up to this logarithm and straight beyond it


@dataclass(frozen=True, repr=False)
class PixelLoss(Recorded):
    """A `Loss`. It is written against Ops, as a head's is, so one text serves all engines."""

    gamut: Gamut = SRGB
    targets = PixelTargets.COLUMNS

    def _tamed(self, ops: Ops, prediction: Sequence[Array], targets: Sequence[Array]) -> tuple[list[Array], Array]:
        """Return a row's `terms`, and by how much they are over SPIKE, as a logarithm."""
        weight = PixelTargets.of(targets).weight
        terms = [x * w for x, w in zip(self.gamut.to_srgb(prediction), weight, strict=True)]
        times = 1 + ops.relu((abs(terms[0]) + abs(terms[1]) + abs(terms[2])) / (CHANNELS * SPIKE) - 1)
        excess = ops.log(times)
        return [term * ((1 + excess) / times) for term in terms], excess

    def terms(self, ops: Ops, prediction: Sequence[Array], targets: Sequence[Array]) -> list[Array]:
        """Return what a row adds to its half's estimate of the pixel's red, green and blue."""
        return self._tamed(ops, prediction, targets)[0]

    def error(
        self, ops: Ops, prediction: Sequence[Array], targets: Sequence[Array], kind: Array, other: Sequence[Array]
    ) -> Array:
        """Return a row's error. `other` is the estimate of the pixel's other half, which counts as a constant."""
        row = PixelTargets.of(targets)
        terms, excess = self._tamed(ops, prediction, targets)
        of_pixel = excess * (CHANNELS * HALF * SPIKE * SPIKE_COST)
        of_plain_model = 0.0
        for channel, term in enumerate(terms):
            low, high = row.low[channel], row.high[channel]
            goal = ops.select(other[channel] < low, low, ops.select(other[channel] > high, high, other[channel]))
            miss = other[channel] - goal
            of_pixel = of_pixel + miss * (HALF * term - goal)  # The mean of the bracket over a half is its own miss.

            log_ratio = ops.log((prediction[channel] + FLOOR) / (row.value[channel] + FLOOR))
            distance = ops.sqrt(log_ratio * log_ratio + SOFTNESS**2) - SOFTNESS
            of_plain_model = of_plain_model + row.weight[channel] * distance
        return ops.select(kind >= RowKind.PIXEL, of_pixel, of_plain_model) / CHANNELS

    def __call__(self, prediction: Tensor, targets: Tensor, scale: Tensor, kind: Tensor) -> Tensor:
        columns = targets.unbind()
        halves = (term.view(-1, 2, HALF) for term in self.terms(TORCH, prediction.detach().unbind(), columns))
        other = [half.sum(2, keepdim=True).flip(1).expand_as(half).flatten() for half in halves]
        return self.error(TORCH, prediction.unbind(), columns, kind, other).mean()

    @cached_property
    def _recorded_row(self) -> tuple[list[Term], list[Term], list[Term], Term]:
        """The network's outputs, the prediction, the targets and the kind."""
        outputs = arguments("outputs", CHANNELS)
        *targets, scale, kind = arguments("targets", self.targets + 2)
        return outputs, [activate(SYMBOLIC, y, scale) for y in outputs], targets, kind

    @cached_property
    def recorded_terms(self) -> list[Term]:
        _, prediction, targets, _ = self._recorded_row
        return self.terms(SYMBOLIC, prediction, targets)

    @cached_property
    def record(self) -> tuple[Term, list[Term]]:
        outputs, prediction, targets, kind = self._recorded_row
        return self.error(SYMBOLIC, prediction, targets, kind, arguments("other", CHANNELS)), outputs
