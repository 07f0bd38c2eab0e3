"""glTF assets that carry the stored models as networks, for the tests of the plugin and of the page."""

import json
import math
import struct
import zlib
from pathlib import Path
from xml.etree import ElementTree

import mitsuba as mi
import numpy as np
from browsers import psnr
from gltf_assets import HALF_TURN, UV, AssetBuilder, paint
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
TANGENTS = np.float32([[1, 0, 0, 1]] * 4)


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


def _uses_of_networks(asset, **transform):
    """Return squares that each show one way to use a network. The normal map has this transform."""
    chalk = {"member": "chalk"}
    clear_corner = asset.texture([[[0, 255, 0, 255], [0, 255, 0, 0]], [[0, 255, 0, 255], [0, 255, 0, 255]]])
    tilted = asset.texture([[[200, 170, 220]] * 2] * 2, **transform) | {"scale": 0.8}
    bumpy = neural("2-collection", chalk, use={"keeps": ["normal"]}, normalTexture=tilted)
    masked = neural("2-collection", chalk, (1, 1, 1, 1), clear_corner, {"keeps": ["alpha"]}, alphaMode="MASK")
    instancing = {"EXT_mesh_gpu_instancing": {"attributes": {"ROTATION": asset.accessor([TURNED])}}}
    return {
        "textured": asset.square(neural("2-textured")),
        "second uv": asset.square(neural("2-textured", use={"texCoord": 1}), TEXCOORD_1=UV[[1, 3, 0, 2]]),
        "family": asset.square(neural("2-family", {"roughness": 0.6, "base_color": COLOUR})),
        "kept alpha": asset.square(masked),
        "kept normals": asset.square(bumpy, TEXCOORD_0=UV[[2, 3, 0, 1]]),
        "glowing gold": asset.square(neural("2-collection", {"member": "gold"}, emissiveFactor=[0.3, 0.1, 0.4])),
        "instance": asset.square(neural("2-textured"), TANGENT=TANGENTS) | {"extensions": instancing},
    }


def _standard_materials(asset):
    def rough(roughness, metallic, extension, **values):
        material = paint((0.8, 0.4, 0.2, 1), extensions={f"KHR_materials_{extension}": values})
        material["pbrMetallicRoughness"] |= {"roughnessFactor": roughness, "metallicFactor": metallic}
        return asset.square(material)

    tilted = asset.texture([[[200, 170, 220]] * 2] * 2, rotation=1.0)
    moved = asset.texture(wraps=(33648, 33071), scale=[2, 2])
    return {
        "moved texture": asset.square(paint(texture=moved, emissiveFactor=[0.3] * 3, emissiveTexture=asset.texture())),
        "blended, turned normals": asset.square(paint((0.6, 0.7, 0.9, 0.7), alphaMode="BLEND", normalTexture=tilted)),
        "filmed": rough(
            0.4, 1, "iridescence", iridescenceFactor=1, iridescenceIor=1.8, iridescenceThicknessMaximum=300
        ),
        "brushed": rough(0.3, 1, "anisotropy", anisotropyStrength=0.7, anisotropyRotation=0.6),
        "coated": rough(0.6, 1, "clearcoat", clearcoatFactor=1, clearcoatRoughnessFactor=0.3),
        "tinted": rough(0.3, 0, "specular", specularFactor=0.8, specularColorFactor=[0, 4, 9]),
        "frosted": rough(0.4, 0, "transmission", transmissionFactor=0.8),
        "dense": rough(0.4, 0, "ior", ior=2.5),
        "culled": asset.square(paint()) | {"rotation": HALF_TURN},
    }


def _chart(asset, cells, path, *more_nodes):
    """Write squares in rows, about the origin. Return the file and the squares' names."""
    side = math.isqrt(len(cells))
    for index, node in enumerate(cells.values()):
        place = [index % side - (side - 1) / 2, (side - 1) / 2 - index // side, 0]
        (asset.lists["nodes"][0] if "skin" in node else node)["translation"] = place
    source = asset.write(Path(path).with_suffix(".gltf"), *cells.values(), *more_nodes)
    return with_networks(source, path), list(cells)


def write_chart(path):
    """Write nine squares for three.js. The last is placed and turned by its skin's joint."""
    asset = AssetBuilder()
    joint = asset.add("nodes", {"rotation": TURNED})
    bound = {"JOINTS_0": np.zeros((4, 4), np.uint8), "WEIGHTS_0": np.float32([[1, 0, 0, 0]] * 4), "TANGENT": TANGENTS}
    cells = _uses_of_networks(asset) | {
        "no network": asset.square(paint(texture=asset.texture())),
        "skin": asset.square(neural("2-textured"), **bound) | {"skin": asset.add("skins", {"joints": [joint]})},
    }
    return _chart(asset, cells, path, {"children": [joint]})


def write_mixed_chart(path):
    """Write sixteen squares for the page, which must draw standard materials by itself."""
    asset = AssetBuilder()
    return _chart(asset, _uses_of_networks(asset, rotation=1.0) | _standard_materials(asset), path)


def shapes_of(scene_file):
    """Load a scene's shapes, without its lights. Those that glow are never sampled, so that a test's lamp always is."""
    tree = ElementTree.parse(scene_file)
    for element in [x for x in tree.getroot() if x.tag in ("emitter", "integrator")]:
        tree.getroot().remove(element)
    for emitter in tree.iter("emitter"):
        if emitter.find("*[@name='sampling_weight']") is None:
            ElementTree.SubElement(emitter, "float", name="sampling_weight", value="0")
    ElementTree.SubElement(tree.getroot(), "emitter", type="point")  # A scene needs one that is sampled.
    tree.write(bare := scene_file.with_name("bare.xml"))
    pipeline.register()
    return {f"shape{index}": shape for index, shape in enumerate(mi.load_file(str(bare)).shapes())}


def scores_by_cell(found, expected, names):
    """Return the PSNR of each square of a chart that fills two pictures, without the pixels at its edges."""
    count = math.isqrt(len(names))
    side = len(found) // count
    cells = [x.reshape(count, side, count, side, 3).swapaxes(1, 2)[:, :, 1:-1, 1:-1] for x in (found, expected)]
    return {name: float(psnr(*(x[divmod(index, count)] for x in cells))) for index, name in enumerate(names)}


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
