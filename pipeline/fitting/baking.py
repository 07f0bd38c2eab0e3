"""A textured material as a latent texture.

Two channels are the normal of the texel's sharpest lobe. The others are the principal components of its BSDF, probed
about that normal and averaged over the texel. At level 0 they are the material's own textures, where those fit: latents
are then interpolated exactly as the textures are.
"""

from collections.abc import Callable, Sequence

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.backends.traced import DRJIT
from pipeline.fitting.projection import Projection
from pipeline.materials.material import Material
from pipeline.model.encoding import Support
from pipeline.model.features import Geometry
from pipeline.model.latent_texture import Grid, LatentTexture
from pipeline.references import taps
from pipeline.references.surface import Surface
from pipeline.references.textures import Textures

MAX_TAPS = 16  # a side, in one texel's mean
BAND = 2**18  # texels in one launch
STUDIED_TEXELS = 2**13  # of each level, for the principal components
PROBE_FLOOR = 0.03
SPREAD = 0.5  # the standard deviation of a channel, as an input
SOURCE_STEP = 2 / 255  # of an 8-bit normal map

Values = list["mi.Float"]
Texels = Callable[["mi.UInt32"], Values]


def _probes(support: Support) -> tuple[np.ndarray, np.ndarray]:
    """wi and wo: at the peak, on rings around it, and far from it; on each side that is lit."""
    tilt = np.array([0, *np.repeat([0.03, 0.1, 0.3], 3)])
    h = spherical.from_angles(np.cos(tilt), np.arange(len(tilt)) * 2 * np.pi * (1 / 3 + 1 / 27))
    wi = spherical.from_angles(np.resize([0.9, 0.6], len(tilt)), np.arange(len(tilt)) * 2.4)
    around = np.arange(4) * np.pi / 2
    wo = np.vstack([2 * (wi * h).sum(axis=1, keepdims=True) * h - wi, spherical.from_angles(np.full(4, 0.4), around)])
    wi = np.vstack([wi, spherical.from_angles(np.full(4, 0.7), around + 0.5)])
    pairs = [(wi, wo)] if support.reflects or not support.transmits else []
    if support.transmits:
        xy = wo[:, :2] / max(support.eta, 1)
        pairs.append((wi, np.column_stack([xy, -np.sqrt(1 - (xy * xy).sum(axis=1))])))
    sides = [side for side, present in ((1, support.front), (-1, support.back)) if present] or [1]
    stacked = np.concatenate([np.stack(pair) * [1, 1, side] for side in sides for pair in pairs], axis=1)
    return stacked[0], stacked[1]


def _over(function: Texels, texels: np.ndarray | int) -> np.ndarray:
    """At these texels, or at so many from the first: [results, texels], in half precision."""
    count, parts = texels if isinstance(texels, int) else len(texels), []
    for first in range(0, count, BAND):
        size = min(BAND, count - first)
        listed = np.arange(first, first + size) if isinstance(texels, int) else texels[first : first + size]
        dr.eval(results := function(mi.UInt32(np.resize(listed, max(size, 2)).astype(np.uint32))))
        parts.append(np.stack([np.resize(x.numpy(), size).astype(np.float16) for x in results]))
    return np.concatenate(parts, axis=1)


def _by_peaks(normals: Sequence[Values], peaks: Values) -> Values:
    """Their mean, weighted by the heights of their lobes: so it follows a flat tile, and not its bevel."""
    weights = [peak + 1e-3 for peak in peaks]
    return [sum(n[axis] * w for n, w in zip(normals, weights, strict=True)) / sum(weights) for axis in (0, 1)]


