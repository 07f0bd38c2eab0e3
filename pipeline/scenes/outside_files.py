"""Which of the files that a scene names may be copied with it.

Real scenes keep meshes and textures in folders beside their own. But a downloaded scene could name any file of its
user's, and the converted folder may be shared. So a file from outside is copied only if scenes use its kind.
"""

import re
from pathlib import Path

from pipeline.files import first_bytes

HEAD_BYTES = 2**16
# How the files of each kind begin.
SIGNATURES = {
    "an image": rb"\x89PNG|\xff\xd8\xff|v/1\x01|#\?(RADIANCE|RGBE)|P[Ff6]\s+(#|\d)|BM.{4}\0{4}",
    "a TGA image": rb".[\0\x01][\x01-\x03\x09-\x0b].{13}[\x08\x10\x18\x20]",
    "an OBJ mesh": rb"(.*\n)?[ \t]*v([ \t]+[-+.\d][-+.\deE]*){3}",
    "another mesh": rb"ply\s+format|\x1c\x04[\x03\x04]\0",
    "a volume": rb"VOL\x03",
    "a measured material": rb"tensor_file\0|Z\0\0\0Z\0\0\0\xb4\0\0\0|\x89HDF",
    "a model": rb'.{8}\{"__metadata__":',
    "a MaterialX or glTF material": rb'.*<materialx\s|glTF\x02|\s*\{.*"asset"\s*:\s*\{',
    "curves, or a spectrum": rb"(#[^\n]*\n|\s)*+([-+.\d][-+.\deE]*+([ \t]+[-+.\d][-+.\deE]*+){1,3}\s*?\n\s*+){2}",
}


def is_outside(file: Path, folder: Path) -> bool:
    """Tell whether a file lies outside a folder, by its path or through a link."""
    return not file.resolve().is_relative_to(folder.resolve())


def may_be_copied(file: Path, scene_folder: Path) -> bool:
    if not (file.is_file() and is_outside(file, scene_folder)):
        return True
    head = first_bytes(file, HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
    return any(re.match(signature, head, re.DOTALL) for signature in SIGNATURES.values())
