"""Fitting one of a scene's materials: with the smallest network that will do, and only once."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.config import GoalConfig, TrainConfig, defaults, flatten
from pipeline.errors import PipelineError
from pipeline.files import safe_name
from pipeline.rendering import plugin
from pipeline.run_folder import RunFolder
from pipeline.scenes.survey import IdenticalMaterials
from pipeline.telemetry import console
from pipeline.training.checkpoint import MAY_CHANGE
from pipeline.training.damage import damaged_files, finished_summary, set_aside
from pipeline.training.job import run_job
from pipeline.training.resuming import would_import_a_loss

# A fit's folder is named by a digest of its settings. These keys, of the first release, always count in it. Any other
# counts only where it differs from the schema's stored default, so a new key changes no digest. Never edit the list.
FIRST_RELEASE_KEYS = (
    *("workload", "loss", "steps", "batch_size", "seed", "resume"),
    *("model", "model.width", "model.depth", "sampling", "sampling.steps_per_launch", "sampling.uv"),
    *("optimizer", "optimizer.name", "optimizer.lr", "optimizer.beta1", "optimizer.beta2"),
    *("optimizer.schedule", "optimizer.warmup_steps", "optimizer.refresh_interval"),
)
# These came later with their groups, and count together as soon as anything in their group does.
FIRST_KEYS_OF_LATER_GROUPS = ("stop.smape", "stop.seconds", "texture.channels", "texture.resolution")
# A stored run must agree with the command line on these, or it could name a module for us to import.
IMPORTING_KEYS = ("model._target_", "optimizer._target_")


class Fitted(NamedTuple):
    """The result of fitting one material. If that failed, `outcome` says why, and there is no model."""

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
    was_done = folder.summary.exists()
    damaged = damaged_files(folder)
    for file in damaged:
        set_aside(file)
    summary = finished_summary(folder)
    if summary and folder.config not in damaged:
        return "already fitted", summary

    # Resume the run, or start it again. Results that nothing vouches for are moved out of its way.
    has_checkpoint = folder.checkpoint.exists()
    had_model = folder.model.exists()
    if not (has_checkpoint or folder.config.exists()):
        for file in filter(Path.exists, (folder.model, folder.summary)):
            set_aside(file)
    explicit = (*MAY_CHANGE, *IMPORTING_KEYS, *(f"model.{key}" for key in flatten(config.model.arguments)))
    if would_import_a_loss(folder):  # Otherwise the material's recipe must be free to choose the loss.
        explicit += ("loss",)
    with console.quietly():
        _, summary = run_job(dataclasses.replace(config, resume="auto"), folder.path, explicit, source, cores)

    if damaged or (was_done and not had_model):
        names = ", ".join(file.name for file in damaged) or folder.model.name
        action = "repaired" if has_checkpoint else "refitted"
        return f"{action}: {names} was damaged", summary
    if was_done and has_checkpoint:
        return "already fitted", summary
    return "fitted", summary


def _settings_that_count(settings: object, stored_defaults: object, prefix: str = "") -> dict[str, object]:
    """List a config's settings, or those of one of its groups, that enter the digest. Their order enters it too."""
    counted = {}
    for name in vars(stored_defaults):
        key = prefix + name
        value = getattr(settings, name)
        default = getattr(stored_defaults, name)
        if key in (*MAY_CHANGE, "bsdf"):
            continue
        if value == default and key not in (*FIRST_RELEASE_KEYS, *FIRST_KEYS_OF_LATER_GROUPS):
            continue
        if dataclasses.is_dataclass(value):
            value = _settings_that_count(value, default, f"{key}.")
        counted[name] = value
    return counted


def _recipe(config: TrainConfig) -> dict[str, object]:
    """Return the settings that decide a fit."""
    is_guarded = config.loss_guard and config.loss == "relative_l2"  # the guard acts on no other loss
    return _settings_that_count(dataclasses.replace(config, loss_guard=is_guarded), TrainConfig())


def folder_of(group: IdenticalMaterials, config: TrainConfig, out: Path, existing: Mapping[str, Path]) -> Path:
    """Return the folder of this material's fit under these settings.

    `existing` has the folders that are there, by their digests, since a material may have been renamed.
    """
    implied = dataclasses.replace(config, size=None)
    if config.size == "auto" and _with_size(implied) == config:  # Saying what is implied makes no other fit.
        config = implied
    digest = hashlib.sha256(json.dumps([group.fingerprint, _recipe(config)]).encode()).hexdigest()[:12]
    return existing.get(digest, out / "materials" / f"{safe_name(group.name, 40)}-{digest}")


def _with_size(config: TrainConfig) -> TrainConfig:
    """Return the config with `size=auto`, unless the user has set `size`, or another training setting than the goal."""
    is_default = _recipe(dataclasses.replace(config, goal=GoalConfig())) == _recipe(defaults())
    return dataclasses.replace(config, size="auto") if is_default else config


def fit_group(group: IdenticalMaterials, config: TrainConfig, folder: Path, cores: int) -> Fitted:
    """Fit a material into `folder`, or find its fit there."""
    config = dataclasses.replace(_with_size(config), allow_black=True)
    run = RunFolder(folder)
    try:
        outcome, summary = _finish(run, group.description, config, cores)
        plugin.read_renderable(run.model)
    except (PipelineError, RuntimeError) as error:
        return Fitted(f"failed: {error}")
    return Fitted(outcome, run.model, summary, _warnings_of(run))
