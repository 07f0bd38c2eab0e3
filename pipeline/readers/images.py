"""Decodes an image at its full bit depth, and answers questions about its channels."""

import hashlib
import io
import struct
from functools import cached_property

import mitsuba as mi
import numpy as np
from PIL import Image

from pipeline.errors import PipelineError, cause_of
from pipeline.references.textures import require_size
from pipeline.runtime import exr_threads

PNG_BIT_DEPTH_OFFSET = 24
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SAMPLE_TEXELS = 2**14
TOLERANCE = 0.02  # values this close count as equal, since JPEG moves them by a few steps of 255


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


def _decode(content: bytes, where: str) -> np.ndarray:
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


def as_fractions(pixels: np.ndarray) -> np.ndarray:
    """Return a float32 copy, in which an integer type's largest value is 1."""
    if pixels.dtype.kind == "f":
        return np.nan_to_num(pixels.astype(np.float32), copy=False)
    return (pixels / np.float32(np.iinfo(pixels.dtype).max)).astype(np.float32, copy=False)


def is_close(values: np.ndarray, other: np.ndarray | float) -> bool:
    """Tell whether two images are equal, but for noise and a few stray texels."""
    return bool(np.mean(np.abs(values - other) > 2 * TOLERANCE) < 0.005)


class MapImage:
    """One decoded image. `pixels` is [height, width, channels], in the type that the file stores."""

    def __init__(self, content: bytes, where: str) -> None:
        self.where = where
        self.digest = hashlib.sha256(content).hexdigest()
        self.pixels = np.atleast_3d(_decode(content, where))
        self.channels = self.pixels.shape[2]
        self.is_float = self.pixels.dtype.kind == "f"
        self.has_alpha = self.channels in (2, 4)

    @cached_property
    def sample(self) -> np.ndarray:
        """Fractions [texels, channels] at scattered places, which are the same places in an image of any size."""
        height, width = self.pixels.shape[:2]
        u, v = np.random.default_rng(0).random((2, SAMPLE_TEXELS))
        return as_fractions(self.pixels[(v * height).astype(int), (u * width).astype(int)])

    @property
    def color_sample(self) -> np.ndarray:
        """The same without alpha, as [texels, 3]."""
        return self.sample[:, :3] if self.channels >= 3 else self.sample[:, [0, 0, 0]]

    @property
    def is_grey(self) -> bool:
        return is_close(self.color_sample, self.color_sample[:, :1])

    @property
    def is_black(self) -> bool:
        color = self.pixels[..., :3] if self.channels >= 3 else self.pixels[..., :1]
        return bool(as_fractions(color.max(keepdims=True)).item() < TOLERANCE)

    @cached_property
    def uses_alpha(self) -> bool:
        """Whether alpha says anything: programs that have nothing to put there fill it with 1, or with 0."""
        if not self.has_alpha:
            return False
        alpha = self.pixels[..., -1]
        lowest, highest = as_fractions(np.array([alpha.min(), alpha.max()]))
        return bool(lowest < 1 - TOLERANCE and highest > 0)
