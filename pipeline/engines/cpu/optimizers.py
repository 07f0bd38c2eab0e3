"""Adam and SOAP for one layer. A sheet is a scratch matrix whose rows have room for whole strips."""

from typing import Any

import numpy as np
from numpy import float32 as f32

from pipeline.engines import optimizers
from pipeline.engines.cpu.intrinsics import matrix_at, native
from pipeline.engines.cpu.matmul import PLAIN, multiply
from pipeline.engines.cpu.plan import Recipe, Scratch, Shared

EPSILON, RIDGE = f32(optimizers.EPSILON), optimizers.RIDGE
Layer = Any  # a record of plan.LAYER


@native(forceinline=True)
def _sheet(scratch: Scratch, index: int, rows: int) -> np.ndarray:
    return matrix_at(scratch.sheets, index * scratch.side**2, rows, scratch.side)


@native()
def _copy(out: np.ndarray, source: np.ndarray, rows: int, columns: int) -> None:
    for i in range(rows):
        for j in range(columns):
            out[i, j] = source[i, j]


@native()
def _blend(state: np.ndarray, sheet: np.ndarray, keep: f32, take: f32) -> None:
    """state = keep·state + take·sheet."""
    for i in range(state.shape[0]):
        for j in range(state.shape[1]):
            state[i, j] = keep * state[i, j] + take * sheet[i, j]


@native()
def _product(out: np.ndarray, a: np.ndarray, b: np.ndarray, columns: int) -> None:
    multiply(out, a, b, columns, np.int64(PLAIN), out)


@native()
def _sum_shards(out: np.ndarray, layer: Layer, shared: Shared) -> None:
    """In a fixed order, so that a run repeats bit for bit."""
    shards, size = len(shared.shard_losses), layer.gradient_rows * layer.gradient_columns
    total = matrix_at(shared.gradients, layer.gradient, 1, size)
    for shard in range(1, shards):
        part = matrix_at(shared.gradients, shard * (len(shared.gradients) // shards) + layer.gradient, 1, size)
        _blend(total, part, f32(1), f32(1))
    _copy(
        out, matrix_at(shared.gradients, layer.gradient, layer.rows, layer.gradient_columns), layer.rows, layer.columns
    )


@native()
def _adam_direction(recipe: Recipe, mean: np.ndarray, variance: np.ndarray, sheet: np.ndarray) -> None:
    """Fold the gradient in `sheet` into the moments, and replace it by the direction."""
    take1, take2 = f32(1 - recipe.beta1), f32(1 - recipe.beta2)
    for i in range(mean.shape[0]):
        for j in range(mean.shape[1]):
            gradient = sheet[i, j]
            m = mean[i, j] + take1 * (gradient - mean[i, j])
            v = variance[i, j] + take2 * (gradient * gradient - variance[i, j])
            mean[i, j], variance[i, j], sheet[i, j] = m, v, m / (np.sqrt(v) + EPSILON)


@native(forceinline=True)
def _squares(flat: np.ndarray, layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = layer.rows, layer.columns
    return matrix_at(flat, layer.squares, rows, rows), matrix_at(flat, layer.squares + rows * rows, columns, columns)


@native()
def descend(recipe: Recipe, layer: Layer, shared: Shared, rate: f32, scratch: Scratch) -> None:
    rows, columns = layer.rows, layer.columns
    mean = matrix_at(shared.mean, layer.weights, rows, columns)
    variance = matrix_at(shared.variance, layer.weights, rows, columns)
    g, work, operand = _sheet(scratch, 0, rows), _sheet(scratch, 1, rows), _sheet(scratch, 2, rows)
    _sum_shards(g, layer, shared)

    if recipe.soap:
        left, right = _squares(shared.basis, layer)
        row_covariance, column_covariance = _squares(shared.covariance, layer)
        tight = matrix_at(scratch.sheets, 3 * scratch.side**2, rows, columns)  # a left factor has no padding

        _copy(tight, g, rows, columns)
        _copy(operand, tight.T, columns, rows)
        _product(work, tight, operand, rows)
        _blend(row_covariance, work, f32(recipe.beta2), f32(1 - recipe.beta2))
        _product(work, tight.T, g, columns)
        _blend(column_covariance, work, f32(recipe.beta2), f32(1 - recipe.beta2))

        # Into the eigenbasis, through Adam, and back.
        _copy(operand, right, columns, columns)
        _product(work, tight, operand, columns)
        _product(g, left.T, work, columns)
        _adam_direction(recipe, mean, variance, g)
        _copy(tight, g, rows, columns)
        _copy(operand, right.T, columns, columns)
        _product(work, tight, operand, columns)
        _product(g, left, work, columns)
    else:
        _adam_direction(recipe, mean, variance, g)
    _blend(matrix_at(shared.weights, layer.weights, rows, columns), g, f32(1), -rate)


@native(fastmath={"contract", "reassoc"})
def _dot(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    total = 0.0
    for k in range(a.shape[1]):
        total += a[np.uintp(i), k] * b[np.uintp(j), k]
    return total


@native()
def _turn_basis(basis: np.ndarray, covariance: np.ndarray, turn: np.ndarray, scratch: Scratch) -> None:
    """One orthogonal iteration, by Gram-Schmidt in float64. The sheet `turn` gets oldᵀ @ new."""
    size = len(basis)
    old, new = matrix_at(scratch.precise, 0, size, size), matrix_at(scratch.precise, size * size, size, size)
    _copy(old, basis.T, size, size)
    trace = 1e-30
    for i in range(size):
        trace += covariance[i, i]

    for i in range(size):
        for k in range(size):
            new[i, k] = _dot(covariance, k, old, i) / trace + RIDGE * old[i, k]
        for j in range(i):
            overlap = _dot(new, i, new, j)
            for k in range(size):
                new[i, k] -= overlap * new[j, k]
        scale = 1 / np.sqrt(_dot(new, i, new, i))
        for k in range(size):
            new[i, k] *= scale
            basis[k, i] = new[i, k]
        for j in range(size):
            turn[j, i] = _dot(old, j, new, i)


@native()
def refresh_basis(layer: Layer, shared: Shared, scratch: Scratch) -> None:
    rows, columns = layer.rows, layer.columns
    left, right = _squares(shared.basis, layer)
    row_covariance, column_covariance = _squares(shared.covariance, layer)
    left_turn, right_turn = matrix_at(scratch.sheets, 0, rows, rows), _sheet(scratch, 1, columns)
    _turn_basis(left, row_covariance, left_turn, scratch)
    _turn_basis(right, column_covariance, right_turn, scratch)

    # The mean turns like the gradient, and the variance with the squares of the turns.
    work, turned = _sheet(scratch, 2, rows), _sheet(scratch, 3, rows)
    for flat in (shared.mean, shared.variance):
        moment = matrix_at(flat, layer.weights, rows, columns)
        _product(work, moment, right_turn, columns)
        _product(turned, left_turn.T, work, columns)
        _copy(moment, turned, rows, columns)
        for turn in (left_turn, right_turn):
            for i in range(len(turn)):
                for j in range(len(turn)):
                    turn[i, j] *= turn[i, j]
