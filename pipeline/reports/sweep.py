"""The report on a folder of runs: tables for the terminal, a spreadsheet and a paper, and a plot."""

import logging
from pathlib import Path

from pipeline.ownership import Outputs
from pipeline.quality.images import to_pdf, to_png
from pipeline.reports.comparison import Comparison
from pipeline.reports.latex import latex_table
from pipeline.reports.plots import quality_against_cost
from pipeline.reports.runs import (
    FIGURE_RECORD,
    Row,
    add_renders,
    differing_settings,
    grouped,
    read_runs,
    telling_settings,
)
from pipeline.reports.spreadsheets import csv_bytes, groups_csv
from pipeline.reports.terminal import comparison_table, groups_table, stages_table, terminal_table, wall_times

log = logging.getLogger(__name__)

FILES = ("report.csv", "report-groups.csv", "report.tex", "report.png", "report-plots.pdf")
EARLIER_REPORT = ("report.csv", rb"\xef\xbb\xbfrun,.*,status\r")


def report_outputs(out: Path) -> Outputs:
    """Return where a report goes. A folder in which it would replace the user's files is refused."""
    outputs = Outputs(out, "report")
    outputs.require_replaceable(FILES, EARLIER_REPORT)
    return outputs


def _terminal_keys(rows: list[Row], keys: list[str]) -> list[str]:
    """Where the swept names are known, they stand for the many settings that they expand to."""
    if any(row.overridden for row in rows):
        return telling_settings(rows, keys)
    return keys


def write_report(root: Path, out: Path) -> None:
    rows = read_runs(root)
    records = (folder / FIGURE_RECORD for folder in (out, root))
    if record := next(filter(Path.is_file, records), None):
        add_renders(rows, root, record)
    keys = differing_settings(rows)
    groups = grouped(rows, keys)
    comparison = Comparison.of(groups)

    sections = [terminal_table(rows, _terminal_keys(rows, keys))]
    if any(len(group.rows) > 1 for group in groups):
        sections.append(groups_table(groups))
    if comparison.is_grid:
        sections.append(comparison_table(comparison))
    if any(any(row.stages.values()) for row in rows):
        sections.append(stages_table(rows))
    log.info("\n".join([*sections, *wall_times(rows)]))

    plots = quality_against_cost(groups)
    files = {
        "report.csv": csv_bytes(rows, keys),
        "report-groups.csv": groups_csv(groups, [key for key in keys if key != "seed"]),
        "report.tex": latex_table(groups).encode(errors="backslashreplace"),
        "report.png": to_png(plots),
        "report-plots.pdf": to_pdf(plots),
    }
    report_outputs(out).write(files)
    log.info(f"Wrote {', '.join(files)} to {out}")
