"""The reader of an object in a known scene: Mitsuba XML, and beside it an image for each sensor."""

import hashlib
import logging
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError, listed
from pipeline.readers.descriptions.scene_file import NodeType, SceneFile
from pipeline.readers.formats import FileRequest
from pipeline.readers.photographs.flat_sample import held_out_count
from pipeline.readers.photographs.images import PHOTO_SUFFIXES, Photograph, read_mask, read_photograph
from pipeline.readers.photographs.listings import name_key
from pipeline.readers.photographs.stack import reduced
from pipeline.references.object_scene.cameras import Pixels
from pipeline.references.object_scene.checks import LONGEST_SIDE, Sketch
from pipeline.references.object_scene.material import PhotographedObject, Shoot
from pipeline.references.object_scene.transport import KnownScene
from pipeline.references.plugins import register_plugins
from pipeline.runtime import require_ray_tracing
from pipeline.stages import stage

log = logging.getLogger(__name__)

MAX_SENSORS = 512
MAX_FILM_PIXELS = 2**28  # of all sensors together
MOST_PIXELS = 2**22  # on the object are kept
DEFAULT_FILM = {"width": 768, "height": 576}
PHOTOS_FOR_EACH_HELD_OUT = 16
MOST_HELD_OUT = 4  # by default
MOST_NAMED = 8  # files in one warning


def _film_pixels(file: SceneFile, sensor: int) -> int:
    films = file.held(sensor, NodeType.Film)
    film = file.nodes[films[0]].props if films else mi.Properties()
    sides = (film.get(f"crop_{key}", film.get(key, default)) for key, default in DEFAULT_FILM.items())
    return math.prod(side for side in sides if isinstance(side, int))  # Mitsuba will name any other.


def _check_nodes(file: SceneFile) -> list[str]:
    """Refuse what cannot be fitted, before anything is loaded. Return the sensors' ids."""
    sensors = file.all_of(NodeType.Sensor)
    if file.nodes[0].type != NodeType.Scene or not sensors:
        raise PipelineError(f"{file.path} has no <sensor> in a <scene>. It needs one for each photograph.")
    pixels = sum(_film_pixels(file, sensor) for sensor in sensors)
    if len(sensors) > MAX_SENSORS or pixels > MAX_FILM_PIXELS:
        raise PipelineError(
            f"{file.path} has {len(sensors):,} sensors with {pixels:,} pixels in all, and the limits are {MAX_SENSORS} "
            f"and {MAX_FILM_PIXELS:,}. Leave some out, or scale the photographs and the films down."
        )
    if not file.all_of(NodeType.Emitter):
        raise PipelineError(f"{file.path} has no emitter. Add the lamps that the photographs were taken under.")
    if file.all_of(NodeType.Medium):
        raise PipelineError(f"{file.path} has a medium, and only surfaces are traced. Take it out.")
    names = [file.nodes[sensor].props.id() for sensor in sensors]
    if not all(names):
        raise PipelineError(
            f'{file.path} has a sensor with no id. Name each after its image: id="front" for front.png.'
        )
    return names


class _ImagesBeside:
    """The images in a scene's folder, by their names without the suffix."""

    def __init__(self, scene: Path) -> None:
        files = [file for file in sorted(scene.parent.iterdir()) if file.suffix.lower() in PHOTO_SUFFIXES]
        self.files: dict[str, list[Path]] = {}
        for file in sorted(files, key=lambda file: PHOTO_SUFFIXES.index(file.suffix.lower())):
            for name in (file.stem, file.name):
                self.files.setdefault(name_key(name), []).append(file)

    def named(self, name: str) -> Path | None:
        found = self.files.get(name_key(name), [])
        found = [file for file in found if file.stem == name] or found
        if len(found) > 1:
            log.info(f"Reading {found[0].name}, and not {found[1].name}.")
        return found[0] if found else None

    def other_than(self, names: Iterable[str]) -> list[str]:
        """Return the names of the files that go by none of these."""
        named = {file for name in names for file in self.files.get(name_key(name), [])}
        return sorted({file.name for files in self.files.values() for file in files if file not in named})


