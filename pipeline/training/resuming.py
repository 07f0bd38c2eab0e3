"""What a resumed run is to do: its stored settings and material, with the changes that the user may make."""

import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pipeline.config import Settings, TrainConfig, has_own_loss
from pipeline.errors import PipelineError
from pipeline.materials.file_setting import FILE_TYPES
from pipeline.readers.formats import format_of
from pipeline.run_folder import RunFolder
from pipeline.training.checkpoint import Checkpoint, continued_config
from pipeline.training.settings import Request


def _stored_config(folder: RunFolder, checkpoint: Checkpoint | None) -> TrainConfig:
    """Return the run's settings. config.yaml has the latest word on where its material is, and how far it is to go."""
    if checkpoint is None:  # The run was killed before its first one, and starts again.
        return folder.read_config()
    try:
        latest = folder.read_config()
    except PipelineError:
        return checkpoint.config
    return dataclasses.replace(checkpoint.config, bsdf=latest.bsdf, steps=latest.steps, stop=latest.stop)


def would_import_a_loss(folder: RunFolder) -> bool:
    """Tell whether the folder has a run whose loss is a user's own function."""
    checkpoint = Checkpoint.read(folder.checkpoint) if folder.checkpoint.exists() else None
    return bool(checkpoint or folder.config.exists()) and has_own_loss(_stored_config(folder, checkpoint))


def _material_on_command_line(
    asked: dict[str, Any], stored: Mapping[str, Any], typed: Collection[str]
) -> dict[str, Any] | None:
    """Return what the command line says of the material, or None if it says nothing."""
    keys = {key.split(".")[1] for key in typed if key.startswith("bsdf.")}
    if "bsdf" not in typed and not keys:
        return None
    if "bsdf" in typed or stored.get("type") not in FILE_TYPES:
        return asked
    # Without `bsdf=`, a key such as `+bsdf.clearcoat=1` is meant for the run's own file, and not the default preset.
    return {"type": stored["type"]} | {key: value for key, value in asked.items() if key in keys}


def _with_stored_choices(material: object, stored: Mapping[str, Any]) -> object:
    """Let a file that has moved keep the id, the parameters and the roles that the run chose in it."""
    if not (isinstance(material, Mapping) and material.get("type") in FILE_TYPES and stored.get("type") in FILE_TYPES):
        return material
    material = {**material, "type": stored["type"]}  # A bare path to a patch's scene still means the patch.
    file_format = format_of(Path(str(material.get("path") or stored["path"])))
    kept = stored if file_format and file_format.keys else {}
    return {**kept, **{key: value for key, value in material.items() if value not in (None, {})}}


def resumed(request: Request, folder: RunFolder) -> tuple[Request, Checkpoint | None]:
    """Return the request to go on with the run in a folder, and that run's checkpoint if it has got so far."""
    checkpoint = Checkpoint.read(folder.checkpoint) if folder.checkpoint.exists() else None
    stored = _stored_config(folder, checkpoint)
    typed = request.settings.typed

    material = request.material
    if material is None:
        material = _material_on_command_line(request.config.bsdf, stored.bsdf, typed)
    config = continued_config(stored, request.settings)
    continued = Request(Settings(config), _with_stored_choices(material, stored.bsdf), request.own, is_resolved=True)
    return continued, checkpoint and checkpoint.under(config)
