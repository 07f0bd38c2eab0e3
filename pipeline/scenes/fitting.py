"""Fitting one of a scene's materials: with the smallest network that will do, and only once."""

import dataclasses
import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pipeline import stages
from pipeline.config import Settings, flatten
from pipeline.errors import PipelineError
from pipeline.ownership import set_aside
from pipeline.rendering import plugin
from pipeline.run_folder import RunFolder
from pipeline.scenes.fit_names import implies_a_search
from pipeline.scenes.survey import IdenticalMaterials
from pipeline.telemetry import console
from pipeline.training import sizing
from pipeline.training.checkpoint import MAY_CHANGE
from pipeline.training.damage import damaged_files, finished_summary
from pipeline.training.job import run_job
from pipeline.training.resuming import would_import_a_loss

PROGRESS_SECONDS = 5.0  # between two lines about one material's steps
# A stored run must agree with the command line on these, or it could name a module for us to import.
IMPORTING_KEYS = ("model._target_", "optimizer._target_")


class Fitted(NamedTuple):
    """The result of fitting one material. If that failed, `outcome` says why, and there is no model."""

    outcome: str
    model: Path | None = None
    summary: Mapping[str, Any] = {}


class _Progress:
    """Picks from a fit's messages those that say how far it is, and tells them under the material's name."""

    def __init__(self, name: str, tell: Callable[[str], None]) -> None:
        self.name = name
        self.tell = tell
        self.next_line = 0.0  # by time.monotonic

    def hear(self, record: logging.LogRecord) -> None:
        if record.name == sizing.log.name:
            self.tell(f"{self.name!r}: {record.getMessage()}")
        elif hasattr(record, console.PROGRESS) and time.monotonic() >= self.next_line:
            done, total = getattr(record, console.PROGRESS)
            self.tell(f"{self.name!r}: step {done:,} of {total:,}")
            self.next_line = time.monotonic() + PROGRESS_SECONDS


def _finish(folder: RunFolder, source: dict[str, Any], settings: Settings, cores: int) -> tuple[str, dict[str, Any]]:
    """Bring a material's run to its end from whatever is left of it. Returns what that took, and its summary."""
    was_done = folder.summary.exists()
    damaged = damaged_files(folder)
    for file in damaged:
        set_aside(file, "damaged")
    summary = finished_summary(folder)
    if summary and folder.config not in damaged:
        return "already fitted", summary

    # Resume the run, or start it again. Results that nothing vouches for are moved out of its way.
    has_checkpoint = folder.checkpoint.exists()
    had_model = folder.model.exists()
    if not (has_checkpoint or folder.config.exists()):
        for file in filter(Path.exists, (folder.model, folder.summary)):
            set_aside(file, "damaged")
    # The folder's name vouches for the other settings of a run that is there.
    typed = {*MAY_CHANGE, *IMPORTING_KEYS, *(f"model.{key}" for key in flatten(settings.config.model.arguments))}
    if would_import_a_loss(folder):  # Otherwise the material's recipe may have chosen another loss.
        typed.add("loss")
    with console.quietly(), stages.timing():
        _, summary = run_job(dataclasses.replace(settings, typed=frozenset(typed)), folder.path, source, cores)

    if damaged or (was_done and not had_model):
        names = ", ".join(file.name for file in damaged) or folder.model.name
        action = "repaired" if has_checkpoint else "refitted"
        return f"{action}: {names} was damaged", summary
    if was_done and has_checkpoint:
        return "already fitted", summary
    return "fitted", summary


def fit_group(
    group: IdenticalMaterials, settings: Settings, folder: Path, cores: int, tell: Callable[[str], None]
) -> Fitted:
    """Fit a material into `folder`, or find its fit there. `tell` gets a line of progress now and then."""
    size = settings.config.size or ("auto" if implies_a_search(settings) else None)
    config = dataclasses.replace(settings.config, size=size, allow_black=True, resume="auto")
    run = RunFolder(folder)
    try:
        with console.listening(_Progress(group.name, tell).hear):
            outcome, summary = _finish(run, group.description, dataclasses.replace(settings, config=config), cores)
        plugin.read_renderable(run.model)
    except (PipelineError, RuntimeError) as error:
        return Fitted(f"failed: {error}")
    return Fitted(outcome, run.model, summary)
