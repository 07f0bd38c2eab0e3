"""The kinds of material file, each with its reader. A new one needs its reader's file, and a line in `FORMATS`.

This module imports no reader until a file is read, so the command line can consult it without loading Mitsuba.
"""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.references.base import Reference

MAX_BYTES = 2**32
CAPTURE_FILE = "capture.json"
CAPTURE_KEYS = ("held_out", "grey_card", "lamp_strength", "textured")


@dataclass(frozen=True)
class FileRequest:
    """A material's file, and the keys of `bsdf=file` that say how to read it."""

    path: Path
    id: str | None = None  # which of the file's materials
    parameters: Mapping[str, Any] = field(default_factory=dict)  # for XML's $names, or a MaterialX surface's inputs
    maps: Mapping[str, Any] = field(default_factory=dict)  # for a role, the image of a texture set that has it
    constants: Mapping[str, Any] = field(default_factory=dict)  # values for keys of `principled`, beside a set
    height: float | None = None  # by which a set's height map displaces it, as a fraction of its width
    options: Mapping[str, Any] = field(default_factory=dict)  # those of CAPTURE_KEYS that are set
    type: str = "file"  # or a key of ASKED_FOR

    @property
    def label(self) -> str:
        """What messages call it."""
        return f"{self.path} (id {self.id})" if self.id else str(self.path)


@dataclass(frozen=True)
class Format:
    """One kind of material file.

    Attributes:
        reader: "module:function" in this package. The function takes a `FileRequest`, and returns either a Mitsuba
            dictionary or a `Reference`.
        keys: The fields of a `FileRequest` that it uses. Setting any other is an error.
        plugin: If set, the dictionary `{"type": plugin, "filename": ...}` also names such a file.
        is_table: It lists samples. So it cannot be rendered, or be a member of a collection.
    """

    suffixes: tuple[str, ...]
    reader: str
    keys: tuple[str, ...] = ()
    plugin: str | None = None
    is_table: bool = False

    def read(self, request: FileRequest) -> "dict[str, Any] | Reference":
        return pkgutil.resolve_name(f"{__package__}.{self.reader}")(request)


# A folder has this format too.
TEXTURE_SET = Format((".zip",), "mitsuba_files:read_download", keys=("id", "parameters", "maps", "constants", "height"))
PATCH = Format((".xml",), "patch_file:read", keys=("parameters",))
GLTF = Format((".gltf", ".glb"), "mitsuba_files:read_gltf", keys=("id",))
FLAT_SAMPLE = Format((".lp",), "photographs.flat_sample:read", keys=("options",))  # or a CAPTURE_FILE, or their folder
OBJECT_SCENE = Format((".xml",), "photographs.object_scene:read", keys=("id", "parameters", "options"))
TABLE = Format((".npz", ".csv"), "measured.table:read", keys=("options",), plugin="table", is_table=True)
FORMATS = (
    Format((".xml",), "mitsuba_files:read_scene", keys=("id", "parameters")),
    Format((".yaml", ".yml", ".json"), "mitsuba_files:read_text"),
    Format((".bsdf",), "mitsuba_files:read_measured"),
    Format((".binary",), "measured.merl:read", plugin="merl"),
    Format((".h5",), "measured.nbrdf:read", plugin="nbrdf"),
    Format((".mtlx",), "mitsuba_files:read_materialx", keys=("id", "parameters")),
    GLTF,
    TEXTURE_SET,
    FLAT_SAMPLE,
    TABLE,
)

# For each `bsdf.type` but "file", the formats that it takes. They come before any other with the same suffix.
ASKED_FOR: dict[str, tuple[Format, ...]] = {
    "patch": (PATCH,),
    "photos": (FLAT_SAMPLE, TABLE, OBJECT_SCENE),
}

MATERIAL_SUFFIXES = tuple(suffix for entry in FORMATS for suffix in entry.suffixes)
TABLE_SUFFIXES = tuple(suffix for entry in FORMATS if entry.is_table for suffix in entry.suffixes)


def listings_in(folder: Path) -> list[Path]:
    """Return the files that make a folder a capture of a flat sample."""
    files = sorted(file for file in folder.glob("*") if not file.name.startswith("."))
    return [file for file in files if file.suffix.lower() in FLAT_SAMPLE.suffixes or file.name.lower() == CAPTURE_FILE]


def format_of(path: Path) -> Format | None:
    """Return the format of a file or a folder, or None if its suffix is not known."""
    if path.is_dir():
        return FLAT_SAMPLE if listings_in(path) else TEXTURE_SET
    if path.name.lower() == CAPTURE_FILE:
        return FLAT_SAMPLE
    return next((entry for entry in FORMATS if path.suffix.lower() in entry.suffixes), None)


def format_asked_for(request: FileRequest) -> Format | None:
    """Return the format of a request's file or folder, or None if its `type` takes no such thing."""
    found = format_of(request.path)
    if request.type == "file" or found in ASKED_FOR[request.type]:
        return found
    return next((entry for entry in ASKED_FOR[request.type] if request.path.suffix.lower() in entry.suffixes), None)


def format_of_plugin(name: str) -> Format | None:
    """Return the format that a dictionary's `type` names, or None if that is no format of ours."""
    return next((entry for entry in FORMATS if entry.plugin == name), None)
