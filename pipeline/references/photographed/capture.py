"""Aligned photographs of a flat sample, with the places of their cameras and lamps.

The sample lies about the origin. x points to the pictures' right, y to their top, and z to the camera.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.frameworks.host import uploaded

MISSING = -1  # the flag of a pixel that is masked. Any other has a bit for each channel that is clipped.
SURROUNDING = 6  # photographs are the neighbours of one
LARGEST = float(np.finfo(np.float16).max)


def packed(radiance: np.ndarray, is_clipped: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return pixels [..., 4] as a `Capture` holds them, from two arrays [..., 3] and one [...]."""
    pixels = np.empty((*is_valid.shape, 4), np.float16)
    pixels[..., :3] = np.clip(radiance, 0, LARGEST)
    bits = is_clipped.view(np.int8)
    pixels[..., 3] = np.where(is_valid, bits[..., 0] + 2 * bits[..., 1] + 4 * bits[..., 2], MISSING)
    return pixels


class Exposed(NamedTuple):
    """One pixel of one photograph, for each lane."""

    radiance: "mi.Color3f"
    is_clipped: list["mi.Bool"]  # for each channel: the radiance is only a lower bound
    is_valid: "mi.Bool"


class Lit(NamedTuple):
    """How a point of the sample is lit and seen in one photograph, for each lane."""

    wi: "mi.Vector3f"
    wo: "mi.Vector3f"
    falloff: "mi.Float"  # of a near lamp's light, which is 1 at the lamps' usual distance


