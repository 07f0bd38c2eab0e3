"""A primitive of a glTF asset as a triangle mesh, in its pose, and as a file for Mitsuba.

Tangents come from the uv, unless the mesh's own differ by 15° on over 5% of its area.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pygltflib

from pipeline.references.gltf.accessors import as_rgba, read_accessor, read_vertices
from pipeline.references.gltf.asset import Asset, as_json

TRIANGLE_MODES = (pygltflib.TRIANGLES, pygltflib.TRIANGLE_STRIP, pygltflib.TRIANGLE_FAN)
# A mesh's own tangents are slow to look up. They are used if this much of it is over this angle from its uv's.
STRAY_AREA = 0.05
STRAY_DEGREES = 15


def _triangles(indices: np.ndarray, mode: int) -> np.ndarray:
    if mode == pygltflib.TRIANGLES:
        return indices[: len(indices) // 3 * 3].reshape(-1, 3)
    first = np.arange(len(indices) - 2)
    if mode == pygltflib.TRIANGLE_FAN:
        return indices[np.column_stack([first + 1, first + 2, 0 * first])]
    return indices[np.column_stack([first, first + 1 + first % 2, first + 2 - first % 2])]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


@dataclass(frozen=True)
class Mesh:
    """Triangles [T, 3], whose fronts wind against the clock, and their vertices' attributes [V, n] by glTF's names."""

    triangles: np.ndarray
    attributes: dict[str, np.ndarray]

    @classmethod
    def of(cls, asset: Asset, primitive: pygltflib.Primitive, morph_weights: Sequence[float]) -> "Mesh":
        vertices = read_vertices(asset, primitive)
        attributes = {name: values.astype(np.float32) for name, values in vertices.attributes.items()}
        for weight, target in zip(morph_weights, primitive.targets or (), strict=False):
            for name, index in as_json(target).items():
                if weight and name in attributes:
                    change = read_accessor(asset, index)
                    attributes[name][:, : change.shape[1]] += float(weight) * change

        positions = attributes["POSITION"]
        if vertices.indices.max(initial=0) >= len(positions) or not np.isfinite(positions).all():
            raise ValueError("a mesh has a vertex that does not exist, or is not finite")
        attributes["COLOR_0"] = as_rgba(attributes.get("COLOR_0", np.ones_like(positions))).astype(np.float32)
        if "NORMAL" not in attributes:  # The specification then has tangents ignored.
            attributes.pop("TANGENT", None)
        return cls(_triangles(vertices.indices.astype(np.int64), vertices.mode), attributes)

    @property
    def positions(self) -> np.ndarray:
        return self.attributes["POSITION"]

    def only(self, is_kept: np.ndarray) -> "Mesh":
        """Return the mesh of some of the triangles [T], with only their vertices."""
        used, triangles = np.unique(self.triangles[is_kept], return_inverse=True)
        return Mesh(triangles.reshape(-1, 3), {name: values[used] for name, values in self.attributes.items()})

    def uv(self, uv_set: int) -> np.ndarray:
        """Return a set of uv. As in viewers, one that the mesh lacks is zero."""
        return self.attributes.get(f"TEXCOORD_{uv_set}", np.zeros((len(self.positions), 2), np.float32))

    def _edges(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how an attribute changes from each triangle's first corner to its second, and to its third."""
        first, second, third = values[self.triangles.T].astype(float)
        return second - first, third - first

    def moved(self, matrices: np.ndarray) -> "Mesh":
        """Return the mesh under one transform [4, 4], or one for each vertex [V, 4, 4], which may mirror or flatten."""
        linear = np.broadcast_to(matrices[..., :3, :3], (len(self.positions), 3, 3))
        sign = np.where(np.linalg.det(linear) < 0, -1, 1)[:, None]
        attributes = self.attributes | {"POSITION": _times(linear, self.positions) + matrices[..., :3, 3]}
        if "NORMAL" in attributes:
            # The cofactors do the work of the inverse transpose, and exist for a flat scale too.
            cofactors = np.cross(np.roll(linear, -1, axis=1), np.roll(linear, -2, axis=1))
            attributes["NORMAL"] = _unit(sign * _times(cofactors, attributes["NORMAL"]))
        if "TANGENT" in attributes:
            tangents = attributes["TANGENT"]
            attributes["TANGENT"] = np.hstack([_unit(_times(linear, tangents[:, :3])), sign * tangents[:, 3:]])
        is_mirrored = sign[self.triangles[:, 0]] < 0
        return Mesh(np.where(is_mirrored, self.triangles[:, ::-1], self.triangles), attributes)

    def skinned(self, joints: np.ndarray) -> "Mesh":
        """Return the mesh in the world, where a skin's joints [J, 4, 4] put it."""
        sets = [name.removeprefix("JOINTS_") for name in self.attributes if name.startswith("JOINTS_")]
        indices = np.hstack([self.attributes[f"JOINTS_{number}"] for number in sets]).astype(int)
        weights = np.hstack([self.attributes[f"WEIGHTS_{number}"] for number in sets])
        weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
        terms = [weight[:, None, None] * joints[index] for weight, index in zip(weights.T, indices.T, strict=True)]
        return self.moved(np.sum(terms, axis=0))

    def copied(self, to_world: np.ndarray, colours: np.ndarray) -> "Mesh":
        """Return one mesh of a copy under each transform [N, 4, 4], times each colour [N, 4]."""
        count = len(self.positions)
        attributes = {name: np.tile(values, (len(to_world), 1)) for name, values in self.attributes.items()}
        attributes["COLOR_0"] = attributes["COLOR_0"] * colours.repeat(count, axis=0)
        triangles = self.triangles + count * np.arange(len(to_world))[:, None, None]
        return Mesh(triangles.reshape(-1, 3), attributes).moved(to_world.repeat(count, axis=0))

    def has_own_tangents(self, uv_set: int) -> bool:
        """Tell whether it has tangents that are not those which Mitsuba derives from a set of uv."""
        if "TANGENT" not in self.attributes:
            return False
        edge_1, edge_2 = self._edges(self.positions)
        uv_1, uv_2 = self._edges(self.uv(uv_set))
        uv_area = uv_1[:, :1] * uv_2[:, 1:] - uv_1[:, 1:] * uv_2[:, :1]
        along_u = _unit(np.sign(uv_area) * (uv_2[:, 1:] * edge_1 - uv_1[:, 1:] * edge_2))
        given = self.attributes["TANGENT"][self.triangles].mean(axis=1)
        is_along = np.sum(_unit(given[:, :3]) * along_u, axis=1) > np.cos(np.radians(STRAY_DEGREES))
        agrees = is_along & (given[:, 3] * uv_area[:, 0] < 0)  # v runs down, so w = 1 has a negative area
        areas = np.linalg.norm(np.cross(edge_1, edge_2), axis=1)
        return bool(areas[~agrees].sum() > STRAY_AREA * areas.sum())

    def _usable_normals(self) -> np.ndarray:
        """Return the normals, with a face's in place of any that has no direction, which would render as NaN."""
        normals = np.nan_to_num(self.attributes["NORMAL"])
        is_usable = normals.any(axis=1, keepdims=True)
        if is_usable.all():
            return normals
        of_faces = np.zeros_like(normals)
        np.add.at(of_faces, self.triangles, np.cross(*self._edges(self.positions))[:, None])
        return np.where(is_usable, normals, np.where(of_faces.any(axis=1, keepdims=True), _unit(of_faces), [0, 0, 1]))

    def as_ply(self, uv: np.ndarray | None, more: dict[str, np.ndarray]) -> bytes:
        """Return a PLY file. Mitsuba reads its uv as they are, and each of `more` as the attribute `vertex_NAME`."""
        columns = {"x y z": self.positions}
        if "NORMAL" in self.attributes:
            columns["nx ny nz"] = self._usable_normals()
        if uv is not None:
            columns["u v"] = uv
        for name, values in more.items():
            columns[" ".join(f"{name}_{column}" for column in range(values.shape[1]))] = values
        header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(self.positions)}"]
        header += [f"property float {name}" for name in " ".join(columns).split()]
        header += [f"element face {len(self.triangles)}", "property list uchar uint vertex_indices", "end_header", ""]

        faces = np.empty(len(self.triangles), [("count", "u1"), ("indices", "<u4", 3)])
        faces["count"] = 3
        faces["indices"] = self.triangles
        return "\n".join(header).encode() + np.hstack(list(columns.values())).astype("<f4").tobytes() + faces.tobytes()


class Primitive(NamedTuple):
    """A mesh with its material. It is drawn under each of some transforms [N, 4, 4], times each colour [N, 4]."""

    key: object  # Equal keys have equal meshes.
    mesh: Mesh
    material: int | None
    to_world: np.ndarray
    colours: np.ndarray

    def in_world(self, points: np.ndarray) -> np.ndarray:
        """Return where each copy puts some points [V, 3], as [N, V, 3]."""
        return points @ self.to_world[:, :3, :3].swapaxes(1, 2) + self.to_world[:, None, :3, 3]

    def only(self, is_kept: np.ndarray) -> "Primitive":
        """Return it with only some of its triangles [T]."""
        return self._replace(key=(self.key, is_kept.tobytes()), mesh=self.mesh.only(is_kept))
