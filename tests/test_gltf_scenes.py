"""The Mitsuba scene of a glTF asset, against three.js's own picture of it and against the specification."""

import base64
import json
import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import mitsuba as mi
import numpy as np
import pytest
from browsers import NODE_MODULES
from bsdf_checks import furnace
from gltf_assets import CELLS, COLOURS, HALF_TURN, SUN, AssetBuilder, paint, write_chart
from gltf_pictures import block_means, loaded, rendered, source_scene, three_js, under_a_lamp

import pipeline
from pipeline import PipelineError
from pipeline.readers.descriptions.scene_file import SceneFile
from pipeline.scenes import gltf_scene
from pipeline.scenes.gltf_plain import make_plain
from pipeline.scenes.rewrite import SceneCopy

SIDE = 8  # of a cell, in pixels
# The largest median error of each.
KHRONOS_ASSETS = {
    "AnisotropyDiscTest": 0.1,  # three.js gives a rough metal back the light that the specification's BRDF loses.
    "ClearCoatTest": 0.02,
    "NegativeScaleTest": 0.02,
    "NormalTangentMirrorTest": 0.02,
    "SpecularTest": 0.02,
    "SunglassesKhronos": 0.02,
    "TextureTransformMultiTest": 0.02,
    "TransmissionRoughnessTest": 0.07,  # Its glass shades the wall that is seen through it.
}


@pytest.fixture(scope="module")
def in_three(tmp_path_factory):
    if sys.platform != "linux" or not (NODE_MODULES / "three").exists():
        pytest.skip("it needs the system's Chromium and three.js: install npm, and make test")
    with three_js(tmp_path_factory.mktemp("site")) as picture:
        yield picture


def cells_that_differ(names, ours, theirs, tolerance):
    errors = np.abs(block_means(ours - theirs, 2)).reshape(len(names), -1).max(axis=1)
    return {name: error for name, error in zip(names, errors, strict=True) if not error < tolerance}


@pytest.mark.slow
def test_the_source_scene_matches_three_js_in_every_cell(in_three):
    chart = write_chart("chart.gltf", CELLS)
    height = SIDE * len(CELLS)
    assert not cells_that_differ(CELLS, rendered(source_scene(chart), height), in_three(chart, SIDE, height), 0.01)


@pytest.mark.slow
def test_the_converted_scene_matches_three_js_wherever_its_folder_is(in_three, command):
    names = ["a front", "a culled back", "vertex colours", "coloured instances", "colour on a second uv"]
    chart = write_chart("chart.gltf", names)
    said = command("convert", f"scene={chart}", "out=out", "steps=1000", "experiment=tiny", "threads=1", "all=true")
    assert "kept: varies with a mesh attribute" in said
    moved = Path("out").rename("moved").absolute() / "scene.xml"
    assert moved.read_text().count('type="neural"') >= 2
    height = SIDE * len(names)
    assert not cells_that_differ(names, rendered(moved, height), in_three(chart, SIDE, height), 0.04)


@pytest.mark.full
@pytest.mark.parametrize("name", KHRONOS_ASSETS)
def test_khronos_s_assets_match_three_js_under_a_lamp(name, in_three):
    """three.js has no shadows, no light between surfaces and only a blur for refraction, so some pixels must differ."""
    glb = Path(os.environ.get("GLTF_ASSETS", ""), f"{name}.glb")
    if not glb.is_file():
        pytest.skip("set GLTF_ASSETS to a folder of Khronos's sample assets")
    asset = under_a_lamp(glb, "lit.gltf")
    ours, theirs = (x.clip(0, 1) for x in (rendered(source_scene(asset), 192, spp=16), in_three(asset, 192, 192)))
    errors = np.abs(block_means(ours - theirs, 4)).max(axis=2)
    is_drawn = block_means(np.maximum(ours, theirs), 4).max(axis=2) > 0.01
    assert np.median(errors[is_drawn]) < KHRONOS_ASSETS[name]


def matte(**more):
    return paint((1, 1, 1, 1), extensions={"KHR_materials_specular": {"specularFactor": 0}}, **more)


def floor_under(asset, *nodes):
    """Return the picture of a white unit square, from a camera that is under the other nodes."""
    file = source_scene(asset.write("a.gltf", asset.square(matte()), asset.camera(distance=1.5), *nodes))
    return rendered(file, SIDE)


@pytest.mark.parametrize("double_sided", [False, True])
def test_a_lamp_shines_through_a_roof_as_far_as_its_alpha_lets_it(double_sided):
    asset = AssetBuilder()
    texture = asset.texture([[[0, 0, 0, 0], [0, 0, 0, 51]], [[0, 0, 0, 255], [0, 0, 0, 255]]])
    roof = asset.square(paint(texture=texture, alphaMode="BLEND", doubleSided=double_sided))
    picture = floor_under(asset, roof | {"translation": [0, 0, 9]}, asset.lamp(SUN | {"intensity": np.pi}))
    assert block_means(picture, 4)[..., 0] == pytest.approx(np.array([[1, 0.8], [0, 0]]), abs=0.01)


