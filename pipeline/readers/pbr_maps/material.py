"""The reader of a folder or zip of PBR maps, as Mitsuba's `principled` inside `normalmap` and `mask`.

The stages each have a file: `names` reads the names by the table in `kinds`, `sets` chooses one set,
`roles` gives its images their roles, `texels` reads them, and `caveats` says what was left behind.
"""

import functools
import hashlib
import logging
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath
from typing import Any

import mitsuba as mi

from pipeline.errors import PipelineError, listed
from pipeline.readers.descriptions import dictionary
from pipeline.readers.descriptions.digest import digest_of
from pipeline.readers.formats import FileRequest
from pipeline.readers.pbr_maps.caveats import Audit
from pipeline.readers.pbr_maps.displacement import displaced
from pipeline.readers.pbr_maps.image_folder import ImageFolder
from pipeline.readers.pbr_maps.images import MapImage
from pipeline.readers.pbr_maps.kinds import EXTRA_ROLES, MAIN_ROLES
from pipeline.readers.pbr_maps.names import IMAGE_SUFFIXES, MapName, place_all
from pipeline.readers.pbr_maps.roles import Map, OpenImage, assign_roles, assigned_files
from pipeline.readers.pbr_maps.sets import choose_set
from pipeline.readers.pbr_maps.specular import shows_metal, to_metallic_workflow
from pipeline.readers.pbr_maps.texels import Texels, read_texels
from pipeline.references.base import Reference
from pipeline.references.geometry.patch import Patch
from pipeline.references.mitsuba_bsdf import MitsubaBsdf
from pipeline.runtime import require_ray_tracing

log = logging.getLogger(__name__)

# The keys of `principled`, which may be set beside a folder of maps.
PRINCIPLED_KEYS = (
    *("base_color", "roughness", "metallic", "specular", "eta", *EXTRA_ROLES),
    *("main_specular_sampling_rate", "clearcoat_sampling_rate", "diffuse_reflectance_sampling_rate"),
)


def _uses_specular_map(
    maps: Mapping[str, Map], overrides: Collection[str], constants: Collection[str], open_image: OpenImage
) -> bool:
    """Whether the set is read in the specular workflow, where that map takes the place of a metallic map."""
    if "specular" not in maps:
        return False
    can_convert = "base_color" in maps and "metallic" not in maps and "metallic" not in constants
    if "specular" in overrides:
        if not can_convert:
            raise PipelineError(
                "bsdf.maps.specular needs a colour map, and takes the place of a metallic map. "
                "Leave that out with +bsdf.maps.metallic=none, or set one level with +bsdf.specular=0.5."
            )
        return True
    if not can_convert or "metallic" in overrides:
        return False
    return shows_metal(open_image(maps["base_color"].file), open_image(maps["specular"].file))


def _check_names(folder: ImageFolder, names: list[MapName], maps: Mapping[str, Map], decided: Collection[str]) -> None:
    """Refuse a folder whose colour map cannot be found, and warn of images that could not be placed."""
    used = {entry.file for entry in maps.values()}
    problems = []
    if unknown := [name.file for name in names if not name.kind and name.file not in used]:
        problems.append(
            f"The names of these images do not say what they are: {listed(unknown)}. Give each its role, as in "
            f"+bsdf.maps.base_color=FILE. The main roles are {', '.join(MAIN_ROLES)}."
        )
    readable = {PurePosixPath(file).stem for file in folder.images}  # Another format is no loss beside such a copy.
    if files := [file for file in folder.unreadable_images if PurePosixPath(file).stem not in readable]:
        problems.append(f"The format of these images cannot be read: {listed(files)}. Save them as PNG, TIFF or EXR.")

    lacks_color = "base_color" not in maps and "base_color" not in decided
    if problems and lacks_color:
        raise PipelineError(f"{folder.path} has no colour map. {' '.join(problems)}")
    if not maps:
        remedy = " and no material files. Check the path." if folder.path.is_dir() else ". Unzip any other materials."
        others = f" These images are not used: {listed(folder.images)}." if folder.images else ""
        raise PipelineError(f"{folder.path} holds no texture maps{remedy}{others}")
    if lacks_color:
        problems.append(f"{folder.path} has no colour map, so it is grey. Name one with +bsdf.maps.base_color=FILE.")
    for problem in problems:
        log.warning(problem)


def _log_reading(folder: ImageFolder, maps: Mapping[str, Map], texels: Mapping[str, Texels]) -> None:
    lines = [f"Maps in {folder.path}:"]
    for role, entry in maps.items():
        height, width = texels[role].values.shape[:2]
        steps = ", ".join(texels[role].steps)
        lines.append(f"  {role:<10}  {entry.file}: {width} × {height}, {steps}{texels[role].remark}")
    used = {entry.file for entry in maps.values()}
    if unused := sorted({*folder.images, *folder.unreadable_images} - used):
        lines.append(f"  not used    {', '.join(unused)}")
    log.info("\n".join(lines))


