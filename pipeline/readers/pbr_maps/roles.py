"""Decides which image, and which channel of it, fills each role of the material."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from pipeline.errors import PipelineError, did_you_mean
from pipeline.readers.pbr_maps.images import MapImage, is_close
from pipeline.readers.pbr_maps.kinds import (
    ALPHA,
    BLUE,
    COLOR_ROLES,
    COLOR_SPACE_NAMES,
    GREEN,
    KINDS,
    RED,
    ROLES,
    WHOLE,
)
from pipeline.readers.pbr_maps.names import IMAGE_SUFFIXES, MapName
from pipeline.readers.pbr_maps.sets import TextureSet

CHOICES: dict[str, tuple[object, ...]] = {
    "channel": (RED, GREEN, BLUE, ALPHA),
    "color_space": tuple(COLOR_SPACE_NAMES),
    "convention": ("opengl", "directx"),
    "invert": (False, True),
}
# The maps whose alpha may hold each role: a colour's is a cut-out, and Unity keeps smoothness beside metalness.
ALPHA_HOSTS = {"opacity": ("base_color",), "roughness": ("metallic", "specular")}
OpenImage = Callable[[str], MapImage]


@dataclass(frozen=True)
class Map:
    """How to read one role from one image."""

    file: str
    channel: int = RED
    color_space: str | None = None  # by default, a colour is sRGB unless it is stored as floats
    convention: str | None = None  # by default, it is measured
    invert: bool = False
    assumed_convention: str = "opengl"  # for a normal map that is too flat to measure


def assigned_files(overrides: Mapping[str, object]) -> set[str]:
    """The files that `bsdf.maps` names."""
    return {str(change.get("file") if isinstance(change, Mapping) else change) for change in overrides.values()}


def _channel_of_single_map(role: str, image: MapImage) -> int:
    """Where an image that is named for one role keeps it. That is nearly always red, or grey."""
    if role == "opacity" and image.uses_alpha and not is_close(image.sample[:, RED], image.sample[:, -1]):
        return ALPHA
    # Blender's glTF exporter moves a lone map to glTF's channel, keeps its name, and fills the others with white.
    gltf_channel = {"roughness": GREEN, "metallic": BLUE}.get(role)
    if gltf_channel and not image.is_grey:
        others = [channel for channel in (RED, GREEN, BLUE) if channel != gltf_channel]
        if is_close(image.color_sample[:, others], 1):
            return gltf_channel
    return RED


def _as_map(role: str, name: MapName, open_image: OpenImage) -> Map:
    slot = name.roles.get(role, WHOLE)
    channel = slot.channel
    if channel is None:
        channel = _channel_of_single_map(role, open_image(name.file))
    is_unreal_style = role == "normal" and name.is_abbreviated and name.is_from_unreal
    return Map(
        name.file,
        channel=channel,
        color_space=name.color_space if role in COLOR_ROLES else None,
        convention=slot.convention,
        invert=slot.invert,
        assumed_convention="directx" if is_unreal_style else "opengl",
    )


def _can_fill(role: str, name: MapName, open_image: OpenImage) -> bool:
    if role not in name.roles:
        return False
    if name.roles[role].channel == ALPHA:
        image = open_image(name.file)
        return image.uses_alpha if role == "opacity" else image.has_alpha
    if name.kind and KINDS[name.kind].doubt:  # in colour, it is several masks in an order that only its maker knows
        return open_image(name.file).is_grey
    return True


def _best(role: str, names: list[MapName], open_image: OpenImage) -> MapName | None:
    def rank(name: MapName) -> tuple[object, ...]:
        # _D is diffuse or displacement, and _B is base colour or bump. Of the two, the colour map is not grey.
        is_grey_letter = name.kind == "color_letter" and open_image(name.file).is_grey
        file_format = IMAGE_SUFFIXES.index(PurePosixPath(name.file).suffix.lower())
        return list(KINDS).index(str(name.kind)), name.is_abbreviated, is_grey_letter, name.variant, file_format

    candidates = sorted((name for name in names if role in name.roles), key=rank)
    return next((name for name in candidates if _can_fill(role, name, open_image)), None)


def _found(role: str, texture_set: TextureSet, open_image: OpenImage) -> Map | None:
    lenders: dict[str, list[MapName]] = {}
    for name in texture_set.shared:
        lenders.setdefault(name.set_name, []).append(name)
    for names in (texture_set.own, *lenders.values()):
        if best := _best(role, names, open_image):
            return _as_map(role, best, open_image)
    return None


def _in_spare_alpha(role: str, maps: Mapping[str, Map], open_image: OpenImage) -> Map | None:
    """A role that no name gives, in an alpha channel that nothing else uses."""
    taken = {entry.file for entry in maps.values() if entry.channel == ALPHA}
    for file in (maps[host].file for host in ALPHA_HOSTS[role] if host in maps):
        if file not in taken and open_image(file).uses_alpha:
            return Map(file, channel=ALPHA, invert=role == "roughness")
    return None


def _checked_change(role: str, change: object) -> dict[str, Any] | None:
    """One entry of `bsdf.maps` as fields of a `Map`, or None if it switches the role off."""
    if role not in ROLES:
        raise PipelineError(
            f"bsdf.maps.{role} is not a role.{did_you_mean(role, ROLES)} Use one of: {', '.join(ROLES)}."
        )
    if change is None or change in ("none", False):
        return None
    fields = dict(change) if isinstance(change, Mapping) else {"file": change}
    for key, value in fields.items():
        if key == "file":
            fields[key] = str(value)
        elif value not in CHOICES.get(key, ()):
            known = ", ".join(map(str, CHOICES.get(key, ("file", *CHOICES))))
            raise PipelineError(f"bsdf.maps.{role}.{key}={value} is not known. Use one of: {known}.")
    return fields


def assign_roles(
    texture_set: TextureSet,
    names: list[MapName],
    overrides: Mapping[str, object],
    constants: Collection[str],
    open_image: OpenImage,
) -> dict[str, Map]:
    """The map for each role that has one. `overrides` is `bsdf.maps`, and the roles in `constants` need no map."""
    changes = {role: _checked_change(role, change) for role, change in overrides.items()}
    for role in constants:
        if changes.get(role):
            raise PipelineError(f"bsdf.{role} and bsdf.maps.{role} are both set. Leave one of them out.")
        changes[role] = None
    open_roles = [role for role in ROLES if changes.get(role, {}) is not None]
    names_by_file = {name.file: name for name in names}

    # First come the files that the user has named, and those whose names say what they are.
    maps: dict[str, Map] = {}
    for role in open_roles:
        file = (changes.get(role) or {}).get("file")
        if file is not None:
            maps[role] = _as_map(role, names_by_file.get(file, MapName(file, None, (), ())), open_image)
        elif found := _found(role, texture_set, open_image):
            maps[role] = found

    # Then alpha channels fill what is still open.
    for role in ALPHA_HOSTS:
        if role in open_roles and role not in maps and (found := _in_spare_alpha(role, maps, open_image)):
            maps[role] = found

    for role, fields in changes.items():
        if fields is None:
            continue
        if role not in maps:
            raise PipelineError(f"No file has the role {role}. Name it: +bsdf.maps.{role}.file=NAME.")
        maps[role] = dataclasses.replace(maps[role], **fields)
    return {role: maps[role] for role in ROLES if role in maps}
