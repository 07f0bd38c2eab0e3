"""The one matrix product, which layers, gradients and SOAP all are. It keeps a block of its result in registers."""

from collections.abc import Callable
from typing import Any

from pipeline.engines.cpu.intrinsics import REGISTERS
from pipeline.engines.cpu.ir import Matrix, Value

SUMS = REGISTERS * 3 // 4  # in a block; the other registers hold a row of b and a number of a
MAX_ROWS = 8

Cell = Callable[[Matrix], Matrix]  # from any matrix of the result's shape, the place of one of its vectors


def vectors(columns: int, lanes: int) -> int:
    return -(-columns // lanes)


def _in_blocks(
    like: Matrix, count: int, most: int, block: Callable[[Any, int, bool], None], has_last: bool = False
) -> None:
    """`block(first, size, is_last)` for blocks as even as may be. With `has_last`, the last is written out apart."""
    size = vectors(count, vectors(count, most))
    whole = (count - has_last) // size
    like.base.code.loop(whole, lambda index: block(index * size, size, False))
    if count > whole * size:
        block(whole * size, count - whole * size, True)


def product(
    a: Matrix,
    b: Matrix,
    shape: tuple[int, int, int],
    finish: Callable[[Cell, Value], Any] | Matrix,
    start: Matrix | None = None,
    ones: bool = False,
    read: Callable[[Value], Value] = lambda x: x,
) -> None:
    """start + a @ b, for the `shape` (rows, depth, columns), into a matrix or to `finish(cell, vector)`.

    `a` may have any strides; the others have rows of whole vectors. With `ones`, the last row of `a` is taken to be 1.
    """
    (rows, depth, columns), code, lanes = shape, a.base.code, b.lanes
    across = vectors(columns, lanes)
    widest = 3 if across % 3 == 0 else 4 if REGISTERS > 16 else 2

    def block(top: Any, height: int, is_bottom: bool, left: Any, width: int) -> None:
        a_rows, b_columns = a.at(top), b.at(0, left * lanes)
        places = [(row, column * lanes) for row in range(height) for column in range(width)]
        corners: dict[Matrix, Matrix] = {}

        def corner(matrix: Matrix) -> Matrix:
            return corners.get(matrix) or corners.setdefault(matrix, matrix.at(top, left * lanes))

        def accumulate(k: Any, *sums: Value) -> list[Value]:
            a_column, b_row, following = a_rows.at(0, k), b_columns.at(k), list(sums)
            b_vectors = [read(b_row.at(0, column * lanes).vector()) for column in range(width)]
            for row in range(height):
                factor = (
                    None if ones and is_bottom and row == height - 1 else read(a_column.at(row).load()).spread(lanes)
                )
                for index, x in enumerate(b_vectors, start=row * width):
                    following[index] = (
                        sums[index] + x if factor is None else factor.intrinsic("fmuladd", x, sums[index])
                    )
            return following

        first = [corner(start).at(*place).vector() if start else code.constant(b.element, lanes, 0) for place in places]
        for place, total in zip(places, code.loop(depth, accumulate, first, unrolled=4), strict=True):
            if isinstance(finish, Matrix):
                corner(finish).at(*place).store(total)
            else:
                finish(lambda matrix, place=place: corner(matrix).at(*place), total)  # type: ignore[misc]

    def strip(left: Any, width: int, _: bool) -> None:
        _in_blocks(a, rows, min(SUMS // width, MAX_ROWS), lambda *x: block(*x, left, width), has_last=ones)  # type: ignore[call-arg]

    _in_blocks(a, across, widest, strip)


def each_vector(like: Matrix, count: int, body: Callable[[Any], Any]) -> None:
    """`body(offset)` along `count` elements."""
    like.base.code.loop(vectors(count, like.lanes), lambda index: body(index * like.lanes))


def copy(out: Matrix, source: Matrix, rows: Any, columns: int) -> None:
    """Number by number, between any strides and either precision."""
    code, kinds = out.base.code, (out.element, source.element)

    def body(
        to: Value, to_pitch: Value, to_step: Value, origin: Value, pitch: Value, step: Value, *size: Value
    ) -> None:
        def row(i: Value) -> None:
            a, b = Matrix(to, to_pitch, to_step, kinds[0]).at(i), Matrix(origin, pitch, step, kinds[1]).at(i)

            def number(j: Value) -> None:
                x = b.at(0, j).load()
                a.at(0, j).store(
                    x if kinds[0] == kinds[1] else x.cast("fpext" if kinds[0] == "double" else "fptrunc", kinds[0])
                )

            code.loop(size[1], number)

        code.loop(size[0], row)

    code.call(
        f"copy {kinds}".replace("'", ""),
        body,
        out,
        out.pitch,
        out.step,
        source,
        source.pitch,
        source.step,
        rows,
        columns,
    )


def transpose(out: Matrix, source: Matrix, rows: int, columns: int) -> None:
    """out = source[:rows, :columns].T, in blocks of 4×4. Both must have room for whole blocks."""
    code = out.base.code

    def block(i: Any, j: Any) -> None:
        corner, to = source.at(4 * i, 4 * j), out.at(4 * j, 4 * i)
        a, b, c, d = (corner.at(row).load(4) for row in range(4))
        upper, lower = a.shuffled(b, range(8)), c.shuffled(d, range(8))
        for column in range(4):
            to.at(column).store(upper.shuffled(lower, range(column, 16, 4)))

    code.loop(vectors(rows, 4), lambda i: code.loop(vectors(columns, 4), lambda j: block(i, j)) and None)
