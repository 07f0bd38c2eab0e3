"""The runs in a folder as rows, and those that differ only in their seed as groups."""

import dataclasses
import json
import logging
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from pipeline.config import flatten
from pipeline.config.composition import stored_key
from pipeline.errors import PipelineError, cause_of
from pipeline.ownership import present_digest
from pipeline.quality.verdict import ignores_negatives
from pipeline.references.probing.traits import NOTABLE_DELTA_SHARE
from pipeline.reports.names import read_names
from pipeline.run_folder import RunFolder
from pipeline.stages import STAGES

log = logging.getLogger(__name__)

# The keys of a summary that get a column, and their form on the terminal.
METRICS = {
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
    "model_bytes": "{:,.0f}",
    "model_ns": "{:.1f}",
    "render_ns": "{:.0f}",  # This and the next come from a figure, and not from the summary.
    "flip": "{:.4f}",
}
FIGURE_RECORD = "figure.json"
# Of several settings that tell the same runs apart, the report keeps the one that ranks highest. Others rank 0.
SETTING_RANKS = {"variant": -1, "threads": -1, "bsdf.path": 1, "bsdf.id": 1}


@dataclass
class Row:
    """One run."""

    name: str
    status: str = "unfinished"
    settings: dict[str, Any] = field(default_factory=dict)  # its config by dotted keys, and its `choices`
    figures: dict[str, Any] = field(default_factory=dict)  # its METRICS, if it has finished
    stages: dict[str, float] = field(default_factory=dict)  # their seconds, which older releases did not store
    span: tuple[datetime, datetime] | None = None
    choices: dict[str, str] = field(default_factory=dict)  # the option that it took in each config group
    overridden: list[str] = field(default_factory=list)  # the settings that its sweep's command line gave


def _add_summary(row: Row, summary: dict[str, Any]) -> None:
    quality = summary["quality"]
    found = summary | quality | summary.get("cost", {})
    row.figures = {key: float(value) for key, value in found.items() if key in METRICS}
    row.figures |= {key: int(row.figures[key]) for key in ("parameters", "recompiles")}
    row.settings |= {key: summary[key] for key in ("variant", "engine", "threads")}
    row.stages = {name: float(summary["stages"][name]) for name in STAGES if name in summary.get("stages", ())}
    started, finished = (datetime.fromisoformat(summary[key]) for key in ("started", "finished"))
    row.span = (finished - timedelta(seconds=sum(row.stages.values())) if row.stages else started, finished)
    row.status = quality.get("verdict", "done")
    if "left_out" not in quality and summary["traits"]["delta_share"] > NOTABLE_DELTA_SHARE:
        row.status = "stale: its figures ignore the delta lobes that it leaves out. resume= scores it again."
    elif ignores_negatives(summary["traits"]):
        row.status = "stale: its figures ignore its material's negative values. resume= scores it again."


def read_run(folder: RunFolder, name: str) -> Row:
    row = Row(name)
    try:
        settings = flatten(dataclasses.asdict(folder.read_config()))
        if ".." in (path := Path(str(settings.get("bsdf.path")))).parts:  # One file, named from two folders.
            settings["bsdf.path"] = str(path.parent.resolve() / path.name)
        choices, overridden = read_names(folder)
        row.choices = {group: option for group, option in choices.items() if group not in settings}
        row.settings = row.choices | settings
        row.overridden = [key if key in row.settings else stored_key(key) for key in overridden]
        if folder.summary.exists():
            _add_summary(row, json.loads(folder.summary.read_bytes()))
        elif folder.error.exists():
            row.status = f"failed: {folder.error.read_text('utf-8', 'replace').strip()}"
    except (PipelineError, OSError, ValueError, LookupError, TypeError) as error:
        row.status = f"unreadable: {error}"
    return row


def _share_names(rows: list[Row]) -> None:
    """A run that lacks a name, such as one that was not part of a sweep, takes it from a run with the same config."""
    by_config = defaultdict(list)
    for row in rows:
        config = [entry for entry in row.settings.items() if entry[0] not in (*row.choices, "seed")]
        by_config[repr(config)].append(row)
    for twins in by_config.values():
        known = {group: option for row in twins for group, option in row.choices.items()}
        for row in twins:
            row.choices = known | row.choices
            row.settings = row.choices | row.settings


class _LabelledPath(str):
    """A setting's path, with the end of it that tables and plots show."""

    label: str


def _label_paths(rows: list[Row]) -> None:
    """A file goes by its name, and by as many of its folders as tell it from the others, such as each `scene.xml`."""
    for key in {key for row in rows for key in row.settings if key.endswith((".path", ".filename"))}:
        named = [row for row in rows if isinstance(row.settings.get(key), str)]
        paths = {Path(row.settings[key]) for row in named}
        depth = 1
        while len({path.parts[-depth:] for path in paths}) < len(paths):
            depth += 1
        for row in named:
            row.settings[key] = path = _LabelledPath(row.settings[key])
            path.label = Path(*Path(path).parts[-depth:]).as_posix()


