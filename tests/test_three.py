"""`to=three` in Chromium, against Mitsuba."""

import io
import re
import sys
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from browsers import NODE_MODULES, chromium, decoded, in_mitsuba, mesh_of, psnr, served, watched_page, write_sky
from helpers import ROOT, thinned
from PIL import Image
from stored_models import COLOUR, KINDS, stored

import pipeline
from pipeline.model.model_file import read_model
from pipeline.run_folder import RunFolder
from pipeline.targets.writing import export

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="it runs the system's Chromium"),
    pytest.mark.skipif(not (NODE_MODULES / "three").exists(), reason="three.js is missing: install npm, and make test"),
]

SIZE = 64
EYE = [0, 0, 4]
FOV = 30
LAMP = {"type": "directional", "direction": [-1, -2, -3], "irradiance": 2.0}
LAMP_IN_THREE = "const lamp = new THREE.DirectionalLight('white', 2); lamp.position.set(1, 2, 3);"
IN_THREE = {"2-family": {"roughness": 0.3, "base_color": COLOUR}, "2-collection": {"member": "gold"}}


class Site:
    """A served folder with three.js and a sky, and a page on three_stage.html."""

    def __init__(self, folder, address, page):
        self.folder = folder
        self.address = address
        self.page = page
        (folder / "node_modules").symlink_to(NODE_MODULES)
        (folder / "stage.html").symlink_to(ROOT / "tests/three_stage.html")
        write_sky(folder / "sky.hdr")
        page.goto(f"{address}/stage.html")
        page.wait_for_function("window.stage")

    @property
    def sky(self):
        """The sky as a Mitsuba emitter. three.js starts a map at another azimuth."""
        turn = mi.ScalarTransform4f().rotate([0, 1, 0], 90)
        return {"type": "envmap", "filename": str(self.folder / "sky.hdr"), "to_world": turn}

    def run(self, kind, script, argument=None):
        """Run a script that has `material`, `lamp` and `argument`, and return its result."""
        if not (self.folder / kind).exists():
            export(RunFolder.finished(stored(kind)), "three", self.folder / kind)
        start = f"const material = await stage.load('{self.address}/{kind}/neural.js'); {LAMP_IN_THREE}"
        return self.page.evaluate(f"async (argument) => {{ {start} {script} }}", argument)

    def mitsuba_mesh(self, geometry, kind, **properties):
        """Return one of three.js's geometries with the plugin on it."""
        lists = "[g.attributes.position, g.attributes.normal, g.attributes.uv, g.index].map(x => [...x.array])"
        positions, normals, uvs, faces = self.page.evaluate(f"() => {{ const g = {geometry}; return {lists}; }}")
        pipeline.register()
        bsdf = mi.load_dict({"type": "neural", "filename": str(stored(kind)), "shared": True, **properties})
        return mesh_of(positions, normals, np.reshape(uvs, (-1, 2)) * [1, -1] + [0, 1], faces, bsdf)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    mi.set_variant("llvm_ad_rgb")  # this runs before the fixture that sets it for each test
    folder = tmp_path_factory.mktemp("site")
    with chromium() as browser, served(folder) as address, watched_page(browser) as page:
        yield Site(folder, address, page)


def within_sphere(picture):
    """Return the pixels that the unit sphere covers wholly."""
    x = np.linspace(-1, 1, len(picture))
    return picture[np.hypot(*np.meshgrid(x, x)) < 0.92]


def test_the_manuals_example_matches_mitsuba(site):
    (example,) = re.findall(r"```html\n(.*?)```", (ROOT / "docs/three.md").read_text("utf-8"), re.DOTALL)
    (site.folder / "index.html").write_text(example)
    export(RunFolder.finished(stored("2-textured")), "three", site.folder)
    with watched_page(site.page.context.browser, viewport={"width": 2 * SIZE, "height": 2 * SIZE}) as page:
        page.goto(site.address)
        found = np.asarray(Image.open(io.BytesIO(page.locator("canvas").screenshot())).convert("RGB")) / 255

    ball = site.mitsuba_mesh("new THREE.SphereGeometry(1, 64, 32)", "2-textured", level=0)
    expected = in_mitsuba({"ball": ball, "sky": site.sky, "lamp": LAMP}, EYE, FOV, 2 * SIZE, spp=36, max_depth=2)
    assert psnr(within_sphere(found), within_sphere(expected)) > 29


