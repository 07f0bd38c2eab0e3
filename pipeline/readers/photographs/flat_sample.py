"""The reader of a flat sample, and of the keys of `bsdf` that go with one."""

import dataclasses
import hashlib
import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeline import spherical
from pipeline.errors import PipelineError
from pipeline.readers.formats import FileRequest
from pipeline.readers.pbr_maps.texels import curl
from pipeline.readers.photographs.listings import read_listing
from pipeline.readers.photographs.stack import MIN_PHOTOS, read_stack
from pipeline.readers.photographs.uv_table import capture_of
from pipeline.references.photographed.capture import Capture
from pipeline.references.photographed.sample import FlatSample
from pipeline.references.rows import Rows
from pipeline.stages import stage

log = logging.getLogger(__name__)

PHOTOS_FOR_EACH_HELD_OUT = 25
MOST_HELD_OUT = 8  # by default
GREY_CARD_REFLECTANCE = 0.18
GREY_CARD_RADIUS = 0.01  # as a fraction of the picture's width
MIRRORED_CURL = 10.0  # in standard errors


def _is_number(value: object, low: float, high: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and low <= value <= high


def held_out_count(options: Mapping[str, Any], default: int, most: int) -> int:
    """Return how many photographs to hold out, which may be up to `most`."""
    count = options.get("held_out", min(default, most))
    if type(count) is not int or not 0 <= count <= most:
        raise PipelineError(f"bsdf.held_out={count} is out of range. Give a number of photographs from 0 to {most}.")
    return count


def _strength_by_grey_card(capture: Capture, card: Any) -> float:
    is_well_formed = isinstance(card, list | tuple) and len(card) in (2, 3) and all(_is_number(x, 0, 1) for x in card)
    if not is_well_formed or 0 in card[2:]:
        raise PipelineError(
            f"bsdf.grey_card={card} is not [u,v] or [u,v,reflectance]. Each is from 0 to 1, from the top left."
        )
    u, v, reflectance = (*card, GREY_CARD_REFLECTANCE)[:3]
    reach = np.arange(-int(GREY_CARD_RADIUS * capture.width), int(GREY_CARD_RADIUS * capture.width) + 1)
    rows, columns = (
        np.clip(int(x * size) + reach, 0, size - 1) for x, size in ((v, capture.height), (u, capture.width))
    )
    pixels = capture.pixels_at(range(len(capture)), (rows[:, None] * capture.width + columns).ravel())

    # The card may lie outside the mask, which leaves a pixel's radiance as it is.
    point = capture.size * np.array([u - 0.5, (0.5 - v) * capture.height / capture.width, 0])
    to_lamp = capture.lamps[:, :3] - capture.lamps[:, 3:] * point
    light = spherical.normalized(to_lamp)[:, 2] * capture.usual_distance**2 / np.square(to_lamp).sum(axis=1)
    strength = float(np.median(pixels[..., :3].mean(axis=(1, 2)) / light) * np.pi / reflectance)
    if strength <= 0 or np.mean(pixels[..., 3] > 0) > 0.5:
        raise PipelineError(f"bsdf.grey_card={card}: the photographs are black or clipped there. Check the place.")
    return strength


def _strength(capture: Capture, options: Mapping[str, Any]) -> float | None:
    """Return the lamps' irradiance at their usual distance, in the capture's unit, if the user has told it."""
    if "grey_card" in options and "lamp_strength" in options:
        raise PipelineError("bsdf.grey_card and bsdf.lamp_strength both say how strong the lamps are. Give only one.")
    if "grey_card" in options:
        return _strength_by_grey_card(capture, options["grey_card"])
    if "lamp_strength" not in options:
        return None
    if not _is_number(options["lamp_strength"], 1e-30, 1e30):
        raise PipelineError(f"bsdf.lamp_strength={options['lamp_strength']} is out of range. Give a number above 0.")
    return options["lamp_strength"] / (capture.unit * capture.usual_distance**2)


def _fitted(capture: Capture, options: Mapping[str, Any]) -> FlatSample:
    if "textured" in options:
        raise PipelineError("bsdf.textured applies to an object, and a flat sample is always textured. Leave it out.")
    default = min(math.ceil(len(capture) / PHOTOS_FOR_EACH_HELD_OUT), MOST_HELD_OUT)
    held_out = held_out_count(options, default, most=min(len(capture) - MIN_PHOTOS, len(capture) // 2))
    strength = _strength(capture, options)
    digest = hashlib.sha256(f"{capture.digest} {held_out} {strength and f'{strength:.4g}'}".encode()).hexdigest()
    log.info(f"Fitting plain maps to {len(capture) - held_out} pictures, and holding out {held_out}.")
    with stage("baking"):
        sample = FlatSample(dataclasses.replace(capture, digest=digest), held_out, strength)

    # Distant lamps fit just as well when they are all mirrored. But the normals are then those of no surface.
    if not capture.has_near_lamps and curl(sample.maps.textures["normal"]) > MIRRORED_CURL:
        log.warning(
            "The normals fit a real surface far better with the y of all lamps flipped, or else their x. "
            "x must point to the pictures' right, and y to their top."
        )
    return sample


def read(request: FileRequest) -> FlatSample:
    return _fitted(read_stack(read_listing(request.path)), request.options)


def of_table(request: FileRequest, rows: Rows) -> FlatSample:
    """Return the sample of a table whose rows have uv. Its values are f·cos, as if under lamps of the strength 1."""
    is_told = request.options.keys() & {"grey_card", "lamp_strength"}
    return _fitted(
        capture_of(request.path, rows), request.options if is_told else {"lamp_strength": 1, **request.options}
    )
