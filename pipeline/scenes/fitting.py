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
from pipeline.scenes.survey import IdenticalMaterials
from pipeline.telemetry import console
from pipeline.training.checkpoint import MAY_CHANGE
from pipeline.training.damage import damaged_files, finished_summary, set_aside
from pipeline.training.job import run_job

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
# A small network is kept if it does this well.
ENOUGH_PSNR = 45.0
ENOUGH_SMAPE = 0.03
ENOUGH_ALBEDO_ERROR = 0.02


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
    digest = hashlib.sha256(json.dumps([group.fingerprint, _recipe(config)]).encode()).hexdigest()[:12]
    return existing.get(digest, out / "materials" / f"{safe_name(group.name, 40)}-{digest}")


def _is_enough(metrics: Mapping[str, Any]) -> bool:
    return (
        metrics["psnr"] >= ENOUGH_PSNR
        and metrics["smape"] <= ENOUGH_SMAPE
        and metrics["albedo_error_worst"] <= ENOUGH_ALBEDO_ERROR
        and metrics["verdict"] == "good"
    )


def _small_fit(group: IdenticalMaterials, config: TrainConfig, folder: Path, cores: int) -> bool:
    """Try a small network, and tell whether it is good enough. If so, its run is now in the folder."""
    is_lambertian = group.description["type"] == "diffuse"
    settings = TRIALS[group.is_textured, is_lambertian]
    trial = folder.with_name(f".{folder.name}.trial")
    shutil.rmtree(trial, ignore_errors=True)
    try:
        with console.quietly():
            _, summary = run_job(replaced(config, settings), trial, settings, group.description, cores)
        if not _is_enough(summary["quality"]):
            return False
        with writing(folder):
            trial.rename(folder)
        return True
    except Diverged:
        return False
    finally:
        shutil.rmtree(trial, ignore_errors=True)


def fit_group(group: IdenticalMaterials, config: TrainConfig, folder: Path, cores: int) -> Fitted:
    """Fit a material into `folder`, or find its fit there. A small network is tried if the recipe is the default."""
    may_size = group.is_smooth and _recipe(config) == _recipe(defaults()) and not folder.exists()
    config = dataclasses.replace(config, allow_black=True)
    run = RunFolder(folder)
    try:
        is_small = may_size and _small_fit(group, config, folder, cores)
        outcome, summary = _finish(run, group.description, config, cores)
        plugin.read_renderable(run.model)
    except (PipelineError, RuntimeError) as error:
        return Fitted(f"failed: {error}")
    return Fitted("fitted" if is_small else outcome, run.model, summary, _warnings_of(run))
