"""`to=three` in Chromium, against Mitsuba. The full tests hold every renderer to the same truths."""

import io
import re
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from browsers import (
    decoded,
    in_mitsuba,
    in_srgb,
    psnr,
    sheet_in_pytorch,
    watched_page,
)
from helpers import ROOT, thinned
from PIL import Image
from stored_models import COLOUR, KINDS, stored, with_keys
from three_sites import LAMP, NEEDS_THREE, RENDERERS, three_js_sites

from pipeline.exports.writing import export
from pipeline.model.model_file import read_model
from pipeline.run_folder import RunFolder

pytestmark = NEEDS_THREE

SIZE = 64
EYE = [0, 0, 4]
FOV = 30
IN_THREE = {"2-family": {"roughness": 0.3, "base_color": COLOUR}, "2-collection": {"member": "gold"}}
# Their red is negative about the normal and positive in a ring around that, which no few round lobes can follow.
RINGED = ("4-gamut", "4-calibration")


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    with three_js_sites(tmp_path_factory.mktemp("site")) as site_for:
        yield site_for


@pytest.fixture(params=thinned(RENDERERS, "webgl"))
def site(sites, request):
    return sites(request.param)


@pytest.fixture
def webgl(sites):
    """The site for what only WebGLRenderer has, or what is the same for every renderer."""
    return sites("webgl")


def within_sphere(picture):
    """Return the pixels that the unit sphere covers wholly."""
    x = np.linspace(-1, 1, len(picture))
    return picture[np.hypot(*np.meshgrid(x, x)) < 0.92]


def keeping_energy(inner):
    """Return a BSDF whose refraction does not compress radiance. In a solid, the way out would undo that."""

    class KeepingEnergy(mi.BSDF):
        def sample(self, _, *arguments):
            return inner.sample(context, *arguments)

        def eval_pdf(self, _, *arguments):
            return inner.eval_pdf(context, *arguments)

    context = mi.BSDFContext(mi.TransportMode.Importance)
    bsdf = KeepingEnergy(mi.Properties())
    bsdf.m_flags = inner.flags()
    return bsdf


def test_the_manuals_example_matches_mitsuba(webgl):
    (example,) = re.findall(r"```html\n(.*?)```", (ROOT / "docs/export.md").read_text("utf-8"), re.DOTALL)
    (webgl.folder / "index.html").write_text(example)
    export(RunFolder.finished(stored("2-textured")), "three", webgl.folder)
    with watched_page(webgl.page.context.browser, viewport={"width": 2 * SIZE, "height": 2 * SIZE}) as page:
        page.goto(webgl.address)
        found = np.asarray(Image.open(io.BytesIO(page.locator("canvas").screenshot())).convert("RGB")) / 255

    ball = webgl.mitsuba_mesh("new THREE.SphereGeometry(1, 64, 32)", "2-textured", level=0)
    expected = in_mitsuba({"ball": ball, "sky": webgl.sky, "lamp": LAMP}, EYE, FOV, 2 * SIZE, spp=36, max_depth=2)
    assert psnr(within_sphere(found), within_sphere(expected)) > 29


@pytest.mark.full
@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"1-every-feature", "2-cut-out", "3-bump", "3-hair", *RINGED}))
def test_each_kind_of_model_matches_mitsuba_under_a_sky(site, kind):
    """The shape is the front half of a sphere, since a rasteriser refracts only once."""
    dome = "new THREE.SphereGeometry(1, 32, 32, 0, Math.PI)"
    script = f"""for (const [key, x] of Object.entries(argument)) material[key] = x.map ? new THREE.Color(...x) : x;
        return stage.picture([new THREE.Mesh({dome}, material)], {{ environment: await stage.sky("sky.hdr") }});"""
    found = decoded(site.run(kind, script, IN_THREE.get(kind, {})))
    properties = {"level": 0} if "level" in KINDS[kind][2] else KINDS[kind][2]
    ball = site.mitsuba_mesh(dome, kind, keeping_energy if kind == "2-delta" else lambda bsdf: bsdf, **properties)
    expected = in_mitsuba({"ball": ball, "sky": site.sky}, EYE, FOV, SIZE, spp=256, max_depth=2)
    assert psnr(within_sphere(found), within_sphere(expected)) > 28


SHEET = """const sheet = new THREE.Mesh(new THREE.PlaneGeometry(2, 2), material);
    const from = (z, objects = [sheet, lamp], size = 16) => {
        lamp.position.z = Math.sign(z) * Math.abs(lamp.position.z);
        return stage.picture(objects, { size, eye: [0, 0, z], fov: 2 * Math.atan(1 / Math.abs(z)) * 180 / Math.PI });
    };"""


