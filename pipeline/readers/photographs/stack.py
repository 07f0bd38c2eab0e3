"""Reading all the photographs of a listing into a `Capture`."""

import hashlib
import logging
import math
import os
from pathlib import Path

import numpy as np

from pipeline.errors import PipelineError
from pipeline.readers.photographs.images import Photograph, open_image, read_mask, read_photograph
from pipeline.readers.photographs.listings import Listing
from pipeline.references.photographed.capture import LARGEST, Capture, packed

log = logging.getLogger(__name__)

MIN_PHOTOS = 3
MAX_PHOTOS = 2**13
MAX_READ_PIXELS = 2**33  # in all photographs together
# A capture with more pixels than these is averaged down.
MAX_PIXELS = 2**26
MAX_TEXELS = 2**21
MIN_SIDE = 2
USUAL_MEANS = (
    0.004,
    1.0,
)  # of a capture's radiance. One outside these is scaled, since half precision has little range.
MIDDLE_GREY = 0.15


def unit_for(mean: float) -> float:
    """Return the radiance that a pixel of 1 is to stand for, in a capture with this mean."""
    return 1.0 if mean <= 0 or USUAL_MEANS[0] <= mean <= USUAL_MEANS[1] else mean / MIDDLE_GREY


def _block_sums(image: np.ndarray, factor: int) -> np.ndarray:
    """Add up blocks of about `factor` pixels a side. They cover the whole image, so some may be a pixel larger."""
    for axis in (0, 1):
        length = image.shape[axis]
        image = np.add.reduceat(image, np.arange(length // factor) * length // (length // factor), axis, np.float32)
    return image


def reduced(photograph: Photograph, factor: int) -> Photograph:
    """A block is valid if most of it is, and clipped if any of it is."""
    if factor == 1:
        return photograph
    is_valid = photograph.is_valid[..., None]
    count = _block_sums(is_valid, factor)
    radiance = _block_sums(photograph.radiance * is_valid, factor) / np.maximum(count, 1)
    is_clipped = _block_sums(photograph.is_clipped & is_valid, factor) > 0
    return Photograph(radiance, is_clipped, count[..., 0] > factor**2 / 2, photograph.digest)


def _reduction(listing: Listing, height: int, width: int) -> int:
    """Return by which factor to average the pictures down, or refuse them."""
    count = len(listing.entries)
    if count * height * width > MAX_READ_PIXELS:
        raise PipelineError(
            f"{listing.path} has {count:,} photographs of {width:,} × {height:,}, and the limit is {MAX_READ_PIXELS:,} "
            "pixels in all. Crop them, or scale them down."
        )
    factor = math.ceil(math.sqrt(height * width * max(count / MAX_PIXELS, 1 / MAX_TEXELS)))
    if min(height, width) // factor < MIN_SIDE:
        raise PipelineError(f"{listing.entries[0].file} has {width} × {height} pixels, which is too narrow to fit.")
    if factor > 1:
        log.warning(
            f"To fit into memory, the photographs of {width:,} × {height:,} are averaged down to "
            f"{width // factor:,} × {height // factor:,}. Crop them to keep their detail."
        )
    return factor


def _require_shape(path: Path, shape: tuple[int, ...], first: Path, expected: tuple[int, ...]) -> None:
    if shape != expected:
        raise PipelineError(
            f"{path} has {shape[1]} × {shape[0]} pixels, and {first.name} has {expected[1]} × {expected[0]}. "
            "All pictures must be aligned, and of one size."
        )


def read_stack(listing: Listing) -> Capture:
    """Read the photographs one at a time, so that only the capture itself takes much memory."""
    files = [entry.file for entry in listing.entries]
    if not MIN_PHOTOS <= len(files) <= MAX_PHOTOS:
        raise PipelineError(
            f"{listing.path} has {len(files):,} photographs, and a capture must have {MIN_PHOTOS} to {MAX_PHOTOS:,}."
        )
    shape = open_image(files[0]).pixels.shape[:2]
    factor = _reduction(listing, *shape)
    cameras = np.array([entry.camera for entry in listing.entries])
    lamps = np.array([entry.lamp for entry in listing.entries])
    digest = hashlib.sha256(np.append([cameras, lamps], listing.size).round(9).tobytes())

    mask = np.ones(shape, bool)
    if listing.mask:
        mask, of_mask = read_mask(listing.mask)
        _require_shape(listing.mask, mask.shape, files[0], shape)
        if not mask.any():
            raise PipelineError(f"{listing.mask} is all black. It must be white where the sample is.")
        log.info(f"{listing.mask.name} keeps {mask.mean():.0%} of each picture. The rest is filled in from its edge.")
        digest.update(of_mask.encode())

    pixels = np.empty((len(files), shape[0] // factor, shape[1] // factor, 4), np.float16)
    means = np.empty(len(files))
    for index, file in enumerate(files):
        photograph = read_photograph(file)
        _require_shape(file, photograph.is_valid.shape, files[0], shape)
        radiance, is_clipped, is_valid, of_file = reduced(
            photograph._replace(is_valid=photograph.is_valid & mask), factor
        )
        if not is_valid.any():
            raise PipelineError(f"{file} has no pixel that is finite, opaque and inside the mask. Remove its row.")
        means[index] = radiance.mean(where=is_valid[..., None])
        pixels[index] = packed(radiance / unit_for(means[index]), is_clipped, is_valid)
        digest.update(of_file.encode())

    # Each picture was stored in a unit of its own, until that of all was known.
    unit = unit_for(float(means.mean()))
    for picture, mean in zip(pixels, means, strict=True):
        if unit_for(mean) != unit:
            picture[..., :3] = np.minimum(picture[..., :3] * np.float32(unit_for(mean) / unit), LARGEST)

    folder = os.path.commonpath([file.parent for file in files])
    names = tuple(file.relative_to(folder).as_posix() for file in files)
    return Capture(names, pixels, cameras, lamps, digest.hexdigest(), listing.size, unit=unit)
