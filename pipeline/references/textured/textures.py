"""A material's textures, found in the loaded object: how they lie over uv, and what they say at a point."""

import dataclasses
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError
from pipeline.frameworks.host import on_host
from pipeline.model.latent_texture import Grid
from pipeline.references.lobes.plugin import materials_among
from pipeline.references.surface import Surface
from pipeline.references.textured.bitmaps import linear_texels, stored_like
from pipeline.references.textured.tiling import MAX_SIDE, Tiling, is_within_limit

log = logging.getLogger(__name__)

PATTERN_SIDE = 512
# A bump map that is steeper than this on a unit square was made for a larger surface, where it has the usual slope.
STEEPEST_SLOPE = 1.5
USUAL_SLOPE = 0.5


def require_size(width: int, height: int, what: str) -> None:
    """Refuse an image that is too large. `what` starts the message."""
    if not is_within_limit(width, height):
        raise PipelineError(
            f"{what} has {width:,} × {height:,} texels, and the limit is 8,192², with at most {MAX_SIDE:,} a side. "
            "Scale it down."
        )


@dataclass
class _Texture:
    """One of a material's textures that lie over uv."""

    node: "mi.Texture"
    to_uv: tuple[float, ...]  # two rows of an affine map, from uv to the texture's own unit square
    size: tuple[int, int] | None  # of a bitmap
    gives_normals: bool  # whether it belongs to a normal map or a bump map


def _changes_normal(node: "mi.Object | None") -> bool:
    return node is not None and node.class_name() in ("NormalMap", "BumpMap")


def _block_means(texels: np.ndarray, axis: int, block: float) -> np.ndarray:
    """Average an image [height, width, channels] along one axis, over blocks of about `block` texels."""
    length = texels.shape[axis]
    count = max(min(int(length / block), length), 1)
    edges = np.arange(count + 1) * length // count
    widths = np.expand_dims(np.diff(edges), (1 - axis, 2)).astype(np.float32)
    means = np.add.reduceat(texels, edges[:-1], axis) / widths
    return means.repeat(2, axis) if count == 1 else means  # Mitsuba needs two texels a side.


