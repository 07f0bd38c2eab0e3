"""Tables of measurements: pairs of directions with their values, in `.npz` or `.csv`."""

import csv
import itertools
import re
import zipfile
from array import array
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.errors import PipelineError, cause_of
from pipeline.materials import spherical

MIN_ROWS, MAX_ROWS = 10, 2**24
UNIT_TOLERANCE = 0.02  # vectors that were written with two decimals are still directions
VALUES = "value (f·cos) or brdf (f)"
LINES_BEFORE_HEADER = 200  # of titles and instrument settings, at most
KNOWN_HEADING = re.compile("w[io][xyz]|(theta|phi)[io]|(value|brdf)[rgb]?")
SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")


class Rows(NamedTuple):
    wi: np.ndarray  # each [N, 3]
    wo: np.ndarray
    value: np.ndarray  # f·cos
    point: np.ndarray | None = None  # [N, P], of a material that varies

    def at(self, index: np.ndarray) -> "Rows":
        return Rows(*(column[index] for column in self if column is not None))


def _refuse_first(is_bad: np.ndarray, where: Callable[[int], str], complaint: Callable[[int], str]) -> None:
    if is_bad.any():
        row, others = int(is_bad.argmax()), int(is_bad.sum()) - 1
        raise PipelineError(f"{where(row)}: {complaint(row)}{f' {others:,} more rows are like it.' if others else ''}")


def _require_finite(columns: Mapping[str, np.ndarray], where: Callable[[int], str]) -> None:
    for name, column in columns.items():
        is_bad = ~(np.abs(column.reshape(len(column), -1)) < 1e30).all(axis=1)
        _refuse_first(is_bad, where, lambda row: f"{name} is {column[row]}. Mend or remove the row.")  # noqa: B023


def _rows(columns: dict[str, np.ndarray], where: Callable[[int], str]) -> Rows:
    for name in ("wi", "wo"):
        length = np.linalg.norm(vectors := columns[name], axis=1)
        _refuse_first(
            np.abs(length - 1) > UNIT_TOLERANCE,
            where,
            lambda row: f"{name} = {vectors[row]} has the length {length[row]:.3g}, and a direction has 1.",  # noqa: B023
        )
        columns[name] = vectors / length[:, None]
    value = columns["value"] if "value" in columns else columns["brdf"] * np.abs(columns["wo"][:, 2:])
    return Rows(*(np.broadcast_to(x, (len(x), 3)).astype(np.float32) for x in (columns["wi"], columns["wo"], value)))


def _require_count(path: Path, count: int) -> None:
    if not MIN_ROWS <= count <= MAX_ROWS:
        raise PipelineError(f"{path} has {count:,} rows, and a table must have {MIN_ROWS} to {MAX_ROWS:,}.")


def _read_npz(path: Path) -> Rows:
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {entry.filename.removesuffix(".npy"): entry.file_size for entry in archive.infolist()}
        names = ["wi", "wo", "value" if "value" in sizes else "brdf"]
        if missing := [name for name in names if name not in sizes]:
            wanted = VALUES if missing[0] == "brdf" else missing[0]
            raise PipelineError(f"{path} has no array {wanted}. It has: {', '.join(sizes) or 'none'}.")
        if max(sizes[name] for name in names) > MAX_ROWS * 24 + 4096:
            raise PipelineError(f"{path} is past the limit of {MAX_ROWS:,} rows. Take a random part of it.")
        with np.load(path) as stored:
            columns = {name: stored[name].astype(np.float64, casting="same_kind") for name in names}
    except (zipfile.BadZipFile, ValueError, TypeError, EOFError, MemoryError) as error:
        raise PipelineError(
            f"{path} is not an archive of numbers ({cause_of(error)}). Write it with np.savez."
        ) from None

    count = len(np.atleast_1d(columns["wi"]))
    for name, column in columns.items():
        if column.shape not in ([(count, 3)] if name in ("wi", "wo") else [(count, 3), (count, 1), (count,)]):
            raise PipelineError(
                f"{path}: {name} has the shape {list(column.shape)}. Give [N, 3], a row for each sample."
            )
    _require_count(path, count)

    def where(row: int) -> str:
        return f"{path}, row {row} (counted from 0)"

    _require_finite(columns, where)
    return _rows({name: column.reshape(count, -1) for name, column in columns.items()}, where)


def _heading(text: str) -> tuple[str, str]:
    """A column's name without case or punctuation, and the unit of an angle: `Theta_i (deg)` gives thetai and deg."""
    name = re.sub(r"[^a-z]", "", text.lower().replace("θ", "theta").replace("φ", "phi").replace("°", "deg"))
    angle = re.fullmatch(r"((?:theta|phi)[io])(?:n|ut)?(?:(deg|rad)\w*)?", name)
    return (angle[1], angle[2] or "") if angle else (name, "")


