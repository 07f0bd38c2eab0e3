"""Matrix routines. The forward pass, the backward pass and SOAP all spend their time in `product`.

A product is fast when it does many multiplications for each load. So `product` works on one small block of the result
at a time, and keeps that block in registers until its sums are complete.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

from pipeline.training_engines.cpu.host import REGISTERS
from pipeline.training_engines.cpu.ir import Code, Index, Matrix, Value
from pipeline.training_engines.cpu.plan import TRANSPOSE_BLOCK, ceil_div

MAX_BLOCK_VECTORS = REGISTERS * 3 // 4  # The other registers hold a row of b and a number of a.
MAX_BLOCK_ROWS = 8
MAX_UNROLLED_DEPTH = 4

# A cell is the position of one vector in a matrix. It is a function, so that it applies to any matrix of the same
# shape: `cell(mean)` and `cell(variance)` are the same position in two matrices.
Cell = Callable[[Matrix], Matrix]


class ProductShape(NamedTuple):
    """The sizes in the product of a [rows, depth] and b [depth, columns]."""

    rows: int
    depth: int
    columns: int


class _Stretch(NamedTuple):
    """The rows of a block, or its vectors of columns."""

    first: Index
    size: int
    is_remainder: bool  # It comes after the loop over the others, and has code of its own.


def _split(code: Code, count: int, max_size: int, last_apart: bool = False) -> Iterator[_Stretch]:
    """Loop over `count` things in stretches of nearly equal size. With `last_apart`, there is always a remainder."""
    size = ceil_div(count, ceil_div(count, max_size))
    looped = (count - 1) // size if last_apart else count // size
    for index in code.range(looped):
        yield _Stretch(first=index * size, size=size, is_remainder=False)
    covered = looped * size
    if covered < count:
        yield _Stretch(first=covered, size=count - covered, is_remainder=True)


def _max_block_width(row_vectors: int) -> int:
    """Return how many vectors wide a block may be, if the result is `row_vectors` wide."""
    if row_vectors % 3 == 0:
        return 3
    return 4 if REGISTERS > 16 else 2


def _block_cells(rows: _Stretch, columns: _Stretch, lanes: int) -> list[Cell]:
    """Return the cells of a block, row by row."""

    @cache  # The kernel works out one address for each matrix, and finds the cells at constant distances from it.
    def corner(matrix: Matrix) -> Matrix:
        return matrix.at(rows.first, columns.first * lanes)

    def cell(row: int, vector: int) -> Cell:
        return lambda matrix: corner(matrix).at(row, vector * lanes)

    return [cell(row, vector) for row in range(rows.size) for vector in range(columns.size)]


def product(
    a: Matrix,
    b: Matrix,
    shape: tuple[int, int, int],
    finish: Callable[[Cell, Value], object] | Matrix,
    start: Matrix | None = None,
    ones: bool = False,
) -> None:
    """Compute start + a @ b.

    Args:
        a: [rows, depth]. It is read number by number, so it may have any strides, and may be a transposed view.
        b: [depth, columns]. Its rows must be whole vectors, as must those of `start` and of the result.
        shape: A `ProductShape`.
        finish: The matrix [rows, columns] to store the result in. Or it is a function, and `finish(cell, vector)` is
            called for each vector of the result while that is still in a register, to apply an activation, say.
        start: [rows, columns], or None for zeros.
        ones: Take the last row of `a` to be all ones, without reading it. That row gives a bias its gradient.
    """
    row_count, depth, column_count = shape
    code = a.code
    lanes = b.lanes

    def multiply_block(rows: _Stretch, columns: _Stretch) -> None:
        a_rows = a.at(rows.first)
        b_columns = b.at(column=columns.first * lanes)
        row_of_ones = rows.size - 1 if ones and rows.is_remainder else None

        def add_outer_product(k: Index, *sums: Value) -> list[Value]:
            """Add column k of a times row k of b to the block, whose vectors come and go row by row."""
            a_column = a_rows.at(column=k)
            b_row = b_columns.at(k)
            b_vectors = [b_row.at(column=vector * lanes).vector() for vector in range(columns.size)]
            updated = []
            for row in range(rows.size):
                pairs = zip(sums[row * columns.size : (row + 1) * columns.size], b_vectors, strict=True)
                if row == row_of_ones:
                    updated += [total + b_vector for total, b_vector in pairs]
                else:
                    factor = a_column.at(row).load().broadcast(lanes)
                    updated += [factor.multiply_add(b_vector, total) for total, b_vector in pairs]
            return updated

        cells = _block_cells(rows, columns, lanes)
        zero = code.constant(b.element, lanes, 0)
        initial = [zero if start is None else cell(start).vector() for cell in cells]
        results = code.loop(depth, add_outer_product, initial, unrolled=MAX_UNROLLED_DEPTH)
        for cell, result in zip(cells, results, strict=True):
            if isinstance(finish, Matrix):
                cell(finish).store(result)
            else:
                finish(cell, result)

    row_vectors = ceil_div(column_count, lanes)
    for columns in _split(code, row_vectors, _max_block_width(row_vectors)):
        max_rows = min(MAX_BLOCK_VECTORS // columns.size, MAX_BLOCK_ROWS)
        for rows in _split(code, row_count, max_rows, last_apart=ones):
            multiply_block(rows, columns)


def each_cell(like: Matrix, rows: int, columns: int) -> Iterator[Cell]:
    """Loop over the cells of a matrix [rows, columns] that has the element type of `like`."""

    def cell(row: Index, vector: Index) -> Cell:
        return lambda matrix: matrix.at(row, vector * like.lanes)

    for row in like.code.range(rows):
        for vector in like.code.range(ceil_div(columns, like.lanes)):
            yield cell(row, vector)


def fill(memory: Matrix, count: int, number: float) -> None:
    """Set `count` consecutive elements to a number. They must be whole vectors."""
    numbers = memory.code.constant(memory.element, memory.lanes, number)
    for vector in memory.code.range(ceil_div(count, memory.lanes)):
        memory.at(column=vector * memory.lanes).store(numbers)


def _copy_elements(out_element: str, source_element: str, *arguments: Value) -> None:
    """Write the function that `copy` calls."""
    out_address, out_pitch, out_step, source_address, source_pitch, source_step, rows, columns = arguments
    out = Matrix(out_address, out_pitch, out_step, out_element)
    source = Matrix(source_address, source_pitch, source_step, source_element)
    for row in out.code.range(rows):
        out_row = out.at(row)
        source_row = source.at(row)
        for column in out.code.range(columns):
            number = source_row.at(column=column).load()
            out_row.at(column=column).store(number.to(out_element))


def copy(out: Matrix, source: Matrix, rows: Index, columns: int) -> None:
    """Copy a matrix [rows, columns] number by number, between any strides and either precision.

    This is for work that is rare. The strides are passed as arguments, so that one small function serves every copy.
    """
    out.code.call(
        f"copy {source.element} to {out.element}",
        partial(_copy_elements, out.element, source.element),
        *(out.address(), out.pitch, out.step),
        *(source.address(), source.pitch, source.step),
        rows,
        columns,
    )


def transpose(out: Matrix, source: Matrix, rows: int, columns: int) -> None:
    """Set out to source[:rows, :columns].T. It moves whole blocks of 4 × 4, and both must have room for those."""
    code = out.code
    side = TRANSPOSE_BLOCK
    for i in code.range(ceil_div(rows, side)):
        for j in code.range(ceil_div(columns, side)):
            source_block = source.at(side * i, side * j)
            out_block = out.at(side * j, side * i)
            block_rows = [source_block.at(row).load(side) for row in range(side)]

            # With the four rows laid end to end, a column is every fourth number.
            upper = block_rows[0].concatenate(block_rows[1])
            lower = block_rows[2].concatenate(block_rows[3])
            for column in range(side):
                out_block.at(column).store(upper.shuffle(lower, range(column, side * side, side)))
