"""The fused step in Triton. Its plain twins are model/graph.py, engines/losses.py and engines/optimizers.py.

Tiles are [samples, units]. `tl.dot` needs powers of two from 16, so units are padded with zeros as they are loaded.
"""

import triton
import triton.language as tl

from pipeline.engines import losses, optimizers
from pipeline.model import encoding, graph, layout

CHANNELS = tl.constexpr(layout.CHANNELS)
PADDED_CHANNELS = tl.constexpr(16)
FLOOR, EPSILON = tl.constexpr(losses.FLOOR), tl.constexpr(optimizers.EPSILON)
EXP_SHIFT, EXP_MAX = tl.constexpr(encoding.EXP_SHIFT), tl.constexpr(encoding.EXP_MAX)
SMELU_WIDTH = tl.constexpr(graph.SMELU_WIDTH)
GUARD_LEVEL, GUARD_SLOPE, TINY = map(tl.constexpr, (losses.GUARD_LEVEL, losses.GUARD_SLOPE, losses.TINY))
# tf32 lacks the low 13 bits of a float32.
TF32_HALF, TF32_MASK = tl.constexpr(0x1000), tl.constexpr(-0x2000)


@triton.jit
def _to_tf32(x: tl.tensor) -> tl.tensor:
    """The nearest tf32. Tensor cores would just drop the low bits, which biases every product towards zero."""
    bits = (x.to(tl.int32, bitcast=True) + TF32_HALF) & TF32_MASK  # the mask makes the interpreter agree with a card
    return tl.where(x == x, bits.to(tl.float32, bitcast=True), x)  # CUDA's NaN, 0x7FFFFFFF, would carry over to -0


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    if PRECISION == "tf32":
        a, b = _to_tf32(a), _to_tf32(b)
    return tl.dot(a, b, input_precision=PRECISION)


