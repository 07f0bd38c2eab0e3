"""The maps of a plain BRDF that best explain a capture.

A survey of a thousand texels comes first. It finds what all texels share: the lamps' strength, each photograph's gain,
and a start for the gloss. It tries several of those at once, since each has false minima.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.errors import Unfittable
from pipeline.frameworks.host import on_host, uploaded
from pipeline.model.gamut import encode_srgb
from pipeline.references.photographed.capture import MISSING, Capture
from pipeline.references.photographed.neighbours import neighbourhood_means
from pipeline.references.photographed.plain_brdf import Parameters, PlainBrdf
from pipeline.references.photographed.texel_fit import EVIDENCE, USUAL, TexelFit

SURVEYED_PIXELS = 50_000  # in all photographs together
SURVEY_SIDES = (8, 40)
SURVEY_STEPS = 24
STEPS_APART = 10  # of all texels, from each of two starts
STEPS_TOGETHER = 6  # after each has chosen one of the two
BRIGHT_METAL = {"red": 0.7, "green": 0.7, "blue": 0.7, "metallic": 1.0}
MOST_VOTE = 5.0  # nats. A texel that is surer of its choice counts no more for its neighbours.
LEAST_VOTE = 5.0  # with which a texel leaves the usual start
NEIGHBOURS_VOTE = 4.0  # times a texel's own
FIRST_STIFFNESS = 8.0  # The first steps keep neighbours together, so that no texel strays into a false minimum alone.
LOOSENING = 0.65  # of that, in each step
STARTS = ((0.0, True), (0.0, False), (0.8, False))  # metallic, and `TexelFit.allows_trend`
SHARED_VARIANCE = 0.3  # of the usual squared error is added to each texel's own

# With few photographs that fit loosely, a texel's highlight is in doubt.
MOST_DOUBT = 0.6
DOUBTFUL_ERROR = 0.01
HEDGING_CERTAINTY = 0.3  # It makes a neighbourhood a few texels wide.

# Where the lamps' strength is not given, only the strength of a dielectric's highlight hints at it.
USUAL_ALBEDO = 0.2
COARSE_OCTAVES = (-1.0, 0.0, 1.0, 2.0)  # from the strength that gives that albedo
FINE_OCTAVES = (-0.5, -0.25, 0.0, 0.25, 0.5)  # from the best of those
OCTAVE_COST = 0.04  # times the square of the octaves, on the scale of `METAL_COST`


@dataclass(frozen=True, eq=False)
class PlainMaps:
    """With them, a pixel is f·cos × its lamp's falloff × `strength` × its photograph's gain.

    Attributes:
        values: `Parameters`, as [7, height, width].
        gains: [photos]. They are 1 for the photographs that were not fitted.
    """

    values: np.ndarray
    strength: float
    gains: np.ndarray

    @cached_property
    def textures(self) -> dict[str, np.ndarray]:
        """The linear texels [height, width, channels] of each key of `principled`, and of the normal map."""
        planes = Parameters(*self.values[..., None])
        normal = np.dstack([planes.slope_x, planes.slope_y, np.ones_like(planes.slope_x)])
        return {
            "base_color": np.dstack(planes[:3]),
            "normal": 0.5 + 0.5 * normal / np.linalg.norm(normal, axis=2, keepdims=True),
            "roughness": np.exp(planes.log_roughness),
            "metallic": planes.metallic,
        }

    def description(self) -> dict[str, Any]:
        """Return their Mitsuba dictionary."""
        bitmaps = {
            role: {"type": "bitmap", "data": mi.TensorXf(texels.copy()), "raw": True}
            for role, texels in self.textures.items()
        }
        return {"type": "normalmap", "normalmap": bitmaps.pop("normal"), "bsdf": {"type": "principled", **bitmaps}}

    def files(self) -> dict[str, bytes]:
        """Return them as PNGs of 16 bits, by names that tell their roles."""
        import imagecodecs  # It is slow to import, and Pillow writes no colour of 16 bits.

        images = self.textures | {"base_color": encode_srgb(self.textures["base_color"])}
        images["normal_gl"] = images.pop("normal")
        return {
            f"{role}.png": bytes(imagecodecs.png_encode(np.rint(65535 * texels).astype(np.uint16), level=1))
            for role, texels in images.items()
        }

    @cached_property
    def _packed(self) -> "mi.Float":
        return uploaded(mi.Float, np.pad(self.values.reshape(len(self.values), -1).T, ((0, 0), (0, 1))).ravel())

    def at(self, texel: "mi.UInt32") -> Parameters:
        first, second = (dr.gather(mi.Vector4f, self._packed, 2 * texel + half) for half in (0, 1))
        return Parameters(*first, *second.xyz)

    def rendered(
        self, capture: Capture, photos: Sequence[int], texels: np.ndarray, mirror: tuple[float, float] = (1, 1)
    ) -> np.ndarray:
        """Return the radiance [photos, *texels.shape, 3] that they give, without the photographs' gains."""

        def radiance(photo: "mi.Float", texel: "mi.Float") -> "mi.Color3f":
            signs = [dr.opaque(mi.Float, sign) for sign in mirror]
            wi, wo, falloff = capture.traced.lit(mi.UInt32(photo), mi.UInt32(texel), signs)
            return PlainBrdf(wi, wo).value(self.at(mi.UInt32(texel))) * falloff

        values = on_host(radiance, np.repeat(photos, texels.size), np.tile(texels.ravel(), len(photos)))
        return self.strength * values.reshape(len(photos), *texels.shape, 3)


