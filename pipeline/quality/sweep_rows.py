"""The runs in a folder, as rows; and those that differ only in their seed, as groups."""

import dataclasses
import json
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from pipeline.config import flatten
from pipeline.errors import PipelineError
from pipeline.materials.probe import NOTABLE_DELTA_SHARE
from pipeline.run_folder import RunFolder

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
    "log_error": "{:.2e}",
}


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

    return [
        _read_run(folder, folder.path.relative_to(root.absolute()).as_posix()) for folder in sorted(runs, key=job_order)
    ]


def differing_settings(rows: list[Row]) -> list[str]:
    """A failed job's `auto` is left unresolved, which is no difference."""
    keys = dict.fromkeys(key for row in rows for key in row.settings)
    readable = [row.settings for row in rows if row.settings]
    return [key for key in keys if len({str(settings.get(key)) for settings in readable} - {"auto"}) > 1]


def short_value(key: str, value: Any) -> str:
    return "" if value is None else Path(value).name if key.endswith((".path", ".filename")) else str(value)


def short_name(row: Row) -> str:
    """A sweep job's folder spells out its settings, which have columns of their own."""
    parent, _, name = row.name.rpartition("/")
    return f"{parent}/{name.split('_')[0]}".lstrip("/") if name.split("_")[0].isdigit() else row.name


@dataclass
class Group:
    """Finished runs that differ only in their seed."""

    settings: dict[str, Any]
    rows: list[Row]

    def values(self, figure: str) -> list[float]:
        return [row.figures[figure] for row in self.rows if figure in row.figures]

    def mean(self, figure: str) -> float | None:
        return statistics.fmean(values) if (values := self.values(figure)) else None

    def spread(self, figure: str) -> float | None:
        """The sample standard deviation, which one run does not have."""
        return statistics.stdev(values) if len(values := self.values(figure)) > 1 else None


def grouped(rows: list[Row], keys: list[str]) -> list[Group]:
    """A group keeps only the settings that tell it apart: `bsdf=gold,plastic` differs in many, and one will do."""
    done = [row for row in rows if row.figures]

    def by(keys: list[str]) -> list[list[Row]]:
        members = defaultdict(list)
        for row in done:
            members[tuple(str(row.settings.get(key)) for key in keys)].append(row)
        return list(members.values())

    needed = [key for key in keys if key != "seed"]
    worth = {"variant": -1, "threads": -1, "bsdf.path": 1, "bsdf.id": 1}
    for key in sorted(needed, key=lambda key: (worth.get(key, 0), -keys.index(key))):
        if len(by(rest := [other for other in needed if other != key])) == len(by(needed)):
            needed = rest
    return [Group({key: rows[0].settings.get(key) for key in needed}, rows) for rows in by(needed)]
