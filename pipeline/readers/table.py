"""Tables of measurements: pairs of directions with their values, in `.npz` or `.csv`."""

from pathlib import Path

from pipeline.readers.table_csv import read_csv
from pipeline.readers.table_npz import read_npz
from pipeline.readers.table_rows import MAX_ROWS, MIN_ROWS, Rows

__all__ = ["MAX_ROWS", "MIN_ROWS", "Rows", "read_table"]


def read_table(path: Path) -> Rows:
    """Read a table's rows, and name in the log whatever else the file holds."""
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    return read_csv(path)
