"""Forward and backward through the MLP, for one tile of samples. Samples run along the rows of every tile."""

import numpy as np

from pipeline.engines.cpu.intrinsics import STRIP, matrix_at, native
from pipeline.engines.cpu.losses import compare
from pipeline.engines.cpu.matmul import GATED, PLAIN, RELU, add_outer_products, multiply
from pipeline.engines.cpu.plan import RECTIFIED, ROW_PADDING, SMOOTH, Recipe, Scratch
from pipeline.model import graph
from pipeline.model.layout import CHANNELS

SMELU_WIDTH, ZERO, ONE = np.float32(graph.SMELU_WIDTH), np.float32(0), np.float32(1)


@native()
def _transpose_into(tile: np.ndarray, samples: np.ndarray, first: int, columns: int) -> None:
    """tile[:, :columns] = samples[:, first:].T, with zeros after the last sample: those add nothing to the loss."""
    for row in range(len(tile)):
        source = np.uintp(first + row)
        for i in range(len(samples)):
            tile[row, i] = samples[i, source]
        for i in range(len(samples), columns):
            tile[row, i] = 0


@native()
def _smelu(tile: np.ndarray, columns: int) -> None:
    for row in range(len(tile)):
        for i in range(columns):
            y = tile[row, i]
            rise = ZERO if y <= -SMELU_WIDTH else y + SMELU_WIDTH
            tile[row, i] = y if y > SMELU_WIDTH else rise * rise * (np.float32(0.25) / SMELU_WIDTH)


@native()
def _times_smelu_slope(delta: np.ndarray, outputs: np.ndarray, rows: int, columns: int) -> None:
    for row in range(rows):
        for i in range(columns):
            delta[row, i] *= np.sqrt(min(outputs[row, i] * (ONE / SMELU_WIDTH), ONE))


@native()
def add_tile_gradient(
    recipe: Recipe,
    layers: np.ndarray,
    weights: np.ndarray,
    samples: np.ndarray,
    weight: np.float32,
    gradient: np.ndarray,
    scratch: Scratch,
) -> float:
    """Add `weight` times the gradient of the samples' summed error to `gradient`, and return that sum."""
    columns, stride = -(-len(samples) // STRIP) * STRIP, recipe.tile + ROW_PADDING
    depth, features = len(layers) - 1, layers[0].rows - 1
    labels = matrix_at(scratch.labels, 0, CHANNELS + 1, stride)
    x = matrix_at(scratch.activations, 0, features, stride)
    _transpose_into(x, samples, 0, columns)
    _transpose_into(labels, samples, features, columns)

    # Forward, keeping every layer's inputs.
    for index in range(depth):
        layer = layers[index]
        y = matrix_at(scratch.activations, layers[index + 1].activations, layer.columns, stride)
        matrix = matrix_at(weights, layer.weights, layer.rows, layer.columns)
        multiply(y, matrix.T, x, columns, RELU if layer.activation == RECTIFIED else PLAIN, y)
        if layer.activation == SMOOTH:
            _smelu(y, columns)
        x = y

    delta = matrix_at(scratch.deltas, 0, scratch.side, stride)
    spare = matrix_at(scratch.deltas, delta.size, scratch.side, stride)
    error = compare(recipe.loss, recipe.exp_output, x, labels, delta, columns, weight)

    # Backward. A ReLU passed its input on where its output is positive.
    for index in range(depth - 1, -1, -1):
        layer = layers[index]
        x = matrix_at(scratch.activations, layer.activations, layer.rows, stride)
        add_outer_products(
            matrix_at(gradient, layer.gradient, layer.gradient_rows, layer.gradient_columns), x, delta, columns
        )
        if index > 0:
            before, matrix = layers[index - 1], matrix_at(weights, layer.weights, layer.rows - 1, layer.columns)
            multiply(spare, matrix, delta, columns, GATED if before.activation == RECTIFIED else PLAIN, x)
            if before.activation == SMOOTH:
                _times_smelu_slope(spare, x, before.columns, columns)
            delta, spare = spare, delta
    return error
