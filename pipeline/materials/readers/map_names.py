"""Which image of a texture set is which map, by the names that ambientCG, Poly Haven and Substance give them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

IMAGE_SUFFIXES = (".png", ".exr", ".tif", ".tiff", ".tga", ".bmp", ".webp", ".jpg", ".jpeg")  # the better first
_NAMES = {
    "base_color": "color colour col basecolor basecolour basecol albedo alb diffuse diff diffusecolor",
    "roughness": "roughness rough rgh",
    "gloss": "gloss glossiness smoothness",
    "metallic": "metallic metalness metal mtl metalic",
    "normal": "normal nor nrm norm nml normals",
    "opengl": "normalgl norgl nrmgl normalopengl normalogl",
    "directx": "normaldx nordx nrmdx normaldirectx",
    "packed": "arm orm occlusionroughnessmetallic metallicroughness roughnessmetallic",
    "opacity": "opacity alpha",
    "unused": "ao ambientocclusion occlusion mixedao disp displacement height bump cavity emission emissive spec "
    "specular specularlevel specior refl reflection roughao translucent translucency transmission scattering curvature "
    "mask anisostrength anisorotation anisotropyangle anisotropylevel idmask",
    "preview": "preview prev thumb thumbnail sphere cube render flat",
}
KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
# What follows a map's name: a size, a format, a variant's number, a workflow.
_TRAILING = re.compile(r"\d+(k|px|bits?|x\d+)?|k|x|px|bits?|var|jpe?g|png|exr|tiff?|map|raw|srgb|linear")


@dataclass(frozen=True)
class Placed:
    file: str
    kind: str | None  # of KINDS
    set_name: str
    variant: tuple[str, ...] = ()


def _words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"\d+[kK](?![a-z])|\d+|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+", text)]


def _set_name(folders: Iterable[str], words: list[str]) -> str:
    return "/".join([*folders, "".join(word for word in words if not re.fullmatch(r"\d+k|jpe?g|png|exr", word))]).strip(
        "/"
    )


def _place(file: str) -> Placed:
    path = PurePosixPath(file)
    words, folders = _words(path.stem), [name for name in path.parent.parts if name.lower() != "textures"]
    # Poliigon ends every name with its workflow: Tiles_COL_2K_METALNESS.
    for end in range(len(words) - bool(re.search(r"_[A-Z]+_\d+K_METALNESS$", path.stem)), 0, -1):
        for start in range(max(end - 3, 0), end):
            if kind := KINDS.get("".join(words[start:end])):
                sizes = [word for word in words if re.fullmatch(r"\d+k", word)]
                variant = tuple(word for word in words[end:] if word.isdigit())
                return Placed(file, kind, _set_name(folders, words[:start]) + "".join(f"@{x}" for x in sizes), variant)
        if not _TRAILING.fullmatch(words[end - 1]):
            break
    return Placed(file, None, _set_name(folders, words))


def place_all(files: Iterable[str]) -> list[Placed]:
    """A file that is named just as a set is its preview, even if that name ends in `metal`."""
    placed = [_place(file) for file in sorted(files)]
    sets = {entry.set_name.partition("@")[0].rpartition("/")[2] for entry in placed if entry.kind}
    is_preview = [_set_name([], _words(PurePosixPath(entry.file).stem)) in sets - {""} for entry in placed]
    return [
        Placed(x.file, "preview", x.set_name) if preview else x for x, preview in zip(placed, is_preview, strict=True)
    ]