@triton.jit
def _cells(INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple:
    """The offsets of a layer's weights [ROWS, COLUMNS] and of its bias, each with its mask."""
    row, column = tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    in_matrix = (row[:, None] < INPUTS) & (column[None, :] < OUTPUTS)
    return row[:, None] * OUTPUTS + column[None, :], in_matrix, INPUTS * OUTPUTS + column, column < OUTPUTS


@triton.jit
def _forward(
    x: tl.tensor,
    layer: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    matrix, in_matrix, bias, in_bias = _cells(INPUTS, OUTPUTS, x.shape[1], COLUMNS)
    y = _dot(x, tl.load(layer + matrix, in_matrix, other=0.0), PRECISION)
    return y + tl.load(layer + bias, in_bias, other=0.0)[None, :]


@triton.jit
def _relu(y: tl.tensor) -> tl.tensor:
    return tl.where(y <= 0, 0.0, y)  # a NaN passes


@triton.jit
def _activate(y: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION == "smelu":
        rise = _relu(y + SMELU_WIDTH)
        x = tl.where(y > SMELU_WIDTH, y, rise * rise * (0.25 / SMELU_WIDTH))
    else:
        x = _relu(y)
    return x


@triton.jit
def _add_gradient(
    x: tl.tensor,
    delta: tl.tensor,
    gradient: tl.tensor,
    adds: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program's first tile writes its partial gradient, and the others add to it."""
    matrix, in_matrix, bias, in_bias = _cells(INPUTS, OUTPUTS, x.shape[1], delta.shape[1])
    of_matrix = _dot(tl.trans(x), delta, PRECISION)
    of_matrix += tl.load(gradient + matrix, in_matrix & adds, other=0.0)
    of_bias = tl.sum(delta, axis=0) + tl.load(gradient + bias, in_bias & adds, other=0.0)
    tl.debug_barrier()  # several threads may hold one cell: all must have read it before one writes
    tl.store(gradient + matrix, of_matrix, in_matrix)
    tl.store(gradient + bias, of_bias, in_bias)


@triton.jit
def _backward(
    x: tl.tensor,
    delta: tl.tensor,
    layer: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """The derivative by what went into the activation that gave x."""
    matrix, in_matrix, _, _ = _cells(INPUTS, OUTPUTS, x.shape[1], delta.shape[1])
    through = _dot(delta, tl.trans(tl.load(layer + matrix, in_matrix, other=0.0)), PRECISION)
    if ACTIVATION == "smelu":
        through *= tl.sqrt(tl.minimum(x * (1.0 / SMELU_WIDTH), 1.0))
    return tl.where(x <= 0, 0.0, through)


@triton.jit
def _sign(x: tl.tensor) -> tl.tensor:
    return tl.where(x > 0, 1.0, tl.where(x < 0, -1.0, 0.0))


@triton.jit
def _error_and_slope(p: tl.tensor, t: tl.tensor, LOSS: tl.constexpr) -> tuple:
    difference = p - t
    if LOSS == "log_l1":
        ratio = tl.log((_relu(p) + FLOOR) / (t + FLOOR)) + (p - _relu(p)) / FLOOR
        error, slope = tl.abs(ratio), _sign(ratio) / (_relu(p) + FLOOR)
    elif LOSS == "relative_l2":
        relative = difference / (p * p + FLOOR)
        error, slope = difference * relative, 2 * relative
    elif LOSS == "guarded_relative_l2":
        relative = difference / (p * p + FLOOR)
        by_log = tl.maximum(2 * relative * tl.maximum(p, tl.minimum(t, GUARD_LEVEL)), -GUARD_SLOPE)
        error, slope = difference * relative, by_log / (p + TINY)
    elif LOSS == "mse":
        error, slope = difference * difference, 2 * difference
    elif LOSS == "l1":
        error, slope = tl.abs(difference), _sign(difference)
    else:
        tl.static_assert(LOSS == "smooth_l1")
        is_small = tl.abs(difference) < 1
        error = tl.where(is_small, 0.5 * difference * difference, tl.abs(difference) - 0.5)
        slope = tl.where(is_small, difference, _sign(difference))
    return error, slope


@triton.jit
def partial_gradients(
    address: tl.tensor,  # int64 [1]: of the batches, in Dr.Jit's buffer
    cursor: tl.tensor,  # int64 [1]: this step's index in them
    current: tl.tensor,  # int64 [1], written: a copy of the cursor for `reduce_and_descend`, which advances it
    weights: tl.tensor,  # [PARAMETERS]
    partials: tl.tensor,  # [programs, PARAMETERS + 1], written: each program's share of the gradient and the loss
    BATCH: tl.constexpr,
    ROW: tl.constexpr,
    INPUTS: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    SECOND: tl.constexpr,  # where the layers start in the weights, by the graph's blocks
    HIDDEN_SIZE: tl.constexpr,
    LAST: tl.constexpr,
    PARAMETERS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    PADDED_INPUTS: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    TILES_PER_PROGRAM: tl.constexpr,
    LOSS: tl.constexpr,
    EXP_OUTPUT: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Forward, loss and backward. A tile's activations never leave the chip."""
    program, step = tl.program_id(0), tl.load(cursor)
    tl.store(current, step, mask=program == 0)
    rows = tl.load(address).to(tl.pointer_type(tl.float32)) + step * (BATCH * ROW)
    gradient = partials + program * (PARAMETERS + 1)
    feature, channel = tl.arange(0, PADDED_INPUTS)[None, :], tl.arange(0, PADDED_CHANNELS)[None, :]
    errors = tl.zeros((TILE,), tl.float32)

    for tile in range(TILES_PER_PROGRAM):
        sample = ((program * TILES_PER_PROGRAM + tile) * TILE + tl.arange(0, TILE))[:, None]
        row, in_batch, adds = rows + sample * ROW, sample < BATCH, tl.full((1,), tile, tl.int32) > 0
        inputs = tl.load(row + feature, in_batch & (feature < INPUTS), other=0.0)

        hidden = (_activate(_forward(inputs, weights, INPUTS, WIDTH, PADDED_WIDTH, PRECISION), ACTIVATION),)
        for i in tl.static_range(DEPTH - 1):
            layer = weights + SECOND + i * HIDDEN_SIZE
            x = _activate(_forward(hidden[i], layer, WIDTH, WIDTH, PADDED_WIDTH, PRECISION), ACTIVATION)
            hidden = hidden + (x,)  # type: ignore[assignment]  # noqa: RUF005
        y = _forward(hidden[DEPTH - 1], weights + LAST, WIDTH, CHANNELS, PADDED_CHANNELS, PRECISION)

        # Padding has no scale and no target, so it adds nothing.
        is_real = in_batch & (channel < CHANNELS)
        scale = tl.where(is_real, tl.load(row + INPUTS + CHANNELS, in_batch, other=0.0), 0.0)
        if EXP_OUTPUT:
            is_capped = y + EXP_SHIFT > EXP_MAX
            p = tl.exp(tl.where(is_capped, EXP_MAX, y + EXP_SHIFT)) * scale
            p_by_y = tl.where(is_capped, 0.0, p)
        else:
            p, p_by_y = y * scale, scale
        error, slope = _error_and_slope(p, tl.load(row + INPUTS + channel, is_real, other=0.0), LOSS)
        errors += tl.sum(error, axis=1)
        at_output = slope * p_by_y * (1.0 / (CHANNELS * BATCH))

        _add_gradient(hidden[DEPTH - 1], at_output, gradient + LAST, adds, WIDTH, CHANNELS, PRECISION)
        delta = _backward(hidden[DEPTH - 1], at_output, weights + LAST, WIDTH, CHANNELS, ACTIVATION, PRECISION)
        for i in tl.static_range(DEPTH - 2, -1, -1):
            _add_gradient(hidden[i], delta, gradient + SECOND + i * HIDDEN_SIZE, adds, WIDTH, WIDTH, PRECISION)
            delta = _backward(hidden[i], delta, weights + SECOND + i * HIDDEN_SIZE, WIDTH, WIDTH, ACTIVATION, PRECISION)
        _add_gradient(inputs, delta, gradient, adds, INPUTS, WIDTH, PRECISION)
        tl.debug_barrier()  # the next tile reads what this one wrote

    tl.store(gradient + PARAMETERS, tl.sum(errors) * (1.0 / (CHANNELS * BATCH)))


@triton.jit
def reduce_and_descend(
    current: tl.tensor,
    cursor: tl.tensor,  # written: current + 1
    partials: tl.tensor,
    rates: tl.tensor,  # [steps]
    step_losses: tl.tensor,  # [steps], written
    gradient: tl.tensor,  # [PARAMETERS], written
    weights: tl.tensor,  # [PARAMETERS], updated if ADAM, as are the two moments
    mean: tl.tensor,
    variance: tl.tensor,
    PARAMETERS: tl.constexpr,
    PROGRAMS: tl.constexpr,
    BLOCK: tl.constexpr,
    ADAM: tl.constexpr,
    BETA1: tl.constexpr,
    BETA2: tl.constexpr,
) -> None:
    """Sum the partial gradients in a fixed order, with no atomics, so that a run repeats bit for bit."""
    step = tl.load(current)
    tl.store(cursor, step + 1, mask=tl.program_id(0) == 0)
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_weight = index < PARAMETERS
    m, v, w = (
        tl.load(mean + index, is_weight, 0.0),
        tl.load(variance + index, is_weight, 0.0),
        tl.load(weights + index, is_weight, 0.0),
    )

    sums = tl.zeros((BLOCK, BLOCK), tl.float32)
    for first in range(0, PROGRAMS, BLOCK):
        program = first + tl.arange(0, BLOCK)[:, None]
        present = (program < PROGRAMS) & (index[None, :] <= PARAMETERS)
        sums += tl.load(partials + program * (PARAMETERS + 1) + index[None, :], present, other=0.0)
    total = tl.sum(sums, axis=0)
    tl.store(step_losses + step + index - PARAMETERS, total, mask=index == PARAMETERS)
    tl.store(gradient + index, total, is_weight)

    if ADAM:
        m += (1 - BETA1) * (total - m)
        v += (1 - BETA2) * (total * total - v)
        tl.debug_barrier()
        tl.store(mean + index, m, is_weight)
        tl.store(variance + index, v, is_weight)
        tl.store(weights + index, w - tl.load(rates + step) * m / (tl.sqrt_rn(v) + EPSILON), is_weight)