def lit_sheet(kind, z=4, size=16, to_lamp=None, **more):
    """Return what the function `from` of SHEET should give."""
    where = {"level": 0} if "level" in KINDS[kind][1] else KINDS[kind][1]
    to_lamp = to_lamp or [1, 2, 3 * np.sign(z)]
    return 2 * sheet_in_pytorch(stored(kind), size, [0, 0, z], to_lamp, **where, **more)


@pytest.mark.parametrize("kind", thinned([kind for kind in KINDS if kind != "2-cut-out"], "3-relief"))
def test_each_kind_of_model_matches_pytorch_under_a_lamp(site, kind):
    script = f"{SHEET} material.setValues(argument); return from(4);"
    found = decoded(site.run(kind, script, IN_THREE.get(kind, {})))
    y = -1 if kind in ("3-relief", "3-bump") else 1
    expected = in_srgb(lit_sheet(kind, frame=(1, y, 1)))
    assert expected.max() > 0.02
    assert psnr(found, expected) > 40


def test_a_normal_map_is_lit_from_the_right_side_when_mirrored_and_from_behind(site):
    script = f"""{SHEET} material.side = THREE.DoubleSide;
        const pictures = [from(4), from(-4)];
        sheet.scale.x = -1;
        pictures.push(from(4), from(-4));
        sheet.scale.x = 1;
        sheet.geometry.attributes.uv.array.forEach((x, i, uv) => {{ uv[i] = i % 2 ? 1 - x : x; }});
        sheet.geometry.attributes.uv.needsUpdate = true;
        pictures.push(from(4));
        sheet.geometry = new THREE.PlaneGeometry(2, 2);
        sheet.geometry.computeTangents();
        material.repeat = [-1, 1];
        return [...pictures, from(4)];"""
    cases = {
        "plain": {},
        "from behind": {"z": -4, "frame": (-1, -1, -1)},
        "negative scale": {"along_u": -1, "frame": (-1, 1, 1)},
        "negative scale, from behind": {"z": -4, "along_u": -1, "frame": (1, -1, -1)},
        "mirrored v": {"along_v": 1, "frame": (1, -1, 1)},
        "negative repeat, with tangents": {"along_u": -1, "frame": (-1, 1, 1)},
    }
    for (name, case), url in zip(cases.items(), site.run("2-textured", script), strict=True):
        assert psnr(decoded(url), in_srgb(lit_sheet("2-textured", **case))) > 40, name
    assert psnr(*(in_srgb(lit_sheet("2-textured", frame=(1, y, 1))) for y in (1, -1))) < 30


def test_a_transparent_sheet_shows_its_back_from_behind(site):
    script = f"""{SHEET} lamp.position.set(3, 0, 2);
        return [{{ transparent: true }}, {{ transparent: false, side: THREE.BackSide }}].map((values) => {{
            material.setValues({{ ...values, needsUpdate: true }});
            return from(-0.6);
        }});"""
    back, front = (in_srgb(lit_sheet("1-every-feature", -0.6, to_lamp=[3, 0, -2], frame=(1, 1, z))) for z in (1, -1))
    assert psnr(back, front) < 35
    for url in site.run("1-every-feature", script):
        assert psnr(decoded(url), back) > 45


def test_glass_loses_no_light(site):
    """In a uniform environment, a ball that absorbs nothing is as bright as that environment."""
    script = """const grey = new THREE.DataTexture(new Uint8Array(4 * 64 * 32).fill(128), 64, 32);
        Object.assign(grey, { mapping: THREE.EquirectangularReflectionMapping, needsUpdate: true });
        const ball = new THREE.Mesh(new THREE.SphereGeometry(), material);
        return stage.picture([ball], { size: 16, environment: grey });"""
    found = within_sphere(decoded(site.run("2-delta", script)))
    np.testing.assert_allclose(found.mean(), in_srgb(0.5), rtol=0.03)


@pytest.mark.parametrize("light", thinned(["lamp", "sky"], "lamp"))
def test_thin_metal_is_as_smooth_as_three_s_own(site, webgl, fitted, light):
    """A wire that is two pixels wide crosses the pixels at a slant. Its brightness should not change along it."""
    polished = {"type": "roughconductor", "distribution": "ggx", "alpha": 0.003}
    fitted(polished, experiment="tiny", steps=500).export("three", site.folder / "polished")
    script = """const wire = new THREE.Mesh(new THREE.CylinderGeometry(0.07, 0.07, 4, 16));
        wire.rotation.z = 0.2;
        lamp.position.set(1, 0.2, 2);
        lamp.visible = argument === "lamp";
        const environment = lamp.visible ? null : await stage.sky("sky.hdr");
        return [material, new THREE.MeshStandardMaterial({ metalness: 1, roughness: 0.055 })].map((x) => {
            wire.material = x;
            return stage.picture([wire, lamp], { size: 32, eye: [0, 0, 40], fov: 3, environment });
        });"""
    ours = decoded(site.run("polished", script, light)[0]).sum(axis=(1, 2))
    stock = decoded(webgl.run("polished", script, light)[1]).sum(axis=(1, 2))
    assert ours.std() / ours.mean() < 1.15 * stock.std() / stock.mean()


