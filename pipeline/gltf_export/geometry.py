"""Mitsuba's shapes as glTF's triangles."""

import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.frameworks.host import on_host
from pipeline.gltf_export.glb import INDICES, Glb
from pipeline.references.gltf.asset import Json
from pipeline.scenes.gltf_meshes import Mesh

# The quads along u and along v of each shape that is not a mesh.
TESSELLATIONS = {"sphere": (64, 32), "disk": (4, 48), "cylinder": (48, 1)}
INSIDE = 1e-4  # Mitsuba finds no point on the very edge of a shape's uv.


def _face_normals(positions: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    first, second, third = positions[triangles.T].astype(float)
    return np.cross(second - first, third - first)


def _grid(columns: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the uv [V, 2] and the triangles [T, 3] of a square of quads."""
    uv = np.stack(np.meshgrid(np.linspace(0, 1, columns + 1), np.linspace(0, 1, rows + 1)), axis=-1).reshape(-1, 2)
    first = (np.arange(rows)[:, None] * (columns + 1) + np.arange(columns)).reshape(-1, 1)
    return uv, (first + np.array([0, columns + 1, 1, 1, columns + 1, columns + 2])).reshape(-1, 3)


def _facing(positions: np.ndarray, normals: np.ndarray, uv: np.ndarray | None, triangles: np.ndarray) -> Mesh:
    """Return a mesh whose triangles wind as its normals say, without those that have no area."""
    of_faces = _face_normals(positions, triangles)
    is_reversed = (of_faces * normals[triangles].sum(axis=1)).sum(axis=1) < 0
    triangles = np.where(is_reversed[:, None], triangles[:, ::-1], triangles)[of_faces.any(axis=1)]
    return Mesh(triangles, {"POSITION": positions, "NORMAL": normals} | ({} if uv is None else {"TEXCOORD_0": uv}))


def sphere(repeats: int) -> Mesh:
    """Return a unit sphere on which an image stands upright, and repeats so often around it."""
    uv, triangles = _grid(*TESSELLATIONS["sphere"])
    x, y, z = spherical.from_angles(np.cos(np.pi * uv[:, 1]), 2 * np.pi * (uv[:, 0] - 0.5 / repeats)).T
    points = np.column_stack([y, z, x])
    return _facing(points, points, uv * [repeats, 1], triangles)


def _disk(to_world: np.ndarray, sign: int) -> Mesh:
    """Its u is the radius and its v the angle. Mitsuba's `eval_parameterization` has another map."""
    uv, triangles = _grid(*TESSELLATIONS["disk"])
    points = uv[:, :1] * spherical.from_angles(np.zeros(len(uv)), 2 * np.pi * uv[:, 1])
    return _facing(points, np.tile([0.0, 0.0, sign], (len(uv), 1)), uv, triangles).moved(to_world)


def mesh_of(shape: "mi.Shape", properties: "mi.Properties") -> Mesh | None:
    """Return a shape in the world, or None if it is of a kind that has no triangles, as hair is."""
    kind = properties.plugin_name()
    sign = -1 if properties.get("flip_normals", False) else 1
    if kind == "disk":
        return _disk(np.array(properties.get("to_world", mi.ScalarTransform4f()).matrix), sign)
    if kind in TESSELLATIONS:
        uv, triangles = _grid(*TESSELLATIONS[kind])

        def surface(uv: "mi.Point2f") -> tuple["mi.Point3f", "mi.Normal3f"]:
            hit = shape.eval_parameterization(uv)
            return hit.p, hit.sh_frame.n

        # The edge is extrapolated from two points inside it, or the seam would be a crack.
        near, far = (on_host(surface, np.clip(uv, margin, 1 - margin)) for margin in (INSIDE, 2 * INSIDE))
        positions, normals = (2 * a - b for a, b in zip(near, far, strict=True))
        return _facing(positions, normals, uv, triangles)
    if not shape.is_mesh():
        return None

    positions = np.array(shape.vertex_positions_buffer()).reshape(-1, 3)
    triangles = np.array(shape.faces_buffer()).reshape(-1, 3).astype(np.int64)
    own_uv = np.array(shape.vertex_texcoords_buffer()).reshape(-1, 2) if shape.has_vertex_texcoords() else None
    if shape.has_vertex_normals() and not shape.has_face_normals():
        return _facing(positions, sign * np.array(shape.vertex_normals_buffer()).reshape(-1, 3), own_uv, triangles)
    return Mesh(triangles[:, ::sign], {"POSITION": positions} | ({} if own_uv is None else {"TEXCOORD_0": own_uv}))


def _unit(vectors: np.ndarray, otherwise: np.ndarray | float) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.where(lengths > 1e-12, vectors / np.maximum(lengths, 1e-12), otherwise)


def with_tangents(mesh: Mesh) -> Mesh:
    """Return a mesh with tangents along u, whose bitangents point against v. A flat-shaded one needs normals too."""
    if "NORMAL" not in mesh.attributes:
        normals = _face_normals(mesh.positions, mesh.triangles).repeat(3, axis=0)
        corners = {name: values[mesh.triangles.ravel()] for name, values in mesh.attributes.items()}
        mesh = Mesh(np.arange(mesh.triangles.size).reshape(-1, 3), corners | {"NORMAL": normals})

    edges, uv_edges = (x[mesh.triangles[:, 1:]] - x[mesh.triangles[:, :1]] for x in (mesh.positions, mesh.uv(0)))
    (du_1, dv_1), (du_2, dv_2) = np.moveaxis(uv_edges, 0, 2)[..., None].astype(float)
    orientation = np.sign(du_1 * dv_2 - du_2 * dv_1)
    along_u, along_v = np.zeros((2, *mesh.positions.shape))
    np.add.at(along_u, mesh.triangles, _unit(orientation * (dv_2 * edges[:, 0] - dv_1 * edges[:, 1]), 0)[:, None])
    np.add.at(along_v, mesh.triangles, _unit(orientation * (du_1 * edges[:, 1] - du_2 * edges[:, 0]), 0)[:, None])

    normals = _unit(np.nan_to_num(mesh.attributes["NORMAL"]), np.array([0, 0, 1]))
    any_tangent = _unit(np.cross([0, 1, 0], normals), np.array([1, 0, 0]))
    tangents = _unit(along_u - normals * (along_u * normals).sum(axis=1, keepdims=True), any_tangent)
    handedness = np.where((np.cross(normals, tangents) * along_v).sum(axis=1) > 0, -1, 1)
    return Mesh(mesh.triangles, mesh.attributes | {"TANGENT": np.column_stack([tangents, handedness])})


def needs_tangents(material: Json) -> bool:
    extensions = material.get("extensions", {})
    has_coat_normal = "clearcoatNormalTexture" in extensions.get("KHR_materials_clearcoat", {})
    return "normalTexture" in material or "KHR_materials_anisotropy" in extensions or has_coat_normal


def primitive(glb: Glb, mesh: Mesh, has_tangents: bool, needs_uv: bool) -> Json:
    """Add a mesh's arrays to an asset, and return a primitive that has no material yet."""
    attributes = dict((mesh := with_tangents(mesh) if has_tangents else mesh).attributes)
    if "NORMAL" in attributes:
        attributes["NORMAL"] = _unit(np.nan_to_num(attributes["NORMAL"]), np.array([0, 0, 1]))
    if needs_uv:
        attributes["TEXCOORD_0"] = mesh.uv(0)
    index_type = "<u2" if len(mesh.positions) < 2**16 else "<u4"
    return {
        "attributes": {name: glb.accessor(np.nan_to_num(values).astype("<f4")) for name, values in attributes.items()},
        "indices": glb.accessor(mesh.triangles.reshape(-1, 1).astype(index_type), INDICES),
    }
