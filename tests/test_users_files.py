"""No command deletes or overwrites a file that it did not write."""

import dataclasses
import errno
import shutil
from pathlib import Path

import pytest
from conftest import ROOT

import pipeline
from pipeline import PipelineError
from pipeline.config import settings_from
from pipeline.exports.ownership import write_with_manifest
from pipeline.exports.writing import TARGETS, export
from pipeline.model.model_file import read_model
from pipeline.run_folder import RunFolder
from pipeline.scenes.conversion import Choices, convert_scene

QUICK = {"steps": 5, "batch_size": 64, "threads": 1, "engine": "eager"}
TEXTURED = ROOT / "tests/formats/model-2-textured.safetensors"


def folder_with(*names):
    folder = Path("mine")
    folder.mkdir()
    for name in names:
        (folder / name).write_text("mine")
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "names",
    [
        ("events.out.tfevents.123.host", "trace.json", "notes.txt"),
        ("train.log",),
        ("error.txt",),
        ("config.yaml", "error.txt"),
    ],
)
def test_a_refused_fit_leaves_the_folder_as_it_was(names):
    folder = folder_with(*names)
    with pytest.raises(PipelineError):
        pipeline.fit({"type": "difuse"}, out=folder)
    assert contents(folder) == dict.fromkeys(names, b"mine")


@pytest.mark.parametrize("name", ["error.txt", "evaluation.json", "final_sphere.png", "trace.json", "config.yaml"])
def test_a_fit_names_a_file_that_it_would_overwrite(name):
    folder = folder_with(name)
    with pytest.raises(PipelineError, match=f"would overwrite {name}"):
        pipeline.fit("diffuse", out=folder, profile=True, **QUICK)
    assert contents(folder) == {name: b"mine"}


def test_a_fit_runs_beside_other_files():
    names = ("train.log", "trace.json", "albedo.png")
    folder = folder_with(*names)
    pipeline.fit("diffuse", out=folder, **QUICK)
    assert all((folder / name).read_text() == "mine" for name in names)
    assert "Wrote" in (folder / "fit.log").read_text("utf-8")


def test_a_page_takes_its_name():
    folder = folder_with("index.html")
    assert export(RunFolder.finished(TEXTURED), "web", folder, "gold") == folder / "gold.html"
    assert (folder / "index.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("web", "index.html"),
        ("c", "neural.h"),
        ("c", "neural_latents.bin"),
        ("glsl", "neural.glsl"),
        ("hlsl", "neural_latents0_level1.png"),
        ("onnx", "neural.onnx"),
    ],
)
def test_an_export_refuses_to_overwrite_a_users_file(target, name):
    folder = folder_with(name)
    with pytest.raises(PipelineError, match=f"{name} is not part of an earlier export"):
        export(RunFolder.finished(TEXTURED), target, folder)
    assert contents(folder) == {name: b"mine"}


@pytest.mark.parametrize("target", TARGETS)
def test_an_export_replaces_an_earlier_one(target):
    folder = Path("out")
    export(RunFolder.finished(TEXTURED), target, folder)
    expected = contents(folder)
    for path in folder.iterdir():  # as if they were another model's
        path.write_bytes(path.read_bytes() + b"\n")
    export(RunFolder.finished(TEXTURED), target, folder)
    assert contents(folder) == expected


@pytest.mark.parametrize(("first", "second"), [("three", "glsl"), ("wgsl", "three"), ("c", "c")])
def test_an_export_never_changes_the_latents_of_another(first, second):
    folder = Path("out")
    main = export(RunFolder.finished(TEXTURED), first, folder)
    main = main.rename(main.with_stem("renamed" if first == second else "neural"))
    export(RunFolder.finished(TEXTURED), second, folder)  # The same model shares them.
    expected = contents(folder)

    model = read_model(TEXTURED)
    latents = dataclasses.replace(model.encoding.latents, texels=model.encoding.latents.texels[::-1].copy())
    model.replace(encoding=dataclasses.replace(model.encoding, latents=latents)).save("other.safetensors")
    other = RunFolder.finished("other.safetensors")
    with pytest.raises(PipelineError, match=f"belongs to another export, {main.name}"):
        export(other, second, folder)
    assert contents(folder) == expected

    export(other, second, folder, "other")
    assert expected.items() < contents(folder).items()
    main.unlink()
    export(other, second, folder)


def test_a_native_export_never_changes_the_scene_of_another():
    folder = Path("out")
    write_with_manifest(folder, {"CMakeLists.txt": b"1", "scene.xml": b"kitchen"}, "kitchen")
    with pytest.raises(PipelineError, match="belongs to another export, name=kitchen"):
        write_with_manifest(folder, {"CMakeLists.txt": b"1", "scene.xml": b"garden"}, "garden")
    assert (folder / "scene.xml").read_text() == "kitchen"
    write_with_manifest(folder, {"CMakeLists.txt": b"2", "gold.cpp": b""}, "gold")
    write_with_manifest(folder, {"CMakeLists.txt": b"2", "scene.xml": b"new kitchen"}, "kitchen")
    assert (folder / "scene.xml").read_text() == "new kitchen"


@pytest.fixture
def convert():
    source = Path("source.xml").absolute()
    source.write_text('<scene version="3.0.0"><shape type="sphere"><bsdf type="diffuse"/></shape></scene>')
    return lambda out, **settings: convert_scene(
        source, out.absolute(), {}, settings_from(QUICK | settings), Choices(poor_fits=True)
    )


@pytest.mark.parametrize("name", ["conversion.json", "scene.xml"])
def test_convert_goes_on_after_a_full_disk(convert, monkeypatch, name):
    out = Path("out")
    replace = Path.replace

    def fail_on_that_file(partial, path):
        if path.name == name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(partial, path)

    for seed in (0, 1):  # the second time, over a finished conversion
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", fail_on_that_file)
            with pytest.raises(PipelineError, match="No space left"):
                convert(out, seed=seed)
        (entry,) = convert(out, seed=seed)
        assert entry.model in (out / "scene.xml").read_text()


def test_convert_knows_its_scene_without_a_record_unless_it_was_edited(convert):
    out = Path("out")
    convert(out)
    (out / "conversion.json").unlink()
    shutil.copytree(out, "edited")
    convert(out)
    assert (out / "conversion.json").exists()

    edited = Path("edited/scene.xml")
    edited.write_text(edited.read_text().replace("sphere", "cube"))
    with pytest.raises(PipelineError, match="has been edited"):
        convert(edited.parent)
    assert "cube" in edited.read_text()


def test_convert_keeps_another_programs_record(convert):
    folder = folder_with("conversion.json")
    with pytest.raises(PipelineError, match=r"conversion\.json"):
        convert(folder)
    assert contents(folder) == {"conversion.json": b"mine"}