def test_a_spot_fades_with_its_cone_and_its_range():
    asset = AssetBuilder()
    spot = {"type": "spot", "intensity": np.pi, "range": 1.3, "spot": {"innerConeAngle": 0.1, "outerConeAngle": 0.6}}
    picture = floor_under(asset, asset.lamp(spot, translation=[0, 0, 1]))
    across = (np.arange(64) + 0.5) / 64 - 0.5
    distance = np.sqrt(1 + across**2 + across[:, None] ** 2)
    cone = np.clip((1 / distance - np.cos(0.6)) / (np.cos(0.1) - np.cos(0.6)), 0, 1) ** 2
    expected = block_means(cone * (1 - (distance / 1.3) ** 4) / distance**3, 8)
    assert picture[..., :1] == pytest.approx(expected, abs=0.003)


def test_the_back_of_a_double_sided_light_shines_as_its_front_does():
    means = []
    for material, turn in (({}, {"rotation": HALF_TURN}), ({"doubleSided": True}, {})):
        asset = AssetBuilder()
        panel = asset.square(paint((0, 0, 0, 1), emissiveFactor=[1, 1, 1], **material)) | turn
        means.append(floor_under(asset, panel | {"translation": [0, 0, 2]}, asset.lamp(SUN | {"intensity": 0})).mean())
    assert means == pytest.approx([0.0686] * 2, rel=0.03)  # the form factor of two squares that are two sides apart


def test_a_culled_back_shows_the_sky_and_a_solid_absorbs():
    asset = AssetBuilder()
    volume = {"thicknessFactor": 1, "attenuationDistance": 0.5, "attenuationColor": [0.5, 0.8, 1]}
    extensions = {"volume": volume, "transmission": {"transmissionFactor": 1}, "ior": {"ior": 1}}
    glass = {"pbrMetallicRoughness": {"metallicFactor": 0, "roughnessFactor": 0}}
    face = asset.square(glass | {"extensions": {f"KHR_materials_{name}": x for name, x in extensions.items()}})
    wall = asset.square(paint()) | {"rotation": HALF_TURN, "translation": [0, 0, 2]}
    nodes = [wall, face, face | {"rotation": HALF_TURN, "translation": [0, 0, -1]}, asset.camera()]
    scene = loaded(source_scene(asset.write("a.gltf", *nodes)), SIDE)
    sky = scene.environment().eval(scene.ray_intersect(mi.Ray3f([9, 0, 0], [0, 0, -1]))).numpy().ravel()
    assert np.mean(mi.render(scene, spp=256).numpy(), axis=(0, 1)) / sky == pytest.approx([0.25, 0.64, 1], abs=0.03)


def sheet_under_the_sky(cover):
    """Write a white square in the studio, with some squares before it that face it."""
    asset = AssetBuilder()
    red = asset.square(paint((1, 0, 0, 1)))
    covers = [red | {"translation": [0, 0, 0.05]} | placing for placing in cover]
    return source_scene(asset.write(f"{len(cover)}.gltf", asset.square(matte()), *covers, asset.camera(0.5, 0.5)))


def test_a_face_that_the_camera_looks_through_keeps_no_sky_out():
    mirrored = {"scale": [1, 1, -1], "translation": [0, 0, 0.1]}
    bare, covered = (
        rendered(sheet_under_the_sky(cover), 2, 4096) for cover in ([], [{"rotation": HALF_TURN}, mirrored])
    )
    assert covered.mean(axis=(0, 1)) == pytest.approx(bare.mean(axis=(0, 1)), rel=0.04)


def test_that_face_is_there_again_once_the_camera_is_moved_to_its_front():
    scene = loaded(sheet_under_the_sky([{"rotation": HALF_TURN}]))
    values = mi.traverse(scene.sensors()[0])
    values["to_world"] = mi.Transform4f().translate([0, 0, -4]).scale([0.25, 0.25, 1])
    values.update()
    red, green, _ = np.mean(mi.render(scene, spp=64).numpy(), axis=(0, 1))
    assert red > 5 * green > 0


@pytest.mark.parametrize("gap", [0, 1])
def test_the_far_side_of_a_closed_mesh_is_not_looked_through(gap):
    asset = AssetBuilder()
    far_side = asset.square(paint()) | {"rotation": HALF_TURN, "translation": [0, 0, -gap]}
    wall = asset.square(paint()) | {"translation": [0, 0, -2]}
    file = source_scene(asset.write("a.gltf", asset.square(paint()), far_side, wall, asset.camera()))
    assert 'name="eye"' not in file.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("single_sided", [False, True])
def test_a_surface_declares_its_culled_back_and_may_hold_the_fit_of_a_black_material(fitted, single_sided):
    run = fitted({"type": "diffuse", "reflectance": 0.0}, allow_black=True, steps=1)
    pipeline.register()
    black = {"type": "neural", "filename": str(run.model_path)}
    bsdf = mi.load_dict({"type": "gltf_surface", "base": black, "single_sided": single_sided})
    assert mi.has_flag(bsdf.flags(), mi.BSDFFlags.Null) == single_sided
    assert not np.any(furnace(bsdf, spp=1))


