"""The shading normals of a textured material, at every level of its latent texture."""

import functools
from collections.abc import Iterator, Sequence

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.baking.texel_probe import TexelProbe, Values, as_variable, evaluated
from pipeline.model.latent_texture import Grid
from pipeline.references.probing.traits import Probed
from pipeline.references.surface import Surface
from pipeline.references.textured.textures import Textures

MAX_NORMALS = 3
# The length of a coarse level's vector, and what one standard deviation of the channel in it adds.
VECTOR_LENGTH = 0.8
VECTOR_SPREAD = 0.06


def _mean_normal(normals: Sequence[Values], peaks: Values) -> Values:
    """Average normals (x, y), weighted by the heights of their lobes. So it follows a flat facet, and not its bevel."""
    weights = [peak + 1e-3 for peak in peaks]
    sums = [sum(normal[axis] * weight for normal, weight in zip(normals, weights, strict=True)) for axis in (0, 1)]
    return [component / sum(weights) for component in sums]


def normal_count(textures: Textures, channels: int = 4 * (MAX_NORMALS + 1)) -> int:
    """Return how many shading normals a texel of so many channels holds. Most channels are left for other things."""
    if textures.normal != "map":  # The plugin carries only one normal of a bump map over to a mesh.
        return int(bool(textures.normal))
    return min(len(textures.normals(textures.surface)), max(channels // 4 - 1, 1), MAX_NORMALS)


class ShadingNormals(TexelProbe):
    """It bakes as many normals as a texel of so many channels holds."""

    def __init__(self, material: Probed, grid: Grid, channels: int) -> None:
        super().__init__(material, grid)
        self.normal_count = normal_count(self.textures, channels)

    @functools.cached_property
    def normal_levels(self) -> list[np.ndarray]:
        """For each level, [each normal's x and y, texels]."""
        each = [self._levels_of_normal(which) for which in range(self.normal_count)]
        return [np.vstack(of_level) for of_level in zip(*each, strict=True)]

    def _peak(self, surface: Surface, normal: Values) -> "mi.Float":
        """Return the height of the lobe about a normal."""
        return sum(self.probed(surface, normal, 1), mi.Float(0))

    def _normal_of_lobes(self, which: int, surface: Surface) -> Values:
        normals = [[normal.x, normal.y] for normal in self.textures.normals(surface)]
        is_last = which == self.normal_count - 1
        normals = normals[which:] if is_last else [normals[which]]
        if len(normals) == 1:
            return normals[0]
        return _mean_normal(normals, [self._peak(surface, normal) for normal in normals])

    def _normal_of_children(self, level: int, index: "mi.UInt32", finer: Values) -> Values:
        """Return the mean of the four normals under each texel. `finer` has their level's x, y and peak."""
        width, height = self.size_of(level)
        finer_width, finer_height = self.size_of(level - 1)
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
                normal = self.texel_mean(0, index, functools.partial(self._normal_of_lobes, which), 2)
            else:
                normal = self._normal_of_children(level, index, finer)
            (peak,) = self.texel_mean(level, index, lambda surface: [self._peak(surface, normal)], 1)
            return [*normal, dr.minimum(peak, float(np.finfo(np.float16).max))]

        return evaluated(normal_and_peak, self.texels_of(level))

    def _levels_of_normal(self, which: int) -> Iterator[np.ndarray]:
        """Yield one normal's [x and y, texels], from the finest level to the coarsest."""
        finer: Values = []
        for level in range(len(self.grid.sizes)):
            found = self._bake_normals_of(which, level, finer)
            finer = [as_variable(values) for values in found]
            yield found[:2]

    def normals_as_vectors(self, channel: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return [x, y and z, texels] of each level.

        Level 0 keeps the lengths that its normal map has. At the others, the length holds that level's `channel`.
        """

        def exact(index: "mi.UInt32") -> Values:
            return self.texel_mean(0, index, lambda surface: list(self.textures.exact_normal(surface)), 3)

        finest = evaluated(exact, self.texels_of(0))
        levels = [finest / max(np.abs(finest).max(), 1)]
        for normals, values in zip(self.normal_levels[1:], channel[1:], strict=True):
            x, y = normals.astype(np.float32)
            length = np.clip(VECTOR_LENGTH + VECTOR_SPREAD * values, 2 * VECTOR_LENGTH - 1, 1)
            levels.append(length * np.stack([x, y, np.sqrt(np.maximum(1 - x * x - y * y, 0))]))
        return levels
