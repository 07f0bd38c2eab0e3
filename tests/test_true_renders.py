"""What a render shows of a fit, where training did not look. Each truth is the source material, in Mitsuba."""

import json
import shutil
from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
from helpers import interaction, python_bsdf
from PIL import Image

import pipeline
from pipeline.config import compose
from pipeline.domains.base import Points
from pipeline.domains.polished import cut_glint, gathered_glint
from pipeline.exports.writing import export
from pipeline.frameworks.host import new_sampler
from pipeline.kinds.choice import kind_of
from pipeline.materials.single import load_material
from pipeline.model.encoding import Support
from pipeline.model.model_file import read_model
from pipeline.references.surface import Surface
from pipeline.references.textured.textures import Textures
from pipeline.rendering.preview import plane_scene
from pipeline.run_folder import RunFolder

SMALL = {"model": {"width": 16, "depth": 2}, "batch_size": 1024, "threads": 1, "quiet": True}
TEXTURED = Path(__file__).parent / "formats/model-2-textured.safetensors"
UNIT = ((0, 0), (1, 0), (1, 1), (0, 1))
BEYOND = ((0, 0), (3, 0), (3, 3), (0, 3))


def bitmap(values, **more):
    return {"type": "bitmap", "data": mi.TensorXf(np.atleast_3d(values).astype(np.float32)), "raw": True, **more}


def diffuse(texture):
    return {"type": "diffuse", "reflectance": texture}


def neural(path, **more):
    pipeline.register()
    return mi.load_dict({"type": "neural", "filename": str(path), "shared": True, **more})


def scattered(bsdf, uv=(0.5, 0.5), cosine=0.9, count=2**16):
    """The BSDF's own samples at one point."""
    numbers = np.random.default_rng(0).random((3, count), np.float32)
    si = interaction(mi.Vector3f(float(np.sqrt(1 - cosine**2)), 0, cosine))
    si.uv = mi.Point2f(*(dr.opaque(mi.Float, x) for x in uv))
    return bsdf.sample(mi.BSDFContext(), si, mi.Float(numbers[0]), mi.Point2f(numbers[1:]))


def albedo(bsdf, **where):
    return float(np.mean(scattered(bsdf, **where)[1].numpy()))


def quad(path, uvs=UNIT, size=1.0):
    """An OBJ file of a square in the plane z = 0, from the origin. Without uvs it has none."""
    lines = [f"v {size * x} {size * y} 0" for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))]
    lines += [f"vt {u} {v}" for u, v in uvs]
    lines += ["f 1/1 2/2 3/3", "f 1/1 3/3 4/4"] if uvs else ["f 1 2 3", "f 1 3 4"]
    Path(path).write_text("\n".join([*lines, ""]))
    return {"type": "obj", "filename": str(path)}


@pytest.mark.slow
def test_polished_and_frosted_squares_both_keep_their_energy():
    alpha = {"type": "checkerboard", "color0": 0.0, "color1": 0.35}
    material = {"type": "roughconductor", "distribution": "beckmann", "alpha": alpha}
    run = pipeline.fit(material, steps=3000, texture={"resolution": 32}, **SMALL)
    source, fit = mi.load_dict(material), neural(run.model_path, level=0)
    for uv in (0.25, 0.25), (0.75, 0.25):
        assert albedo(fit, uv=uv) == pytest.approx(albedo(source, uv=uv), rel=0.03)
    assert all(level["albedo_error"] < 0.03 for level in run.summary["quality"]["levels"].values())
    assert "smoother than alpha" in (run.directory / "train.log").read_text("utf-8")
    assert run.summary["quality"]["smape"] > 0.2  # It is scored against the perfect polish, which it does not have.


def write_polished_set(folder):
    """Metal whose upper half is polished, under a normal map that strays by a byte or so."""
    folder.mkdir()
    normals = np.rint(np.random.default_rng(0).normal((128, 128, 255), (1, 1, 0), (16, 16, 3)))
    roughness = np.where(np.indices((16, 16))[0] < 8, 0, 128)
    for name, texels in {"Color": 0 * normals + 230, "Roughness": roughness, "NormalGL": normals}.items():
        Image.fromarray(np.uint8(texels)).save(folder / f"Pane_{name}.png")
    return folder


