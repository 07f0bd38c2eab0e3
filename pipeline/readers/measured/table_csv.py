"""A table in a CSV file, as instruments and spreadsheets write it.

In a column of labels, `#7` is a sample's number and not a comment, unless other rows have plain numbers there.
"""

import csv
import itertools
import logging
import re
from array import array
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from pipeline.errors import PipelineError, listed
from pipeline.readers.measured.foreign import refuse_foreign_format
from pipeline.readers.measured.table_angles import directions_from_angles
from pipeline.readers.measured.table_header import Header, find_header
from pipeline.readers.measured.table_headings import ANGLES, UV, VECTORS
from pipeline.readers.measured.table_rows import MAX_ROWS, make_rows, require_finite, require_row_count, too_many_rows
from pipeline.readers.text import is_number, open_text, to_number
from pipeline.references.rows import Rows

log = logging.getLogger(__name__)

MAX_HEADER_LINE = 200  # titles and instrument settings may stand above it
MAX_HEADER_LENGTH = 2**16
SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")
SUMMARY_LABELS = ("total", "sum", "mean", "average")
SAMPLE_NUMBER = re.compile(r"#\d+")


class _Body:
    """The lines below the header: their numbers, and a record of what else they hold."""

    def __init__(self, path: Path, header: Header) -> None:
        self.path = path
        self.header = header
        self.numbers = array("d")  # row after row, in the order of `header.columns`
        self.lines = array("q")  # the line of each row
        self.comment_lines: list[int] = []
        self.disabled_lines: list[int] = []  # comments that would otherwise be rows

        self.used = {column.index for column in header.columns}
        self.needed_cells = max(self.used) + 1
        self.unused = {index for index, heading in enumerate(header.cells) if heading and index not in self.used}
        self.unheaded = [index for index, heading in enumerate(header.cells) if not heading]

        # In a first column of labels, #7 is a sample's number, unless other rows have plain numbers there.
        self.hash_numbered_lines: list[int] = []
        self.has_plain_numbers = False
        self.first_label = ""  # if the rows are labelled "mean" from the first on, they are the measurements

    def read(self, lines: Iterable[str]) -> None:
        reader = csv.reader(lines, delimiter=self.header.separator, skipinitialspace=True)
        last_line = self.header.last_line
        for cells in reader:
            line = last_line + 1
            last_line = self.header.last_line + reader.line_num
            if last_line > line:
                self._refuse_open_quote(cells, line, last_line)
            if any(cells) and not self._skip_comment(cells, line):
                self._add_row(cells, line)
        if self.has_plain_numbers and self.hash_numbered_lines:
            self._disable(self.hash_numbered_lines)

    def _refuse_open_quote(self, cells: list[str], line: int, last_line: int) -> None:
        """A note in quotes may span lines, but one stray quote makes a single cell of the rows after it."""
        for cell in cells:
            for part in cell.splitlines()[1:]:
                if sum(map(is_number, part.split(self.header.separator))) >= len(self.used):
                    raise PipelineError(
                        f"{self.path}, line {line}: a quotation mark opens a cell that takes in the rows down to "
                        f"line {last_line}. Close it, or remove it."
                    )

    def _skip_comment(self, cells: list[str], line: int) -> bool:
        """Record the line if it is a comment, and say whether it is."""
        first = cells[0]
        if not first.startswith("#") or SPREADSHEET_ERROR.fullmatch(first):
            return False
        is_like_a_row = sum(is_number(cell.lstrip("# ")) for cell in cells) >= len(self.used)
        if is_like_a_row and 0 not in self.used and SAMPLE_NUMBER.fullmatch(first):
            self.hash_numbered_lines.append(line)
            return False
        if is_like_a_row:
            self.disabled_lines.append(line)
        else:
            self.comment_lines.append(line)
        return True

    def _require_width(self, cells: list[str], line: int) -> None:
        width = len(self.header.cells)
        is_short = len(cells) < self.needed_cells
        if self.header.separator == " ":  # there, an empty cell would shift the others into its place
            is_short = len(cells) < width or not cells[width - 1]
        if is_short or any(cells[width:]):
            count = sum(map(bool, cells)) if self.header.separator == " " else len(cells)
            raise PipelineError(f"{self.path}, line {line}: {count} cells under {width} headings.")

    def _add_row(self, cells: list[str], line: int) -> None:
        if len(self.lines) == MAX_ROWS:
            raise too_many_rows(self.path)
        if cells[0].lower().rstrip(": ") in SUMMARY_LABELS and self.lines and cells[0] != self.first_label:
            raise PipelineError(f"{self.path}, line {line}: {cells[0]!r} sums up other rows. Remove the line.")
        if not self.lines:
            self.first_label = cells[0]
        self._require_width(cells, line)
        for column in self.header.columns:
            try:
                self.numbers.append(to_number(cells[column.index]))
            except ValueError:
                raise PipelineError(
                    f"{self.path}, line {line}: {column.name} is {cells[column.index]!r:.40}, and not a number."
                ) from None
        self.lines.append(line)

        self.has_plain_numbers |= cells[0].isdigit()
        for index in self.unheaded:
            if index < len(cells) and cells[index]:
                self.unused.add(index)

    def _disable(self, lines: list[int]) -> None:
        """Take back rows that have turned out to be comments."""
        is_kept = ~np.isin(self.lines, lines)
        self.numbers = array("d", self.matrix()[is_kept].tobytes())
        self.lines = array("q", np.asarray(self.lines)[is_kept].tobytes())
        self.disabled_lines = sorted(self.disabled_lines + lines)

    def matrix(self) -> np.ndarray:
        """The numbers as [rows, columns]."""
        return np.frombuffer(self.numbers).reshape(len(self.lines), len(self.used))

    def name_what_is_unused(self) -> None:
        if self.unused:
            headings = [self.header.cells[index] or f"column {index + 1}" for index in sorted(self.unused)]
            log.warning(f"{self.path}: these columns are not used: {listed([f'{name!r:.80}' for name in headings])}.")
        if self.disabled_lines:
            log.warning(
                f"{self.path}: these lines look like rows, but start with # and are not used: "
                f"{listed(self.disabled_lines)}."
            )
        if skipped := self.header.title_lines + self.comment_lines:
            log.info(f"{self.path}: these lines are above the header or are comments: {listed(skipped)}.")


