"""Forward and backward through the MLP, for one tile. A sample is a row, so the sampler's buffer is read in place."""

from typing import Any

from pipeline.engines.cpu.intrinsics import LANES
from pipeline.engines.cpu.ir import FLOAT, Code, Matrix, Value
from pipeline.engines.cpu.losses import compare
from pipeline.engines.cpu.matmul import product, vectors
from pipeline.engines.cpu.plan import TILE, Layer, Plan
from pipeline.model.graph import SMELU_WIDTH
from pipeline.model.layout import CHANNELS


def _activated(activation: str | None, y: Value) -> Value:
    if activation == "relu":
        return y.at_least(0)
    rise = (y + SMELU_WIDTH).at_least(0)
    return (y > SMELU_WIDTH).select(y, rise * rise * (0.25 / SMELU_WIDTH))


def _through(activation: str | None, x: Value, delta: Value) -> Value:
    """The derivative by what went into the activation that gave x."""
    if activation == "relu":
        return (x > 0).select(delta, 0)
    return delta * (x * (1 / SMELU_WIDTH)).at_most(1).intrinsic("sqrt")


def _sums(parts: list[Value]) -> Value:
    """Of LANES vectors, as one. The early rounds stay within groups of four lanes, where shuffles are cheapest."""
    for span in (2**power for power in range(LANES.bit_length() - 1)):
        even = [lane - span + LANES if lane & span else lane for lane in range(LANES)]
        odd = [lane + span for lane in even]
        parts = [a.shuffled(b, even) + a.shuffled(b, odd) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _columns(rows: Matrix) -> list[Value]:
    """The first four of LANES rows."""
    parts = [rows.at(row).load(4) for row in range(LANES)]
    while len(parts) > 2:
        parts = [a.shuffled(b, range(2 * a.lanes)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return [parts[0].shuffled(parts[1], range(column, 4 * LANES, 4)) for column in range(4)]


def _last_layer(plan: Plan, x: Matrix, labels: Matrix, shared: Value, shard: Value, own: Value, weight: Value) -> None:
    """Three outputs would not fill a vector. So they are dot products, summed across so that samples fill it."""
    layer, code = plan.layers[-1], x.base.code
    width, weights = layer.stage.block.inputs, layer.sheet.weights.within(_sheet(layer, shared))
    deltas, gradient, count = layer.outputs.within(own), layer.gradient.within(shard), vectors(width, LANES)
    # The bias follows a row's weights, and may share their last vector.
    is_weight = code.constant("i1", LANES, [(count - 1) * LANES + lane < width for lane in range(LANES)])
    zero = code.constant(FLOAT, LANES, 0)

    def group(index: Any, errors: Value, *of_bias: Value) -> list[Value]:
        rows, (*targets, scale) = x.at(index * LANES), _columns(labels.at(index * LANES))
        ahead = labels.at(index * LANES + TILE)
        for offset in range(0, LANES * plan.row, 16):  # the next tile, which is still in the last-level cache
            code.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
            code.lines.append(f"call void @llvm.prefetch.p0({ahead.at(0, offset).address()}, i32 0, i32 2, i32 1)")
        following = []
        for channel, (target, total) in enumerate(zip(targets, of_bias, strict=True)):

            def dots(part: Any, *sums: Value, channel: int = channel, is_last: bool = False) -> list[Value]:
                w, inputs = weights.at(channel, part * LANES).vector(), rows.at(0, part * LANES)
                w = is_weight.select(w, 0) if is_last else w
                return [w.intrinsic("fmuladd", inputs.at(row).vector(), so_far) for row, so_far in enumerate(sums)]

            sums = dots(count - 1, *code.loop(count - 1, dots, [zero] * LANES), is_last=True)
            y = _sums(sums) + weights.at(channel, width).load()
            error, slope = compare(plan.loss, plan.exp_output, y, target, scale)
            deltas.at(channel, index * LANES).store(slope := slope * weight)
            errors = errors + error
            following.append(total + slope)
        return [errors, *following]

    errors, *of_bias = code.loop(TILE // LANES, group, [zero] * (1 + CHANNELS))
    error = plan.error.within(shard)
    error.store(error.load() + errors.total() * weight)
    before = [gradient.at(channel, width).load() for channel in range(CHANNELS)]  # the product may write over them
    product(deltas, x, (CHANNELS, TILE, width), gradient, start=gradient)
    for channel, (so_far, total) in enumerate(zip(before, of_bias, strict=True)):
        gradient.at(channel, width).store(so_far + total.total())
    activation = plan.layers[-2].stage.activation
    product(
        deltas.T,
        weights,
        (TILE, CHANNELS, width),
        lambda cell, y: cell(x).store(_through(activation, cell(x).vector(), y)),
    )


def _sheet(layer: Layer, shared: Value) -> Value:
    return Matrix(shared, offset=layer.start).address()


def add_tile_gradient(
    code: Code, plan: Plan, rows: Value, shared: Value, shard: Value, own: Value, weight: Value
) -> None:
    """Add `weight` times the tile's summed error, and its gradient, to the shard's."""
    hidden, samples = plan.layers[:-1], Matrix(rows, plan.row)
    inputs = [samples, *(layer.outputs.within(own) for layer in hidden)]

    def name(what: str, layer: Layer, x: Matrix) -> str:
        return f"{what} {layer.sheet.name} {x.pitch}"

    for layer, x in zip(hidden, inputs, strict=False):

        def forward(x_at: Value, sheet: Value, y_at: Value, layer: Layer = layer, x: Matrix = x) -> None:
            (block, activation), weights = layer.stage, layer.sheet.weights.within(sheet)
            y, bias = Matrix(y_at, layer.outputs.pitch), weights.at(block.inputs)._replace(pitch=0)
            shape = (TILE, block.inputs, block.outputs)
            product(
                Matrix(x_at, x.pitch), weights, shape, lambda cell, v: cell(y).store(_activated(activation, v)), bias
            )

        code.call(name("forward", layer, x), forward, x, _sheet(layer, shared), layer.outputs.within(own))

    _last_layer(plan, inputs[-1], samples.at(0, hidden[0].stage.block.inputs), shared, shard, own, weight)

    for layer, x in reversed(list(zip(hidden, inputs, strict=False))):

        def backward(
            x_at: Value, sheet: Value, delta_at: Value, gradient_at: Value, layer: Layer = layer, x: Matrix = x
        ) -> None:
            (block, activation), delta = layer.stage, Matrix(delta_at, layer.outputs.pitch)
            x, gradient = Matrix(x_at, x.pitch), Matrix(gradient_at, layer.gradient.pitch)
            product(x.T, delta, (block.inputs + 1, TILE, block.outputs), gradient, start=gradient, ones=True)
            if layer is not hidden[0]:
                weights, shape = layer.sheet.transposed_weights.within(sheet), (TILE, block.outputs, block.inputs)
                product(delta, weights, shape, lambda cell, v: cell(x).store(_through(activation, cell(x).vector(), v)))

        arguments = (x, _sheet(layer, shared), layer.outputs.within(own), layer.gradient.within(shard))
        code.call(name("first backward" if layer is hidden[0] else "backward", layer, x), backward, *arguments)
