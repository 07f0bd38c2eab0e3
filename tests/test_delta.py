import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
from bsdf_checks import furnace, load_neural, passes_chi2, samples_of
from helpers import SMALL, in_full, interaction, random_pairs, thinned
from texture_sets import QUICK, bitmap, noise

import pipeline
from pipeline import spherical
from pipeline.frameworks.host import on_host
from pipeline.quality.render_metrics import RenderMetrics
from pipeline.references.surface import Surface
from pipeline.rendering.colour import lifted
from pipeline.rendering.energy import _lattice
from pipeline.rendering.preview import preview_scene
from pipeline.rendering.scenes import render

pytestmark = pytest.mark.slow

MATERIALS = {
    "plastic": {"type": "plastic"},
    "conductor": {"type": "conductor", "material": "Au"},
    "dielectric": {"type": "dielectric"},
    "bubble": {"type": "dielectric", "int_ior": 1.0, "ext_ior": 1.33},
    "thindielectric": {"type": "thindielectric"},
    "mask": {"type": "mask", "opacity": 0.6, "a": {"type": "roughplastic"}},
    "null": {"type": "null"},
    "blend": {"type": "blendbsdf", "weight": 0.4, "a": {"type": "dielectric"}, "b": {"type": "roughconductor"}},
}
FLAGS = {"plastic": "DeltaReflection", "dielectric": "DeltaTransmission", "thindielectric": "Null", "mask": "Null"}


@pytest.fixture
def fit(fitted):
    return lambda name: fitted(MATERIALS[name], steps=3000)


def albedo(bsdf, mode, count=2**14):
    """[angle, RGB], to 80° on both sides."""
    cosines = np.cos(np.radians([*range(0, 81, 10), 41, 42, 48.5]))
    wi = spherical.from_angles(np.concatenate([cosines, -cosines]), np.array(1.0))

    def weight(wi, u):
        value = bsdf.sample(mi.BSDFContext(mode), interaction(wi), u.z, mi.Point2f(u.xy))[1]
        return dr.select(dr.isnan(value), 0, value)  # Mitsuba's blend, for a part that is black from this side

    return (
        on_host(weight, wi.repeat(count, 0), np.tile(_lattice(count)[:, :3], (len(wi), 1)))
        .reshape(-1, count, 3)
        .mean(1, float)
    )


@pytest.mark.parametrize("name", thinned(MATERIALS, "plastic", "conductor", "dielectric", "thindielectric", "mask"))
def test_the_albedo_is_the_sources_in_both_modes(name, fit, neural):
    source, network = mi.load_dict(MATERIALS[name]), neural(fit(name))
    for mode in (mi.TransportMode.Radiance, mi.TransportMode.Importance):
        np.testing.assert_allclose(albedo(network, mode), albedo(source, mode), rtol=0.01, atol=1e-3)
    quality = fit(name).summary["quality"]
    assert (quality["verdict"], quality["left_out"]) == ("good", 0)
    assert quality["albedo_error_worst"] < 0.01
    assert name not in FLAGS or mi.has_flag(network.flags(), getattr(mi.BSDFFlags, FLAGS[name]))


@pytest.mark.parametrize("name", ["conductor", "dielectric", "thindielectric"])
def test_an_all_delta_material_is_not_trained_and_samples_as_its_source(name, fit, neural):
    run, (wi, wo) = fit(name), random_pairs(2048)
    assert (run.summary["steps"], run.net(wi, wo).any()) == (0, False)
    assert run.evaluate()["psnr"] > 50
    source, network = mi.load_dict(MATERIALS[name]), neural(run)
    for kind in (mi.BSDFFlags.DeltaReflection, mi.BSDFFlags.DeltaTransmission, mi.BSDFFlags.Null):
        context = mi.BSDFContext()
        context.type_mask = +kind
        expected, found = (samples_of(bsdf, wi, context) for bsdf in (source, network))
        lit = expected[1].max(axis=1) > 0.01
        np.testing.assert_allclose(found[1], expected[1], atol=0.01)
        for column in (0, 2, 3, 4):  # wo, pdf, eta, type
            np.testing.assert_allclose(found[column][lit], expected[column][lit], atol=1e-3)
    through = (on_host(lambda wi, x=x: x.eval_null_transmission(interaction(wi)), wi) for x in (source, network))
    np.testing.assert_allclose(*through, atol=0.01)


def test_the_smooth_part_of_plastic_passes_chi2(fit, neural):
    context = mi.BSDFContext()
    context.type_mask = +mi.BSDFFlags.Smooth
    assert passes_chi2(neural(fit("plastic")), 60, context)


