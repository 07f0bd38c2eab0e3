"""Fitting the plain BRDF at each texel, by Levenberg and Marquardt's method.

One Dr.Jit kernel takes a whole step: each lane runs through its texel's photographs, and then solves its own 7 × 7
system. A prior pulls each texel towards its neighbours. It counts for more where the BRDF fits badly.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.frameworks.host import uploaded
from pipeline.references.photographed.capture import Capture
from pipeline.references.photographed.neighbours import neighbourhood_means
from pipeline.references.photographed.plain_brdf import Parameters, PlainBrdf

COUNT = len(Parameters._fields)
LOWEST = Parameters(0, 0, 0, -2.5, -2.5, math.log(0.08), 0)
HIGHEST = Parameters(1, 1, 1, 2.5, 2.5, 0, 1)
USUAL = Parameters(0.2, 0.2, 0.2, 0, 0, math.log(0.5), 0)
LONGEST_STEP = Parameters(0.5, 0.5, 0.5, 0.25, 0.25, 0.4, 0.3)
SPREAD = Parameters(0.3, 0.3, 0.3, 0.15, 0.15, 0.15, 0.15)  # the prior's standard deviation about the neighbours

# Errors are taken between square roots, which is much as a display shows them.
TOE = 0.0015  # It is added before the root is taken.
OUTLIER = 0.05  # An error over this counts only linearly. A cast shadow gives one.
LEAST_ERROR = 0.002  # that a pixel is taken to have, however well it is fitted
EVIDENCE = 0.3  # of one channel of one pixel. The channels' errors are much the same, and so are near lamps'.
NUDGE = 2e-3  # for finite differences
FIRST_DAMPING = 0.03
# From above, a rough metal looks much like a matte surface whose bumps cast shadows. So a texel is taken for a metal
# only if that lowers the logarithm of its squared error by this much.
METAL_COST = 0.3
# A narrow lobe can hide between the lamps, and would then flash up where none was. So gloss has a cost too.
GLOSS_COST = 1.0  # in nats, for each unit of the logarithm of the roughness

Variant = tuple[float, float, float]


class _Sums(NamedTuple):
    """What a texel's photographs add up to."""

    hessian: list["mi.Float"]  # its lower triangle, row by row
    gradient: list["mi.Float"]
    error: "mi.Float"
    count: "mi.Float"


def _solved(matrix: list[list["mi.Float"]], vector: list["mi.Float"]) -> list["mi.Float"]:
    """Solve a positive definite system, of which `matrix` is the lower triangle, by Gauss's elimination."""
    if not vector:
        return []
    *rest, last = matrix
    factors = [entry / last[-1] for entry in last[:-1]]
    reduced = [
        [entry - factor * above for entry, above in zip(row, last, strict=False)]
        for row, factor in zip(rest, factors, strict=True)
    ]
    others = _solved(reduced, [entry - factor * vector[-1] for entry, factor in zip(vector, factors, strict=False)])
    return [*others, vector[-1] / last[-1] - sum(factor * x for factor, x in zip(factors, others, strict=True))]


def _column(numbers: Sequence[float]) -> np.ndarray:
    return np.array(numbers, np.float32)[:, None, None, None]


