"""Turns the pixels of an image into the linear texels of one role."""

import logging
from dataclasses import dataclass

import numpy as np

from pipeline.errors import PipelineError
from pipeline.model.gamut import decode_srgb
from pipeline.readers.pbr_maps.images import TOLERANCE, MapImage, as_fractions, is_close
from pipeline.readers.pbr_maps.kinds import ALPHA, BLUE, COLOR_ROLES, GREEN, RED
from pipeline.readers.pbr_maps.roles import Map
from pipeline.references.textured.image_files import two_texels_a_side

log = logging.getLogger(__name__)

CLEAR_CURL = 3.0  # in standard errors; under this, a normal map is too flat to tell its convention
CURL_SIDE = 1024  # the curl is measured over a central square of this many texels a side
CURL_SCALES = 3

COLOR_SPACE_LABELS = {"srgb": "sRGB", "linear": "linear", "acescg": "ACEScg", "aces2065": "ACES2065-1"}
# From each ACES space to linear sRGB, with Bradford's adaptation of the white point.
TO_SRGB_PRIMARIES = {
    "acescg": [[1.70505, -0.62179, -0.08326], [-0.13026, 1.14080, -0.01055], [-0.02400, -0.12897, 1.15297]],
    "aces2065": [[2.52169, -1.13413, -0.38756], [-0.27648, 1.37272, -0.09624], [-0.01538, -0.15298, 1.16835]],
}


@dataclass
class Texels:
    """One role of the material, and how it was read."""

    values: np.ndarray  # float32 [height, width, 1 or 3], linear, from 0 to 1 but for colours outside sRGB
    steps: list[str]  # what was done to the pixels; these words are part of the material's fingerprint
    remark: str = ""  # for the log alone


def _to_linear(values: np.ndarray, color_space: str) -> None:
    """Convert in place, a few rows at a time, so that a large map needs little more memory."""
    for rows in np.array_split(values, 16):
        if color_space == "srgb":
            rows[:] = decode_srgb(rows)
        elif color_space in TO_SRGB_PRIMARIES and rows.shape[2] == 3:
            rows[:] = rows @ np.transpose(TO_SRGB_PRIMARIES[color_space])


def _clip(values: np.ndarray, where: str, is_base_color: bool) -> None:
    """Clip in place. A base colour keeps a negative channel beside a positive one, since that is a saturated colour."""
    lowest = np.where(values.max(axis=2, keepdims=True) > 0, np.float32(-1), np.float32(0)) if is_base_color else 0
    outside = np.mean((values < lowest - TOLERANCE) | (values > 1 + TOLERANCE))
    if outside > 0.001:
        log.warning(f"{where}: {outside:.1%} of its values are outside the range from 0 to 1, and are clipped to it.")
    np.clip(values, lowest, 1, out=values)


def _channels(role: str, entry: Map, image: MapImage) -> np.ndarray:
    """The pixels of a colour as [height, width, 3], and those of a number or a grey as [height, width, 1]."""
    if entry.channel == ALPHA and not image.has_alpha:
        raise PipelineError(f"{image.where} has no channel {entry.channel}. They are counted from 0.")
    if role in COLOR_ROLES and image.channels >= 3:
        return image.pixels[..., :3]
    if entry.channel == ALPHA:
        return image.pixels[..., -1:]
    if image.channels < 3:
        return image.pixels[..., :1]
    return image.pixels[..., [entry.channel]]


