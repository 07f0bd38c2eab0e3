"""Naming a fit's folder by its material and its settings, so that a later conversion finds it again."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from pipeline.config import Settings, TrainConfig, flatten, stored_key
from pipeline.errors import PipelineError
from pipeline.files import safe_name
from pipeline.run_folder import RunFolder
from pipeline.scenes.survey import IdenticalMaterials
from pipeline.training.checkpoint import MAY_CHANGE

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
# These say where the fit goes or starts, and no layer under the user's could override them.
UNLAYERED_KEYS = ("size", "init", "resume", "allow_black")


def _flat(config: TrainConfig) -> dict[str, object]:
    return flatten(dataclasses.asdict(dataclasses.replace(config, bsdf={})))


def _training_keys(settings: Settings) -> list[str]:
    """List the keys that the user has set and that decide a fit."""
    keys = set(map(stored_key, settings.chosen)) & _flat(settings.config).keys()
    return sorted(keys - {*MAY_CHANGE, *UNLAYERED_KEYS})


def implies_a_search(settings: Settings) -> bool:
    """Tell whether the settings mean `size=auto` in a scene. They do if they set nothing of a fit but its goal."""
    return not settings.config.init and all(key.startswith("goal.") for key in _training_keys(settings))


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


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


def _was_fitted_with(folder: Path, settings: Settings) -> bool:
    """Tell whether the run in a folder has every value that the user has set."""
    try:
        stored = _flat(RunFolder(folder).read_config())
    except PipelineError:
        return False
    asked = _flat(settings.config)
    return all(asked[key] in (stored.get(key), "auto") for key in _training_keys(settings))


def fits_in(scene_folder: Path) -> dict[str, Path]:
    """Return the folders of a converted scene's fits by their digests, since a material may have been renamed."""
    return {path.name.rpartition("-")[2]: path for path in (scene_folder / "materials").glob("[!.]*")}


def folder_of(group: IdenticalMaterials, settings: Settings, out: Path, existing: Mapping[str, Path]) -> Path:
    """Return the folder of this material's fit under these settings: one of `existing`, or a new one in `out`."""
    config = settings.config
    if config.size == "auto" and implies_a_search(settings):  # Saying what is implied makes no other fit.
        config = dataclasses.replace(config, size=None)

    # A value that the user sets overrides the recipe even if it is the default, so the keys count beside the values.
    keys = _training_keys(settings)
    digest = _digest(group.fingerprint, _recipe(config), *keys)
    # Earlier releases named a fit by the values alone.
    earlier = existing.get(_digest(group.fingerprint, _recipe(config)))
    if digest not in existing and earlier and _was_fitted_with(earlier, settings):
        return earlier
    return existing.get(digest, out / "materials" / f"{safe_name(group.name, 40)}-{digest}")
