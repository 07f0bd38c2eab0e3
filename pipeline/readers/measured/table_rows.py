"""The rows of a table, and the checks that they must pass in any file format."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from pipeline.errors import PipelineError
from pipeline.references.rows import Rows

MIN_ROWS = 10
MAX_ROWS = 2**24
MAX_MAGNITUDE = 1e30  # anything larger is an instrument's mark for a missing value
LENGTH_TOLERANCE = 0.02  # vectors that were written with two decimals are still directions

# Says where a row stands in its file, as the start of a message.
Locate = Callable[[int], str]


def too_many_rows(path: Path) -> PipelineError:
    return PipelineError(f"{path} is past the limit of {MAX_ROWS:,} rows. Take a random part of it.")


def require_row_count(path: Path, count: int) -> None:
    if not MIN_ROWS <= count <= MAX_ROWS:
        raise PipelineError(f"{path} has {count:,} rows, and a table must have {MIN_ROWS} to {MAX_ROWS:,}.")


def refuse_bad_rows(is_bad: np.ndarray, locate: Locate, complaint: Callable[[int], str]) -> None:
    """Raise an error that describes the first bad row, and counts the others."""
    if not is_bad.any():
        return
    first = int(is_bad.argmax())
    message = f"{locate(first)}: {complaint(first)}"
    if others := int(is_bad.sum()) - 1:
        message += f" {others:,} more rows are like it."
    raise PipelineError(message)


def require_finite(name: str, column: np.ndarray, locate: Locate) -> None:
    is_finite = np.abs(column.reshape(len(column), -1)) < MAX_MAGNITUDE
    refuse_bad_rows(~is_finite.all(axis=1), locate, lambda row: f"{name} is {column[row]}. Mend or remove the row.")


def _normalized(name: str, vectors: np.ndarray, locate: Locate) -> np.ndarray:
    length = np.linalg.norm(vectors, axis=1)
    refuse_bad_rows(
        np.abs(length - 1) > LENGTH_TOLERANCE,
        locate,
        lambda row: f"{name} = {vectors[row]} has the length {length[row]:.3g}, and a direction has 1.",
    )
    return vectors / length[:, None]


def make_rows(wi: np.ndarray, wo: np.ndarray, values: np.ndarray, *, has_cosine: bool, locate: Locate) -> Rows:
    """Rows from directions [N, 3] and values [N, 3] or [N, 1], which are f·cos if `has_cosine` and otherwise f."""
    wi = _normalized("wi", wi, locate)
    wo = _normalized("wo", wo, locate)
    if not has_cosine:
        values = values * np.abs(wo[:, 2:])
    colours = np.broadcast_to(values, (len(values), 3))
    return Rows(wi.astype(np.float32), wo.astype(np.float32), colours.astype(np.float32))
