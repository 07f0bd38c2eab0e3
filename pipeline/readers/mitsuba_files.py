"""The readers of files that hold a Mitsuba dictionary, or that one of its plugins evaluates. Each returns that."""

import logging
import zipfile
from contextlib import suppress
from typing import Any

from pipeline.errors import PipelineError
from pipeline.readers.descriptions import dictionary
from pipeline.readers.descriptions.scene_file import SceneFile
from pipeline.readers.descriptions.text_files import read_dictionary
from pipeline.readers.formats import FileRequest
from pipeline.readers.pbr_maps import material
from pipeline.references.base import Reference
from pipeline.references.lobes.choosing import materialx_members

log = logging.getLogger(__name__)


def read_scene(request: FileRequest) -> dict[str, Any]:
    """Read one BSDF of an XML file."""
    scene = SceneFile.for_materials(request.path, request.parameters)
    return scene.describe(scene.choose(request.id), f"{request.label}: bsdf")


def read_text(request: FileRequest) -> dict[str, Any]:
    """Read a dictionary in YAML or JSON."""
    return dictionary.clean(read_dictionary(request.path), f"{request.label}: bsdf", request.path.parent)


def _description(plugin: str, request: FileRequest) -> dict[str, Any]:
    if clash := {"type", "filename", "material"} & set(request.parameters):
        raise PipelineError(f"bsdf.parameters.{min(clash)} is no input of a surface. Leave it out.")
    entries = {"type": plugin, "filename": str(request.path), **request.parameters}
    if request.id is not None:
        entries["material"] = request.id
    return dictionary.clean(entries, f"{request.label}: bsdf.parameters")


def read_measured(request: FileRequest) -> dict[str, Any]:
    """Name a file of the RGL database, which Mitsuba reads itself."""
    entries = {"type": "measured", "filename": str(request.path)}
    return dictionary.clean(entries, f"{request.label}: bsdf", request.path.parent)


def read_materialx(request: FileRequest) -> dict[str, Any]:
    """Read one material of a MaterialX file. The request's parameters replace inputs of its surface."""
    return _description("materialx", request)


def read_gltf(request: FileRequest) -> dict[str, Any]:
    """Read one material of a glTF asset."""
    return _description("gltf", request)


def _holds_materialx(request: FileRequest) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(request.path) as archive:
        return bool(materialx_members(archive))
    return False


def read_download(request: FileRequest) -> dict[str, Any] | Reference:
    """Read a zip or a folder of maps. A zip's MaterialX file is preferred, unless a setting for maps is given."""
    if request.maps or request.constants or request.height or not _holds_materialx(request):
        return material.read(request)
    log.info(f"{request.path} is read by its MaterialX file. To read its images as a set of maps, unpack it.")
    return read_materialx(request)
