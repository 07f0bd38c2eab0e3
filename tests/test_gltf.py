"""The `gltf` plugin against a transcription of the specification, and the conversion of a whole asset."""

import base64
import json
import struct
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from bsdf_checks import at_uv, passes_chi2, samples_of
from gltf_assets import AssetBuilder, data_uri
from gltf_oracle import specified
from helpers import in_full, random_pairs, read_bitmap, values_of
from lobe_checks import front_queries, load, smape
from materialx_files import write_image
from PIL import Image

import pipeline
from pipeline import PipelineError
from pipeline.materials.single import load_material
from pipeline.quality.cost import source_bytes
from pipeline.references.textured.textures import Textures
from pipeline.rendering import scenes
from pipeline.scenes.gltf_scene import write_gltf_scene

MAP = {"index": 0}
PAINT = {"baseColorFactor": [0.8, 0.4, 0.1, 1], "metallicFactor": 0.3, "roughnessFactor": 0.5}
TRANSFORM = {"offset": [0.3, -0.2], "rotation": 0.4, "scale": [2, 3]}
MOVED_MAP = {"index": 0, "extensions": {"KHR_texture_transform": TRANSFORM}}


def extended(core=PAINT, **extensions):
    return {"pbrMetallicRoughness": core, "extensions": {f"KHR_materials_{name}": x for name, x in extensions.items()}}


def write(*materials, **more):
    """Write an asset whose only texture is random RGBA."""
    write_image("a map.png", channels=4)
    content = {"asset": {"version": "2.0"}, "materials": materials, "textures": [{"source": 0}]}
    Path("a.gltf").write_text(json.dumps(content | {"images": [{"uri": "a%20map.png"}]} | more))
    return Path("a.gltf")


def texels_at(uv):
    """Return the oracle's look-up, which repeats and is bilinear."""
    stored = write_image("a map.png", channels=4)

    def texel(reference, is_srgb):
        if reference is None:
            return np.ones((len(uv), 4))
        texels = stored.copy()
        if is_srgb:
            texels[..., :3] = ((texels[..., :3] + 0.055) / 1.055) ** 2.4
        place = uv @ [1, 1j]
        if "extensions" in reference:  # With v down, a turn against the clock has a negative angle.
            place = (uv * TRANSFORM["scale"]) @ [1, 1j] * np.exp(-1j * TRANSFORM["rotation"]) + complex(
                *TRANSFORM["offset"]
            )
        x = place.real * 8 - 0.5
        y = place.imag * 6 - 0.5
        taps = [(np.floor(x) + right, np.floor(y) + down) for right in (0, 1) for down in (0, 1)]
        return sum(
            ((1 - abs(x - column)) * (1 - abs(y - row)))[:, None] * texels[row.astype(int) % 6, column.astype(int) % 8]
            for column, row in taps
        )

    return texel


TEXTURED = PAINT | {"baseColorTexture": MOVED_MAP, "metallicRoughnessTexture": MAP}
MATERIALS = {
    "default": {},
    "core": {"pbrMetallicRoughness": TEXTURED, "alphaMode": "BLEND"},
    "mask": {"pbrMetallicRoughness": TEXTURED, "alphaMode": "MASK", "alphaCutoff": 0.4},
    "specular and ior": extended(
        specular={"specularTexture": MAP, "specularColorFactor": [9, 2, 1], "specularColorTexture": MAP},
        ior={"ior": 1.8},
    ),
    "clearcoat": extended(
        clearcoat={"clearcoatFactor": 0.9, "clearcoatTexture": MAP, "clearcoatRoughnessFactor": 0.4}
        | {"clearcoatRoughnessTexture": MAP}
    ),
    "sheen": extended(sheen={"sheenColorFactor": [0.9, 0.7, 1], "sheenColorTexture": MAP, "sheenRoughnessFactor": 0.5}),
    "transmission": extended(transmission={"transmissionFactor": 0.9, "transmissionTexture": MAP}),
    "iridescence": extended(
        iridescence={"iridescenceFactor": 0.9, "iridescenceIor": 1.7, "iridescenceThicknessTexture": MAP}
    ),
    "anisotropy": extended(anisotropy={"anisotropyStrength": 0.9, "anisotropyRotation": 0.5, "anisotropyTexture": MAP}),
}


@pytest.mark.parametrize("name", MATERIALS)
def test_a_material_has_the_values_of_the_specification(name):
    wi, wo, uv = front_queries(low=-1, high=2)
    wo[:, 2] = np.abs(wo[:, 2])
    if name == "transmission":
        wo[::3, 2] *= -1
    truth = specified(MATERIALS[name], wi, wo, texels_at(uv))
    assert smape(at_uv(load("gltf", write(MATERIALS[name])), wi, wo, uv), truth) < 0.002


