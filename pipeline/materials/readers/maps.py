"""A folder or zip of PBR maps, as `principled` inside `normalmap`."""

import dataclasses
import hashlib
import io
import logging
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import mitsuba as mi
import numpy as np
from PIL import Image

from pipeline.errors import PipelineError, cause_of, did_you_mean
from pipeline.materials.readers.map_names import IMAGE_SUFFIXES, Placed, place_all
from pipeline.materials.textures import require_size
from pipeline.runtime import exr_threads

log = logging.getLogger(__name__)

MAX_FILES, MAX_IMAGE_BYTES = 4096, 2**30
# The kinds of file that can take each role, the better first.
ROLES = {
    "base_color": ("base_color",),
    "roughness": ("roughness", "packed", "gloss"),
    "metallic": ("metallic", "packed"),
    "normal": ("opengl", "directx", "normal"),
    "opacity": ("opacity",),
}
CHOICES = {
    "channel": (0, 1, 2, 3),
    "color_space": ("srgb", "linear"),
    "convention": ("opengl", "directx"),
    "invert": (False, True),
}
CLEAR_CURL = 3.0  # under this, a normal map is too flat to tell its convention


@dataclass(frozen=True)
class Map:
    file: str
    channel: int = 0
    color_space: str | None = None  # by default sRGB for a colour in anything but floats
    convention: str | None = None  # by default measured
    invert: bool = False


