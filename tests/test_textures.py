import json

import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
import torch
from bsdf_checks import at_uv, load_neural, passes_chi2, queries
from helpers import events, in_full, interaction, interrupted, python_bsdf, random_pairs, same_weights, thinned
from safetensors import safe_open
from texture_sets import QUICK, bitmap, noise, write_set

import pipeline
from pipeline.config import TextureConfig, compose, defaults
from pipeline.domains.learned import LearningPlan
from pipeline.domains.texture import TextureDomain
from pipeline.frameworks.host import new_sampler, on_host
from pipeline.frameworks.traced_latents import latents_at, upload
from pipeline.kinds.choice import kind_of
from pipeline.materials.single import load_material
from pipeline.quality.render_metrics import RenderMetrics
from pipeline.references.surface import Surface
from pipeline.rendering.preview import plane_scene
from pipeline.rendering.scenes import render
from pipeline.sampling.stream import Stream

pytestmark = pytest.mark.slow


@pytest.fixture(params=[{"model": {"width": 20, "depth": 2}}, in_full({})], ids=["small", "default"])
def patch(request, fitted):
    return fitted(write_set, **QUICK | {"steps": 3000} | request.param)


def test_a_set_fits_at_every_level_in_one_stable_kernel(patch):
    summary, levels = patch.summary, patch.summary["quality"]["levels"]
    assert (summary["engine"], summary["recompiles"], summary["kernels_per_step"]) == ("fused", 0, 0.005)
    assert levels["0"]["psnr"] > 38
    assert all(levels[level]["psnr"] > levels[level]["psnr_of_averaged_maps"] + 6 for level in "345")
    with safe_open(patch.model_path, "numpy") as file:
        assert (file.metadata()["format_version"], file.get_tensor("latents.bytes.0").nbytes) == ("4", 8 * 32 * 32)
        assert "path" not in file.metadata()["material"]