class _Baker:
    def __init__(self, material: Material, grid: Grid) -> None:
        self.material, self.textures, self.grid = material, Textures(material.surface), grid
        self.wi, self.wo = _probes(material.traits.support)
        self.normals: list[np.ndarray] = []  # of each level: [x and y, texels]

    def mean(self, level: int, index: "mi.UInt32", at: Callable[[Surface], Values], results: int) -> Values:
        """Over each of these texels. All levels share one kernel."""
        grid, most = self.grid, MAX_TAPS if self.material.is_native else int(taps.UNROLLED**0.5)
        width, height, side = (dr.opaque(mi.UInt32, x) for x in (*grid.sizes[level], min(2**level, most)))

        def tap(number: "mi.UInt32") -> Values:
            s = (mi.Float(index % width) + (mi.Float(number % side) + 0.5) / mi.Float(side)) / mi.Float(width)
            t = (mi.Float(index // width) + (mi.Float(number // side) + 0.5) / mi.Float(side)) / mi.Float(height)
            centres = ((dr.floor(x * size) + 0.5) / size for x, size in ((s, grid.width), (t, grid.height)))
            return at(self.material.surface.at(*grid.from_square(*centres)))

        if self.material.is_native:
            sums = taps.total(tap, results, side * side, dr.width(index), is_native=True)
        else:  # a launch for each tap: with all the probes, an unrolled kernel would compile for minutes
            sums = [mi.Float(0)] * results
            for number in range(min(2**level, most) ** 2):
                dr.eval(sums := [x + y for x, y in zip(sums, tap(dr.opaque(mi.UInt32, number)), strict=True)])
        return [x / mi.Float(side * side) for x in sums]

    def probed(self, surface: Surface, normal: Values, count: int) -> Values:
        values: Values = []
        for pair in zip(self.wi[:count], self.wo[:count], strict=True):
            wi, wo = (mi.Vector3f(*w.tolist()) for w in pair)
            if normal:
                g = Geometry(DRJIT, wi, wo, self.material.traits.support.eta, normal)
                s, t, n = (mi.Vector3f(*axis) for axis in g.frame)
                wi, wo = ((s * x + t * y + n * z) * mi.Vector3f(1, 1, g.side) for x, y, z in (g.wi, g.wo))
            values.extend(surface.target(wi, wo, range(1))[0])
        return values

    def of_layers(self, surface: Surface) -> Values:
        normals = [[n.x, n.y] for n in self.textures.normals(surface)]
        return _by_peaks(normals, [sum(self.probed(surface, n, 1)) for n in normals]) if normals[1:] else normals[0]

    def of_children(self, level: int, index: "mi.UInt32", finer: Values) -> Values:
        width, height, *before = (
            dr.opaque(mi.UInt32, x) for x in (*self.grid.sizes[level], *self.grid.sizes[level - 1])
        )
        xs = [(4 * (index % width) + quarter) * before[0] // (4 * width) for quarter in (1, 3)]
        ys = [(4 * (index // width) + quarter) * before[1] // (4 * height) for quarter in (1, 3)]
        children = [[dr.gather(mi.Float, values, y * before[0] + x) for values in finer] for x in xs for y in ys]
        return _by_peaks([child[:2] for child in children], [child[2] for child in children])

    def add_normals(self, level: int, finer: Values) -> Values:
        """`finer` has the x, y and peak of the level below, and the result has this one's."""

        def normal_and_peak(index: "mi.UInt32") -> Values:
            normal = self.of_children(level, index, finer) if level else self.mean(0, index, self.of_layers, 2)
            (peak,) = self.mean(level, index, lambda surface: [sum(self.probed(surface, normal, 1))], 1)
            return [*normal, dr.minimum(peak, float(np.finfo(np.float16).max))]

        found = _over(normal_and_peak, int(np.prod(self.grid.sizes[level])))
        self.normals.append(found[:2])
        return [mi.Float(np.resize(values, max(len(values), 2)).astype(np.float32)) for values in found]

    def descriptor(self, level: int, probes: int, with_textures: bool) -> Texels:
        normals = (
            [mi.Float(np.resize(x, max(len(x), 2)).astype(np.float32)) for x in self.normals[level]]
            if self.normals
            else []
        )

        def describe(index: "mi.UInt32") -> Values:
            normal = [dr.gather(mi.Float, values, index) for values in normals]

            def at(surface: Surface) -> Values:
                return self.probed(surface, normal, probes) + (self.textures.values(surface) if with_textures else [])

            means = self.mean(level, index, at, 3 * probes + self.textures.count * with_textures)
            return [*(dr.log(x + PROBE_FLOOR) for x in means[: 3 * probes]), *means[3 * probes :]]

        return describe

    def channels(self, count: int) -> list[np.ndarray]:
        """Of each level: [count, texels]."""
        rng, areas, probes = np.random.default_rng(0), [w * h for w, h in self.grid.sizes], len(self.wi)
        picks = (rng.integers(0, area, min(STUDIED_TEXELS, 4 * area)) for area in areas)
        studied = [_over(self.descriptor(level, probes, True), x).T.astype(float) for level, x in enumerate(picks)]
        of_textures = None
        if self.material.is_native and self.textures.count and self.textures.has_one_normal:
            # From every level, since a speck that a study of level 0 misses shows in the coarser ones.
            of_textures = Projection.lossless(np.vstack(studied)[:, 3 * probes :], count)
        rows, has_delta = (
            np.vstack(studied[1:] if of_textures and studied[1:] else studied),
            self.material.traits.has_delta,
        )
        described = rows if has_delta else rows[:, : 3 * probes]  # no probe shows a delta lobe
        of_probes = Projection.principal(described, count)
        if of_textures:  # so that a level's latents mean much what the next one's do
            of_probes = of_probes.turned_towards(described, of_textures(rows[:, 3 * probes :]))

        def projected(level: int) -> Texels:
            if of_textures and level == 0:
                projection, describe = of_textures, self.descriptor(0, 0, True)
            else:
                projection, describe = of_probes, self.descriptor(level, probes, has_delta)
            return lambda index: projection.traced(describe(index))

        return [_over(projected(level), area) for level, area in enumerate(areas)]


def bake(material: Material, grid: Grid, channels: int) -> LatentTexture:
    baker, finer = _Baker(material, grid), []  # type: ignore[var-annotated]
    normal = baker.textures.normal
    for level in range(len(grid.sizes) if normal else 0):
        finer = baker.add_normals(level, finer)
    levels = baker.channels(channels - 2 * bool(normal))

    texels, scales, offsets = np.empty((grid.starts[-1], channels), np.uint8), [], []
    for channel in range(channels):
        is_normal = bool(normal) and channel < 2
        rows = [x[channel] for x in baker.normals] if is_normal else [x[channel - channels] for x in levels]
        values = np.nan_to_num(np.concatenate(rows, dtype=np.float32), copy=False, posinf=0, neginf=0)
        low, step = float(values.min()), max(float(np.ptp(values)), 1e-6) / 255
        if is_normal:  # on a grid that has an 8-bit map's own values, and so adds no error
            step = SOURCE_STEP / min(max(int(SOURCE_STEP / step * 254 / 255), 1), 64)
            low = float(np.floor((low + 1) / step) * step - 1)
        texels[:, channel] = np.clip(np.rint((values - low) / step), 0, 255)
        scales.append(step * (1 if is_normal else SPREAD))
        offsets.append(low * (1 if is_normal else SPREAD))
    return LatentTexture(grid, texels, tuple(scales), tuple(offsets), normal)
