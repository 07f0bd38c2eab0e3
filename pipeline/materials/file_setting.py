"""The settings `bsdf=file`, `bsdf=patch` and `bsdf=photos`, checked."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.errors import PipelineError, did_you_mean
from pipeline.files import absolute, require_file
from pipeline.readers.formats import (
    ASKED_FOR,
    CAPTURE_KEYS,
    MATERIAL_SUFFIXES,
    MAX_BYTES,
    TEXTURE_SET,
    FileRequest,
    Format,
    format_asked_for,
)
from pipeline.readers.pbr_maps.material import PRINCIPLED_KEYS, clean_constants

FILE_KEYS = ("type", "path", "id", "parameters", "maps", "height")
FILE_TYPES = ("file", *ASKED_FOR)
# What to say of a path that its `bsdf.type` does not take.
WRONG_FORMAT = {
    "file": f"{{path}} is not a known kind of material file. Use one of: {', '.join(MATERIAL_SUFFIXES)}.",
    "patch": "bsdf=patch takes a Mitsuba scene in .xml, and {path} is not one. To displace a folder of maps, use "
    "bsdf=file with +bsdf.height=0.05.",
    "photos": "bsdf=photos takes a folder with an .lp file or a capture.json, or a Mitsuba scene in .xml. {path} is "
    "neither.",
}
MAX_HEIGHT = 1.0


def _checked_height(height: object) -> float | None:
    if height is None:
        return None
    if isinstance(height, bool) or not isinstance(height, int | float) or not 0 < height <= MAX_HEIGHT:
        raise PipelineError(
            f"bsdf.height={height} is out of range. Give the height map's whole range as a fraction of the tile's "
            f"width, above 0 and up to {MAX_HEIGHT:g}. To name that map, use +bsdf.maps.height=FILE."
        )
    return float(height)


def parse(setting: Mapping[str, Any]) -> FileRequest:
    """Return what a dictionary whose `type` is one of FILE_TYPES asks for."""
    known_keys = (*FILE_KEYS, *PRINCIPLED_KEYS, *CAPTURE_KEYS)
    if unknown := [key for key in setting if key not in known_keys]:
        raise PipelineError(
            f"bsdf.{unknown[0]} does not apply to a file, which takes path, id and parameters, and for a "
            f"folder of maps also maps, height and the keys of principled.{did_you_mean(str(unknown[0]), known_keys)}"
        )
    if not setting.get("path"):
        kind = setting.get("type", "file")
        raise PipelineError(f"bsdf.path is not set. Name the material's file: bsdf={kind} bsdf.path=FILE.")
    parameters = setting.get("parameters") or {}
    if not isinstance(parameters, Mapping):
        raise PipelineError("bsdf.parameters is not a dictionary. Set a $name with +bsdf.parameters.name=VALUE.")
    maps = setting.get("maps") or {}
    if not isinstance(maps, Mapping):
        raise PipelineError("bsdf.maps is not a dictionary. Give a file its role with +bsdf.maps.ROLE=FILE.")

    name = setting.get("id")
    return FileRequest(
        path=absolute(str(setting["path"])),
        id=None if name is None else str(name),
        parameters=dict(parameters),
        maps=dict(maps),
        constants=clean_constants({key: value for key, value in setting.items() if key in PRINCIPLED_KEYS}),
        height=_checked_height(setting.get("height")),
        options={key: setting[key] for key in CAPTURE_KEYS if setting.get(key) is not None},
        type=setting.get("type", "file"),
    )


def as_setting(request: FileRequest) -> dict[str, Any]:
    """Return the dictionary that `parse` turns into this request, from any folder."""
    if request.type == "patch":
        return {"type": "patch", "path": str(request.path), "parameters": dict(request.parameters)}
    setting: dict[str, Any] = {
        "type": request.type,
        "path": str(request.path),
        "id": request.id,
        "parameters": dict(request.parameters),
    }
    if request.maps:
        setting["maps"] = dict(request.maps)
    if request.height:
        setting["height"] = request.height
    return setting | dict(request.constants) | dict(request.options)


def file_of(given: object) -> Path | None:
    """Return the path that a material is given by, if it is."""
    if isinstance(given, Mapping) and given.get("type") == "file":
        return parse(given).path
    if isinstance(given, str | os.PathLike):
        return absolute(given)
    return None


def checked_format(request: FileRequest) -> Format:
    """Return the format of the request's file. Refuse a missing file, and a key that its format would ignore."""
    path = request.path
    file_format = format_asked_for(request)
    is_texture_set = file_format is TEXTURE_SET and path.exists()
    if not (is_texture_set or path.is_dir()):
        require_file(path, MAX_BYTES)
    if file_format is None:
        raise PipelineError(WRONG_FORMAT[request.type].format(path=path))

    if request.constants and "constants" not in file_format.keys:
        key = next(iter(request.constants))
        raise PipelineError(
            f"bsdf.{key} applies to a folder or zip of maps, and {path} is not one. Set it in that file."
        )
    if request.maps and "maps" not in file_format.keys:
        raise PipelineError(f"bsdf.maps applies to a folder or zip of maps, and {path} is not one. Leave it out.")
    if request.height and "height" not in file_format.keys:
        raise PipelineError(f"bsdf.height applies to a folder or zip of maps, and {path} is not one. Leave it out.")
    if request.options and "options" not in file_format.keys:
        key = next(iter(request.options))
        raise PipelineError(f"bsdf.{key} applies to photographs, and {path} is not those. Leave it out.")
    if request.id is not None and "id" not in file_format.keys:
        raise PipelineError(f"bsdf.id applies to files of several materials, and {path} holds one. Leave it out.")
    if request.parameters and "parameters" not in file_format.keys:
        raise PipelineError(f"bsdf.parameters applies to XML and MaterialX, and {path} is neither. Leave it out.")
    return file_format
