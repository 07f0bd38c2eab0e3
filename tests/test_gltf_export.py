"""`to=gltf`: Khronos's validator accepts the file, and it looks as the fit does."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from browsers import NODE_MODULES
from gltf_assets import SUN, AssetBuilder, paint
from gltf_pictures import block_means, rendered, source_scene
from helpers import ROOT, in_full, read_bitmap
from PIL import Image
from stored_models import KINDS, stored
from texture_sets import QUICK, write_set

import pipeline
from pipeline.exporting import export_run, export_scene
from pipeline.gltf_export.aims import Aims
from pipeline.model.model_file import read_model
from pipeline.quality.images import psnr
from pipeline.references.gltf.accessors import read_accessor
from pipeline.references.gltf.asset import Asset
from pipeline.references.gltf.networks import NETWORKS
from pipeline.run_folder import RunFolder

pytestmark = pytest.mark.slow

LAMP_AND_CAMERA = """
    <integrator type="direct"/>
    <sensor type="perspective">
        <float name="fov" value="40"/>
        <transform name="to_world"><lookat origin="0.5, 1, 8" target="0, 0, 0" up="0, 1, 0"/></transform>
        <film type="hdrfilm"><integer name="width" value="48"/><integer name="height" value="32"/></film>
        <sampler type="independent"/>
    </sensor>
    <emitter type="point"><point name="position" value="-4, 5, 5"/><rgb name="intensity" value="99, 99, 60"/></emitter>