class Textures:
    """The textures of a surface's reference. Mitsuba shows a material as a tree of nodes, each with its parameters."""

    def __init__(self, surface: Surface) -> None:
        self.surface = surface
        self.parameters = surface.reference.scene_parameters()
        self.parent = {node: parent for node, (parent, _) in self.parameters.hierarchy.items()}

        # For each node, the full key of each of its parameters, by the parameter's name.
        self.keys: dict[mi.Object, dict[str, str]] = {node: {} for node in self.parent}
        for key, (_, _, node, _) in self.parameters.properties.items():
            self.keys[node][key.rpartition(".")[2]] = key

        # MaterialX's and glTF's materials compute with their textures, so they are asked what comes of those.
        self.computed = materials_among(self.parent)

        textures = [self._read(node) for node in self.parent if "to_uv" in self.keys[node]]
        self.textures = [texture for texture in textures if texture.size != (1, 1)]

    def _read(self, node: "mi.Texture") -> _Texture:
        to_uv = np.array(self.parameters[self.keys[node]["to_uv"]].matrix).reshape(3, 3)[:2]
        size = None
        if "data" in self.keys[node]:
            width, height = node.resolution()
            size = (int(width), int(height))
        return _Texture(node, tuple(to_uv.ravel().tolist()), size, _changes_normal(self.parent[node]))

    @property
    def normal(self) -> str | None:
        """What gives its shading normals: "bump" for bump maps alone, "map" for any normal map, or None."""
        kinds = {node.class_name() for node in self.parent if _changes_normal(node)}
        if any(material.normal_count for material in self.computed.values()):
            return "map"
        if not kinds:
            return None
        return "bump" if kinds == {"BumpMap"} else "map"

    def _texture_of(self, node: "mi.BSDF") -> "mi.Texture":
        """Return the texture of a normal map or a bump map."""
        children = (child for child, parent in self.parent.items() if parent is node)
        return next(child for child in children if isinstance(child, mi.Texture))

    def _mapped_normal(self, node: "mi.BSDF", si: "mi.SurfaceInteraction3f") -> "mi.Vector3f":
        """Return what a normal map holds, kept above the surface. Its length need not be 1."""
        x, y, z = 2 * mi.Vector3f(self._texture_of(node).eval_3(si)) - 1
        return mi.Vector3f(x, y, dr.maximum(z, 1e-2))

    def _slope(self, node: "mi.BSDF", si: "mi.SurfaceInteraction3f") -> "mi.Vector2f":
        """Return the x and y of the normal that a normal map or a bump map gives, over its z."""
        if node.class_name() == "BumpMap":
            scale = self.parameters[self.keys[node]["scale"]] / self.surface.uv_size
            return -scale * mi.Vector2f(self._texture_of(node).eval_1_grad(si))
        normal = self._mapped_normal(node, si)
        return normal.xy / normal.z

    def _maps_around(self, node: "mi.BSDF") -> list["mi.BSDF"]:
        """Return the normal maps and bump maps that a BSDF is nested in."""
        maps = [node] if node in self.computed and self.computed[node].normal_count else []
        ancestor = self.parent[node]
        while ancestor is not None:
            if _changes_normal(ancestor):
                maps.append(ancestor)
            ancestor = self.parent[ancestor]
        return maps

    @cached_property
    def _map_chains(self) -> list[list["mi.BSDF"]]:
        """For each innermost BSDF, the maps around it. BSDFs that share all their maps count once.

        One that computes shading normals of its own is the first of its chain. A matte BSDF with no map needs no
        normal, so it counts only if it is alone.
        """
        bsdfs = [node for node in self.parent if isinstance(node, mi.BSDF)]
        innermost = [node for node in bsdfs if not any(self.parent[other] is node for other in bsdfs)]
        shiny = +mi.BSDFFlags.Glossy | +mi.BSDFFlags.Delta
        with_normals = [node for node in innermost if self._maps_around(node) or int(node.flags()) & shiny]
        chains = {tuple(map(id, chain)): chain for chain in map(self._maps_around, with_normals or innermost)}
        return list(chains.values())

    @property
    def has_one_normal(self) -> bool:
        """Whether all its lobes share one shading normal."""
        return len(self._map_chains) == 1 and all(material.normal_count <= 1 for material in self.computed.values())

    @cached_property
    def count(self) -> int:
        """The length of `values`."""
        return len(self.values(self.surface))

    def normals(self, surface: Surface) -> list["mi.Vector3f"]:
        """Return each of the material's shading normals, at the surface's point."""
        si = surface.interaction(mi.Vector3f(0, 0, 1))
        normals = []
        for chain in self._map_chains:
            slope = sum((self._slope(node, si) for node in chain if node not in self.computed), mi.Vector2f(0))
            own = self.computed[chain[0]].normals(si) if chain and chain[0] in self.computed else [si.n]
            for normal in own:
                total = slope + normal.xy / dr.maximum(normal.z, 1e-2 * dr.norm(normal))
                normals.append(dr.normalize(mi.Vector3f(total.x, total.y, 1)))
        return normals

    @property
    def has_one_normal_map(self) -> bool:
        """Whether all its lobes take their shading normal from one normal map, or from one computed material."""
        return self.normal == "map" and self.has_one_normal and len(self._map_chains[0]) == 1

    def exact_normal(self, surface: Surface) -> "mi.Vector3f":
        """Return that normal, before it is normalised. Between texels, it is their linear mix."""
        (node,) = self._map_chains[0]
        si = surface.interaction(mi.Vector3f(0, 0, 1))
        return self.computed[node].normals(si)[0] if node in self.computed else self._mapped_normal(node, si)

    def values(self, surface: Surface) -> list["mi.Float"]:
        """Return the RGB of each texture that gives no normals, at the surface's point."""
        si = surface.interaction(mi.Vector3f(0, 0, 1))
        plain = [texture for texture in self.textures if self.parent[texture.node] not in self.computed]
        colours = [texture.node.eval(si) for texture in plain if not texture.gives_normals]
        colours += [material.varying_values(si) for material in self.computed.values()]
        return [channel for colour in colours for channel in colour]

    def is_height_map(self, texture: _Texture) -> bool:
        return texture.gives_normals and self.parent[texture.node].class_name() == "BumpMap"

    def telling_points(self, count: int) -> np.ndarray:
        """Return the uv [N, 2] of up to `count` texels of each bitmap: those that differ most from its corner."""
        points = [np.zeros((0, 2))]
        for texture in self.textures:
            if not texture.size or not np.linalg.det(np.reshape(texture.to_uv, (2, 3))[:, :2]):
                continue
            texels = np.asarray(self.parameters[self.keys[texture.node]["data"]])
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

    def _pattern_resolution(self) -> int | None:
        """Return a resolution for a procedural pattern, if the material has one."""
        if not any(material.has_pattern for material in self.computed.values()):
            return None
        resolution = max([PATTERN_SIDE, *(side for texture in self.textures for side in texture.size or ())])
        log.warning(
            f"A procedural pattern has no texels of its own, so it gets {resolution} a side. Finer detail is lost: "
            "set texture.resolution to keep it."
        )
        return resolution

    def grid(self, resolution: int | None, uv_size: float | None = None) -> Grid:
        """Return the latent texture's grid. It covers one tile if the textures share one, and otherwise uv's square."""
        for texture in self.textures:
            require_size(*(texture.size or (1, 1)), "A texture")
        resolution = resolution or self.surface.reference.facts.resolution or self._pattern_resolution()
        grid = Tiling(self).grid(resolution)
        require_size(grid.width, grid.height, "The latent texture")
        return dataclasses.replace(grid, uv_size=self._uv_size(uv_size))

    @contextmanager
    def averaged(self, level: int) -> Iterator[None]:
        """Inside the block, each bitmap is averaged over the texels of this level, as in ordinary MIP mapping."""
        bitmaps = [texture for texture in self.textures if texture.size]
        finest = max((max(texture.size or ()) for texture in bitmaps), default=1)
        keys = [self.keys[texture.node]["data"] for texture in bitmaps]
        originals = {key: type(self.parameters[key])(self.parameters[key]) for key in keys}
        means = {}
        for key in keys:
            texels = linear_texels(self.parameters, key)  # as a GPU averages them, and not in sRGB
            block = 2**level * max(texels.shape[:2]) / finest
            for axis in (0, 1):
                texels = _block_means(texels, axis, block)
            means[key] = stored_like(self.parameters, key, texels)
        try:
            self.parameters.update(means)
            yield
        finally:
            self.parameters.update(originals)