def test_an_edited_material_of_the_source_scene_is_kept():
    asset = AssetBuilder()
    path = asset.write("a.gltf", asset.square(paint()))
    (material,) = source_scene(path).parent.glob("materials/*")
    material.write_text("edited")
    source_scene(path)
    assert Path(f"{material}.old").read_text() == "edited"


def heights_at(asset, *places):
    """Return the z of what is seen from above at each x, or None."""
    hits = loaded(source_scene(asset)).ray_intersect(mi.Ray3f(mi.Point3f(mi.Float(places), 0, 9), [0, 0, -1]))
    return [round(9 - t, 3) if np.isfinite(t) else None for t in hits.t]


def test_a_flat_scale_keeps_a_sheet_and_a_hidden_node_is_gone():
    asset = AssetBuilder()
    square = asset.square(paint())
    child = asset.add("nodes", square | {"translation": [2, 0, 0]})
    hidden = {"children": [child], "extensions": {"KHR_node_visibility": {"visible": False}}}
    shrunk = square | {"scale": [0, 0, 0], "translation": [4, 0, 0]}
    assert heights_at(asset.write("a.gltf", square | {"scale": [1, 1, 0]}, hidden, shrunk), 0, 2, 4) == [0, None, None]


def test_many_instances_share_their_mesh(monkeypatch):
    monkeypatch.setattr(gltf_scene, "FEW_VERTICES", 4)
    asset = AssetBuilder()
    instancing = {"attributes": {"TRANSLATION": asset.accessor([[2, 0, 1], [4, 0, 2]])}}
    path = asset.write("a.gltf", asset.square(paint()) | {"extensions": {"EXT_mesh_gpu_instancing": instancing}})
    assert heights_at(path, 0, 2, 4) == [None, 1, 2]
    assert Path("a/scene.xml").read_text().count('type="instance"') == 2


def test_an_image_that_materials_share_is_stored_once():
    asset = AssetBuilder()
    atlas = asset.texture(np.random.default_rng(0).integers(256, size=(256, 256, 3)))
    materials = [
        paint((x, 1, 1, 1), atlas, emissiveTexture=atlas, emissiveFactor=[x, 1, 1]) for x in np.arange(10) / 10
    ]
    path = asset.write("a.gltf", *map(asset.square, materials))
    written = [file for file in source_scene(path).parent.rglob("*.*") if file.name != "studio.pfm"]
    assert sum(file.stat().st_size for file in written) < path.stat().st_size


@pytest.mark.parametrize(
    ("role", "refusal"), [("occlusionTexture", None), ("normalTexture", "not a whole image"), ("buffer", "outside")]
)
def test_a_file_that_is_not_the_assets_is_never_copied(role, refusal):
    note = b"A note that is no part of the asset, in 48 bytes"
    Path("private.txt").write_bytes(note)
    asset = AssetBuilder()
    square = asset.square(paint() if role == "buffer" else paint(**{role: asset.texture()}))
    asset.lists["buffers" if role == "buffer" else "images"][0]["uri"] = "../private.txt"
    Path("download").mkdir()
    path = asset.write("download/a.gltf", square)
    if refusal:
        with pytest.raises(PipelineError, match=refusal):
            source_scene(path)
    else:
        source_scene(path)
    written = b"".join(file.read_bytes() for file in Path("download").rglob("*.*"))
    assert note not in written
    assert base64.b64encode(note) not in written


def test_a_scene_is_refused_for_a_compression_that_it_requires():
    asset = AssetBuilder()
    path = asset.write("a.gltf", asset.square(paint()))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"extensionsRequired": ["EXT_meshopt_compression"]}))
    with pytest.raises(PipelineError, match="requires EXT_meshopt_compression"):
        source_scene(path)


def test_a_scene_with_only_mitsubas_plugins_keeps_its_emission_and_names_what_it_loses(caplog):
    asset = AssetBuilder()
    dark_spot = asset.lamp({"type": "spot", "intensity": 0, "range": 1})
    nodes = [CELLS["moved emission"](asset), asset.square(paint(), COLOR_0=COLOURS) | {"translation": [2, 0, 0]}]
    file = source_scene(asset.write("a.gltf", *nodes, asset.camera(), dark_spot))
    copy = SceneCopy(SceneFile(file, {}))
    files = make_plain(copy.root, copy.assets) | {place: path.read_bytes() for place, path in copy.assets.items()}
    Path("plain/assets").mkdir(parents=True)
    for place, content in (files | {"scene.xml": ElementTree.tostring(copy.root)}).items():
        Path("plain", place).write_bytes(content)

    assert 'type="gltf_' not in Path("plain/scene.xml").read_text()
    assert "vertex colours" in caplog.text
    assert rendered(Path("plain/scene.xml").absolute(), SIDE) == pytest.approx(rendered(file, SIDE), abs=0.01)