def test_a_coarse_target_is_the_mean_of_the_bsdf_over_its_texels():
    material = load_material({"type": "roughconductor", "alpha": bitmap(noise(8, 16, 1, 0.1, 0.6))})
    rows = kind_of(material, defaults()).dataset.held_out(64, seed=0, level=2)
    shifts = np.stack(np.meshgrid(*[np.arange(4) - 1.5] * 2), axis=-1).reshape(-1, 2) / (16, 8)
    mean = np.mean([at_uv(material.surface.bsdf, rows.wi, rows.wo, rows.point[:, :2] + x) for x in shifts], axis=0)
    np.testing.assert_allclose(rows.value, mean, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("filter_type", ["bilinear", "nearest"])
def test_texels_that_alternate_keep_their_filter(filter_type):
    checks = bitmap(np.indices((8, 8)).sum(axis=0) % 2, filter_type=filter_type)
    grid = TextureDomain(load_material({"type": "diffuse", "reflectance": checks}), TextureConfig()).grid
    assert grid.is_nearest == (filter_type == "nearest")


def test_a_normal_map_is_kept_exactly_between_its_texels():
    corners = np.uint8([[[40, 128, 220], [210, 90, 190]], [[128, 128, 255], [100, 230, 170]]])
    coloured = {"type": "roughplastic", "diffuse_reflectance": bitmap(noise(2, 2, 3))}
    material = load_material({"type": "normalmap", "normalmap": bitmap(corners / 255), "a": coloured})
    latents = TextureDomain(material, TextureConfig()).make_latents()

    # These points lie between the centres of the upper two texels.
    along = np.linspace(0, 1, 9, dtype=np.float32)
    x, y, *_ = latents_at(latents, [0.25 + 0.5 * along, 0 * along + 0.25, 0 * along], upload(latents))
    left, right = 2 * (corners[0] / 255) - 1
    mixed = left + along[:, None] * (right - left)
    expected = mixed[:, :2] / np.linalg.norm(mixed, axis=1, keepdims=True)
    np.testing.assert_allclose(np.column_stack([x, y]), expected, atol=1e-3)


@pytest.mark.parametrize(("side", "latents", "extra"), [(1024, "auto", 0.4), (1024, "baked", 0), (256, "auto", 0)])
def test_the_focus_goes_to_the_finest_level_that_can_be_learned(side, latents, extra):
    material = load_material({"type": "diffuse", "reflectance": bitmap(noise(4, 4, 3))})

    def fractions(focus):
        domain = TextureDomain(material, TextureConfig(resolution=side, latents=latents, focus=focus))
        _, _, level = domain.draw(new_sampler(0, 2**17), mi.UInt32(0)).coordinates
        return np.bincount(np.ceil(level.numpy()).astype(int), minlength=11) / 2**17

    expected = (1 - extra) * fractions(0.0) + 0.5 * extra * (np.arange(11) == 2)
    expected[0] = 0.5
    np.testing.assert_allclose(fractions(0.4), expected, atol=0.01)


@pytest.mark.parametrize(("steps", "batch_size"), [(100, 1024), (7, 3001)])
def test_stratified_points_cover_each_level_evenly_and_every_batch_gets_its_share(steps, batch_size):
    material = load_material({"type": "diffuse", "reflectance": bitmap(noise(4, 4, 3))})
    dataset = kind_of(material, compose({"texture": {"resolution": 8, "stratified": True}})).dataset
    stream = Stream(dataset, dataset.encoding(), batch_size, steps, seed=0, with_directions=True)
    u, v, level = stream.hand_off(stream.launch(0))[..., stream.layout.point].permute(2, 0, 1).numpy()

    # Half of the points are at level 0, and a third of the others at each of the rest. Chance would be far less even.
    for whole, fraction in enumerate([1 / 2, 1 / 6, 1 / 6, 1 / 6]):
        is_there = np.ceil(level) == whole
        np.testing.assert_allclose(is_there.sum(axis=1), fraction * batch_size, atol=0.3 * batch_size**0.5)
        side = min(8 >> whole, 4)
        counts, _, _ = np.histogram2d(u[is_there], v[is_there], side, [(0, 1), (0, 1)])
        np.testing.assert_allclose(counts, counts.mean(), atol=counts.mean() ** 0.5)
    assert np.abs(np.where(level == 0, u - 0.5, 0).mean(axis=1)).max() < 0.02


@pytest.mark.parametrize(("channels", "first"), [(8, 8 * 8), (4, 0)])
def test_level_0_is_learned_only_if_it_cannot_hold_the_maps(channels, first):
    maps = {"diffuse_reflectance": bitmap(noise(8, 8, 3)), "specular_reflectance": bitmap(noise(8, 8, 3, seed=1))}
    domain = TextureDomain(load_material({"type": "plastic"} | maps), TextureConfig(channels=channels))
    latents = domain.make_latents()
    assert domain.learned_part(latents, LearningPlan(samples=10**9)).first == first
    assert domain.learned_part(latents, LearningPlan()).first == 0


@pytest.mark.parametrize("level", [0, 1.4, 3, 9])
def test_the_plugin_is_the_module(level, patch, neural):
    wi, wo, uv = queries()
    expected = patch.net(wi, wo, uv=uv, level=level).detach()
    np.testing.assert_allclose(at_uv(neural(patch, level=level), wi, wo, uv), expected, rtol=2e-3, atol=1e-6)


def test_the_module_broadcasts_and_says_what_it_needs(patch, neural):
    up = torch.tensor([0.0, 0, 1])
    assert patch.net(up, up, uv=torch.rand(5, 7, 2), level=torch.rand(7)).shape == (5, 7, 3)
    assert patch.net(up, up, uv=[np.nan, 1e30]).shape == (3,)
    with pytest.raises(pipeline.PipelineError, match="is textured"):
        patch.net(up, up)
    with pytest.raises(RuntimeError, match="level=fine"):
        neural(patch, level="fine")


@pytest.mark.parametrize(("uv", "level"), [((0.05, 0.1), 0), ((0.2, 0.13), 0), ((0.6, 0.4), 2.5)])
def test_sampling_passes_chi2_at_a_texel(uv, level, patch, neural):
    assert passes_chi2(Surface(neural(patch, level=level), uv).as_bsdf(), 50, cell_samples=24)


def test_a_plane_renders_like_its_source_and_a_far_one_better(patch):
    source, network = load_material(patch.material).surface.bsdf, load_neural(patch)
    near = [mi.load_dict(plane_scene(bsdf, 32)) for bsdf in (source, network)]
    figures = RenderMetrics.between(*(np.stack([render(scene, 256, seed) for seed in (0, 1)]) for scene in near))
    assert figures.psnr_of_fit_at_least > 38
    assert figures.noise_ratio < 1.5
    figures = patch.render(height=32, spp=8)
    assert figures["receding_psnr"] > figures["receding_psnr_of_source"] + 1
    assert patch.evaluate()["levels"] == json.loads(json.dumps(patch.summary["quality"]["levels"]))
    assert {"receding", "render", "levels", "evaluation_swatch"} <= set(events(patch.directory).Tags()["images"])


def test_prb_reaches_the_latents_and_they_save(patch):
    bsdf = load_neural(patch, trainable=True, level=0)
    scene = mi.load_dict(plane_scene(bsdf, 8) | {"integrator": {"type": "prb", "max_depth": 2}})
    parameters = mi.traverse(scene)
    key = next(key for key in parameters.keys() if key.endswith(".latents"))  # noqa: SIM118
    dr.enable_grad(parameters[key])
    parameters.update()
    dr.backward(dr.mean(mi.render(scene, parameters, spp=64, seed=1), axis=None))
    gradient = dr.grad(parameters[key]).numpy()
    assert gradient[: 8 * 32 * 32].any() and not gradient[8 * 32 * 32 :].any()
    step = 0.02 * np.sign(gradient) * (np.arange(len(gradient)) % 8 >= 2)
    start = parameters[key].numpy().copy()

    def brightness(latents):
        parameters.update({key: mi.Float(latents)})
        return np.mean(mi.render(scene, spp=64, seed=1))

    darker, brighter = brightness(start - step), brightness(start + step)
    assert (brighter - darker) / 2 == pytest.approx(step @ gradient, rel=0.03)
    bsdf.save("changed.safetensors")
    wi, wo, uv = queries()
    saved = pipeline.load("changed.safetensors")(wi, wo, uv=uv).detach().numpy()
    assert np.abs(saved - at_uv(bsdf, wi, wo, uv)).mean() < 0.01 * saved.mean()


@pytest.mark.full
def test_a_textured_run_resumes_exactly_and_gives_its_batches(tmp_path, monkeypatch):
    folder, settings = write_set(tmp_path / "set"), {"steps": 60, "log_interval": 20, "batch_size": 128}
    interrupted(monkeypatch, folder, out="cut", **settings)
    assert same_weights(pipeline.fit(folder, **settings).directory, pipeline.fit(resume="cut").directory)
    batch = next(pipeline.batches(folder, **settings))
    finest = (batch.point[:, 2] == 0).numpy()
    wi, wo, point, value = (x.numpy()[finest] for x in (batch.wi, batch.wo, batch.point, batch.value))
    np.testing.assert_allclose(
        at_uv(load_material(folder).surface.bsdf, wi, wo, point[:, :2]), value, rtol=1e-2, atol=1e-5
    )


def diffuse(texture):
    return {"type": "diffuse", "reflectance": texture}


def turned():
    return mi.ScalarTransform3f().rotate(30).scale([3, 2])


MATERIALS = {
    "mirrored": lambda: diffuse(bitmap(noise(5, 7, 3), wrap_mode="mirror", to_uv=turned())),
    "clamped and nearest": lambda: diffuse(bitmap(noise(6, 4, 3), wrap_mode="clamp", filter_type="nearest")),
    "checkerboard": lambda: diffuse({"type": "checkerboard", "to_uv": turned(), "color1": [0.9, 0.5, 0.1]}),
    "two sizes": lambda: {
        "type": "roughplastic",
        "diffuse_reflectance": bitmap(noise(4, 4, 3)),
        "specular_reflectance": bitmap(noise(8, 8, 1), to_uv=mi.ScalarTransform3f().scale(4)),
    },
    "bumped": lambda: {"type": "bumpmap", "scale": 0.02, "h": bitmap(noise(8, 8, 1)), "a": {"type": "principled"}},
    "two-sided": lambda: {
        "type": "twosided",
        "a": {
            "type": "normalmap",
            "normalmap": bitmap(noise(4, 4, 3, 0.4, 0.6) + np.array([0, 0, 0.4])),
            "a": {"type": "principled"},
        },
    },
    "glass": lambda: {"type": "roughdielectric", "alpha": bitmap(noise(4, 4, 1, 0.2, 0.5))},
    "python": lambda: python_bsdf(lambda si, wo: wo.z * (0.2 + 0.1 * dr.sin(dr.two_pi * si.uv.x))),
}


# Baking each kind compiles kernels of its own. The tests of `patch`, of bumps and of delta lobes fit still other kinds.
@pytest.mark.parametrize("name", thinned(MATERIALS, "mirrored"))
def test_every_kind_of_texture_fits_beyond_the_unit_square(name):
    material = MATERIALS[name]()
    run, (wi, wo), uv = pipeline.fit(material, **QUICK), random_pairs(4096), queries()[2]
    expected = at_uv(load_material(material).surface.bsdf, wi, wo, uv)
    assert np.abs(run.net(wi, wo, uv=uv).detach().numpy() - expected).mean() < 0.04 * expected.mean()
    assert run.summary["recompiles"] == 0


@pytest.mark.full
def test_a_bump_follows_the_size_of_the_surface(neural):
    material = MATERIALS["bumped"]() | {"scale": 0.05}
    bsdfs, (wi, wo, uv) = (
        (load_material(material).surface.bsdf, neural(pipeline.fit(material, **QUICK), level=0)),
        queries(),
    )

    def on_a_larger_square(bsdf):
        def evaluate(wi, wo, uv):
            si = interaction(wi)
            si.uv, si.dp_du, si.dp_dv = uv, mi.Vector3f(3, 0, 0), mi.Vector3f(0, -2, 0)
            return bsdf.eval(mi.BSDFContext(), si, wo)

        return on_host(evaluate, wi, wo, uv)

    expected, found = map(on_a_larger_square, bsdfs)
    assert np.abs(found - expected).mean() < 0.04 * expected.mean()


def test_a_poor_textured_fit_is_called_poor():
    run = pipeline.fit(diffuse(bitmap(noise(32, 32, 3))), **QUICK, texture={"resolution": 4})
    assert run.summary["quality"]["verdict"] == "poor"
