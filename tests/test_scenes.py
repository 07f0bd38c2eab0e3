import gc
import json
import shlex
import shutil
from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
from helpers import SMALL, events, in_full, read_bitmap, write_bitmap
from PIL import Image

import pipeline
from pipeline import config
from pipeline.quality.render_metrics import Halves, RenderMetrics
from pipeline.quality.renders import RenderJob, render_scene
from pipeline.rendering.preview import preview_scene
from pipeline.runtime import using_variant
from pipeline.scenes.conversion import Choices, convert_scene

pytestmark = pytest.mark.slow

HOSTILE = "../../a &lt;b&gt; &quot;é&quot; [red]"
SCENE = """<?xml version="1.0"?>
<scene version="3.0.0"><!-- kept -->
  <default name="integrator" value="not_in_mitsuba"/><default name="textures" value="../textures"/>
  <integrator type="$integrator"/>
  <sensor type="perspective"><transform name="to_world"><lookat origin="0,0,4" target="0,0,0" up="0,1,0"/></transform>
    <film type="hdrfilm"><integer name="width" value="8"/><integer name="height" value="8"/></film></sensor>
  <emitter type="constant"/>
  <bsdf type="twosided" id="Paint"><bsdf type="diffuse"><rgb name="reflectance" value="0.7,0.2,0.1"/></bsdf></bsdf>
  <include filename="more/materials.xml"/>
  <bsdf type="dielectric" id="Glass"/><bsdf type="plastic" id="Glossy"/>
  <bsdf type="diffuse" id="Black"><rgb name="reflectance" value="0"/></bsdf>
  <bsdf type="diffuse" id="Print">
    <texture type="bitmap" name="reflectance"><string name="filename" value="$textures/t.exr"/></texture></bsdf>
  <bsdf type="blendbsdf" id="Mix"><float name="weight" value="0.5"/>
    <bsdf type="roughconductor" id="Metal"><float name="alpha" value="0.3"/></bsdf><ref id="Paint"/></bsdf>
  <shape type="obj"><string name="filename" value="a mesh.obj"/><ref id="Metal"/></shape>
  <shape type="sphere"><float name="radius" value="0.5"/>
    <bsdf type="mask"><float name="opacity" value="0.8"/><ref id="Paint"/></bsdf></shape>
</scene>"""


@pytest.fixture
def source(tmp_path):
    for folder in ("source/more", "textures"):
        (tmp_path / folder).mkdir(parents=True)
    write_bitmap("textures/t.exr", np.random.default_rng(0).random((4, 4, 3), np.float32))
    Path("source/a mesh.obj").write_text("v -2 -2 0\nv 2 -2 0\nv 0 2 0\nf 1 2 3\n")
    twin = f'<bsdf type="diffuse" name="{HOSTILE}"><rgb name="reflectance" value="0.7,0.2,0.1"/></bsdf>'
    Path("source/more/materials.xml").write_text(
        f'<scene version="3.0.0"><bsdf type="mask" id="{HOSTILE.replace(".", "")}">{twin}</bsdf></scene>'
    )
    Path("source/scene.xml").write_text(SCENE, encoding="utf-8-sig", newline="\r\n")
    return tmp_path / "source/scene.xml"


def convert(source, out="out", steps=400, **choices):
    settings = config.settings_from({"steps": steps, "model": {"width": 12}})
    entries = convert_scene(source, Path(out).absolute(), {}, settings, Choices(poor_fits=True, **choices))
    return {entry.name: entry.outcome for entry in entries}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_converted_scene_renders_like_its_source_from_anywhere(source):
    before = contents("source")
    assert convert(source) == {
        "Paint": "fitted",
        '//a <b> "é" [red]': "same as Paint",
        "Glass": "kept: delta only",
        "Glossy": "fitted",
        "Black": "kept: black",
        "Print": "fitted",
        "Mix": "fitted",
        "Metal": "fitted",
    }
    assert contents("source") == before
    assert sorted(path.name for path in Path().iterdir()) == ["out", "source", "textures"]
    text = Path("out/scene.xml").read_text()
    assert all(kept in text for kept in ("<!-- kept -->", "$integrator", 'type="twosided"', 'type="mask"'))

    figures = render_scene(Path("out").absolute(), {}, RenderJob(16, 256, "auto", Path("pictures")))
    assert figures["psnr_of_fit_at_least"] > 38

    for folder in ("source", "textures"):
        shutil.rmtree(folder)
    pipeline.register()
    assert (
        np.array(mi.render(mi.load_file(str(Path("out").rename("moved") / "scene.xml"), integrator="path"))).std()
        > 0.05
    )
    assert "psnr" not in render_scene(Path("moved/scene.xml").absolute(), {}, RenderJob(8, 2, "auto", None))


