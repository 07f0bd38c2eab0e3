"""Evaluating a textured material over the texels of each level of a grid."""

from collections.abc import Callable

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.baking.probe_directions import probe_pairs
from pipeline.frameworks.host import uploaded
from pipeline.frameworks.traced import DRJIT
from pipeline.model.features import Geometry
from pipeline.model.latent_texture import Grid
from pipeline.references.probing.traits import Probed
from pipeline.references.surface import Surface
from pipeline.references.textured.textures import Textures

MAX_TAPS = 16  # a side, in one texel's mean
NOISY_ESTIMATES = 64  # of each probe in a texel
TEXELS_PER_LAUNCH = 2**18

Values = list["mi.Float"]  # several numbers for each lane
OfTexels = Callable[["mi.UInt32"], Values]  # from the indices of texels in one level


def as_variable(values: np.ndarray) -> "mi.Float":
    """Return the array in Dr.Jit. It gets at least two lanes, since one would be compiled in as a constant."""
    return uploaded(mi.Float, np.resize(values, max(len(values), 2)).astype(np.float32))


def evaluated(function: OfTexels, texels: np.ndarray | range) -> np.ndarray:
    """Return the function's results at these texels, as [results, texels] in half precision."""
    parts = []
    for first in range(0, len(texels), TEXELS_PER_LAUNCH):
        band = texels[first : first + TEXELS_PER_LAUNCH]
        indices = np.arange(band.start, band.stop) if isinstance(band, range) else band
        results = function(uploaded(mi.UInt32, np.resize(indices, max(len(band), 2)).astype(np.uint32)))
        dr.eval(results)
        parts.append(np.stack([np.resize(result.numpy(), len(band)).astype(np.float16) for result in results]))
    return np.concatenate(parts, axis=1)


class TexelProbe:
    """One material on one grid. Sizes are opaque to Dr.Jit throughout, so that all levels share their kernels."""

    def __init__(self, material: Probed, grid: Grid) -> None:
        self.surface = material.surface.replace(uv_size=grid.uv_size)
        self.traits = material.traits
        self.textures = Textures(self.surface)
        self.grid = grid
        self.wi, self.wo = probe_pairs(material.traits.support)
        if self.surface.is_noisy and self.textures.textures:  # Its textures describe it better than noisy probes.
            self.wi = self.wi[:0]
            self.wo = self.wo[:0]

    def size_of(self, level: int) -> tuple["mi.UInt32", "mi.UInt32"]:
        width, height = self.grid.sizes[level]
        return dr.opaque(mi.UInt32, width), dr.opaque(mi.UInt32, height)

    def texels_of(self, level: int) -> range:
        width, height = self.grid.sizes[level]
        return range(width * height)

    def texel_mean(self, level: int, index: "mi.UInt32", at: Callable[[Surface], Values], results: int) -> Values:
        """Return the mean of `at(surface)`, which has `results` numbers, over each of these texels."""
        grid = self.grid
        width, height = self.size_of(level)
        taps_per_side = min(2**level, int(self.surface.most_terms(MAX_TAPS**2) ** 0.5))
        side = dr.opaque(mi.UInt32, taps_per_side)

        def tap(surface: Surface, number: "mi.UInt32") -> Values:
            s = (mi.Float(index % width) + (mi.Float(number % side) + 0.5) / mi.Float(side)) / mi.Float(width)
            t = (mi.Float(index // width) + (mi.Float(number // side) + 0.5) / mi.Float(side)) / mi.Float(height)
            # Move it to the centre of a texel of level 0.
            s = (dr.floor(s * grid.width) + 0.5) / grid.width
            t = (dr.floor(t * grid.height) + 0.5) / grid.height
            return at(surface.at(*grid.from_square(s, t)))

        if self.surface.reference.is_builtin:
            sums = self.surface.total(tap, results, side * side, dr.width(index))
        else:  # Each tap is a launch. With all the probes in it, an unrolled kernel would compile for minutes.
            sums = [mi.Float(0)] * results
            rounds = max(NOISY_ESTIMATES // taps_per_side**2, 1) if self.surface.is_noisy else 1
            for seed in range(rounds * taps_per_side**2):
                terms = tap(self.surface.replace(seed=seed), dr.opaque(mi.UInt32, seed % taps_per_side**2))
                sums = [total + term / rounds for total, term in zip(sums, terms, strict=True)]
                dr.eval(sums)
        return [total / mi.Float(side * side) for total in sums]

    def probed(self, surface: Surface, normal: Values, count: int) -> Values:
        """Return the RGB of the first `count` probes, taken about the normal (x, y) if one is given."""
        values: Values = []
        for wi_numbers, wo_numbers in zip(self.wi[:count].tolist(), self.wo[:count].tolist(), strict=True):
            wi = mi.Vector3f(*wi_numbers)
            wo = mi.Vector3f(*wo_numbers)
            if normal:
                g = Geometry(DRJIT, wi, wo, self.traits.support.eta, normal)
                s, t, n = (mi.Vector3f(*axis) for axis in g.frame)
                wi, wo = ((s * x + t * y + n * z) * mi.Vector3f(1, 1, g.side) for x, y, z in (g.wi, g.wo))
            wi, wo = (mi.Vector3f(*self.traits.support.turned(DRJIT, wi, w)) for w in (wi, wo))
            values.extend(self.traits.gamut.from_srgb(surface.target(wi, wo, repeats=range(1)).value))
        return values
