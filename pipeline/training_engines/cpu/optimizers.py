"""Adam and SOAP for one layer. ../optimizers.py explains both, and does the same in a few lines of PyTorch.

In this file, `layout` is the layer's `StateLayout`, `state` is the address of its state, and `scratch` is that of the
thread's own memory. The weights, their gradient and Adam's moments all have the shape [layout.rows, layout.columns].
"""

from collections.abc import Callable
from functools import partial

from pipeline.training_engines.cpu.ir import DOUBLE, FLOAT, INT, Matrix, Value
from pipeline.training_engines.cpu.matmul import Cell, ProductShape, copy, each_cell, product, transpose
from pipeline.training_engines.cpu.plan import KernelPlan, SoapSide, StateLayout, ceil_div
from pipeline.training_engines.optimizers import EPSILON, MIN_TRACE, RIDGE


def _update_average(average: Matrix, x: Value, blend: Value) -> Value:
    """Move one vector of a running average towards x by the fraction `blend`, and return the new average."""
    old = average.vector()
    new = old + (x - old) * blend
    average.store(new)
    return new


def update_transposed_weights(layout: StateLayout, state: Value) -> None:
    """Bring up to date the transposed copy of the weights, which the backward pass of a hidden layer reads."""
    if layout.is_last:
        return
    rows_without_bias = layout.rows - 1
    transpose(layout.transposed_weights.within(state), layout.weights.within(state), rows_without_bias, layout.columns)


def descend(
    plan: KernelPlan,
    layout: StateLayout,
    state: Value,
    first_gradient: Value,
    shard_count: Value,
    scratch: Value,
    rate: Value,
    mean_blend: Value,
    variance_blend: Value,
) -> None:
    """Sum the shards' gradients of a layer, and take one step of the optimizer.

    Args:
        first_gradient: The address of the layer's gradient in the first shard's memory.
        rate: This step's learning rate, which includes Adam's bias correction.
        mean_blend, variance_blend: 1 - beta1 and 1 - beta2.
    """
    code = state.code
    weights = layout.weights.within(state)
    mean = layout.mean.within(state)
    variance = layout.variance.within(state)

    def summed_gradient(cell: Cell) -> Value:
        """Add the shards in a fixed order, so that a run repeats bit for bit."""
        by_shard = cell(Matrix(first_gradient, weights.pitch)).with_pitch(plan.shard_size)
        zero = code.constant(FLOAT, by_shard.lanes, 0)
        return code.sum(shard_count, lambda shard: by_shard.at(shard).vector(), start=zero)

    def adam_direction(cell: Cell, gradient: Value) -> Value:
        new_mean = _update_average(cell(mean), gradient, mean_blend)
        new_variance = _update_average(cell(variance), gradient * gradient, variance_blend)
        return new_mean / (new_variance.sqrt() + EPSILON)

    def move_weights(cell: Cell, direction: Value) -> None:
        cell(weights).store(cell(weights).vector() - direction * rate)

    if plan.is_soap:
        gradient = plan.temporaries[0].within(scratch)
        for cell in each_cell(gradient, layout.rows, layout.columns):
            cell(gradient).store(summed_gradient(cell))
        _update_covariances(plan, layout, state, scratch, gradient, variance_blend)
        _step_in_eigenbasis(plan, layout, state, scratch, gradient, adam_direction, move_weights)
    else:
        for cell in each_cell(weights, layout.rows, layout.columns):
            move_weights(cell, adam_direction(cell, summed_gradient(cell)))
    update_transposed_weights(layout, state)


def _update_covariances(
    plan: KernelPlan, layout: StateLayout, state: Value, scratch: Value, gradient: Matrix, blend: Value
) -> None:
    """Fold G @ Gᵀ and Gᵀ @ G into their running averages, where G is the gradient."""
    rows, columns = layout.rows, layout.columns
    left, right = layout.sides

    def average_into(side: SoapSide) -> Callable[[Cell, Value], Value]:
        covariance = side.covariance.within(state)
        return lambda cell, x: _update_average(cell(covariance), x, blend)

    # A product's second factor is read as vectors, so there a transposed view will not do.
    transposed_gradient = plan.temporaries[1].within(scratch)
    transpose(transposed_gradient, gradient, rows, columns)
    product(gradient, transposed_gradient, ProductShape(rows, columns, rows), average_into(left))
    product(gradient.T, gradient, ProductShape(columns, rows, columns), average_into(right))


def _step_in_eigenbasis(
    plan: KernelPlan,
    layout: StateLayout,
    state: Value,
    scratch: Value,
    gradient: Matrix,
    adam_direction: Callable[[Cell, Value], Value],
    move_weights: Callable[[Cell, Value], None],
) -> None:
    """Move the weights against L @ adam(Lᵀ @ G @ R) @ Rᵀ, where L and R are the bases, and G is the gradient."""
    left, right = layout.sides
    from_left = ProductShape(layout.rows, layout.rows, layout.columns)
    from_right = ProductShape(layout.rows, layout.columns, layout.columns)
    half_rotated = plan.temporaries[1].within(scratch)
    direction = plan.temporaries[2].within(scratch)

    def store_direction(cell: Cell, rotated_gradient: Value) -> None:
        cell(direction).store(adam_direction(cell, rotated_gradient))

    # Rotate the gradient into the eigenbasis, and let Adam turn it into a direction there.
    product(left.basis.within(state).T, gradient, from_left, half_rotated)
    product(half_rotated, right.basis.within(state), from_right, store_direction)

    # Rotate that direction back.
    product(left.basis.within(state), direction, from_left, half_rotated)
    product(half_rotated, right.transposed_basis.within(state), from_right, move_weights)


