"""A table in a NumPy archive: the arrays `wi`, `wo`, and `value` (f·cos) or `brdf` (f), and perhaps `uv`."""

import logging
import zipfile
from pathlib import Path

import numpy as np

from pipeline.errors import PipelineError, cause_of, listed
from pipeline.readers.measured.table_rows import MAX_ROWS, make_rows, require_finite, require_row_count, too_many_rows
from pipeline.references.rows import Rows

log = logging.getLogger(__name__)

DIRECTIONS = ("wi", "wo")
VALUES = ("value", "brdf")
MAX_ARRAY_BYTES = MAX_ROWS * 3 * 8 + 4096  # three doubles to a row, and the array's header


def _load(path: Path) -> tuple[dict[str, np.ndarray], list[str]]:
    """The arrays that have one of our names, and the names of all arrays."""
    with zipfile.ZipFile(path) as archive:
        sizes = {entry.filename.removesuffix(".npy"): entry.file_size for entry in archive.infolist()}

    contents = f"It has: {listed(list(sizes)) or 'none'}."
    for name in DIRECTIONS:
        if name not in sizes:
            raise PipelineError(f"{path} has no array {name}. {contents}")
    if not any(name in sizes for name in VALUES):
        raise PipelineError(f"{path} has no array value (f·cos) or brdf (f). {contents}")

    ours = [name for name in (*DIRECTIONS, *VALUES, "uv") if name in sizes]
    if any(sizes[name] > MAX_ARRAY_BYTES for name in ours):
        raise too_many_rows(path)
    with np.load(path) as stored:
        arrays = {name: np.asarray(stored[name]).astype(np.float64, casting="same_kind") for name in ours}
    return arrays, list(sizes)


def read_npz(path: Path) -> Rows:
    try:
        arrays, all_names = _load(path)
    except (zipfile.BadZipFile, ValueError, TypeError, EOFError, MemoryError) as error:
        raise PipelineError(
            f"{path} is not an archive of numbers ({cause_of(error)}). Write it with np.savez."
        ) from None
    count = len(np.atleast_1d(arrays["wi"]))

    # Of two arrays of values, one in colour is preferred, and then the one that has the cosine.
    present = [name for name in VALUES if name in arrays]
    in_colour = [name for name in present if arrays[name].shape == (count, 3)]
    quantity = (in_colour or present)[0]
    used = (*DIRECTIONS, quantity, *{"uv"} & arrays.keys())

    for name in used:
        shapes: list[tuple[int, ...]] = [(count, 2 if name == "uv" else 3)]
        if name == quantity:
            shapes += [(count, 1), (count,)]
        if arrays[name].shape not in shapes:
            raise PipelineError(
                f"{path}: {name} has the shape {list(arrays[name].shape)}. "
                f"Give [N, {shapes[0][1]}], a row for each sample."
            )
    require_row_count(path, count)

    def locate(row: int) -> str:
        return f"{path}, row {row} (counted from 0)"

    for name in used:
        require_finite(name, arrays[name], locate)
    values = arrays[quantity].reshape(count, -1)
    rows = make_rows(arrays["wi"], arrays["wo"], values, has_cosine=quantity == "value", locate=locate)

    if unused := [repr(name) for name in all_names if name not in used]:
        log.warning(f"{path}: only {listed(used)} are read. These arrays are not used: {listed(unused)}.")
    return rows._replace(point=arrays.get("uv"))
