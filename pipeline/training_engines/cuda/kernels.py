"""The forward and the backward pass in Triton. They compute what model/graph.py and autograd do.

A *tile* is the samples that go through all layers together. Its values are blocks [TILE, units], which never leave the
chip. A layer's *delta* is the derivative of the loss by its pre-activations. `tl.dot` needs sides that are powers of
two, from 16 up, so the units are padded with zeros as they are loaded.

An argument such as `layer` or `gradient` is a pointer to a matrix [INPUTS + 1, OUTPUTS] whose last row is the bias.
Arguments in capitals are constants, for which the kernel is compiled.

For tf32, the operands are rounded, since the hardware's truncation would shrink every product.
"""

import triton
import triton.language as tl

from pipeline.model import graph, layout
from pipeline.model import output as output_activation
from pipeline.training_engines.cuda.losses import error_and_slope, relu

# A Triton kernel can read a global only if it is a `constexpr`.
CHANNELS = tl.constexpr(layout.CHANNELS)
PADDED_CHANNELS = tl.constexpr(16)
EXP_SHIFT = tl.constexpr(output_activation.EXP_SHIFT)
EXP_MAX = tl.constexpr(output_activation.EXP_MAX)
SMELU_WIDTH = tl.constexpr(graph.SMELU_WIDTH)

# tf32, the format of tensor cores, is a float32 without its low 13 bits. Adding half of their range rounds.
TF32_HALF = tl.constexpr(0x1000)
TF32_MASK = tl.constexpr(-0x2000)


@triton.jit
def _round_to_tf32(x: tl.tensor) -> tl.tensor:
    """Return the nearest tf32. Tensor cores would just drop the low bits, which biases every product towards zero."""
    bits = (x.to(tl.int32, bitcast=True) + TF32_HALF) & TF32_MASK  # The mask makes the interpreter agree with a card.
    is_number = x == x  # In CUDA's NaN, 0x7FFFFFFF, the addition would carry over to -0.
    return tl.where(is_number, bits.to(tl.float32, bitcast=True), x)


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    if PRECISION == "tf32":
        a = _round_to_tf32(a)
        b = _round_to_tf32(b)
    return tl.dot(a, b, input_precision=PRECISION)