def _orthonormalise(y: Matrix, size: int, dots: Matrix) -> None:
    """Make the columns of y [size, size] orthonormal, in place, by modified Gram-Schmidt in float64.

    Each column in turn is the *pivot*: it is normalised, and its component is taken out of all later columns. A vector
    holds neighbouring columns, so several are treated at once. `dots` [size] is temporary memory.
    """
    code = y.code
    lanes = y.lanes
    zero = code.constant(DOUBLE, lanes, 0)
    lane_numbers = code.constant(INT, lanes, range(lanes))

    def dot_products(columns: Matrix, pivot: Matrix) -> Value:
        return code.sum(size, lambda row: columns.at(row).vector() * pivot.at(row).load(), start=zero)

    for pivot_index in map(code.integer, code.range(size)):
        pivot = y.at(column=pivot_index)

        # The vectors to the left of the pivot's own are finished.
        finished_vectors = pivot_index // lanes
        first_column = finished_vectors * lanes
        vector_count = ceil_div(size, lanes) - finished_vectors

        # Take the dot product of each remaining column with the pivot, which gives the pivot's squared length too.
        for vector in code.range(vector_count):
            column = first_column + vector * lanes
            found = dot_products(y.at(column=column), pivot)
            dots.at(column=column).store(found)
        inverse_squared_length = 1 / dots.at(column=pivot_index).load().broadcast(lanes)

        # Update the columns from right to left, since the leftmost vector holds the pivot, which the others need.
        for from_right in code.range(vector_count):
            column = first_column + (vector_count - 1 - from_right) * lanes
            columns = y.at(column=column)
            column_indices = lane_numbers + column
            component = dots.at(column=column).vector() * inverse_squared_length
            component = (column_indices > pivot_index).select(component, 0)
            scale = column_indices.equals(pivot_index).select(inverse_squared_length.sqrt(), 1)
            for row in code.range(size):
                columns.at(row).store(columns.at(row).vector() * scale - component * pivot.at(row).load())


def _iterate_basis(
    plan: KernelPlan, size: int, basis: Matrix, covariance: Matrix, rotation: Matrix, scratch: Value
) -> None:
    """Move a basis [size, size] one orthogonal iteration on, and set `rotation` to (old basis)ᵀ @ (new basis)."""
    code = scratch.code
    shape = ProductShape(size, size, size)
    old_basis, double_covariance, new_basis = (place.within(scratch) for place in plan.double_temporaries)
    rounded_basis = plan.temporaries[0].within(scratch)

    # Work in float64, since the covariance's eigenvalues span many orders of magnitude.
    copy(old_basis, basis, size, size)
    copy(double_covariance, covariance, size, size)
    trace = code.sum(size, lambda i: double_covariance.at(i, i).load(), start=code.constant(DOUBLE, 0, MIN_TRACE))
    inverse_trace = 1 / trace

    # The new basis is (covariance / trace + RIDGE) @ (old basis), made orthonormal.
    def store_with_ridge(cell: Cell, x: Value) -> None:
        cell(new_basis).store(x * inverse_trace + cell(old_basis).vector() * RIDGE)

    product(double_covariance, old_basis, shape, store_with_ridge)
    _orthonormalise(new_basis, size, dots=double_covariance)  # That copy is no longer needed.

    copy(rounded_basis, new_basis, size, size)
    product(basis.T, rounded_basis, shape, rotation)
    copy(basis, rounded_basis, size, size)


def _square_elements(matrix: Matrix, size: int) -> None:
    for cell in each_cell(matrix, size, size):
        x = cell(matrix).vector()
        cell(matrix).store(x * x)


def refresh_basis(plan: KernelPlan, layout: StateLayout, state: Value, scratch: Value) -> None:
    """Move both of a layer's bases towards the eigenvectors of their covariances, and carry Adam's moments along."""
    code = state.code
    rows, columns = layout.rows, layout.columns
    half_rotated, left_rotation, right_rotation, rotated = (place.within(scratch) for place in plan.temporaries)

    for side, rotation in zip(layout.sides, (left_rotation, right_rotation), strict=True):
        basis = side.basis.within(state)
        covariance = side.covariance.within(state)
        iterate = partial(_iterate_basis, plan, side.size)
        code.call(f"iterate basis {side.size}", iterate, basis, covariance, rotation, scratch)
        copy(side.transposed_basis.within(state).T, basis, side.size, side.size)

    # The mean rotates as a gradient does, and the variance by the squares of the rotations' elements. One loop of two
    # rounds does both, which halves the code to compile: its first round squares the rotations for the second.
    mean_to_variance = layout.variance.start - layout.mean.start
    for round_index in code.range(2):
        moment = layout.mean.within(state).at(column=round_index * mean_to_variance)
        product(moment, right_rotation, ProductShape(rows, columns, columns), half_rotated)
        product(left_rotation.T, half_rotated, ProductShape(rows, rows, columns), rotated)
        copy(moment, rotated, rows, columns)
        _square_elements(left_rotation, rows)
        _square_elements(right_rotation, columns)