@pytest.mark.full
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("1-every-feature", "2-cut-out", "3-hair")])
def test_each_kind_of_model_matches_mitsuba_under_a_sky(site, kind):
    """The shape is the front half of a sphere, since a rasteriser refracts only once."""
    dome = "new THREE.SphereGeometry(1, 32, 32, 0, Math.PI)"
    script = f"""for (const [key, x] of Object.entries(argument)) material[key] = x.map ? new THREE.Color(...x) : x;
        return stage.picture([new THREE.Mesh({dome}, material)], {{ environment: await stage.sky("sky.hdr") }});"""
    found = decoded(site.run(kind, script, IN_THREE.get(kind, {})))
    properties = {"level": 0} if "level" in KINDS[kind][2] else KINDS[kind][2]
    ball = site.mitsuba_mesh(dome, kind, **properties)
    expected = in_mitsuba({"ball": ball, "sky": site.sky}, EYE, FOV, SIZE, spp=256, max_depth=2)
    assert psnr(within_sphere(found), within_sphere(expected)) > 28


def test_a_texture_is_the_same_way_up_on_three_s_geometry_and_on_gltfs(site):
    script = """const own = new THREE.PlaneGeometry(2.2, 2.2);
        const unnamed = new THREE.BufferGeometry().copy(own);
        const gltf = unnamed.clone();
        gltf.attributes.uv.array.forEach((x, i, uv) => { uv[i] = i % 2 ? 1 - x : x; });
        const withTangents = gltf.clone();
        withTangents.computeTangents();
        const picture = (geometry) => stage.picture([new THREE.Mesh(geometry, material), lamp]);
        const pictures = [own, gltf, unnamed, withTangents].map(picture);
        material.flipY = false;
        return [...pictures, picture(own)];"""
    own, *others, upside_down = map(decoded, site.run("2-textured", script))
    for other in others:
        assert psnr(other, own) > 45
    assert psnr(upside_down, own) < 25


@pytest.mark.parametrize("kind", thinned(IN_THREE, "2-family"))
def test_properties_choose_the_material_and_a_clone_keeps_its_own(site, kind):
    script = """for (const [key, x] of Object.entries(argument)) material[key] = x.map ? new THREE.Color(...x) : x;
        const clone = material.clone();
        if (material.member) material.member = "chalk"; else material.roughness = material.ranges.roughness.high;
        const geometry = new THREE.SphereGeometry(1, 64, 32).deleteAttribute("uv");
        return [clone, material].map((x) => stage.picture([new THREE.Mesh(geometry, x), lamp]));"""
    clone, changed = map(decoded, site.run(kind, script, IN_THREE[kind]))
    ball = site.mitsuba_mesh("new THREE.SphereGeometry(1, 64, 32)", kind, **KINDS[kind][2])
    expected = in_mitsuba({"ball": ball, "lamp": LAMP}, EYE, FOV, SIZE, spp=4, max_depth=2)
    assert psnr(within_sphere(clone), within_sphere(expected)) > 35
    assert psnr(changed, clone) < 30


