"""Choosing a material: its documents among the members of a zip, and then one of a file's by its name."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from pipeline.errors import PipelineError, did_you_mean, listed


def materialx_members(archive: zipfile.ZipFile) -> list[str]:
    """Return the names of a zip's MaterialX files, without the shadows of them that macOS adds."""
    return [name for name in archive.namelist() if name.lower().endswith(".mtlx") and "/._" not in f"/{name}"]


def choose_material(path: Path, names: Sequence[str], name: str | None) -> str:
    """Return the name that is asked for. A file with a single material needs none."""
    if not names:
        raise PipelineError(f"{path} has no material. Give a file that has one.")
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    remedy = f"Choose one with bsdf.id=, or in a Mitsuba dictionary with `material`: {listed(names)}."
    if name is None:
        raise PipelineError(f"{path} has {len(names)} materials. {remedy}")
    raise PipelineError(f"{path} has no material named {name!r}.{did_you_mean(name, names)} {remedy}")
