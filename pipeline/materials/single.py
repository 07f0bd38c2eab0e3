"""Loading one material: from a file, a dictionary or a Python object to a reference, and from that to a `Material`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mitsuba as mi

from pipeline.errors import PipelineError
from pipeline.materials import file_setting
from pipeline.materials.fingerprint import averages_of, with_corrections
from pipeline.materials.material import PYTHON_OBJECT, Material
from pipeline.readers.descriptions import dictionary
from pipeline.readers.descriptions.digest import digest_of
from pipeline.readers.formats import FileRequest, format_of_plugin
from pipeline.references.base import Reference
from pipeline.references.mitsuba_bsdf import MitsubaBsdf
from pipeline.references.plugins import OUR_PLUGINS
from pipeline.references.probing.probe import probe_surface
from pipeline.references.simulators.user_code import is_python, runs_python
from pipeline.references.surface import Surface


@dataclass(frozen=True)
class _Opened:
    """A material before it is probed. `Material` explains `source` and `description`."""

    name: str
    label: str  # what messages call it
    reference: Reference
    digest: str | None
    source: dict[str, Any] | None  # None for the user's own object
    description: dict[str, Any] | None = None


def _adapted(bsdf: "mi.BSDF", is_builtin: bool) -> MitsubaBsdf:
    """Only the user's code must be probed for noise. Mitsuba's plugins have none, and ours say if they do."""
    if not is_builtin:
        return MitsubaBsdf(bsdf, is_builtin, is_noisy=None)
    parts = (bsdf, *mi.traverse(bsdf).hierarchy)
    return MitsubaBsdf(bsdf, is_builtin, is_noisy=any(getattr(part, "is_noisy", False) for part in parts))


def _open_description(description: dict[str, Any], name: str, label: str | None, source: dict[str, Any]) -> _Opened:
    """Open a checked dictionary. `label` names the file that it came from, if any."""
    file_format = format_of_plugin(description["type"])
    if file_format and "filename" in description:
        reference = file_format.read(FileRequest(Path(description["filename"])))
        assert isinstance(reference, Reference)
        return _Opened(name, label or name, reference, reference.fingerprint() or digest_of(description), source)

    bsdf = dictionary.instantiate(description, label or "bsdf")
    kinds = {plugin["type"] for plugin in dictionary.plugins(description)}
    is_builtin = all(map(dictionary.ships_with_mitsuba, kinds - set(OUR_PLUGINS))) and not runs_python(bsdf)
    digest = with_corrections(digest_of(description), bsdf)
    return _Opened(name, label or name, _adapted(bsdf, is_builtin), digest, source, description)


def _open_file(request: FileRequest) -> _Opened:
    file_format = file_setting.checked_format(request)
    path = request.path
    name = request.id or (path.name if path.is_dir() else path.stem)
    source = file_setting.as_setting(request)

    contents = file_format.read(request)
    if not isinstance(contents, Reference):
        return _open_description(contents, name, request.label, source)
    digest = contents.fingerprint() or digest_of({"type": file_format.plugin, "filename": str(path)})
    return _Opened(name, request.label, contents, digest, source)


def _open(given: object) -> _Opened:
    if isinstance(given, Reference):
        name = type(given).__name__
        return _Opened(name, name, given, given.fingerprint(), source=None)
    if isinstance(given, mi.BSDF):
        name = type(given).__name__ if is_python(given) else given.class_name()
        return _Opened(name, name, _adapted(given, is_builtin=not runs_python(given)), digest=None, source=None)
    if isinstance(given, str | os.PathLike):
        given = {"type": "file", "path": given}

    if not isinstance(given, Mapping):
        raise PipelineError(
            f"The material is a {type(given).__module__}.{type(given).__name__}. Give a dictionary, a path, a "
            f"pipeline.Reference, or an mi.BSDF made in the variant {mi.variant()}."
        )
    if given.get("type") == PYTHON_OBJECT:
        raise PipelineError(
            "This run's material was a Python object, which no file holds. Pass it again from Python: "
            "pipeline.fit(material, resume=DIR), or run.evaluate()."
        )
    if given.get("type") in file_setting.FILE_TYPES:
        return _open_file(file_setting.parse(given))
    description = dictionary.clean(given)
    return _open_description(description, description["type"], label=None, source=description)


def load_material(given: object, uv: Sequence[float] | None = None, may_be_black: bool = False) -> Material:
    """Load and probe a material, in the variant that is set.

    Args:
        given: A Mitsuba dictionary, one with `type: file`, a path, an `mi.BSDF` or a `Reference`.
        uv: The one point of a textured material that is to be fitted, if the rest of it is not.
        may_be_black: Whether a black material is meant. Otherwise it is taken for a mistake.
    """
    opened = _open(given)
    surface = Surface(opened.reference, uv)
    if opened.source:  # We loaded it, and so may change it.
        surface = surface.with_roughness_floor()
    probed = probe_surface(surface, opened.label, may_be_black)

    # A config can name the material only if it holds no Python object.
    source = opened.source if opened.source and opened.digest else {"type": PYTHON_OBJECT}
    fingerprint, noise = (opened.digest, 0.0) if opened.digest else averages_of(probed)
    is_builtin = probed.surface.reference.is_builtin
    return Material(
        opened.name, probed.surface, probed.traits, source, is_builtin, fingerprint, noise, None, opened.description
    )