def test_the_base_and_the_coat_each_have_their_own_normal_map():
    coat = {"clearcoatFactor": 1, "clearcoatRoughnessFactor": 0.3, "clearcoatNormalTexture": MAP | {"scale": -0.5}}
    material = extended(clearcoat=coat) | {"normalTexture": MAP}
    path = write(material)
    Image.new("RGB", (1, 1), (160, 100, 240)).save("a map.png")
    wi, wo, uv = front_queries()
    wo[:, 2] = np.abs(wo[:, 2])
    truth = specified(
        material,
        wi,
        wo,
        lambda reference, _: np.tile([160, 100, 240, 255] if reference else 255, (len(wi), 1)) / 255 * np.ones(4),
    )
    loaded = load_material(path)
    assert smape(at_uv(loaded.surface.bsdf, wi, wo, uv), truth) < 0.002
    assert (Textures(loaded.surface).normal, Textures(loaded.surface).has_one_normal) == ("map", False)


def solid(roughness):
    core = {"metallicFactor": 0, "roughnessFactor": roughness}
    return extended(core, transmission={"transmissionFactor": 1}, volume={"thicknessFactor": 1})


def test_a_volume_refracts_much_as_mitsubas_glass():
    theirs = mi.load_dict(
        {"type": "roughdielectric", "distribution": "ggx", "alpha": 0.16, "int_ior": 1.5, "ext_ior": 1.0}
    )
    wi = random_pairs()[0]
    wo = samples_of(theirs, wi)[0]
    crosses = wi[:, 2] * wo[:, 2] < 0
    found = values_of(load("gltf", write(solid(0.4))), wi, wo)
    assert smape(found[crosses], values_of(theirs, wi, wo)[crosses]) < 0.03  # glTF has Schlick's Fresnel term.


ALL_LAYERS = extended(
    sheen={"sheenColorFactor": [1, 1, 1], "sheenRoughnessFactor": 0.5},
    clearcoat={"clearcoatFactor": 1, "clearcoatRoughnessFactor": 0.5},
    transmission={"transmissionFactor": 0.5},
    anisotropy={"anisotropyStrength": 0.5, "anisotropyRotation": 1},
)


@pytest.mark.parametrize(("material", "degrees"), [(ALL_LAYERS, 50), in_full(solid(0.7), 130)])
def test_samples_follow_the_pdf(material, degrees):
    assert passes_chi2(load("gltf", write(material)), degrees, resolution=21)


