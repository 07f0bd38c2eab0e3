import dataclasses
import itertools
import sys
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from helpers import in_full, interaction, random_pairs, thinned
from runners import ROW, RUNNERS, run_c, run_glsl
from stored_models import KINDS, exported, stored, with_keys

import pipeline
from pipeline.exports import functions
from pipeline.exports.writing import export
from pipeline.frameworks import arrays
from pipeline.frameworks.host import on_host
from pipeline.model.model_file import read_model
from pipeline.model.ops import NUMPY
from pipeline.model.scatterer import Scatterer
from pipeline.run_folder import RunFolder

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="it runs on Mesa's software drivers"),
]


def queries(kind):
    rng, (point, where, _) = np.random.default_rng(0), KINDS[kind]
    rows = np.hstack([*random_pairs(256), rng.random((256, 3)), np.tile(point, (256, 1))])
    if "level" in where:
        rows[:, 9:11] = rng.uniform(-1, 2, (256, 2))
        where = where | {"uv": rows[:, 9:11].astype("f")}
    return np.pad(rows, ((0, 0), (0, ROW - rows.shape[1]))).astype(np.float32), where


def of_the_plugin(kind, rows):
    pipeline.register()
    bsdf = mi.load_dict({"type": "neural", "filename": str(stored(kind)), **KINDS[kind][2]})
    latents = read_model(stored(kind)).encoding.latents
    size = latents.bump_uv_size or 1.0  # The surface is the one that an export's header describes.

    def run(wi, wo, numbers, uv):
        si = interaction(wi)
        si.uv = uv
        si.dp_du, si.dp_dv = mi.Vector3f(size, 0, 0), mi.Vector3f(0, size if latents.y_follows_v else -size, 0)
        bs, weight = bsdf.sample(mi.BSDFContext(), si, numbers.x, mi.Point2f(numbers.yz))
        is_delta = mi.has_flag(bs.sampled_type, mi.BSDFFlags.Delta)
        return bsdf.pdf(mi.BSDFContext(), si, wo), bs.wo, weight, bs.pdf, bs.eta, is_delta

    return np.column_stack(on_host(run, *np.hsplit(rows[:, :11], [3, 6, 9])))


def is_always_run(kind, target):
    """The languages share one printer, so C takes every kind of model, and each language a textured one."""
    return target in ("c", "onnx") or kind == "2-textured" or (kind, target) == ("3-relief", "glsl")


@pytest.mark.parametrize(
    ("kind", "target"), [pair if is_always_run(*pair) else in_full(*pair) for pair in itertools.product(KINDS, RUNNERS)]
)
def test_each_language_runs_each_kind_of_model(kind, target):
    (rows, where), model = queries(kind), read_model(stored(kind))
    found = RUNNERS[target](model, exported(kind, target), rows)
    tolerance = 1e-2 if "level" in where and target not in ("c", "onnx") else 1e-3
    expected = pipeline.load(stored(kind))(rows[:, :3], rows[:, 3:6], **where).detach().numpy()
    assert expected.any()
    np.testing.assert_allclose(found[:, :3], expected, rtol=tolerance, atol=1e-6)
    if target != "onnx":
        plugin = of_the_plugin(kind, rows)
        np.testing.assert_allclose(found[:, 3], plugin[:, 0], rtol=tolerance, atol=1e-6)
        is_drawn = plugin[:, 7] > 0
        assert (is_drawn == (found[:, 10] > 0)).all()
        np.testing.assert_allclose(found[is_drawn, 4:13], plugin[is_drawn, 1:], rtol=2 * tolerance, atol=tolerance)
    if target not in ("c", "onnx"):
        np.testing.assert_allclose(found[:, 13:], lobes_in_numpy(model, kind, rows), atol=2 * tolerance)


def lobes_in_numpy(model, kind, rows):
    """Return the numbers that `runners.ENVIRONMENT` names. test_environment_lobes.py tests that they are right."""
    latents = model.encoding.latents
    point = latents.parameters()[0].value_of("gold") if "member" in KINDS[kind][1] else rows.T[9:]
    at_the_point = latents.seen(NUMPY, list(point[: latents.point_length]), list(rows.T[:3]), arrays.fetching(latents))
    scatterer = Scatterer(model, NUMPY, arrays.run, list(rows.T[:3]), at_the_point)
    lobes = functions.fit_environment_lobes(model).at(scatterer)
    albedo = sum(np.array(lobe.weight) for lobe in lobes)
    return np.column_stack(np.broadcast_arrays(*albedo, *lobes[-1].wo, lobes[-1].roughness))


C_FLAGS = {"default": ("-O2",), "native": ("-O2", "-march=native"), "fallback": ("-O1", "-Dneural_PLAIN")}
QUICK_FORMS = {
    ("2-cut-out", "prepared", "default"),
    ("2-textured", "many", "native"),
    ("2-collection", "many", "fallback"),
}


@pytest.mark.parametrize(
    ("kind", "form", "flags"),
    [x if x in QUICK_FORMS else in_full(*x) for x in itertools.product(KINDS, ("prepared", "many"), C_FLAGS)],
)
def test_the_other_forms_in_c_agree_with_the_plain_one(kind, form, flags):
    """The plain form is held to PyTorch and the plugin above. In a shader, it only calls the prepared one."""
    rows = queries(kind)[0][:251]  # which fills no whole number of vectors
    model = read_model(stored(kind))
    path = exported(kind, "c")
    expected = run_c(model, path, rows, flags=["-O0"])
    found = run_c(model, path, rows, form, C_FLAGS[flags])
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-4)


