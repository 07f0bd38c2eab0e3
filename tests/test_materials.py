import gc
import json
import re

import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
import torch
from helpers import SMALL, preset, python_bsdf, random_pairs, thinned, values_of, write_bitmap, write_rgl
from mitsuba.python import tensor_io
from omegaconf import OmegaConf

import pipeline
from pipeline import PipelineError
from pipeline.errors import Unfittable
from pipeline.materials.single import load_material
from pipeline.model.encoding import Support
from pipeline.readers.descriptions.dictionary import BSDF_PLUGINS

RED, BLUE = ({"type": "diffuse", "reflectance": colour} for colour in ([0.8, 0.1, 0.1], [0.1, 0.1, 0.8]))
ROUGH = {"type": "roughconductor", "alpha": 0.3, "distribution": "ggx"}
CHECKERS = {"type": "diffuse", "reflectance": {"type": "checkerboard", "color0": 0.2, "color1": 0.8}}


def values(material):
    return values_of(material.surface.bsdf, *random_pairs())


def texture(name, pixels):
    write_bitmap(name, np.asarray(pixels, np.float32))
    return {"type": "bitmap", "filename": name, "raw": True}


@pytest.mark.parametrize(
    ("typed", "exact"),
    [
        ({"type": "roughplastic", "int_ior": 2}, {"type": "roughplastic", "int_ior": 2.0}),
        ({"type": "roughplastic", "int_ior": "water"}, {"type": "roughplastic", "int_ior": 1.333}),
        ({"type": "roughconductor", "alpha": "1e-1"}, {"type": "roughconductor", "alpha": 0.1}),
        ({"type": "roughconductor", "alpha": np.float32(0.5)}, {"type": "roughconductor", "alpha": 0.5}),
        *[
            (
                {"type": "diffuse", "reflectance": form},
                {"type": "diffuse", "reflectance": {"type": "rgb", "value": [0.25, 0.5, 1.0]}},
            )
            for form in (
                [0.25, 0.5, 1],
                (0.25, "0.5", 1),
                "0.25, 0.5, 1",
                np.array([0.25, 0.5, 1]),
                {"type": "rgb", "value": [0.25, 0.5, 1]},
            )
        ],
    ],
)
def test_values_as_people_type_them(typed, exact):
    np.testing.assert_array_equal(values(load_material(typed)), values_of(mi.load_dict(exact), *random_pairs()))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"type": "diffuse", "reflectance": None}, "bsdf.reflectance is null"),
        ({"type": "twosided", "a": {"type": "diffuse", "reflectance": [0.1, None, 0.1]}}, "bsdf.a.reflectance: None"),
        ({"type": "diffuse", "reflectance": {"type": "spectrum", "value": [[400, None]]}}, "reflectance.value: None"),
        (ROUGH | {"alpha": -0.3}, "bsdf.alpha: -0.3 is out of range"),
        (ROUGH | {"alpha": float("nan")}, "bsdf.alpha: nan is out of range"),
        (ROUGH | {"alpha": "inf"}, "bsdf.alpha: inf is out of range"),
        (ROUGH | {"alpha": True}, "bsdf.alpha: True is not a number"),
        (ROUGH | {"alpha": "rough"}, '"alpha" has the wrong type'),
        (ROUGH | {"alpah": 0.1}, '"alpah"'),
        ({"type": "diffuse", "reflectance": 2.0}, "bsdf.reflectance: 2.0 is out of range"),
        ({"type": "diffuse", "reflectance": {"type": "rgb", "value": [0, 2, 0]}}, "reflectance.value: 2 is out of"),
        ({"type": "diffuse", "reflectance": [0.1, 0.2]}, "has 2 values"),
        ({"type": "principled", "metallic": -1}, "bsdf.metallic: -1 is out of range"),
        ({"type": "sphere"}, "'sphere' is a shape"),
        ({"reflectance": 0.5}, "bsdf.type is missing"),
        ({"type": "../plugins/diffuse"}, "bsdf.type is missing or not a name"),
        ({"type": "DIFFUSE"}, "Did you mean 'diffuse'"),
        ({"type": "difuse"}, "Did you mean 'diffuse'"),
        ({"type": "twosided", "a": {"type": "ward"}}, "no plugin named 'ward'"),
        ({"type": "measured", "filename": "absent.bsdf"}, "absent.bsdf does not exist"),
        ({"type": "file", "path": None}, "bsdf.path is not set"),
        ({"type": "file", "path": "."}, "holds no texture maps and no material files"),
        ({"type": "file", "path": "a.xml", "alpha": 0.1}, "bsdf.alpha does not apply"),
        (42, "Give a dictionary"),
    ],
)
def test_mistakes_are_named(entries, message):
    with pytest.raises(PipelineError, match=re.escape(message)):
        load_material(entries)


