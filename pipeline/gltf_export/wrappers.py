"""What a Mitsuba scene has around a fitted BSDF: a mask, a bump or normal map, and emission. These become maps."""

import dataclasses
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.frameworks.host import on_host
from pipeline.gltf_export.geometry import with_tangents
from pipeline.gltf_export.glb import Glb
from pipeline.gltf_export.maps import SLOTS, Map, Placement, Slot, centres, encoded
from pipeline.gltf_export.shading import Values
from pipeline.gltf_export.stand_in import StandIn
from pipeline.model.latent_texture import Grid
from pipeline.readers.descriptions.scene_file import SceneFile
from pipeline.references.gltf.asset import Json
from pipeline.scenes.gltf_meshes import Mesh

BASE_COLOUR, _, NORMAL = SLOTS[:3]
EMISSION = Slot(None, "emissiveTexture", {"emitted_colour": "rgb"})
PATTERN_SIDE = 512  # of the image of a texture that is not a bitmap
JPEG_STEP = 3


@dataclasses.dataclass(frozen=True)
class Sampled:
    """A texture's values [height, width, 3], which are [1, 1, 3] for a constant."""

    texels: np.ndarray
    grid: Grid

    @property
    def varies(self) -> bool:
        return self.texels.shape[:2] != (1, 1)


def sampled(scene: SceneFile, owner: int, key: str | None, default: float, method: str = "eval_3") -> Sampled:
    """Return a node's property, or without a key its one texture. `method` is how Mitsuba reads that."""
    children = scene.children(owner)
    child = children.get(key) if key else next(x for x in children.values() if not scene.is_bsdf(x))
    if child is None:
        value: Any = scene.nodes[owner].props.get(key, default)
        if not isinstance(value, int | float) and not dr.is_array_v(value):  # It is a spectrum.
            value = mi.ScalarColor3f(
                scene.nodes[owner].props.get_emissive_texture(key).eval(_hit(mi.Point2f(0))).numpy().ravel()
            )
        return Sampled(np.array(mi.ScalarColor3f(value))[None, None], Grid(1, 1))

    texture = scene.loaded(child)
    properties = scene.nodes[child].props
    size = (PATTERN_SIDE, PATTERN_SIDE) if texture.is_spatially_varying() else (1, 1)
    if properties.plugin_name() == "bitmap":
        size = texture.resolution()
    to_uv = (
        np.array(properties["to_uv"].matrix)[:2, [0, 1, 3]].ravel().tolist() if "to_uv" in properties else Grid.to_uv
    )
    grid = Grid(*size, tuple(to_uv), properties.get("wrap_mode", "repeat"))
    texels = on_host(lambda uv: mi.Color3f(getattr(texture, method)(_hit(uv))), centres(grid))
    return Sampled(texels.reshape(grid.height, grid.width, 3), grid)


def _hit(uv: "mi.Point2f") -> "mi.SurfaceInteraction3f":
    si = dr.zeros(mi.SurfaceInteraction3f)
    si.uv = uv
    return si


def _added(glb: Glb, slot: Slot, values: Values, grid: Grid) -> tuple[Json, Map]:
    """Add a map to an asset, and return a reference to it."""
    one = Map(slot, values, Placement.of(grid))
    one.take(encoded(one.image, None if one.image.mode == "RGBA" else JPEG_STEP))
    return one.reference_in(glb), one


def add_mask(glb: Glb, material: Json, stand_in: StandIn | None, opacity: Sampled) -> None:
    """Multiply a material's alpha by an opacity. The alpha of a map shares its image with the base colour."""
    core = material["pbrMetallicRoughness"]
    material["alphaMode"] = "BLEND"
    if not opacity.varies:
        core["baseColorFactor"][3] *= float(np.clip(opacity.texels.mean(), 0, 1))
        return
    *colour, alpha = core["baseColorFactor"]
    values = {"base_colour": np.array([[colour]]), "alpha": np.array([[[alpha]]])}
    grid = opacity.grid
    opacities = opacity.texels[..., :1]
    for own in (one for one in (stand_in.maps if stand_in else ()) if one.slot is BASE_COLOUR):
        # The two share the finer one's texels, over the tile that is the larger.
        placements = (own.placement.grid, opacity.grid)
        tile = min(placements, key=lambda x: x.texels_per_area / (x.width * x.height))
        finer = min(
            (max(x.texels_per_area for x in placements) / tile.texels_per_area) ** 0.5,
            4096 / max(tile.width, tile.height),
        )
        grid = dataclasses.replace(tile, width=round(tile.width * finer), height=round(tile.height * finer))
        uv = centres(grid)
        values |= {name: x.reshape(grid.height, grid.width, -1) for name, x in own.at(uv).items()}
        opacities = Placement(opacity.grid, ()).sampled(opacities, uv, np.asarray).reshape(grid.height, grid.width, 1)
    values["alpha"] = values["alpha"] * np.clip(opacities, 0, 1)
    core["baseColorTexture"], one = _added(glb, BASE_COLOUR, values, grid)
    core["baseColorFactor"] = [min(one.factors["base_colour"], 1.0)] * 3 + [min(one.factors["alpha"], 1.0)]


def add_normal_map(glb: Glb, material: Json, normals: Sampled, mesh: Mesh) -> None:
    """Mitsuba's normal maps have y = z × x whichever way v runs, so a mesh that uses this one decides its sign."""
    y_sign = 1 if with_tangents(mesh).attributes["TANGENT"][:, 3].mean() > 0 else -1
    normal = spherical.normalized((2 * normals.texels - 1) * [1, y_sign, 1])
    material["normalTexture"], _ = _added(glb, NORMAL, {"normal": normal / 2 + 0.5}, normals.grid)


def add_bump_map(glb: Glb, material: Json, heights: Sampled, scale: float, mesh: Mesh) -> None:
    """A bump's slope depends on how long a unit of uv is. That is taken from a mesh that uses it."""
    corners, uv = (x[mesh.triangles[:, 1:]] - x[mesh.triangles[:, :1]] for x in (mesh.positions, mesh.uv(0)))
    area = np.linalg.norm(np.cross(corners[:, 0], corners[:, 1]), axis=1).sum()
    uv_size = np.sqrt(area / max(np.abs(np.linalg.det(uv)).sum(), 1e-20))

    grid = heights.grid
    height = np.pad(heights.texels[..., 0] * scale / uv_size, 1, "wrap" if grid.wrap == "repeat" else "edge")
    by_s = (height[1:-1, 2:] - height[1:-1, :-2]) * grid.width / 2
    by_t = (height[2:, 1:-1] - height[:-2, 1:-1]) * grid.height / 2
    a, b, _, d, e, _ = grid.to_uv
    normal = spherical.normalized(np.dstack([-(a * by_s + d * by_t), b * by_s + e * by_t, np.ones_like(by_s)]))
    material["normalTexture"], _ = _added(glb, NORMAL, {"normal": normal / 2 + 0.5}, grid)


def add_emission(glb: Glb, material: Json, radiance: Sampled) -> None:
    brightest = float(radiance.texels.max())
    if not brightest > 0:
        return
    colour = np.maximum(radiance.texels, 0) / max(brightest, 1)
    material["emissiveFactor"] = [min(brightest, 1)] * 3 if radiance.varies else colour.ravel().tolist()
    if radiance.varies:
        material["emissiveTexture"], _ = _added(glb, EMISSION, {"emitted_colour": colour}, radiance.grid)
    if brightest > 1:
        material.setdefault("extensions", {})["KHR_materials_emissive_strength"] = {"emissiveStrength": brightest}
