"""Fitting one of a scene's materials: with the smallest network that will do, and only once."""

import dataclasses
import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.config import TrainConfig, defaults, flatten, replaced
from pipeline.errors import Diverged, PipelineError
from pipeline.files import safe_name, writing
from pipeline.rendering import plugin
from pipeline.run_folder import RunFolder
from pipeline.scenes.survey import Group
from pipeline.telemetry import console
from pipeline.training.checkpoint import MAY_CHANGE
from pipeline.training.damage import damaged_files, finished_summary, set_aside
from pipeline.training.job import run_job

LATER_KEYS = (
    *("model.activation", "model.inputs", "model._target_", "model.arguments", "optimizer._target_"),
    *("optimizer.arguments", "sampling.held_out", "loss_guard", "init", "stop", "texture"),
    *("sampling.reuse", "vary", "code_length", "allow_black", "model.horizon", "texture.uv_size"),
)
# A stored run must agree with the command line on these, or it could name a module for us to import.
IMPORTING_KEYS = ("model._target_", "optimizer._target_", "loss")

# What is tried before the default recipe, by whether the material is textured and whether it is Lambertian.
SMALL = {"model.width": 12, "model.depth": 2, "model.activation": "relu", "steps": 6000}
SMALL_TEXTURE = SMALL | {"model.width": 16, "texture.channels": 4, "batch_size": 1024, "optimizer.lr": 0.02}
TRIALS: dict[tuple[bool, bool], dict[str, Any]] = {
    (False, True): {"model.inputs": "none", "model.width": 1, "model.depth": 1, "steps": 500},
    (False, False): SMALL,
    (True, True): SMALL_TEXTURE | {"model.inputs": "none", "model.depth": 1, "steps": 3000},
    (True, False): SMALL_TEXTURE,
}
ENOUGH_PSNR, ENOUGH_SMAPE, ENOUGH_ALBEDO_ERROR = 45.0, 0.03, 0.02


class Fitted(NamedTuple):
    outcome: str
    model: Path | None = None
    summary: Mapping[str, Any] = {}
    warnings: tuple[str, ...] = ()


def _warnings_of(run: RunFolder) -> tuple[str, ...]:
    """Return the warnings in a run's log. It is fitted quietly, and maybe in another process or on another day."""
    text = run.log.read_text("utf-8", "replace") if run.log.is_file() else ""
    return tuple(dict.fromkeys(re.findall(r"^[\d-]+ [\d:,]+ WARNING (.*)", text, re.MULTILINE)))


def _finish(folder: RunFolder, source: dict[str, Any], config: TrainConfig, cores: int) -> tuple[str, dict[str, Any]]:
    """Bring a material's run to its end from whatever is left of it. Returns what that took, and its summary."""
    was_done, damaged = folder.summary.exists(), damaged_files(folder)
    for file in damaged:
        set_aside(file)
    if folder.config not in damaged and (summary := finished_summary(folder)):
        return "already fitted", summary

    has_checkpoint, had_model = folder.checkpoint.exists(), folder.model.exists()
    if not (has_checkpoint or folder.config.exists()):
        for file in filter(Path.exists, (folder.model, folder.summary)):
            set_aside(file)
    explicit = (*MAY_CHANGE, *IMPORTING_KEYS, *(f"model.{key}" for key in flatten(config.model.arguments)))
    with console.quietly():
        _, summary = run_job(dataclasses.replace(config, resume="auto"), folder.path, explicit, source, cores)
    if damaged or (was_done and not had_model):
        names = ", ".join(file.name for file in damaged) or folder.model.name
        return f"{'repaired' if has_checkpoint else 'refitted'}: {names} was damaged", summary
    return "already fitted" if was_done and has_checkpoint else "fitted", summary


def _recipe(config: TrainConfig) -> dict[str, Any]:
    """The settings that decide a fit. A later key counts only where it matters, so earlier fits are still found."""
    config = dataclasses.replace(config, loss_guard=config.loss_guard and config.loss == "relative_l2")
    unset = dataclasses.asdict(TrainConfig())

    def pruned(settings: dict[str, Any], unset: dict[str, Any], prefix: str) -> dict[str, Any]:
        return {
            key: pruned(value, unset[key], f"{key}.") if key in ("model", "optimizer", "sampling", "texture") else value
            for key, value in settings.items()
            if key not in (*MAY_CHANGE, "bsdf") and not (prefix + key in LATER_KEYS and value == unset[key])
        }

    return pruned(dataclasses.asdict(config), unset, "")


def folder_of(group: Group, config: TrainConfig, out: Path, existing: Mapping[str, Path]) -> Path:
    """`existing` has the folders that are there, by their digests: a material may have been renamed."""
    digest = hashlib.sha256(json.dumps([group.fingerprint, _recipe(config)]).encode()).hexdigest()[:12]
    return existing.get(digest, out / "materials" / f"{safe_name(group.name, 40)}-{digest}")


def _small_fit(group: Group, config: TrainConfig, folder: Path, cores: int) -> bool:
    """Whether a small network does. If so, its run is now in the folder."""
    trial, settings = (
        folder.with_name(f".{folder.name}.trial"),
        TRIALS[group.is_textured, group.description["type"] == "diffuse"],
    )
    shutil.rmtree(trial, ignore_errors=True)
    try:
        with console.quietly():
            figures = run_job(replaced(config, settings), trial, settings, group.description, cores)[1]["quality"]
        errors = figures["smape"] / ENOUGH_SMAPE, figures["albedo_error_worst"] / ENOUGH_ALBEDO_ERROR
        if is_enough := figures["psnr"] >= ENOUGH_PSNR and max(errors) <= 1 and figures["verdict"] == "good":
            with writing(folder):
                trial.rename(folder)
        return is_enough
    except Diverged:
        return False
    finally:
        shutil.rmtree(trial, ignore_errors=True)


def fit_group(group: Group, config: TrainConfig, folder: Path, cores: int) -> Fitted:
    """The size is ours to choose unless the user has changed the recipe."""
    may_size = group.is_smooth and _recipe(config) == _recipe(defaults()) and not folder.exists()
    config = dataclasses.replace(config, allow_black=True)
    try:
        is_small = may_size and _small_fit(group, config, folder, cores)
        outcome, summary = _finish(run := RunFolder(folder), group.description, config, cores)
        plugin.read_renderable(run.model)
    except (PipelineError, RuntimeError) as error:
        return Fitted(f"failed: {error}")
    return Fitted("fitted" if is_small else outcome, run.model, summary, _warnings_of(run))
