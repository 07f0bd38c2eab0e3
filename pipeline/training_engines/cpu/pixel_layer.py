"""The last layer for one tile under `loss=by_pixel`. A tile is one pixel, and each half needs the other's sum."""

from functools import partial

from pipeline.model.layout import CHANNELS, PIXEL_ROWS
from pipeline.training_engines.cpu.formula_layer import FormulaLayer
from pipeline.training_engines.cpu.host import LANES
from pipeline.training_engines.cpu.ir import Index, Matrix, Value
from pipeline.training_engines.cpu.plan import TILE
from pipeline.training_engines.pixel_loss import HALF, PixelLoss

GROUPS = HALF // LANES  # in a half
assert TILE == PIXEL_ROWS


class PixelLayer(FormulaLayer):
    formula: PixelLoss

    def _estimate(self, targets: Matrix, half: int) -> list[Value]:
        """Return one half's estimate of the pixel, with each channel in all lanes of a vector."""

        def add_group(group: Index, *sums: Value) -> list[Value]:
            terms = self._evaluate(self.formula.recorded_terms, targets, group + half * GROUPS)
            return [total + term for total, term in zip(sums, terms, strict=True)]

        return [lanes.sum().broadcast(LANES) for lanes in self.code.loop(GROUPS, add_group, [self.zero] * CHANNELS)]

    def _tile_errors(self, targets: Matrix, row_weight: Value) -> Value:
        def group_error(half: int, group: Index) -> Value:
            return self._group_error(targets, row_weight, group + half * GROUPS, other=estimates[1 - half])

        estimates = [self._estimate(targets, half) for half in (0, 1)]
        errors = self.zero
        for half in (0, 1):
            errors = self.code.sum(GROUPS, partial(group_error, half), start=errors)
        return errors
