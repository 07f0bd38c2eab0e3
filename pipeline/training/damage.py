"""Finds which of a run's files can be trusted."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import PipelineError
from pipeline.model.model_file import read_model
from pipeline.quality.verdict import ignores_negatives, is_current
from pipeline.run_folder import RunFolder
from pipeline.training.checkpoint import Checkpoint


def _read(file: Path, read: Callable[[Path], Any]) -> Any:
    try:
        return read(file)
    except (PipelineError, OSError, ValueError, LookupError, TypeError):
        return None


def _summary(file: Path) -> dict[str, Any]:
    summary = json.loads(file.read_bytes())
    float(summary["quality"]["smape"])
    return summary


def damaged_files(folder: RunFolder) -> list[Path]:
    """List the files that cannot be read, and a model that claims to be the run's result and is not."""
    readers = {
        folder.config: lambda _: folder.read_config(),
        folder.checkpoint: Checkpoint.read,
        folder.model: lambda file: read_model(file, may_be_uncaptured=True),
        folder.summary: _summary,
    }
    found = {file: _read(file, read) for file, read in readers.items() if file.exists()}
    model = found.get(folder.model)
    checkpoint = found.get(folder.checkpoint)
    summary = found.get(folder.summary)
    if model and checkpoint and summary and checkpoint.step == summary.get("steps"):
        is_the_users_own = model.material["fingerprint"] is None or bool(model.own_state)
        if not (is_the_users_own or np.array_equal(model.flat_weights(), checkpoint.tensors["weights"])):
            found[folder.model] = None
    return [file for file, content in found.items() if content is None]


def finished_summary(folder: RunFolder) -> dict[str, Any] | None:
    """Return the summary of a run that has its model and today's metrics, or else None."""
    summary = _read(folder.summary, _summary)
    if not (summary and folder.model.exists()) or ignores_negatives(summary.get("traits", {})):
        return None
    return summary if is_current(summary["quality"], is_renderable="uncaptured" not in summary) else None