class Shelf:
    """The images in a folder or a zip, and in the folders one or two levels inside."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if path.is_dir():
                found = (file for pattern in ("*", "*/*", "*/*/*") for file in path.glob(pattern))
                names = [file.relative_to(path).as_posix() for file in islice(found, 16 * MAX_FILES)]
            else:
                with zipfile.ZipFile(path) as archive:
                    names = archive.namelist()
        except (OSError, zipfile.BadZipFile) as error:
            raise PipelineError(f"{path} cannot be read ({cause_of(error)}). Download it again.") from None
        paths = ((name, PurePosixPath(name)) for name in names)
        self.images = [
            name
            for name, x in paths
            if x.suffix.lower() in IMAGE_SUFFIXES and not any(p.startswith((".", "__MACOSX")) for p in x.parts)
        ]
        if len(self.images) > MAX_FILES:
            raise PipelineError(f"{path} has over {MAX_FILES:,} images. Name the folder of one texture set.")

    def read(self, name: str) -> bytes:
        try:
            if self.path.is_dir():
                with (self.path / name).open("rb") as file:
                    content = file.read(min((self.path / name).stat().st_size, MAX_IMAGE_BYTES + 1))
            else:
                with zipfile.ZipFile(self.path) as archive, archive.open(name) as member:
                    content = member.read(MAX_IMAGE_BYTES + 1)
        except (OSError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            remedy = " Save or download it again." if name in self.images else did_you_mean(name, self.images)
            raise PipelineError(f"{self.path}: {name} cannot be read ({cause_of(error)}).{remedy}") from None
        if len(content) > MAX_IMAGE_BYTES:
            raise PipelineError(f"{self.path}: {name} is past the limit of {MAX_IMAGE_BYTES:,} bytes for an image.")
        return content

    def holds_maps(self) -> bool:
        """At its top, or in `textures` as Poly Haven has them."""
        return any(x.kind not in (None, "preview") and "/" not in x.set_name for x in place_all(self.images))


def _pixels(content: bytes, where: str) -> np.ndarray:
    """[height, width, channels], as they are stored."""
    try:
        if not where.lower().endswith(".exr"):
            image = Image.open(io.BytesIO(content))
            require_size(*image.size, where)
            if not (image.format == "PNG" and content[24] == 16):  # Pillow keeps 8 of a colour PNG's 16 bits
                is_deep = image.mode.startswith(("I", "F"))
                pixels = np.atleast_3d(
                    np.array(image if is_deep or image.mode in ("L", "RGB") else image.convert("RGBA"))
                )
                return pixels.astype(np.uint16) if image.mode.startswith("I") else pixels
        stream = mi.MemoryStream(len(content))
        stream.write(content)
        stream.seek(0)
        with exr_threads():
            bitmap = mi.Bitmap(stream)
        require_size(bitmap.width(), bitmap.height(), where)
        return np.atleast_3d(np.array(bitmap))
    except Image.DecompressionBombError:
        raise PipelineError(f"{where} is far past the limit of 8,192² texels. Scale it down.") from None
    except (OSError, RuntimeError, ValueError, SyntaxError) as error:
        cause = "its format is not known" if isinstance(error, Image.UnidentifiedImageError) else cause_of(error)
        raise PipelineError(f"{where} is not a whole image ({cause}). Save or download it again.") from None


def _curl(normals: np.ndarray) -> float:
    """In standard errors. A height field has none, so it is negative for an OpenGL map and positive for DirectX."""
    top, left = (max((size - 1024) // 2, 0) for size in normals.shape[:2])
    n, scores = 2 * normals[top : top + 1024, left : left + 1024] - 1, [0.0]
    slopes = n[..., :2] / np.maximum(n[..., 2:], 0.1)
    while min(slopes.shape[:2]) >= 4 and len(scores) <= 3:  # a JPEG's noise hides it at the finest scale
        products = np.gradient(slopes[..., 0], axis=0) * np.gradient(slopes[..., 1], axis=1)
        scores.append(float(products.mean() / (products.std() + 1e-12) * np.sqrt(products.size)))
        height, width = (size // 2 for size in slopes.shape[:2])
        slopes = slopes[: 2 * height, : 2 * width].reshape(height, 2, width, 2, 2).mean(axis=(1, 3))
    return sum(scores) / np.sqrt(3)


def _texels(role: str, entry: Map, pixels: np.ndarray, where: str) -> tuple[np.ndarray, str]:
    """In linear float32, and how the file was read."""
    is_float, is_rgb = pixels.dtype.kind == "f", pixels.shape[2] >= 3
    if role == "normal" and not is_rgb:
        raise PipelineError(f"{where} has one channel, so it is no normal map. Leave it out: +bsdf.maps.normal=none.")
    if entry.channel >= pixels.shape[2] and (is_rgb or entry.channel == 3):
        raise PipelineError(f"{where} has no channel {entry.channel}. They are counted from 0.")
    pixels = (
        pixels[..., :3]
        if role in ("base_color", "normal") and is_rgb
        else pixels[..., [entry.channel % pixels.shape[2]]]
    )
    values = (
        np.clip(np.nan_to_num(pixels.astype(np.float32)), 0, 1)
        if is_float
        else pixels / np.float32(np.iinfo(pixels.dtype).max)
    )
    space = entry.color_space or ("srgb" if role == "base_color" and not is_float else "linear")
    for rows in np.array_split(values, 16) if space == "srgb" else ():  # in place, a part at a time
        rows[:] = np.where(rows <= 0.04045, rows / 12.92, ((rows + 0.055) / 1.055) ** 2.4)
    values = np.pad(
        1 - values if entry.invert else values, [(0, int(size < 2)) for size in values.shape[:2]] + [(0, 0)], "edge"
    )
    notes = [
        "sRGB" if space == "srgb" else "linear",
        f"channel {entry.channel}" * bool(entry.channel),
        "inverted" * entry.invert,
    ]
    if role == "normal":
        curl = 0.0 if entry.convention else _curl(values)
        is_directx = entry.convention == "directx" or curl > CLEAR_CURL
        how = (
            ""
            if entry.convention
            else " (measured)"
            if abs(curl) > CLEAR_CURL
            else " (assumed: it is too flat to tell)"
        )
        values[..., 1] = 1 - values[..., 1] if is_directx else values[..., 1]
        notes.append(("DirectX" if is_directx else "OpenGL") + how)
    return values, ", ".join(filter(None, notes))


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _one_set(placed: list[Placed], name: str | None, path: Path) -> list[Placed]:
    sets = sorted({entry.set_name for entry in placed if any(entry.kind in kinds for kinds in ROLES.values())})
    chosen = [x for x in sets if name is None or _plain(name) in (_plain(x), _plain(x.partition("@")[0]))]
    if len(chosen) > 1 or (name is not None and not chosen):
        problem = f"holds {len(sets)} texture sets" if chosen else f"has no texture set {name!r}"
        raise PipelineError(f"{path} {problem}. Choose one with bsdf.id=: {', '.join(sets)[:2000]}.")
    return [entry for entry in placed if entry.set_name in chosen]


def _found(role: str, placed: list[Placed]) -> Map | None:
    def rank(x: Placed) -> tuple[Any, ...]:
        return ROLES[role].index(x.kind or ""), x.variant, IMAGE_SUFFIXES.index(PurePosixPath(x.file).suffix.lower())

    if not (best := min((entry for entry in placed if entry.kind in ROLES[role]), key=rank, default=None)):
        return None
    channel = {"roughness": 1, "metallic": 2}[role] if best.kind == "packed" else 0
    return Map(
        best.file, channel, None, best.kind if best.kind in CHOICES["convention"] else None, best.kind == "gloss"
    )


def _overridden(role: str, found: Map | None, change: Any, placed: list[Placed]) -> Map | None:
    if change is None or change in ("none", False):
        return None
    change = dict(change) if isinstance(change, Mapping) else {"file": change}
    for key, value in change.items():
        if key != "file" and value not in CHOICES.get(key, ()):
            known = ", ".join(map(str, CHOICES.get(key, ("file", *CHOICES))))
            raise PipelineError(f"bsdf.maps.{role}.{key}={value} is not known. Use one of: {known}.")
    if "file" in change:
        change["file"] = str(change["file"])
        found = _found(role, [entry for entry in placed if entry.file == change["file"]]) or Map(change["file"])
    if not found:
        raise PipelineError(f"No file has the role {role}. Name it: +bsdf.maps.{role}.file=NAME.")
    return dataclasses.replace(found, **change)


def read_maps(shelf: Shelf, name: str | None, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """The material's dictionary, and a digest of what it was made from."""
    if unknown := [role for role in overrides if role not in ROLES]:
        raise PipelineError(f"bsdf.maps.{unknown[0]} is not a role. Use one of: {', '.join(ROLES)}.")
    everything = place_all(shelf.images)
    named = {str(x.get("file") if isinstance(x, Mapping) else x) for x in overrides.values()}
    placed = _one_set([entry for entry in everything if entry.file not in named], name, shelf.path)
    placed = [entry for entry in everything if entry.set_name in {x.set_name for x in placed}]
    maps = {role: _found(role, placed) for role in ROLES}
    maps |= {role: _overridden(role, maps[role], change, everything) for role, change in overrides.items()}
    used = {entry.file for entry in maps.values() if entry}
    if unplaced := [entry.file for entry in everything if not entry.kind and entry.file not in used]:
        message = f"The names of these images do not say what they are: {', '.join(unplaced)[:2000]}."
        message += f" Give each its role, as in +bsdf.maps.base_color=FILE. The roles are {', '.join(ROLES)}."
        if not maps["base_color"]:
            raise PipelineError(f"{shelf.path} has no colour map. {message}")
        log.warning(message)
    if not used:
        remedy = " and no material files. Check the path." if shelf.path.is_dir() else ". Unzip any other materials."
        raise PipelineError(f"{shelf.path} holds no texture maps{remedy}")

    bitmaps, digest, lines = {}, hashlib.sha256(), []
    for role, entry in maps.items():
        if entry:
            content, where = shelf.read(entry.file), f"{shelf.path}/{entry.file}"
            texels, how = _texels(role, entry, _pixels(content, where), where)
            bitmaps[role] = {"type": "bitmap", "data": mi.TensorXf(texels), "raw": True}
            digest.update(f"{role} {how.partition(' (')[0]} {hashlib.sha256(content).hexdigest()}".encode())
            lines.append(f"  {role:<10}  {entry.file}: {texels.shape[1]} × {texels.shape[0]}, {how}")
    unused = [
        entry.file for entry in everything if entry.file not in used and (entry in placed or entry.kind == "preview")
    ]
    log.info("\n".join([f"Maps in {shelf.path}:", *lines, *([f"  not used    {', '.join(unused)}"] if unused else [])]))

    normal, opacity = bitmaps.pop("normal", None), bitmaps.pop("opacity", None)
    material = {"type": "principled", **bitmaps}
    material = {"type": "normalmap", "normalmap": normal, "bsdf": material} if normal else material
    return {"type": "mask", "opacity": opacity, "bsdf": material} if opacity else material, digest.hexdigest()
