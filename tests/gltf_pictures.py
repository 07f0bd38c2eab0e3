"""Two pictures of one glTF asset: three.js's, which shares no code with ours, and that of our Mitsuba scene."""

import base64
import json
import struct
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import mitsuba as mi
import numpy as np
from browsers import NODE_MODULES, chromium, served, watched_page
from gltf_assets import LIGHTS, SUN, SUN_ROTATION, data_uri
from helpers import ROOT

import pipeline
from pipeline.rendering import scenes
from pipeline.scenes.gltf_scene import write_gltf_scene

FINER = 4  # three.js draws this many samples across each pixel


def block_means(picture, side):
    height, width = picture.shape[:2]
    return picture.reshape(height // side, side, width // side, side, -1).mean(axis=(1, 3))


@contextmanager
def three_js(folder):
    """Yield a function that returns the linear picture of an asset that is one file."""
    (folder / "node_modules").symlink_to(NODE_MODULES)
    (folder / "viewer.html").symlink_to(ROOT / "tests/gltf_viewer.html")
    with chromium() as browser, served(folder) as address, watched_page(browser) as page:
        page.goto(f"{address}/viewer.html")
        page.wait_for_function("'view' in window")

        def picture(asset, width, height):
            arguments = [data_uri(asset.read_bytes()), FINER * width, FINER * height]
            content = base64.b64decode(page.evaluate("(list) => view(...list)", arguments))
            return block_means(np.frombuffer(content, "<f4").reshape(FINER * height, -1, 4)[::-1, :, :3], FINER)

        yield picture


def source_scene(asset):
    """Write an asset's Mitsuba scene beside it, and return its file."""
    file = asset.absolute().with_suffix("") / "scene.xml"
    write_gltf_scene(asset, file)
    return file


def loaded(scene_file, height=8):
    """Load a scene whose pixels are plain averages, as those of `three_js` are."""
    tree = ElementTree.parse(scene_file)
    ElementTree.SubElement(tree.find("sensor/film"), "rfilter", type="box")
    tree.find("sensor/sampler").set("type", "multijitter")
    tree.write(scene_file.with_name("boxed.xml"))
    pipeline.register()
    return scenes.load_scene(scene_file.with_name("boxed.xml"), {}, height)


def rendered(scene_file, height, spp=256):
    return np.array(mi.render(loaded(scene_file, height), spp=spp))


def under_a_lamp(glb, path):
    """Write a copy of a .glb with a sun, and a camera that sees all of it from the front."""
    write_gltf_scene(glb, as_given := Path(f"{path}-as-given/scene.xml").absolute())
    bounds = loaded(as_given).bbox()
    content = glb.read_bytes()
    (length,) = struct.unpack_from("<I", content, 12)
    asset = json.loads(content[20 : 20 + length])
    asset["buffers"][0]["uri"] = data_uri(content[28 + length :])

    for material in asset["materials"]:  # A mirror shows no punctual lamp, and three.js blurs it until it does.
        if material.get("pbrMetallicRoughness", {}).get("roughnessFactor", 1) < 0.1:
            material["pbrMetallicRoughness"]["roughnessFactor"] = 0.3

    size = float(max(bounds.extents()))
    lens = {"yfov": 0.27, "aspectRatio": 1, "znear": size, "zfar": 9 * size}
    asset["cameras"] = [{"type": "perspective", "perspective": lens}]
    asset.setdefault("extensions", {})[LIGHTS] = {"lights": [SUN]}
    asset.setdefault("extensionsUsed", []).append(LIGHTS)
    camera = {"camera": 0, "translation": [bounds.center().x, bounds.center().y, bounds.max.z + 3.8 * size]}
    asset["scenes"][0]["nodes"] += [len(asset["nodes"]), len(asset["nodes"]) + 1]
    asset["nodes"] += [camera, {"extensions": {LIGHTS: {"light": 0}}, "rotation": SUN_ROTATION}]
    Path(path).write_text(json.dumps(asset))
    return Path(path)