@pytest.mark.full
def test_it_takes_shadows_tone_mapping_and_area_lights(site):
    script = """const { RectAreaLightUniformsLib } = await import("three/addons/lights/RectAreaLightUniformsLib.js");
        RectAreaLightUniformsLib.init();
        const wall = Object.assign(new THREE.Mesh(new THREE.PlaneGeometry(3, 3), material), { receiveShadow: true });
        const blind = Object.assign(new THREE.Mesh(new THREE.BoxGeometry(2, 2, 0.1)), { castShadow: true });
        blind.position.set(1, 2, 3).multiplyScalar(0.7);
        const window = new THREE.RectAreaLight("white", 3, 2, 2);
        window.position.set(0, 0, 5);
        const pictures = [[lamp], [Object.assign(lamp.clone(), { castShadow: true }), blind], [window]]
            .map((objects) => stage.picture([wall, ...objects]));
        stage.renderer.toneMapping = THREE.ReinhardToneMapping;
        pictures.push(stage.picture([wall, lamp]));
        stage.renderer.toneMapping = THREE.NoToneMapping;
        return pictures;"""
    lit, shadowed, by_window, mapped = (decoded(url)[24:40, 24:40] for url in site.run("2-collection", script))
    assert shadowed.max() == 0
    assert 0 < mapped.mean() < lit.mean() - 0.02

    place = mi.ScalarTransform4f().look_at([0, 0, 5], [0, 0, 0], [0, 1, 0])
    window = {"type": "rectangle", "to_world": place, "emitter": {"type": "area", "radiance": 3.0}}
    wall = site.mitsuba_mesh("new THREE.PlaneGeometry(3, 3)", "2-collection", member="chalk")
    expected = in_mitsuba({"wall": wall, "window": window}, EYE, FOV, SIZE, spp=16, max_depth=2)
    np.testing.assert_allclose(by_window.mean(), expected[24:40, 24:40].mean(), rtol=0.1)


@pytest.mark.full
def test_a_cut_out_shows_what_is_behind_it(site):
    script = """const behind = new THREE.Mesh(new THREE.PlaneGeometry(3, 3), new THREE.MeshBasicMaterial());
        behind.position.z = -0.1;
        return stage.picture([behind, new THREE.Mesh(new THREE.PlaneGeometry(2.2, 2.2), material)], { size: 128 });"""
    found = decoded(site.run("2-cut-out", script))
    glow = {"type": "area", "radiance": 1.0}
    behind = {"type": "rectangle", "to_world": mi.ScalarTransform4f().translate([0, 0, -0.1]).scale(2), "emitter": glow}
    sheet = site.mitsuba_mesh("new THREE.PlaneGeometry(2.2, 2.2)", "2-cut-out", level=0)
    expected = in_mitsuba({"behind": behind, "sheet": sheet}, EYE, FOV, 128, spp=64, max_depth=2)
    assert expected.std() > 0.1
    assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.95


def test_another_reader_finds_every_level_in_the_ktx2_file(site):
    script = """const { read } = await import("three/addons/libs/ktx-parse.module.js");
        const file = read(new Uint8Array(await (await fetch("2-textured/neural_latents.ktx2")).arrayBuffer()));
        const [format] = file.dataFormatDescriptor;
        const facts = [file.vkFormat, file.layerCount, format.transferFunction, format.samples.length];
        return [facts, file.levels.map((level) => [...level.levelData])];"""
    facts, levels = site.run("2-textured", script)
    texture = read_model(stored("2-textured")).encoding.latents
    assert facts == [37, len(texture.scale) // 4, 1, 4]  # R8G8B8A8_UNORM, with a linear transfer function
    for found, texels in zip(levels, texture.levels(), strict=True):
        np.testing.assert_array_equal(np.dstack(np.reshape(found, (-1, *texels.shape[:2], 4))), texels)


def test_a_name_stays_text_and_a_wrong_one_is_named(site):
    model = read_model(stored("2-collection"))
    name = "é */ `${x}` \u2028\n</script> /*MODEL*/ null"
    model.replace(material=model.material | {"name": name}).save("named.safetensors")
    export(RunFolder.finished(Path("named.safetensors")), "three", site.folder / "named")
    script = "try { material.member = 'lead'; } catch (error) { return [material.name, error.message]; }"
    found, message = site.run("named", script)
    assert found == name
    assert "The members are: chalk" in message
