"""One figure of several runs, and the report that takes its render times from it."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from helpers import ROOT, in_full, read_bitmap
from PIL import Image

from pipeline.cli import as_meant
from pipeline.quality import shots
from pipeline.quality.figure import FigureRow, Panel, comparison_figure, inset_windows
from pipeline.quality.shots import Allowance, Shot
from pipeline.rendering import scenes
from pipeline.rendering.preview import material_pixels, preview_scene

SMALL = ("height=16", "spp=4", "reference_spp=64")
METHODS = ("ours", "nbrdf", "neumip", "nvidia")


def record(folder):
    return json.loads(Path(folder, "figure.json").read_text())["materials"]


def commands_of_the_manual():
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/comparing.md").read_text("utf-8"), re.DOTALL)
    lines = [shlex.split(line) for block in blocks for line in block.splitlines()]
    return [[module.removeprefix("pipeline."), *arguments] for _, _, module, *arguments in lines]


@pytest.mark.slow
@pytest.mark.parametrize("materials", [["gold", "plastic"], in_full(["gold", "plastic", "brushed"])])
def test_the_manuals_two_commands_give_a_table_and_a_figure(command, materials):
    train, render, _ = commands_of_the_manual()
    train[train.index("bsdf=gold,plastic,brushed")] = f"bsdf={','.join(materials)}"
    render[render.index("seconds=1")] = "seconds=0.01"
    command(*train, "steps=20", "batch_size=64", "model.width=4", "model.depth=1", "threads=1")
    command(*render, "height=16", "reference_spp=64")

    folder = Path("outputs/methods")
    assert (folder / "figure.pdf").read_bytes().startswith(b"%PDF")
    assert b"/Type3" not in (folder / "figure.pdf").read_bytes() + (folder / "report-plots.pdf").read_bytes()
    assert Image.open(folder / "figure.png").width == pytest.approx(2100, abs=2)
    assert [row["name"] for row in record(folder)] == materials
    for row in record(folder):
        assert [fit["label"] for fit in row["fits"]] == [name for name in METHODS for _ in range(2)]

    latex = (folder / "report.tex").read_text()
    assert " & ".join(["experiment", *materials]) in latex
    for heading in ("log error", "size", "training time", "render time"):
        block = next(block for block in latex.split(r"\midrule") if rf"\emph{{{heading}" in block)
        assert re.findall(r"^(\w+) &", block, re.MULTILINE) == list(METHODS)
    assert r"\pm" in latex

    def render_times():
        return [run["render_ns"] for run in csv.DictReader((folder / "report.csv").read_text("utf-8-sig").splitlines())]

    measured = [fit["render_ns"] for row in record(folder) for fit in row["fits"]]
    assert list(map(float, render_times())) == measured

    # A model that has changed loses its time, and the others keep theirs.
    with next(folder.glob("1_*/model.safetensors")).open("ab") as model:
        model.write(b" ")
    command("report", f"runs={folder}")
    assert [index for index, time in enumerate(render_times()) if not time] == [1]


@pytest.fixture
def two_runs(fitted):
    """A poor fit and a good one, where the manual has them."""
    shutil.copytree(fitted("gold", steps=10).directory, "outputs/siren")
    shutil.copytree(fitted("gold").directory, "outputs/gold")


@pytest.mark.slow
def test_a_list_of_runs_is_held_to_one_reference(command, two_runs):
    command(*commands_of_the_manual()[2], "height=24")
    (row,) = record("outputs/figure")
    poor, good = row["fits"]
    assert (poor["label"], good["label"], good["spp"], row["reference_spp"]) == ("SIREN", "Ours", 64, 1024)
    assert good["psnr"] == pytest.approx(row["source"]["psnr"], abs=1.5)
    assert poor["psnr"] < good["psnr"] - 6
    assert good["bytes"] == Path("outputs/gold/model.safetensors").stat().st_size

    reference, _, image, _ = map(read_bitmap, sorted(Path("outputs/figure/figure-images").glob("*/*.exr")))
    difference = image.clip(0, 1) ** (1 / 2.2) - reference.clip(0, 1) ** (1 / 2.2)
    assert poor["psnr"] == pytest.approx(-10 * np.log10(np.mean(difference**2)), abs=0.01)


@pytest.mark.full
def test_runs_are_named_by_their_paths_and_each_material_has_a_row(command, two_runs, fitted):
    shutil.copytree(fitted("diffuse", steps=10).directory, "a,b=$é/gold")
    shutil.copy("outputs/gold/model.safetensors", "lone.safetensors")
    command("render", "run=[outputs/gold, a,b=$é/gold,lone.safetensors]", "out=figure", *SMALL)
    labels = [[fit["label"] for fit in row["fits"]] for row in record("figure")]
    assert labels == [["outputs/gold", "lone"], ["a,b=$é/gold"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run=[outputs/gold,missing]"], "run=missing has no model"),
        (["run=[outputs/gold]", "labels=[a,b]"], "labels has 2 titles"),
        (["run=[outputs/gold]", "material=plastic"], "is not its material"),
        (["run=outputs/gold", "seconds=0"], "seconds=0 is out of range"),
        (["run=outputs/gold", "seconds=nan"], "seconds=nan is out of range"),
        (["scene=scene.xml", "seconds=1"], "not to a scene"),
        ([f"run=[{','.join(['outputs/gold'] * 17)}]"], "holds 16 methods"),
        (["run=[outputs/gold]", "out=."], "would overwrite figure.pdf"),
        (["run=outputs", "out=."], "would overwrite report.tex"),
    ],
)
def test_a_mistake_is_named_before_any_work(command, two_runs, arguments, message):
    for name in ("figure.pdf", "report.tex"):
        Path(name).write_text("mine")
    before = set(Path().rglob("*"))
    assert message in command("render", *arguments, status=1)
    assert set(Path().rglob("*")) == before


def test_a_folder_in_brackets_is_no_list():
    Path("[old]").mkdir()
    assert as_meant(["run=[old]", "labels=[Ours (small), 007]"]) == ["run='[old]'", "labels=['Ours (small)','007']"]
    assert as_meant(["run=['a,b',c]"]) == ["run=['a,b',c]"]


@pytest.mark.parametrize(("overhead", "per_sample", "spp"), [(0, 0.01, 200), (0.2, 0.001, 1800), (0, 5, 1)])
def test_equal_time_finds_the_samples_that_fit(monkeypatch, overhead, per_sample, spp):
    monkeypatch.setattr(Shot, "take", lambda scene, spp: Shot(None, spp, overhead + per_sample * spp))
    assert Allowance(spp=2, seconds=2.0).shoot(None).spp == pytest.approx(spp, rel=1.2 * shots.TOLERANCE)


def test_the_material_is_told_from_the_floor():
    scene = mi.load_dict(preview_scene([{"type": "diffuse", "reflectance": 0.0}], 32))
    is_black = scenes.render(scene, 16, seed=0).max(axis=-1) == 0
    is_material = material_pixels(scene)
    assert is_material[is_black].all()
    assert is_material.sum() < 1.25 * is_black.sum()


def test_the_insets_show_the_error_and_the_detail_and_a_label_stays_text():
    reference = np.full((70, 140, 3), 0.5, np.float32)
    reference[50:60:3, 100:110] = 0
    image = reference.copy()
    image[10:20, 30:40] = 0.8
    image[50:60, 0:10] = 0  # This is on the floor.
    is_material = np.tile(np.arange(140) > 20, (70, 1))
    wrong = Panel(r"$\broken{$", Shot(image, 1, 1.0), 100, 30.0, flip=None)
    source = Panel("source", Shot(reference, 1, 1.0), None, 120.0, flip=None)
    row = FigureRow("$_$", [wrong.label, "absent"], is_material, source.shot, source, [wrong, None])

    error, detail = inset_windows(row)
    assert error == (10, 30, 10)
    assert detail == pytest.approx((50, 100, 10), abs=1)
    assert comparison_figure([row])["png"].startswith(b"\x89PNG")