def test_a_prepared_function_reads_no_texture_and_runs_no_head():
    source = exported("2-textured", "glsl").read_text()
    bodies = {text.partition("(")[0].split()[-1]: text for text in source.split("\n\n") if text.endswith("}")}
    assert "textureLod" in bodies["neural_prepare"]
    assert source.count("textureLod") == bodies["neural_prepare"].count("textureLod")
    assert "mat4" not in bodies["neural_pdf_prepared"] + bodies["neural_sample_prepared"]


@pytest.mark.parametrize(("wrap", "is_nearest"), [("mirror", False), ("clamp", True), in_full("repeat", True)])
def test_c_filters_a_texture_as_pytorch_does(wrap, is_nearest):
    model = read_model(stored("2-textured"))
    texture = model.encoding.latents
    texture = dataclasses.replace(texture, grid=dataclasses.replace(texture.grid, wrap=wrap, is_nearest=is_nearest))
    model.replace(encoding=dataclasses.replace(model.encoding, latents=texture)).save("changed.safetensors")
    path = export(RunFolder.finished("changed.safetensors"), "c", Path("out").absolute())

    rows, where = queries("2-textured")
    rows[:, 11] = np.linspace(-1, 7, len(rows))  # the level, past both of its ends
    net = pipeline.load("changed.safetensors")
    expected = net(rows[:, :3], rows[:, 3:6], uv=where["uv"], level=rows[:, 11].clip(0)).detach().numpy()
    np.testing.assert_allclose(run_c(model, path, rows, flags=["-O0"])[:, :3], expected, rtol=1e-3, atol=1e-6)


def test_two_materials_share_a_shader_in_glsl_es():
    other, (rows, _) = exported("2-collection", "glsl", name="other").read_text(), queries("2-textured")
    path, model = exported("2-textured", "glsl"), read_model(stored("2-textured"))
    assert "#version" not in other
    np.testing.assert_allclose(run_glsl(model, path, rows, "300 es", other), run_glsl(model, path, rows), rtol=1e-4)


@pytest.mark.parametrize("target", ["c", "glsl", "wgsl", "hlsl"])
def test_a_name_stays_text(target):
    model = read_model(stored("2-delta"))
    model.replace(material=model.material | {"name": "é */ ??/\n#error x /* \\"}).save("named.safetensors")
    path = export(RunFolder.finished("named.safetensors"), target, Path("out").absolute())
    assert RUNNERS[target](model, path, queries("2-delta")[0]).any()


@pytest.mark.parametrize(
    ("keys", "target"),
    [
        (("größe", "grüße"), "c"),
        (("粗さ", "色"), "onnx"),
        in_full(("größe", "grüße"), "glsl"),
        in_full(("粗さ", "色"), "wgsl"),
        in_full(("coat.tint", "coat_tint"), "hlsl"),
    ],
)
def test_parameters_whose_names_look_alike_in_ascii_stay_apart(keys, target):
    rows, where = queries("2-family")
    renamed = with_keys(*keys)
    path = export(RunFolder.finished(renamed), target, Path("out").absolute())
    expected = pipeline.load(stored("2-family"))(rows[:, :3], rows[:, 3:6], **where).detach().numpy()
    found = RUNNERS[target](read_model(renamed), path, rows)
    np.testing.assert_allclose(found[:, :3], expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("target", thinned(RUNNERS, "c"))
def test_a_sheet_with_reversed_normals_is_lit_from_behind_as_from_the_opposite_directions(target):
    model = read_model(stored("3-materialx"))
    support = dataclasses.replace(model.encoding.support, reversed_back=True)
    model.replace(encoding=dataclasses.replace(model.encoding, support=support)).save("sheet.safetensors")
    path = export(RunFolder.finished("sheet.safetensors"), target, Path("out").absolute())

    rows, where = queries("3-materialx")
    rows[:, [2, 5]] = -np.abs(rows[:, [2, 5]])
    turned = rows[:, :6] * np.float32([-1, -1, 1, -1, -1, 1])  # The stored model has a mirrored back.
    expected = pipeline.load(stored("3-materialx"))(turned[:, :3], turned[:, 3:], **where).detach().numpy()
    np.testing.assert_allclose(RUNNERS[target](model, path, rows)[:, :3], expected, rtol=1e-2, atol=1e-6)


def test_the_command_needs_no_mitsuba_and_pytorch_only_for_a_shaders_environment(python, command, fitted):
    script = (
        "import sys; from pipeline.export import main\n"
        "for target in ('c', 'glsl'):\n"
        f"    sys.argv[1:] = ['run={stored('2-delta')}', 'to=' + target, 'out=o', 'name=paint']\n"
        "    main(); print(target, 'has', {'torch', 'mitsuba', 'drjit'} & set(sys.modules))"
    )
    printed = python("-c", script)
    assert "c has set()\n" in printed
    assert "glsl has {'torch'}\n" in printed
    assert "paint_eval(" in Path("o/paint.glsl").read_text()
    for wrong, words in (("to=metal", "Use one of"), ("name=../x", "Use letters")):
        assert words in command("export", f"run={stored('2-delta')}", "to=c", wrong, status=1)
    assert fitted("gold").export("wgsl", "here").name == "neural.wgsl"