def test_deep_wide_and_circular_dictionaries_are_refused():
    deep = wide = RED
    for _ in range(5000):
        deep = {"type": "twosided", "inner": deep}
    for _ in range(14):
        wide = {"type": "blendbsdf", "weight": 0.5, "a": wide, "b": wide}
    circular = {"type": "twosided"}
    circular["inner"] = circular
    for entries in (deep, wide, circular):
        with pytest.raises(PipelineError, match="limit of 16 levels"):
            load_material(entries)


@pytest.mark.parametrize(
    ("entries", "support", "traits"),
    [
        (RED, Support(), {"isotropic": True, "mirror_symmetric": True, "reciprocal": True, "delta_share": 0}),
        (ROUGH | {"alpha": 0.001}, Support(), {"isotropic": True, "reciprocal": True}),
        (
            {"type": "roughconductor", "alpha_u": 0.1, "alpha_v": 0.11},
            Support(),
            {"isotropic": False, "mirror_symmetric": True},
        ),
        ({"type": "twosided", "a": RED}, Support(True, True), {"same_both_sides": True}),
        ({"type": "twosided", "a": RED, "b": BLUE}, Support(True, True), {"same_both_sides": False}),
        ({"type": "twosided", "a": RED | {"reflectance": 0}, "b": BLUE}, Support(False, True), {}),
        (
            {"type": "roughdielectric", "int_ior": 1.33, "ext_ior": 1},
            Support(True, True, True, True, 1.33, True),
            {"reciprocal": True},
        ),
        ({"type": "roughdielectric", "int_ior": 1, "ext_ior": 2}, Support(True, True, True, True, 0.5, True), {}),
        ({"type": "principledthin", "diff_trans": 1.0}, Support(True, True, True, True), {"same_both_sides": True}),
    ],
)
def test_probe(entries, support, traits):
    found = load_material(entries).traits
    assert found.support == support
    assert {name: getattr(found, name) for name in traits} == traits


@pytest.mark.full
def test_probe_sees_through_wrong_flags():
    tilted = load_material(
        {"type": "normalmap", "normalmap": texture("n.exr", np.tile([0.7, 0.5, 0.95], (2, 2, 1))), "a": ROUGH}
    )
    assert not (tilted.traits.isotropic or tilted.traits.reciprocal or tilted.traits.mirror_symmetric)
    chiral = load_material(python_bsdf(lambda si, wo: wo.z * (0.2 + 0.1 * dr.cross(si.wi, wo).z)))
    assert chiral.traits.isotropic and not chiral.traits.mirror_symmetric
    assert pipeline.fit(chiral.surface.bsdf, steps=1000).summary["quality"]["smape"] < 0.01


@pytest.mark.slow
def test_a_flat_bump_map_changes_nothing_and_loads_on_one_thread():
    bumped = {"type": "bumpmap", "height": texture("flat.exr", np.full((4, 4, 1), 0.5)), "a": ROUGH}
    np.testing.assert_allclose(values(load_material(bumped)), values(load_material(ROUGH)), rtol=1e-3)
    assert pipeline.fit(bumped, steps=2, threads=1).summary["threads"] == 1


def test_values_that_are_negative_in_every_channel_are_reported():
    material = load_material(python_bsdf(lambda si, wo: wo.z * wo.x))
    assert material.traits.negative_share == pytest.approx(0.5, abs=0.05)
    assert "negative values (fitted as zero)" in material.traits.describe()
    assert material.surface.target(mi.Vector3f(0, 0, 1), mi.Vector3f(-0.6, 0, 0.8))[0].x[0] == pytest.approx(-0.48)


@pytest.mark.slow
def test_one_point_of_a_texture_is_a_uniform_material():
    for uv, colour in (([0.25, 0.25], 0.2), ([0.75, 0.25], 0.8)):
        net = pipeline.fit(CHECKERS, steps=500, sampling={"uv": tuple(uv)}).net
        up = net.weights.new_tensor([0, 0, 1])
        assert net(up, up).tolist() == pytest.approx([colour / np.pi] * 3, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entries", "share"),
    [({"type": "mask", "opacity": 0.25, "a": RED | {"reflectance": 1}}, "100%"), ({"type": "plastic"}, r"3\d%")],
)
def test_delta_energy_is_reported(entries, share, capsys):
    pipeline.fit(entries, steps=1)
    assert re.search(f"{share} of its energy is in delta lobes", capsys.readouterr().out)


