"""The plugin for GLTFLoader, under each of three.js's renderers, against Mitsuba."""

import re
from pathlib import Path

import numpy as np
import pytest
from browsers import decoded, in_mitsuba, psnr
from gltf_assets import AssetBuilder, paint
from gltf_pictures import source_scene
from helpers import ROOT, thinned
from neural_assets import edited, scores_by_cell, shapes_of, write_chart
from stored_models import stored
from three_sites import LAMP, LAMP_IN_THREE, NEEDS_THREE, RENDERERS, three_js_sites

from pipeline.errors import PipelineError
from pipeline.exporting import export_scene
from pipeline.exports import three
from pipeline.gltf_export.aims import Aims
from pipeline.references.gltf.networks import NETWORKS

pytestmark = NEEDS_THREE

SIZE = 192
VIEW = {"size": SIZE, "eye": [0, 0, 6], "fov": float(np.degrees(2 * np.arctan(1.5 / 6)))}  # from -1.5 to 1.5
SCENE = """<scene version="3.0.0">
    <shape type="rectangle">
        <transform name="to_world">
            <scale x="0.7" y="-0.7"/><rotate y="1" angle="20"/><translate x="-0.7" y="0.7"/>
        </transform>
        <bsdf type="neural"><string name="filename" value="{textured}"/><float name="level" value="0"/></bsdf>
    </shape>
    <shape type="sphere">
        <point name="center" x="0.75" y="0.7" z="0"/><float name="radius" value="0.65"/>
        <bsdf type="neural"><string name="filename" value="{collection}"/><string name="member" value="gold"/></bsdf>
    </shape>
    <shape type="sphere">
        <point name="center" x="0.75" y="-0.75" z="0"/><float name="radius" value="0.65"/>
        <bsdf type="neural"><string name="filename" value="{collection}"/><string name="member" value="chalk"/></bsdf>
    </shape>
</scene>"""


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    with three_js_sites(tmp_path_factory.mktemp("site")) as site_for:
        yield site_for


@pytest.fixture(scope="module")
def folder(sites):
    path = sites("webgl").folder
    (path / three.PLUGIN_FILE).write_bytes(three.loader_plugin())
    return path


@pytest.fixture(scope="module")
def chart(folder):
    return write_chart(folder / "chart.glb")


def run(site, script):
    """Run a script that has `load(url)`, `lamp` and `view`, and return its result."""
    start = """const { GLTFLoader } = await import("three/addons/loaders/GLTFLoader.js");
        const { NeuralMaterials } = await import("./neural-gltf.js");
        const load = (url) => new GLTFLoader().register((parser) => new NeuralMaterials(parser)).loadAsync(url);"""
    return site.page.evaluate(f"async (view) => {{ {start} {LAMP_IN_THREE} {script} }}", VIEW)


def under_the_lamp(scene_file):
    """Return Mitsuba's picture of a scene's shapes. As a rasteriser's, it has one lamp, and one sample a pixel."""
    objects = shapes_of(scene_file) | {"lamp": LAMP}
    return in_mitsuba(objects, VIEW["eye"], VIEW["fov"], SIZE, spp=1, max_depth=2, at_centres=True)


def test_the_manuals_five_lines_draw_a_whole_asset_as_mitsuba_does(sites, folder):
    """The truth is the scene that was exported, so no reader of glTF stands between."""
    scene_file = Path("scene.xml").absolute()
    scene_file.write_text(SCENE.format(textured=stored("2-textured"), collection=stored("2-collection")))
    (folder / three.PLUGIN_FILE).unlink()
    export_scene(scene_file, "gltf", folder, "neural", Aims(networks="all"))

    (example,) = re.findall(r"```js\n(.*?)```", (ROOT / "docs/gltf.md").read_text("utf-8"), re.DOTALL)
    assert len(example.splitlines()) == 5
    (folder / "example.js").write_text(f"export const scene = new THREE.Scene();\n{example}")
    script = """const { scene } = await import("./example.js");
        return stage.frame(scene.add(lamp), view);"""
    pictures = {renderer: decoded(run(sites(renderer), script)) for renderer in RENDERERS}

    expected = under_the_lamp(scene_file)
    for renderer, picture in pictures.items():
        of_mitsuba, of_webgl = psnr(picture, expected), psnr(picture, pictures["webgl"])
        print(f"{renderer}: {of_mitsuba:.1f} dB from Mitsuba, and {of_webgl:.1f} dB from WebGLRenderer")
        assert of_mitsuba > 35
        assert of_webgl > 40


@pytest.mark.parametrize("renderer", thinned(RENDERERS, "webgpu"))
def test_each_use_of_a_network_matches_mitsuba(sites, chart, renderer):
    path, names = chart
    script = "return stage.picture([(await load('chart.glb')).scene, lamp], view);"
    found = decoded(run(sites(renderer), script))
    expected = under_the_lamp(source_scene(path))
    scores = scores_by_cell(found, expected, names)
    assert min(scores.values()) > 35, scores


