"""Tables of measurements: pairs of directions with their values, in `.npz` or `.csv`."""

from pathlib import Path

from pipeline.readers.formats import FileRequest
from pipeline.readers.measured.table_csv import read_csv
from pipeline.readers.measured.table_npz import read_npz
from pipeline.references.rows import Rows
from pipeline.references.table import Measurements


def read_table(path: Path) -> Rows:
    """Read a table's rows, and name in the log whatever else the file holds."""
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    return read_csv(path)


def read(request: FileRequest) -> Measurements:
    return Measurements(read_table(request.path))