@pytest.mark.slow
def test_a_blend_keeps_its_order_in_the_saved_config():
    blend = {"type": "blendbsdf", "weight": 0.1, "z": RED, "a": BLUE}
    run = pipeline.fit(blend, steps=1)
    text = (run.directory / "config.yaml").read_text()
    assert text.index("  z:") < text.index("  a:")
    assert pipeline.fit(resume=run.directory).summary == json.loads(json.dumps(run.summary))
    assert load_material(blend).fingerprint != load_material(dict(sorted(blend.items()))).fingerprint
    assert load_material(ROUGH).fingerprint == load_material(dict(sorted(ROUGH.items()))).fingerprint


@pytest.mark.slow
def test_rgl_files_whole_truncated_and_spectral(tmp_path):
    path = write_rgl(tmp_path / "flat.BSDF")
    assert values(load_material(path)).max() == pytest.approx(0.1)
    content = path.read_bytes()
    for length in (5, 15, 100, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(PipelineError, match=r"flat.BSDF is (truncated|not an RGL)"):
            load_material(path)
    with pytest.raises(PipelineError, match=r"spectral data.*_rgb.bsdf"):
        load_material(write_rgl(tmp_path / "spec.bsdf", spectral=True))


@pytest.mark.slow
def test_a_measured_material_is_not_reciprocal_and_fits(measured):
    run = pipeline.fit(measured[0], steps=2000)
    assert not run.summary["traits"]["reciprocal"]
    assert run.summary["quality"]["verdict"] == "good"
    assert run.summary["recompiles"] == 0


def write_polarized(path):
    axes = {
        name: np.linspace(*span, 4, dtype=np.float32)[None]
        for name, span in {"theta_h": (0, 1.57), "theta_d": (0, 1.57), "phi_d": (-3.14, 3.14)}.items()
    }
    tensor_io.write(str(path), wvls=np.uint16([450, 650]), M=np.full((4, 4, 4, 2, 4, 4), 0.1, np.float32), **axes)
    return path


# The others are also fitted by the tests of presets, delta lobes, textures or the plugin.
FITTED_ONLY_HERE = ("circular", "measured_polarized", "polarizer", "retarder")


@pytest.mark.slow
@pytest.mark.parametrize("kind", thinned(BSDF_PLUGINS, *FITTED_ONLY_HERE))
def test_every_plugin_fits(kind, tmp_path):
    needs = {
        "blendbsdf": lambda: {"weight": 0.5, "a": RED, "b": ROUGH},
        "bumpmap": lambda: {"height": texture("h.exr", np.full((2, 2, 1), 0.5)), "a": ROUGH},
        "normalmap": lambda: {"normalmap": [0.5, 0.5, 1.0], "a": ROUGH},
        "mask": lambda: {"a": ROUGH},
        "twosided": lambda: {"a": ROUGH},
        "measured": lambda: {"filename": write_rgl(tmp_path / "m.bsdf")},
        "measured_polarized": lambda: {"filename": write_polarized(tmp_path / "m.pbsdf"), "wavelength": 550},
    }
    entries = {"type": kind} | needs.get(kind, dict)()
    if kind in ("circular", "conductor", "dielectric", "null", "polarizer", "retarder", "thindielectric"):
        summary = pipeline.fit(entries).summary
        assert (summary["steps"], summary["quality"]["verdict"]) == (0, "good")
    else:
        assert pipeline.fit(entries, steps=1000).summary["quality"]["smape_own"] < (0.2 if kind == "hair" else 0.05)


def test_black_is_refused():
    with pytest.raises(Unfittable, match="black"):
        load_material(RED | {"reflectance": 0})


def test_presets_are_what_their_names_say():
    assert not preset("brushed").traits.isotropic
    assert preset("glass").traits.support.eta == 1.5


def test_a_registered_python_plugin_loads_with_its_own_ranges():
    def construct(props):
        alpha = props["alpha"]
        return python_bsdf(lambda si, wo: wo.z / alpha)

    mi.register_bsdf("homemade", construct)
    assert values(load_material({"type": "homemade", "alpha": 50})).max() == pytest.approx(0.02, rel=0.05)


@pytest.mark.slow
def test_a_bsdf_with_only_eval_renders_and_breaks_no_other_render():
    homemade = python_bsdf(lambda si, wo: wo.z / 4)
    with pytest.raises(PipelineError, match="also sample and pdf"):
        load_material({"type": "twosided", "inner": homemade})
    run = pipeline.fit(homemade, steps=300, **SMALL)
    gc.collect()  # a render compiles every BSDF that is alive
    assert run.render(8, 256)["psnr"] > 25


def test_small_and_distant_details_count_as_texture():
    pixels = np.full((512, 512, 1), 0.8)
    pixels[3, 3] = 0
    distant = CHECKERS["reflectance"] | {"to_uv": mi.ScalarTransform3f().translate([0.25, 0.25]).scale(1e-3)}
    for reflectance in (texture("speck.exr", pixels), distant):
        assert load_material({"type": "diffuse", "reflectance": reflectance}).traits.textured
    assert load_material({"type": "diffuse", "reflectance": distant | {"color1": 0.2}}).traits.isotropic


def test_a_mitsuba_colour_is_stored_like_a_list():
    assert load_material(RED | {"reflectance": mi.ScalarColor3f(0.5, 0.25, 1)}).source["reflectance"]["value"] == [
        0.5,
        0.25,
        1,
    ]


def test_noise_is_not_a_texture_but_a_procedural_pattern_is():
    rng = np.random.default_rng(0)
    assert load_material(
        python_bsdf(lambda si, wo: wo.z * dr.opaque(mi.Float, rng.uniform(0.1, 0.3)))
    ).traits.support.front
    assert load_material(python_bsdf(lambda si, wo: wo.z * (0.2 + 0.1 * dr.sin(si.uv.x)))).traits.textured


def bands():
    cells = np.zeros((2, 1, 1, 3), np.float32)
    cells[0], cells[1] = 0.2, 0.8
    return {"type": "volume", "volume": {"type": "gridvolume", "data": mi.TensorXf(cells)}}


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: {"type": "diffuse", "reflectance": bands()}, "position"),
        (lambda: {"type": "diffuse", "reflectance": {"type": "mesh_attribute", "name": "vertex_color"}}, "a mesh attr"),
        (lambda: python_bsdf(lambda si, wo: wo.z * dr.select(si.p.z > 50, 0.1, 0.2)), "position"),
        (lambda: python_bsdf(lambda si, wo: wo.z * (0.2 + 0.1 * si.n.y)), "the surface's orientation"),
        (lambda: python_bsdf(lambda si, wo: wo.z * (0.2 + 0.1 * dr.sin(si.time))), "time"),
    ],
)
def test_what_the_network_cannot_see_is_refused(make, reason):
    with pytest.raises(Unfittable, match=f"varies with {reason}"):
        load_material(make())