@pytest.mark.parametrize("name", ["plastic", in_full("blend")])
def test_a_furnace_and_a_render_match(name, fit):
    np.testing.assert_allclose(furnace(load_neural(fit(name))), furnace(MATERIALS[name]), rtol=0.01)
    scenes = [mi.load_dict(preview_scene([bsdf], 16)) for bsdf in (MATERIALS[name], load_neural(fit(name)))]
    assert (
        RenderMetrics.between(
            *(np.stack([render(x, 2048, seed) for seed in (0, 1)]) for x in scenes)
        ).psnr_of_fit_at_least
        > 45
    )


def test_a_textured_opacity_cuts_holes(neural):
    opacity = bitmap(np.clip(noise(8, 8, 1, -1, 2), 0, 1))
    material = {"type": "mask", "opacity": opacity, "a": {"type": "diffuse", "reflectance": bitmap(noise(8, 8, 3))}}
    run, wi, uv = pipeline.fit(material, **QUICK), random_pairs(2048)[0], np.random.default_rng(0).random((2048, 2))
    expected, found = (
        on_host(lambda wi, uv, x=x: x.eval_null_transmission(Surface(x).interaction(wi, uv)), wi, uv)
        for x in (mi.load_dict(material), neural(run, level=0))
    )
    assert np.abs(found - expected).mean() < 0.004
    assert run.summary["quality"]["albedo_error_worst"] < 0.02


def test_a_mirror_follows_its_normal_map(neural):
    material = {
        "type": "normalmap",
        "normalmap": bitmap(np.dstack([noise(4, 4, 2, 0.4, 0.6), np.ones((4, 4))])),
        "a": MATERIALS["conductor"],
    }
    wi = spherical.on_side(random_pairs()[0] * [0.5, 0.5, 0] + [0, 0, 0.8], 1)
    wi /= np.linalg.norm(wi, axis=1, keepdims=True)
    found, expected = (samples_of(x, wi) for x in (neural(pipeline.fit(material), level=0), mi.load_dict(material)))
    np.testing.assert_allclose(found[0], expected[0], atol=0.01)
    np.testing.assert_allclose(found[1], expected[1], atol=0.03)


@pytest.mark.parametrize(
    ("other", "spp"), [in_full("scalar_rgb", 256), ("llvm_ad_spectral", 4096), in_full("scalar_spectral", 512)]
)
def test_a_fit_renders_in_another_variant(other, spp, fitted):
    entries = {"type": "neural", "filename": str(fitted("gold", **SMALL).model_path)}
    pipeline.register()
    expected = furnace(entries)
    mi.set_variant(other)
    pipeline.register()
    np.testing.assert_allclose(furnace(entries, spp // 8), expected, rtol=0.03)
    assert pipeline.fit("diffuse", steps=2).summary["variant"] == "llvm_ad_rgb"
    assert mi.variant() == other


@pytest.mark.parametrize("name", [in_full("blend"), "mask"])
def test_a_scalar_variant_draws_the_same_samples(name, fit):
    wi, numbers = random_pairs(64)[0], np.random.default_rng(0).random((64, 3))
    wo, weight, pdf, *_ = samples_of(load_neural(fit(name)), wi)
    mi.set_variant("scalar_rgb")
    bsdf = load_neural(fit(name))
    for i in np.flatnonzero(pdf):
        bs, found = bsdf.sample(mi.BSDFContext(), interaction(mi.Vector3f(wi[i])), numbers[i, 2], numbers[i, :2])
        np.testing.assert_allclose([*bs.wo, *found], [*wo[i], *weight[i]], rtol=2e-3, atol=1e-4)


def test_spectra_keep_white_white_and_gain_nothing():
    mi.set_variant("llvm_ad_spectral")
    si, colours = dr.zeros(mi.SurfaceInteraction3f, 4096), np.random.default_rng(0).random((3, 4096)).round(1)
    si.wavelengths = mi.UnpolarizedSpectrum(np.random.default_rng(1).uniform(360, 830, (4, 4096)).astype(np.float32))
    np.testing.assert_allclose(lifted([1, 1, 1], si), 1, atol=1e-6)
    spectra = np.array(lifted(list(map(mi.Float, colours)), si))
    assert spectra.min() >= 0 and (spectra <= colours.max(axis=0) + 1e-6).all()


def test_mono_is_the_luminance(fitted):
    entries = {"type": "neural", "filename": str(fitted("gold", **SMALL).model_path)}
    pipeline.register()
    expected = furnace(entries) @ [0.2126, 0.7152, 0.0722]
    mi.set_variant("llvm_ad_mono")
    pipeline.register()
    np.testing.assert_allclose(furnace(entries), expected, rtol=0.01)
