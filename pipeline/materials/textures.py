"""A material's textures, found in the loaded object: how they lie over uv, and what they say at a point."""

import itertools
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError
from pipeline.materials import spherical
from pipeline.materials.surface import Surface, on_host
from pipeline.model.latent_texture import WRAPS, Grid

log = logging.getLogger(__name__)

MAX_TEXELS, MAX_SIDE = 8192**2, 2**14
MAX_TILED_SIDE = 2048  # textures that repeat at different rates are laid out over uv, which may take any number
UNKNOWN_SIDE = 256  # for a pattern that has no texels
IDENTITY = Grid(1, 1).to_uv


def require_size(width: int, height: int, what: str) -> None:
    if width * height > MAX_TEXELS or max(width, height) > MAX_SIDE:
        raise PipelineError(
            f"{what} has {width:,} × {height:,} texels, and the limit is 8,192², with at most {MAX_SIDE:,} a side. "
            "Scale it down."
        )


@dataclass
class _Texture:
    node: Any
    to_uv: tuple[float, ...]
    size: tuple[int, int] | None  # of a bitmap
    tilts: bool

    def varies(self) -> bool:
        return self.size != (1, 1)


class Textures:
    def __init__(self, surface: Surface) -> None:
        self.surface, self.parameters = surface, mi.traverse(surface.bsdf)
        self.parent = {node: parent for node, (parent, _) in self.parameters.hierarchy.items()}
        self.numbers: dict[Any, dict[str, Any]] = {node: {} for node in self.parent}
        for key, (_, _, node, _) in self.parameters.properties.items():
            self.numbers[node][key.rpartition(".")[2]] = key
        self.textures = [self._read(node) for node in self.parent if "to_uv" in self.numbers[node]]
        self.textures = [texture for texture in self.textures if texture.varies()]

    def _read(self, node: Any) -> _Texture:
        to_uv = np.array(self.parameters[self.numbers[node]["to_uv"]].matrix).reshape(3, 3)[:2]
        size = tuple(map(int, node.resolution())) if "data" in self.numbers[node] else None
        return _Texture(node, tuple(to_uv.ravel().tolist()), size, self._tilts(self.parent[node]))  # type: ignore[arg-type]

    @staticmethod
    def _tilts(node: Any) -> bool:
        return node is not None and node.class_name() in ("NormalMap", "BumpMap")

    @property
    def normal(self) -> str | None:
        kinds = {node.class_name() for node in self.parent if self._tilts(node)}
        return None if not kinds else "bump" if kinds == {"BumpMap"} else "map"

    def _slope(self, node: Any, si: "mi.SurfaceInteraction3f") -> "mi.Vector2f":
        texture = next(x for x, parent in self.parent.items() if parent is node and isinstance(x, mi.Texture))
        if node.class_name() == "BumpMap":
            return -self.parameters[self.numbers[node]["scale"]] * mi.Vector2f(texture.eval_1_grad(si))
        normal = 2 * mi.Vector3f(texture.eval_3(si)) - 1
        return normal.xy / dr.maximum(normal.z, 1e-2)

    @cached_property
    def _chains(self) -> list[list[Any]]:
        """For each layer, the normal and bump maps around it; without repeats."""
        chains = {}
        bsdfs = [node for node in self.parent if isinstance(node, mi.BSDF)]
        for node in (node for node in bsdfs if not any(self.parent[other] is node for other in bsdfs)):
            above = []
            while (node := self.parent[node]) is not None:
                above += [node] if self._tilts(node) else []
            chains[tuple(map(id, above))] = above
        return list(chains.values())

    @property
    def has_one_normal(self) -> bool:
        return len(self._chains) == 1

    @property
    def count(self) -> int:
        """Of `values`."""
        return 3 * sum(not texture.tilts for texture in self.textures)

    def normals(self, surface: Surface) -> list["mi.Vector3f"]:
        """The shading normal of each layer."""
        si = surface.interaction(mi.Vector3f(0, 0, 1))
        slopes = (sum((self._slope(node, si) for node in chain), mi.Vector2f(0)) for chain in self._chains)
        return [dr.normalize(mi.Vector3f(slope.x, slope.y, 1)) for slope in slopes]

    def values(self, surface: Surface) -> list["mi.Float"]:
        """Of all textures but the normals', three for each."""
        si = surface.interaction(mi.Vector3f(0, 0, 1))
        return [x for texture in self.textures if not texture.tilts for x in texture.node.eval(si)]

    def _is_the_same(self, here: np.ndarray, there: np.ndarray, grid: Grid) -> bool:
        """Whether the material is, at two lists of points of the grid's square."""
        wi, wo = (spherical.from_angles(np.full(len(here), 0.9), np.array(phi)) for phi in (1.0, 4.0))

        def value(wi: "mi.Vector3f", wo: "mi.Vector3f", point: "mi.Point2f") -> "mi.Color3f":
            return self.surface.at(*grid.from_square(point.x, point.y)).target(wi, wo)[0]

        a, b = (on_host(value, wi, wo, points) for points in (here, there))
        return bool(np.isclose(a, b, rtol=0.02, atol=1e-4).all(axis=1).mean() > 0.98)

    def _wrap(self, grid: Grid) -> str | None:
        """Mitsuba does not tell a texture's wrap mode, so it is measured."""
        outside = np.random.default_rng(0).uniform(-1, 2, (1024, 2))
        inside = (outside % 1, 1 - np.abs(outside % 2 - 1), np.clip(outside, 0, 1))
        return next((wrap for wrap, x in zip(WRAPS, inside, strict=True) if self._is_the_same(outside, x, grid)), None)

    def _size(self, to_uv: tuple[float, ...], is_native: bool) -> list[int]:
        """That holds the finest texture's texels, in the square of `to_uv`."""
        size = np.full(2, 1.0 if is_native and self.textures else UNKNOWN_SIDE)
        for texture in self.textures:
            stretch = np.abs(np.reshape(texture.to_uv, (2, 3))[:, :2]) if texture.to_uv != to_uv else np.eye(2)
            # A bump's slope jumps at the centres of its texels.
            is_bump = texture.tilts and self.parent[texture.node].class_name() == "BumpMap"
            own = np.array(texture.size or (UNKNOWN_SIDE // 8,) * 2)
            needed = (own[:, None] * stretch).max(axis=0) * (2 if is_bump else 1)
            size = np.maximum(size, np.minimum(needed, np.maximum(MAX_TILED_SIDE, own)))
            size = size if texture.size else np.maximum(size, UNKNOWN_SIDE)
        return [math.ceil(side - 1e-3) for side in size]

    def grid(self, is_native: bool, resolution: int | None) -> Grid:
        """In the textures' own square if they share one, so that a tile is stored once; otherwise over uv."""
        for texture in self.textures:
            require_size(*(texture.size or (1, 1)), "A texture")
        placements = dict.fromkeys(
            x.to_uv for x in self.textures if abs(np.linalg.det(np.reshape(x.to_uv, (2, 3))[:, :2])) > 0
        )
        by_area = sorted(placements, key=lambda m: -abs(m[0] * m[4] - m[1] * m[3]))
        tried = ((to_uv, self._wrap(Grid(1, 1, to_uv))) for to_uv in itertools.chain(by_area[-1:], [IDENTITY]))
        to_uv, wrap = next(((to_uv, wrap) for to_uv, wrap in tried if wrap), (IDENTITY, None))
        if wrap is None:
            log.warning("The material does not repeat with uv. The fit holds for uv from 0 to 1, and then repeats.")

        width, height = self._size(to_uv, is_native)
        if resolution:
            width, height = (max(round(side * resolution / max(width, height)), 1) for side in (width, height))
        require_size(width, height, "The latent texture")
        grid, rng = Grid(width, height, to_uv), np.random.default_rng(1)
        texels = rng.integers(0, (width, height), (2048, 2))
        here, there = (texels + rng.uniform(0.05, 0.95, (2, *texels.shape))) / (width, height)
        is_nearest = self._is_the_same(here, there, grid) and self._has_steps(grid, texels)
        return Grid(width, height, to_uv, wrap or "repeat", is_nearest)

    def _has_steps(self, grid: Grid, texels: np.ndarray) -> bool:
        """Whether every texture is exactly constant within a texel: a smooth one is too, to the eye."""

        def values(point: "mi.Point2f") -> tuple["mi.Float", ...]:
            surface = self.surface.at(*grid.from_square(point.x, point.y))
            return (point.x * 0, *self.values(surface), *(normal.x for normal in self.normals(surface)))

        a, b = (on_host(values, (texels + shift) / (grid.width, grid.height)) for shift in (0.1, 0.9))
        return bool(self.textures) and np.allclose(a, b, atol=1e-5)

    @contextmanager
    def averaged(self, level: int) -> Iterator[None]:
        """Ordinary MIP mapping, for comparison: for the while, each bitmap is its mean over blocks of that level."""
        bitmaps = [texture for texture in self.textures if texture.size]
        finest = max((max(texture.size or ()) for texture in bitmaps), default=1)
        originals = {
            self.numbers[x.node]["data"]: mi.TensorXf(self.parameters[self.numbers[x.node]["data"]]) for x in bitmaps
        }
        try:
            for key, original in originals.items():
                texels, block = np.asarray(original), 2**level * max(original.shape[:2]) / finest
                for axis in (0, 1):
                    count = max(min(int(texels.shape[axis] / block), texels.shape[axis]), 1)
                    edges = np.arange(count + 1) * texels.shape[axis] // count
                    widths = np.expand_dims(np.diff(edges), (1 - axis, 2)).astype(np.float32)
                    texels = (np.add.reduceat(texels, edges[:-1], axis) / widths).repeat(2 if count == 1 else 1, axis)
                self.parameters[key] = mi.TensorXf(texels)
            self.parameters.update()
            yield
        finally:
            self.parameters.update(originals)
