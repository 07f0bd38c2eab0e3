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

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.baking.beyond_textures import BeyondTextures
from pipeline.baking.normals import ShadingNormals
from pipeline.baking.projection import Projection
from pipeline.baking.texel_probe import OfTexels, Values, as_variable, evaluated
from pipeline.model.latent_texture import Grid, LatentTexture
from pipeline.references.probing.traits import Probed
from pipeline.references.surface import Surface

STUDIED_TEXELS = 2**13  # of each level, from which the principal components are found
PROBE_FLOOR = 0.03  # It is added before the logarithm is taken.
SPREAD = 0.5  # the standard deviation of a channel, as an input of the network
NORMAL_MAP_STEP = 2 / 255  # between two values of an 8-bit normal map


class Baker(ShadingNormals):
    """It bakes a material into `channels` bytes for each texel of the grid: the normals, and what follows them."""

    def __init__(self, material: Probed, grid: Grid, channels: int) -> None:
        super().__init__(material, grid, channels)
        self.channels = channels
        self.other_count = channels - 2 * self.normal_count

    @property
    def _probed_numbers(self) -> int:
        """How many of a whole descriptor's numbers come from probes."""
        return 3 * len(self.wi) * max(self.normal_count, 1)

    def _descriptor(self, level: int, probes: int) -> OfTexels:
        """Return the function that describes a texel: by the logarithms of its probes, and then its textures."""
        needs_spread = bool(self.normal_count) and not len(self.wi)
        needs_normals = needs_spread or (self.normal_count and probes)
        normals = [as_variable(values) for values in self.normal_levels[level]] if needs_normals else []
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
                probed = [value for one in each_normal for value in self.probed(surface, one, probes)]
                return probed + self.textures.values(surface) + spread(surface)

            means = self.texel_mean(level, index, at, length)
            return [*(dr.log(dr.maximum(mean, 0) + PROBE_FLOOR) for mean in means[:of_probes]), *means[of_probes:]]

        return describe

    def _study(self, probes: int) -> list[np.ndarray]:
        """Return the descriptors [texels, numbers] of some random texels of each level."""
        rng = np.random.default_rng(0)
        studied = []
        for level in range(len(self.grid.sizes)):
            area = len(self.texels_of(level))
            texels = rng.integers(0, area, min(STUDIED_TEXELS, 4 * area))
            studied.append(evaluated(self._descriptor(level, probes), texels).T.astype(float))
        return studied

    def describe(self) -> np.ndarray:
        """Return what each texel is made from, as [all levels' texels, numbers] in half precision."""
        levels = range(len(self.grid.sizes))
        return np.vstack(
            [evaluated(self._descriptor(level, len(self.wi)), self.texels_of(level)).T for level in levels]
        )

    def _projection_of_textures(self, studied: np.ndarray) -> Projection | None:
        """Return what puts the textures themselves into the other channels, if they fit.

        `studied` has descriptors without probes. They are from all levels, since a speck that a study of level 0 misses
        shows in the coarser ones.
        """
        has_all_normals = self.textures.has_one_normal or self.normal_count == len(self.textures.normals(self.surface))
        if not (self.surface.reference.is_builtin and self.textures.count and has_all_normals):
            return None
        return Projection.lossless(studied, self.other_count)

    def holds_textures(self) -> bool:
        """Tell whether `bake` puts the material's own textures into level 0, which then leaves nothing to learn."""
        if not self.textures.count:  # A normal map alone leaves nothing to study.
            return False
        return self._projection_of_textures(np.vstack(self._study(probes=0))) is not None

    def _other_channels(self, is_polished: bool) -> list[np.ndarray]:
        """Return the channels [other_count, texels] of each level."""
        probes = len(self.wi)
        probe_part = np.s_[:, : self._probed_numbers]
        texture_part = np.s_[:, self._probed_numbers :]
        studied = self._study(probes)
        of_textures = self._projection_of_textures(np.vstack(studied)[texture_part])

        rows = np.vstack(studied[1:] if of_textures and len(studied) > 1 else studied)
        of_descriptors: Projection | BeyondTextures
        if of_textures and is_polished:
            of_descriptors = BeyondTextures(rows, self._probed_numbers, of_textures)
        else:
            # A texel is described by its probes. No probe shows a delta lobe, so that takes the textures too.
            described = rows if self.traits.has_delta or not probes else rows[probe_part]
            of_descriptors = Projection.principal(described, self.other_count)
            if of_textures:  # Let the latents of level 0 mean much what those of level 1 do.
                of_descriptors = of_descriptors.turned_towards(described, of_textures(rows[texture_part]))

        def channels_of(level: int) -> np.ndarray:
            if of_textures and level == 0:
                describe = self._descriptor(level, probes=0)
                to_channels = of_textures.traced
            else:
                describe = self._descriptor(level, probes)
                to_channels = of_descriptors.traced

            def project(index: "mi.UInt32") -> Values:
                # Evaluated by itself, this is the study's kernel again, which took seconds to compile.
                descriptor = describe(index)
                dr.eval(descriptor)
                return to_channels(descriptor)

            return evaluated(project, self.texels_of(level))

        return [channels_of(level) for level in range(len(self.grid.sizes))]

    def bake(self, is_polished: bool = False) -> LatentTexture:
        """Return the material's latent texture."""
        normal = self.textures.normal
        normals = self.normal_levels
        other_channels = self._other_channels(is_polished)

        has_spare_channel = self.textures.count + 3 <= self.channels or not other_channels[0][-1].any()
        if self.textures.has_one_normal_map and has_spare_channel:
            normal = "vector"
            normals = self.normals_as_vectors([level[-1] for level in other_channels])
            other_channels = [level[:-1] for level in other_channels]
        return as_texture(self.grid, normals, other_channels, normal, max(self.normal_count, 1))


def _byte_scale(values: np.ndarray, is_normal: bool) -> tuple[float, float]:
    """Return the value of the byte 0, and the step from one byte to the next."""
    low = float(values.min())
    step = max(float(np.ptp(values)), 1e-6) / 255
    if is_normal:  # Choose steps that include an 8-bit map's own values, and so add no error to those.
        subdivisions = int(NORMAL_MAP_STEP / step * 254 / 255)
        step = NORMAL_MAP_STEP / min(max(subdivisions, 1), 64)
        low = float(np.floor((low + 1) / step) * step - 1)
    return low, step


def as_texture(
    grid: Grid, normals: list[np.ndarray], other_channels: list[np.ndarray], normal: str | None, normal_count: int = 1
) -> LatentTexture:
    """Round each level's channels [count, texels] to bytes, over the range that each has in all levels."""
    normal_channels = len(normals[0]) if normal else 0
    channels = normal_channels + len(other_channels[0])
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
    return LatentTexture(grid, texels, tuple(scales), tuple(offsets), normal, normal_count)
