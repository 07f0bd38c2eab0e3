"""Tables of measurements: pairs of directions with their values, in `.npz` or `.csv`.

A value must be finite, and a vector's length within 2% of 1. A unit such as `×10⁻³` is refused, since it can be read
both ways.
"""

from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.readers.formats import FileRequest
from pipeline.readers.measured.table_csv import read_csv
from pipeline.readers.measured.table_npz import read_npz
from pipeline.readers.photographs.flat_sample import of_table
from pipeline.references.base import Reference
from pipeline.references.rows import Rows
from pipeline.references.table import Measurements


def read_table(path: Path) -> Rows:
    """Read a table's rows, and name in the log whatever else the file holds."""
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    return read_csv(path)


def read(request: FileRequest) -> Reference:
    """A table with uv is a flat sample, as photographs are."""
    rows = read_table(request.path)
    if rows.point is not None:
        return of_table(request, rows)
    if request.options or request.type == "photos":
        raise PipelineError(
            f"{request.path} has no uv, so it is no flat sample. Use bsdf=file, with no other key than bsdf.path."
        )
    return Measurements(rows)