"""


def validator_errors(*files):
    if not (shutil.which("node") and (NODE_MODULES / "gltf-validator").exists()):
        pytest.skip("`make test` installs Khronos's validator where there is npm")
    script = ["node", ROOT / "tests/gltf_validator.js", NODE_MODULES, *files]
    return json.loads(subprocess.run(script, capture_output=True, check=True).stdout)


def on_a_sphere(model, **aims):
    return export_run(RunFolder.finished(model), "gltf", Path("out").absolute(), "neural", Aims(**aims))


def scene_of(*parts):
    Path("mine.xml").write_text(f'<scene version="3.0.0">{LAMP_AND_CAMERA}{"".join(parts)}</scene>')
    return Path("mine.xml").absolute()


def neural(model, more=""):
    return f'<bsdf type="neural"><string name="filename" value="{model}"/>{more}</bsdf>'


def psnr_of_export(scene, **aims):
    """Export a scene, and compare the pictures of the two. Return that PSNR, and the asset."""
    glb = export_scene(scene, "gltf", None, "neural", Aims(**aims))
    assert validator_errors(glb) == []
    pictures = [block_means(rendered(file, 32, spp=128), 2) for file in (scene, source_scene(glb))]
    assert pictures[0].std() > 0.05
    return psnr(*pictures), Asset(glb)


@pytest.mark.parametrize("kind", [kind if kind == "2-collection" else in_full(kind) for kind in KINDS])
def test_each_kind_is_valid_and_its_network_comes_back_whole(kind):
    glb = on_a_sphere(stored(kind), psnr=20, networks="all")
    assert validator_errors(glb) == []
    scene = source_scene(glb)
    assert rendered(scene, 8, spp=2).std() > 0

    (file,) = scene.parent.glob("materials/*.safetensors")
    found, expected = read_model(file), read_model(stored(kind))
    assert np.array_equal(found.flat_weights(), expected.flat_weights())
    assert found.mixture.stored() == expected.mixture.stored()
    if texture := expected.encoding.latents.texture:
        first = texture.grid.starts[Asset(glb).gltf.extensions[NETWORKS]["networks"][0]["latents"]["firstLevel"]]
        assert np.array_equal(found.encoding.latents.texture.texels[first:], texture.texels[first:])
    if kind == "2-collection":
        assert re.findall(r'"member" value="(.*?)"', scene.read_text()) == ["chalk", "gold", "red paint"]


def test_a_standard_material_is_recovered_and_ships_alone(fitted, command):
    asset = AssetBuilder()
    source = paint((0.6, 0.2, 0.1, 1), extensions={"KHR_materials_clearcoat": {"clearcoatFactor": 1}})
    source["pbrMetallicRoughness"]["roughnessFactor"] = 0.6
    source["extensions"]["KHR_materials_clearcoat"]["clearcoatRoughnessFactor"] = 0.2
    run = fitted(asset.write("paint.gltf", asset.square(source)).absolute())

    printed = command("export", f"run={run.directory}", "to=gltf", "out=out")
    assert float(re.search(r"([\d.]+) dB", printed)[1]) > 48
    (found,) = Asset(Path("out/neural.glb")).document["materials"]
    assert found["pbrMetallicRoughness"]["baseColorFactor"] == pytest.approx([0.6, 0.2, 0.1, 1], abs=0.02)
    assert found["pbrMetallicRoughness"]["roughnessFactor"] == pytest.approx(0.6, abs=0.04)
    assert found["extensions"] == {
        "KHR_materials_clearcoat": pytest.approx({"clearcoatFactor": 1, "clearcoatRoughnessFactor": 0.2}, abs=0.06)
    }


def turned_maps(folder):
    """A normal map and colours that lie turned and mirrored over uv."""
    write_set(folder, size=16)
    turn = '<transform name="to_uv"><scale x="-1"/><rotate z="1" angle="90"/></transform>'
    bitmap = (
        '<texture type="bitmap" name="{}"><string name="filename" value="Patch_1K_{}.png"/>' + turn + "{}</texture>"
    )
    colours = f'<bsdf type="principled">{bitmap.format("base_color", "Color", "")}</bsdf>'
    normals = bitmap.format("normalmap", "NormalGL", '<boolean name="raw" value="true"/>')
    (folder / "maps.xml").write_text(f'<bsdf version="3.0.0" type="normalmap">{normals}{colours}</bsdf>')
    return folder / "maps.xml"


def wall(bsdf):
    """A square whose v points down, as on a mesh from a file."""
    Path("wall.obj").write_text(
        "v -2 -2 0\nv 2 -2 0\nv 2 2 0\nv -2 2 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\nf 1/1 2/2 3/3\nf 1/1 3/3 4/4\n"
    )
    return f'<shape type="obj"><string name="filename" value="wall.obj"/>{bsdf}</shape>'


@pytest.mark.parametrize("maps", [turned_maps, in_full(write_set)])
def test_baked_maps_look_as_the_network_does(fitted, maps):
    scene = scene_of(wall(neural(fitted(maps, **QUICK).model_path, '<float name="level" value="0"/>')))
    decibels, asset = psnr_of_export(scene, networks="none")
    assert decibels > 35
    assert {"normalTexture", "pbrMetallicRoughness"} <= asset.material(0).keys()
    assert NETWORKS not in asset.gltf.extensionsUsed
    assert (asset.material(0)["pbrMetallicRoughness"]["metallicFactor"] > 0) == (maps is write_set)


def test_a_low_goal_drops_the_finest_latents(fitted):
    model = fitted(turned_maps, **QUICK).model_path
    glb = export_scene(scene_of(wall(neural(model))), "gltf", None, "neural", Aims(psnr=10, networks="all"))
    first_level = Asset(glb).gltf.extensions[NETWORKS]["networks"][0]["latents"]["firstLevel"]
    assert first_level > 0
    found = rendered(source_scene(glb), 16, spp=64)
    expected = rendered(scene_of(wall(neural(model, f'<float name="level" value="{first_level}"/>'))), 16, spp=64)
    assert psnr(block_means(expected, 2), block_means(found, 2)) > 38


@pytest.mark.parametrize("networks", ["none", "all"])
def test_a_mitsuba_scene_keeps_its_shapes_wrappers_and_lamps(networks, caplog):
    y, x = np.mgrid[:32, :32] / 32
    Image.fromarray(np.uint8(127 + 127 * np.sin(2 * np.pi * (x + 2 * y)))).save("waves.png")
    Image.fromarray(np.uint8(255 * ((x < 0.3) | (y < 0.2)))).save("corner.png")
    image = (
        '<texture type="bitmap" {}><string name="filename" value="{}.png"/><boolean name="raw" value="true"/></texture>'
    )
    chalk = neural(stored("2-collection"), '<string name="member" value="chalk"/>')
    bumps = f'<bsdf type="bumpmap">{image.format("", "waves")}<float name="scale" value="0.1"/>{chalk}</bsdf>'
    holes = f"""<bsdf type="mask">{image.format('name="opacity"', "corner")}{chalk}</bsdf>"""

    def shape(kind, x, y, inside):
        place = f'<transform name="to_world"><scale value="0.7"/><translate x="{x}" y="{y}"/></transform>'
        return f'<shape type="{kind}">{place}{inside}</shape>'

    scene = scene_of(
        shape("rectangle", -2, 0.8, bumps),
        shape("rectangle", 0, 0.8, holes),
        shape("disk", 2, 0.8, '<emitter type="area"><rgb name="radiance" value="2, 0.5, 0.1"/></emitter>'),
        shape("sphere", -2, -0.8, f'<bsdf type="twosided">{chalk}</bsdf>'),
        f'<shape type="shapegroup" id="box"><shape type="cube">{chalk}</shape></shape>',
        shape("instance", 2, -0.8, '<ref id="box"/>'),
        '<emitter type="constant"><float name="radiance" value="1e-6"/><float name="sampling_weight" value="0.01"/>',
        "</emitter>",
    )
    assert psnr_of_export(scene, networks=networks)[0] > 38
    assert "left out of the asset: emitters of the type constant" in caplog.text


@pytest.fixture
def converted(command):
    """An asset with an animation and an image in a file of its own, and its conversion."""
    asset = AssetBuilder()
    Image.new("RGB", (2, 2), "red").save("glow.png")
    glow = {"index": asset.add("textures", {"source": asset.add("images", {"uri": "glow.png"})})}
    node = asset.square(paint(name="paint", emissiveTexture=glow, emissiveFactor=[0.1, 0, 0]))
    times, places = asset.accessor([0.0, 1.0]), asset.accessor([[0.0, 0, 0], [1, 2, 3]])
    moving = {"sampler": 0, "target": {"node": 0, "path": "translation"}}
    asset.add("animations", {"samplers": [{"input": times, "output": places}], "channels": [moving]})
    file = asset.write("a.gltf", node | {"extras": "a note"})
    file.write_text(json.dumps(json.loads(file.read_text()) | {"extensions": {}, "extensionsUsed": ["EXT_unknown"]}))
    command("convert", "scene=a.gltf", "out=converted", "steps=100", "all=true")
    return json.loads(file.read_text())


def test_an_asset_keeps_what_it_has_and_takes_a_fit_that_the_user_puts_in(converted, command):
    assert "its source" in command("export", "scene=converted", "to=gltf")
    glb = Path("converted/export/neural.glb")
    assert validator_errors(glb) == []
    asset = Asset(glb)
    for part in ("materials", "meshes", "nodes", "animations"):
        assert asset.document[part] == converted[part]
    assert read_accessor(asset, converted["animations"][0]["samplers"][0]["output"])[1].tolist() == [1, 2, 3]
    assert asset.image_bytes(0) == Path("glow.png").read_bytes()

    Path("a.gltf").write_text(json.dumps(converted).replace("0.8", "0.1"))
    assert "has changed since it was converted" in command("export", "scene=converted", "to=gltf", status=1)
    Path("a.gltf").write_text(json.dumps(converted))

    scene = Path("converted/scene.xml")
    chalk = f'{stored("2-collection")}"/><string name="member" value="chalk"'
    scene.write_text(re.sub(r'materials/[^"]*model.safetensors"', lambda _: chalk, scene.read_text()))
    command("export", "scene=converted", "to=gltf", "networks=all")
    assert validator_errors(glb) == []
    material = Asset(glb).material(0)
    assert material["extensions"][NETWORKS] == {"network": 0, "settings": {"member": "chalk"}}
    assert material["emissiveFactor"] == [0.1, 0, 0]
    command("render", f"scene={glb}", "height=8", "spp=2", "out=picture")
    assert Path("picture/render.png").exists()

    # A damaged network is named as that.
    content = bytearray(glb.read_bytes())
    content[-100:] = bytes(100)
    glb.write_bytes(content)
    assert "a network's data" in command("render", f"scene={glb}", status=1)


def test_a_rippled_coat_on_a_mesh_without_tangents_is_made_valid(command):
    asset = AssetBuilder()
    coat = {"clearcoatFactor": 1, "clearcoatNormalTexture": asset.texture([[[150, 128, 250]]])}
    coated = paint(name="coated", extensions={"KHR_materials_clearcoat": coat})
    asset.write("a.gltf", asset.square(coated), asset.lamp(SUN))
    assert "tangent space" in " ".join(validator_errors("a.gltf"))
    command("convert", "scene=a.gltf", "out=converted", "keep=[coated]")
    command("export", "scene=converted", "to=gltf")
    assert validator_errors("converted/export/neural.glb") == []


def test_the_users_own_asset_is_never_replaced(command):
    Path("neural.glb").write_bytes(b"glTF of my own")
    assert "would overwrite it" in command("export", f"run={stored('2-delta')}", "to=gltf", "out=.", status=1)
    assert Path("neural.glb").read_bytes() == b"glTF of my own"
    assert "Convert it first" in command("export", "scene=neural.glb", "to=gltf", "out=other", status=1)


IN_BLENDER = """
import bpy
bpy.ops.wm.read_factory_settings(use_empty=True)
bpy.ops.import_scene.gltf(filepath="out/neural.glb")
bpy.ops.object.camera_add(location=(0, -4, 0), rotation=(1.5708, 0, 0))
scene = bpy.context.scene
scene.camera = bpy.context.object
scene.camera.data.type, scene.camera.data.ortho_scale = "ORTHO", 1
scene.world = bpy.data.worlds.new("white")
scene.world.node_tree.nodes["Background"].inputs[0].default_value = (1, 1, 1, 1)
scene.render.engine, scene.render.resolution_x, scene.render.resolution_y = "CYCLES", 8, 8
scene.cycles.samples, scene.cycles.use_denoising = 256, False
scene.render.image_settings.file_format, scene.render.filepath = "OPEN_EXR", __import__("os").path.abspath("cycles.exr")
bpy.ops.render.render(write_still=True)
"""


@pytest.mark.full
def test_a_measured_material_has_its_colour_in_blender(fitted, measured):
    python = os.environ.get("BLENDER_PYTHON") or pytest.skip("set BLENDER_PYTHON to a Python that has bpy")
    on_a_sphere(fitted(measured[-1]).model_path)
    subprocess.run([python, "-c", IN_BLENDER], check=True)

    pipeline.register()
    view = mi.ScalarTransform4f().look_at([0, 0, 4], [0, 0, 0], [0, 1, 0]).scale([0.5, 0.5, 1])
    scene = {
        "type": "scene",
        "integrator": {"type": "path"},
        "camera": {"type": "orthographic", "to_world": view, "film": {"type": "hdrfilm", "width": 8, "height": 8}},
        "sky": {"type": "constant"},
        "sphere": {"type": "sphere", "bsdf": {"type": "measured", "filename": str(measured[-1])}},
    }
    expected = np.array(mi.render(mi.load_dict(scene), spp=256)).mean(axis=(0, 1)).clip(0)
    assert read_bitmap("cycles.exr")[..., :3].mean(axis=(0, 1)) == pytest.approx(expected, abs=0.04)