def _warn_of_unused(file: SceneFile, images: _ImagesBeside, sensors: list[str]) -> None:
    """A photograph whose sensor was forgotten, or a misspelt mask, would otherwise be lost without a word."""
    of_scene = (file.nodes[index].props.get("filename", "") for index in range(len(file.nodes)))
    used = [*sensors, *(f"{name}_mask" for name in sensors), *(Path(str(name)).name for name in of_scene)]
    if unused := images.other_than(used):
        log.warning(f"These images are left out, since no sensor has their name: {listed(unused, MOST_NAMED)}.")


def _uses(file: SceneFile, unknown: int) -> list[tuple[int, str]]:
    """Return each shape that has the unknown material, with the key under which it has it."""
    name = file.names()[unknown]
    uses = []
    for shape in file.all_of(NodeType.Shape):
        for key, bsdf in file.children(shape).items():
            if not (file.is_bsdf(bsdf) and unknown in file.parts(bsdf)):
                continue
            outer = file.plugin_name(bsdf)
            if bsdf != unknown and (outer, set(file.children(bsdf).values())) != ("twosided", {unknown}):
                raise PipelineError(
                    f"{file.path}: {name} is only a part of a {outer}. Choose a shape's whole BSDF with bsdf.id=."
                )
            uses.append((shape, key))
    if not uses:
        raise PipelineError(f'{file.path}: no shape has the BSDF {name}. Put <ref id="{name}"/> into the object\'s.')
    return uses


def _max_depth(file: SceneFile) -> int:
    """Rendered photographs have only as many bounces as the scene's integrator gives."""
    for integrator in (file.nodes[index].props for index in file.all_of(NodeType.Integrator)):
        if depth := 2 if integrator.plugin_name() == "direct" else integrator.get("max_depth", 0):
            return depth if isinstance(depth, int) and depth > 1 else -1
    return -1


def _known_scene(file: SceneFile, unknown: int) -> KnownScene:
    uses = _uses(file, unknown)
    max_depth = _max_depth(file)
    register_plugins()
    scene = file.instantiate()
    # Loading has replaced each reference among a node's properties by its object.
    stand_ins = {id(bsdf): bsdf for bsdf in (file.nodes[shape].props[key] for shape, key in uses)}.values()
    if any(mi.has_flag(bsdf.flags(), mi.BSDFFlags.Transmission) for bsdf in stand_ins):
        raise PipelineError(
            f"{file.path}: the BSDF to recover lets light through, and only an opaque one can be. If it is opaque, "
            'give it type="diffuse".'
        )
    return KnownScene(scene, list(stand_ins), max_depth)


def _all_around(mask: np.ndarray, reach: int) -> np.ndarray:
    """Return where a mask holds for all pixels within reach."""
    padded = np.pad(mask, reach, mode="edge")
    for axis in (0, 1):
        windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, axis)
        padded = np.logical_and.reduce(np.moveaxis(windows, -1, 0))
    return padded


def _silhouette(known: KnownScene, photo: int) -> tuple[np.ndarray, np.ndarray]:
    """Return which pixels [height, width] the object covers whole, and which it does not touch."""
    width, height = known.cameras.sizes[photo]
    x, y = (np.arange(side + 1, dtype=np.float32) for side in (width, height))
    corners = np.stack(np.broadcast_arrays(np.float32(photo), x, y[:, None]), axis=-1)
    shows = np.isfinite(known.surface_at(corners.reshape(-1, 3))[:, 0]).reshape(corners.shape[:2])
    inside, outside = (at[1:, 1:] & at[1:, :-1] & at[:-1, 1:] & at[:-1, :-1] for at in (shows, ~shows))
    reach = int(known.cameras.reach[photo])
    return _all_around(inside, reach), _all_around(outside, reach)


def _photograph(path: Path, mask: Path | None, name: str, size: np.ndarray) -> Photograph:
    def require_size(file: Path, shape: tuple[int, ...]) -> None:
        if shape != tuple(size[::-1]):
            raise PipelineError(
                f"{file} has {shape[1]} × {shape[0]} pixels, and the film of the sensor {name} has {size[0]} × "
                f"{size[1]}. Give the film the picture's width and height."
            )

    photograph = read_photograph(path)
    require_size(path, photograph.is_valid.shape)
    if not mask:
        return photograph
    is_kept, digest = read_mask(mask)
    require_size(mask, is_kept.shape)
    return photograph._replace(is_valid=photograph.is_valid & is_kept, digest=photograph.digest + digest)


