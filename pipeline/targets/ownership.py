"""Telling an earlier export, which a new one may replace, from a file of the user's, which it may not."""

import re
from collections.abc import Mapping
from pathlib import Path

from pipeline.errors import PipelineError
from pipeline.files import first_bytes

# Every release has written these near the start of its main file, so they must not change.
SOURCE_MARK = rb"(//.*\n)*// Written by python -m pipeline\.export\."
PAGE_MARK = rb"(?s)<!doctype html>.*<title>Neural material</title>.*Written by python -m pipeline\.export\."
ONNX_MARK = rb"(?s)\x08.*: the BSDF times \|cos\| of wo"
MARKS = {".html": PAGE_MARK, ".onnx": ONNX_MARK}
HEAD_BYTES = 2**18
PNG_SIGNATURE = b"\x89PNG"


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
        if not (path.is_symlink() or path.exists()):
            continue
        is_ours = _is_main_file(path) if file == main else _is_latent_file(path, name)
        if not is_ours and first_bytes(path, len(content) + 1) != content:
            raise PipelineError(
                f"{path} is not part of an earlier export, and this one would overwrite it. "
                "Use another name= or out=, or move that file."
            )