@pytest.mark.parametrize(
    "make", [lambda c: mi.ScalarColor3f(c), lambda c: mi.Color3f(*c), torch.tensor, OmegaConf.create]
)
def test_a_colour_from_any_library(make):
    typed = load_material(RED | {"reflectance": make([0.5, 0.25, 1.0])})
    assert typed.fingerprint == load_material(RED | {"reflectance": [0.5, 0.25, 1]}).fingerprint


@pytest.mark.slow
def test_nested_overrides_omegaconf_and_paths_that_look_like_interpolations():
    uniform = {"type": "uniform", "value": 0.2}
    run = pipeline.fit("gold", steps=1, bsdf={"alpha": uniform}, model={"width": 8})
    assert run.material["alpha"] == uniform
    own = OmegaConf.create({"bsdf": run.material, "model": {"width": "${n}"}, "n": 8, "uv": [0.5, 0.5]})
    again = pipeline.fit(own.bsdf, steps=1, model=own.model, sampling={"uv": own.uv}, out="a ${b}")
    assert again.net.model.material == run.net.model.material
    assert pipeline.fit(resume="a ${b}").net.sizes[1] == 8


@pytest.mark.slow
def test_a_noisy_bsdf_is_isotropic_fits_its_mean_and_is_scored_and_resumed():
    calls = iter(range(10**6))

    def noisy(si, wo):
        """The noise is skewed: its mean is 0.15, and its median 0.1125."""
        generator = mi.PCG32(size=dr.width(si.wi, wo), initstate=dr.opaque(mi.UInt64, next(calls)))
        return wo.z * (0.075 + 0.3 * generator.next_float32() ** 3)

    run = pipeline.fit(python_bsdf(noisy), steps=300, model={"width": 8, "depth": 1})
    assert run.summary["traits"]["isotropic"]
    wi, wo = map(np.abs, random_pairs())
    assert run.net(wi, wo).mean().item() == pytest.approx(0.15 * wo[:, 2].mean(), rel=0.02)
    assert run.evaluate()["albedo_error_worst"] < 0.02
    assert pipeline.fit(run.material, resume=run.directory).summary["steps"] == 300
    with pytest.raises(PipelineError, match="has changed"):
        pipeline.fit(python_bsdf(lambda si, wo: 1.2 * noisy(si, wo)), resume=run.directory)


@pytest.mark.parametrize("answer", [lambda wo: None, lambda wo: (mi.Color3f(wo.z), wo.z), lambda wo: np.array(wo).T])
def test_a_wrong_return_is_told_what_to_return(answer):
    bsdf = python_bsdf(None)
    type(bsdf).eval = lambda self, ctx, si, wo, active=True: answer(wo)
    with pytest.raises(PipelineError, match=r"eval returned .* must return f·cos as one mi.Color3f"):
        load_material(bsdf)
