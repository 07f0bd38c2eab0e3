"""A material's textures, found in the loaded object: how they lie over uv, and what they say at a point."""

import dataclasses
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError
from pipeline.model.latent_texture import Grid
from pipeline.references.bitmaps import linear_texels, stored_like
from pipeline.references.surface import Surface, on_host
from pipeline.references.tiling import Tiling

log = logging.getLogger(__name__)

MAX_TEXELS, MAX_SIDE = 8192**2, 2**14
# A bump map that is steeper than this on a unit square was made for a larger surface, where it has the usual slope.
STEEPEST_SLOPE = 1.5
USUAL_SLOPE = 0.5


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
            scale = self.parameters[self.numbers[node]["scale"]] / self.surface.uv_size
            return -scale * mi.Vector2f(texture.eval_1_grad(si))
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

    def is_height_map(self, texture: _Texture) -> bool:
        return texture.tilts and self.parent[texture.node].class_name() == "BumpMap"

    def telling_points(self, count: int) -> np.ndarray:
        """Return the uv [N, 2] of up to `count` texels of each bitmap: those that differ most from its corner."""
        points = [np.zeros((0, 2))]
        for texture in self.textures:
            if not texture.size or not np.linalg.det(np.reshape(texture.to_uv, (2, 3))[:, :2]):
                continue
            texels = np.asarray(self.parameters[self.numbers[texture.node]["data"]])
            corner = texels[0, 0].astype(np.float32)
            found = []
            contrasts = []
            for rows in np.array_split(np.arange(len(texels)), min(count, len(texels))):
                band = texels[rows[0] : rows[-1] + 1]
                contrast = np.abs(band - corner)
                row, column, _ = np.unravel_index(contrast.argmax(), band.shape)
                found.append((column, rows[0] + row))
                contrasts.append(contrast.max())
            telling = np.array(found)[np.array(contrasts) >= max(contrasts) / 2]
            square = (telling + 0.3) / texture.size  # not the centre, where a bump's slope jumps
            points.append(np.transpose(Grid(1, 1, texture.to_uv).from_square(*square.T)))
        return np.vstack(points)

    def _uv_size(self, asked: float | None) -> float:
        """Return the length of one unit of uv on the surface that is fitted. A bump map's slopes depend on it."""
        if not any(map(self.is_height_map, self.textures)):
            return 1.0
        if self.normal != "bump":
            log.warning(
                "The material has both normal maps and bump maps, so its bumps cannot follow the size of a surface. "
                f"The fit holds where a unit of uv is {asked or 1:g} long: set texture.uv_size to your mesh's."
            )
            return asked or 1.0
        if asked:
            return asked

        def steepness(uv: "mi.Point2f") -> "mi.Float":
            normals = self.normals(self.surface.at(uv.x, uv.y))
            return sum(dr.norm(normal.xy) / normal.z for normal in normals) * self.surface.uv_size

        uv = np.vstack([np.random.default_rng(0).random((4096, 2)), self.telling_points(64)])
        steepest = float(np.quantile(on_host(steepness, uv), 0.99))
        if steepest <= STEEPEST_SLOPE:
            return 1.0
        size = float(f"{steepest / USUAL_SLOPE:.2g}")
        log.info(
            f"Its bumps are too steep for a unit square, so it is fitted where a unit of uv is {size:g} long. "
            "The plugin follows any mesh; set texture.uv_size to choose another."
        )
        return size

    def grid(self, is_native: bool, resolution: int | None, uv_size: float | None = None) -> Grid:
        """In the textures' own square if they share one, so that a tile is stored once; otherwise over uv."""
        for texture in self.textures:
            require_size(*(texture.size or (1, 1)), "A texture")
        grid = Tiling(self, is_native).grid(resolution)
        require_size(grid.width, grid.height, "The latent texture")
        return dataclasses.replace(grid, uv_size=self._uv_size(uv_size))

    @contextmanager
    def averaged(self, level: int) -> Iterator[None]:
        """Ordinary MIP mapping, for comparison: for the while, each bitmap is its mean over blocks of that level."""
        bitmaps = [texture for texture in self.textures if texture.size]
        finest = max((max(texture.size or ()) for texture in bitmaps), default=1)
        keys = [self.numbers[texture.node]["data"] for texture in bitmaps]
        originals = {key: type(self.parameters[key])(self.parameters[key]) for key in keys}
        means = {}
        for key in keys:
            texels = linear_texels(self.parameters, key)  # as a GPU averages them, and not in sRGB
            block = 2**level * max(texels.shape[:2]) / finest
            for axis in (0, 1):
                count = max(min(int(texels.shape[axis] / block), texels.shape[axis]), 1)
                edges = np.arange(count + 1) * texels.shape[axis] // count
                widths = np.expand_dims(np.diff(edges), (1 - axis, 2)).astype(np.float32)
                texels = (np.add.reduceat(texels, edges[:-1], axis) / widths).repeat(2 if count == 1 else 1, axis)
            means[key] = stored_like(self.parameters, key, texels)
        try:
            self.parameters.update(means)
            yield
        finally:
            self.parameters.update(originals)
