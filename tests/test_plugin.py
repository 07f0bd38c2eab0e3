import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
import torch
from bsdf_checks import furnace, load_neural, passes_chi2, samples_of
from helpers import PRESETS, SMALL, in_full, interaction, preset, random_pairs, thinned, values_of

import pipeline
from pipeline import spherical
from pipeline.frameworks import traced
from pipeline.frameworks.host import on_host

THIN = {"type": "principledthin", "diff_trans": 0.5, "spec_trans": 0.6, "roughness": 0.5}
TWO_FACED = {"type": "twosided", "a": {"type": "diffuse"}, "b": {"type": "roughconductor", "alpha": 0.3}}


@pytest.fixture(autouse=True)
def registered(variant):
    pipeline.register()


@pytest.fixture
def entries_of(fitted, weights_form):
    """The plugin's dictionary for a fit of a preset or a material."""

    def entries(material, **properties):
        run = fitted(material) if isinstance(material, str) else fitted(material, steps=1500)
        return {"type": "neural", "filename": str(run.model_path)} | weights_form | properties

    return entries


@pytest.fixture
def small_gold(fitted):
    """The plugin's dictionary as users write it, so with the weights compiled in."""
    return {"type": "neural", "filename": str(fitted("gold", **SMALL).model_path)}


@pytest.mark.slow
@pytest.mark.parametrize("name", thinned(PRESETS, "diffuse", "sharp", "brushed", "principled", "glass"))
def test_sampling_passes_chi2(name, entries_of):
    bsdf = mi.load_dict(entries_of(name))
    # Mitsuba's quadrature needs finer cells for a narrow lobe, whichever BSDF has it.
    cell_samples = 64 if name in ("sharp", "glass") else 24
    for degrees in (15, 50, 78, *((165, 140, 105) if name == "glass" else ())):
        assert passes_chi2(bsdf, degrees, cell_samples=cell_samples), degrees


@pytest.mark.slow
@pytest.mark.parametrize("material", [THIN, in_full(TWO_FACED)], ids=["thin", "two-faced"])
def test_thin_and_two_faced_materials_pass_chi2(material, entries_of):
    bsdf = mi.load_dict(entries_of(material))
    assert passes_chi2(bsdf, 40)
    assert passes_chi2(bsdf, 125)


@pytest.mark.slow
@pytest.mark.parametrize("name", thinned(PRESETS, "diffuse", "brushed", "glass"))
def test_values_weights_and_densities(name, entries_of, fitted):
    bsdf, net = mi.load_dict(entries_of(name)), fitted(name).net
    wi, anywhere = random_pairs(4096)
    wo, weight, pdf, eta, _, _, value, density = samples_of(bsdf, wi)
    valid = pdf > 0
    assert valid[wi[:, 2] > 0].mean() > 0.85
    assert not weight[~valid].any()
    np.testing.assert_allclose(density[valid], pdf[valid], rtol=1e-5)
    np.testing.assert_allclose(weight[valid], value[valid] / density[valid, None], rtol=1e-5)
    expected_eta = np.where(wi[:, 2] * wo[:, 2] > 0, 1, np.where(wi[:, 2] > 0, 1.5, 1 / 1.5))
    np.testing.assert_allclose(eta[valid], expected_eta[valid], rtol=1e-6)

    in_torch = net(torch.tensor(wi), torch.tensor(anywhere)).detach().numpy()
    np.testing.assert_allclose(values_of(bsdf, wi, anywhere), in_torch, rtol=3e-4, atol=1e-7)
    densities = on_host(lambda wi, wo: bsdf.pdf(mi.BSDFContext(), interaction(wi), wo), wi, anywhere)
    assert (densities[in_torch.max(axis=1) > 0] > 0).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", PRESETS)