def test_a_rerun_skips_what_is_done_and_a_failure_loses_nothing(source, command):
    source.write_text(SCENE.replace('type="dielectric"', 'type="ward"'))
    arguments = ("convert", f"scene={source}", "out=out", "steps=20", "model.width=12", "all=true", "keep=[Black]")
    output = command(*arguments, status=1)
    assert "no plugin named 'ward'" in output
    assert "1 of 8 materials failed" in output
    assert Path("out/scene.xml").read_text().count('type="neural"') == 5

    models = {path: path.stat().st_mtime_ns for path in Path("out").rglob("model.safetensors")}
    source.write_text(SCENE.replace('value="0.3"', 'value="0.4"'))
    outcomes = convert(source, steps=20)
    assert (outcomes["Paint"], outcomes["Metal"]) == ("already fitted", "fitted")
    assert all(path.stat().st_mtime_ns == time for path, time in models.items())


def test_the_source_is_never_overwritten(source):
    with pytest.raises(pipeline.PipelineError, match="would overwrite") as refusal:
        convert(source, out="source")
    assert "remove" not in str(refusal.value)


def test_an_edited_conversion_is_not_overwritten(source):
    keep = ["Glossy", "Print", "Mix", "Metal"]
    assert "fitted" in convert(source, steps=1, keep=keep).values()
    Path("out/scene.xml").write_text(Path("out/scene.xml").read_text() + "<!-- mine -->")
    with pytest.raises(pipeline.PipelineError, match="has been edited"):
        convert(source, steps=1, keep=keep)


def test_what_a_fitted_material_defines_stays_available(fitted):
    Path("old.xml").write_text("""<scene version="0.6.0"><bsdf type="blendbsdf"><float name="weight" value="0.5"/>
        <bsdf type="roughplastic" id="part"><float name="intIOR" value="1.5"/></bsdf><bsdf type="diffuse"/>
    </bsdf></scene>""")
    Path("a.xml").write_text(f"""<scene version="3.0.0"><include filename="old.xml"/><!-- ---- walls ---- -->
        <bsdf type="diffuse">
            <spectrum type="uniform" id="grey" name="reflectance"><float name="value" value="0.5"/></spectrum></bsdf>
        <shape type="sphere"><bsdf type="plastic"><ref id="grey" name="diffuse_reflectance"/></bsdf></shape>
        <shape type="cube">
            <bsdf type="neural"><string name="filename" value="{fitted("diffuse").directory}"/></bsdf></shape>
    </scene>""")
    assert list(convert(Path("a.xml").absolute(), steps=1).values()).count("fitted") == 3
    pipeline.register()
    assert len(mi.load_file("out/scene.xml").shapes()) == 2


@pytest.mark.full
def test_an_unconverted_scene_is_rendered_alone_and_elsewhere(source):
    before = contents("source")
    assert "psnr" not in render_scene(source, {}, RenderJob(8, 2, "auto", None))
    assert contents("source") == before
    assert list(Path("outputs").glob("*/render.png"))


def test_render_writes_pictures_and_figures(fitted, command):
    command("render", f"run={fitted('gold', **SMALL).directory}", "height=32", "spp=64", "out=pictures")
    figures = json.loads(Path("pictures/render.json").read_text())
    assert figures["psnr"] == pytest.approx(figures["psnr_of_noise"], abs=1)
    assert figures["noise_ratio"] < 1.5
    assert 0 < figures["flip"] < 0.05
    assert Image.open("pictures/render.png").width == 4 * 128
    assert events("pictures").Tags()["images"] == ["render"]
    reference, neural = (read_bitmap(f"pictures/{name}.exr") for name in ("reference", "neural"))
    assert neural.mean() == pytest.approx(reference.mean(), rel=0.01)


def test_a_renders_seconds_are_those_of_its_kernels(monkeypatch):
    """Mitsuba compiles anew for the second image of many scenes, so no warm-up would do."""
    sensor = {"type": "perspective", "film": {"type": "hdrfilm", "width": 4, "height": 4}}
    scene = {"type": "scene", "sensor": sensor, "sky": {"type": "constant"}}
    with monkeypatch.context() as patch:
        patch.setattr("drjit.kernel_history", lambda: [{"execution_time": 1500.0}])
        assert Halves.render(mi.load_dict(scene), spp=2).seconds == 3
    with using_variant("scalar_rgb"):
        assert Halves.render(mi.load_dict(scene), spp=2).seconds > 0


@pytest.mark.full
def test_one_point_of_a_texture_renders_beside_that_point():
    checkers = {"type": "diffuse", "reflectance": {"type": "checkerboard", "color0": 0.1, "color1": 0.9}}
    assert (
        pipeline.fit(checkers, steps=500, sampling={"uv": [0.25, 0.25]}, **SMALL).render(height=16, spp=64)["psnr"] > 45
    )


