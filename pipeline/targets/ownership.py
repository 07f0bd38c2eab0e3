"""Telling an earlier export, which a new one may replace, from a file of the user's, which it may not."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.files import first_bytes, write_atomically, write_json, writing

# Every release has written these near the start of its main file, so they must not change.
SOURCE_MARK = rb"(//.*\n)*// Written by python -m pipeline\.export\."
PAGE_MARK = rb"(?s)<!doctype html>.*<title>Neural material</title>.*Written by python -m pipeline\.export\."
ONNX_MARK = rb"(?s)\x08.*: the BSDF times \|cos\| of wo"
MARKS = {".html": PAGE_MARK, ".onnx": ONNX_MARK}
HEAD_BYTES = 2**18
PNG_SIGNATURE = b"\x89PNG"
WRITER = "Written by python -m pipeline.export."
MANIFEST_FILE = "export.json"
MAX_MARKED_BYTES = 2**30  # of a manifest or a library

Content = bytes | Path  # of a file: its bytes, or another file to copy


def _refusal(path: Path) -> PipelineError:
    return PipelineError(
        f"{path} is not part of an earlier export, and this one would overwrite it. "
        "Use another name= or out=, or move that file."
    )


def _is_taken(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def _is_main_file(path: Path) -> bool:
    mark = MARKS.get(path.suffix, SOURCE_MARK)
    return re.match(mark, first_bytes(path, HEAD_BYTES)) is not None


def _is_latent_file(path: Path, name: str) -> bool:
    """Latents have no room for a mark. They are ours if the header of an export beside them names them."""
    if path.suffix == ".png":
        if first_bytes(path, len(PNG_SIGNATURE)) != PNG_SIGNATURE:
            return False
        mention = f"{name}_latentsK_levelL.png"
    else:
        mention = path.name
    exports = filter(_is_main_file, path.parent.glob(f"{name}.*"))
    return any(mention.encode() in first_bytes(export, HEAD_BYTES) for export in exports)


def require_replaceable(folder: Path, files: Mapping[str, bytes], name: str) -> None:
    """Refuse, before anything is written, if `files` would replace something other than an earlier export."""
    main, *_ = files
    for file, content in files.items():
        path = folder / file
        if not _is_taken(path):
            continue
        is_ours = _is_main_file(path) if file == main else _is_latent_file(path, name)
        if not is_ours and first_bytes(path, len(content) + 1) != content:
            raise _refusal(path)


def require_our_library(path: Path) -> None:
    """Refuse to replace a library that was not built from an export's source, which leaves a mark in it."""
    with writing(path):
        if _is_taken(path) and WRITER.encode() not in first_bytes(path, MAX_MARKED_BYTES):
            raise _refusal(path)


def digest_of(content: Content) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    try:
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise PipelineError(f"{content} cannot be read: {error.strerror}.") from None


def _read_manifest(path: Path) -> dict[str, list[str]]:
    """Return the digests that each file of an earlier export may have, by its place."""
    if not _is_taken(path):
        return {}
    try:
        manifest = json.loads(first_bytes(path, MAX_MARKED_BYTES))
        if manifest["about"] == WRITER:
            return {place: list(digests) for place, digests in manifest["sha256"].items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise _refusal(path)


def write_with_manifest(folder: Path, files: Mapping[str, Content]) -> None:
    """Write files that need have no mark. A manifest tells which ones an export wrote, and nobody has edited since."""
    with writing(folder):
        digests = _read_manifest(folder / MANIFEST_FILE)
        for place, content in files.items():
            path = folder / place
            allowed = [digest_of(content)]
            if _is_taken(path):
                present = digest_of(path) if path.is_file() else ""
                if present not in (*allowed, *digests.get(place, ())):
                    raise _refusal(path)
                allowed.append(present)
            digests[place] = sorted(set(allowed))

    # The manifest knows the old content too, so a failure from here on is harmless.
    write_json(folder / MANIFEST_FILE, {"about": WRITER, "sha256": digests})
    for place, content in files.items():
        write_atomically(folder / place, content if isinstance(content, bytes) else content.read_bytes())
