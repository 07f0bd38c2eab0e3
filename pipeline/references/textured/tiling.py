"""How a textured material repeats over uv, and so how the latent texture is laid out.

Mitsuba does not tell a texture's wrap mode, so it is measured: the material is compared with itself at points that a
wrap mode says are the same.
"""

import logging
from typing import TYPE_CHECKING

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.errors import Unfittable
from pipeline.frameworks.host import on_host
from pipeline.model.latent_texture import WRAPS, Grid

if TYPE_CHECKING:
    from pipeline.references.textured.textures import Textures

log = logging.getLogger(__name__)

IDENTITY = Grid(1, 1).to_uv
POINTS = 4096  # at which two places are compared
TELLING_TEXELS = 64  # of each bitmap: those that stand out most, so that a small mark is not missed
MAX_PERIOD = 16  # in tiles of the largest texture
MAX_TEXELS = 8192**2
MAX_SIDE = 2**14
UNKNOWN_SIDE = 256  # for a pattern that has no texels
STRAY_FRACTION = 0.002  # of the points: rounding puts a few on the wrong side of a sharp edge

Placement = tuple[float, ...]  # two rows of an affine map, from uv to a texture's own unit square


def is_within_limit(width: float, height: float) -> bool:
    return width * height <= MAX_TEXELS and max(width, height) <= MAX_SIDE


def _linear_part(to_uv: Placement) -> np.ndarray:
    return np.reshape(to_uv, (2, 3))[:, :2]


def _wrapped(points: np.ndarray, wrap: str) -> np.ndarray:
    if wrap == "repeat":
        return points % 1
    if wrap == "mirror":
        return 1 - np.abs(points % 2 - 1)
    return np.clip(points, 0, 1)


