"""The readers of files that hold or name one of Mitsuba's own BSDFs. Each returns its dictionary."""

from typing import Any

from pipeline.readers.descriptions import dictionary
from pipeline.readers.descriptions.scene_file import SceneFile
from pipeline.readers.descriptions.text_files import read_dictionary
from pipeline.readers.formats import FileRequest


def read_scene(request: FileRequest) -> dict[str, Any]:
    """Read one BSDF of an XML file."""
    scene = SceneFile.for_materials(request.path, request.parameters)
    return scene.describe(scene.choose(request.id), f"{request.label}: bsdf")


def read_text(request: FileRequest) -> dict[str, Any]:
    """Read a dictionary in YAML or JSON."""
    return dictionary.clean(read_dictionary(request.path), f"{request.label}: bsdf", request.path.parent)


def read_measured(request: FileRequest) -> dict[str, Any]:
    """Name a file of the RGL database, which Mitsuba reads itself."""
    entries = {"type": "measured", "filename": str(request.path)}
    return dictionary.clean(entries, f"{request.label}: bsdf", request.path.parent)
