"""SOAP in Triton, with one program for each layer. training_engines/optimizers.py has it in PyTorch, and explains it.

The tensors are the training state's flat ones. In `basis` and `covariance`, a layer has its left matrix [rows, rows],
followed by its right one [columns, columns]. A block is padded with zeros to ROWS or COLUMNS as it is loaded.

Everything is in float32, since a workstation's GPU runs float64 at a 64th of the speed.

A product reads its factors from memory, a slice at a time. Whole factors would not fit in the registers. So a result
that is the factor of another product goes through `scratch`, in which a program has TEMPORARIES matrices of its own.

One pass of Gram-Schmidt in float32 would leave a basis askew, so a refresh makes two.
"""

import triton
import triton.language as tl

from pipeline.training_engines import optimizers

MAX_SIDE = 64

# A Triton kernel can read a global only if it is a `constexpr`.
EPSILON = tl.constexpr(optimizers.EPSILON)
RIDGE = tl.constexpr(optimizers.RIDGE)
MIN_TRACE = tl.constexpr(optimizers.MIN_TRACE)
TEMPORARIES = tl.constexpr(3)
TEMPORARY_SIZE = tl.constexpr(MAX_SIDE**2)
SLICE = tl.constexpr(16)  # The least that `tl.dot` accepts.


@triton.jit
def _find_layer(layers: tl.tensor) -> tuple:
    """Read this program's row of the table `layers`, int32 [layers, 4]."""
    entry = layers + 4 * tl.program_id(0)
    start = tl.load(entry)  # in the weights, the gradient and Adam's moments
    rows = tl.load(entry + 1)
    columns = tl.load(entry + 2)
    left_start = tl.load(entry + 3)  # in the bases and the covariances
    return start, rows, columns, left_start


@triton.jit
def _temporary(scratch: tl.tensor, NUMBER: tl.constexpr) -> tl.tensor:
    return scratch + (TEMPORARIES * tl.program_id(0) + NUMBER) * TEMPORARY_SIZE


# In these functions, a matrix is (pointer, rows, columns, row stride, column stride).


