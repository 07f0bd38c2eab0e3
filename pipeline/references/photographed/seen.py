"""The material near the directions that were photographed: the maps, corrected by a blend of what they miss.

Everything is blended as a fourth root, in which a shadow and a glint are about equally far from their surroundings.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.frameworks.host import uploaded
from pipeline.references.photographed.blending import BLENDED, Blender
from pipeline.references.photographed.capture import MISSING, Capture
from pipeline.references.photographed.plain_brdf import PlainBrdf
from pipeline.references.photographed.plain_maps import PlainMaps

TOE = 0.002  # It is added to a radiance before its root is taken.
FLOOR = 0.01  # It is added to two radiances before one is divided by the other.
LARGEST_RATIO = 4.0  # that is carried over to another view
COMPARED_SIDE = 32  # of the lattice of texels on which the ways to blend are compared
# Maps follow the noise of the very photographs that they are tested on. So they are wholly trusted between the
# photographs only if they lower the error by so many dB.
TRUSTED_GAIN = 5.0

VIRTUAL_PHOTOS = 4096  # or two for each real one
NEIGHBOURS = 10  # A virtual photograph lies about a real one as these do.
REACH = 0.25  # the largest standard deviation of its way towards each
LOWEST = 0.03  # the z of a virtual direction
SEEN_WITHIN = 0.35  # A pair of directions that is nearer than this to a photographed one counts as seen. It is 20°.


def _root(radiance: "mi.Color3f") -> "mi.Color3f":
    return dr.sqrt(dr.sqrt(radiance + TOE))


class Virtual(NamedTuple):
    """One pixel of a photograph that might have been taken, for each lane."""

    number: "mi.UInt32"
    texel: "mi.UInt32"
    wi: "mi.Vector3f"
    wo: "mi.Vector3f"


class Seen:
    """It holds a few thousand virtual photographs, each a blend of real ones, which fill the gaps between those.

    Attributes:
        trust: How much of the maps' own change from one photograph to the next is kept, from 0 to 1.
        residuals: The root of each pixel, less `trust` times that of the maps, as [texels, photographs, 4].
    """

    def __init__(self, capture: Capture, photos: Sequence[int], maps: PlainMaps) -> None:
        self.capture = capture
        self.photos = list(photos)
        self.traced_photos = uploaded(mi.UInt32, np.array(photos, np.uint32))
        self.maps = maps
        self.blender = Blender(capture, photos)

        # A gain that follows the lamp's direction is the material's own, as when its bumps shadow a low lamp.
        log_gains = np.log(maps.gains[self.photos])
        self.lamp_gains = np.exp(log_gains - self.blender.smooth_part(log_gains))

        texels = capture.spread_texels(COMPARED_SIDE).ravel()
        alone, beside_maps = (self._on_host(self._residuals(texels, trust)) for trust in (0.0, 1.0))
        gain = self.blender.decibels(alone).min() - self.blender.decibels(beside_maps).min()
        is_scattered = capture.directions is not None
        self.trust = 1.0 if is_scattered else float(np.clip(gain / TRUSTED_GAIN, 0, 1))
        self.kernels = self.blender.best_kernels(alone + self.trust * (beside_maps - alone))
        self.residuals = self._residuals(np.arange(capture.height * capture.width), self.trust)

        self.count = max(VIRTUAL_PHOTOS, 2 * len(photos))
        self.virtual = uploaded(mi.Float, self._virtual_photos().astype(np.float32).ravel())

    def _on_host(self, residuals: "mi.Float16") -> np.ndarray:
        return residuals.numpy().reshape(-1, len(self.photos), 4)[..., :3].swapaxes(0, 1).astype(np.float32)

    def _residuals(self, texels: np.ndarray, trust: float) -> "mi.Float16":
        count = dr.opaque(mi.UInt32, len(self.photos))
        index = dr.arange(mi.UInt32, len(texels) * len(self.photos))
        texel = dr.gather(mi.UInt32, uploaded(mi.UInt32, texels.astype(np.uint32)), index // count)
        photo, gain, lamp_gain = (
            dr.gather(mi.Float, uploaded(mi.Float, np.asarray(numbers, np.float32)), index % count)
            for numbers in (self.photos, self.maps.gains[self.photos], self.lamp_gains)
        )
        pixel = self.capture.traced.pixel(mi.UInt32(photo), texel)
        wi, wo, falloff = self.capture.traced.lit(mi.UInt32(photo), texel)
        of_maps = PlainBrdf(wi, wo).value(self.maps.at(texel)) * dr.opaque(mi.Float, self.maps.strength)

        # The maps stand in for a pixel that is masked, and say how far one that is clipped is over its bound.
        radiance = pixel.radiance / falloff
        for channel, (expected, is_clipped) in enumerate(zip(of_maps * gain, pixel.is_clipped, strict=True)):
            known = dr.select(is_clipped, dr.maximum(radiance[channel], expected), radiance[channel])
            radiance[channel] = dr.select(pixel.is_valid, known, expected)
        residual = _root(radiance / lamp_gain) - dr.opaque(mi.Float, trust) * _root(of_maps)

        residuals = dr.empty(mi.Float16, 4 * len(index))
        packet = dr.float16_array_t(mi.Vector4f)(*map(mi.Float16, residual), 0)
        dr.scatter(residuals, packet, index, mode=dr.ReduceMode.Permute)
        dr.eval(residuals)
        return residuals

    def _virtual_photos(self) -> np.ndarray:
        """Return for each its camera, its lamp, the photographs that it blends, and their weights."""
        blender = self.blender
        real = np.arange(self.count) % len(self.photos)
        places = blender.places[real]
        if self.capture.directions is not None:  # Two of its pictures have nothing in common, so each stands alone.
            weights = np.broadcast_to(np.arange(BLENDED) == 0, (self.count, BLENDED))
            return np.hstack([places, real[:, None] * weights, weights])

        rng = np.random.default_rng(0)
        offsets = blender.places[blender.nearest(blender.pairs, NEIGHBOURS, skipped=1)[real]] - places[:, None]
        shares = rng.normal(size=offsets.shape[:2]) * rng.uniform(0, REACH, (self.count, 1))
        places = places + np.einsum("nk,nkc->nc", shares, offsets)
        for place in (places[:, :3], places[:, 4:7]):
            place[:, 2] = np.maximum(place[:, 2], LOWEST * np.linalg.norm(place, axis=1))
        return np.hstack([places, *blender.blends(blender.pairs_of(places), self.kernels)])

    def _packet(self, number: "mi.UInt32", place: int) -> "mi.Vector4f":
        return dr.gather(mi.Vector4f, self.virtual, number * (2 + BLENDED // 2) + place)

    def draw(self, choice: "mi.Float", texel: "mi.UInt32") -> Virtual:
        """Turn a uniform number into one of the virtual photographs."""
        number = mi.UInt32(choice * 2**24) % self.count
        traced = self.capture.traced
        if self.capture.directions is None:
            wi, wo, _ = traced.lit_from(self._packet(number, 0), self._packet(number, 1), texel)
        else:
            wi, wo, _ = traced.lit(
                dr.gather(mi.UInt32, self.traced_photos, mi.UInt32(self._packet(number, 2).x)), texel
            )
        return Virtual(number, texel, wi, wo)

    def correction(self, pixel: Virtual, wi: "mi.Vector3f", wo: "mi.Vector3f", is_moved: "mi.Bool") -> "mi.Color3f":
        """Return what to add to the maps' f·cos. If `is_moved`, wi and wo are only like those of the pixel."""
        texel = self.maps.at(pixel.texel)
        strength = dr.opaque(mi.Float, self.maps.strength)
        of_maps = PlainBrdf(pixel.wi, pixel.wo).value(texel) * strength

        root = dr.opaque(mi.Float, self.trust) * _root(of_maps)
        first = pixel.texel * dr.opaque(mi.UInt32, len(self.photos))
        for place in range(2, 2 + BLENDED // 4):
            members, weights = (self._packet(pixel.number, place + offset) for offset in (0, BLENDED // 4))
            for member, weight in zip(members, weights, strict=True):
                residual = dr.gather(dr.float16_array_t(mi.Vector4f), self.residuals, first + mi.UInt32(member))
                root += weight * mi.Color3f(mi.Vector4f(residual).xyz)
        blended = dr.square(dr.square(dr.maximum(root, 0))) - TOE

        # The ratio of the two is carried over, since a shadow or a stain dims the material from any view.
        ratio = (blended + FLOOR) / (of_maps + FLOOR)
        ratio = dr.select(is_moved, dr.minimum(ratio, LARGEST_RATIO), ratio)
        asked = PlainBrdf(wi, wo).value(texel) * strength
        return (dr.maximum((asked + FLOOR) * ratio - FLOOR, 0) - asked) / strength

    @cached_property
    def pairs(self) -> np.ndarray:
        """The photographs' wi and wo [N, 6]: at the sample's centre, or of some of a table's rows."""
        capture = self.capture
        if capture.directions is None:
            return self.blender.pairs
        is_valid = capture.pixels[self.photos, ..., 3] != MISSING
        return capture.directions[self.photos][is_valid][:: max(int(is_valid.sum()) // VIRTUAL_PHOTOS, 1)]

    def covers(self, wi: np.ndarray, wo: np.ndarray) -> np.ndarray:
        """Tell which pairs of directions [N, 3] are near a photographed pair, or its reverse."""
        cosines = np.maximum(*((np.hstack(pair) @ self.pairs.T).max(axis=1) for pair in ((wi, wo), (wo, wi))))
        return 4 - 2 * cosines < SEEN_WITHIN**2

    @cached_property
    def covered_fraction(self) -> float:
        """The fraction of all pairs of directions that it `covers`, weighted by their cosines."""
        squares = np.random.default_rng(0).random((2, 2048, 2))
        return float(self.covers(*map(spherical.cosine_hemisphere, squares)).mean())