class Tiling:
    """Finds the smallest piece of uv from which a wrap mode gives the whole material."""

    def __init__(self, textures: "Textures") -> None:
        self.textures = textures
        self.is_builtin = textures.surface.reference.is_builtin
        self.rng = np.random.default_rng(0)
        self.telling_uv = textures.telling_points(TELLING_TEXELS)

    def _appearance(self, uv: np.ndarray) -> np.ndarray:
        """Return numbers [N, K] that differ wherever the material does, at the points uv [N, 2]."""
        rng = np.random.default_rng(1)
        wi = spherical.uniform_sphere(rng, len(uv))
        wi[len(uv) // 4 :, 2] = np.abs(wi[len(uv) // 4 :, 2])  # most materials have only a front

        def describe(uv: "mi.Point2f", wi: "mi.Vector3f", numbers: "mi.Vector3f") -> tuple["mi.Float", ...]:
            surface = self.textures.surface.at(uv.x, uv.y)
            found = [0 * uv.x, *self.textures.values(surface)]
            for normal in self.textures.normals(surface):
                found += [normal.x, normal.y]
            if not self.is_builtin:  # the user's code may vary in ways that no texture shows
                drawn = surface.drawn(wi, numbers.z, mi.Point2f(numbers.xy))
                found += list(dr.select(drawn.is_valid, drawn.weight, 0))
            return tuple(found)

        return np.column_stack(on_host(describe, uv, wi, rng.random((len(uv), 3))))

    def _agrees(self, to_uv: Placement, here: np.ndarray, there: np.ndarray) -> bool:
        """Tell whether the material is the same at two lists of points [N, 2] of a placement's square."""
        grid = Grid(1, 1, to_uv)
        first, second = (self._appearance(np.transpose(grid.from_square(*points.T))) for points in (here, there))
        differs = ~np.isclose(first, second, rtol=0.02, atol=5e-3).all(axis=1)
        return bool(differs.mean() <= STRAY_FRACTION)

    def _points_around(self, to_uv: Placement) -> np.ndarray:
        """Return points [POINTS, 2] in and around the square. Half are copies of the telling texels."""
        points = self.rng.uniform(-1, 2, (POINTS, 2))
        if len(self.telling_uv):
            telling = np.transpose(Grid(1, 1, to_uv).to_square(*self.telling_uv.T))
            copies = self.rng.choice(telling, POINTS // 2)
            is_mirrored = self.rng.random(copies.shape) < 0.5
            points[::2] = np.where(is_mirrored, -copies, copies) + self.rng.integers(-1, 3, copies.shape)
        return points

    def _wrap_of(self, to_uv: Placement) -> str | None:
        points = self._points_around(to_uv)
        return next((wrap for wrap in WRAPS if self._agrees(to_uv, points, _wrapped(points, wrap))), None)

    def _common_period(self, to_uv: Placement) -> Placement | None:
        """Return the placement of the smallest block of tiles after which all textures repeat together."""
        points = self._points_around(to_uv)
        periods = []
        for axis in np.eye(2):
            counts = range(1, MAX_PERIOD + 1)
            period = next((count for count in counts if self._agrees(to_uv, points, points + count * axis)), None)
            if period is None:
                return None
            periods.append([period])
        block = tuple((np.reshape(to_uv, (2, 3)) / periods).ravel().tolist())
        return block if is_within_limit(*self._needed_size(block)) else None

    def _placement(self) -> tuple[Placement, str | None]:
        """Return where the latent texture lies, and its wrap mode, which is None if the material does not repeat."""
        areas = {texture.to_uv: abs(np.linalg.det(_linear_part(texture.to_uv))) for texture in self.textures.textures}
        by_tile_size = sorted((to_uv for to_uv in areas if areas[to_uv] > 0), key=lambda to_uv: -areas[to_uv])
        largest_tile = by_tile_size[-1] if by_tile_size else IDENTITY
        for to_uv in dict.fromkeys([largest_tile, IDENTITY]):
            if wrap := self._wrap_of(to_uv):
                return to_uv, wrap
        if block := self._common_period(largest_tile):
            return block, "repeat"
        return IDENTITY, None

    def _needed_size(self, to_uv: Placement, of_bumps: int = 2) -> np.ndarray:
        """Return the width and height that hold the finest texture's texels, in a placement's square.

        A bump's slope jumps at the centres of its texels, so each of those gets `of_bumps` a side.
        """
        textures = self.textures.textures
        size = np.full(2, 1.0 if self.is_builtin and textures else UNKNOWN_SIDE)
        for texture in textures:
            tiles = np.abs(_linear_part(texture.to_uv) @ np.linalg.inv(_linear_part(to_uv)))
            texels = np.array(texture.size or (UNKNOWN_SIDE // 8,) * 2)
            needed = (texels[:, None] * tiles).max(axis=0)
            if self.textures.is_height_map(texture):
                needed *= of_bumps
            size = np.maximum(size, needed if texture.size else np.maximum(needed, UNKNOWN_SIDE))
        return np.ceil(size - 1e-3)

    def _size(self, to_uv: Placement, resolution: int | None) -> tuple[int, int]:
        needed = self._needed_size(to_uv)
        fewest = self._needed_size(to_uv, of_bumps=1)
        width, height = map(int, needed if is_within_limit(*needed) else fewest)
        if resolution:
            scale = resolution / max(width, height)
            return max(round(width * scale), 1), max(round(height * scale), 1)
        if not is_within_limit(width, height):
            raise Unfittable(
                f"The textures repeat at such different rates that they need {width:,} × {height:,} texels, and the "
                "limit is 8,192². Give them one tiling, or set texture.resolution=4096 to blur the finest.",
                "needs too many texels",
            )
        if not self.is_builtin:
            log.warning(
                f"The material's Python code does not say how fine its pattern is, so {width} × {height} texels is a "
                "guess. Finer detail is lost: set texture.resolution to the pattern's own."
            )
        elif (needed > (width, height)).any():
            log.warning("The bump map is so large that its slopes are taken only once in each of its texels.")
        return width, height

    def _is_nearest(self, grid: Grid) -> bool:
        """Tell whether every texture is exactly constant within a texel."""
        size = (grid.width, grid.height)
        texels = np.random.default_rng(1).integers(0, size, (POINTS, 2))
        # Two corners are not enough: where texels alternate, they are alike although the centre differs.
        places = (np.transpose(grid.from_square(*((texels + shift) / size).T)) for shift in (0.5, 0.1, 0.9))
        centre, *corners = map(self._appearance, places)
        return bool(self.textures.textures) and all(np.allclose(corner, centre, atol=1e-5) for corner in corners)

    def grid(self, resolution: int | None) -> Grid:
        """Return the latent texture's grid. `resolution` is the number of texels along its longer side."""
        to_uv, wrap = self._placement()
        if wrap is None:
            log.warning("The material does not repeat with uv. The fit holds for uv from 0 to 1, and then repeats.")
        width, height = self._size(to_uv, resolution)
        return Grid(width, height, to_uv, wrap or "repeat", self._is_nearest(Grid(width, height, to_uv)))
