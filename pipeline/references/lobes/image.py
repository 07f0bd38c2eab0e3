"""An image of a material, held as Mitsuba's own bitmap textures so that its size and tiling can be found."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.model.gamut import decode_srgb
from pipeline.references.textured.image_files import as_fractions, decode, two_texels_a_side

BORDER = "border"  # a wrap mode beside Mitsuba's repeat, mirror and clamp: the image ends at its edge


def read_rgba(content: bytes, where: str) -> list[np.ndarray]:
    """Return the red, green, blue and alpha [height, width] of an image file, as stored. Bytes stay bytes."""
    pixels = np.atleast_3d(decode(content, where))
    if pixels.dtype != np.uint8:
        pixels = as_fractions(pixels)
    channels = list(np.moveaxis(pixels, 2, 0))
    opaque = np.array(255 if pixels.dtype == np.uint8 else 1, pixels.dtype)
    colours = channels[:3] if len(channels) >= 3 else channels[:1] * 3
    alpha = channels[-1] if len(channels) in (2, 4) else np.broadcast_to(opaque, channels[0].shape)
    return [*colours, alpha]


def as_linear(texels: np.ndarray, is_srgb: bool) -> np.ndarray:
    """Return stored texels as linear floats."""
    values = as_fractions(texels)
    return decode_srgb(values) if is_srgb else values


@dataclass(frozen=True)
class Addressing:
    """How a pair of coordinates finds its texels.

    Attributes:
        to_square: Two rows of an invertible affine map into the image's unit square, whose origin is at the top left.
        wraps: For each axis, "repeat", "mirror", "clamp" or BORDER.
    """

    to_square: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
    wraps: tuple[str, str] = ("repeat", "repeat")
    is_nearest: bool = False

    @property
    def matrix(self) -> np.ndarray:
        return np.vstack([np.reshape(self.to_square, (2, 3)), [0, 0, 1]])

    def onto_surface(self, x: "mi.Float", y: "mi.Float") -> tuple["mi.Float", "mi.Float"]:
        """Turn and mirror a vector that points x to the image's right and y to its top, as the image lies over uv."""
        # A map without its stretch is the orthogonal factor of its polar decomposition. That one's inverse is its
        # transpose, and v runs against y.
        left, _, right = np.linalg.svd(self.matrix[:2, :2])
        (a, b), (c, d) = np.round(left @ right, 7).tolist()
        return a * x - c * y, d * y - b * x


def _mapped(matrix: np.ndarray, point: "mi.Point2f") -> "mi.Point2f":
    return mi.Point2f(*(a * point.x + b * point.y + c for a, b, c in matrix[:2].tolist()))


class Image:
    """Some channels of an image, each [height, width], which with `is_srgb` are made linear before they are mixed."""

    def __init__(self, channels: list[np.ndarray], addressing: Addressing, is_srgb: bool = False) -> None:
        self.is_srgb = is_srgb
        self.addressing = addressing
        self.size = channels[0].shape[::-1]
        # Mitsuba has one wrap mode for both axes. Any other pair is applied to the coordinates.
        self.wraps_by_hand = addressing.wraps[0] != addressing.wraps[1] or BORDER in addressing.wraps

        # A bitmap has one channel or three, so a pair gets a third that is never read.
        self.count = len(channels)
        groups = [channels[first : first + 3] for first in range(0, len(channels), 3)]
        groups = [[*group, group[0]] if len(group) == 2 else group for group in groups]
        self.is_colour = [len(group) == 3 for group in groups]
        self.bitmaps = [self._bitmap(np.dstack(group)) for group in groups]

    def _bitmap(self, texels: np.ndarray) -> "mi.Texture":
        texels = two_texels_a_side(texels)

        # A fit reads texels at random places, which takes the less time the smaller they are.
        is_bytes = texels.dtype == np.uint8
        bitmap = mi.Bitmap(np.ascontiguousarray(texels if is_bytes else as_linear(texels, self.is_srgb)))
        bitmap.set_srgb_gamma(is_bytes and self.is_srgb)
        description = {
            "type": "bitmap",
            "bitmap": bitmap,
            "raw": not bitmap.srgb_gamma(),
            "to_uv": mi.ScalarTransform3f(self.addressing.matrix.tolist()),
            "wrap_mode": "repeat" if self.wraps_by_hand else self.addressing.wraps[0],
            "filter_type": "nearest" if self.addressing.is_nearest else "bilinear",
        }
        return mi.load_dict(description, parallel=False)

    def _wrapped(self, uv: "mi.Point2f") -> "mi.Point2f":
        square = _mapped(self.addressing.matrix, uv)
        for axis, wrap in enumerate(self.addressing.wraps):
            if wrap == "mirror":
                square[axis] = dr.abs(square[axis] - 2 * dr.round(square[axis] / 2))
            if wrap != "repeat":
                half_texel = 0.5 / max(self.size[axis], 2)
                square[axis] = dr.clip(square[axis], half_texel, 1 - half_texel)
        return _mapped(np.linalg.pinv(self.addressing.matrix), square)

    def bitmap_uv(self, uv: "mi.Point2f") -> "mi.Point2f":
        """Return where the bitmaps are to be read, for the image at uv."""
        return self._wrapped(uv) if self.wraps_by_hand else uv

    def covers(self, uv: "mi.Point2f") -> "mi.Bool":
        """Tell where the image has not ended at a border."""
        square = _mapped(self.addressing.matrix, uv)
        is_inside = mi.Bool(True)
        for coordinate, wrap in zip(square, self.addressing.wraps, strict=True):
            if wrap == BORDER:
                is_inside &= (coordinate >= 0) & (coordinate <= 1)
        return is_inside

    def at(self, uv: "mi.Point2f") -> list["mi.Float"]:
        """Return the value of each channel."""
        si = dr.zeros(mi.SurfaceInteraction3f)
        si.uv = self.bitmap_uv(uv)
        values: list[mi.Float] = []
        for bitmap, is_colour in zip(self.bitmaps, self.is_colour, strict=True):
            values.extend(bitmap.eval_3(si) if is_colour else [bitmap.eval_1(si)])
        return values[: self.count]


class ImageSource(ABC):
    """Some channels of an image file. After `load_together`, they are the `span` of the channels of an `image`."""

    addressing: Addressing
    is_srgb: bool
    image: Image
    span: slice

    @abstractmethod
    def texels(self) -> list[np.ndarray]:
        """Return each channel [height, width], as stored."""

    def at(self, uv: "mi.Point2f") -> list["mi.Float"]:
        return self.image.at(uv)[self.span]


def load_together(sources: Sequence[ImageSource]) -> list["mi.Texture"]:
    """Read the sources, and return their bitmaps. Those that lie over uv in the same way share bitmaps.

    A look-up spends its time waiting for memory, so three channels of one bitmap cost little more than one.
    """
    groups: dict[object, list[np.ndarray]] = {}  # the channels of each image
    places = {}
    for source in dict.fromkeys(sources):
        channels = source.texels()
        layout = (source.addressing, source.is_srgb, channels[0].shape, channels[0].dtype)
        group = groups.setdefault(layout, [])
        places[source] = (layout, slice(len(group), len(group) + len(channels)))
        group += channels

    images: dict[object, Image] = {}
    for source in sources:
        layout, source.span = places[source]
        if layout not in images:
            images[layout] = Image(groups[layout], source.addressing, source.is_srgb)
        source.image = images[layout]
    return [bitmap for image in images.values() for bitmap in image.bitmaps]