class Survey(NamedTuple):
    """The best of the variants that were tried on a few texels."""

    values: np.ndarray  # [7, rows, columns]
    strength: float
    gains: np.ndarray
    misfit: float  # the logarithm of the squared error, on average over the texels


def _settle(fit: TexelFit, steps: int, stiffness: float, fits_gains: bool) -> None:
    for step in range(steps):
        fit.step(max(stiffness * LOOSENING**step, 1))
        if fits_gains and step % 2 and 2 < step < steps - 2:
            fit.fit_gains()


class Surveyor:
    """It fits a lattice of a capture's texels."""

    def __init__(self, capture: Capture, photos: Sequence[int]) -> None:
        self.capture = capture
        self.photos = photos
        self.texels = capture.spread_texels(int(np.clip(math.sqrt(SURVEYED_PIXELS / len(photos)), *SURVEY_SIDES)))

        pixels = capture.pixels_at(photos, self.texels)
        is_valid = pixels[..., 3] != MISSING
        if not pixels[is_valid, :3].any():
            raise Unfittable("The photographs are black, or all masked: there is nothing to fit.", "black")
        mean_cosine = capture.central_directions[1][list(photos), 2].mean()
        self.usual_strength = float(pixels[is_valid, :3].mean() * np.pi / (USUAL_ALBEDO * mean_cosine))
        self.weight = EVIDENCE * 3 * is_valid.sum() / 2  # of the logarithms, in the sum of the texels' misfits

    def _best(self, fit: TexelFit, strengths: Sequence[float]) -> Survey:
        misfits = fit.misfit.sum(axis=(1, 2)) / self.weight
        best = int(np.argmin(misfits + OCTAVE_COST * np.log2(np.divide(strengths, self.usual_strength)) ** 2))
        return Survey(fit.values[:, best], strengths[best], fit.gains[best], float(misfits[best]))

    def afresh(self, strengths: Sequence[float], mirror: tuple[float, float] = (1, 1)) -> Survey:
        """Try each of STARTS at each of these strengths."""
        starts = [USUAL._replace(metallic=metallic) for metallic, _ in STARTS for _ in strengths]
        allows_trend = [allows for _, allows in STARTS for _ in strengths]
        strengths = [*strengths] * len(STARTS)
        variants = [(strength, *mirror) for strength in strengths]
        fit = TexelFit(self.capture, self.photos, self.texels, variants, np.transpose(starts)[..., None, None])
        fit.allows_trend[:] = allows_trend
        _settle(fit, SURVEY_STEPS, FIRST_STIFFNESS, fits_gains=True)
        return self._best(fit, strengths)

    def _refined(self, survey: Survey, octaves: Sequence[float]) -> Survey:
        strengths = [survey.strength * 2**octave for octave in octaves]
        start = np.repeat(survey.values[:, None], len(octaves), axis=1)
        start[:3] = np.minimum(start[:3] * np.exp2(np.negative(octaves))[:, None, None], 1)
        fit = TexelFit(self.capture, self.photos, self.texels, [(x, 1, 1) for x in strengths], start)
        fit.gains[:] = survey.gains
        _settle(fit, SURVEY_STEPS, 1, fits_gains=True)
        return self._best(fit, strengths)

    def survey(self, strength: float | None) -> Survey:
        """Return the best fit at this strength of the lamps, or at any."""
        if strength:
            return self._refined(self.afresh([strength]), [0.0])
        return self._refined(self.afresh([self.usual_strength * 2**octave for octave in COARSE_OCTAVES]), FINE_OCTAVES)


