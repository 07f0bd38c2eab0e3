"""Adam and SOAP for one layer."""

from typing import Any

from pipeline.engines.cpu.ir import DOUBLE, Matrix, Value
from pipeline.engines.cpu.matmul import Cell, copy, product, transpose, vectors
from pipeline.engines.cpu.plan import Plan, Sheet, Side
from pipeline.engines.optimizers import EPSILON, RIDGE


def _blend(state: Matrix, x: Value, take: Value) -> Value:
    old = state.vector()
    state.store(new := old + (x - old) * take)
    return new


def _each_cell(like: Matrix, rows: int, columns: int, body: Any) -> None:
    def cell(row: Any, part: Any) -> None:
        body(lambda matrix: matrix.at(row, part * like.lanes))

    like.base.code.loop(
        rows, lambda row: like.base.code.loop(vectors(columns, like.lanes), lambda part: cell(row, part)) and None
    )


def share_weights(sheet: Sheet, state: Value) -> None:
    """With the backward pass, which reads them transposed. The bias lands in padding, and must not count there."""
    if not sheet.is_last:
        transpose(sheet.transposed_weights.within(state), sheet.weights.within(state), sheet.rows - 1, sheet.columns)


def descend(plan: Plan, sheet: Sheet, state: Value, first: Value, shards: Value, own: Value, *numbers: Value) -> None:
    """`first` is the layer's gradient in the first shard. The numbers are the rate, 1 - beta1 and 1 - beta2."""
    (rate, take1, take2), code, rows, columns = numbers, state.code, sheet.rows, sheet.columns
    weights, mean, variance = (place.within(state) for place in (sheet.weights, sheet.mean, sheet.variance))
    gradient, *squares = (place.within(own) for place in plan.squares)

    def summed(cell: Cell) -> Value:
        """In a fixed order, so that a run repeats bit for bit."""
        parts = cell(Matrix(first, sheet.weights.pitch))._replace(pitch=plan.shard_size)
        zero = code.constant(parts.element, parts.lanes, 0)
        return code.loop(shards, lambda shard, total: [total + parts.at(shard).vector()], [zero])[0]

    def adam(cell: Cell, g: Value) -> Value:
        return _blend(cell(mean), g, take1) / (_blend(cell(variance), g * g, take2).intrinsic("sqrt") + EPSILON)

    def move(cell: Cell, direction: Value) -> None:
        cell(weights).store(cell(weights).vector() - direction * rate)

    if plan.is_soap:
        (left, right), (a, b, _) = sheet.sides, squares
        _each_cell(gradient, rows, columns, lambda cell: cell(gradient).store(summed(cell)))
        transpose(a, gradient, rows, columns)
        of_rows, of_columns = left.covariance.within(state), right.covariance.within(state)
        product(gradient, a, (rows, columns, rows), lambda cell, x: _blend(cell(of_rows), x, take2))
        product(gradient.T, gradient, (columns, rows, columns), lambda cell, x: _blend(cell(of_columns), x, take2))

        # Into the eigenbasis, through Adam, and back.
        product(left.basis.within(state).T, gradient, (rows, rows, columns), a)
        product(a, right.basis.within(state), (rows, columns, columns), lambda cell, x: cell(b).store(adam(cell, x)))
        product(left.basis.within(state), b, (rows, rows, columns), a)
        product(a, right.transposed_basis.within(state), (rows, columns, columns), move)
    else:
        _each_cell(gradient, rows, columns, lambda cell: move(cell, adam(cell, summed(cell))))
    share_weights(sheet, state)


def _orthonormalise(y: Matrix, size: int, overlaps: Matrix) -> None:
    """Its columns, by modified Gram-Schmidt: each is taken out of the later ones, a vector of them at a time."""
    code, lanes = y.base.code, y.lanes
    zero, numbers = code.constant(DOUBLE, lanes, 0), code.constant("i64", lanes, list(range(lanes)))

    def column(j: Any) -> None:
        j, pivots = code.whole(j), y.at(0, j)
        first = j // lanes * lanes
        count = vectors(size, lanes) - j // lanes

        def overlap(part: Value) -> None:
            others = y.at(0, first + part * lanes)
            (total,) = code.loop(size, lambda k, total: [total + others.at(k).vector() * pivots.at(k).load()], [zero])
            overlaps.at(0, first + part * lanes).store(total)

        code.loop(count, overlap)
        inverse = zero.like(1) / overlaps.at(0, j).load()

        def subtract(back: Value) -> None:  # from the right, since the leftmost vector holds the column itself
            start = first + (count - 1 - back) * lanes
            others, index = y.at(0, start), numbers + start
            share = (index > j).select(overlaps.at(0, start).vector() * inverse, 0)
            scale = index.equals(j).select(inverse.intrinsic("sqrt"), 1)
            code.loop(size, lambda k: others.at(k).store(others.at(k).vector() * scale - share * pivots.at(k).load()))

        code.loop(count, subtract)

    code.loop(size, column)


def _turn_basis(plan: Plan, side: Side, state: Value, own: Value, turn: Matrix) -> None:
    """One orthogonal iteration, in float64. `turn` gets oldᵀ @ new."""
    size, code = side.size, state.code

    def body(basis_at: Value, covariance_at: Value, turn_at: Value, own: Value) -> None:
        basis, covariance = (Matrix(address, side.basis.pitch) for address in (basis_at, covariance_at))
        (old, precise, new), rounded = (place.within(own) for place in plan.precise), plan.squares[0].within(own)
        copy(old, basis, size, size)
        copy(precise, covariance, size, size)
        (trace,) = code.loop(
            size, lambda i, total: [total + precise.at(i, i).load()], [code.constant(DOUBLE, 0, 1e-30)]
        )
        scale = trace.like(1) / trace
        product(precise, old, (size,) * 3, lambda cell, x: cell(new).store(x * scale + cell(old).vector() * RIDGE))
        _orthonormalise(new, size, precise)
        copy(rounded, new, size, size)
        product(basis.T, rounded, (size,) * 3, Matrix(turn_at, turn.pitch))
        copy(basis, rounded, size, size)

    code.call(f"turn {size}", body, side.basis.within(state), side.covariance.within(state), turn, own)
    copy(side.transposed_basis.within(state).T, side.basis.within(state), size, size)


def refresh_basis(plan: Plan, sheet: Sheet, state: Value, own: Value) -> None:
    (work, left, right, turned), rows, columns = (
        (place.within(own) for place in plan.squares),
        sheet.rows,
        sheet.columns,
    )
    for side, turn in zip(sheet.sides, (left, right), strict=True):
        _turn_basis(plan, side, state, own, turn)

    def carry(index: Any) -> None:
        """The mean turns like the gradient, and the variance with the squares of the turns."""
        moment = (
            sheet.mean.within(state)
            ._replace(step=sheet.variance.start - sheet.mean.start)
            .at(0, index)
            ._replace(step=1)
        )
        product(moment, right, (rows, columns, columns), work)
        product(left.T, work, (rows, rows, columns), turned)
        copy(moment, turned, rows, columns)
        for turn, size in ((left, rows), (right, columns)):
            _each_cell(
                turn, size, size, lambda cell, turn=turn: cell(turn).store(cell(turn).vector() * cell(turn).vector())
            )

    state.code.loop(2, carry)
