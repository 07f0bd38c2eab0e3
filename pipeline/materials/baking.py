"""A textured material as a latent texture.

Two channels are the normal of the texel's sharpest lobe. The others are the principal components of its BSDF, probed
about that normal and averaged over the texel. At level 0 they are the material's own textures, where those fit: latents
are then interpolated exactly as the textures are.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.backends.traced import DRJIT
from pipeline.materials import spherical
from pipeline.materials.material import Material
from pipeline.materials.textures import Textures
from pipeline.model.encoding import Support
from pipeline.model.features import Geometry
from pipeline.model.latents import Grid, LatentTexture

X = lambda k, d: float(os.environ.get(k, d))
MAX_TAPS = 16  # a side, in one texel's mean
BAND = 2**18  # texels in one launch
STUDIED_TEXELS = 2**13  # of each level, for the principal components
PROBE_FLOOR = X("PF", 0.03)
SOURCE_STEP = 2 / 255  # of an 8-bit normal map

Texels = Callable[["mi.UInt32"], list["mi.Float"]]


def _probes(support: Support) -> tuple[np.ndarray, np.ndarray]:
    """wi and wo: at the peak, on rings around it, and far from it; on each side that is lit."""
    tilt = np.array([0, *np.repeat([0.03, 0.1, 0.3], 3)])
    h = spherical.from_angles(np.cos(tilt), np.arange(len(tilt)) * 2 * np.pi * (1 / 3 + 1 / 27))
    wi = spherical.from_angles(np.resize([0.9, 0.6], len(tilt)), np.arange(len(tilt)) * 2.4)
    around = np.arange(4) * np.pi / 2
    wo = np.vstack([2 * (wi * h).sum(axis=1, keepdims=True) * h - wi, spherical.from_angles(np.full(4, 0.4), around)])
    wi = np.vstack([wi, spherical.from_angles(np.full(4, 0.7), around + 0.5)])
    pairs = [(wi, wo)] if support.reflects else []
    if support.transmits:
        xy = wo[:, :2] / max(support.eta, 1)
        pairs.append((wi, np.column_stack([xy, -np.sqrt(1 - (xy * xy).sum(axis=1))])))
    sides = [side for side, present in ((1, support.front), (-1, support.back)) if present]
    stacked = np.concatenate([np.stack(pair) * [1, 1, side] for side in sides for pair in pairs], axis=1)
    return stacked[0], stacked[1]


@dataclass
class _Projection:
    matrix: np.ndarray  # [descriptor, channels]
    shift: np.ndarray

    @classmethod
    def principal(cls, rows: np.ndarray, count: int) -> "_Projection":
        """Onto the `count` largest components, each of variance 1. Those that the rows lack are zero."""
        mean = rows.mean(axis=0)
        variances, axes = (x[..., ::-1][..., :count] for x in np.linalg.eigh(np.atleast_2d(np.cov(rows.T))))
        axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
        is_real = variances > max(1e-7 * variances[0], 1e-10)
        matrix = np.pad(axes * is_real / np.sqrt(np.abs(variances) + 1e-30), ((0, 0), (0, count - len(variances))))
        return cls(matrix, -mean @ matrix)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.matrix + self.shift

    def turned_towards(self, rows: np.ndarray, goal: np.ndarray) -> "_Projection":
        """Rotated so that it is as near to `goal` as may be (orthogonal Procrustes)."""
        left, _, right = np.linalg.svd(self(rows).T @ (goal - goal.mean(axis=0)))
        return _Projection(self.matrix @ left @ right, self.shift @ left @ right + goal.mean(axis=0))

    def traced(self, descriptor: list["mi.Float"]) -> list["mi.Float"]:
        return [
            dr.dot(mi.ArrayXf(*descriptor), mi.ArrayXf(*x.tolist())) + float(b)
            for x, b in zip(self.matrix.T, self.shift, strict=True)
        ]


class _Baker:
    def __init__(self, material: Material, textures: Textures, grid: Grid) -> None:
        self.material, self.textures, self.grid = material, textures, grid
        self.support = material.traits.support
        self.wi, self.wo = _probes(self.support)
        self.normals: list[np.ndarray] = []  # of each level: [x and y, texels]

    def over(self, function: Texels, indices: np.ndarray | int) -> np.ndarray:
        """[results, texels], in half precision."""
        count, parts = indices if isinstance(indices, int) else len(indices), []
        for first in range(0, count, BAND):
            size = min(BAND, count - first)
            index = (
                dr.arange(mi.UInt32, size) + dr.opaque(mi.UInt32, first)
                if isinstance(indices, int)
                else mi.UInt32(indices[first : first + size])
            )
            dr.eval(results := function(index))
            parts.append(np.stack([np.broadcast_to(x.numpy(), size).astype(np.float16) for x in results]))
        return np.concatenate(parts, axis=1)

    def mean(self, level: int, index: "mi.UInt32", at: Callable[..., list["mi.Float"]], count: int) -> list["mi.Float"]:
        """Of the `count` results of `at(surface)`, over texels of a level. All levels share one kernel."""
        grid, side = self.grid, min(2**level, MAX_TAPS if self.material.is_native else 4)
        width, height, taps = (dr.opaque(mi.UInt32, x) for x in (*grid.sizes[level], side))

        def tap(number: "mi.UInt32") -> list["mi.Float"]:
            s = (mi.Float(index % width) + (mi.Float(number % taps) + 0.5) / mi.Float(taps)) / mi.Float(width)
            t = (mi.Float(index // width) + (mi.Float(number // taps) + 0.5) / mi.Float(taps)) / mi.Float(height)
            centres = ((dr.floor(x * size) + 0.5) / size for x, size in ((s, grid.width), (t, grid.height)))
            return at(self.material.surface.at(*grid.from_square(*centres)))

        def add(number: "mi.UInt32", totals: list["mi.Float"]) -> tuple["mi.UInt32", list["mi.Float"]]:
            return number + 1, [total + value for total, value in zip(totals, tap(number), strict=True)]

        state = (dr.zeros(mi.UInt32, dr.width(index)), [dr.zeros(mi.Float, dr.width(index)) for _ in range(count)])
        if self.material.is_native:
            state = dr.while_loop(state, lambda number, _: number < taps * taps, add)
        else:  # a user's code may do what a symbolic loop forbids
            for _ in range(side * side):
                dr.eval(state := add(*state))
        return [total / mi.Float(taps * taps) for total in state[1]]

    def probed(self, surface: "object", normal: list["mi.Float"], probes: range) -> list["mi.Float"]:
        values = []
        for probe in probes:
            wi, wo = (mi.Vector3f(*w[probe].tolist()) for w in (self.wi, self.wo))
            if normal:
                g = Geometry(DRJIT, wi, wo, self.support.eta, normal)
                s, t, n = (mi.Vector3f(*axis) for axis in g.frame)
                wi, wo = ((s * x + t * y + n * z) * mi.Vector3f(1, 1, g.side) for x, y, z in (g.wi, g.wo))
            values.extend(surface.target(wi, wo, range(1))[0])
        return values

    def normal_at(self, level: int) -> Texels:
        if not self.normals:
            return lambda index: []
        x, y = (mi.Float(values.astype(np.float32)) for values in self.normals[level])
        return lambda index: [dr.gather(mi.Float, x, index), dr.gather(mi.Float, y, index)]

    def find_normals(self) -> None:
        """Each is a mean of its layers' or its four children's, weighted by their peaks: so it seeks the mode."""

        def peak(surface: "object", normal: list["mi.Float"]) -> "mi.Float":
            return sum(self.probed(surface, normal, range(1)))

        def weighted(normals: list[list["mi.Float"]], peaks: list["mi.Float"]) -> list["mi.Float"]:
            weights = [(peak + 1e-3) ** X("PW", 2) for peak in peaks]
            return [sum(n[i] * w for n, w in zip(normals, weights, strict=True)) / sum(weights) for i in (0, 1)]

        def of_layers(surface: "object") -> list["mi.Float"]:
            normals = [[n.x, n.y] for n in self.textures.normals(surface.interaction(mi.Vector3f(0, 0, 1)))]
            return weighted(normals, [peak(surface, n) for n in normals]) if len(normals) > 1 else normals[0]

        finer = None
        for level, (width, height) in enumerate(self.grid.sizes):

            def normal_and_peak(index: "mi.UInt32") -> list["mi.Float"]:
                if finer is None:
                    normal = self.mean(0, index, of_layers, 2)
                else:
                    w, h, before_w, before_h = (
                        dr.opaque(mi.UInt32, x) for x in (width, height, *self.grid.sizes[level - 1])
                    )
                    xs = [(4 * (index % w) + i) * before_w // (4 * w) for i in (1, 3)]
                    ys = [(4 * (index // w) + i) * before_h // (4 * h) for i in (1, 3)]
                    children = [[dr.gather(mi.Float, x, j * before_w + i) for x in finer] for i in xs for j in ys]
                    normal = weighted([child[:2] for child in children], [child[2] for child in children])
                return [*normal, dr.minimum(self.mean(level, index, lambda at: [peak(at, normal)], 1)[0], 6e4)]

            found = self.over(normal_and_peak, width * height)
            finer = [mi.Float(values.astype(np.float32)) for values in found]
            self.normals.append(found[:2])

    def descriptor(self, level: int, with_probes: bool, with_textures: bool) -> Texels:
        normal_at, probes = self.normal_at(level), range(len(self.wi) * with_probes)

        def describe(index: "mi.UInt32") -> list["mi.Float"]:
            normal = normal_at(index)

            def at(surface: "object") -> list["mi.Float"]:
                values = self.textures.values(surface.interaction(mi.Vector3f(0, 0, 1))) if with_textures else []
                return [*self.probed(surface, normal, probes), *values]

            means = self.mean(level, index, at, 3 * len(probes) + self.textures.count * with_textures)
            return [*(dr.log(x + PROBE_FLOOR) for x in means[: 3 * len(probes)]), *means[3 * len(probes) :]]

        return describe

    def channels(self, count: int) -> list[np.ndarray]:
        """Of each level: [count, texels]."""
        rng, areas, probes = np.random.default_rng(0), [w * h for w, h in self.grid.sizes], 3 * len(self.wi)
        studied = [
            self.over(
                self.descriptor(level, True, True), rng.integers(0, area, min(STUDIED_TEXELS, 4 * area), np.uint32)
            ).T.astype(float)
            for level, area in enumerate(areas)
        ]
        of_textures = None
        if self.material.is_native and self.textures.count and self.textures.has_one_normal:
            of_textures = _Projection.principal(studied[0][:, probes:], count + 1)
            fits = not of_textures.matrix[:, -1].any()
            of_textures = _Projection(of_textures.matrix[:, :-1], of_textures.shift[:-1]) if fits else None
        rows = np.vstack(studied[1:] if of_textures and len(areas) > 1 else studied)
        of_probes = _Projection.principal(rows[:, :probes], count)
        if of_textures:
            of_probes = of_probes.turned_towards(rows[:, :probes], of_textures(rows[:, probes:]))

        def projected(level: int) -> Texels:
            projection = of_textures if of_textures and level == 0 else of_probes
            describe = self.descriptor(level, projection is of_probes, projection is not of_probes)
            return lambda index: projection.traced(describe(index))

        return [self.over(projected(level), area) for level, area in enumerate(areas)]


def bake(material: Material, grid: Grid, channels: int) -> LatentTexture:
    textures = Textures(material.surface)
    baker = _Baker(material, textures, grid)
    if textures.normal:
        baker.find_normals()
    levels = baker.channels(channels - 2 * bool(textures.normal))

    texels, scales, offsets = np.empty((grid.starts[-1], channels), np.uint8), [], []
    for channel in range(channels):
        is_normal = bool(textures.normal) and channel < 2
        rows = (x[channel] for x in baker.normals) if is_normal else (x[channel - channels] for x in levels)
        values = np.nan_to_num(np.concatenate(list(rows), dtype=np.float32), posinf=0, neginf=0)
        low, step = float(values.min()), max(float(np.ptp(values)), 1e-6) / 255
        if is_normal and step < SOURCE_STEP:  # on a grid that has an 8-bit map's own values, and so adds no error
            step = SOURCE_STEP / min(max(int(SOURCE_STEP / step * 254 / 255), 1), 64)
            low = float(np.floor((low + 1) / step) * step - 1)
        texels[:, channel] = np.clip(np.rint((values - low) / step), 0, 255)
        gain = 1.0 if is_normal else X("LG", 0.5)
        scales.append(step * gain)
        offsets.append(low * gain)
    return LatentTexture(grid, texels, tuple(scales), tuple(offsets), textures.normal)
