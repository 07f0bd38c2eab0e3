import json
import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import random_pairs, values_of, write_bitmap

import pipeline
from pipeline import PipelineError
from pipeline.materials.single import load_material
from pipeline.readers.descriptions.scene_file import SceneFile

PLASTIC = {"type": "roughplastic", "alpha": 0.25, "int_ior": 2, "diffuse_reflectance": [0.25, 0.5, 1]}
TWO_SIDED = {"type": "twosided", "inner": PLASTIC}
XML = """<bsdf version="3.0.0" type="twosided"><!-- é <bsdf> -->
  <bsdf type="roughplastic">
    <float name="alpha" value="0.25"/><integer name="int_ior" value="2"/>
    <rgb name="diffuse_reflectance" value="0.25, 0.5, 1"/>
  </bsdf>
</bsdf>
"""
SCENE = """<scene version="3.0.0">
  <default name="grey" value="0.5"/>
  <integrator type="not_in_mitsuba"/>
  <bsdf type="diffuse" id="Wall"><float name="reflectance" value="$grey"/></bsdf>
  <bsdf type="twosided" id="007"><ref id="Wall"/></bsdf>
  <shape type="obj" id="Teapot"><string name="filename" value="absent.obj"/><bsdf type="roughconductor"/></shape>
</scene>"""


def write(name, text, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, **{"encoding": "utf-8"} | options)
    return name


def load(path, **setting):
    return load_material({"type": "file", "path": path} | setting)


@pytest.mark.parametrize(
    ("suffix", "text"), [("xml", XML), ("yaml", yaml.safe_dump(TWO_SIDED)), ("json", json.dumps(TWO_SIDED, indent=1))]
)
@pytest.mark.parametrize("saved", [{}, {"encoding": "utf-8-sig"}, {"encoding": "utf-16"}, {"newline": "\r\n"}])
def test_files_as_people_save_them(suffix, text, saved):
    path = write(f"mes matériaux/dépoli ${{x}}.{suffix.upper()}", text, **saved)
    assert load(path).fingerprint == load_material(TWO_SIDED).fingerprint


def test_a_scene_gives_one_material_without_loading_the_rest():
    write("scene.xml", SCENE)
    grey = {"type": "diffuse", "reflectance": 0.5}
    assert load("scene.xml", id="Wall").fingerprint == load_material(grey).fingerprint
    assert load("scene.xml", id="007").traits.same_both_sides
    assert load("scene.xml", id="Teapot").fingerprint == load_material({"type": "roughconductor"}).fingerprint
    darker = load("scene.xml", id="Wall", parameters={"grey": 0.25})
    assert darker.fingerprint == load_material(grey | {"reflectance": 0.25}).fingerprint


