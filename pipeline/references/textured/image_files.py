"""Decodes an image at its full bit depth."""

import io
import struct

import mitsuba as mi
import numpy as np
from PIL import Image

from pipeline.errors import PipelineError, cause_of
from pipeline.references.textured.textures import require_size
from pipeline.runtime import exr_threads

PNG_BIT_DEPTH_OFFSET = 24
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def _decode_with_mitsuba(content: bytes, where: str) -> np.ndarray:
    stream = mi.MemoryStream(len(content))
    stream.write(content)
    stream.seek(0)
    with exr_threads():
        bitmap = mi.Bitmap(stream)
    require_size(bitmap.width(), bitmap.height(), where)
    return np.array(bitmap)


def _decode_with_pillow(content: bytes, where: str) -> np.ndarray:
    image = Image.open(io.BytesIO(content))
    require_size(*image.size, where)
    if image.format == "PNG" and content[PNG_BIT_DEPTH_OFFSET] == 16:  # Pillow would keep 8 bits of a colour
        return _decode_with_mitsuba(content, where)
    if image.mode in ("L", "LA", "RGB") and "transparency" not in image.info:
        return np.array(image)
    return np.array(image.convert("RGBA"))


def _decode_tiff(content: bytes, where: str) -> np.ndarray:
    import tifffile  # few sets need it, and it is slow to import

    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        if not tiff.pages:
            raise ValueError("it has no pixels")
        page = tiff.pages.first
        require_size(page.imagewidth, page.imagelength, where)

        # Pillow knows palettes and print colours. It drops the kind of alpha channel that Photoshop writes.
        has_unlabelled_alpha = tifffile.EXTRASAMPLE.UNSPECIFIED in page.extrasamples
        if page.bitspersample <= 8 and not has_unlabelled_alpha:
            return _decode_with_pillow(content, where)
        is_grey_or_rgb = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
        if not is_grey_or_rgb or page.samplesperpixel > 4 or page.bitspersample % 8 or page.imagedepth > 1:
            raise PipelineError(f"{where} is a kind of TIFF that cannot be read. Save it as grey, RGB or RGBA.")
        pixels = page.asarray(maxworkers=1)
        if page.axes.startswith("S"):  # each channel is stored as a plane
            pixels = np.moveaxis(pixels, 0, -1)
        if tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples:  # the colours are multiplied by alpha
            alpha = as_fractions(pixels[..., -1:])
            straight = pixels[..., :-1] / np.where(alpha > 0, alpha, 1)
            if pixels.dtype.kind != "f":
                straight = np.minimum(np.rint(straight), np.iinfo(pixels.dtype).max)
            pixels[..., :-1] = straight
        return pixels


def decode(content: bytes, where: str) -> np.ndarray:
    """Return the pixels [height, width] or [height, width, channels], in the type that the file stores."""
    try:
        if where.lower().endswith(".exr"):
            return _decode_with_mitsuba(content, where)
        if content.startswith(TIFF_SIGNATURES):
            return _decode_tiff(content, where)
        return _decode_with_pillow(content, where)
    except Image.DecompressionBombError:
        raise PipelineError(f"{where} is far past the limit of 8,192² texels. Scale it down.") from None
    except (OSError, RuntimeError, ValueError, SyntaxError, struct.error) as error:
        cause = "its format is not known" if isinstance(error, Image.UnidentifiedImageError) else cause_of(error)
        raise PipelineError(f"{where} is not a whole image ({cause}). Save or download it again.") from None


def two_texels_a_side(texels: np.ndarray) -> np.ndarray:
    """Return an image with its only row or its only column doubled, since Mitsuba's bitmap needs two of each."""
    for axis in (0, 1):
        if texels.shape[axis] == 1:
            texels = texels.repeat(2, axis)
    return texels


def as_fractions(pixels: np.ndarray) -> np.ndarray:
    """Return a float32 copy, in which an integer type's largest value is 1."""
    if pixels.dtype.kind == "f":
        return np.nan_to_num(pixels.astype(np.float32), copy=False)
    return (pixels / np.float32(np.iinfo(pixels.dtype).max)).astype(np.float32, copy=False)
