"""How large the files of a fit's source are."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.errors import PipelineError
from pipeline.model.model_file import Model
from pipeline.readers.descriptions import dictionary
from pipeline.readers.descriptions.scene_file import SceneFile
from pipeline.references.plugins import bytes_in_file, other_files
from pipeline.run_folder import RunFolder

PLUGINS_BY_SUFFIX = {".mtlx": "materialx", ".gltf": "gltf", ".glb": "gltf"}


def _of_description(description: Mapping[str, Any]) -> int:
    """Count a Mitsuba dictionary's files, or its own text if it has none."""
    sizes = {}
    for plugin in dictionary.plugins(description):
        if "filename" in plugin:
            file = Path(plugin["filename"])
            sizes[file] = bytes_in_file(plugin)
            sizes |= {other: other.stat().st_size for other in other_files(plugin["type"], file)}
    return sum(sizes.values()) or len(json.dumps(description, default=str))


def _of_setting(setting: Mapping[str, Any], member: object) -> int | None:
    if "path" not in setting:
        return _of_description(setting)
    path = Path(setting["path"])
    if path.suffix.lower() == ".lp" or path.name.lower() == "capture.json":  # Its pictures lie beside it.
        path = path.parent
    if path.is_dir():
        return sum(file.stat().st_size for file in path.iterdir() if file.is_file() and member in (None, file.stem))
    if path.suffix.lower() == ".xml":
        if setting["type"] != "file":  # Most of a patch, or of an object's photographs, is in other files.
            return None
        scene = SceneFile.for_materials(path, setting.get("parameters") or {})
        return _of_description(scene.describe(scene.choose(setting.get("id")), "bsdf"))
    others = other_files(PLUGINS_BY_SUFFIX.get(path.suffix.lower(), ""), path)
    return sum(file.stat().st_size for file in (path, *others))


def source_bytes(model_file: Path, model: Model, member: object = None) -> int | None:
    """Return the size of what a model, or one member of it, was fitted to. That may be unknown, or be gone."""
    folder = RunFolder.finished(model_file)
    try:
        setting = model.material.get("source") or (folder.config.exists() and folder.read_config().bsdf)
        return _of_setting(setting, member) if setting else None
    except (OSError, PipelineError):
        return None