def test_shared_weights_give_the_same_values(name, fitted):
    wi, wo = random_pairs(4096)
    found = values_of(load_neural(fitted(name), shared=True), wi, wo)
    np.testing.assert_allclose(found, fitted(name).net(wi, wo).detach(), rtol=3e-4, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("name", thinned(PRESETS, "glass"))
def test_a_white_furnace_matches_the_original(name, fitted):
    np.testing.assert_allclose(furnace(load_neural(fitted(name))), furnace(preset(name).source), rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap",
    [
        in_full(lambda inner: {"type": "twosided", "inner": inner}),
        lambda inner: {"type": "blendbsdf", "weight": 0.3, "inner": inner, "other": {"type": "diffuse"}},
        in_full(lambda inner: {"type": "mask", "opacity": 0.6, "inner": inner}),
        lambda inner: {"type": "normalmap", "normalmap": {"type": "rgb", "value": [0.6, 0.5, 0.9]}, "inner": inner},
    ],
    ids=["twosided", "blendbsdf", "mask", "normalmap"],
)
def test_it_nests(wrap, small_gold):
    np.testing.assert_allclose(furnace(wrap(small_gold)), furnace(wrap(preset("gold").source)), rtol=0.01)


@pytest.mark.slow
def test_flags_follow_the_material(entries_of):
    flags = mi.BSDFFlags
    diffuse, brushed, glass = (mi.load_dict(entries_of(name)) for name in ("diffuse", "brushed", "glass"))
    assert diffuse.flags() == flags.DiffuseReflection | flags.FrontSide
    assert brushed.flags() == flags.GlossyReflection | flags.FrontSide | flags.Anisotropic
    original = preset("glass").surface.bsdf
    assert [glass.flags(index) for index in range(glass.component_count())] == [original.flags(0), original.flags(1)]
    albedo = diffuse.eval_diffuse_reflectance(interaction(mi.Vector3f(0, 0, 1)))
    np.testing.assert_allclose(np.ravel(albedo), [0.2, 0.25, 0.7], rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "type_mask", "component"),
    [
        ("Importance", "All", 2**32 - 1),
        ("Radiance", "Reflection", 2**32 - 1),
        ("Importance", "All", 1),
        ("Radiance", "Diffuse", 2**32 - 1),
    ],
)
def test_contexts_mean_what_they_mean_to_the_original(mode, type_mask, component, entries_of):
    context = mi.BSDFContext(getattr(mi.TransportMode, mode), +getattr(mi.BSDFFlags, type_mask), component)
    bsdf, original = mi.load_dict(entries_of("glass")), preset("glass").surface.bsdf
    wi, wo = random_pairs(8192)
    assert spherical.smape(values_of(bsdf, wi, wo, context), values_of(original, wi, wo, context)) < 0.005
    if type_mask != "Diffuse":
        wo, _, pdf, _, kind, index, _, _ = samples_of(bsdf, wi, context)
        crossed = (wi[:, 2] * wo[:, 2] < 0)[pdf > 0]
        assert np.array_equal(index[pdf > 0], crossed)
        assert np.array_equal(kind[pdf > 0] == +mi.BSDFFlags.GlossyTransmission, crossed)
        assert passes_chi2(bsdf, 145, context, cell_samples=64)


def test_inactive_lanes_are_zero(entries_of):
    bsdf, active, up = mi.load_dict(entries_of("diffuse")), mi.Bool([True, False]), mi.Vector3f(0, 0, 1)
    value, pdf = bsdf.eval_pdf(mi.BSDFContext(), interaction(up), up, active)
    _, weight = bsdf.sample(mi.BSDFContext(), interaction(up), 0.5, mi.Point2f(0.3), active)
    assert [(x.numpy() > 0).tolist() for x in (value.x, pdf, weight.x)] == [[True, False]] * 3


def test_xml_with_a_point_light_renders_without_pytorch(fitted, python, tmp_path):
    (tmp_path / "é").mkdir()
    (tmp_path / "é/m.safetensors").write_bytes(fitted("diffuse").model_path.read_bytes())
    (tmp_path / "é/s.xml").write_text("""<scene version="3.0.0"><integrator type="direct"/>
        <sensor type="perspective"><float name="fov" value="1"/>
            <transform name="to_world"><lookat origin="0,0,1" target="0,0,0" up="0,1,0"/></transform>
            <film type="hdrfilm"><integer name="width" value="1"/><integer name="height" value="1"/></film></sensor>
        <emitter type="point"><point name="position" value="0,0,1"/><rgb name="intensity" value="3.14159"/></emitter>
        <shape type="rectangle"><bsdf type="neural"><string name="filename" value="m.safetensors"/></bsdf></shape>
    </scene>""")
    script = (
        "import sys, mitsuba as mi, pipeline; mi.set_variant('llvm_ad_rgb'); pipeline.register()\n"
        "print([round(x, 2) for x in mi.render(mi.load_file('é/s.xml')).array], 'torch' in sys.modules)"
    )
    assert "[0.2, 0.25, 0.7] False" in python("-c", script)


def test_what_cannot_render_says_why(tmp_path):
    of_the_slice = pipeline.fit("diffuse", experiment="slice", steps=1).model_path
    (tmp_path / "cut").write_bytes(of_the_slice.read_bytes()[:999])
    (tmp_path / "text").write_bytes(b"not a model")
    cases = {of_the_slice: "experiment=slice", "cut": "damaged", "text": "is not a model file"}
    for path, message in cases.items():
        with pytest.raises(RuntimeError, match=message):
            mi.load_dict({"type": "neural", "filename": str(path)})
    mi.set_variant("llvm_ad_mono_polarized")
    with pytest.raises(pipeline.PipelineError, match="knows no polarization"):
        pipeline.register()


@pytest.mark.slow
def test_changed_weights_take_effect_and_save_as_an_ordinary_model(small_gold):
    wi, wo = map(np.abs, random_pairs())
    for trainable in (False, True):
        bsdf = mi.load_dict(small_gold | {"trainable": trainable})
        before, parameters = values_of(bsdf, wi, wo), mi.traverse(bsdf)
        weights = np.array(parameters["weights"])
        weights[-3:] += np.log(0.5)
        parameters["weights"] = mi.Float(weights)
        parameters.update()
        np.testing.assert_allclose(values_of(bsdf, wi, wo), before / 2, rtol=1e-4)
    bsdf.save("half.safetensors")
    np.testing.assert_allclose(
        pipeline.load("half.safetensors")(torch.tensor(wi), torch.tensor(wo)).detach(), before / 2, rtol=3e-4
    )
    assert passes_chi2(mi.load_dict({"type": "neural", "filename": "half.safetensors"}), 40)