@triton.jit
def _matrix(pointer: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tuple:
    return pointer, rows, columns, columns, tl.full((), 1, tl.int32)


@triton.jit
def _transposed(matrix: tl.tuple) -> tuple:
    pointer, rows, columns, row_stride, column_stride = matrix
    return pointer, columns, rows, column_stride, row_stride


@triton.jit
def _elements(matrix: tl.tuple, i: tl.tensor, j: tl.tensor) -> tuple:
    """Return the pointers to the elements in the rows i and the columns j, and the mask of those that exist."""
    pointer, rows, columns, row_stride, column_stride = matrix
    offsets = i[:, None] * row_stride + j[None, :] * column_stride
    return pointer + offsets, (i[:, None] < rows) & (j[None, :] < columns)


@triton.jit
def _load(matrix: tl.tuple, i: tl.tensor, j: tl.tensor) -> tl.tensor:
    pointers, exists = _elements(matrix, i, j)
    return tl.load(pointers, exists, other=0.0)


@triton.jit
def _store(matrix: tl.tuple, x: tl.tensor) -> None:
    pointers, exists = _elements(matrix, tl.arange(0, x.shape[0]), tl.arange(0, x.shape[1]))
    tl.debug_barrier()  # All threads must have read the old elements before one writes,
    tl.store(pointers, x, exists)
    tl.debug_barrier()  # and all must have written before one reads the new.


@triton.jit
def _product(a: tl.tuple, b: tl.tuple, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    """Return a @ b as a block [ROWS, COLUMNS]."""
    _, _, inner, _, _ = a
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    done = 0
    while done < inner:
        k = done + tl.arange(0, SLICE)
        of_a = _load(a, tl.arange(0, ROWS), k)
        of_b = _load(b, k, tl.arange(0, COLUMNS))
        total = tl.dot(of_a, of_b, total, input_precision="ieee")  # tf32 would blur the small eigenvalues.
        done += SLICE
    return total


@triton.jit
def _triple_product(
    a: tl.tuple, b: tl.tuple, c: tl.tuple, temporary: tl.tuple, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tensor:
    """Return a @ b @ c. Both a and c are square, and `temporary` has the shape of b."""
    _store(temporary, _product(a, b, ROWS, COLUMNS))
    return _product(temporary, c, ROWS, COLUMNS)


@triton.jit
def _load_like(matrix: tl.tuple, x: tl.tensor) -> tl.tensor:
    return _load(matrix, tl.arange(0, x.shape[0]), tl.arange(0, x.shape[1]))


@triton.jit
def _update_average(average: tl.tuple, x: tl.tensor, BETA: tl.constexpr) -> tl.tensor:
    """Move a running average towards x by the fraction 1 - BETA, and return the new average."""
    old = _load_like(average, x)
    new = old + (1 - BETA) * (x - old)
    _store(average, new)
    return new


@triton.jit
def take_step(
    layers: tl.tensor,  # See `_find_layer`.
    current: tl.tensor,  # int64 [1]: this step's index in `rates`
    rates: tl.tensor,
    gradient: tl.tensor,
    weights: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    basis: tl.tensor,
    covariance: tl.tensor,
    scratch: tl.tensor,  # [layers, TEMPORARIES, TEMPORARY_SIZE]
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BETA1: tl.constexpr,
    BETA2: tl.constexpr,
) -> None:
    """Take one step of SOAP, which updates the weights, Adam's moments and the covariances."""
    start, rows, columns, left_start = _find_layer(layers)
    right_start = left_start + rows * rows
    g = _matrix(gradient + start, rows, columns)
    left = _matrix(basis + left_start, rows, rows)
    right = _matrix(basis + right_start, columns, columns)
    half_rotated = _matrix(_temporary(scratch, 0), rows, columns)
    rotated_direction = _matrix(_temporary(scratch, 1), rows, columns)

    # Fold the gradient into the covariances of its rows and of its columns.
    of_rows = _product(g, _transposed(g), ROWS, ROWS)
    _update_average(_matrix(covariance + left_start, rows, rows), of_rows, BETA2)
    of_columns = _product(_transposed(g), g, COLUMNS, COLUMNS)
    _update_average(_matrix(covariance + right_start, columns, columns), of_columns, BETA2)

    # Rotate it into the eigenbasis, and let Adam turn it into a direction there.
    rotated = _triple_product(_transposed(left), g, right, half_rotated, ROWS, COLUMNS)
    new_mean = _update_average(_matrix(mean + start, rows, columns), rotated, BETA1)
    new_variance = _update_average(_matrix(variance + start, rows, columns), rotated * rotated, BETA2)
    _store(rotated_direction, new_mean / (tl.sqrt_rn(new_variance) + EPSILON))

    # Rotate that direction back, and move the weights against it.
    direction = _triple_product(left, rotated_direction, _transposed(right), half_rotated, ROWS, COLUMNS)
    layer = _matrix(weights + start, rows, columns)
    rate = tl.load(rates + tl.load(current))
    _store(layer, _load_like(layer, direction) - rate * direction)


@triton.jit
def _orthonormalise(y: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Make the first `size` columns of a square block orthonormal, by modified Gram-Schmidt.

    The columns may be so nearly dependent that in float32 one pass leaves them visibly askew. A second pass over its
    result leaves them orthogonal to the last digit.
    """
    column = tl.arange(0, y.shape[1])
    done = 0
    while done < 2 * size:
        # Normalise column j. A block cannot be indexed, so a masked sum picks it out.
        j = done % size
        pivot = tl.sum(tl.where(column[None, :] == j, y, 0.0), axis=1)
        unit = (pivot / tl.sqrt(tl.sum(pivot * pivot)))[:, None]

        # Take its component out of all later columns.
        components = tl.where(column > j, tl.sum(unit * y, axis=0), 0.0)
        y = tl.where(column[None, :] == j, unit, y - unit * components[None, :])
        done += 1
    return y


@triton.jit
def _iterate_basis(basis: tl.tuple, covariance: tl.tuple, rotation: tl.tuple, SIDE: tl.constexpr) -> None:
    """Move a basis one orthogonal iteration on, and set `rotation` to (old basis)ᵀ @ (new basis)."""
    pointer, size, _, _, _ = covariance
    index = tl.arange(0, SIDE)
    trace = tl.sum(tl.load(pointer + index * (size + 1), index < size, other=0.0)) + MIN_TRACE
    power_step = _product(covariance, basis, SIDE, SIDE) / trace + _load(basis, index, index) * RIDGE

    # The new basis waits in `rotation` for as long as the old one is needed.
    _store(rotation, _orthonormalise(power_step, size))
    old_to_new = _product(_transposed(basis), rotation, SIDE, SIDE)
    _store(basis, _load(rotation, index, index))
    _store(rotation, old_to_new)


@triton.jit
def _square_elements(matrix: tl.tuple, SIDE: tl.constexpr) -> None:
    x = _load(matrix, tl.arange(0, SIDE), tl.arange(0, SIDE))
    _store(matrix, x * x)


@triton.jit
def refresh_bases(
    layers: tl.tensor,  # See `_find_layer`.
    current: tl.tensor,  # int64 [1]: this step's index among the batches
    steps_done: tl.tensor,  # int64 [1]: before those batches
    mean: tl.tensor,
    variance: tl.tensor,
    basis: tl.tensor,
    covariance: tl.tensor,
    scratch: tl.tensor,  # [layers, TEMPORARIES, TEMPORARY_SIZE]
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INTERVAL: tl.constexpr,
) -> None:
    """Every INTERVAL steps, move both bases towards the eigenvectors, and carry Adam's moments along.

    The kernel is part of every step's CUDA graph, and mostly returns at once. So the host never has to step in for it.
    """
    if (tl.load(steps_done) + tl.load(current) + 1) % INTERVAL == 0:
        start, rows, columns, left_start = _find_layer(layers)
        right_start = left_start + rows * rows
        half_rotated = _matrix(_temporary(scratch, 0), rows, columns)
        left_rotation = _matrix(_temporary(scratch, 1), rows, rows)
        right_rotation = _matrix(_temporary(scratch, 2), columns, columns)

        left = _matrix(basis + left_start, rows, rows)
        _iterate_basis(left, _matrix(covariance + left_start, rows, rows), left_rotation, ROWS)
        right = _matrix(basis + right_start, columns, columns)
        _iterate_basis(right, _matrix(covariance + right_start, columns, columns), right_rotation, COLUMNS)

        # The mean rotates as a gradient does, and the variance by the squares of the rotations' elements.
        from_left = _transposed(left_rotation)
        means = _matrix(mean + start, rows, columns)
        _store(means, _triple_product(from_left, means, right_rotation, half_rotated, ROWS, COLUMNS))
        _square_elements(left_rotation, ROWS)
        _square_elements(right_rotation, COLUMNS)
        variances = _matrix(variance + start, rows, columns)
        _store(variances, _triple_product(from_left, variances, right_rotation, half_rotated, ROWS, COLUMNS))
