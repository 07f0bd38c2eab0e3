"""The arrays of a glTF asset: an accessor's values, and a primitive's vertices, which Draco may have compressed."""

from typing import NamedTuple

import DracoPy
import numpy as np
import pygltflib

from pipeline.references.gltf.asset import Asset, as_json, entry

COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}  # by OpenGL's numbers
COMPONENTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
MAX_ELEMENTS = 2**28  # of one accessor
DRACO = "KHR_draco_mesh_compression"


def _elements(asset: Asset, view: int, offset: int | None, component_type: int, shape: tuple[int, int]) -> np.ndarray:
    """Return an array of this shape out of a buffer view, whose rows may lie apart."""
    dtype = np.dtype(COMPONENT_TYPES[component_type])
    content = asset.view(view)
    stride = asset.gltf.bufferViews[view].byteStride or dtype.itemsize * shape[1]
    return np.ndarray(shape, dtype, content, offset or 0, (stride, dtype.itemsize)).copy()


def _as_meant(values: np.ndarray, accessor: pygltflib.Accessor) -> np.ndarray:
    """Turn the integers of a normalised accessor into the fractions that they stand for."""
    if accessor.normalized and values.dtype.kind != "f":
        return np.maximum(values / np.iinfo(COMPONENT_TYPES[accessor.componentType]).max, -1)
    return values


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
    return _as_meant(values, accessor)


class Vertices(NamedTuple):
    """A primitive's attributes [V, components] by glTF's names, and the indices that its `mode` makes shapes of."""

    attributes: dict[str, np.ndarray]
    indices: np.ndarray
    mode: int


def _decompressed(asset: Asset, primitive: pygltflib.Primitive) -> Vertices:
    """Return the part of a primitive that Draco holds."""
    extension = primitive.extensions[DRACO]
    try:
        mesh = DracoPy.decode(bytes(asset.view(extension["bufferView"])))
    except (DracoPy.FileTypeException, DracoPy.DecodingFailedException):
        raise ValueError("a mesh that Draco compressed is damaged") from None
    accessors = as_json(primitive.attributes)
    attributes = {}
    for name, unique_id in extension["attributes"].items():
        values = mesh.get_attribute_by_unique_id(unique_id)["data"]
        attributes[name] = _as_meant(values, entry(asset.gltf.accessors, accessors[name], "accessor"))
    return Vertices(attributes, np.ravel(mesh.faces), pygltflib.TRIANGLES)


def read_vertices(asset: Asset, primitive: pygltflib.Primitive) -> Vertices:
    """Return the vertices of a primitive that has positions."""
    accessors = as_json(primitive.attributes)
    if DRACO in (primitive.extensions or {}):
        vertices = _decompressed(asset, primitive)
    elif primitive.indices is not None:
        vertices = Vertices({}, read_accessor(asset, primitive.indices).ravel(), primitive.mode)
    else:
        vertices = Vertices({}, np.arange(len(read_accessor(asset, accessors["POSITION"]))), primitive.mode)
    for name, index in accessors.items():
        if name not in vertices.attributes and not name.startswith("_"):  # An underscore marks a program's own data.
            vertices.attributes[name] = read_accessor(asset, index)
    return vertices


def as_rgba(colours: np.ndarray) -> np.ndarray:
    """Return colours [N, 3] or [N, 4] as [N, 4], from 0 to 1."""
    return np.clip(np.hstack([colours, np.ones((len(colours), 4 - colours.shape[1]))]), 0, 1)


def vertex_colours_of_material(asset: Asset, index: int) -> np.ndarray:
    """Return the RGBA [N, 4] of all the vertices that have a material, or none if no mesh of it has colours."""
    users = [primitive for mesh in asset.gltf.meshes for primitive in mesh.primitives if primitive.material == index]
    if not any("COLOR_0" in as_json(primitive.attributes) for primitive in users):
        return np.zeros((0, 4))
    colours = []
    for primitive in users:
        attributes = read_vertices(asset, primitive).attributes
        colours.append(as_rgba(attributes.get("COLOR_0", np.ones_like(attributes["POSITION"]))))
    return np.vstack(colours)