def _chosen_columns(path: Path, header: Sequence[str]) -> dict[str, int]:
    names = [_heading(text)[0] for text in header]
    has_angles = "wix" not in names and any(name.startswith(("theta", "phi")) for name in names)
    wanted = [f"{w}_{axis}" for w in ("wi", "wo") for axis in "xyz"]
    if has_angles:
        wanted = ["theta_i", *(["phi_i"] if "phii" in names else []), "theta_o", "phi_o"]
    kind = "value" if any(name.startswith("value") for name in names) else "brdf"
    wanted += [kind] if kind in names else [f"{kind}_{channel}" for channel in "rgb"]
    for name in wanted:
        if (count := names.count(name.replace("_", ""))) != 1:
            raise PipelineError(
                f"{path} has {count or 'no'} column{'s' * (count > 1)} {name}. Its header has: "
                f"{', '.join(header)[:200]!r}. Save it as UTF-8, with wi_x, wi_y, wi_z, wo_x, wo_y, wo_z or theta_i, "
                "phi_i, theta_o, phi_o; and value_r, value_g, value_b for f·cos, or brdf_r, brdf_g, brdf_b for f."
            )
    return {name: names.index(name.replace("_", "")) for name in wanted}


def _directions(columns: dict[str, np.ndarray], units: set[str], where: Callable[[int], str]) -> list[np.ndarray]:
    # Nobody measures only within 3.2° of the normal, so without a unit the polar angles tell.
    largest = max(np.abs(columns[name]).max() for name in ("theta_i", "theta_o"))
    to_radians = np.pi / 180 if "deg" in units or ("rad" not in units and largest > 3.2) else 1
    vectors = []
    for side in "io":
        theta, phi = (to_radians * columns.get(f"{angle}_{side}", np.zeros(1)) for angle in ("theta", "phi"))
        _refuse_first(np.abs(theta) > np.pi + 0.01, where, lambda row: f"theta_{side} is over 180°.")  # noqa: B023
        vectors.append(spherical.from_angles(np.cos(theta), phi + np.pi * (theta < 0)))
    return vectors


def _split(line: str) -> tuple[list[str], str]:
    """The cells of what may be the header, and their separator."""
    separator = max(",;\t", key=line.count) if re.search("[,;\t]", line) else " "
    return next(csv.reader([line.lstrip("# ")], delimiter=separator, skipinitialspace=True), []), separator


def _known(cells: Sequence[str]) -> float:
    """How many are our headings. Of two lines with as many, the shorter wins: the other is a comment on them."""
    count = sum(bool(KNOWN_HEADING.fullmatch(_heading(cell)[0])) for cell in cells)
    return count + count / (len(cells) + 1)


def _read_csv(path: Path) -> Rows:
    numbers, lines = array("d"), array("q")
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        top = [file.readline(2**16) for _ in range(LINES_BEFORE_HEADER)]
        try:
            skipped, (header, separator) = max(enumerate(map(_split, top), 1), key=lambda line: _known(line[1][0]))
            chosen = _chosen_columns(path, header)
            body = itertools.chain(top[skipped:], file)
            for cells in (reader := csv.reader(body, delimiter=separator, skipinitialspace=True)):
                if not any(cells) or (cells[0].startswith("#") and not SPREADSHEET_ERROR.fullmatch(cells[0])):
                    continue
                lines.append(skipped + reader.line_num)
                if len(lines) > MAX_ROWS:
                    raise PipelineError(f"{path} is past the limit of {MAX_ROWS:,} rows. Take a random part of it.")
                if any(cells[len(header) :]) or len(cells) <= max(chosen.values()):
                    raise PipelineError(f"{path}, line {lines[-1]}: {len(cells)} cells under {len(header)} headings.")
                for name, index in chosen.items():
                    try:
                        numbers.append(float(cells[index].replace(",", ".")))  # a decimal comma
                    except ValueError:
                        raise PipelineError(
                            f"{path}, line {lines[-1]}: {name} is {cells[index]!r:.40}, and not a number."
                        ) from None
        except csv.Error as error:
            raise PipelineError(f"{path} is not a CSV file ({error}). Save it as UTF-8.") from None
    _require_count(path, len(lines))

    def where(row: int) -> str:
        return f"{path}, line {lines[row]}"

    columns = dict(zip(chosen, np.frombuffer(numbers).reshape(len(lines), -1).T, strict=True))
    _require_finite(columns, where)
    kinds = ("wi", "wo", "value", "brdf")
    parts = {kind: [column for name, column in columns.items() if name.startswith(kind)] for kind in kinds}
    vectors = {kind: np.column_stack(part) for kind, part in parts.items() if part}
    if "theta_i" in columns:
        units = {_heading(header[index])[1] for index in chosen.values()} - {""}
        if len(units) > 1:
            raise PipelineError(f"{path} has angles in both degrees and radians. Use one unit.")
        vectors["wi"], vectors["wo"] = _directions(columns, units, where)
    return _rows(vectors, where)


def read_table(path: Path) -> Rows:
    return _read_npz(path) if path.suffix.lower() == ".npz" else _read_csv(path)