def _sketch(photograph: Photograph, is_background: np.ndarray) -> Sketch:
    factor = min(math.ceil(max(is_background.shape) / LONGEST_SIDE), *is_background.shape)
    small = reduced(photograph, factor)
    touches = reduced(photograph._replace(is_clipped=~is_background[..., None]), factor).is_clipped[..., 0]
    return Sketch(small.radiance, small.is_clipped, small.is_valid, ~touches, factor)


def _shoot(known: KnownScene, files: Mapping[str, Path], images: _ImagesBeside, of_scene: str) -> Shoot:
    """Read the photographs one at a time, and keep only their pixels on the object."""
    digest = hashlib.sha256(of_scene.encode())
    names = known.cameras.names
    parts = []
    sketches = []
    covered = 0
    for photo, name in enumerate(names):
        photograph = _photograph(files[name], images.named(f"{name}_mask"), name, known.cameras.sizes[photo])
        digest.update(photograph.digest.encode())
        inside, outside = _silhouette(known, photo)
        sketches.append(_sketch(photograph, outside))

        index = np.flatnonzero(inside & photograph.is_valid)
        covered += len(index)
        if len(index) > MOST_PIXELS // len(names):
            index = np.sort(np.random.default_rng(photo).choice(index, MOST_PIXELS // len(names), replace=False))
        y, x = np.divmod(index, inside.shape[1])
        place = np.column_stack([np.full(len(x), photo), x + 0.5, y + 0.5]).astype(np.float32)
        parts.append(Pixels(place, photograph.radiance[y, x], photograph.is_clipped[y, x]))

    pixels = Pixels(*map(np.concatenate, zip(*parts, strict=True)))
    if not covered or pixels.radiance.max() <= 0:
        raise PipelineError(
            "No photograph shows the object: it is out of view, black, masked or an emitter, or its normals point "
            "inwards. Render the scene to check."
        )
    if blind := [files[name].name for name, part in zip(names, parts, strict=True) if not len(part.place)]:
        log.warning(f"The object covers no pixel of {', '.join(blind)}.")
    if covered > len(pixels.place):
        log.warning(
            f"To fit into memory, {len(pixels.place):,} of the object's {covered:,} pixels are kept, at random."
        )
    return Shoot(known, [files[name].name for name in names], pixels, sketches, digest.hexdigest())


def _checked_options(options: Mapping[str, Any], photos: int) -> tuple[int, bool | None]:
    """Return how many photographs to hold out, and whether the object is textured, if the user has said."""
    if unknown := sorted(options.keys() - {"held_out", "textured"}):
        raise PipelineError(f"bsdf.{unknown[0]} applies to a flat sample. A scene's emitters have their own strength.")
    default = min(max(round(photos / PHOTOS_FOR_EACH_HELD_OUT), 1), MOST_HELD_OUT)
    held_out = held_out_count(options, default, most=photos // 2)
    is_textured = options.get("textured")
    if not isinstance(is_textured, bool | None):
        raise PipelineError(f"bsdf.textured={is_textured} is not true or false. Leave it out to have that found.")
    return held_out, is_textured


def read(request: FileRequest) -> PhotographedObject:
    require_ray_tracing(request.label)
    file = SceneFile(request.path, request.parameters)
    names = _check_nodes(file)
    held_out, is_textured = _checked_options(request.options, len(names))
    images = _ImagesBeside(request.path)
    files = {name: path for name in names if (path := images.named(name))}
    if missing := [name for name in names if name not in files]:
        raise PipelineError(
            f"{request.path.parent} has no image for the sensor {missing[0]}. Put {missing[0]}.png beside the scene, "
            "or an EXR, JPEG or TIFF of that name, or take the sensor out."
        )
    _warn_of_unused(file, images, names)

    unknown = file.choose(request.id)
    known = _known_scene(file, unknown)
    of_scene = f"{file.digest()} {unknown} {held_out} {is_textured}"
    shoot = _shoot(known, files, images, of_scene)
    with stage("baking"):
        return PhotographedObject(shoot, held_out, is_textured)
