"""glTF assets that carry the stored models as networks, for the tests of the plugin and of the page."""

import json
import struct
import zlib
from pathlib import Path

import numpy as np
from gltf_assets import UV, AssetBuilder, paint
from stored_models import COLOUR, stored

import pipeline
from pipeline.gltf_export.aims import Aims
from pipeline.gltf_export.glb import Glb, as_text
from pipeline.gltf_export.materials import Shipment
from pipeline.gltf_export.subject import Subject
from pipeline.references.gltf.asset import Asset
from pipeline.references.gltf.networks import NETWORKS

STAND_IN = (0, 1, 0, 1)  # No network here is green, so a picture shows where a stand-in was drawn.
TURNED = [0, 0, 0.5**0.5, 0.5**0.5]  # by a right angle about z


def neural(kind, settings=None, colour=STAND_IN, texture=None, use=None, **more):
    """Return a material that `with_networks` gives a stored model."""
    return paint(colour, texture, extras={"kind": kind, "settings": settings or {}, "use": use or {}}, **more)


def with_networks(source, path):
    """Write an asset as a .glb, with a network for each `neural` material. No stand-in is fitted, which is slow."""
    pipeline.register()
    shipment = Shipment(Glb.copy_of(Asset(Path(source))), Aims())
    for material in shipment.glb.document["materials"]:
        if wanted := material.pop("extras", None):
            subject = Subject(shipment.model(stored(wanted["kind"])), wanted["settings"])
            shipment.add_network(material, subject, **wanted["use"])
    Path(path).write_bytes(shipment.glb.content())
    return Path(path)


def cells_of(asset):
    """Return nine squares, each of which shows one way to use a network, and the joint of their skin."""
    textured = neural("2-textured")
    chalk = {"member": "chalk"}
    clear_corner = asset.texture([[[0, 255, 0, 255], [0, 255, 0, 0]], [[0, 255, 0, 255], [0, 255, 0, 255]]])
    tilted = asset.texture([[[200, 170, 220], [60, 90, 220]]])
    tangents = np.float32([[1, 0, 0, 1]] * 4)
    instances = {"attributes": {"ROTATION": asset.accessor([TURNED]), "SCALE": asset.accessor([[1, 0.5, 1]])}}
    skin = {"JOINTS_0": np.zeros((4, 4), np.uint8), "WEIGHTS_0": np.float32([[1, 0, 0, 0]] * 4), "TANGENT": tangents}
    joint = asset.add("nodes", {"translation": [1, -1, 0], "rotation": TURNED})
    masked = neural("2-collection", chalk, (1, 1, 1, 1), clear_corner, {"keeps": ["alpha"]}, alphaMode="MASK")
    cells = {
        "textured": asset.square(textured),
        "second uv": asset.square(neural("2-textured", use={"texCoord": 1}), TEXCOORD_1=UV[:, ::-1].copy()),
        "family": asset.square(neural("2-family", {"roughness": 0.6, "base_color": COLOUR})),
        "kept alpha": asset.square(masked),
        "kept normals": asset.square(neural("2-collection", chalk, use={"keeps": ["normal"]}, normalTexture=tilted)),
        "glowing gold": asset.square(neural("2-collection", {"member": "gold"}, emissiveFactor=[0.3, 0.1, 0.4])),
        "no network": asset.square(paint(texture=asset.texture())),
        "instance": asset.square(textured, TANGENT=tangents) | {"extensions": {"EXT_mesh_gpu_instancing": instances}},
        "skin": asset.square(textured, **skin) | {"skin": asset.add("skins", {"joints": [joint]})},
    }
    for index, node in enumerate(list(cells.values())[:-1]):  # The skin's joint places the last.
        node["translation"] = [index % 3 - 1, 1 - index // 3, 0]
    return cells, joint


def write_chart(path):
    """Write those squares in three rows, from -1.5 to 1.5 in x and y. Return the file and the squares' names."""
    asset = AssetBuilder()
    cells, joint = cells_of(asset)
    source = asset.write(Path(path).with_suffix(".gltf"), *cells.values(), {"children": [joint]})
    return with_networks(source, path), list(cells)


def edited(glb, path, edit):
    """Write a copy of an asset. `edit(document, network, program)` may change its first network."""
    content = glb.read_bytes()
    (length,) = struct.unpack_from("<I", content, 12)
    copy = Glb()
    copy.document = json.loads(content[20 : 20 + length])
    copy.binary = bytearray(content[28 + length :])
    network = copy.document["extensions"][NETWORKS]["networks"][0]
    view = copy.document["bufferViews"][network["program"]]
    program = json.loads(zlib.decompress(copy.binary[view["byteOffset"] :][: view["byteLength"]]))
    edit(copy.document, network, program)
    network["program"] = copy.view(zlib.compress(as_text(program)))
    Path(path).write_bytes(copy.content())
    return Path(path)
