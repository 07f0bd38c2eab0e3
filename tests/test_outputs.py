"""What the commands write beside a user's files, what they copy, and what a model file says of itself."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from commands import child_environment
from helpers import read_bitmap
from PIL import Image

import pipeline
from pipeline import PipelineError
from pipeline.config import settings_from
from pipeline.exports.writing import export
from pipeline.model.model_file import read_model
from pipeline.ownership import Outputs
from pipeline.quality.assessment import Assessment
from pipeline.quality.metrics import Metrics
from pipeline.quality.verdict import ONLY_INSIDE
from pipeline.run_folder import RunFolder
from pipeline.scenes.conversion import Choices, convert_scene

TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"
NOTE = "# a private note\n"


@pytest.fixture
def poor_run(fitted):
    return fitted("gold", steps=2, model={"width": 4, "depth": 1})


def convert(source, **choices):
    return convert_scene(Path(source).absolute(), Path("out").absolute(), {}, settings_from({}), Choices(**choices))


def write_asset(path, size=1, roughness=1):
    """A glTF triangle, whose material is called m."""
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).with_name("a.bin").write_bytes(np.float32([[0, 0, 0], [size, 0, 0], [0, size, 0]]).tobytes())
    asset = {
        "asset": {"version": "2.0"},
        "buffers": [{"uri": "a.bin", "byteLength": 36}],
        "bufferViews": [{"buffer": 0, "byteLength": 36}],
        "accessors": [{"bufferView": 0, "componentType": 5126, "count": 3, "type": "VEC3"}],
        "materials": [{"name": "m", "pbrMetallicRoughness": {"roughnessFactor": roughness}}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "material": 0}]}],
        "nodes": [{"mesh": 0}],
    }
    Path(path).write_text(json.dumps(asset))
    return path


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (("report", "runs=run"), "report.tex"),
        (("render", "run=run", "height=8", "spp=2"), "reference.exr"),
        (("evaluate", "run=run"), "albedo.png"),
    ],
)
def test_a_command_stops_at_a_users_file(poor_run, command, arguments, name):
    shutil.copytree(poor_run.directory, "run")
    Path("run", name).write_text("mine")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert f"would overwrite {name}" in command(*arguments, status=1)
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_a_command_replaces_its_own_file_until_it_is_edited():
    outputs = Outputs(Path(), "report")
    for content in (b"first", b"second"):
        outputs.require_replaceable(["a.tex"], ("a.tex", rb"first|second"))
        outputs.write({"a.tex": content})
    assert [path.read_bytes() for path in Path().glob("a.*")] == [b"second"]
    Path("a.tex").write_bytes(b"second, edited")
    with pytest.raises(PipelineError, match=r"would overwrite a\.tex"):
        outputs.require_replaceable(["a.tex"], ("a.tex", rb"first|second"))


def test_the_report_of_an_earlier_release_is_replaced_and_nothing_is_lost(poor_run, command):
    arguments = ("report", f"runs={poor_run.directory}", "out=paper")
    command(*arguments)
    Outputs(Path("paper"), "report").manifest.unlink()
    Path("paper/report.tex").write_text("edited")
    command(*arguments)
    assert Path("paper/report.tex.old").read_text() == "edited"
    assert "tabular" in Path("paper/report.tex").read_text()


def test_an_asset_does_not_replace_the_conversion_of_its_namesake():
    for _ in range(2):
        convert(write_asset("chair/scene.gltf"), keep=["m"])
    before = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    with pytest.raises(PipelineError, match=r"is not a conversion of .*desk"):
        convert(write_asset("desk/scene.gltf", size=5), keep=["m"])
    assert {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()} == before


def test_only_the_files_of_a_scene_are_copied_from_outside_its_folder():
    Path("download").mkdir()
    for name in ("private.txt", "private.obj"):
        Path(name).write_text(NOTE)
    Path("download/link.obj").symlink_to("../private.txt")
    Path("mesh.obj").write_text(f"# exported\no triangle\n{TRIANGLE}")
    images = [f"image.{suffix}" for suffix in ("png", "jpg", "bmp", "tga", "ppm")]
    for name in images:
        Image.new("RGB", (2, 2), "red").save(name)
    names = ["link.obj", *(f"../{name}" for name in ("private.txt", "private.obj", "mesh.obj", *images))]
    shapes = "".join(f'<shape type="obj"><string name="filename" value="{name}"/></shape>' for name in names)
    Path("download/a.xml").write_text(f'<scene version="3.0.0">{shapes}</scene>')

    convert("download/a.xml")
    copies = {path.read_bytes() for path in Path("out/assets").iterdir()}
    assert copies == {Path(name).read_bytes() for name in ("mesh.obj", *images)}


def test_the_verdict_travels_in_the_model_file(poor_run, capsys):
    alone = shutil.copy(poor_run.model_path, "alone.safetensors")
    pipeline.register()
    for use in (
        lambda: pipeline.load(alone),
        lambda: mi.load_dict({"type": "neural", "filename": alone}),
        lambda: export(RunFolder.finished(alone), "c"),
    ):
        capsys.readouterr()
        use()
        assert "alone.safetensors: This fit is poor: PSNR is under 35 dB" in capsys.readouterr().err


@pytest.mark.parametrize("holds_outside", [True, False])
def test_so_does_the_unit_square_also_through_further_training(poor_run, capsys, holds_outside):
    model = read_model(poor_run.model_path)
    record = Assessment(
        Metrics(psnr=60.0, verdict="good" if holds_outside else "poor", holds_outside=holds_outside),
        shortcomings=[] if holds_outside else [ONLY_INSIDE],
    ).record()
    model.replace(material=model.material | record).save("a.safetensors")
    capsys.readouterr()
    net = pipeline.load("a.safetensors")
    said = capsys.readouterr().err
    assert said == "" if holds_outside else "only for uv from 0 to 1" in said

    net.weights.data *= 0.99
    net.save("b.safetensors")
    assert bool(read_model("b.safetensors").caveats()) != holds_outside


@pytest.mark.parametrize(("name", "start"), [("nbrdf.h5", b"\x89HDF\r\n\x1a\n"), ("gold.bsdf", b"tensor_file\0")])
def test_a_material_is_not_called_a_damaged_model(name, start):
    Path(name).write_bytes(start + bytes(64))
    with pytest.raises(PipelineError, match=r"is not a model file.*bsdf=file"):
        pipeline.load(name)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it has run only on Linux")
def test_a_native_scene_loads_without_python_where_a_gltf_material_was_kept(command):
    (entry,) = convert(write_asset("chrome/scene.gltf", roughness=0))
    assert entry.outcome == "kept: delta only"
    command("export", "scene=out", "to=mitsuba", "out=native")
    mitsuba = Path(mi.__file__).with_name("mitsuba")
    scene = Path("native/scene.xml")
    scene.write_text(scene.read_text().replace('"sample_count" value="64"', '"sample_count" value="1"'))
    threads = ("-t", "4")  # Mitsuba hangs on an EXR when it has few, and a worker may have only one core.
    subprocess.run([mitsuba, "-m", "scalar_rgb", *threads, "-o", "image.exr", scene], check=True, timeout=60)
    assert 0 < read_bitmap("image.exr").astype(float).std() < 10


@pytest.mark.slow
def test_workers_tell_their_progress_and_end_when_their_parent_is_killed():
    bsdfs = (f'<bsdf type="diffuse" id="m{x}"><rgb name="reflectance" value="0.{x}"/></bsdf>' for x in range(2, 6))
    Path("a.xml").write_text(f'<scene version="3.0.0">{"".join(bsdfs)}</scene>')
    command = [sys.executable, "-m", "pipeline.convert", "scene=a.xml", "out=out", "threads=2", "steps=200000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=child_environment()) as parent:
        assert any("step 500 of 200,000" in line for line in parent.stdout)
        parent.kill()
        parent.communicate(timeout=120)  # The pipe closes only when the workers, which share it, have ended too.
    assert not list(Path("out").rglob("summary.json"))
