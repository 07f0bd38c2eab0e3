"""Baking a textured material into a latent texture, before training.

Each of the material's shading normals takes two channels. If there are too few for that, the last pair holds the normal
of the sharpest lobe among the rest. The other channels describe the texel's BSDF: it is evaluated at some probe
directions about those normals, averaged over the texel, and reduced to its principal components. At level 0 they are
the material's own textures instead, if there are channels enough. The latents are then interpolated exactly as the
textures are.

A mix of unit normals is not quite the normal of a mix of texels. That shows in a sharp highlight, and where the
material jumps as its normal turns away from wi. So if level 0 has a channel to spare, a normal map's vector is stored
whole, and is then exact too. The coarser levels need that channel, and keep it in the length of their vectors.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.baking.probe_directions import probe_pairs
from pipeline.baking.projection import Projection
from pipeline.frameworks.host import uploaded
from pipeline.frameworks.traced import DRJIT
from pipeline.model.features import Geometry
from pipeline.model.latent_texture import Grid, LatentTexture
from pipeline.references.probing.traits import Probed
from pipeline.references.surface import Surface
from pipeline.references.textured.textures import Textures

MAX_NORMALS = 3
MAX_TAPS = 16  # a side, in one texel's mean
NOISY_ESTIMATES = 64  # of each probe in a texel
TEXELS_PER_LAUNCH = 2**18
STUDIED_TEXELS = 2**13  # of each level, from which the principal components are found
PROBE_FLOOR = 0.03  # It is added before the logarithm is taken.
SPREAD = 0.5  # the standard deviation of a channel, as an input of the network
# The length of a coarse level's vector, and what one standard deviation of the channel in it adds.
VECTOR_LENGTH = 0.8
VECTOR_SPREAD = 0.06
NORMAL_MAP_STEP = 2 / 255  # between two values of an 8-bit normal map

Values = list["mi.Float"]  # several numbers for each lane
OfTexels = Callable[["mi.UInt32"], Values]  # from the indices of texels in one level


def _uploaded(values: np.ndarray) -> "mi.Float":
    """Return the array in Dr.Jit. It gets at least two lanes, since one would be compiled in as a constant."""
    return uploaded(mi.Float, np.resize(values, max(len(values), 2)).astype(np.float32))


def _evaluated(function: OfTexels, texels: np.ndarray | range) -> np.ndarray:
    """Return the function's results at these texels, as [results, texels] in half precision."""
    parts = []
    for first in range(0, len(texels), TEXELS_PER_LAUNCH):
        band = texels[first : first + TEXELS_PER_LAUNCH]
        indices = np.arange(band.start, band.stop) if isinstance(band, range) else band
        results = function(uploaded(mi.UInt32, np.resize(indices, max(len(band), 2)).astype(np.uint32)))
        dr.eval(results)
        parts.append(np.stack([np.resize(result.numpy(), len(band)).astype(np.float16) for result in results]))
    return np.concatenate(parts, axis=1)


def _mean_normal(normals: Sequence[Values], peaks: Values) -> Values:
    """Average normals (x, y), weighted by the heights of their lobes. So it follows a flat tile, and not its bevel."""
    weights = [peak + 1e-3 for peak in peaks]
    sums = [sum(normal[axis] * weight for normal, weight in zip(normals, weights, strict=True)) for axis in (0, 1)]
    return [component / sum(weights) for component in sums]