MISTAKES = {
    "requires KHR_texture_basisu": {
        "extensionsRequired": ["KHR_texture_basisu"],
        "textures": [{"extensions": {"KHR_texture_basisu": {"source": 0}}}],
    },
    "requires KHR_materials_new": {"extensionsRequired": ["KHR_materials_new"], "materials": [extended(new={})]},
    "nothing is ever fetched": {"images": [{"uri": "https://example.invalid/a.png"}]},
    "gone.png does not exist": {"images": [{"uri": "gone.png"}]},
    "refers to image 3": {"textures": [{"source": 3}]},
    "glTF 1.0": {"asset": {"version": "1.0"}},
    "bsdf.id=.*: Red, material_1, Red_2": {"materials": [{"name": "Red"}, {}, {"name": "Red"}]},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_bad_asset_is_refused_by_its_cause(message):
    with pytest.raises(PipelineError, match=message):
        load_material(write({"pbrMetallicRoughness": TEXTURED}, **MISTAKES[message]))


def head_on(path):
    up = np.array([[0.0, 0, 1]])
    return np.pi * values_of(load("gltf", path), up, up)[0]


def test_specular_glossiness_is_a_dielectric_with_that_reflectance():
    older = {"diffuseFactor": [0.8, 0.4, 0.1, 1], "specularFactor": [0.5, 0.2, 0.1], "glossinessFactor": 0.6}
    path = write(extended(pbrSpecularGlossiness=older | {"specularGlossinessTexture": MAP}))
    Image.new("RGBA", (1, 1), (255, 255, 0, 170)).save("a map.png")
    specular = np.array([0.5, 0.2, 0])
    alpha = (1 - 0.6 * 170 / 255) ** 2
    assert head_on(path) == pytest.approx(np.array([0.8, 0.4, 0.1]) * (1 - 0.5) + specular / (4 * alpha**2), rel=1e-3)


def test_a_material_alone_takes_its_vertex_colours_and_is_never_refused_for_its_mesh(caplog):
    asset = AssetBuilder()
    square = asset.square(matte(), COLOR_0=[[1, 0.5, 0]] * 4)
    assert head_on(asset.write("a.gltf", square)) == pytest.approx([1, 0.5, 0], abs=1e-4)
    assert not caplog.text

    asset.lists["extensionsRequired"] = ["EXT_meshopt_compression"]
    for view in asset.lists["bufferViews"]:
        view["extensions"] = {"EXT_meshopt_compression": {}}
    assert head_on(asset.write("a.gltf", square)) == pytest.approx([1, 1, 1], abs=1e-4)
    assert "vertex colours are left out" in caplog.text


@pytest.mark.parametrize("extras", ["a note", [1, 2], 3])
def test_extras_of_any_type_and_a_texture_with_no_image_change_nothing(extras):
    material = matte() | {"extras": extras, "normalTexture": {"index": 0}}
    assert head_on(write(material, textures=[{}], nodes=[{"extras": extras}])) == pytest.approx([1, 1, 1], abs=1e-4)


def test_a_materials_bytes_leave_out_the_rest_of_its_file():
    path = write({"pbrMetallicRoughness": PAINT}, buffers=[{"uri": data_uri(bytes(9999)), "byteLength": 9999}])
    assert 50 < source_bytes(load_material(path)) < 500


def test_what_is_left_out_is_named(caplog):
    load("gltf", write(extended(unlit={}) | {"emissiveFactor": [1, 0, 0], "occlusionTexture": MAP}))
    for word in ("KHR_materials_unlit", "emission", "occlusion"):
        assert word in caplog.text


def test_the_digest_covers_the_images_and_the_grid_follows_the_transform():
    path = write({"pbrMetallicRoughness": {"baseColorTexture": MOVED_MAP}})
    before = load_material(path)
    grid = Textures(before.surface).grid(resolution=None)
    assert (grid.width, grid.height, grid.wrap) == (8, 6, "repeat")
    assert grid.texels_per_area == pytest.approx(8 * 6 * 2 * 3)
    write_image("a map.png", channels=4, seed=1)
    assert load_material(path).fingerprint != before.fingerprint


# Whole assets.


def write_glb(materials, **more):
    """Write a unit square for each material, side by side along x, with an image that is red at its top left."""
    Image.fromarray(np.uint8([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [0, 0, 0]]])).save("corners.png")
    uri = "data:image/png;base64," + base64.b64encode(Path("corners.png").read_bytes()).decode()
    vertices = np.float32([[0, 0, 0, 0, 1], [1, 0, 0, 1, 1], [0, 1, 0, 0, 0], [1, 1, 0, 1, 0]]).tobytes()
    strip = {"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "mode": 5}
    accessor = {"bufferView": 0, "componentType": 5126, "count": 4}
    content = {
        "asset": {"version": "2.0"},
        "buffers": [{"byteLength": len(vertices)}],
        "bufferViews": [{"buffer": 0, "byteLength": len(vertices), "byteStride": 20}],
        "accessors": [accessor | {"type": "VEC3"}, accessor | {"type": "VEC2", "byteOffset": 12}],
        "images": [{"uri": uri}],
        "samplers": [{"magFilter": 9728}],
        "textures": [{"source": 0, "sampler": 0}],
        "materials": materials,
        "meshes": [{"primitives": [strip | {"material": index}]} for index in range(len(materials))],
        "nodes": [{"mesh": index, "translation": [index, 0, 0]} for index in range(len(materials))],
    }
    for key, entries in more.items():
        content[key] = content.get(key, []) + entries if isinstance(entries, list) else entries
    text = json.dumps(content).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(vertices), b"BIN") + vertices
    Path("asset.glb").write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
    return Path("asset.glb")


def matte(**core):
    return extended({"metallicFactor": 0, **core}, specular={"specularFactor": 0})


def test_an_assets_own_camera_and_light_show_its_texture_upright():
    sun = {"type": "directional", "intensity": np.pi}
    asset = write_glb(
        [matte(baseColorTexture=MAP)],
        nodes=[{"camera": 0, "translation": [0.5, 0.5, 2], "extensions": {"KHR_lights_punctual": {"light": 0}}}],
        cameras=[{"type": "orthographic", "orthographic": {"xmag": 0.5, "ymag": 0.5, "znear": 0.1, "zfar": 9}}],
        extensions={"KHR_lights_punctual": {"lights": [sun]}},
    )
    scene_file = Path("source/scene.xml").absolute()
    write_gltf_scene(asset, scene_file)
    pipeline.register()
    picture = scenes.render(scenes.load_scene(scene_file, {}, 16), spp=4, seed=0)
    assert picture[4::8, 4::8].reshape(4, 3) == pytest.approx(np.eye(4, 3), abs=0.01)

    scene_file.write_text(scene_file.read_text().replace('"volpath"', '"direct"'))
    with pytest.raises(PipelineError, match="has been edited"):
        write_gltf_scene(asset, scene_file)


@pytest.mark.slow
def test_a_glb_converts_and_renders_beside_its_original(command):
    asset = write_glb(
        [{"name": "Paint", "pbrMetallicRoughness": PAINT}, {"name": "Twin", "pbrMetallicRoughness": PAINT}]
    )
    said = command("convert", f"scene={asset}", "out=out", "steps=1000", "model.width=12", "model.depth=2", "threads=1")
    assert "2 of 2 materials are now neural" in said
    assert "same as Paint" in said

    command("render", "scene=out", "height=16", "spp=16")
    reference, neural = (read_bitmap(f"out/render/{name}.exr") for name in ("reference", "neural"))
    red, green, blue = reference[8, 10]
    assert red > green > blue
    assert neural[6:10, 4:17].mean(axis=(0, 1)) == pytest.approx(reference[6:10, 4:17].mean(axis=(0, 1)), rel=0.1)