def test_a_known_error_is_told_from_ten_times_more_noise():
    rng = np.random.default_rng(0)
    reference, unbiased = ((0.5 + rng.normal(0, 0.03, (2, 600, 600, 3))) for _ in range(2))
    figures = RenderMetrics.between(reference**2.2, (unbiased + 0.003) ** 2.2)
    assert figures.psnr_of_fit == pytest.approx(50.5, abs=1.5)
    assert figures.psnr == pytest.approx(30.5, abs=0.2)
    assert RenderMetrics.between(reference**2.2, unbiased**2.2).psnr_of_fit is None


OLD_SCENE = """<scene version="0.6.0"><emitter type="constant"/>
  <sensor type="perspective"><transform name="toWorld"><lookAt origin="0,0,4" target="0,0,0" up="0,1,0"/></transform>
    <film type="ldrfilm"><boolean name="banner" value="false"/><float name="gamma" value="2.2"/></film></sensor>
  <include filename="more/lamp.xml"/>{}
</scene>"""
OLD_LAMP = """<scene version="0.6.0"><shape type="obj"><string name="filename" value="lamp.obj"/>
  <transform name="toWorld"><lookAt origin="0,9,0" target="0,0,0" up="1,0,0"/></transform>
  <bsdf type="twosided"><bsdf type="diffuse"><srgb name="reflectance" value="#000000"/></bsdf></bsdf>
  <emitter type="area"><rgb name="radiance" value="1,1,1"/></emitter></shape></scene>"""


@pytest.mark.parametrize(
    ("shape", "status", "said"),
    [
        ('<shape type="sphere"><bsdf type="diffuse"/></shape>', 0, ["1 of 1 materials"]),
        (
            '<shape type="sphere"><bsdf type="coating" id="varnish"><bsdf type="diffuse"/></bsdf></shape>',
            1,
            ["| varnish  | coating | failed", "no plugin named 'coating'", "does not load", "0 of 1 materials"],
        ),
        ('<shape type="hair"><bsdf type="diffuse"/></shape>', 1, ["does not load", '"hair"', "1 of 1 materials"]),
    ],
    ids=["loads", "wrapper", "shape"],
)
def test_convert_upgrades_an_old_scene_and_says_whether_it_loads(command, shape, status, said):
    Path("more").mkdir()
    Path("old.xml").write_text(OLD_SCENE.format(shape))
    Path("more/lamp.xml").write_text(OLD_LAMP)
    Path("more/lamp.obj").write_text("v -2 -2 0\nv 2 -2 0\nv 0 2 0\nf 1 2 3\n")
    small = ("steps=300", "model.width=12", "threads=1")
    output = command("convert", "scene=old.xml", "out=out", *small, "all=true", status=status)
    assert all(words in output for words in said), output
    assert said[-1] in output.splitlines()[-1]
    assert "black" not in output
    if not status:
        assert "psnr" in render_scene(Path("out").absolute(), {}, RenderJob(8, 2, "auto", None))


@pytest.mark.parametrize(
    ("names", "outcome"),
    [
        (["model.safetensors"], "repaired"),
        in_full(["summary.json"], "repaired"),
        in_full(["config.yaml"], "repaired"),
        in_full(["model.safetensors", "checkpoint.safetensors"], "refitted"),
        (["checkpoint.safetensors", "config.yaml"], "refitted"),
    ],
)
def test_a_damaged_run_is_made_whole_and_nothing_is_deleted(names, outcome):
    Path("a.xml").write_text('<scene version="3.0.0"><bsdf type="diffuse" id="A"/></scene>')
    convert(Path("a.xml").absolute(), steps=20)
    (run,) = Path("out/materials").iterdir()
    weights = pipeline.load(run).weights.tolist()
    for name in names:
        (run / name).write_bytes(b"[ruined")
    assert convert(Path("a.xml").absolute(), steps=20)["A"].startswith(outcome)
    assert pipeline.load(run).weights.tolist() == weights
    assert all((run / f"{name}.damaged").read_bytes() == b"[ruined" for name in names)
    assert convert(Path("a.xml").absolute(), steps=20) == {"A": "already fitted"}


SHOWROOM = """<scene version="3.0.0"><emitter type="constant"/><sensor type="perspective"/>
  <bsdf type="twosided" id="Wall"><bsdf type="diffuse"/></bsdf><bsdf type="conductor" id="Mirror"/>
  <bsdf type="roughconductor" id="Steel"/><bsdf type="roughplastic" id="Paint"/>
  <bsdf type="diffuse" id="Soot"><rgb name="reflectance" value="0"/></bsdf>
  <shape type="sphere"><ref id="Soot"/></shape><shape type="cube"><ref id="Mirror"/></shape>
  <shape type="disk"><bsdf type="diffuse"><rgb name="reflectance" value="0"/></bsdf><emitter type="area"/></shape>
</scene>"""


