"""Small glTF assets, and a chart of them whose every cell shows one part of the specification."""

import base64
import io
import json
from collections import defaultdict
from pathlib import Path

import DracoPy
import numpy as np
from PIL import Image

CORNERS = np.float32([[-1, -1, 0], [1, -1, 0], [-1, 1, 0], [1, 1, 0]]) / 2
UV = np.float32([[0, 1], [1, 1], [0, 0], [1, 0]])
FRONT = np.float32([[0, 0, 1]] * 4)
TRIANGLES = np.uint16([0, 1, 2, 2, 1, 3])
COLOURS = np.float32([[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 1], [1, 1, 0, 0]])
QUARTERS = [[[255, 0, 0, 255], [0, 255, 0, 0]], [[0, 0, 255, 255], [255, 255, 255, 255]]]  # The green one is clear.
HALF_TURN = [0, 1, 0, 0]  # about y
SUN = {"type": "directional", "intensity": 3}
SUN_ROTATION = [-0.2, 0.3, 0, 0.87**0.5]  # It shines from the upper right.
LIGHTS = "KHR_lights_punctual"


def data_uri(content):
    return "data:application/octet-stream;base64," + base64.b64encode(content).decode()


def png(texels):
    Image.fromarray(np.uint8(texels)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def paint(colour=(0.8, 0.8, 0.8, 1), texture=None, **more):
    core = {"baseColorFactor": colour, "metallicFactor": 0} | ({"baseColorTexture": texture} if texture else {})
    return {"pbrMetallicRoughness": core, **more}


class AssetBuilder:
    """A glTF file's lists. Each method adds to them, and returns what refers to the addition."""

    def __init__(self):
        self.lists = defaultdict(list)
        self.lights = []

    def add(self, name, entry):
        if name == "nodes" or entry not in self.lists[name]:
            self.lists[name].append(entry)
            return len(self.lists[name]) - 1
        return self.lists[name].index(entry)

    def view(self, content):
        buffer = self.add("buffers", {"uri": data_uri(content), "byteLength": len(content)})
        return self.add("bufferViews", {"buffer": buffer, "byteLength": len(content)})

    def accessor(self, values, **more):
        values = np.float32(values) if isinstance(values, list) else values
        rows = values.reshape(len(values), -1)
        entry = {
            "bufferView": self.view(values.tobytes()),
            "count": len(rows),
            "componentType": {"uint8": 5121, "uint16": 5123, "float32": 5126}[values.dtype.name],
            "type": {1: "SCALAR", 16: "MAT4"}.get(rows.shape[1], f"VEC{rows.shape[1]}"),
            "min": rows.min(axis=0).tolist(),
            "max": rows.max(axis=0).tolist(),
        }
        return self.add("accessors", {key: x for key, x in (entry | more).items() if x is not None})

    def texture(self, texels=QUARTERS, wraps=(10497, 10497), uv_set=0, **transform):
        sampler = self.add("samplers", {"magFilter": 9728, "minFilter": 9728, "wrapS": wraps[0], "wrapT": wraps[1]})
        index = self.add("textures", {"source": self.add("images", {"uri": data_uri(png(texels))}), "sampler": sampler})
        moved = {"extensions": {"KHR_texture_transform": transform}} if transform else {}
        return {"index": index, "texCoord": uv_set, **moved}

    def square(self, material, primitive=None, mesh=None, **attributes):
        """Return a node with a unit square that faces +z. An attribute is an array, an accessor's index or None."""
        given = {"POSITION": CORNERS, "NORMAL": FRONT, "TEXCOORD_0": UV} | attributes
        accessors = {name: x if isinstance(x, int) else self.accessor(x) for name, x in given.items() if x is not None}
        plain = {
            "attributes": accessors,
            "indices": self.accessor(TRIANGLES),
            "material": self.add("materials", material),
        }
        entry = {key: x for key, x in (plain | (primitive or {})).items() if x is not None}
        return {"mesh": self.add("meshes", {"primitives": [entry], **(mesh or {})})}

    def lamp(self, light, **node):
        self.lights.append(light)
        return {"extensions": {LIGHTS: {"light": len(self.lights) - 1}}, **node}

    def camera(self, width=1, height=1, centre=(0, 0), distance=4):
        lens = {"xmag": width / 2, "ymag": height / 2, "znear": 1, "zfar": distance + 2}
        index = self.add("cameras", {"type": "orthographic", "orthographic": lens})
        return {"camera": index, "translation": [*centre, distance]}

    def write(self, path, *nodes):
        scene = {"nodes": [self.add("nodes", node) for node in nodes]}
        content = {"asset": {"version": "2.0"}, "scenes": [scene], "scene": 0, **self.lists}
        content["extensions"] = {LIGHTS: {"lights": self.lights}}
        words = json.dumps(content).split('"')
        content["extensionsUsed"] = sorted({word for word in words if word.startswith(("KHR_", "EXT_"))})
        Path(path).write_text(json.dumps(content))
        return Path(path)


def _compressed(asset):
    colours = np.uint8(255 * COLOURS[:, :3])
    content = DracoPy.encode(CORNERS, TRIANGLES.reshape(2, 3), colors=colours, tex_coord=UV.astype(float))
    ids = {part["attribute_type"]: part["unique_id"] for part in DracoPy.decode(content).attributes}
    kinds = DracoPy.AttributeType
    named = {"POSITION": ids[kinds.POSITION], "COLOR_0": ids[kinds.COLOR], "TEXCOORD_0": ids[kinds.TEX_COORD]}
    extension = {"KHR_draco_mesh_compression": {"bufferView": asset.view(content), "attributes": named}}
    return asset.square(
        paint(texture=asset.texture()),
        {"extensions": extension, "indices": asset.accessor(TRIANGLES, bufferView=None)},
        POSITION=asset.accessor(CORNERS, bufferView=None),
        TEXCOORD_0=asset.accessor(UV, bufferView=None),
        COLOR_0=asset.accessor(colours, bufferView=None, normalized=True),
        NORMAL=None,
    )


def _instances(asset):
    attributes = {
        "TRANSLATION": asset.accessor([[-0.25, -0.25, 0], [0.25, 0.25, 0]]),
        "ROTATION": asset.accessor([[0, 0, 0, 1], [0, 0, 0.5**0.5, 0.5**0.5]]),
        "SCALE": asset.accessor([[0.5, 0.5, 1], [0.5, 0.25, 1]]),
        "_COLOR_0": asset.accessor([[1, 0, 0], [0, 1, 1]]),
    }
    return asset.square(paint()) | {"extensions": {"EXT_mesh_gpu_instancing": {"attributes": attributes}}}


def _skinned(asset):
    joints = [asset.add("nodes", {}), asset.add("nodes", {"translation": [0, -0.25, 0]})]
    to_joints = np.float32([np.eye(4), np.eye(4)])
    to_joints[1, 3, 1] = -0.25  # Matrices are stored by columns.
    skin = asset.add("skins", {"joints": joints, "inverseBindMatrices": asset.accessor(to_joints)})
    weights = [[1, 0, 0, 0]] * 2 + [[0, 1, 0, 0]] * 2
    square = asset.square(paint(), JOINTS_0=np.uint8([[0, 1, 0, 0]] * 4), WEIGHTS_0=weights)
    return {"children": [*joints, asset.add("nodes", square | {"skin": skin, "translation": [0.5, 0, 0]})]}


def _sparse(asset):
    places = {"bufferView": asset.view(np.uint16([3]).tobytes()), "componentType": 5123}
    sparse = {"count": 1, "indices": places, "values": {"bufferView": asset.view(np.float32([0, 0.25, 0]).tobytes())}}
    return asset.square(paint(), {"mode": 5, "indices": None}, POSITION=asset.accessor(CORNERS, sparse=sparse))


def _morphed(asset):
    targets = [{"POSITION": asset.accessor([[0, 0, 0]] * 2 + [[0, -1, 0]] * 2)}]
    return asset.square(paint(), {"targets": targets}, {"weights": [0.25]}) | {"weights": [0.5]}


def _behind_a_back(asset):
    cover = asset.square(paint((1, 0, 0, 1))) | {"rotation": HALF_TURN, "translation": [0, 0, 0.01]}
    return {"children": [asset.add("nodes", node) for node in (asset.square(paint()), cover)]}


def _glow(texture, **more):
    return paint((0, 0, 0, 1), emissiveFactor=[1, 0.8, 0.6], emissiveTexture=texture) | more


def _slope(asset):
    return paint(normalTexture=asset.texture([[[190, 170, 230]]]), doubleSided=True)


def _cut_out(asset, **more):
    return paint(texture=asset.texture(), alphaMode="MASK", **more)


# Each gives a node that fills at most the unit square.
CELLS = {
    "a front": lambda a: a.square(paint()),
    "a culled back": lambda a: a.square(paint()) | {"rotation": HALF_TURN},
    "a front behind a culled back": _behind_a_back,
    "a double-sided back": lambda a: a.square(paint(doubleSided=True)) | {"rotation": HALF_TURN},
    "a mirrored front": lambda a: a.square(paint(), NORMAL=None) | {"scale": [-1, 1, 1]},
    "vertex colours": lambda a: a.square(paint(), COLOR_0=COLOURS),
    "coloured instances": _instances,
    "a skin": _skinned,
    "a sparse strip": _sparse,
    "a node's morph weights": _morphed,
    "before znear": lambda a: a.square(paint()) | {"translation": [0, 0, 3.5]},
    "past zfar": lambda a: a.square(paint()) | {"translation": [0, 0, -2.5]},
    "moved emission": lambda a: a.square(_glow(a.texture(offset=[0.5, 0]))),
    "emission with two wraps": lambda a: a.square(_glow(a.texture(wraps=(33071, 33648), scale=[2, 2]))),
    "emission on a second uv": lambda a: a.square(
        _glow(a.texture(uv_set=1), **paint(texture=a.texture())), TEXCOORD_1=1 - UV
    ),
    "cut-out emission from behind": lambda a: (
        a.square(_cut_out(a, emissiveFactor=[0, 0.5, 0.5], doubleSided=True)) | {"rotation": HALF_TURN}
    ),
    "unlit": lambda a: a.square(paint(texture=a.texture(), extensions={"KHR_materials_unlit": {}}), COLOR_0=COLOURS),
    "blended vertex alpha": lambda a: a.square(paint(alphaMode="BLEND"), COLOR_0=COLOURS),
    "masked vertex alpha": lambda a: a.square(_cut_out(a, alphaCutoff=0.25), COLOR_0=COLOURS),
    "Draco": _compressed,
    "colour on a second uv": lambda a: a.square(
        _slope(a) | paint(texture=a.texture(uv_set=1)), TEXCOORD_1=UV[:, ::-1].copy()
    ),
    "a normal map": lambda a: a.square(_slope(a)),
    "a normal map on mirrored uv": lambda a: a.square(_slope(a), TEXCOORD_0=np.float32(UV * [-1, 1])),
    "a mirrored normal map": lambda a: a.square(_slope(a)) | {"scale": [1, -1, 1]},
    "a normal map from behind": lambda a: a.square(_slope(a)) | {"rotation": HALF_TURN},
    "a mesh's own tangents": lambda a: a.square(_slope(a), TANGENT=[[0, -1, 0, -1]] * 4),
}


def write_chart(path, names):
    """Write these cells in a column under a sun. None can shade another."""
    asset = AssetBuilder()
    cells = [
        {"children": [asset.add("nodes", CELLS[name](asset))], "translation": [0, -number, 0]}
        for number, name in enumerate(names)
    ]
    camera = asset.camera(height=len(names), centre=(0, (1 - len(names)) / 2))
    return asset.write(path, *cells, camera, asset.lamp(SUN, rotation=SUN_ROTATION))
