"""From whatever the user has to a `Material`."""

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.config import MATERIAL_SUFFIXES, TABLE_SUFFIXES
from pipeline.domains.base import Variety
from pipeline.errors import PipelineError, cause_of, did_you_mean
from pipeline.files import absolute, require_file
from pipeline.readers import dictionary, merl, nbrdf, text_files
from pipeline.readers.image_folder import ImageFolder
from pipeline.readers.map_names import IMAGE_SUFFIXES
from pipeline.readers.maps import PRINCIPLED_KEYS, read_maps
from pipeline.readers.scene_file import SceneFile
from pipeline.readers.table import Rows, read_table
from pipeline.references.probe import PAIRS, Traits, probe
from pipeline.references.python_bsdf import RETURNS, is_python, runs_python
from pipeline.references.surface import Surface, floored_surface, on_host
from pipeline.references.table import proposing_surface, table_traits

FILE_KEYS = ("type", "path", "id", "parameters", "maps")
OUR_READERS = {"merl": merl.load, "nbrdf": nbrdf.load}
# Stands in a run's config for a material that only existed in the user's Python process.
PYTHON_OBJECT = "python_object"


# A digest of its parameters and files; or, for a Python object, a few averages of its values.
Fingerprint = str | list[float]


@dataclass(frozen=True)
class Material:
    name: str
    surface: Surface
    traits: Traits
    source: dict[str, Any]  # the `bsdf` setting that loads it again, from any folder
    fingerprint: Fingerprint
    is_native: bool  # none of the user's Python code runs when it is evaluated
    fingerprint_noise: float = 0.0  # the standard deviation of a noisy BSDF's averages
    table: Rows | None = None  # all that is known of a table's material; its `surface` only proposes directions
    variety: Variety | None = None  # of a family or a collection; its `surface` is one of them
    description: dict[str, Any] | None = None  # as a Mitsuba dictionary, if it has one

    @property
    def record(self) -> dict[str, Any]:
        """What a model file says of it. Paths mean nothing on another machine, so a source with any stays out."""
        names_files = any({"filename", "path"} & plugin.keys() for plugin in dictionary.plugins(self.source))
        travels = self.is_native and isinstance(self.fingerprint, str) and not names_files
        return {"name": self.name, "fingerprint": self.fingerprint} | ({"source": self.source} if travels else {})

    def matches(self, stored: Fingerprint | None) -> bool:
        if isinstance(stored, list) and isinstance(self.fingerprint, list):
            tolerance = 1e-7 + 5 * self.fingerprint_noise
            if len(stored) != len(self.fingerprint):
                return False
            return bool(np.allclose(stored, self.fingerprint, rtol=1e-3, atol=tolerance))  # devices round differently
        return stored == self.fingerprint


