"""A folder of runs as one table and one plot."""

import csv
import dataclasses
import io
import json
import logging
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from pipeline.config import flatten
from pipeline.errors import PipelineError
from pipeline.files import write_atomically
from pipeline.materials.probe import NOTABLE_DELTA_SHARE
from pipeline.quality.images import to_png
from pipeline.run_folder import RunFolder
from pipeline.telemetry.console import markdown_table

log = logging.getLogger(__name__)

# The keys of a summary that get a column, and their form on the terminal.
FIGURES = {
    "smape": "{:.3%}",
    "albedo_error_worst": "{:.2%}",
    "psnr": "{:.1f}",
    "parameters": "{:,}",
    "step_ms": "{:.3f}",
    "kernels_per_step": "{:.3g}",
    "recompiles": "{}",
    "warmup_s": "{:.1f}",
    "train_s": "{:.2f}",
}
MAX_LABELLED_POINTS = 24


@dataclass
class Row:
    name: str
    status: str = "unfinished"
    settings: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, Any] = field(default_factory=dict)
    span: tuple[datetime, datetime] | None = None


def _read_run(folder: RunFolder, name: str) -> Row:
    row = Row(name)
    try:
        row.settings = flatten(dataclasses.asdict(folder.read_config()))
        if folder.summary.exists():
            summary = json.loads(folder.summary.read_bytes())
            row.figures = {key: float(value) for key, value in (summary | summary["quality"]).items() if key in FIGURES}
            row.figures |= {key: int(row.figures[key]) for key in ("parameters", "recompiles")}
            row.settings |= {key: summary[key] for key in ("variant", "engine", "threads")}
            row.span = datetime.fromisoformat(summary["started"]), datetime.fromisoformat(summary["finished"])
            row.status = summary["quality"].get("verdict", "done")
            if "left_out" not in summary["quality"] and summary["traits"]["delta_share"] > NOTABLE_DELTA_SHARE:
                row.status = "stale: its figures ignore the delta lobes that it leaves out. resume= scores it again."
        elif folder.error.exists():
            row.status = f"failed: {folder.error.read_text('utf-8', 'replace').strip()}"
    except (PipelineError, OSError, ValueError, LookupError, TypeError) as error:
        row.status = f"unreadable: {error}"
    return row


def read_runs(root: Path) -> list[Row]:
    folders = (RunFolder(path) for path in {file.parent for file in root.rglob("config.yaml")})
    runs = [folder for folder in folders if any(file.exists() for file in (folder.log, folder.summary, folder.error))]
    if not runs:
        raise PipelineError(f"runs={root} holds no runs. Name a sweep's folder, such as one in outputs/.")

    def job_order(folder: RunFolder) -> tuple[Path, int, str]:
        return folder.path.parent, len(folder.path.name.split("_")[0]), folder.path.name

    return [_read_run(folder, folder.path.relative_to(root).as_posix()) for folder in sorted(runs, key=job_order)]


def differing_settings(rows: list[Row]) -> list[str]:
    """A failed job's `auto` is left unresolved, which is no difference."""
    keys = dict.fromkeys(key for row in rows for key in row.settings)
    readable = [row.settings for row in rows if row.settings]
    return [key for key in keys if len({str(settings.get(key)) for settings in readable} - {"auto"}) > 1]


def _short(key: str, value: Any) -> str:
    return "" if value is None else Path(value).name if key.endswith((".path", ".filename")) else str(value)


def _number(row: Row) -> str:
    """A sweep job's folder spells out its settings, which have columns of their own."""
    parent, _, name = row.name.rpartition("/")
    return f"{parent}/{name.split('_')[0]}".lstrip("/") if name.split("_")[0].isdigit() else row.name


def terminal_table(rows: list[Row], keys: list[str]) -> str:
    figures = {name: form for name, form in FIGURES.items() if any(name in row.figures for row in rows)}
    cells = [
        [
            _number(row),
            *(_short(key, row.settings.get(key)) for key in keys),
            *(form.format(row.figures[name]) if name in row.figures else "" for name, form in figures.items()),
            row.status.split(":")[0],
        ]
        for row in rows
    ]
    problems = [f"{_number(row)} {row.status}" for row in rows if ":" in row.status]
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


def csv_bytes(rows: list[Row], keys: list[str]) -> bytes:
    def as_text(value: Any) -> Any:
        """Spreadsheets run text that starts like a formula, and a leading apostrophe stops them."""
        is_risky = isinstance(value, str) and (
            value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r"))
        )
        return f"'{value}" if is_risky else value

    table: list[list[Any]] = [["run", *keys, *FIGURES, "status"]]
    table += [[row.name, *map(row.settings.get, keys), *map(row.figures.get, FIGURES), row.status] for row in rows]
    text = io.StringIO()
    csv.writer(text).writerows(map(as_text, line) for line in table)
    return text.getvalue().encode("utf-8-sig", "backslashreplace")  # the mark tells Excel that it is UTF-8


def quality_against_time(rows: list[Row], keys: list[str]) -> Figure:
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    done = [row for row in rows if row.figures]
    # Colour by the setting with the fewest values; the rest tells the points apart.
    key = min(keys, key=lambda key: len({str(row.settings.get(key)) for row in done}), default="")
    groups = defaultdict(list)
    for row in done:
        groups[_short(key, row.settings.get(key))].append(
            (row.figures["train_s"], max(row.figures["smape"], 1e-7), row)
        )
    for value, points in groups.items():
        axes.scatter([point[0] for point in points], [point[1] for point in points], label=f"{key}={value}")
        for x, y, row in points if len(done) <= MAX_LABELLED_POINTS else ():
            job = _number(row).rpartition("/")[2]
            axes.annotate(job, (x, y), (4, 4), textcoords="offset points", fontsize="small", parse_math=False)
    axes.set(xlabel="training time after warm-up (s)", ylabel="held-out SMAPE", title="Quality against time")
    axes.set(
        yscale="log" if done else "linear", xlim=(0, 1.15 * max((row.figures["train_s"] for row in done), default=1))
    )
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.3g}%"))
    low, high = axes.get_ylim()
    axes.yaxis.set_minor_formatter(FuncFormatter(lambda value, _: f"{100 * value:.3g}%" if high < 20 * low else ""))
    axes.grid(alpha=0.2)
    if 1 < len(groups) <= 10:
        for text in figure.legend(loc="outside right upper", frameon=False).get_texts():
            text.set_parse_math(False)
    return figure


def write_report(root: Path, out: Path) -> None:
    rows = read_runs(root)
    keys = differing_settings(rows)
    log.info("\n".join([terminal_table(rows, keys), *wall_times(rows)]))
    write_atomically(out / "report.csv", csv_bytes(rows, keys))
    write_atomically(out / "report.png", to_png(quality_against_time(rows, keys)))
    log.info(f"Wrote report.csv and report.png to {out}")