@pytest.mark.slow
def test_a_polished_set_is_fitted_as_it_is(tmp_path):
    run = pipeline.fit(write_polished_set(tmp_path / "set"), bsdf={"metallic": 1}, steps=3000, **SMALL)
    source = mi.load_dict({"type": "principled", "base_color": 0.79, "metallic": 1.0, "roughness": 0.0})

    # A lamp beside the reflection shows the lobe's tail, which grows with the square of alpha.
    wo = [np.sin(0.2), 0, np.cos(0.2)]
    tail = source.eval(mi.BSDFContext(), interaction(mi.Vector3f(0, 0, 1)), mi.Vector3f(*map(float, wo)))
    assert run.net([0, 0, 1], wo, uv=[0.5, 0.25]).mean().item() < 3 * np.mean(tail.numpy())
    fit = neural(run.model_path, level=0)
    found = np.mean([albedo(fit, uv=(u, 0.125), count=2**14) for u in (0.125, 0.375, 0.625, 0.875)])
    assert found == pytest.approx(albedo(source), rel=0.15)


def test_coarse_levels_of_a_polished_set_keep_the_averaged_maps(tmp_path):
    folder = write_polished_set(tmp_path / "set")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)).save(folder / "Pane_Color.png")
    material = load_material({"type": "file", "path": str(folder), "metallic": 1})
    of_maps = np.s_[..., 3:7]  # The colour and the roughness follow the normal.
    finest, *coarser = (level[of_maps] for level in kind_of(material, compose({})).domain.make_latents().levels())
    assert np.ptp(finest, axis=(0, 1)).min() > 200
    for level in coarser:
        side = len(level)
        np.testing.assert_allclose(level, finest.reshape(side, 16 // side, side, -1, 4).mean(axis=(1, 3)), atol=1)


def test_level_1_of_a_polished_set_keeps_all_the_light_of_its_glints(tmp_path):
    material = load_material({"type": "file", "path": str(write_polished_set(tmp_path / "set")), "metallic": 1})
    dataset = kind_of(material, compose({"loss": "by_level"})).dataset

    # Over a cone around the mirror direction, the value and the gathered glint add up to the metal's reflectance.
    count, cosine = 2**17, 0.995
    sampler = new_sampler(0, count)
    wi, wo = mi.Vector3f(0, 0, 1), mi.warp.square_to_uniform_cone(sampler.next_2d(), cosine)
    point = dataset.domain.point(sampler.next_2d() * [1, 0.5], mi.Float(1), mi.Bool(True))
    lesson = dataset.domain.lesson(Points(list(point), material.surface), wi, wo, sampler)
    assert lesson.is_erratic.numpy().mean() < 0.2
    light = lesson.value.x * (2 * np.pi * (1 - cosine)) + lesson.glint.x
    assert light.numpy().mean() == pytest.approx(0.79, rel=0.03)


def test_a_spread_glint_keeps_its_energy_and_its_tail():
    surface = Surface(mi.load_dict({"type": "principled", "base_color": 0.8, "metallic": 1.0, "roughness": 0.0}))
    count = 2**18
    sampler = new_sampler(0, count)
    radius = 0.05
    offset = radius * mi.warp.square_to_uniform_disk(sampler.next_2d())
    wi, wo = mi.Vector3f(0, 0, 1), dr.normalize(mi.Vector3f(offset.x, offset.y, 1))
    value = surface.raw(wi, wo)
    cut = cut_glint(value, surface, wi, wo, mi.Vector3f(*sampler.next_2d(), sampler.next_1d()), 0.006)
    spread = (cut.below + cut.spread).x.numpy()

    assert spread.mean() * np.pi * radius**2 == pytest.approx(0.8, rel=0.03)
    assert spread.max() < value.x.numpy().max() / 15
    is_tail = dr.norm(offset).numpy() > 0.025
    np.testing.assert_array_equal(spread[is_tail], value.x.numpy()[is_tail])


@pytest.mark.parametrize("wi", [(0, 0, 1), (0.8, 0, 0.6), (0, 0.6, -0.8)])
def test_a_gathered_glint_reflects_all_of_its_energy_about_the_normal(wi):
    radius = 0.1
    wi = mi.Vector3f(wi)
    normal = dr.normalize(mi.Vector3f(0.1, -0.2, wi.z / dr.abs(wi.z)))
    offset = mi.warp.square_to_uniform_cone(new_sampler(0, 2**18).next_2d(), float(np.cos(radius)))
    wo = mi.Frame3f(mi.reflect(wi, normal)).to_world(offset)
    value = gathered_glint(Support(reflects_back=True), wi, wo, [normal.x, normal.y]).numpy()
    assert value.mean() * 2 * np.pi * (1 - np.cos(radius)) == pytest.approx(1, rel=0.04)


@pytest.mark.slow
def test_a_family_from_a_roughness_of_zero_keeps_its_energy():
    run = pipeline.fit({"type": "roughconductor"}, vary={"alpha": [0, 0.6]}, steps=3000, **SMALL)
    for alpha in 0.0, 0.001, 0.01:
        assert albedo(neural(run.model_path, alpha=alpha)) == pytest.approx(1, abs=0.04)


@pytest.mark.slow
def test_the_verdict_sees_what_only_sampling_shows():
    """A sampling lobe that is far too narrow leaves every value as it is, and misses most of the light."""
    run = pipeline.fit("gold", steps=600, **SMALL)
    assert (run.summary["quality"]["verdict"], run.summary["quality"]["render_error"] < 0.02) == ("good", True)
    model = read_model(run.model_path)
    lobe = model.mixture.lobes[-1]
    only_a_spike = (type(lobe)("ggx", False, (1e-4, 1e-4), (1.0,) * len(lobe.weights)),)
    model.replace(mixture=type(model.mixture)(only_a_spike, model.mixture.albedo)).save(run.model_path)
    metrics = run.evaluate()
    assert metrics["smape"] == pytest.approx(run.summary["quality"]["smape"])
    assert metrics["verdict"] == "poor"


def decal(side):
    texels = np.full((side, side, 3), 0.8)
    texels[side // 2, side // 2] = 0.1
    return texels


RAMP = np.tile(np.linspace(0.1, 0.9, 16)[None, :, None], (16, 1, 3))


@pytest.mark.parametrize("wrap", ["clamp", "mirror", "repeat"])
def test_the_wrap_mode_is_found_however_little_shows_it(wrap):
    corner_decal = np.roll(decal(512), (100, 100), (0, 1))
    materials = (
        {"type": "conductor", "specular_reflectance": bitmap(RAMP, wrap_mode=wrap)},
        {"type": "roughdielectric", "specular_transmittance": bitmap(RAMP, wrap_mode=wrap)},
        diffuse(bitmap(corner_decal, wrap_mode=wrap)),
    )
    for material in materials:
        assert Textures(load_material(material).surface).grid(None).wrap == wrap


def test_the_finest_texture_keeps_its_texels_up_to_the_limit():
    def grid(material):
        return Textures(load_material(material).surface).grid(None)

    def with_detail(repeats):
        detail = bitmap(np.random.default_rng(0).random((64, 64)), to_uv=mi.ScalarTransform3f().scale(repeats))
        return {"type": "blendbsdf", "weight": 0.5, "a": diffuse(bitmap(RAMP)), "b": diffuse(detail)}

    heights = bitmap(np.random.default_rng(0).random((2, 4096)))
    assert grid({"type": "bumpmap", "scale": 1e-4, "h": heights, "a": {"type": "diffuse"}}).width == 8192
    assert grid(with_detail(64)).sizes[0] == (4096, 4096)
    with pytest.raises(pipeline.PipelineError, match="need 16,384 × 16,384 texels"):
        grid(with_detail(256))


def two_tilings(first, second):
    """A scene's XML for a blend of two waves, which repeat at these rates."""
    Image.fromarray(np.uint8(128 + 100 * np.sin(np.arange(16) * np.pi / 8)) * np.ones((16, 1), "u1")).save("wave.png")
    parts = "".join(
        '<bsdf type="diffuse"><texture type="bitmap" name="reflectance"><string name="filename" value="wave.png"/>'
        f'<transform name="to_uv"><scale value="{scale}"/></transform></texture></bsdf>'
        for scale in (first, second)
    )
    return f'<bsdf type="blendbsdf" id="floor"><float name="weight" value="0.5"/>{parts}</bsdf>'


@pytest.mark.slow
def test_unlike_tilings_hold_over_their_common_period():
    Path("floor.xml").write_text(f'<scene version="3.0.0">{two_tilings(1.5, 2.5)}</scene>')
    run = pipeline.fit("floor.xml", steps=1500, **SMALL)
    si = interaction(up := mi.Vector3f(0, 0, 1))
    si.uv = mi.Point2f(uv := np.random.default_rng(0).uniform(-3, 4, (2, 4096)))
    expected = load_material("floor.xml").surface.bsdf.eval(mi.BSDFContext(), si, up).numpy().T
    found = run.net([0, 0, 1], [0, 0, 1], uv=uv.T).detach().numpy()
    assert np.abs(found - expected).mean() < 0.04 * expected.mean()
    assert run.summary["quality"]["holds_outside"]


@pytest.mark.slow
def test_convert_uses_a_fit_that_never_repeats_only_where_it_holds(command):
    Path("s.xml").write_text(
        '<scene version="3.0.0"><shape type="obj"><string name="filename" value="q.obj"/>'
        f"{two_tilings(1.5, 1.5 * 1.618)}</shape></scene>"
    )
    for uvs, is_used in (UNIT, True), (BEYOND, False):
        quad("q.obj", uvs)
        printed = command("convert", "scene=s.xml", "out=o", "threads=1", "steps=400", "model.width=16", "all=true")
        (entry,) = json.loads(Path("o/conversion.json").read_text())["materials"]
        assert (entry["model"] is not None) == is_used
        assert "does not repeat" in next(line for line in printed.splitlines() if line.startswith("| floor"))


def test_a_python_pattern_says_that_its_resolution_is_a_guess(caplog):
    striped = load_material(python_bsdf(lambda si, wo: wo.z * (0.2 + 0.1 * dr.sin(200 * dr.two_pi * si.uv.x))))
    with caplog.at_level("WARNING"), pytest.MonkeyPatch.context() as patch:
        patch.setattr("pipeline.telemetry.console.ROOT.propagate", True)
        Textures(striped.surface).grid(None)
    assert "texture.resolution" in caplog.text


@pytest.fixture(scope="module")
def levelled(tmp_path_factory):
    """A model of a fine checkerboard, which is plain grey at every level but the first."""
    mi.set_variant("llvm_ad_rgb")
    squares = (np.indices((64, 64)).sum(axis=0) % 2) * 0.8 + 0.1
    settings = SMALL | {"model": {"width": 8, "depth": 1, "inputs": "none"}, "steps": 500}
    material = diffuse(bitmap(squares, filter_type="nearest"))
    return pipeline.fit(material, out=tmp_path_factory.mktemp("levelled") / "run", **settings).model_path


def far_view(shape, bsdf, integrator="path", side=8):
    """A square of side 200 that fills the picture, under a sun."""
    camera = {
        "type": "perspective",
        "fov": 10,
        "to_world": mi.ScalarTransform4f().look_at([100, 100, 800], [100, 100, 0], [0, 1, 0]),
        "film": {"type": "hdrfilm", "width": side, "height": side, "rfilter": {"type": "box"}},
    }
    sun = {"type": "directional", "direction": [0, 0, -1], "irradiance": np.pi}
    scene = {"type": "scene", "integrator": {"type": integrator}, "camera": camera, "sun": sun}
    if shape.pop("instanced", False):
        scene["group"] = {"type": "shapegroup", "shape": shape | {"bsdf": bsdf}}
        turn = mi.ScalarTransform4f().translate([200, 0, 0]).rotate([0, 0, 1], 90)
        return mi.load_dict(scene | {"a": {"type": "instance", "g": {"type": "ref", "id": "group"}, "to_world": turn}})
    return mi.load_dict(scene | {"shape": shape | {"bsdf": bsdf}})


def is_filtered(path, shape, integrator="path", render=lambda scene: mi.render(scene, spp=4)):
    images = [np.array(render(far_view(dict(shape), neural(path, level=x), integrator))) for x in (0, "auto")]
    assert images[0].mean() > 0.01
    return not np.allclose(*images, atol=1e-3)


PALETTE = ((0.005, 0.005),) * 4


@pytest.mark.parametrize(
    ("uvs", "more", "integrator", "expected"),
    [
        (((0, 0), (200, 0), (200, -200), (0, -200)), {}, "path", True),  # its tangents equal the made-up ones
        (BEYOND, {}, "direct", True),
        (BEYOND, {}, "ptracer", False),
        ((), {}, "direct", False),
        (PALETTE, {}, "path", False),
        (PALETTE, {"instanced": True}, "path", False),
    ],
)
def test_only_a_known_footprint_is_filtered(uvs, more, integrator, expected, levelled):
    assert is_filtered(levelled, quad("q.obj", uvs, 200) | more, integrator) == expected


def test_a_progressive_viewer_is_not_blurred(levelled):
    shape = quad("q.obj", BEYOND, 200)
    assert is_filtered(levelled, shape, render=lambda scene: mi.render(scene, spp=1))
    assert not is_filtered(levelled, shape, render=lambda scene: mi.render(scene, spp=1, seed=7))

    def one_of_many(scene):
        with pipeline.seen_from(scene.sensors()[0], spp=2**16):
            return mi.render(scene, spp=4)

    assert not is_filtered(levelled, shape, render=one_of_many)
    assert neural(levelled).needs_differentials()


def test_the_mean_of_many_short_renders_is_as_sharp_as_one_long_render(levelled):
    """The first render takes level 1, where the checkerboard is grey."""
    shape = quad("q.obj", [(x / 12, y / 12) for x, y in BEYOND], 200)
    sharp, auto = (far_view(dict(shape), neural(levelled, level=x), side=4) for x in (0, "auto"))

    def blur(passes):
        images = [sum(np.array(mi.render(x, spp=2, seed=seed)) for seed in range(passes)) for x in (sharp, auto)]
        return np.abs(images[0] - images[1]).mean() / passes

    assert blur(1) > 0.08
    assert blur(32) < 0.015


def test_a_scalar_variant_filters_on_every_thread(levelled):
    mi.set_variant("scalar_rgb")
    before = dr.thread_count()
    try:
        dr.set_thread_count(3)
        scene = far_view(quad("q.obj", BEYOND, 200), neural(levelled), side=12)
        image = np.array(mi.render(scene, integrator=mi.load_dict({"type": "path", "block_size": 2}), spp=2))
    finally:
        dr.set_thread_count(before)
    assert np.abs(image - 0.5).max() < 0.1


def test_gradients_are_taken_at_the_level_that_was_rendered(levelled):
    scene = far_view(quad("q.obj", BEYOND, 200), neural(levelled, trainable=True), "prb")
    parameters = mi.traverse(scene)
    dr.enable_grad(latents := parameters["shape.bsdf.latents"])
    parameters.update()
    dr.backward(dr.mean(mi.render(scene, parameters, spp=4), axis=None))
    gradient = dr.grad(latents).numpy()
    assert gradient[8 * 64 * 64 :].any()
    assert not gradient[: 8 * 64 * 64].any()


@pytest.mark.slow
def test_a_bump_map_holds_on_a_large_and_sheared_mesh():
    y, x = (np.mgrid[:16, :16] + 0.5) * np.pi / 8
    heights = bitmap(0.5 + 0.25 * np.sin(x) + 0.25 * np.sin(y))
    material = {"type": "bumpmap", "scale": 2.5, "heights": heights, "bsdf": {"type": "roughconductor", "alpha": 0.4}}
    run = pipeline.fit(material, steps=2000, **SMALL)
    scene = mi.load_dict({"type": "scene", "quad": quad("q.obj", ((0, 0), (1, 0), (2, 1), (1, 1)), 10)})
    view = np.array([[0.3], [0.4], [0.866]])
    targets = np.random.default_rng(0).uniform(0.2, 9.8, (3, 4096)) * [[1], [1], [0]]
    si = scene.ray_intersect(mi.Ray3f(mi.Point3f(targets + view), mi.Vector3f(np.tile(-view, 4096))))
    wo = si.to_local(mi.Vector3f(-0.3, -0.5, 0.812))
    bsdfs = load_material(material).surface.bsdf, neural(run.model_path, level=0)
    expected, found = (bsdf.eval(mi.BSDFContext(), si, wo).numpy() for bsdf in bsdfs)
    assert np.abs(found - expected).sum() < 0.05 * expected.sum()


@pytest.mark.slow
def test_a_ray_passes_through_a_mask_as_often_as_in_its_source():
    opacity = bitmap(np.tile(np.repeat([0, 0.5, 1], 4), (2, 1)), filter_type="nearest")
    run = pipeline.fit({"type": "mask", "opacity": opacity, "bsdf": diffuse(0.2)}, steps=300, **SMALL)
    fit = neural(run.model_path, level=0)
    for u, cosine, expected, tolerance in (0.1, 0.9, 0, 2e-3), (0.5, 0.9, 0.5, 0.02), (0.5, -0.9, 0.5, 0.02):
        sample, _ = scattered(fit, (u, 0.5), cosine)
        is_hit = ~mi.has_flag(sample.sampled_type, mi.BSDFFlags.Null)
        assert is_hit.numpy().mean() == pytest.approx(expected, abs=tolerance)


def dome(folder):
    """A grey set with a red band along its top, and a raised dome in its middle."""
    x, y = np.meshgrid((np.arange(32) + 0.5) / 16 - 1, 1 - (np.arange(32) + 0.5) / 16)
    slopes = 1.3 * np.dstack([x, y]) * (x * x + y * y < 0.3)[..., None]
    normals = np.dstack([slopes, np.sqrt(1 - (slopes**2).sum(axis=2))])
    folder.mkdir()
    Image.fromarray(np.uint8(np.rint((normals + 1) * 127.5))).save(folder / "Dome_NormalGL.png")
    Image.fromarray(np.uint8(np.where(y[..., None] > 0.7, (200, 0, 0), 200))).save(folder / "Dome_Color.png")
    return folder


def assert_upright_and_lit_from_top(picture):
    redness = (picture[..., 0] - picture[..., 1]).mean(axis=1)
    assert redness.argmax() < len(picture) / 3
    middle, reach = len(picture) // 2, len(picture) // 7
    above, below = (picture[middle + step, middle, 1] for step in (-reach, reach))
    assert above > below


@pytest.mark.slow
def test_the_previews_are_upright_and_a_dome_is_a_dome():
    run = pipeline.fit(dome(Path("dome")), steps=20, **SMALL)
    swatch = np.asarray(Image.open(run.directory / "final_swatch.png").convert("RGB"), float)[22:]
    assert_upright_and_lit_from_top(swatch[:, : len(swatch)])
    scene = mi.load_dict(plane_scene(load_material("dome").surface.bsdf, 32))  # its sun stands beyond the far edge
    assert_upright_and_lit_from_top(np.array(mi.render(scene, spp=16)))


@pytest.mark.parametrize("target", ["c", "glsl", "hlsl", "wgsl", "onnx"])
def test_every_export_says_where_v_and_y_point(target):
    content = export(RunFolder.finished(shutil.copy(TEXTURED, ".")), target, Path("out").absolute()).read_bytes()
    assert b"v = 0 is the top row" in content
    assert b"points against v" in content


@pytest.mark.parametrize("member", ["chalk", "chalk: 1"])
def test_an_optimised_code_is_saved(member):
    bsdf = neural(TEXTURED.with_name("model-2-collection.safetensors"), member=member)
    parameters = mi.traverse(bsdf)
    parameters.update({"code": parameters["code"] * 0.5})
    bsdf.save("changed.safetensors")
    saved = mi.traverse(neural("changed.safetensors", member=member))
    np.testing.assert_array_equal(saved["code"], parameters["code"])


@pytest.mark.parametrize("raw", [False, True])
def test_eight_bit_maps_are_averaged_in_linear_light(raw):
    Image.fromarray(np.uint8(255 * (np.indices((8, 8)).sum(axis=0) % 2)) | np.uint8(1)).convert("RGB").save("c.png")
    surface = load_material(diffuse({"type": "bitmap", "filename": "c.png", "raw": raw})).surface
    up = mi.Vector3f(0, 0, 1)
    before = surface.at(0.0625, 0.0625).raw(up, up).numpy()
    with Textures(surface).averaged(2):
        assert np.pi * surface.raw(up, up).numpy() == pytest.approx(0.5, abs=0.01)
    np.testing.assert_array_equal(surface.at(0.0625, 0.0625).raw(up, up).numpy(), before)
