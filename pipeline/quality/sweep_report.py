"""A folder of runs as tables, for the terminal, a spreadsheet and a paper."""

import csv
import io
import logging
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from pipeline.files import write_atomically
from pipeline.quality.images import to_png
from pipeline.quality.sweep_plots import quality_against_cost
from pipeline.quality.sweep_rows import (
    FIGURES,
    Group,
    Row,
    differing_settings,
    grouped,
    read_runs,
    short_name,
    short_value,
)
from pipeline.telemetry.console import markdown_table

log = logging.getLogger(__name__)

# Their LaTeX headings, the factor that each is printed times, and whether less is better.
PAPER_FIGURES = {
    "log_error": (r"log error ($\times 10^{-3}$)", 1e3, True),
    "smape": (r"SMAPE (\%)", 100, True),
    "psnr": ("PSNR (dB)", 1, False),
    "parameters": ("weights", 1, True),
    "train_s": ("time (s)", 1, True),
}
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # which the line break before them would read
    | dict(
        zip(
            "\\~^<>|",
            (f"\\text{name}{{}}" for name in ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar")),
            strict=True,
        )
    )
    | {"\n": " ", "\r": " "}
)


def terminal_table(rows: list[Row], keys: list[str]) -> str:
    figures = {name: form for name, form in FIGURES.items() if any(name in row.figures for row in rows)}
    cells = [
        [
            short_name(row),
            *(short_value(key, row.settings.get(key)) for key in keys),
            *(form.format(row.figures[name]) if name in row.figures else "" for name, form in figures.items()),
            row.status.split(":")[0],
        ]
        for row in rows
    ]
    problems = [f"{short_name(row)} {row.status}" for row in rows if ":" in row.status]
    return "\n".join([markdown_table(["run", *keys, *figures, "status"], cells), *problems])


def wall_times(rows: list[Row]) -> list[str]:
    """For each sweep, how long it took and how much its jobs overlapped."""
    sweeps = defaultdict(list)
    for row in rows:
        if row.span:
            sweeps[row.name.rpartition("/")[0]].append(row.span)
    lines = []
    for name, spans in sweeps.items():
        wall = (max(end for _, end in spans) - min(start for start, _ in spans)).total_seconds()
        busy = sum((end - start).total_seconds() for start, end in spans)
        lines.append(f"{name or 'In all'}: {len(spans)} finished in {wall:.1f} s, {busy / wall:.2f} at a time.")
    return lines


def _settings_of(group: Group) -> list[str]:
    return [short_value(key, value) for key, value in group.settings.items()]


def groups_table(groups: list[Group]) -> str:
    def cell(group: Group, name: str) -> str:
        figures = (group.mean(name), group.spread(name))
        if name == "parameters":
            return f"{figures[0]:,.0f}"
        return " ± ".join(FIGURES[name].format(figure) for figure in figures if figure is not None)

    cells = [[*_settings_of(g), str(len(g.rows)), *(cell(g, name) for name in PAPER_FIGURES)] for g in groups]
    table = markdown_table([*groups[0].settings, "runs", *PAPER_FIGURES], cells)
    return f"Over seeds, as mean ± standard deviation:\n{table}"


def latex_table(groups: list[Group]) -> str:
    """The best of each column is bold."""

    def cell(group: Group, name: str) -> str:
        _, factor, is_less_better = PAPER_FIGURES[name]
        if (mean := group.mean(name)) is None:
            return "--"
        means = {other for other in (group.mean(name) for group in groups) if other is not None}
        decimals = max(2 - math.floor(math.log10(abs(mean * factor) or 1)), 0)  # three significant digits
        text = f"{mean * factor:.{decimals}f}"
        text = rf"\mathbf{{{text}}}" if len(means) > 1 and mean == (min if is_less_better else max)(means) else text
        return rf"${text} \pm {spread * factor:.{decimals}f}$" if (spread := group.spread(name)) else f"${text}$"

    keys = list(groups[0].settings) if groups else []
    head = [*(key.translate(LATEX_ESCAPES) for key in keys), "runs", *(entry[0] for entry in PAPER_FIGURES.values())]
    body = [
        [*(x.translate(LATEX_ESCAPES) for x in _settings_of(g)), str(len(g.rows)), *(cell(g, x) for x in PAPER_FIGURES)]
        for g in groups
    ]
    heading, *lines = (" & ".join(cells) + r" \\" for cells in (head, *body))
    opening = rf"\begin{{tabular}}{{{'l' * len(keys)}{'r' * (len(head) - len(keys))}}}"
    note = r"% Mean and standard deviation over seeds. Needs \usepackage{booktabs}."
    return "\n".join([note, opening, r"\toprule", heading, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}", ""])


def _as_csv(table: list[list[Any]]) -> bytes:
    def as_text(value: Any) -> Any:
        """Spreadsheets run text that starts like a formula, and a leading apostrophe stops them."""
        is_risky = isinstance(value, str) and (
            value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r"))
        )
        return f"'{value}" if is_risky else value

    text = io.StringIO()
    csv.writer(text).writerows(map(as_text, line) for line in table)
    return text.getvalue().encode("utf-8-sig", "backslashreplace")  # the mark tells Excel that it is UTF-8


def csv_bytes(rows: list[Row], keys: list[str]) -> bytes:
    lines = [[row.name, *map(row.settings.get, keys), *map(row.figures.get, FIGURES), row.status] for row in rows]
    return _as_csv([["run", *keys, *FIGURES, "status"], *lines])


def groups_csv(groups: list[Group]) -> bytes:
    head = [*(groups[0].settings if groups else ()), "runs", *(x + end for x in FIGURES for end in ("", "_std"))]
    lines = [
        [
            *group.settings.values(),
            len(group.rows),
            *(x for name in FIGURES for x in (group.mean(name), group.spread(name))),
        ]
        for group in groups
    ]
    return _as_csv([head, *lines])


def write_report(root: Path, out: Path) -> None:
    rows = read_runs(root)
    keys = differing_settings(rows)
    groups = grouped(rows, keys)
    over_seeds = [groups_table(groups)] if any(len(group.rows) > 1 for group in groups) else []
    log.info("\n".join([terminal_table(rows, keys), *over_seeds, *wall_times(rows)]))
    files = {
        "report.csv": csv_bytes(rows, keys),
        "report-groups.csv": groups_csv(groups),
        "report.tex": latex_table(groups).encode(errors="backslashreplace"),
        "report.png": to_png(quality_against_cost(groups)),
    }
    for name, content in files.items():
        write_atomically(out / name, content)
    log.info(f"Wrote {', '.join(files)} to {out}")