@pytest.mark.slow
@pytest.mark.parametrize("size", [{"model": {"width": 8, "depth": 2}}, in_full({})], ids=["small", "default"])
def test_gradients_through_prb_match_finite_differences(size, fitted):
    scene = mi.cornell_box()
    scene["sensor"]["film"] |= {"width": 8, "height": 8}
    scene["integrator"] = {"type": "prb", "max_depth": 4}
    scene["white"] = {"type": "neural", "filename": str(fitted("plastic", **size).model_path), "trainable": True}
    scene = mi.load_dict(scene)
    parameters = mi.traverse(scene)
    weights = np.array(parameters["white.weights"])

    def brightness(weights, differentiate=False):
        parameters["white.weights"] = mi.Float(weights)
        dr.set_grad_enabled(parameters["white.weights"], differentiate)
        parameters.update()
        return dr.mean(mi.render(scene, parameters, spp=256, seed=1, seed_grad=2), axis=None)

    dr.backward(brightness(weights, differentiate=True))
    gradient = np.array(dr.grad(parameters["white.weights"]))
    for layer in np.array_split(np.arange(len(weights)), 4):
        step = np.zeros_like(weights)
        step[layer] = 0.002 * gradient[layer] / np.linalg.norm(gradient[layer])
        difference = (brightness(weights + step) - brightness(weights - step)).array[0] / 2
        assert difference == pytest.approx(gradient @ step, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["cooperative", "gathers"])
def test_both_differentiable_forms_match_pytorch(form, fitted, monkeypatch):
    if form == "gathers":  # which the plugin takes only on CUDA
        monkeypatch.setattr(traced, "cooperative", traced.gathered)
    run = fitted("gold", steps=50, model={"width": 5, "depth": 2})
    net = pipeline.load(run)
    wi, wo = map(np.abs, random_pairs(64))
    net(torch.tensor(wi), torch.tensor(wo)).sum().backward()

    bsdf = load_neural(run, trainable=True)
    parameters = mi.traverse(bsdf)
    dr.enable_grad(parameters["weights"])
    parameters.update()
    value = bsdf.eval(mi.BSDFContext(), interaction(mi.Vector3f(wi.T)), mi.Vector3f(wo.T))
    dr.backward(dr.sum(value, axis=None))
    assert net.weights.grad.any()
    np.testing.assert_allclose(dr.grad(parameters["weights"]), net.weights.grad, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("trainable", [False, True])
def test_a_frozen_render_and_the_albedo_follow_the_weights(trainable, fitted):
    path = fitted("diffuse", steps=500, model={"width": 4, "depth": 1}).model_path
    view = mi.ScalarTransform4f().look_at([0, 0, 4], [0, 0, 0], [0, 1, 0])
    film = {"type": "hdrfilm", "width": 8, "height": 8}
    scene = mi.load_dict(
        {
            "type": "scene",
            "integrator": {"type": "prb", "max_depth": 2},
            "sky": {"type": "constant"},
            "ball": {"type": "sphere", "bsdf": {"type": "neural", "filename": str(path), "trainable": trainable}},
            "eye": {"type": "perspective", "fov": 5, "to_world": view, "film": film},
        }
    )
    parameters = mi.traverse(scene)
    frozen = dr.freeze(lambda scene: mi.render(scene, spp=256))
    start = np.array(parameters["ball.bsdf.weights"])
    kept = []  # so that no address is reused
    for factor in (1, 0.8, 0.6, 0.4, 0.2, 1):
        kept.append(np.concatenate([start[:-3], start[-3:] + np.float32(np.log(factor))]))
        parameters["ball.bsdf.weights"] = mi.Float(kept[-1])
        parameters.update()
        albedo = scene.shapes()[0].bsdf().eval_diffuse_reflectance(dr.zeros(mi.SurfaceInteraction3f))
        for found in (np.array(frozen(scene)).mean(axis=(0, 1)), np.ravel(albedo)):
            np.testing.assert_allclose(found, factor * np.array([0.2, 0.25, 0.7]), rtol=0.03)
    assert frozen.n_recordings <= 3


@pytest.mark.slow
def test_saving_a_model_that_gains_energy_warns(entries_of, capsys):
    bsdf = mi.load_dict(entries_of("diffuse", trainable=True))
    bsdf.save("same.safetensors")
    assert "gains energy" not in capsys.readouterr().err
    parameters = mi.traverse(bsdf)
    parameters["weights"] += mi.Float(np.log(2) * (np.arange(bsdf.size) >= bsdf.size - 3))
    parameters.update()
    bsdf.save("double.safetensors")
    assert "gains energy: at some angles it scatters 140%" in capsys.readouterr().err
