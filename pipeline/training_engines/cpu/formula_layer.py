"""The last layer for one tile, if its loss is `Recorded`, as a head's is. The record is differentiated here."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

from pipeline.frameworks.derivatives import gradient
from pipeline.frameworks.symbolic import ArgumentDetail, Term, interpreted
from pipeline.model.layout import CHANNELS
from pipeline.training_engines.cpu.host import LANES
from pipeline.training_engines.cpu.ir import BOOL, FLOAT, Code, Index, Matrix, Value
from pipeline.training_engines.cpu.losses import exp, log
from pipeline.training_engines.cpu.matmul import ProductShape, fill, product, transpose
from pipeline.training_engines.cpu.output_layer import OutputLayer
from pipeline.training_engines.cpu.plan import TILE, KernelPlan
from pipeline.training_engines.formula import Recorded

OPERATIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "abs", "lt", "le", "gt", "ge")},
    "neg": lambda x: x * -1,
    "and_": operator.and_,
    "or_": lambda a, b: ~(~a & ~b),
    "not_": operator.invert,
    "select": Value.select,
    "relu": lambda x: x.at_least(0),
    "sqrt": Value.sqrt,
    "exp": exp,
    "log": log,
}


def _written(code: Code, results: Sequence[Term], load: Callable[[ArgumentDetail], Value]) -> list[Value]:
    """Write a record for a group of LANES samples, and return its results."""

    def write(term: Term, operands: list[Value]) -> Value:
        if term.op == "argument":
            return load(term.detail)
        if term.op == "constant":
            return code.constant(BOOL if isinstance(term.detail, bool) else FLOAT, LANES, term.detail)
        return OPERATIONS[term.op](*operands)

    return interpreted(results, write)


class FormulaLayer(OutputLayer):
    """It has many outputs and many targets, so it transposes the whole tile, and finds its outputs by one product."""

    def __init__(self, plan: KernelPlan, inputs: Matrix, shared: Value, shard: Value, scratch: Value) -> None:
        super().__init__(plan, inputs, shared, shard, scratch)
        assert isinstance(plan.loss, Recorded)
        self.formula = plan.loss
        self.transposed = plan.transposed_tile.within(scratch)

    def forward_and_backward(self, labels: Matrix, error_weight: Value) -> None:
        self._forward()
        features = self.plan.layers[0].stage.block.inputs
        transpose(self.transposed, labels.at(column=-features), TILE, self.plan.row_length)
        row_weight = error_weight * CHANNELS  # A row has one error.
        errors = self._tile_errors(self.transposed.at(features), row_weight)
        self.shard_loss.store(self.shard_loss.load() + errors.sum() * row_weight)
        self._backward()

    def _forward(self) -> None:
        """Leave the outputs [channels, TILE] in `delta`. The bias is the weight of one more input, which is 1."""
        transpose(self.transposed, self.inputs, TILE, self.width)
        fill(self.transposed.at(self.width), TILE, 1)
        product(self.weights, self.transposed, ProductShape(self.channels, self.width + 1, TILE), self.delta)

    def _evaluate(
        self, results: Sequence[Term], targets: Matrix, group: Index, other: Sequence[Value] = ()
    ) -> list[Value]:
        """Write a record for one group. The targets [targets, TILE] are followed by the rows' scales and kinds."""
        arguments = {"outputs": self.delta.at(column=group * LANES), "targets": targets.at(column=group * LANES)}

        def load(argument: ArgumentDetail) -> Value:
            if argument.name == "other":
                return other[argument.component]
            if argument.name == "outputs" and argument.component in self.formula.constant:
                return self.weights.at(argument.component, self.width).load().broadcast(LANES)
            return arguments[argument.name].at(argument.component).vector()

        return _written(self.code, results, load)

    def _group_error(self, targets: Matrix, row_weight: Value, group: Index, other: Sequence[Value] = ()) -> Value:
        """Return the errors of one group, and replace its outputs by their delta."""
        recorded, outputs = self.formula.record
        error, *slopes = self._evaluate([recorded, *gradient(recorded, outputs)], targets, group, other)
        is_row = targets.at(self.formula.targets, group * LANES).vector() > 0  # A short tile ends with zeros.
        for channel, slope in enumerate(slopes):
            counts = is_row & (abs(slope) < float("inf"))
            self.delta.at(channel, group * LANES).store(counts.select(slope * row_weight, 0))
        return is_row.select(error, 0)

    def _tile_errors(self, targets: Matrix, row_weight: Value) -> Value:
        """Do `_group_error` for all groups, and return their sum, lane by lane."""
        return self.code.sum(TILE // LANES, partial(self._group_error, targets, row_weight), start=self.zero)

    def _backward(self) -> None:
        # The product's last vector may reach over the biases, so their sums wait in the free transposed tile.
        for channel in self.code.range(self.channels):
            delta = self.delta.at(channel)
            lanes = sum((delta.at(column=column).vector() for column in range(0, TILE, LANES)), self.zero)
            self.transposed.at(channel).store(self.gradient.at(channel, self.width).load() + lanes.sum())
        for channel in self.formula.constant:
            fill(self.delta.at(channel), TILE, 0)

        shape = ProductShape(self.channels, TILE, self.width)
        product(self.delta, self.inputs, shape, self.gradient, start=self.gradient)
        for channel in self.code.range(self.channels):
            self.gradient.at(channel, self.width).store(self.transposed.at(channel).load())
        self._replace_inputs_by_delta()