def test_an_ao_map_darkens_as_it_does_three_s_own_material(site):
    script = f"""{SHEET} const ambient = new THREE.AmbientLight("white", Math.PI);
        const aoMap = Object.assign(new THREE.DataTexture(Uint8Array.of(77, 0, 0, 255)), {{ needsUpdate: true }});
        const pictures = [from(40, [sheet, ambient], 1)];
        material.setValues({{ aoMap, needsUpdate: true }});
        pictures.push(from(40, [sheet, ambient], 1));
        const context = new OffscreenCanvas(1, 1).getContext("2d");
        material.aoMapIntensity = 0;
        from(40, [sheet, ambient], 1);
        context.drawImage(stage.renderer.domElement, 0, 0);
        const color = `rgb(${{context.getImageData(0, 0, 1, 1).data.slice(0, 3)}})`; // the albedo
        sheet.material = new THREE.MeshPhysicalMaterial({{ color, specularIntensity: 0, aoMap }});
        return [...pictures, from(40, [sheet, ambient], 1)];"""
    open_sky, occluded, stock = map(decoded, site.run("2-horizon", script))
    assert occluded.mean() < 0.9 * open_sky.mean()
    np.testing.assert_allclose(occluded, stock, atol=0.015)


def test_the_colours_of_vertices_and_instances_tint_it(site):
    script = f"""{SHEET} const instances = new THREE.InstancedMesh(sheet.geometry, material, 1);
        instances.setColorAt(0, new THREE.Color(1, 0.5, 0.2));
        sheet.geometry.setAttribute("color", new THREE.Float32BufferAttribute(Array(4).fill([0.3, 1, 1]).flat(), 3));
        material.vertexColors = true;
        return from(4, [instances, lamp]);"""
    expected = in_srgb(lit_sheet("2-horizon") * [0.3, 0.5, 0.2])
    assert psnr(decoded(site.run("2-horizon", script)), expected) > 45


def test_a_users_hook_runs_beside_the_network(webgl):
    script = f"""{SHEET} const pictures = [];
        for (const factor of ["vec3(0.5, 1, 1)", "vec3(1, 0.2, 1)"]) {{
            const earlier = pictures.length ? material.onBeforeCompile : () => {{}};
            material.onBeforeCompile = function (shader, renderer) {{
                earlier.call(this, shader, renderer);
                const [begin, end] = ["#include <begin_vertex>", "#include <opaque_fragment>"];
                shader.vertexShader = shader.vertexShader.replace(begin, "vec3 transformed = position;");
                shader.fragmentShader = shader.fragmentShader.replace(end, `outgoingLight *= ${{factor}};\\n${{end}}`);
            }};
            if (pictures.length) material.customProgramCacheKey = () => factor;
            material.needsUpdate = true;
            pictures.push(from(4));
        }}
        return pictures;"""
    for url, factor in zip(webgl.run("2-horizon", script), ([0.5, 1, 1], [0.5, 0.2, 1]), strict=True):
        assert psnr(decoded(url), in_srgb(lit_sheet("2-horizon") * factor)) > 45


@pytest.mark.parametrize("renderer", thinned(RENDERERS[1:], "webgpu"))
def test_a_users_nodes_run_beside_the_network(sites, renderer):
    script = f"""{SHEET} const {{ output, vec4 }} = stage.webgpu.TSL;
        material.outputNode = output.mul(vec4(0.5, 0.2, 1, 1));
        return from(4);"""
    expected = in_srgb(lit_sheet("2-horizon") * [0.5, 0.2, 1])
    assert psnr(decoded(sites(renderer).run("2-horizon", script)), expected) > 45