@dataclass(frozen=True, eq=False)
class Capture:
    """A pixel's radiance is f·cos, times the lamp's falloff, times a strength that all lamps roughly share.

    Attributes:
        pixels: [photos, height, width, 4] in half precision: the linear RGB, and a flag.
        cameras: [photos, 4]. Each is (x, y, z, 1) for a place, and (x, y, z, 0) for a direction.
        lamps: [photos, 4], likewise.
        size: The sample's width, in the unit of those places.
        directions: [photos, height, width, 6]: wi and wo, if each pixel has its own, as the rows of a table may.
        unit: The radiance in the files that a pixel of 1 stands for.
    """

    names: tuple[str, ...]
    pixels: np.ndarray
    cameras: np.ndarray
    lamps: np.ndarray
    digest: str
    size: float = 1.0
    directions: np.ndarray | None = None
    unit: float = 1.0

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def height(self) -> int:
        return self.pixels.shape[1]

    @property
    def width(self) -> int:
        return self.pixels.shape[2]

    @property
    def has_near_lamps(self) -> bool:
        return bool(self.lamps[:, 3].any())

    @property
    def usual_distance(self) -> float:
        """The median distance of the lamps from the sample's centre, or 1 if they are distant."""
        return float(np.median(np.linalg.norm(self.lamps[:, :3], axis=1))) if self.has_near_lamps else 1.0

    @property
    def central_directions(self) -> tuple[np.ndarray, np.ndarray]:
        """Each photograph's wi and wo [photos, 3], at the sample's centre."""
        return spherical.normalized(self.cameras[:, :3]), spherical.normalized(self.lamps[:, :3])

    def distances(self, photos: Iterable[int], others: Iterable[int]) -> np.ndarray:
        """Return how far apart [photos, others] the photographs' pairs of directions are, in about radians."""
        pairs = np.hstack(self.central_directions).astype(np.float32)
        return np.sqrt(np.maximum(4 - 2 * pairs[list(photos)] @ pairs[list(others)].T, 0))

    def best_surrounded(self, count: int) -> list[int]:
        """Return so many photographs to hold out, from low lamps to high ones.

        Of each band of heights, it is the one whose neighbours lie most evenly around it. The fit could not make up for
        one at the rim. The highest lamp is never taken, since it may be the only one to show a highlight.
        """
        pairs = np.hstack(self.central_directions)
        by_height = np.argsort(pairs[:, 5], kind="stable")[:-1]
        held: list[int] = []
        for band in np.array_split(by_height, count) if count else ():
            others = np.setdiff1d(np.arange(len(self)), held)
            nearest = others[np.argsort(self.distances(band, others), axis=1, kind="stable")[:, 1 : 1 + SURROUNDING]]
            held.append(int(band[np.linalg.norm(pairs[nearest].mean(axis=1) - pairs[band], axis=1).argmin()]))
        return sorted(held)

    def spread_texels(self, side: int) -> np.ndarray:
        """Return a lattice [rows, columns] of about side² texels, which covers all that is not masked."""
        is_shown = (self.pixels[:: max(len(self) // 8, 1), :, :, 3] != MISSING).any(axis=0)
        rows, columns = (np.flatnonzero(is_shown.any(axis=axis)) for axis in (1, 0))
        stride = max(round(float(is_shown.sum()) ** 0.5 / side), 1)
        rows, columns = (lines[min(stride, len(lines)) // 2 :: stride] for lines in (rows, columns))
        return rows[:, None] * self.width + columns

    def pixels_at(self, photos: Sequence[int], texels: np.ndarray) -> np.ndarray:
        """Return the RGB and the flag [photos, *texels.shape, 4] of some texels, in single precision."""
        flat = self.pixels.reshape(len(self), -1, 4)
        return np.stack([flat[photo][texels] for photo in photos]).astype(np.float32)

    @cached_property
    def traced(self) -> "TracedCapture":
        return TracedCapture(self)


class TracedCapture:
    """A capture in Dr.Jit. Its sizes are opaque, so that all captures share their kernels."""

    def __init__(self, capture: Capture) -> None:
        self.pixels = uploaded(mi.Float16, capture.pixels.ravel())
        self.places = uploaded(mi.Float, np.hstack([capture.cameras, capture.lamps]).astype(np.float32).ravel())
        self.directions = None if capture.directions is None else uploaded(mi.Float, capture.directions.ravel())
        self.width = dr.opaque(mi.UInt32, capture.width)
        self.height = dr.opaque(mi.UInt32, capture.height)
        self.pixel_size = dr.opaque(mi.Float, capture.size / capture.width)
        self.usual_distance = dr.opaque(mi.Float, capture.usual_distance)

    def _index(self, photo: "mi.UInt32", texel: "mi.UInt32") -> "mi.UInt32":
        return photo * (self.width * self.height) + texel

    def pixel(self, photo: "mi.UInt32", texel: "mi.UInt32") -> Exposed:
        """`texel` counts a picture's pixels row by row."""
        *colour, flag = map(
            mi.Float, dr.gather(dr.float16_array_t(mi.Vector4f), self.pixels, self._index(photo, texel))
        )
        return Exposed(mi.Color3f(*colour), [(mi.Int32(flag) & bit) != 0 for bit in (1, 2, 4)], flag != MISSING)

    def lit(self, photo: "mi.UInt32", texel: "mi.UInt32", mirror: Sequence["mi.Float"] = (1, 1)) -> Lit:
        """With -1 in `mirror`, it is as if the lamp's and the camera's x or y had the other sign."""
        if self.directions is not None:
            numbers = [dr.gather(mi.Float, self.directions, 6 * self._index(photo, texel) + i) for i in range(6)]
            return Lit(mi.Vector3f(*numbers[:3]), mi.Vector3f(*numbers[3:]), mi.Float(1))
        signs = mi.Vector4f(*mirror, 1, 1)
        camera, lamp = (signs * dr.gather(mi.Vector4f, self.places, 2 * photo + i) for i in (0, 1))
        return self.lit_from(camera, lamp, texel)

    def lit_from(self, camera: "mi.Vector4f", lamp: "mi.Vector4f", texel: "mi.UInt32") -> Lit:
        """Return the same for any camera and lamp."""
        row = mi.Float(texel // self.width)
        column = mi.Float(texel % self.width)
        x = (column + 0.5 - mi.Float(self.width) / 2) * self.pixel_size
        y = (mi.Float(self.height) / 2 - row - 0.5) * self.pixel_size
        to_camera, to_lamp = (place.xyz - place.w * mi.Vector3f(x, y, 0) for place in (camera, lamp))
        falloff = dr.select(lamp.w > 0, dr.square(self.usual_distance) / dr.squared_norm(to_lamp), 1)
        return Lit(dr.normalize(to_camera), dr.normalize(to_lamp), falloff)