def _as_dictionary(texels: Mapping[str, Texels], constants: Mapping[str, Any]) -> dict[str, Any]:
    values = {role: entry.values for role, entry in texels.items()}
    if "specular" in values:
        values["base_color"], values["metallic"] = to_metallic_workflow(values["base_color"], values.pop("specular"))
    bitmaps = {role: {"type": "bitmap", "data": mi.TensorXf(data), "raw": True} for role, data in values.items()}

    normal = bitmaps.pop("normal", None)
    opacity = bitmaps.pop("opacity", None)
    material = {"type": "principled", **bitmaps, **constants}
    if normal:
        material = {"type": "normalmap", "normalmap": normal, "bsdf": material}
    if opacity:
        material = {"type": "mask", "opacity": opacity, "bsdf": material}
    return material


def read_maps(
    folder: ImageFolder,
    name: str | None,
    overrides: Mapping[str, Any],
    constants: Mapping[str, Any] | None = None,
    with_heights: bool = False,
) -> tuple[dict[str, Any], str]:
    """The Mitsuba dictionary of one texture set, and a digest of its maps and of how they were read.

    `name` chooses the set, as `bsdf.id` does, and `overrides` is `bsdf.maps`. `constants` has values for keys of
    `principled`. Each takes the place of that key's map, and none of them enters the digest. `with_heights`
    adds the entry `heights`, [rows, columns], which is not for Mitsuba.
    """
    constants = constants or {}
    if not with_heights:
        if overrides.get("height") not in (None, "none", False):
            raise PipelineError("bsdf.maps.height needs a depth to displace the material by: add +bsdf.height=0.05.")
        overrides = {**overrides, "height": None}
    decided = {*overrides, *constants}

    @functools.cache
    def open_image(file: str) -> MapImage:
        return MapImage(folder.read(file), f"{folder.path}/{file}")

    # Decide what each image is for. The key `specular` is one level, and does not replace a map of metals' colours.
    names = place_all(folder.images)
    texture_set = choose_set(names, name, assigned_files(overrides), folder.path)
    maps = assign_roles(texture_set, names, overrides, set(constants) - {"specular"}, open_image)
    if not _uses_specular_map(maps, overrides, constants, open_image):
        maps.pop("specular", None)
    _check_names(folder, names, maps, decided)
    if with_heights and "height" not in maps:
        raise PipelineError(
            f"bsdf.height needs a height map, and {folder.path} has none. Name it: +bsdf.maps.height=FILE."
        )

    # Read the maps, and say what was read and what was not.
    texels = {role: read_texels(role, entry, open_image(entry.file)) for role, entry in maps.items()}
    _log_reading(folder, maps, texels)
    for warning in Audit(names, texture_set, maps, decided, open_image).warnings():
        log.warning(warning)

    digest = hashlib.sha256()
    for role, entry in maps.items():
        digest.update(f"{role} {', '.join(texels[role].steps)} {open_image(entry.file).digest}".encode())
    open_image.cache_clear()  # free the pixels before Mitsuba copies the texels
    of_heights = {"heights": texels.pop("height").values[..., 0]} if with_heights else {}
    return _as_dictionary(texels, constants) | of_heights, digest.hexdigest()


def clean_constants(given: Mapping[str, Any]) -> dict[str, Any]:
    """Check values for keys of `principled`, and return them as Mitsuba takes them."""
    for key, value in given.items():
        if isinstance(value, str) and value.lower().endswith(IMAGE_SUFFIXES):
            raise PipelineError(f"bsdf.{key} takes a number. Give it an image with +bsdf.maps.{key}={value}.")
    principled = dictionary.clean({"type": "principled", **given})
    return {key: principled[key] for key in given}


def read(request: FileRequest) -> Reference:
    folder = ImageFolder(request.path)
    description, digest = read_maps(folder, request.id, request.maps, request.constants, bool(request.height))
    if request.constants:
        of_constants = digest_of({"type": "principled", **request.constants})
        if of_constants is None:
            keys = ", ".join(request.constants)
            raise PipelineError(f"Beside a folder of maps, {keys} must be numbers or name files.")
        digest = hashlib.sha256(f"{digest} {of_constants}".encode()).hexdigest()
    if request.height:
        require_ray_tracing(request.label)
        heights = description.pop("heights")
        digest = hashlib.sha256(f"{digest} {request.height}".encode()).hexdigest()
        return Patch(displaced(description, heights, request.height), request.label, digest)
    return MitsubaBsdf(dictionary.instantiate(description), digest=digest, is_set_of_maps=True)
