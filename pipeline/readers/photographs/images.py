"""One photograph, or a mask, from a JPEG, PNG, TIFF or EXR file."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.files import require_file
from pipeline.model.gamut import decode_srgb
from pipeline.readers.pbr_maps.images import MapImage
from pipeline.references.textured.image_files import as_fractions

PHOTO_SUFFIXES = (".exr", ".tif", ".tiff", ".png", ".jpg", ".jpeg")  # the better first
MAX_BYTES = 2**30
CLIPPED_FROM = 253 / 255  # of an integer's range. JPEG moves a white area by a step or two.


class Photograph(NamedTuple):
    """Its rows run from the top, as the file stores them."""

    radiance: np.ndarray  # float32 [height, width, 3], linear, in a unit of the camera's own
    is_clipped: np.ndarray  # [height, width, 3]: the true radiance is at least this
    is_valid: np.ndarray  # [height, width]: it is finite, and not transparent
    digest: str  # of the file


def open_image(path: Path) -> MapImage:
    require_file(path, MAX_BYTES)
    return MapImage(path.read_bytes(), str(path))


def _colours(image: MapImage) -> np.ndarray:
    return image.pixels[..., :3] if image.channels >= 3 else image.pixels[..., [0, 0, 0]]


def _is_opaque(image: MapImage) -> np.ndarray:
    """Programs that have nothing to put into alpha may fill it with 0, so that hides nothing."""
    if not image.has_alpha or not image.pixels[..., -1].any():
        return np.ones(image.pixels.shape[:2], bool)
    return as_fractions(image.pixels[..., -1]) > 0.5


@functools.cache
def _linear_values(largest: int) -> np.ndarray:
    """Return what each integer up to `largest` stands for, in sRGB."""
    return decode_srgb(np.arange(largest + 1) / largest).astype(np.float32)


def read_photograph(path: Path) -> Photograph:
    """Read an image. Integers are sRGB and clip at their largest value, whereas floats are linear."""
    image = open_image(path)
    colours = _colours(image)
    is_valid = _is_opaque(image)
    if colours.dtype.kind == "f":
        is_finite = np.isfinite(colours)
        radiance = np.where(is_finite, colours, 0).astype(np.float32)
        # Floats have no largest value. But if they end at exactly 1, they were converted from an image that clipped.
        is_clipped = (radiance == 1) & (radiance.max() == 1)
        return Photograph(radiance, is_clipped, is_valid & is_finite.all(axis=2), image.digest)

    if colours.dtype not in (np.uint8, np.uint16):
        colours = np.rint(np.clip(as_fractions(colours), 0, 1) * 65535).astype(np.uint16)
    largest = np.iinfo(colours.dtype).max
    return Photograph(
        _linear_values(largest)[colours], colours >= round(CLIPPED_FROM * largest), is_valid, image.digest
    )


def read_mask(path: Path) -> tuple[np.ndarray, str]:
    """Return where [height, width] a mask is bright and opaque, and its digest. It may hold just 0 and 1."""
    image = open_image(path)
    brightness = as_fractions(_colours(image)).max(axis=2)
    is_opaque = _is_opaque(image)
    if not (is_opaque.all() or brightness[is_opaque].any()):  # It is a black shape on nothing.
        return is_opaque, image.digest
    return (brightness > brightness.max() / 2) & is_opaque, image.digest