def normal_count(textures: Textures, channels: int = 4 * (MAX_NORMALS + 1)) -> int:
    """Return how many shading normals a texel of so many channels holds. Most channels are left for other things."""
    if textures.normal != "map":  # The plugin carries only one normal of a bump map over to a mesh.
        return int(bool(textures.normal))
    return min(len(textures.normals(textures.surface)), max(channels // 4 - 1, 1), MAX_NORMALS)


class _Baker:
    """The work on one material. Sizes are opaque to Dr.Jit throughout, so that all levels share their kernels."""

    def __init__(self, material: Probed, grid: Grid, channels: int) -> None:
        self.surface = material.surface
        self.traits = material.traits
        self.textures = Textures(material.surface)
        self.grid = grid
        self.wi, self.wo = probe_pairs(material.traits.support)
        if self.surface.is_noisy and self.textures.textures:  # Its textures describe it better than noisy probes.
            self.wi = self.wi[:0]
            self.wo = self.wo[:0]
        self.normals: list[np.ndarray] = []  # for each level, [each normal's x and y, texels]
        self.normal_count = normal_count(self.textures, channels)

    def _size_of(self, level: int) -> tuple["mi.UInt32", "mi.UInt32"]:
        width, height = self.grid.sizes[level]
        return dr.opaque(mi.UInt32, width), dr.opaque(mi.UInt32, height)

    def _texels_of(self, level: int) -> range:
        width, height = self.grid.sizes[level]
        return range(width * height)

    def _texel_mean(self, level: int, index: "mi.UInt32", at: Callable[[Surface], Values], results: int) -> Values:
        """Return the mean of `at(surface)`, which has `results` numbers, over each of these texels."""
        grid = self.grid
        width, height = self._size_of(level)
        taps_per_side = min(2**level, int(self.surface.most_terms(MAX_TAPS**2) ** 0.5))
        side = dr.opaque(mi.UInt32, taps_per_side)

        def tap(surface: Surface, number: "mi.UInt32") -> Values:
            s = (mi.Float(index % width) + (mi.Float(number % side) + 0.5) / mi.Float(side)) / mi.Float(width)
            t = (mi.Float(index // width) + (mi.Float(number // side) + 0.5) / mi.Float(side)) / mi.Float(height)
            # Move it to the centre of a texel of level 0.
            s = (dr.floor(s * grid.width) + 0.5) / grid.width
            t = (dr.floor(t * grid.height) + 0.5) / grid.height
            return at(surface.at(*grid.from_square(s, t)))

        if self.surface.reference.is_native:
            sums = self.surface.total(tap, results, side * side, dr.width(index))
        else:  # Each tap is a launch. With all the probes in it, an unrolled kernel would compile for minutes.
            sums = [mi.Float(0)] * results
            rounds = max(NOISY_ESTIMATES // taps_per_side**2, 1) if self.surface.is_noisy else 1
            for seed in range(rounds * taps_per_side**2):
                terms = tap(self.surface.replace(seed=seed), dr.opaque(mi.UInt32, seed % taps_per_side**2))
                sums = [total + term / rounds for total, term in zip(sums, terms, strict=True)]
                dr.eval(sums)
        return [total / mi.Float(side * side) for total in sums]

    def _probed(self, surface: Surface, normal: Values, count: int) -> Values:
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

    def _peak(self, surface: Surface, normal: Values) -> "mi.Float":
        """Return the height of the lobe about a normal."""
        return sum(self._probed(surface, normal, 1), mi.Float(0))

    # The normals.

    def _normal_of_lobes(self, which: int, surface: Surface) -> Values:
        normals = [[normal.x, normal.y] for normal in self.textures.normals(surface)]
        is_last = which == self.normal_count - 1
        normals = normals[which:] if is_last else [normals[which]]
        if len(normals) == 1:
            return normals[0]
        return _mean_normal(normals, [self._peak(surface, normal) for normal in normals])

    def _normal_of_children(self, level: int, index: "mi.UInt32", finer: Values) -> Values:
        """Return the mean of the four normals under each texel. `finer` has their level's x, y and peak."""
        width, height = self._size_of(level)
        finer_width, finer_height = self._size_of(level - 1)
        # The children lie a quarter and three quarters of the way across the texel.
        columns = [(4 * (index % width) + quarter) * finer_width // (4 * width) for quarter in (1, 3)]
        rows = [(4 * (index // width) + quarter) * finer_height // (4 * height) for quarter in (1, 3)]

        normals = []
        peaks = []
        for column in columns:
            for row in rows:
                x, y, peak = (dr.gather(mi.Float, values, row * finer_width + column) for values in finer)
                normals.append([x, y])
                peaks.append(peak)
        return _mean_normal(normals, peaks)

    def _bake_normals_of(self, which: int, level: int, finer: Values) -> np.ndarray:
        """Return the level's [x, y and peak, texels], given those of the level before."""

        def normal_and_peak(index: "mi.UInt32") -> Values:
            if level == 0:
                normal = self._texel_mean(0, index, functools.partial(self._normal_of_lobes, which), 2)
            else:
                normal = self._normal_of_children(level, index, finer)
            (peak,) = self._texel_mean(level, index, lambda surface: [self._peak(surface, normal)], 1)
            return [*normal, dr.minimum(peak, float(np.finfo(np.float16).max))]

        return _evaluated(normal_and_peak, self._texels_of(level))

    def _levels_of_normal(self, which: int) -> Iterator[np.ndarray]:
        """Yield one normal's [x and y, texels], from the finest level to the coarsest."""
        finer: Values = []
        for level in range(len(self.grid.sizes)):
            found = self._bake_normals_of(which, level, finer)
            finer = [_uploaded(values) for values in found]
            yield found[:2]

    def bake_normals(self) -> None:
        """Fill `self.normals`."""
        each = [self._levels_of_normal(which) for which in range(self.normal_count)]
        self.normals = [np.vstack(of_level) for of_level in zip(*each, strict=True)]

    def normals_as_vectors(self, channel: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return [x, y and z, texels] of each level.

        Level 0 keeps the lengths that its normal map has. At the others, the length holds that level's `channel`.
        """

        def exact(index: "mi.UInt32") -> Values:
            return self._texel_mean(0, index, lambda surface: list(self.textures.exact_normal(surface)), 3)

        finest = _evaluated(exact, self._texels_of(0))
        levels = [finest / max(np.abs(finest).max(), 1)]
        for normals, values in zip(self.normals[1:], channel[1:], strict=True):
            x, y = normals.astype(np.float32)
            length = np.clip(VECTOR_LENGTH + VECTOR_SPREAD * values, 2 * VECTOR_LENGTH - 1, 1)
            levels.append(length * np.stack([x, y, np.sqrt(np.maximum(1 - x * x - y * y, 0))]))
        return levels

    # The other channels.

    @property
    def _probed_numbers(self) -> int:
        """How many of a whole descriptor's numbers come from probes."""
        return 3 * len(self.wi) * max(self.normal_count, 1)

    def _descriptor(self, level: int, probes: int) -> OfTexels:
        """Return the function that describes a texel: by the logarithms of its probes, and then its textures."""
        normals = [_uploaded(values) for values in self.normals[level]] if self.normals else []
        needs_spread = bool(normals) and not len(self.wi)
        of_probes = 3 * probes * max(self.normal_count, 1)
        length = of_probes + self.textures.count + needs_spread

        def describe(index: "mi.UInt32") -> Values:
            normal = [dr.gather(mi.Float, values, index) for values in normals]

            def spread(surface: Surface) -> Values:
                """Without probes, this says how far the normals in a texel stray from its own."""
                if not needs_spread:
                    return []
                actual = self.textures.normals(surface)[0]
                return [dr.norm(actual.xy - mi.Vector2f(*normal[:2]))]

            def at(surface: Surface) -> Values:
                each_normal = [normal[first : first + 2] for first in range(0, max(len(normal), 1), 2)]
                probed = [value for one in each_normal for value in self._probed(surface, one, probes)]
                return probed + self.textures.values(surface) + spread(surface)

            means = self._texel_mean(level, index, at, length)
            return [*(dr.log(dr.maximum(mean, 0) + PROBE_FLOOR) for mean in means[:of_probes]), *means[of_probes:]]

        return describe

    def _study(self) -> list[np.ndarray]:
        """Return the whole descriptors [texels, numbers] of some random texels of each level."""
        rng = np.random.default_rng(0)
        studied = []
        for level in range(len(self.grid.sizes)):
            area = len(self._texels_of(level))
            texels = rng.integers(0, area, min(STUDIED_TEXELS, 4 * area))
            studied.append(_evaluated(self._descriptor(level, len(self.wi)), texels).T.astype(float))
        return studied

    def describe_all(self) -> np.ndarray:
        """Return the whole descriptors [all levels' texels, numbers]."""
        levels = range(len(self.grid.sizes))
        return np.vstack(
            [_evaluated(self._descriptor(level, len(self.wi)), self._texels_of(level)).T for level in levels]
        )

    def _projection_of_textures(self, studied: list[np.ndarray], count: int) -> Projection | None:
        """Return what puts the textures themselves into `count` channels, if they fit.

        All levels are asked, since a speck that a study of level 0 misses shows in the coarser ones.
        """
        has_all_normals = self.textures.has_one_normal or self.normal_count == len(self.textures.normals(self.surface))
        if not (self.surface.reference.is_native and self.textures.count and has_all_normals):
            return None
        return Projection.lossless(np.vstack(studied)[:, self._probed_numbers :], count)

    def holds_textures(self, count: int) -> bool:
        return self._projection_of_textures(self._study(), count) is not None

    def bake_channels(self, count: int) -> list[np.ndarray]:
        """Return the channels [count, texels] of each level."""
        probes = len(self.wi)
        probe_part = np.s_[:, : self._probed_numbers]
        texture_part = np.s_[:, self._probed_numbers :]
        studied = self._study()
        of_textures = self._projection_of_textures(studied, count)

        # The other levels are described by their probes. No probe shows a delta lobe, so that takes the textures too.
        rows = np.vstack(studied[1:] if of_textures and len(studied) > 1 else studied)
        described = rows if self.traits.has_delta or not probes else rows[probe_part]
        of_probes = Projection.principal(described, count)
        if of_textures:  # Let the latents of level 0 mean much what those of level 1 do.
            of_probes = of_probes.turned_towards(described, of_textures(rows[texture_part]))

        def channels_of(level: int) -> np.ndarray:
            if of_textures and level == 0:
                projection = of_textures
                describe = self._descriptor(0, probes=0)
            else:
                projection = of_probes
                describe = self._descriptor(level, probes)

            def project(index: "mi.UInt32") -> Values:
                # Evaluated by itself, this is the study's kernel again, which took seconds to compile.
                descriptor = describe(index)
                dr.eval(descriptor)
                return projection.traced(descriptor[: len(projection.matrix)])

            return _evaluated(project, self._texels_of(level))

        return [channels_of(level) for level in range(len(self.grid.sizes))]


def _byte_scale(values: np.ndarray, is_normal: bool) -> tuple[float, float]:
    """Return the value of the byte 0, and the step from one byte to the next."""
    low = float(values.min())
    step = max(float(np.ptp(values)), 1e-6) / 255
    if is_normal:  # Choose steps that include an 8-bit map's own values, and so add no error to those.
        subdivisions = int(NORMAL_MAP_STEP / step * 254 / 255)
        step = NORMAL_MAP_STEP / min(max(subdivisions, 1), 64)
        low = float(np.floor((low + 1) / step) * step - 1)
    return low, step


def bake(material: Probed, grid: Grid, channels: int) -> LatentTexture:
    """Return the material's latent texture, with `channels` bytes for each texel of the grid."""
    baker = _Baker(material, grid, channels)
    baker.bake_normals()
    normal = baker.textures.normal
    normals = baker.normals
    other_channels = baker.bake_channels(channels - 2 * baker.normal_count)

    has_spare_channel = baker.textures.count + 3 <= channels or not other_channels[0][-1].any()
    if baker.textures.has_one_normal_map and has_spare_channel:
        normal = "vector"
        normals = baker.normals_as_vectors([level[-1] for level in other_channels])
        other_channels = [level[:-1] for level in other_channels]
    normal_channels = len(normals[0]) if normal else 0

    # Round each channel to bytes, over the range that it has in all levels.
    texels = np.empty((grid.starts[-1], channels), np.uint8)
    scales = []
    offsets = []
    for channel in range(channels):
        is_normal = channel < normal_channels
        if is_normal:
            levels = [level[channel] for level in normals]
        else:
            levels = [level[channel - normal_channels] for level in other_channels]
        values = np.nan_to_num(np.concatenate(levels, dtype=np.float32), copy=False, posinf=0, neginf=0)
        low, step = _byte_scale(values, is_normal)
        texels[:, channel] = np.clip(np.rint((values - low) / step), 0, 255)
        spread = 1 if is_normal else SPREAD
        scales.append(step * spread)
        offsets.append(low * spread)
    return LatentTexture(grid, texels, tuple(scales), tuple(offsets), normal, max(baker.normal_count, 1))


def holds_textures(material: Probed, grid: Grid, channels: int) -> bool:
    """Tell whether `bake` puts the material's own textures into level 0, which then leaves nothing to learn."""
    baker = _Baker(material, grid, channels)
    baker.bake_normals()
    return baker.holds_textures(channels - 2 * baker.normal_count)


def describe(material: Probed, texture: LatentTexture) -> np.ndarray:
    """Return what each texel of a baked texture was made from, as [all levels' texels, numbers] in half precision."""
    baker = _Baker(material, texture.grid, len(texture.scale))
    baker.bake_normals()
    return baker.describe_all()
