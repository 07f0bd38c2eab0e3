"""A folder as a material: the keys that are set beside its maps, and how it is told from a collection."""

import json
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from PIL import Image

import pipeline
from pipeline import PipelineError
from pipeline.cli import as_meant
from pipeline.config import defaults
from pipeline.materials.loading import material_for
from pipeline.materials.single import load_material

QUICK = {"steps": 4, "threads": 1, "quiet": True, "sampling": {"uv": [0.25, 0.5]}}


def picture(path, value):
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(np.full((4, 4, 3), value, np.uint8)).save(path)


@pytest.fixture
def folder():
    picture("set/a_color.png", 255)
    picture("set/a_roughness.png", 102)
    picture("set/a_coat.png", 153)
    return {"type": "file", "path": "set"}


def highlight(bsdf):
    si = mi.SurfaceInteraction3f()
    si.sh_frame = mi.Frame3f(mi.Vector3f(0, 0, 1))
    si.uv = mi.Point2f(0.5, 0.5)
    si.wi = mi.Vector3f(0.6, 0, 0.8)
    return np.array(bsdf.eval(mi.BSDFContext(), si, mi.Vector3f(-0.6, 0, 0.8)))


@pytest.mark.parametrize(
    ("settings", "keys"),
    [
        ({"clearcoat": 1, "clearcoat_gloss": "0.5"}, {"clearcoat": 1.0, "clearcoat_gloss": 0.5}),
        ({"maps": {"clearcoat": "a_coat.png"}}, {"clearcoat": 0.6}),
        ({"roughness": 0.1, "specular": 1}, {"roughness": 0.1, "specular": 1.0}),
        ({"base_color": [0.1, 0.2, 0.3]}, {"base_color": {"type": "rgb", "value": [0.1, 0.2, 0.3]}}),
    ],
)
def test_keys_of_principled_are_set_or_mapped(folder, settings, keys):
    material = load_material(folder | settings)
    truth = mi.load_dict({"type": "principled", "base_color": 1.0, "roughness": 0.4} | keys)
    np.testing.assert_allclose(highlight(material.surface.bsdf), highlight(truth), rtol=1e-4)
    assert material.fingerprint != load_material(folder).fingerprint
    assert material.fingerprint == load_material(material.source).fingerprint


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"clearcot": 1}, "Did you mean 'clearcoat'"),
        ({"clearcoat": 2}, r"bsdf\.clearcoat: 2 is out of range"),
        ({"clearcoat": "a_coat.png"}, r"\+bsdf\.maps\.clearcoat="),
        ({"clearcoat": 1, "maps": {"clearcoat": "a_coat.png"}}, "both set"),
        ({"clearcoat": 1, "path": "a.json"}, "applies to a folder or zip of maps"),
    ],
)
def test_a_key_that_cannot_apply_is_refused(folder, settings, words):
    Path("a.json").write_text('{"type": "diffuse"}')
    with pytest.raises(PipelineError, match=words):
        load_material(folder | settings)


@pytest.mark.slow
def test_a_run_keeps_its_keys_when_it_is_resumed_or_moved(folder):
    run = pipeline.fit("set", bsdf={"clearcoat": 1}, out="run", **QUICK)
    assert pipeline.load(run.model_path).model.material["fingerprint"] != load_material(folder).fingerprint
    Path("set").rename("moved")
    pipeline.fit("moved", resume="run", quiet=True)
    pipeline.fit(resume="run", quiet=True)
    with pytest.raises(PipelineError, match="has changed"):
        pipeline.fit("moved", bsdf={"clearcoat": 0.5}, resume="run", quiet=True)


def test_the_command_line_takes_a_key_with_or_without_a_plus():
    for key in ("bsdf.clearcoat=1", "+bsdf.clearcoat=1"):
        assert as_meant(["bsdf.path=set", key]) == ["bsdf=file", "bsdf.path='set'", "+bsdf.clearcoat=1"]
    assert as_meant(["bsdf=gold", "bsdf.alpha=0.2"]) == ["bsdf=gold", "bsdf.alpha=0.2"]
    assert as_meant(["resume=run", "bsdf.id=1001"]) == ["resume='run'", "bsdf=file", "bsdf.id='1001'"]


def collection(*names):
    Path("all").mkdir()
    for index, name in enumerate(names):
        Path(f"all/{name}.json").write_text(json.dumps({"type": "diffuse", "reflectance": 0.2 + 0.2 * index}))


@pytest.mark.parametrize(
    "pictures",
    [
        ["brushed_metal.png"],
        ["brushed_metal_512.png", "brushed_rough_512.png"],
        ["gold.png", "brushed_metal.jpg", "brushed_rough.png"],
        ["all_in_color.png"],
    ],
)
def test_thumbnails_leave_a_collection_a_collection(pictures, capsys):
    collection("gold", "brushed_metal", "brushed_rough")
    for name in pictures:
        picture(f"all/{name}", 128)
    assert "3 materials" in material_for(defaults(), "all").variety.describe()
    log = capsys.readouterr().out
    assert all(name in log for name in pictures)


def test_a_table_that_a_collection_leaves_out_is_named(capsys):
    collection("gold", "chalk")
    Path("all/paint.csv").write_text("name,price\n")
    assert "2 materials" in material_for(defaults(), "all").variety.describe()
    assert "left out: paint.csv" in capsys.readouterr().err
    with pytest.raises(PipelineError, match="is a collection"):
        material_for(defaults(), {"type": "file", "path": "all", "clearcoat": 1})


def test_metadata_leaves_a_texture_set_a_texture_set(folder, capsys):
    Path("set/a.json").write_text('{"id": "a"}')
    assert material_for(defaults(), "set").variety is None
    assert "not used: a.json" in capsys.readouterr().out