@pytest.mark.parametrize(
    ("name", "text", "setting", "message"),
    [
        ("a.xml", SCENE, {}, "Choose one with bsdf.id=: Wall, 007, Teapot"),
        ("a.xml", SCENE, {"id": "wall"}, "Did you mean 'Wall'"),
        ("a.xml", SCENE, {"id": "Wall", "parameters": {"gray": 1}}, "gray"),
        ("a.xml", SCENE.replace("$grey", "$tint"), {"id": "Wall"}, "+bsdf.parameters"),
        (
            "a.xml",
            '<bsdf version="3.0.0" type="diffuse" id="A"/><bsdf type="diffuse" id="B"/>',
            {},
            "2 root elements (A, B)",
        ),
        ("a.xml", '<scene version="3.0.0"/>', {}, "has no <bsdf>"),
        ("a.xml", XML[:150], {}, "cannot parse"),
        ("a.xml", XML.replace("0.25", "-1", 1), {}, "alpha: -1.0 is out of range"),
        ("a.xml", '<bsdf version="0.6.0" type="ward"/>', {}, "no plugin named 'ward'"),
        ("a.xml", '<bsdf version="3.0.0" type="twosided">' * 200_000, {}, "limit of 64 levels"),
        ("a.xml", '<scene version="3.0.0"><include filename="a.xml"/></scene>', {}, "includes itself"),
        ("a.xml", "", {}, "is empty"),
        ("a.json", "[" * 100_000, {}, "limit of 16 levels"),
        ("a.json", '{"type": "diffuse",}', {}, "line 1"),
        ("a.json", '{"type": "diffuse", "type": "plastic"}', {}, "stands twice"),
        ("a.json", '{"type": "diffuse"}', {"id": "A"}, "applies to files of several materials"),
        ("a.yaml", "type: twosided\nbsdf: {type: diffuse}\nbsdf: {type: plastic}", {}, "'bsdf' stands twice"),
        ("a.yaml", "- diffuse", {}, "holds no Mitsuba dictionary"),
        ("a.yaml", "type: diffuse\nreflectance:", {}, "reflectance is null"),
        ("a.yaml", "#" * 2**19, {}, "the limit for such a file"),
        (
            "a.yaml",
            "type: blendbsdf\na0: &a0 {type: diffuse}\n"
            + "".join(f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}], x{i}: *a{i}}}\n" for i in range(40)),
            {},
            "limit of 16 levels",
        ),
        ("a.obj", "v 0 0 0", {}, "not a known kind of material file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_are_named_with_their_cause(name, text, setting, message):
    with pytest.raises(PipelineError, match=re.escape(message)) as refusal:
        load(write(name, text), **setting)
    assert name in str(refusal.value)


def test_a_long_chain_of_references_is_refused():
    links = "".join(f'<bsdf type="twosided" id="m{i}"><ref id="m{i + 1}"/></bsdf>' for i in range(20_000))
    write("chain.xml", f'<scene version="3.0.0">{links}<bsdf type="diffuse" id="m20000"/></scene>')
    with pytest.raises(PipelineError, match="limit of 16 levels"):
        load("chain.xml", id="m0")


def test_paths_are_relative_to_the_file_that_names_them():
    write("library/wood/a.yaml", "type: diffuse\nreflectance: {type: bitmap, filename: t.exr}")
    texture = '<texture type="bitmap" name="reflectance"><string name="filename" value="t.exr"/></texture>'
    write("library/wood/a.xml", f'<scene version="3.0.0"><bsdf type="diffuse">{texture}</bsdf></scene>')
    write("library/scene.xml", '<scene version="3.0.0"><include filename="wood/a.xml"/></scene>')
    write_bitmap("library/wood/t.exr", np.full((2, 2, 3), 0.5, np.float32))
    assert len({load(f"library/{name}").fingerprint for name in ("wood/a.yaml", "wood/a.xml", "scene.xml")}) == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(
            (
                '<!-- ---- --><sensor type="$camera"><transform name="toWorld"><lookAt/></transform></sensor>'
                '<shape type="obj"><subsurface type="dipole"/>'
                f'<bsdf type="diffuse"><{colour} name="reflectance"/></bsdf></shape>',
                {"type": "diffuse", "reflectance": [1, green, 0]},
            )
            for colour, green in (
                ('srgb value="#ff8000"', 0.2158605),
                ('rgb value="#ff3300"', 0.2),
                ('spectrum value="1, 0.3, 0"', 0.3),
            )
        ),
        ('<bsdf type="roughconductor"/>', {"type": "roughconductor", "material": "Cu"}),
        (
            '<bsdf type="roughconductor"><float name="extEta" value="2"/><rgb name="eta" value="1, 2, 3"/>'
            '<spectrum name="k" value="4"/></bsdf>',
            {"type": "roughconductor", "eta": [0.5, 1, 1.5], "k": 2},
        ),
        (
            '<bsdf type="diffuse"><texture type="bitmap" name="reflectance"><string name="filename" value="t.exr"/>'
            '<string name="filterType" value="trilinear"/><float name="uscale" value="2"/></texture></bsdf>',
            {"type": "diffuse", "reflectance": 0.25},
        ),
    ],
)
def test_mitsuba_06_files(old, new):
    write_bitmap("t.exr", np.full((2, 2, 3), 0.25, np.float32))
    materials = load(write("old.xml", f'<scene version="0.6.0">{old}</scene>')), load_material(new)
    np.testing.assert_allclose(*(values_of(m.surface.bsdf, *random_pairs()) for m in materials), rtol=1e-5)


@pytest.mark.slow
def test_python_takes_the_command_lines_material_keys():
    run = pipeline.fit(write("scene.xml", SCENE), steps=1, bsdf={"id": "Wall"}, **{"bsdf.parameters.grey": 0.25})
    assert run.net.model.material["fingerprint"] == load_material({"type": "diffuse", "reflectance": 0.25}).fingerprint
    with pytest.raises(PipelineError, match="Use one of: brushed"):
        pipeline.fit("golld")


def test_a_material_without_any_id_has_a_name():
    write(
        "a.xml",
        '<scene version="3.0.0"><shape type="cube"><bsdf type="roughplastic"/></shape><bsdf type="diffuse"/></scene>',
    )
    with pytest.raises(PipelineError, match="material_1, material_2"):
        load("a.xml")
    assert load("a.xml", id="material_1").fingerprint == load_material({"type": "roughplastic"}).fingerprint


def test_an_ansi_file_loads_if_it_says_so_and_is_named_if_not():
    text = '<?xml version="1.0" encoding="{}"?><scene version="3.0.0"><bsdf type="diffuse" id="Café €"/></scene>'
    assert load(write("a.xml", text.format("windows-1252"), encoding="cp1252"), id="Café €").name == "Café €"
    with pytest.raises(PipelineError, match=r"b.xml is not in the UTF-8 encoding.*Windows-1252"):
        load(write("b.xml", text.format("utf-8"), encoding="cp1252"))


@pytest.mark.parametrize("is_shared", [False, True])
def test_what_a_mitsuba_06_scene_loses_is_named(is_shared, caplog):
    skin = '<subsurface type="dipole" id="skin"><string name="material" value="skin1"/></subsurface>'
    motion = '<animation name="toWorld"><transform time="0"><translate x="1"/></transform></animation>'
    outside, inside = (skin, '<ref id="skin"/>') if is_shared else ("", skin)
    shape = f'<shape type="sphere">{inside}{motion}<bsdf type="diffuse"/></shape>'
    file = SceneFile(Path(write("old.xml", f'<scene version="0.6.0">{outside}{shape}</scene>')), {})
    assert list(file.instantiate().bbox().center()) == [1, 0, 0]
    assert [caplog.text.count(f"old.xml uses <{tag}>") for tag in ("subsurface", "animation")] == [1, 1]