@pytest.mark.full
@pytest.mark.parametrize("renderer", RENDERERS[1:])
def test_the_renderers_agree_under_every_kind_of_light(sites, chart, renderer):
    """Each renderer filters shadows in its own way, so these have hard edges."""
    script = """await stage.allowAreaLights();
        stage.renderer.shadowMap.type = THREE.BasicShadowMap;
        const { scene } = await load("chart.glb");
        scene.traverse((part) => { part.receiveShadow = true; });
        const blind = Object.assign(new THREE.Mesh(new THREE.BoxGeometry(1, 1, 0.1)), { castShadow: true });
        blind.material.colorWrite = blind.material.depthWrite = false;
        blind.position.set(0.5, 1, 1.5);
        lamp.castShadow = true;
        const others = [new THREE.PointLight("red", 5), new THREE.SpotLight("lime", 5)];
        others.push(new THREE.RectAreaLight("blue", 3, 2, 2));
        others.forEach((light, index) => light.position.set(index - 1, 0.5, 2));
        const environment = await stage.sky("sky.hdr");
        return [[[lamp]], [[lamp, blind]], [others], [[new THREE.HemisphereLight("white", "red")], environment]]
            .map(([lights, environment]) => stage.picture([scene, ...lights], { ...view, size: 48, environment }));"""
    found, expected = ([decoded(url) for url in run(sites(kind), script)] for kind in (renderer, "webgl"))
    assert psnr(found[0], found[1]) < 25
    for picture, of_webgl in zip(found, expected, strict=True):
        assert psnr(picture, of_webgl) > 40


def test_an_asset_without_networks_is_left_as_three_loads_it(sites, folder):
    asset = AssetBuilder()
    asset.write(folder / "plain.gltf", asset.square(paint(texture=asset.texture())))
    script = """const assets = await Promise.all([load("plain.gltf"), new GLTFLoader().loadAsync("plain.gltf")]);
        return assets.map(({ scene }) => {
            const { material } = scene.children[0];
            return [material.constructor.name, Object.keys(material), stage.picture([scene, lamp], { size: 16 })];
        });"""
    with_plugin, without = run(sites("webgl"), script)
    assert with_plugin == without


def first_step(program, op):
    return next(step for step in program["raster"]["prepare"]["steps"] if step[0] == op)


CODE = "1.0; } void main() { discard"
DAMAGE = {
    "op": (lambda _, program: first_step(program, "mul").__setitem__(0, CODE), "unknown op"),
    "constant": (lambda _, program: first_step(program, "constant").__setitem__(2, CODE), "not finite"),
    "argument": (lambda _, program: first_step(program, "argument")[2].update(name=CODE), "unknown argument"),
    "operand": (lambda _, program: first_step(program, "mul")[1].__setitem__(0, 10**6), "no earlier float"),
    "matrix": (lambda _, program: first_step(program, "layer")[2].update(offset=10**8), "outside the weights"),
    "function": (lambda _, program: program["raster"].pop("eval_prepared"), "a function is missing"),
    "lobes": (lambda network, _: network.update(lobeCount=CODE), "number of lobes"),
    "texels": (lambda network, _: network.update(texelsPerArea=CODE), "not finite"),
    "range": (lambda network, _: network.update(ranges=[{"uniform": CODE}]), "range"),
    "size": (lambda network, _: network["latents"].update(width=2**20), "impossible size"),
    "latents": (lambda network, _: network["latents"].update(bufferView=network["weights"]), "compressed data"),
}


@pytest.mark.parametrize("part", DAMAGE)
def test_a_damaged_network_is_named_and_reaches_no_shader(sites, chart, part):
    damage, words = DAMAGE[part]
    edited(chart[0], chart[0].with_stem(part), lambda _, network, program: damage(network, program))
    message = run(sites("webgl"), f"return load('{part}.glb').then(() => 'loaded', (error) => error.message);")
    assert re.match(f"The material number \\d cannot be loaded: a network is damaged: .*{words}", message)


def test_a_later_version_keeps_its_stand_ins(sites, chart):
    edited(
        chart[0], chart[0].with_stem("later"), lambda document, *_: document["extensions"][NETWORKS].update(version=2)
    )
    site = sites("webgl")
    with site.page.expect_console_message(lambda message: "is drawn by its stand-in: it has version 2" in message.text):
        assert run(site, "return (await load('later.glb')).scene.children[0].material.color.toArray();") == [0, 1, 0]


def test_a_users_file_is_not_replaced_by_the_plugin():
    Path(three.PLUGIN_FILE).write_text("mine")
    with pytest.raises(PipelineError, match="is not part of an earlier export"):
        export_scene(Path("scene.xml"), "gltf", Path().absolute(), "neural")
    assert Path(three.PLUGIN_FILE).read_text() == "mine"