def read_runs(root: Path) -> list[Row]:
    folders = (RunFolder(path) for path in {file.parent for file in root.rglob("config.yaml")})
    runs = [folder for folder in folders if any(file.exists() for file in (folder.log, folder.summary, folder.error))]
    if not runs:
        raise PipelineError(f"runs={root} holds no runs. Name a sweep's folder, such as one in outputs/.")

    def job_order(folder: RunFolder) -> tuple[Path, int, str]:
        digits = len(folder.path.name.split("_")[0])  # so that job 10 follows job 9
        return folder.path.parent, digits, folder.path.name

    runs.sort(key=job_order)
    rows = [read_run(folder, folder.path.relative_to(root.absolute()).as_posix()) for folder in runs]
    _share_names(rows)
    _label_paths(rows)
    return rows


def add_renders(rows: list[Row], root: Path, record: Path) -> None:
    """Give each run what a figure has measured of it, unless its model has changed since."""
    try:
        fits = [fit for material in json.loads(record.read_bytes())["materials"] for fit in material["fits"]]
        by_digest = {
            fit["sha256"]: {key: float(fit[key]) for key in ("render_ns", "flip") if fit[key] is not None}
            for fit in fits
        }
    except (OSError, ValueError, LookupError, TypeError) as error:
        log.warning(f"{record} cannot be read ({cause_of(error)}), so the report has no render times.")
        return
    for row in rows:
        if row.figures:
            row.figures |= by_digest.get(present_digest(RunFolder(root / row.name).model), {})


def differing_settings(rows: list[Row]) -> list[str]:
    """The keys whose values are not the same in all runs. A failed job's unresolved `auto` is no difference."""
    keys = dict.fromkeys(key for row in rows for key in row.settings)
    readable = [row.settings for row in rows if row.settings]
    return [key for key in keys if len({str(settings.get(key)) for settings in readable} - {"auto"}) > 1]


def values_at(settings: Mapping[str, Any], keys: Sequence[str]) -> tuple[str, ...]:
    """The values of some settings, in a form that can be compared and hashed."""
    return tuple(str(settings.get(key)) for key in keys)


def telling_settings(rows: list[Row], keys: list[str]) -> list[str]:
    """The keys that were swept, and as few others as are needed to tell the runs apart.

    `bsdf=gold,plastic` makes many settings differ, and the name of the preset stands for them all.
    """
    swept = {key for row in rows for key in row.overridden}

    def distinct_runs(keys: list[str]) -> int:
        return len({values_at(row.settings, keys) for row in rows})

    needed = keys
    count = distinct_runs(keys)
    for key in sorted(keys, key=lambda key: (SETTING_RANKS.get(key, 0), -keys.index(key))):
        others = [other for other in needed if other != key]
        if key not in swept and distinct_runs(others) == count:
            needed = others
    return needed


def short_value(key: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, _LabelledPath):
        return value.label
    return Path(value).name if key.endswith((".path", ".filename")) else str(value)


def label_of(row: Row, keys: Sequence[str]) -> str:
    """Name a run by these of its settings. The option of a config group, such as `nbrdf`, speaks for itself."""
    values = {key: short_value(key, row.settings.get(key)) for key in keys}
    return ", ".join(value if key in row.choices else f"{key}={value}" for key, value in values.items() if value)


def short_name(row: Row) -> str:
    """A sweep job's folder spells out its settings, which have columns of their own. Its number is enough."""
    parent, _, name = row.name.rpartition("/")
    number = name.split("_")[0]
    return f"{parent}/{number}".lstrip("/") if number.isdigit() else row.name


@dataclass
class Group:
    """Finished runs that differ only in their seed."""

    settings: dict[str, Any]  # those that tell it from the other groups
    rows: list[Row]

    def values(self, figure: str) -> list[float]:
        return [row.figures[figure] for row in self.rows if figure in row.figures]

    def mean(self, figure: str) -> float | None:
        values = self.values(figure)
        return statistics.fmean(values) if values else None

    def spread(self, figure: str) -> float | None:
        """The sample standard deviation, which one run does not have."""
        values = self.values(figure)
        return statistics.stdev(values) if len(values) > 1 else None


def grouped(rows: list[Row], keys: list[str]) -> list[Group]:
    finished = [row for row in rows if row.figures]
    keys = telling_settings(finished, [key for key in keys if key != "seed"])
    members = defaultdict(list)
    for row in finished:
        members[values_at(row.settings, keys)].append(row)
    return [Group({key: runs[0].settings.get(key) for key in keys}, runs) for runs in members.values()]
