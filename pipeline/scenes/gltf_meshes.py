"""The geometry of a glTF asset: its nodes in the world, and each primitive as a triangle mesh."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pygltflib

from pipeline.references.gltf.asset import Asset, entry

COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}  # by OpenGL's numbers
COMPONENTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
TRIANGLE_MODES = (pygltflib.TRIANGLES, pygltflib.TRIANGLE_STRIP, pygltflib.TRIANGLE_FAN)
MAX_ELEMENTS = 2**28  # of one accessor


class Placed(NamedTuple):
    node: pygltflib.Node
    to_world: np.ndarray  # [4, 4]


def _to_parent(node: pygltflib.Node) -> np.ndarray:
    if node.matrix:
        return np.reshape(node.matrix, (4, 4)).T.astype(float)
    # A unit quaternion (v, w) turns by I + 2w·K + 2K², where K is the cross product with v.
    x, y, z, w = node.rotation or (0, 0, 0, 1)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    matrix = np.eye(4)
    matrix[:3, :3] = (np.eye(3) + 2 * w * cross + 2 * cross @ cross) * (node.scale or 1)
    matrix[:3, 3] = node.translation or 0
    return matrix


def placed_nodes(asset: Asset) -> Iterator[Placed]:
    """Yield the nodes of the asset's default scene. If it has no scene, yield them all."""
    gltf = asset.gltf
    if gltf.scenes:
        roots = entry(gltf.scenes, gltf.scene or 0, "scene").nodes or []
    else:
        children = {child for node in gltf.nodes for child in node.children or ()}
        roots = [index for index in range(len(gltf.nodes)) if index not in children]

    seen = set()
    pending = [(index, np.eye(4)) for index in reversed(roots)]
    while pending:
        index, parent_to_world = pending.pop()
        if index in seen:
            raise ValueError(f"node {index} is in a cycle, or has two parents")
        seen.add(index)
        node = entry(gltf.nodes, index, "node")
        to_world = parent_to_world @ _to_parent(node)
        yield Placed(node, to_world)
        pending += [(child, to_world) for child in reversed(node.children or ())]


def _elements(asset: Asset, view: int, offset: int | None, component_type: int, shape: tuple[int, int]) -> np.ndarray:
    """Return an array of this shape out of a buffer view, whose rows may lie apart."""
    dtype = np.dtype(COMPONENT_TYPES[component_type])
    content = asset.view(view)
    stride = asset.gltf.bufferViews[view].byteStride or dtype.itemsize * shape[1]
    return np.ndarray(shape, dtype, content, offset or 0, (stride, dtype.itemsize)).copy()


def read_accessor(asset: Asset, index: int) -> np.ndarray:
    """Return an accessor's values [count, components]."""
    accessor = entry(asset.gltf.accessors, index, "accessor")
    shape = (accessor.count, COMPONENTS[accessor.type])
    if accessor.count > MAX_ELEMENTS:
        raise ValueError(f"accessor {index} is past the limit of {MAX_ELEMENTS:,} elements")
    if accessor.bufferView is None:
        values = np.zeros(shape, COMPONENT_TYPES[accessor.componentType])
    else:
        values = _elements(asset, accessor.bufferView, accessor.byteOffset, accessor.componentType, shape)

    if sparse := accessor.sparse:
        places = sparse.indices
        rows = _elements(asset, places.bufferView, places.byteOffset, places.componentType, (sparse.count, 1))
        values[rows[:, 0]] = _elements(
            asset, sparse.values.bufferView, sparse.values.byteOffset, accessor.componentType, (sparse.count, shape[1])
        )
    return np.maximum(values / np.iinfo(values.dtype).max, -1) if accessor.normalized else values


def _triangles(indices: np.ndarray, mode: int) -> np.ndarray:
    if mode == pygltflib.TRIANGLES:
        return indices[: len(indices) // 3 * 3].reshape(-1, 3)
    first = np.arange(len(indices) - 2)
    if mode == pygltflib.TRIANGLE_FAN:
        return indices[np.column_stack([first + 1, first + 2, 0 * first])]
    return indices[np.column_stack([first, first + 1 + first % 2, first + 2 - first % 2])]


@dataclass(frozen=True)
class Mesh:
    """Triangles [T, 3] over vertices, which have positions [V, 3], and maybe normals [V, 3] and uv [V, 2]."""

    triangles: np.ndarray
    positions: np.ndarray
    normals: np.ndarray | None
    uv: np.ndarray | None

    @classmethod
    def of(cls, asset: Asset, primitive: pygltflib.Primitive, uv_set: int) -> "Mesh":
        def attribute(name: str) -> np.ndarray | None:
            index = getattr(primitive.attributes, name, None)
            return None if index is None else read_accessor(asset, index).astype(np.float32)

        positions = read_accessor(asset, primitive.attributes.POSITION).astype(np.float32)
        indices = np.arange(len(positions))
        if primitive.indices is not None:
            indices = read_accessor(asset, primitive.indices).ravel()
        if indices.max(initial=0) >= len(positions) or not np.isfinite(positions).all():
            raise ValueError("a mesh has a vertex that does not exist, or is not finite")
        return cls(_triangles(indices, primitive.mode), positions, attribute("NORMAL"), attribute(f"TEXCOORD_{uv_set}"))

    def as_ply(self) -> bytes:
        """Return a PLY file. Mitsuba reads its uv as they are, and so with glTF's own direction of v."""
        columns = {"x y z": self.positions, "nx ny nz": self.normals, "u v": self.uv}
        present = {names: values for names, values in columns.items() if values is not None}
        header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(self.positions)}"]
        header += [f"property float {name}" for name in " ".join(present).split()]
        header += [f"element face {len(self.triangles)}", "property list uchar uint vertex_indices", "end_header", ""]

        faces = np.empty(len(self.triangles), [("count", "u1"), ("indices", "<u4", 3)])
        faces["count"] = 3
        faces["indices"] = self.triangles
        return "\n".join(header).encode() + np.hstack(list(present.values())).astype("<f4").tobytes() + faces.tobytes()
