"""Mitsuba's bitmap needs two texels a side. An image with one row or one column must look like a larger copy of it."""

import io
from pathlib import Path
from xml.etree import ElementTree

import mitsuba as mi
import numpy as np
import pytest
from gltf_assets import AssetBuilder, data_uri, paint
from gltf_pictures import source_scene
from helpers import interaction
from materialx_files import image, node, open_pbr, write
from neural_assets import neural, with_networks
from PIL import Image

import pipeline
from pipeline.materials.single import load_material
from pipeline.readers.descriptions.scene_file import SceneFile
from pipeline.scenes.gltf_plain import make_plain
from pipeline.scenes.rewrite import SceneCopy

TEXELS = np.uint8([[[200, 170, 220], [90, 140, 240], [128, 60, 230]]])
SMALL = {"1x1": TEXELS[:, :1], "3x1": TEXELS, "1x3": TEXELS.swapaxes(0, 1)}
UV = np.random.default_rng(0).random((2, 16), np.float32)


def widened(texels):
    return np.tile(texels, [4 if side == 1 else 1 for side in texels.shape])


def values(bsdf):
    si = interaction(mi.Vector3f(0.6, 0, 0.8))
    si.uv = mi.Point2f(UV)
    si.dp_du, si.dp_dv = mi.Vector3f(1, 0, 0), mi.Vector3f(0, 1, 0)
    found = np.array(bsdf.eval(mi.BSDFContext(), si, mi.Vector3f(0, 0.6, 0.8)))
    assert found.any()
    return found


def in_every_slot(asset, texture):
    coat = {"clearcoatFactor": 1, "clearcoatRoughnessFactor": 0.5, "clearcoatNormalTexture": texture}
    material = paint(texture=texture, normalTexture=texture, emissiveTexture=texture, emissiveFactor=[1, 1, 1])
    material["pbrMetallicRoughness"]["metallicRoughnessTexture"] = texture
    return asset.square(material | {"alphaMode": "BLEND", "extensions": {"KHR_materials_clearcoat": coat}})


def of_scene(asset):
    pipeline.register()
    return mi.load_file(str(source_scene(asset))).shapes()[0].bsdf()


def gltf(folder, texels):
    asset = AssetBuilder()
    return of_scene(asset.write(folder / "a.gltf", in_every_slot(asset, asset.texture(texels))))


def over_a_network(folder, texels, image_format="PNG"):
    asset = AssetBuilder()
    material = neural("2-collection", {"member": "chalk"}, use={"keeps": ["normal"]}, normalTexture=asset.texture())
    Image.fromarray(texels).save(file := io.BytesIO(), image_format, lossless=True)
    asset.lists["images"][0]["uri"] = data_uri(file.getvalue())
    return of_scene(with_networks(asset.write(folder / "a.gltf", asset.square(material)), folder / "b.glb"))


def maps(folder, texels):
    for role in ("color", "normal_gl", "roughness", "metallic", "opacity"):
        Image.fromarray(texels if role in ("color", "normal_gl") else texels[..., 0]).save(folder / f"a_{role}.png")
    return load_material(folder).surface.bsdf


def materialx(folder, texels):
    Image.fromarray(texels).save(folder / "a.png")
    normal = node("normalmap", "vector3", in_=image("a.png", "vector3"))
    shader = open_pbr(base_color=image("a.png"), specular_roughness=image("a.png", "float"), geometry_normal=normal)
    return load_material(write(folder / "a.mtlx", shader)).surface.bsdf


def new_folder(name):
    Path(name).mkdir()
    return Path(name).absolute()


@pytest.mark.parametrize("size", SMALL)
@pytest.mark.parametrize("read", [gltf, over_a_network, maps, materialx])
def test_a_small_image_looks_like_a_larger_copy(read, size):
    small = read(new_folder("small"), SMALL[size])
    large = read(new_folder("large"), widened(SMALL[size]))
    np.testing.assert_allclose(values(small), values(large), rtol=1e-3, atol=1e-6)


def test_a_normal_map_over_a_network_may_be_webp():
    png, webp = (over_a_network(new_folder(kind), widened(TEXELS), kind) for kind in ("PNG", "WEBP"))
    np.testing.assert_allclose(values(webp), values(png), rtol=1e-5)


def test_a_scene_with_only_mitsubas_plugins_keeps_a_small_emission():
    asset = AssetBuilder()
    copy = SceneCopy(SceneFile(source_scene(asset.write("a.gltf", in_every_slot(asset, asset.texture(TEXELS)))), {}))
    (content,) = make_plain(copy.root, copy.assets).values()
    assert b"bitmap" in ElementTree.tostring(copy.root)
    assert content.startswith(b"PF\n3 2\n")
