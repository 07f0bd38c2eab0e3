"""Finding the header of a CSV table, and its row of units, among the file's first lines."""

import csv
import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.readers.measured.table_headings import Column, bare_unit, choose_columns, named_columns, unit_factor
from pipeline.readers.text import is_number

SEPARATORS = ",;\t"
# Between spaces, a cell is a quoted text or a word, together with any units in brackets that follow it.
_CELL_BETWEEN_SPACES = re.compile(r'"[^"]*"|\S+(?: +(?:\([^()]*\)|\[[^][]*\]))*')


@dataclass(frozen=True)
class Header:
    cells: list[str]
    separator: str
    columns: list[Column]  # those that are read
    title_lines: list[int]  # the numbers of the lines above it that hold something else
    last_line: int  # the number of its own line, or of the row of units below it


def _is_blank(line: str) -> bool:
    return not line.strip(f'{SEPARATORS}" \r\n')


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.strip(" \r\n")], delimiter=separator, skipinitialspace=True), [])


def _headings(line: str, separator: str) -> list[str]:
    line = line.lstrip("#%/! ")  # NumPy, MATLAB and others write the header as a comment
    if separator == " ":
        return [cell.strip('"') for cell in _CELL_BETWEEN_SPACES.findall(line)]
    return _split(line, separator)


def _locate_header(lines: Sequence[str]) -> tuple[int, str]:
    """The index of the line that has the most of our names, and the separator that shows them."""

    def merit(candidate: tuple[int, str]) -> tuple[int, int]:
        index, separator = candidate
        cells = _headings(lines[index], separator)
        names = {column.name for column in named_columns(cells)}
        # Of two lines with the same names the shorter wins, since the other is a comment on it.
        return len(names), -len(cells) if names else 0

    candidates = []
    for index, line in enumerate(lines):
        separators = [separator for separator in SEPARATORS if separator in line] or [" "]
        candidates += [(index, separator) for separator in separators]
    return max(candidates, key=merit)


def _units_in(line: str, separator: str, width: int, columns: Sequence[Column], is_above: bool) -> list[str] | None:
    """The cells of a line next to the header, if they are units. The header has `width` cells."""
    cells = _split(line.lstrip("# "), separator)
    if separator == " " and len(cells) != width:
        return None  # nothing says which unit belongs to which column
    cells += [""] * (width - len(cells))

    stated = [(column.name, cells[column.index]) for column in columns if cells[column.index].strip() not in ("", "1")]
    if not stated or any(is_number(cell) for _, cell in stated):
        return None
    # A title or a comment may say anything, so it counts only if it holds a unit that we know.
    if is_above or line.lstrip().startswith("#"):
        has_known_unit = any(unit_factor(name, bare_unit(cell)) for name, cell in stated)
        return cells if has_known_unit else None
    return cells


def _with_units(columns: Sequence[Column], cells: Sequence[str]) -> list[Column]:
    result = []
    for column in columns:
        if unit := bare_unit(cells[column.index]):
            column = dataclasses.replace(column, units=(*column.units, unit))
        result.append(column)
    return result


def find_header(path: Path, lines: Sequence[str]) -> Header:
    """The header among a file's first lines. The nearest line above or below it may give the units."""
    index, separator = _locate_header(lines)
    cells = _headings(lines[index], separator)
    columns = named_columns(cells)
    if not columns and any("\0" in line for line in lines):
        raise PipelineError(f"{path} is not a text file. Save the table as CSV.")

    above = [other for other in range(index) if not _is_blank(lines[other])]
    if above and (units := _units_in(lines[above[-1]], separator, len(cells), columns, is_above=True)):
        columns = _with_units(columns, units)
        above.pop()

    below = [other for other in range(index + 1, len(lines)) if not _is_blank(lines[other])]
    if below and (units := _units_in(lines[below[0]], separator, len(cells), columns, is_above=False)):
        columns = _with_units(columns, units)
        index = below[0]

    return Header(
        cells=cells,
        separator=separator,
        columns=choose_columns(path, cells, columns),
        title_lines=[other + 1 for other in above],
        last_line=index + 1,
    )
