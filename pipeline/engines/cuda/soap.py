"""SOAP in Triton, with one program for each layer. Its plain twin is engines/optimizers.py.

Every matrix is padded with zeros to SIDE × SIDE. `layers` has a row for each: its start in the weights, its rows, its
columns, and its start in the bases.
"""

import triton
import triton.language as tl

from pipeline.engines import optimizers

MAX_SIDE = 64
EPSILON, RIDGE = tl.constexpr(optimizers.EPSILON), tl.constexpr(optimizers.RIDGE)


@triton.jit
def _layer(layers: tl.tensor) -> tuple:
    entry = layers + 4 * tl.program_id(0)
    return tl.load(entry), tl.load(entry + 1), tl.load(entry + 2), tl.load(entry + 3)


@triton.jit
def _load(matrix: tl.tensor, rows: tl.tensor, columns: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    i, j = tl.arange(0, SIDE)[:, None], tl.arange(0, SIDE)[None, :]
    return tl.load(matrix + i * columns + j, (i < rows) & (j < columns), other=0.0)


@triton.jit
def _store(matrix: tl.tensor, x: tl.tensor, rows: tl.tensor, columns: tl.tensor, SIDE: tl.constexpr) -> None:
    i, j = tl.arange(0, SIDE)[:, None], tl.arange(0, SIDE)[None, :]
    tl.debug_barrier()  # several threads may hold one cell: all must have read it before one writes
    tl.store(matrix + i * columns + j, x, (i < rows) & (j < columns))


@triton.jit
def _times(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.dot(a, b, input_precision="ieee")  # tf32 would blur the small eigenvalues


@triton.jit
def _blend(state: tl.tensor, x: tl.tensor, KEEP: tl.constexpr, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    old = _load(state, rows, columns, x.shape[0])
    new = old + (1 - KEEP) * (x - old)
    _store(state, new, rows, columns, x.shape[0])
    return new


@triton.jit
def descend(
    layers: tl.tensor,
    current: tl.tensor,
    rates: tl.tensor,
    gradient: tl.tensor,
    weights: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    basis: tl.tensor,
    covariance: tl.tensor,
    SIDE: tl.constexpr,
    BETA1: tl.constexpr,
    BETA2: tl.constexpr,
) -> None:
    start, rows, columns, left_at = _layer(layers)
    right_at, g = left_at + rows * rows, _load(gradient + start, rows, columns, SIDE)
    _blend(covariance + left_at, _times(g, tl.trans(g)), BETA2, rows, rows)
    _blend(covariance + right_at, _times(tl.trans(g), g), BETA2, columns, columns)

    # Into the eigenbasis, through Adam, and back.
    left, right = _load(basis + left_at, rows, rows, SIDE), _load(basis + right_at, columns, columns, SIDE)
    g = _times(_times(tl.trans(left), g), right)
    m, v = _blend(mean + start, g, BETA1, rows, columns), _blend(variance + start, g * g, BETA2, rows, columns)
    direction = _times(_times(left, m / (tl.sqrt_rn(v) + EPSILON)), tl.trans(right))
    moved = _load(weights + start, rows, columns, SIDE) - tl.load(rates + tl.load(current)) * direction
    _store(weights + start, moved, rows, columns, SIDE)


@triton.jit
def _turn_basis(basis: tl.tensor, covariance: tl.tensor, size: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    """One orthogonal iteration, by modified Gram-Schmidt in float64. Returns oldᵀ @ new."""
    index, old = tl.arange(0, SIDE), _load(basis, size, size, SIDE)
    trace = tl.sum(tl.load(covariance + index * (size + 1), index < size, other=0.0).to(tl.float64)) + 1e-30
    y = tl.zeros((SIDE, SIDE), tl.float64)
    for k in range(SIDE):
        inside = index < tl.where(size > k, size, 0)
        column, row = (
            tl.load(covariance + index * size + k, inside, 0.0),
            tl.load(basis + k * size + index, inside, 0.0),
        )
        y += column.to(tl.float64)[:, None] * row.to(tl.float64)[None, :]
    y = y / trace + old.to(tl.float64) * RIDGE

    for j in range(SIDE):
        if j < size:
            unit = tl.sum(tl.where(index[None, :] == j, y, 0.0), axis=1)
            unit = (unit / tl.sqrt(tl.sum(unit * unit)))[:, None]
            overlaps = tl.where(index > j, tl.sum(unit * y, axis=0), 0.0)
            y = tl.where(index[None, :] == j, unit, y - unit * overlaps[None, :])
    new = y.to(tl.float32)
    _store(basis, new, size, size, SIDE)
    return _times(tl.trans(old), new)


@triton.jit
def refresh_if_due(
    layers: tl.tensor,
    current: tl.tensor,
    steps_done: tl.tensor,  # int64 [1]: before the batches that `current` counts
    mean: tl.tensor,
    variance: tl.tensor,
    basis: tl.tensor,
    covariance: tl.tensor,
    SIDE: tl.constexpr,
    INTERVAL: tl.constexpr,
) -> None:
    """It is in every step's graph and mostly returns at once, so the host never stops the stream for it."""
    if (tl.load(steps_done) + tl.load(current) + 1) % INTERVAL == 0:
        start, rows, columns, left_at = _layer(layers)
        left = tl.trans(_turn_basis(basis + left_at, covariance + left_at, rows, SIDE))
        right = _turn_basis(basis + left_at + rows * rows, covariance + left_at + rows * rows, columns, SIDE)
        m, v = _load(mean + start, rows, columns, SIDE), _load(variance + start, rows, columns, SIDE)
        _store(mean + start, _times(_times(left, m), right), rows, columns, SIDE)
        _store(variance + start, _times(_times(left * left, v), right * right), rows, columns, SIDE)
