"""The `neural` BSDFs of a Mitsuba scene."""

import logging
from pathlib import Path
from typing import Any

import mitsuba as mi

from pipeline.errors import PipelineError
from pipeline.model.model_file import MODEL_FILE, Model
from pipeline.model.parameters import Role
from pipeline.readers.descriptions.scene_file import SceneFile
from pipeline.rendering.bindings import parse_blend

log = logging.getLogger(__name__)


def model_path(scene: SceneFile, index: int) -> Path:
    """Return the model file of a neural BSDF, which may name its run's folder."""
    properties = scene.nodes[index].props
    if "filename" not in properties:
        raise PipelineError(f"{scene.path} has a neural BSDF with no filename. Give it one.")
    path = scene.find_file(str(properties["filename"]), scene.path)
    return path / MODEL_FILE if path.is_dir() else path


def settings_of(scene: SceneFile, index: int, model: Model) -> dict[str, Any]:
    """Return the member that a neural BSDF names, and the values that it gives a family's parameters."""
    properties: mi.Properties = scene.nodes[index].props
    settings: dict[str, Any] = {}
    for parameter in model.encoding.latents.parameters():
        name = parameter.property_name
        if parameter.role is Role.CODE:
            member = str(properties.get("member", ""))
            if member not in parameter.named_values and (blend := parse_blend(member)):
                member = max(blend, key=blend.__getitem__)
                log.warning(f"glTF holds no blend of members, so {member!r}, its largest part, stands for it.")
            parameter.value_of(member)
            settings["member"] = member
        elif parameter.role is Role.VALUE and name in scene.children(index):
            log.warning(f"glTF holds no texture for a family's {parameter.name}, so that has its default.")
        elif parameter.role is Role.VALUE and name in properties:
            numbers = list(mi.ScalarColor3f(properties[name]))
            settings[name] = numbers if parameter.length == 3 else numbers[0]
            parameter.require(settings[name])
    return settings