@triton.jit
def _weight_offsets(INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple:
    """Return the offsets [ROWS, COLUMNS] of a layer's padded weights, and the mask of those that exist."""
    row = tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    return row * OUTPUTS + column, (row < INPUTS) & (column < OUTPUTS)


@triton.jit
def _bias_offsets(INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, COLUMNS: tl.constexpr) -> tuple:
    """Return the offsets [COLUMNS] of a layer's padded bias, and the mask of those that exist."""
    column = tl.arange(0, COLUMNS)
    return INPUTS * OUTPUTS + column, column < OUTPUTS


@triton.jit
def _linear(
    x: tl.tensor,
    layer: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PADDED_OUTPUTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Return a layer's pre-activations [TILE, PADDED_OUTPUTS], given its inputs x [TILE, padded inputs]."""
    weight_offsets, is_weight = _weight_offsets(INPUTS, OUTPUTS, x.shape[1], PADDED_OUTPUTS)
    bias_offsets, is_bias = _bias_offsets(INPUTS, OUTPUTS, PADDED_OUTPUTS)
    y = _dot(x, tl.load(layer + weight_offsets, is_weight, other=0.0), PRECISION)
    return y + tl.load(layer + bias_offsets, is_bias, other=0.0)[None, :]


@triton.jit
def _activate(y: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    """Apply a hidden layer's activation. SmeLU is 0 below -w, y above w, and (y + w)² / 4w between them."""
    if ACTIVATION == "smelu":
        rise = relu(y + SMELU_WIDTH)
        x = tl.where(y > SMELU_WIDTH, y, rise * rise * (0.25 / SMELU_WIDTH))
    else:
        x = relu(y)
    return x


@triton.jit
def _activate_output(y: tl.tensor, scale: tl.tensor, EXP_OUTPUT: tl.constexpr) -> tuple:
    """Return the prediction and its derivative by y. This is the twin of `model.output.activate`."""
    if EXP_OUTPUT:
        exponent = y + EXP_SHIFT
        is_capped = exponent > EXP_MAX
        prediction = tl.exp(tl.where(is_capped, EXP_MAX, exponent)) * scale
        slope = tl.where(is_capped, 0.0, prediction)
    else:
        prediction = y * scale
        slope = scale
    return prediction, slope


@triton.jit
def _add_gradient(
    x: tl.tensor,
    delta: tl.tensor,
    gradient: tl.tensor,
    accumulates: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Add xᵀ @ delta to a layer's partial gradient. Unless it `accumulates`, what was there counts as zero."""
    weight_offsets, is_weight = _weight_offsets(INPUTS, OUTPUTS, x.shape[1], delta.shape[1])
    bias_offsets, is_bias = _bias_offsets(INPUTS, OUTPUTS, delta.shape[1])
    of_weights = _dot(tl.trans(x), delta, PRECISION)
    of_weights += tl.load(gradient + weight_offsets, is_weight & accumulates, other=0.0)
    of_bias = tl.sum(delta, axis=0)
    of_bias += tl.load(gradient + bias_offsets, is_bias & accumulates, other=0.0)
    tl.debug_barrier()  # Several threads may hold one element. All must have read it before one writes.
    tl.store(gradient + weight_offsets, of_weights, is_weight)
    tl.store(gradient + bias_offsets, of_bias, is_bias)


@triton.jit
def _previous_delta(
    x: tl.tensor,
    delta: tl.tensor,
    layer: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Given a layer's inputs x and its delta, return the delta of the layer before, whose activation gave x."""
    weight_offsets, is_weight = _weight_offsets(INPUTS, OUTPUTS, x.shape[1], delta.shape[1])
    weights = tl.load(layer + weight_offsets, is_weight, other=0.0)
    by_x = _dot(delta, tl.trans(weights), PRECISION)

    # An activation's slope follows from its output. That of SmeLU's parabola is sqrt(x / w).
    if ACTIVATION == "smelu":
        by_x *= tl.sqrt(tl.minimum(x * (1.0 / SMELU_WIDTH), 1.0))
    return tl.where(x <= 0, 0.0, by_x)


@triton.jit
def partial_gradients(
    address: tl.tensor,  # int64 [1]: of the batches [steps, BATCH, ROW], in Dr.Jit's buffer
    cursor: tl.tensor,  # int64 [1]: this step's index among them
    current: tl.tensor,  # int64 [1], written: a copy of the cursor for `reduce_and_descend`, which advances it
    weights: tl.tensor,  # [PARAMETERS]
    partials: tl.tensor,  # [programs, PARAMETERS + 1], written: each program's part of the gradient, then of the loss
    BATCH: tl.constexpr,
    ROW: tl.constexpr,  # the floats of one sample: its inputs, its target's RGB, its scale, its kind, and padding
    INPUTS: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,  # the number of hidden layers
    SECOND: tl.constexpr,  # where the second layer starts in the weights
    HIDDEN_SIZE: tl.constexpr,  # the weights and biases of each hidden layer after the first
    LAST: tl.constexpr,  # where the output layer starts
    PARAMETERS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    PADDED_INPUTS: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    TILES_PER_PROGRAM: tl.constexpr,
    LOSS: tl.constexpr,
    EXP_OUTPUT: tl.constexpr,
    PRECISION: tl.constexpr,  # "ieee" or "tf32"
) -> None:
    """Take this program's tiles forward and backward through the MLP, and sum their losses and gradients."""
    program = tl.program_id(0)
    step = tl.load(cursor)
    tl.store(current, step, mask=program == 0)

    batch = tl.load(address).to(tl.pointer_type(tl.float32)) + step * (BATCH * ROW)
    gradient = partials + program * (PARAMETERS + 1)
    feature = tl.arange(0, PADDED_INPUTS)[None, :]
    channel = tl.arange(0, PADDED_CHANNELS)[None, :]
    error_weight: tl.constexpr = 1.0 / (CHANNELS * BATCH)  # The loss is a mean over the batch's samples and channels.
    errors = tl.zeros((TILE,), tl.float32)

    for tile in range(TILES_PER_PROGRAM):
        sample = ((program * TILES_PER_PROGRAM + tile) * TILE + tl.arange(0, TILE))[:, None]
        row = batch + sample * ROW
        in_batch = sample < BATCH
        accumulates = tl.full((1,), tile, tl.int32) > 0  # The first tile writes over the last step's gradient.
        inputs = tl.load(row + feature, in_batch & (feature < INPUTS), other=0.0)

        # Go forward, and keep each hidden layer's outputs for the way back. Triton has tuples, but no lists.
        y = _linear(inputs, weights, INPUTS, WIDTH, PADDED_WIDTH, PRECISION)
        hidden = (_activate(y, ACTIVATION),)
        for i in tl.static_range(DEPTH - 1):
            y = _linear(hidden[i], weights + SECOND + i * HIDDEN_SIZE, WIDTH, WIDTH, PADDED_WIDTH, PRECISION)
            hidden = hidden + (_activate(y, ACTIVATION),)  # type: ignore[assignment]  # noqa: RUF005
        outputs = _linear(hidden[DEPTH - 1], weights + LAST, WIDTH, CHANNELS, PADDED_CHANNELS, PRECISION)

        # Compare with the targets. Padding gets zero for its scale and its target, so it adds nothing.
        is_real = in_batch & (channel < CHANNELS)
        scale = tl.where(is_real, tl.load(row + INPUTS + CHANNELS, in_batch, other=0.0), 0.0)
        prediction, prediction_slope = _activate_output(outputs, scale, EXP_OUTPUT)
        target = tl.load(row + INPUTS + channel, is_real, other=0.0)
        kind = tl.where(is_real, tl.load(row + INPUTS + CHANNELS + 1, in_batch, other=0.0), 0.0)
        error, error_slope = error_and_slope(prediction, target, kind, LOSS)
        errors += tl.sum(error, axis=1)
        output_delta = error_slope * prediction_slope * error_weight

        # Go backward: the output layer, the hidden layers after the first, and the first.
        _add_gradient(hidden[DEPTH - 1], output_delta, gradient + LAST, accumulates, WIDTH, CHANNELS, PRECISION)
        delta = _previous_delta(hidden[DEPTH - 1], output_delta, weights + LAST, WIDTH, CHANNELS, ACTIVATION, PRECISION)
        for i in tl.static_range(DEPTH - 2, -1, -1):
            _add_gradient(hidden[i], delta, gradient + SECOND + i * HIDDEN_SIZE, accumulates, WIDTH, WIDTH, PRECISION)
            layer = weights + SECOND + i * HIDDEN_SIZE
            delta = _previous_delta(hidden[i], delta, layer, WIDTH, WIDTH, ACTIVATION, PRECISION)
        _add_gradient(inputs, delta, gradient, accumulates, INPUTS, WIDTH, PRECISION)
        tl.debug_barrier()  # The next tile reads what this one wrote.

    tl.store(gradient + PARAMETERS, tl.sum(errors) * error_weight)
