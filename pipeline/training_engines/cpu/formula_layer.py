"""The last layer of a head for one tile. Its loss is a `Formula`, whose record is differentiated and written out."""

import operator
from collections.abc import Callable, Sequence

from pipeline.frameworks.derivatives import gradient
from pipeline.frameworks.symbolic import ArgumentDetail, Term, schedule
from pipeline.model.layout import CHANNELS
from pipeline.training_engines.cpu.host import LANES
from pipeline.training_engines.cpu.ir import BOOL, FLOAT, Code, Index, Matrix, Value
from pipeline.training_engines.cpu.losses import exp, log
from pipeline.training_engines.cpu.matmul import ProductShape, clear, each_vector, product, transpose
from pipeline.training_engines.cpu.output_layer import OutputLayer
from pipeline.training_engines.cpu.plan import TILE, KernelPlan
from pipeline.training_engines.formula import Formula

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
    steps, places = schedule(results)
    values: list[Value] = []
    for term in steps:
        if term.op == "argument":
            value = load(term.detail)
        elif term.op == "constant":
            value = code.constant(BOOL if isinstance(term.detail, bool) else FLOAT, LANES, term.detail)
        else:
            value = OPERATIONS[term.op](*(values[places[x]] for x in term.operands))
        values.append(value)
    return [values[places[x]] for x in results]


class FormulaLayer(OutputLayer):
    """It has many outputs and many targets, so it transposes the whole tile, and finds its outputs by one product."""

    def __init__(self, plan: KernelPlan, inputs: Matrix, shared: Value, shard: Value, scratch: Value) -> None:
        super().__init__(plan, inputs, shared, shard, scratch)
        assert isinstance(plan.loss, Formula)
        self.formula = plan.loss
        self.transposed = plan.transposed_tile.within(scratch)

    def forward_and_backward(self, labels: Matrix, error_weight: Value) -> None:
        self._forward()
        features = self.plan.layers[0].stage.block.inputs
        transpose(self.transposed, labels.at(column=-features), TILE, self.plan.row_length)
        self._replace_outputs_by_delta(self.transposed.at(features), error_weight * CHANNELS)  # A row has one error.
        self._backward()

    def _forward(self) -> None:
        """Leave the outputs [channels, TILE] in `delta`. The bias is the weight of one more input, which is 1."""
        transpose(self.transposed, self.inputs, TILE, self.width)
        ones = self.transposed.at(self.width)
        each_vector(ones, TILE, lambda column: ones.at(column=column).store(self.zero.like(1)))
        product(self.weights, self.transposed, ProductShape(self.channels, self.width + 1, TILE), self.delta)

    def _replace_outputs_by_delta(self, targets: Matrix, row_weight: Value) -> None:
        """Run the formula and its derivatives. The targets [targets, TILE] are followed by the rows' scales."""
        error, outputs = self.formula.record
        results = [error, *gradient(error, outputs)]

        def group_error(group: Index) -> Value:
            arguments = {"outputs": self.delta.at(column=group * LANES), "targets": targets.at(column=group * LANES)}

            def load(argument: ArgumentDetail) -> Value:
                if argument.name == "outputs" and argument.component in self.formula.constant:
                    return self.weights.at(argument.component, self.width).load().broadcast(LANES)
                return arguments[argument.name].at(argument.component).vector()

            error, *slopes = _written(self.code, results, load)
            is_row = arguments["targets"].at(self.formula.targets).vector() > 0  # A short tile ends with zeros.
            for channel, slope in enumerate(slopes):
                counts = is_row & (abs(slope) < float("inf"))
                arguments["outputs"].at(channel).store(counts.select(slope * row_weight, 0))
            return is_row.select(error, 0)

        errors = self.code.sum(TILE // LANES, group_error, start=self.zero)
        self.shard_loss.store(self.shard_loss.load() + errors.sum() * row_weight)

    def _backward(self) -> None:
        for channel in self.code.range(self.channels):
            delta = self.delta.at(channel)
            lanes = sum((delta.at(column=column).vector() for column in range(0, TILE, LANES)), self.zero)
            bias = self.gradient.at(channel, self.width)
            bias.store(bias.load() + lanes.sum())
        for channel in self.formula.constant:
            clear(self.delta.at(channel), TILE)

        # The product's last vector may reach over the biases. It adds nothing to them, since ReLU keeps padding at 0.
        shape = ProductShape(self.channels, TILE, self.width)
        product(self.delta, self.inputs, shape, self.gradient, start=self.gradient)
        self._replace_inputs_by_delta()