def _hedged(values: np.ndarray, doubt: float) -> np.ndarray:
    """Return values [7, height, width] whose highlights have moved by this fraction towards those of their neighbours.

    A normal that is in doubt also widens its lobe, as scattered normals would (Toksvig 2005).
    """

    def blurred(planes: np.ndarray) -> np.ndarray:
        return neighbourhood_means(planes, np.full_like(planes, HEDGING_CERTAINTY))

    own = Parameters(*values)
    usual = Parameters(*blurred(values))
    scatter = blurred(np.square(own.slope_x - usual.slope_x) + np.square(own.slope_y - usual.slope_y))
    slope_x, slope_y, log_roughness = (x + doubt * (mean - x) for x, mean in zip(own[3:6], usual[3:6], strict=True))
    log_roughness = np.log(np.minimum(np.exp(4 * log_roughness) + doubt * scatter, 1)) / 4
    return np.stack(own._replace(slope_x=slope_x, slope_y=slope_y, log_roughness=log_roughness))


def fit_maps(capture: Capture, photos: Sequence[int], survey: Survey) -> PlainMaps:
    """Fit every texel to these photographs."""
    texels = np.arange(capture.height * capture.width).reshape(capture.height, capture.width)
    variance = math.exp(survey.misfit)

    def settled(start: np.ndarray, steps: int, stiffness: float) -> tuple[np.ndarray, np.ndarray]:
        fit = TexelFit(capture, photos, texels, [(survey.strength, 1, 1)], start)
        fit.gains[:] = survey.gains
        fit.least_variance += SHARED_VARIANCE * variance
        _settle(fit, steps, stiffness, fits_gains=False)
        return fit.values, fit.misfit

    # No small step leads from a dark dielectric to a bright metal, so each texel tries both.
    usual = Parameters(*np.median(survey.values, axis=(1, 2)))
    opposite = usual._replace(metallic=0) if usual.metallic > 0.5 else usual._replace(**BRIGHT_METAL)
    (first, of_first), (second, of_second) = (
        settled(np.reshape(start, (-1, 1, 1, 1)), STEPS_APART, FIRST_STIFFNESS) for start in (usual, opposite)
    )
    vote = of_first - of_second
    of_neighbours = neighbourhood_means(vote.clip(-MOST_VOTE, MOST_VOTE), np.ones_like(vote))
    is_opposite = vote + NEIGHBOURS_VOTE * of_neighbours > LEAST_VOTE
    values, _ = settled(np.where(is_opposite, second, first), STEPS_TOGETHER, stiffness=1)

    doubt = MOST_DOUBT * min(len(USUAL) / len(photos), 1) * variance / (variance + DOUBTFUL_ERROR**2)
    return PlainMaps(_hedged(values[:, 0], doubt), survey.strength, survey.gains)