def _digest(description: Mapping[str, Any]) -> str | None:
    """The same for equal materials, wherever their files are. None if the description holds Python objects."""

    def canonical(key: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            # The order of nested BSDFs matters and their keys do not; for the rest it is the other way round.
            named, nested = [], []
            for name, entry in value.items():
                kind, part = entry["type"] if isinstance(entry, Mapping) else "rgb", canonical(name, entry)
                if kind in dictionary.BSDF_PLUGINS or not dictionary.ships_with_mitsuba(kind):  # it may be a BSDF
                    nested.append(part)
                if kind not in dictionary.BSDF_PLUGINS and name != "id":
                    named.append((name, part))
            return hashlib.sha256(json.dumps([sorted(named), nested]).encode()).hexdigest()
        if key == "filename":
            with Path(value).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        return value

    try:
        return canonical("", description)
    except TypeError:
        return None


def _file_source(setting: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := [key for key in setting if key not in (*FILE_KEYS, *PRINCIPLED_KEYS)]:
        raise PipelineError(
            f"bsdf.{unknown[0]} does not apply to bsdf=file, which takes path, id, parameters and maps, and for a "
            f"folder of maps the keys of principled.{did_you_mean(str(unknown[0]), (*FILE_KEYS, *PRINCIPLED_KEYS))}"
        )
    if not setting.get("path"):
        raise PipelineError("bsdf.path is not set. Name the material's file: bsdf=file bsdf.path=FILE.")
    name, parameters = setting.get("id"), setting.get("parameters") or {}
    if not isinstance(parameters, Mapping):
        raise PipelineError("bsdf.parameters is not a dictionary. Set a $name with +bsdf.parameters.name=VALUE.")
    if not isinstance(setting.get("maps") or {}, Mapping):
        raise PipelineError("bsdf.maps is not a dictionary. Give a file its role with +bsdf.maps.ROLE=FILE.")
    path = absolute(str(setting["path"]))
    source = {
        "type": "file",
        "path": str(path),
        "id": None if name is None else str(name),
        "parameters": dict(parameters),
    }
    if setting.get("maps"):
        source["maps"] = dict(setting["maps"])
    return source | {key: value for key, value in setting.items() if key in PRINCIPLED_KEYS}


def _describe_file(source: Mapping[str, Any], where: str) -> dict[str, Any]:
    path = Path(source["path"])
    suffix = path.suffix.lower()
    require_file(path, dictionary.MAX_ASSET_BYTES)
    if suffix not in MATERIAL_SUFFIXES:
        raise PipelineError(f"{path} is not a known kind of material file. Use one of: {', '.join(MATERIAL_SUFFIXES)}.")
    if suffix == ".xml":
        scene = SceneFile.for_materials(path, source["parameters"])
        return scene.describe(scene.choose(source["id"]), f"{where}: bsdf")
    if source["id"] is not None or source["parameters"]:
        raise PipelineError(f"bsdf.id and bsdf.parameters apply to XML files, and {path} is not one. Leave them out.")
    if suffix in (".binary", ".h5", *TABLE_SUFFIXES):
        return {"type": {".binary": "merl", ".h5": "nbrdf"}.get(suffix, "table"), "filename": str(path)}
    entries = {"type": "measured", "filename": str(path)} if suffix == ".bsdf" else text_files.read_dictionary(path)
    return dictionary.clean(entries, f"{where}: bsdf", path.parent)


def _probed(
    name: str,
    label: str,
    surface: Surface,
    source: dict[str, Any],
    digest: str | None,
    is_native: bool,
    may_be_black: bool = False,
) -> Material:
    try:
        traits = probe(surface, label, not is_native, may_be_black)
    except RuntimeError as error:
        if "pure virtual" in str(error):
            raise PipelineError(
                f"{label}: a BSDF written in Python lacks a method ({cause_of(error)}). It needs eval, and inside "
                "another BSDF also sample and pdf."
            ) from None
        if "bad_cast" in str(error):  # from a BSDF that is nested in one of Mitsuba's
            duties = "; ".join(f"{method} must return {value}" for method, value in RETURNS.items())
            raise PipelineError(f"{label}: a BSDF written in Python returned the wrong type. Its {duties}.") from None
        raise
    if digest:
        return Material(name, surface, traits, source, digest, is_native)
    wi, wo = spherical.uniform_sphere(np.random.default_rng(0), 2 * PAIRS).reshape(2, PAIRS, 3)
    all_over = surface.at(*map(mi.Float, np.random.default_rng(1).random((2, PAIRS)))) if traits.textured else surface
    once = functools.partial(all_over.target, repeats=range(1))
    draws = [np.log1p(on_host(once, wi, wo)[0]) for _ in range(8 if traits.noise > 1e-4 else 1)]
    averages = np.reshape(draws, (len(draws), 4, -1, 3)).mean(axis=2).reshape(len(draws), -1)
    spread = float(averages.std(axis=0).max())
    return Material(name, surface, traits, {"type": PYTHON_OBJECT}, averages.mean(axis=0).tolist(), is_native, spread)


def _measured(name: str, source: dict[str, Any], rows: Rows) -> Material:
    traits, digest = table_traits(rows, name), hashlib.sha256(np.hstack(rows[:3]).tobytes()).hexdigest()
    clamped = rows._replace(value=np.maximum(rows.value, 0))
    return Material(name, proposing_surface(traits.support), traits, source, digest, True, table=clamped)


def _from_maps(source: dict[str, Any], uv: Sequence[float] | None) -> Material:
    """A folder or zip of maps, with the keys of `principled` that are set beside it."""
    path = Path(source["path"])
    given = {key: value for key, value in source.items() if key in PRINCIPLED_KEYS}
    for key, value in given.items():
        if isinstance(value, str) and value.lower().endswith(IMAGE_SUFFIXES):
            raise PipelineError(f"bsdf.{key} takes a number. Give it an image with +bsdf.maps.{key}={value}.")
    principled = dictionary.clean({"type": "principled", **given})
    constants = {key: principled[key] for key in given}
    description, digest = read_maps(ImageFolder(path), source["id"], source.get("maps", {}), constants)

    if constants:
        constants_digest = _digest(principled)
        if constants_digest is None:
            raise PipelineError(f"Beside a folder of maps, {', '.join(constants)} must be numbers or name files.")
        digest = hashlib.sha256(f"{digest} {constants_digest}".encode()).hexdigest()
    surface = floored_surface(dictionary.instantiate(description), uv)
    del description  # Mitsuba has its own copy
    name = source["id"] or (path.name if path.is_dir() else path.stem)
    return _probed(name, str(path), surface, source | constants, digest, True)


def file_of(given: Any) -> Path | None:
    """The path that a material is given by, if it is."""
    if isinstance(given, Mapping):
        return Path(_file_source(given)["path"]) if given.get("type") == "file" else None
    return absolute(given) if isinstance(given, str | os.PathLike) else None


def load_material(given: Any, uv: Sequence[float] | None = None, may_be_black: bool = False) -> Material:
    """Load and probe a dictionary (`type: file` too), a path or an `mi.BSDF`, in the variant that is set."""
    if isinstance(given, mi.BSDF):
        name = type(given).__name__ if is_python(given) else given.class_name()
        return _probed(name, name, Surface(given, uv), {}, None, not runs_python(given))
    if isinstance(given, str | os.PathLike):
        given = {"type": "file", "path": given}
    if not isinstance(given, Mapping):
        raise PipelineError(
            f"The material is a {type(given).__module__}.{type(given).__name__}. Give a dictionary, a path, or an "
            f"mi.BSDF made in the variant {mi.variant()}."
        )
    if given.get("type") == PYTHON_OBJECT:
        raise PipelineError(
            "This run's material was a Python object, which no file holds. Pass it again from Python: "
            "pipeline.fit(material, resume=DIR), or run.evaluate()."
        )

    if given.get("type") == "file":
        path = Path((source := _file_source(given))["path"])
        if path.is_dir() or (path.is_file() and path.suffix.lower() == ".zip"):
            return _from_maps(source, uv)
        if keys := [key for key in source if key in PRINCIPLED_KEYS]:
            raise PipelineError(
                f"bsdf.{keys[0]} applies to a folder or zip of maps, and {path} is not one. Set it in that file."
            )
        if "maps" in source:
            raise PipelineError(f"bsdf.maps applies to a folder or zip of maps, and {path} is not one. Leave it out.")
        where = source["path"] + (f" (id {source['id']})" if source["id"] else "")
        description, name = _describe_file(source, where), source["id"] or Path(source["path"]).stem
    else:
        source = description = dictionary.clean(given)
        where, name = "bsdf", description["type"]

    if description["type"] == "table" and "filename" in description:
        return _measured(name, source, read_table(Path(description["filename"])))
    kinds = {plugin["type"] for plugin in dictionary.plugins(description)}
    read = OUR_READERS.get(description["type"]) if "filename" in description else None
    surface = floored_surface(
        read(Path(description["filename"])) if read else dictionary.instantiate(description, where), uv
    )
    is_native = bool(read) or (all(map(dictionary.ships_with_mitsuba, kinds)) and not runs_python(surface.bsdf))
    label = name if where == "bsdf" else where
    material = _probed(name, label, surface, source, _digest(description), is_native, may_be_black)
    return dataclasses.replace(material, description=None if read else description)