def curl(normals: np.ndarray) -> float:
    """The evidence for DirectX's convention, in standard errors, from normals [height, width, 3] between 0 and 1.

    The slopes of a height field have no curl. That makes this score negative for OpenGL, and positive for DirectX.
    """
    top = max((normals.shape[0] - CURL_SIDE) // 2, 0)
    left = max((normals.shape[1] - CURL_SIDE) // 2, 0)
    vectors = 2 * normals[top : top + CURL_SIDE, left : left + CURL_SIDE] - 1
    slopes = vectors[..., :2] / np.maximum(vectors[..., 2:], 0.1)

    # A JPEG's noise hides the evidence at the finest scale, so coarser ones are added.
    score = 0.0
    for _ in range(CURL_SCALES):
        if min(slopes.shape[:2]) < 4:
            break
        products = np.gradient(slopes[..., 0], axis=0) * np.gradient(slopes[..., 1], axis=1)
        score += float(products.mean() / (products.std() + 1e-12) * np.sqrt(products.size))
        height = slopes.shape[0] // 2
        width = slopes.shape[1] // 2
        slopes = slopes[: 2 * height, : 2 * width].reshape(height, 2, width, 2, 2).mean(axis=(1, 3))
    return score / np.sqrt(CURL_SCALES)


def is_signed(image: MapImage) -> bool:
    """Whether normals are stored from -1 to 1, and not from 0 to 1."""
    if image.pixels.dtype.kind == "u":
        return False
    xy = image.sample[:, :2]
    has_negatives = np.mean(xy < -0.05) > 0.01
    # A flat signed map has x = y = 0. Decoded as if unsigned, that is longer than any unit vector.
    is_too_long = np.median(np.linalg.norm(2 * xy - 1, axis=1)) > 1
    return bool(has_negatives or is_too_long)


def has_x_in_alpha(image: MapImage) -> bool:
    """Whether a normal map is packed as Unity compresses it (DXT5nm), with red at 1."""
    return image.channels == 4 and image.uses_alpha and is_close(image.sample[:, RED], 1)


def stores_z(image: MapImage) -> bool:
    """Where a normal map stores only x and y, its blue is absent, 0 or one half."""
    if image.channels < 3 or has_x_in_alpha(image):
        return False
    blue = image.sample[:, BLUE]
    return not is_close(blue, 0) and not is_close(blue, 0.5)


def _encoded_normals(image: MapImage) -> Texels:
    """Normals as Mitsuba takes them, with three channels from 0 to 1."""
    if image.channels == 1:
        raise PipelineError(
            f"{image.where} has one channel, so it is no normal map. Leave it out: +bsdf.maps.normal=none."
        )
    stored = image.pixels[..., [ALPHA, GREEN]] if has_x_in_alpha(image) else image.pixels[..., :3]
    normals = Texels(as_fractions(stored), [])
    if is_signed(image):
        normals.values = 0.5 * normals.values + 0.5
        normals.steps.append("signed")

    # A normal has unit length, which gives a missing z.
    if not stores_z(image):
        xy = normals.values[..., :2]
        z = np.sqrt(np.maximum(1 - np.square(2 * xy - 1).sum(axis=2), 0))
        normals.values = np.dstack([xy, 0.5 * z + 0.5])
        normals.steps.append("z from x and y")
    return normals


def _to_opengl(normals: Texels, entry: Map) -> None:
    convention = entry.convention
    if convention is None:
        evidence = curl(normals.values)
        if abs(evidence) > CLEAR_CURL:
            convention = "directx" if evidence > 0 else "opengl"
            normals.remark = " (measured)"
        else:
            convention = entry.assumed_convention
            normals.remark = " (assumed: it is too flat to tell)"
    if convention == "directx":
        normals.values[..., GREEN] = 1 - normals.values[..., GREEN]
    normals.steps.append("DirectX" if convention == "directx" else "OpenGL")


def read_texels(role: str, entry: Map, image: MapImage) -> Texels:
    texels = _encoded_normals(image) if role == "normal" else Texels(as_fractions(_channels(role, entry, image)), [])

    default_space = "srgb" if role in COLOR_ROLES and not image.is_float else "linear"
    color_space = entry.color_space or default_space
    if image.is_float and np.isnan(image.pixels).any():
        log.warning(f"{image.where} has values that are not numbers (NaN). They are read as 0.")
    if color_space in TO_SRGB_PRIMARIES:  # its colours may lie outside sRGB's gamut
        _to_linear(texels.values, color_space)
        _clip(texels.values, image.where, role == "base_color")
    else:
        if image.pixels.dtype.kind != "u" and role != "height":  # Heights may be in any unit.
            _clip(texels.values, image.where, role == "base_color")
        _to_linear(texels.values, color_space)
    texels.steps.insert(0, COLOR_SPACE_LABELS[color_space])
    if entry.channel:
        texels.steps.append(f"channel {entry.channel}")
    if entry.invert:
        texels.values = 1 - texels.values
        texels.steps.append("inverted")

    texels.values = two_texels_a_side(texels.values)
    if role == "normal":
        _to_opengl(texels, entry)
    return texels
