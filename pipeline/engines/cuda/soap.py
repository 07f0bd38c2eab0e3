"""SOAP in Triton, with one program for each layer. Its plain twin, which explains it, is engines/optimizers.py.

Every matrix is padded with zeros to [SIDE, SIDE] as it is loaded. The tensors are the training state's flat ones.
In `basis` and `covariance`, a layer has its left matrix [rows, rows], followed by its right one [columns, columns].
"""

import triton
import triton.language as tl

from pipeline.engines import optimizers

MAX_SIDE = 64

# A Triton kernel can read a global only if it is a `constexpr`.
EPSILON = tl.constexpr(optimizers.EPSILON)
RIDGE = tl.constexpr(optimizers.RIDGE)
MIN_TRACE = tl.constexpr(optimizers.MIN_TRACE)


@triton.jit
def _find_layer(layers: tl.tensor) -> tuple:
    """Read this program's row of the table `layers`, int64 [layers, 4]."""
    entry = layers + 4 * tl.program_id(0)
    start = tl.load(entry)  # in the weights, the gradient and Adam's moments
    rows = tl.load(entry + 1)
    columns = tl.load(entry + 2)
    left_start = tl.load(entry + 3)  # in the bases and the covariances
    return start, rows, columns, left_start


@triton.jit
def _load(matrix: tl.tensor, rows: tl.tensor, columns: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    i = tl.arange(0, SIDE)[:, None]
    j = tl.arange(0, SIDE)[None, :]
    return tl.load(matrix + i * columns + j, (i < rows) & (j < columns), other=0.0)


@triton.jit
def _store(matrix: tl.tensor, x: tl.tensor, rows: tl.tensor, columns: tl.tensor, SIDE: tl.constexpr) -> None:
    i = tl.arange(0, SIDE)[:, None]
    j = tl.arange(0, SIDE)[None, :]
    tl.debug_barrier()  # Several threads may hold one element. All must have read it before one writes.
    tl.store(matrix + i * columns + j, x, (i < rows) & (j < columns))


@triton.jit
def _matmul(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.dot(a, b, input_precision="ieee")  # tf32 would blur the small eigenvalues.


@triton.jit
def _update_average(
    average: tl.tensor, x: tl.tensor, BETA: tl.constexpr, rows: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    """Move a running average towards x by the fraction 1 - BETA, and return the new average."""
    old = _load(average, rows, columns, x.shape[0])
    new = old + (1 - BETA) * (x - old)
    _store(average, new, rows, columns, x.shape[0])
    return new


@triton.jit
def descend(
    layers: tl.tensor,  # See `_find_layer`.
    current: tl.tensor,  # int64 [1]: this step's index in `rates`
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
    """Take one step of SOAP, which updates the weights, Adam's moments and the covariances."""
    start, rows, columns, left_start = _find_layer(layers)
    right_start = left_start + rows * rows

    # Fold the gradient into the covariances of its rows and of its columns.
    layer_gradient = _load(gradient + start, rows, columns, SIDE)
    _update_average(covariance + left_start, _matmul(layer_gradient, tl.trans(layer_gradient)), BETA2, rows, rows)
    _update_average(
        covariance + right_start, _matmul(tl.trans(layer_gradient), layer_gradient), BETA2, columns, columns
    )

    # Rotate it into the eigenbasis, and update Adam's moments there.
    left = _load(basis + left_start, rows, rows, SIDE)
    right = _load(basis + right_start, columns, columns, SIDE)
    rotated = _matmul(_matmul(tl.trans(left), layer_gradient), right)
    new_mean = _update_average(mean + start, rotated, BETA1, rows, columns)
    new_variance = _update_average(variance + start, rotated * rotated, BETA2, rows, columns)

    # Rotate Adam's direction back, and move the weights against it.
    rotated_direction = new_mean / (tl.sqrt_rn(new_variance) + EPSILON)
    direction = _matmul(_matmul(left, rotated_direction), tl.trans(right))
    old_weights = _load(weights + start, rows, columns, SIDE)
    rate = tl.load(rates + tl.load(current))
    _store(weights + start, old_weights - rate * direction, rows, columns, SIDE)


@triton.jit
def _orthonormalise(y: tl.tensor, size: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    """Make the first `size` columns of y [SIDE, SIDE] orthonormal, by modified Gram-Schmidt."""
    column = tl.arange(0, SIDE)
    for j in range(SIDE):
        if j < size:
            # Normalise column j. A block cannot be indexed, so a masked sum picks it out.
            pivot = tl.sum(tl.where(column[None, :] == j, y, 0.0), axis=1)
            unit = (pivot / tl.sqrt(tl.sum(pivot * pivot)))[:, None]

            # Take its component out of all later columns.
            components = tl.where(column > j, tl.sum(unit * y, axis=0), 0.0)
            y = tl.where(column[None, :] == j, unit, y - unit * components[None, :])
    return y


@triton.jit
def _iterate_basis(basis: tl.tensor, covariance: tl.tensor, size: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    """Move a basis [size, size] one orthogonal iteration on, and return the rotation (old basis)ᵀ @ (new basis)."""
    index = tl.arange(0, SIDE)
    old = _load(basis, size, size, SIDE)
    diagonal = tl.load(covariance + index * (size + 1), index < size, other=0.0)
    trace = tl.sum(diagonal.to(tl.float64)) + MIN_TRACE

    # Compute covariance @ old in float64, as a sum of outer products.
    product = tl.zeros((SIDE, SIDE), tl.float64)
    for k in range(SIDE):
        is_inside = index < tl.where(size > k, size, 0)
        column = tl.load(covariance + index * size + k, is_inside, other=0.0)
        row = tl.load(basis + k * size + index, is_inside, other=0.0)
        product += column.to(tl.float64)[:, None] * row.to(tl.float64)[None, :]

    new = _orthonormalise(product / trace + old.to(tl.float64) * RIDGE, size, SIDE).to(tl.float32)
    _store(basis, new, size, size, SIDE)
    return _matmul(tl.trans(old), new)


@triton.jit
def refresh_if_due(
    layers: tl.tensor,  # See `_find_layer`.
    current: tl.tensor,  # int64 [1]: this step's index among the batches
    steps_done: tl.tensor,  # int64 [1]: before those batches
    mean: tl.tensor,
    variance: tl.tensor,
    basis: tl.tensor,
    covariance: tl.tensor,
    SIDE: tl.constexpr,
    INTERVAL: tl.constexpr,
) -> None:
    """Every INTERVAL steps, move both bases towards the eigenvectors, and carry Adam's moments along.

    The kernel is part of every step's CUDA graph, and mostly returns at once. So the host never has to step in for it.
    """
    if (tl.load(steps_done) + tl.load(current) + 1) % INTERVAL == 0:
        start, rows, columns, left_start = _find_layer(layers)
        left_basis = basis + left_start
        left_covariance = covariance + left_start
        left_rotation = tl.trans(_iterate_basis(left_basis, left_covariance, rows, SIDE))
        right_rotation = _iterate_basis(left_basis + rows * rows, left_covariance + rows * rows, columns, SIDE)

        # The mean rotates as a gradient does, and the variance by the squares of the rotations' elements.
        old_mean = _load(mean + start, rows, columns, SIDE)
        old_variance = _load(variance + start, rows, columns, SIDE)
        new_mean = _matmul(_matmul(left_rotation, old_mean), right_rotation)
        _store(mean + start, new_mean, rows, columns, SIDE)
        new_variance = _matmul(_matmul(left_rotation * left_rotation, old_variance), right_rotation * right_rotation)
        _store(variance + start, new_variance, rows, columns, SIDE)
