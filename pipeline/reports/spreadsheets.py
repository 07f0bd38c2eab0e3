"""A sweep's runs and groups as CSV files."""

import csv
import io
from collections.abc import Sequence

from pipeline.reports.runs import METRICS, Group, Row
from pipeline.stages import STAGES


def _as_text(value: object) -> object:
    """Spreadsheets run text that starts like a formula, and a leading apostrophe stops them."""
    if isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r"))):
        return f"'{value}"
    return value


def _as_csv(table: Sequence[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, line) for line in table)
    return text.getvalue().encode("utf-8-sig", "backslashreplace")  # the mark tells Excel that it is UTF-8


def csv_bytes(rows: list[Row], keys: list[str]) -> bytes:
    headings = ["run", *keys, *METRICS, *(f"stage/{name}" for name in STAGES), "status"]
    lines = []
    for row in rows:
        figures = [*map(row.figures.get, METRICS), *map(row.stages.get, STAGES)]
        lines.append([row.name, *map(row.settings.get, keys), *figures, row.status])
    return _as_csv([headings, *lines])


def groups_csv(groups: list[Group], keys: Sequence[str]) -> bytes:
    """A line for each group, with these of its settings."""
    headings = [*keys, "runs"]
    for name in METRICS:
        headings += [name, f"{name}_std"]

    lines = []
    for group in groups:
        line = [*map(group.rows[0].settings.get, keys), len(group.rows)]
        for name in METRICS:
            line += [group.mean(name), group.spread(name)]
        lines.append(line)
    return _as_csv([headings, *lines])