def _to_rows(body: _Body) -> Rows:
    path = body.path
    columns = body.header.columns
    require_row_count(path, len(body.lines))

    def locate(row: int) -> str:
        return f"{path}, line {body.lines[row]}"

    numbers = {column.name: values for column, values in zip(columns, body.matrix().T, strict=True)}
    for name, values in numbers.items():
        require_finite(name, values, locate)

    if "theta_i" in numbers:
        wi, wo = directions_from_angles(path, columns, numbers, locate)
    else:
        wi = np.column_stack([numbers[name] for name in VECTORS[:3]])
        wo = np.column_stack([numbers[name] for name in VECTORS[3:]])

    channels = [column for column in columns if column.name not in (*VECTORS, *ANGLES, *UV)]
    colours = np.column_stack([numbers[column.name] * (column.factor or 1.0) for column in channels])
    rows = make_rows(wi, wo, colours, has_cosine=channels[0].name.startswith("value"), locate=locate)
    return rows._replace(point=np.column_stack([numbers[name] for name in UV]) if "u" in numbers else None)


def read_csv(path: Path) -> Rows:
    refuse_foreign_format(path)
    try:
        with open_text(path) as file:
            first_lines = [file.readline(MAX_HEADER_LENGTH) for _ in range(MAX_HEADER_LINE + 1)]
            header = find_header(path, first_lines)
            body = _Body(path, header)
            body.read(itertools.chain(first_lines[header.last_line :], file))
    except csv.Error as error:
        raise PipelineError(f"{path} is not a CSV file ({error}). Look for a stray quotation mark.") from None
    rows = _to_rows(body)
    body.name_what_is_unused()
    return rows