@pytest.mark.full
def test_a_change_shows_in_the_next_frame(site):
    """One mesh stays in one scene, where WebGPURenderer skips the uniforms of what it takes to be unchanged."""
    script = """const ball = new THREE.Mesh(new THREE.SphereGeometry(), material);
        const scene = new THREE.Scene().add(ball);
        const sky = await stage.sky("sky.hdr");
        const grey = new THREE.DataTexture(new Uint8Array(4 * 64 * 32).fill(128), 64, 32);
        Object.assign(grey, { mapping: sky.mapping, needsUpdate: true });
        const changes = [() => {}, () => { material.member = "gold"; }, () => { scene.environment = grey; }];
        scene.environment = sky;
        const frames = changes.map((change) => { change(); return stage.frame(scene, { size: 16 }); });
        const fresh = new THREE.Mesh(ball.geometry, material.clone());
        return [...frames, stage.picture([fresh], { size: 16, environment: grey })];"""
    chalk, gold, under_grey, afresh = map(decoded, site.run("2-collection", script))
    assert max(psnr(chalk, gold), psnr(gold, under_grey)) < 30
    assert psnr(under_grey, afresh) > 45


def test_repeat_can_be_assigned(webgl):
    script = """return [new THREE.Vector2(2, 3), [4, 5], 6].map((value) => {
        material.repeat = value;
        return material.clone().repeat.toArray();
    });"""
    assert webgl.run("2-textured", script) == [[2, 3], [4, 5], [6, 6]]


@pytest.mark.parametrize(
    ("kind", "statement", "words"),
    [
        ("2-family", "material.roughness = 7", "roughness must be a number from"),
        ("2-family", "material.roughness = NaN", "roughness must be a number from"),
        ("2-family", "material.roughness = '0.3'", "roughness must be a number from"),
        ("2-family", "material.base_color = 0.5", "base_color must be a colour from"),
        ("2-family", "await load({ base_color: 'no colour' })", "base_color must be a colour from"),
        ("2-family", "await load({ roughnes: 0.3 })", "Its parameters are: roughness, base_color"),
        ("2-textured", "await load({ roughness: 0.3 })", "Its parameters are: none"),
        ("2-textured", "await load({ member: 'gold' })", "The members are: none"),
        ("2-textured", "material.repeat = 'twice'", "repeat must be"),
        ("2-textured", "await load({ latentsUrl: await changed() })", "another model's latents"),
    ],
)
def test_a_wrong_parameter_or_another_models_latents_are_refused(webgl, kind, statement, words):
    script = f"""const load = (values) => stage.load("./{kind}/neural.js", values);
        async function changed() {{
            const bytes = new Uint8Array(await (await fetch("{kind}/neural_latents.ktx2")).arrayBuffer());
            bytes[bytes.length - 1] ^= 1;
            return URL.createObjectURL(new Blob([bytes]));
        }}
        try {{ {statement}; }} catch (error) {{ return error.message; }}
        return "accepted";"""
    assert words in webgl.run(kind, script)


def test_parameters_keep_names_that_are_not_ascii(webgl):
    export(RunFolder.finished(with_keys("größe", "grüße")), "three", webgl.folder / "renamed")
    script = f"{SHEET} material.setValues(argument); return from(4);"
    found = decoded(webgl.run("renamed", script, {"größe": 0.3, "grüße": COLOUR}))
    assert psnr(found, in_srgb(lit_sheet("2-family"))) > 40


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
    script = """await stage.allowAreaLights();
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


def test_another_reader_finds_every_level_in_the_ktx2_file(webgl):
    script = """const { read } = await import("three/addons/libs/ktx-parse.module.js");
        const file = read(new Uint8Array(await (await fetch("2-textured/neural_latents.ktx2")).arrayBuffer()));
        const [format] = file.dataFormatDescriptor;
        const facts = [file.vkFormat, file.layerCount, format.transferFunction, format.samples.length];
        return [facts, file.levels.map((level) => [...level.levelData])];"""
    facts, levels = webgl.run("2-textured", script)
    texture = read_model(stored("2-textured")).encoding.latents
    assert facts == [37, len(texture.scale) // 4, 1, 4]  # R8G8B8A8_UNORM, with a linear transfer function
    for found, texels in zip(levels, texture.levels(), strict=True):
        np.testing.assert_array_equal(np.dstack(np.reshape(found, (-1, *texels.shape[:2], 4))), texels)


def test_a_name_stays_text_and_a_wrong_one_is_named(webgl):
    model = read_model(stored("2-collection"))
    name = "é */ `${x}` \u2028\n</script> /*MODEL*/ null"
    model.replace(material=model.material | {"name": name}).save("named.safetensors")
    export(RunFolder.finished(Path("named.safetensors")), "three", webgl.folder / "named")
    script = "try { material.member = 'lead'; } catch (error) { return [material.name, error.message]; }"
    found, message = webgl.run("named", script)
    assert found == name
    assert "The members are: chalk" in message
