"""Where the nodes of a glTF asset put things in the world: once, as many instances, or through a skin's joints."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pygltflib

from pipeline.references.gltf.accessors import as_rgba, read_accessor
from pipeline.references.gltf.asset import Asset, entry

INSTANCING = "EXT_mesh_gpu_instancing"
VISIBILITY = "KHR_node_visibility"


class Placed(NamedTuple):
    node: pygltflib.Node
    to_world: np.ndarray  # [4, 4]
    is_visible: bool


def _matrices(translation: np.ndarray, rotation: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return the transforms [N, 4, 4] that scale [N, 3], turn by quaternions [N, 4], and then move [N, 3]."""
    # A unit quaternion (v, w) turns by I + 2w·K + 2K², where K is the cross product with v.
    rotation = rotation / np.maximum(np.linalg.norm(rotation, axis=1, keepdims=True), 1e-20)
    cross = np.cross(np.eye(3), rotation[:, None, :3])
    matrices = np.tile(np.eye(4), (len(rotation), 1, 1))
    matrices[:, :3, :3] = (np.eye(3) + 2 * rotation[:, 3, None, None] * cross + 2 * cross @ cross) * scale[:, None]
    matrices[:, :3, 3] = translation
    return matrices


def _to_parent(node: pygltflib.Node) -> np.ndarray:
    if node.matrix:
        return np.reshape(node.matrix, (4, 4)).T.astype(float)
    parts = (node.translation or (0, 0, 0), node.rotation or (0, 0, 0, 1), node.scale or (1, 1, 1))
    return _matrices(*(np.array([part], float) for part in parts))[0]


def _descend(asset: Asset, roots: list[int]) -> Iterator[tuple[int, Placed]]:
    seen = set()
    pending = [(index, np.eye(4), True) for index in reversed(roots)]
    while pending:
        index, parent_to_world, is_visible = pending.pop()
        if index in seen:
            raise ValueError(f"node {index} is in a cycle, or has two parents")
        seen.add(index)
        node = entry(asset.gltf.nodes, index, "node")
        to_world = parent_to_world @ _to_parent(node)
        is_visible = is_visible and (node.extensions or {}).get(VISIBILITY, {}).get("visible", True)
        yield index, Placed(node, to_world, is_visible)
        pending += [(child, to_world, is_visible) for child in reversed(node.children or ())]


class Nodes:
    """An asset's nodes in the world.

    Attributes:
        in_scene: Those of its default scene, or all of them if it has no scene.
    """

    def __init__(self, asset: Asset) -> None:
        self.asset = asset
        gltf = asset.gltf
        children = {child for node in gltf.nodes for child in node.children or ()}
        roots = [index for index in range(len(gltf.nodes)) if index not in children]
        self.all = dict(_descend(asset, roots))
        if gltf.scenes:
            roots = entry(gltf.scenes, gltf.scene or 0, "scene").nodes or []
        self.in_scene = [placed for _, placed in _descend(asset, roots)]

    def copies(self, placed: Placed) -> tuple[np.ndarray, np.ndarray]:
        """Return where a node's mesh is drawn [N, 4, 4], and the colour [N, 4] that each copy is multiplied by."""
        accessors = (placed.node.extensions or {}).get(INSTANCING, {}).get("attributes", {})
        given = {name: read_accessor(self.asset, index).astype(float) for name, index in accessors.items()}
        count = max(map(len, given.values()), default=1)
        defaults = {"TRANSLATION": (0, 0, 0), "ROTATION": (0, 0, 0, 1), "SCALE": (1, 1, 1), "_COLOR_0": (1, 1, 1)}
        *parts, colours = (given.get(name, np.tile(default, (count, 1))) for name, default in defaults.items())
        return placed.to_world @ _matrices(*parts), as_rgba(colours)

    def joints(self, skin_index: int) -> np.ndarray:
        """Return the transforms [J, 4, 4] by which each of a skin's joints takes a vertex into the world."""
        skin = entry(self.asset.gltf.skins, skin_index, "skin")
        to_world = np.array([self.all[joint].to_world for joint in skin.joints])
        if skin.inverseBindMatrices is None:
            return to_world
        to_joint = read_accessor(self.asset, skin.inverseBindMatrices).reshape(-1, 4, 4).swapaxes(1, 2)
        return to_world @ to_joint[: len(to_world)]