def test_each_network_is_sized_to_its_material_and_keys_choose_what_stays(command):
    Path("a.xml").write_text(SHOWROOM)

    def converted(*settings):
        output = command("convert", "scene=a.xml", "out=o ut", *settings)
        return output, {
            entry["name"]: entry for entry in json.loads(Path("o ut/conversion.json").read_text())["materials"]
        }

    _, entries = converted("keep=[Paint]")
    outcomes = [entries[name]["outcome"] for name in ("Wall", "Mirror", "Paint", "Soot")]
    assert outcomes == ["fitted", "kept: delta only", "kept: as asked", "kept: black"]
    assert entries["Wall"]["weights"] < 10 < entries["Steel"]["weights"] < 500
    output, entries = converted("all=true")
    assert all(entry["quality"]["verdict"] == "good" for entry in entries.values())
    assert entries["Steel"]["outcome"] == "already fitted"
    assert Path("o ut/scene.xml").read_text().count('type="neural"') == 5
    advice = shlex.split(output.split("Render it with: python -m pipeline.")[1].splitlines()[0])
    assert "Wrote" in command(*advice, "height=8", "spp=2", "variant=llvm_ad_spectral")
    assert "Did you mean 'Paint'" in command("convert", "scene=a.xml", "out=b", "keep=[Pain]", status=1)


def test_a_material_gets_the_loss_of_its_recipe_and_a_stored_run_imports_none():
    Image.fromarray(np.uint8([[60, 200], [200, 90]])).save("a.png")
    texture = '<texture type="bitmap" name="reflectance"><string name="filename" value="a.png"/></texture>'
    Path("a.xml").write_text(f'<scene version="3.0.0"><bsdf type="diffuse" id="A">{texture}</bsdf></scene>')
    convert(Path("a.xml").absolute(), steps=20)
    (run,) = Path("out/materials").iterdir()
    settings = (run / "config.yaml").read_text()
    assert "loss: by_level" in settings

    for name in ("summary.json", "checkpoint.safetensors"):
        (run / name).unlink()
    assert convert(Path("a.xml").absolute(), steps=20) == {"A": "fitted"}

    for name in ("summary.json", "checkpoint.safetensors"):
        (run / name).unlink()
    (run / "config.yaml").write_text(settings.replace("loss: by_level", "loss: someones.loss"))
    assert "conflicts with the checkpoint" in convert(Path("a.xml").absolute(), steps=20)["A"]


def test_a_poor_fit_stays_analytic_however_few_its_steps():
    Path("a.xml").write_text('<scene version="3.0.0"><bsdf type="roughconductor" id="A"/></scene>')
    settings = config.settings_from({"steps": 5, "model.width": 12})
    (entry,) = convert_scene(Path("a.xml").absolute(), Path("out").absolute(), {}, settings)
    assert (entry.outcome, entry.model) == ("kept: its fit is poor", None)


@pytest.mark.full
def test_materials_of_one_shape_share_their_code():
    pipeline.register()
    small = {"steps": 300, "model": {"width": 20}}  # A larger network is never compiled in on a CPU.
    runs = [pipeline.fit({"type": "diffuse", "reflectance": x}, **small) for x in (0.2, 0.5, 0.8)]

    def kernel_and_image(count, shared):
        gc.collect()
        row = [{"type": "neural", "filename": str(runs[i % count].model_path), "shared": shared} for i in range(3)]
        scene = mi.load_dict(preview_scene(row, 8), optimize=False)
        with dr.scoped_set_flag(dr.JitFlag.KernelHistory, True):
            image = np.array(mi.render(scene, spp=4))
        return max(len(launch["ir"].getvalue()) for launch in dr.kernel_history([dr.KernelType.JIT])), image

    (one, _), (three, shared), (compiled_in, image) = (kernel_and_image(*x) for x in ((1, True), (3, True), (3, False)))
    assert three < 1.02 * one < compiled_in / 2
    np.testing.assert_allclose(shared, image, rtol=1e-3)


def test_what_mitsuba_3_lacks_outside_the_materials_stops_no_fit():
    Path("old.xml").write_text("""<scene version="0.5.0"><integrator type="erpt"/><emitter type="sky"/>
      <sensor type="spherical"><sampler type="sobol"><integer name="scramble" value="1"/></sampler>
        <animation name="toWorld"><transform time="0"><translate x="1"/></transform></animation></sensor>
      <shape type="sphere"><subsurface type="dipole"/><bsdf type="diffuse" id="A"/>
        <emitter type="area"><blackbody name="radiance" temperature="5000K"/></emitter></shape></scene>""")
    assert convert(Path("old.xml").absolute(), steps=5) == {"A": "fitted"}