class TexelFit:
    """The fit of some texels [rows, columns] to some photographs.

    Each variant is a fit of its own. It has the lamps' strength, and signs for their x and y, which -1 mirrors.

    Attributes:
        values: The best `Parameters` so far, as [7, variants, rows, columns].
        misfit: For each lane, the negative log-likelihood of those.
        least_variance: What is added to each texel's mean squared error, so that a lucky fit earns no more trust.
        gains: The strength of each photograph's lamp beside the others, as [variants, photos].
        allows_trend: For each variant, whether its gains may follow the lamps' heights. Such a trend can stand for
            shadows, but it can also hide a wide highlight.
    """

    def __init__(
        self,
        capture: Capture,
        photos: Sequence[int],
        texels: np.ndarray,
        variants: Sequence[Variant],
        start: np.ndarray,
    ) -> None:
        # Each texel has a lane for each variant.
        of_variants = np.array(variants, np.float32).T[..., None, None]
        texel, strength, mirror_x, mirror_y = np.broadcast_arrays(texels, *of_variants)
        self.capture = capture.traced
        self.photos = uploaded(mi.UInt32, np.array(photos, np.uint32))
        self.shape = texel.shape
        self.gains = np.ones((self.shape[0], len(capture)), np.float32)
        self.allows_trend = np.ones(self.shape[0], bool)
        self.trend_terms = np.vander(capture.central_directions[1][list(photos), 2], 3)
        self.first_gain = uploaded(mi.UInt32, len(capture) * np.indices(self.shape, np.uint32)[0].ravel())
        self.texel = uploaded(mi.UInt32, texel.astype(np.uint32).ravel())
        self.strength = uploaded(mi.Float, strength.ravel())
        self.mirror = [uploaded(mi.Float, sign.ravel()) for sign in (mirror_x, mirror_y)]

        self.values = np.broadcast_to(start, (COUNT, *self.shape)).astype(np.float32)
        self.trial = self.values.copy()
        self.misfit = np.full(self.shape, np.inf, np.float32)
        self.least_variance = LEAST_ERROR**2
        self.certainty = np.ones_like(self.values)
        self.damping = np.full(self.shape, FIRST_DAMPING, np.float32)

    def _sums(self, x: Parameters) -> _Sums:
        gains = uploaded(mi.Float, self.gains.ravel())
        photo_count = dr.opaque(mi.UInt32, len(self.photos))
        roughness = dr.exp(x.log_roughness)
        normal = x.normal
        nudged = [
            (x._replace(slope_x=x.slope_x + NUDGE).normal, roughness),
            (x._replace(slope_y=x.slope_y + NUDGE).normal, roughness),
            (normal, roughness * math.exp(NUDGE)),
        ]

        def add_photograph(
            number: "mi.UInt32", hessian: list, gradient: list, error: "mi.Float", count: "mi.Float"
        ) -> tuple:
            photo = dr.gather(mi.UInt32, self.photos, number)
            pixel = self.capture.pixel(photo, self.texel)
            wi, wo, falloff = self.capture.lit(photo, self.texel, self.mirror)
            light = falloff * self.strength * dr.gather(mi.Float, gains, self.first_gain + photo)

            # The two parts of the BRDF, and their slopes by the normal, the roughness and metallic.
            brdf = PlainBrdf(wi, wo)
            terms = brdf.terms(normal, roughness)
            coloured, white = brdf.mixed(terms, x.metallic)
            others = [brdf.mixed(brdf.terms(*changed), x.metallic) for changed in nudged]
            others.append(brdf.mixed(terms, x.metallic + NUDGE))
            slopes = [((other[0] - coloured) * (1 / NUDGE), (other[1] - white) * (1 / NUDGE)) for other in others]

            hessian = list(hessian)
            gradient = list(gradient)
            for channel in range(3):
                root = dr.sqrt(light * (x[channel] * coloured + white) + TOE)
                difference = root - dr.sqrt(pixel.radiance[channel] + TOE)
                counts = pixel.is_valid & ~(pixel.is_clipped[channel] & (difference > 0))
                softness = dr.rsqrt(1 + dr.square(difference * (1 / OUTLIER)))
                error = error + dr.select(counts, 2 * dr.square(difference) * softness / (1 + softness), 0)

                by_value = light / (2 * root)
                weight = dr.select(counts, softness * by_value, 0)
                row = {channel: coloured} | {3 + i: x[channel] * a + b for i, (a, b) in enumerate(slopes)}
                for i, slope in row.items():
                    gradient[i] = dr.fma(weight * difference, slope, gradient[i])
                    for j in (j for j in row if j <= i):
                        place = i * (i + 1) // 2 + j
                        hessian[place] = dr.fma(weight * by_value * slope, row[j], hessian[place])
            return number + 1, hessian, gradient, error, count + dr.select(pixel.is_valid, 3.0, 0.0)

        def zeros(count: int) -> list["mi.Float"]:
            return [dr.zeros(mi.Float, len(self.texel)) for _ in range(count)]

        first = (dr.zeros(mi.UInt32, len(self.texel)), zeros(COUNT * (COUNT + 1) // 2), zeros(COUNT), *zeros(2))
        return _Sums(*dr.while_loop(first, lambda number, *_: number < photo_count, add_photograph)[1:])

    def _at_trial(self, prior: np.ndarray, spread: Sequence[float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the trial's misfit, the step from there, and how far the photographs alone decide each value."""
        x, means = (
            Parameters(*(uploaded(mi.Float, plane.ravel()) for plane in array)) for array in (self.trial, prior)
        )
        damping = uploaded(mi.Float, self.damping.ravel())
        sums = self._sums(x)
        variance = sums.error / dr.maximum(sums.count, 1) + dr.opaque(mi.Float, self.least_variance)
        weight = EVIDENCE * sums.count / 2
        costs = Parameters(0, 0, 0, 0, 0, -GLOSS_COST, weight * METAL_COST)
        misfit = weight * dr.log(variance) + costs.metallic * x.metallic + costs.log_roughness * x.log_roughness

        entries = iter(sums.hessian)
        matrix = [[next(entries) * (EVIDENCE / variance) for _ in range(i + 1)] for i in range(COUNT)]
        downhill = []
        certainty = []
        for i, row in enumerate(matrix):
            pull = dr.opaque(mi.Float, spread[i] ** -2)
            downhill.append(pull * (means[i] - x[i]) - sums.gradient[i] * (EVIDENCE / variance) - costs[i])
            certainty.append(row[i] / (row[i] + pull))
            is_held = ((x[i] <= LOWEST[i]) & (downhill[i] < 0)) | ((x[i] >= HIGHEST[i]) & (downhill[i] > 0))
            row[i] = (row[i] + pull) * dr.select(is_held, 1e6, 1 + damping)

        step = _solved(matrix, downhill)
        excess = mi.Float(1)
        for change, longest in zip(step, LONGEST_STEP, strict=True):
            excess = dr.maximum(excess, dr.abs(change) / longest)
        results = [misfit, *(dr.select(dr.isfinite(change), change / excess, 0) for change in step), *certainty]
        dr.eval(results)
        arrays = np.stack([result.numpy() for result in results]).reshape(-1, *self.shape)
        return arrays[0], arrays[1 : 1 + COUNT], arrays[1 + COUNT :]

    def step(self, stiffness: float = 1.0) -> None:
        """Try the last step, and choose the next. With more `stiffness`, the texels keep closer to their neighbours."""
        spread = [deviation / stiffness for deviation in SPREAD]
        prior = neighbourhood_means(self.values, self.certainty, _column(USUAL))
        misfit, step, certainty = self._at_trial(prior, spread)

        # A texel whose trial is worse than its best goes most of the way back.
        change = self.trial - self.values
        of_prior = (change * (self.trial + self.values - 2 * prior) / (2 * _column(spread) ** 2)).sum(axis=0)
        is_better = misfit + of_prior <= self.misfit + 0.05
        for kept, new in ((self.values, self.trial), (self.misfit, misfit), (self.certainty, certainty)):
            np.copyto(kept, new, where=is_better)
        self.trial = np.clip(self.values + np.where(is_better, step, 0.3 * change), _column(LOWEST), _column(HIGHEST))
        self.damping = np.clip(self.damping * np.where(is_better, 0.3, 10), 1e-4, 1).astype(np.float32)

    def _excess_of(self, photos: "mi.UInt32") -> np.ndarray:
        """Return the logarithm [variants, photos] of the factor by which each photograph is brighter than its fit."""
        lanes = len(self.texel)
        index = dr.arange(mi.UInt32, lanes * len(photos))
        number = index // dr.opaque(mi.UInt32, lanes)
        lane = index - number * dr.opaque(mi.UInt32, lanes)
        photo = dr.gather(mi.UInt32, photos, number)
        texel, first_gain = (dr.gather(mi.UInt32, array, lane) for array in (self.texel, self.first_gain))
        planes = [self.strength, *self.mirror, *(uploaded(mi.Float, plane.ravel()) for plane in self.values)]
        strength, mirror_x, mirror_y, *x = (dr.gather(mi.Float, plane, lane) for plane in planes)

        pixel = self.capture.pixel(photo, texel)
        wi, wo, falloff = self.capture.lit(photo, texel, (mirror_x, mirror_y))
        gain = dr.gather(mi.Float, uploaded(mi.Float, self.gains.ravel()), first_gain + photo)
        fit = dr.sqrt(PlainBrdf(wi, wo).value(Parameters(*x)) * (falloff * strength * gain) + TOE)
        root = dr.sqrt(pixel.radiance + TOE)
        counts = pixel.is_valid & ~dr.any(mi.Color3f(*map(mi.Float, pixel.is_clipped)) > 0)
        weight = dr.select(counts, dr.rsqrt(1 + dr.square((root - fit) * (1 / OUTLIER))), 0)
        terms = [dr.sum(weight * fit * other, axis=0) for other in (root, fit)]
        dr.eval(terms)
        seen, fitted = (term.numpy().reshape(len(photos), self.shape[0], -1).sum(axis=2).T + 1e-6 for term in terms)
        return 2 * np.log(seen / fitted)

    def fit_gains(self) -> None:
        """Give each photograph the gain that suits the values so far. The gains' median stays at 1."""
        photos = self.photos.numpy()
        logarithms = np.log(self.gains[:, photos]) + self._excess_of(self.photos)
        trends = np.linalg.lstsq(self.trend_terms, logarithms.T, rcond=1e-4)[0]
        logarithms -= (self.trend_terms @ trends).T * ~self.allows_trend[:, None]
        self.gains[:, photos] = np.exp(logarithms - np.median(logarithms, axis=1, keepdims=True)).clip(1 / 4, 4)
        self.misfit[:] = np.inf  # They were taken under other gains.
