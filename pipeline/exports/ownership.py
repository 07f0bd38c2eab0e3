"""Telling the earlier export that a new one may replace from other exports and the user's files, which it may not."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.files import first_bytes, write_atomically, write_json, writing
from pipeline.ownership import Content, digest_of, is_taken, present_digest

# Every release has written these near the start of its main file, so they must not change.
SOURCE_MARK = rb"(//.*\n)*// Written by python -m pipeline\.export\."
PAGE_MARK = rb"(?s)<!doctype html>.*<title>Neural material</title>.*Written by python -m pipeline\.export\."
ONNX_MARK = rb"(?s)\x08.*: the BSDF times \|cos\| of wo"
GLB_MARK = rb'(?s)glTF.{12}JSON\{"asset":\{"generator":"Written by python -m pipeline\.export\."'
MARKS = {".html": PAGE_MARK, ".onnx": ONNX_MARK, ".glb": GLB_MARK}
SOURCE_SUFFIXES = (".h", ".glsl", ".hlsl", ".wgsl", ".js")  # of the main files that have latents beside them
HEAD_BYTES = 2**18
PNG_SIGNATURE = b"\x89PNG"
WRITER = "Written by python -m pipeline.export."
MANIFEST_FILE = "export.json"
BUILD_FILE = "CMakeLists.txt"  # It builds all the plugins of a folder, so it belongs to none of them.
MAX_MARKED_BYTES = 2**30  # of a manifest or a library


def _refusal(path: Path) -> PipelineError:
    return PipelineError(
        f"{path} is not part of an earlier export, and this one would overwrite it. "
        "Use another name= or out=, or move that file."
    )


def _is_main_file(path: Path) -> bool:
    mark = MARKS.get(path.suffix, SOURCE_MARK)
    return re.match(mark, first_bytes(path, HEAD_BYTES)) is not None


def _in_use(path: Path, user: object) -> PipelineError:
    return PipelineError(
        f"{path} belongs to another export, {user}, and this one would change it. "
        "Use another name= or out=, or delete that export."
    )


def _sources_in(folder: Path) -> dict[Path, bytes]:
    """Return the start of each exported source in a folder, whatever it is called now."""
    paths = sorted(path for suffix in SOURCE_SUFFIXES for path in folder.glob(f"*{suffix}"))
    return {path: first_bytes(path, HEAD_BYTES) for path in paths if _is_main_file(path)}


def _readers_of(latents: Path, name: str, sources: Mapping[Path, bytes]) -> list[Path]:
    """Latents have no room for a mark. They belong to each export beside them whose header names them."""
    if latents.suffix == ".png":
        if first_bytes(latents, len(PNG_SIGNATURE)) != PNG_SIGNATURE:
            return []
        mention = f" {name}_latentsK_levelL.png"
    else:
        mention = f" {latents.name}"
    return [path for path, head in sources.items() if mention.encode() in head]


def require_replaceable(folder: Path, files: Mapping[str, bytes], name: str) -> None:
    """Refuse, before anything is written, if `files` would change anything but the export that they replace.

    The first of them is the main file. Exports of one model in several languages share their latents.
    """
    main, *_ = files
    sources = _sources_in(folder)
    for file, content in files.items():
        path = folder / file
        if not is_taken(path) or first_bytes(path, len(content) + 1) == content:
            continue
        if file == main:
            if not _is_main_file(path):
                raise _refusal(path)
            continue
        readers = _readers_of(path, name, sources)
        if not readers:
            raise _refusal(path)
        if others := [reader.name for reader in readers if reader.name != main]:
            raise _in_use(path, " and ".join(others))


def require_our_library(path: Path) -> None:
    """Refuse to replace a library that was not built from an export's source, which leaves a mark in it."""
    with writing(path):
        if is_taken(path) and WRITER.encode() not in first_bytes(path, MAX_MARKED_BYTES):
            raise _refusal(path)


def _read_manifest(path: Path) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Return the digests that each exported file may have, by its place; and each export's places, by its name."""
    if not is_taken(path):
        return {}, {}
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        manifest = json.loads(first_bytes(path, MAX_MARKED_BYTES))
        if manifest["about"] == WRITER:
            digests = {place: list(digests) for place, digests in manifest["sha256"].items()}
            places = {name: list(places) for name, places in manifest.get("exports", {}).items()}
            return digests, places
    raise _refusal(path)


def write_with_manifest(folder: Path, files: Mapping[str, Content], name: str) -> None:
    """Write files that need have no mark. A manifest tells which export wrote each, and that nobody has edited it."""
    with writing(folder):
        digests, places = _read_manifest(folder / MANIFEST_FILE)
        of_others = {place: other for other in places if other != name for place in places[other]}
        for place, content in files.items():
            path = folder / place
            digest = digest_of(content)
            present = present_digest(path)
            if present not in (None, digest, *digests.get(place, ())):
                raise _refusal(path)
            if present not in (None, digest) and place in of_others:
                raise _in_use(path, f"name={of_others[place]}")
            digests[place] = sorted({digest, present or digest})

    # The manifest knows the old content too, so a failure from here on is harmless.
    places = {other: [place for place in places[other] if (folder / place).exists()] for other in places}
    places[name] = [place for place in files if place != BUILD_FILE]
    write_json(folder / MANIFEST_FILE, {"about": WRITER, "sha256": digests, "exports": places})
    for place, content in files.items():
        write_atomically(folder / place, content if isinstance(content, bytes) else content.read_bytes())
