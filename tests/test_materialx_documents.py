"""Whole MaterialX documents, as editors write them. The truth is MaterialX's own GLSL wherever that reads them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from bsdf_checks import at_uv
from lobe_checks import front_queries, load, smape
from materialx_files import write_image
from materialx_oracle import glsl_values
from PIL import Image

from pipeline import PipelineError
from pipeline.materials.single import load_material
from pipeline.readers.descriptions.digest import digest_of

MATERIAL = """<surfacematerial name="m" type="material" xpos="3.5" ypos="0">
  <input name="surfaceshader" type="surfaceshader" nodename="s"/>
  <input name="displacementshader" type="displacementshader" value=""/></surfacematerial>"""
TINT = '<input name="base_color" type="color3" value="0.2, 0.4, 0.6"/>'
PAINTED = '<input name="base_color" type="color3" nodename="paint"/>'
FROM_GRAPH = '<input name="base_color" type="color3" nodegraph="g" output="out"/>'


def document(body, path="a.mtlx", version="1.39"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'<?xml version="1.0"?>\n<materialx version="{version}" colorspace="lin_rec709">{body}</materialx>')
    return path


def shader(inputs, attributes='name="s"'):
    return f'<standard_surface {attributes} type="surfaceshader">{inputs}</standard_surface>'


def matte(inputs):
    return shader(f'<input name="specular" type="float" value="0"/>{inputs}') + MATERIAL


def paint(file='value="paint.png"', more="", attributes=""):
    return f'<image name="paint" type="color3" {attributes}><input name="file" type="filename" {file}/>{more}</image>'


def graph(body, attributes=""):
    return f'<nodegraph name="g" {attributes}>{body}<output name="out" type="color3" nodename="paint"/></nodegraph>'


def zeros(*names, size=3):
    return "".join(f'<input name="{name}" type="vector{size}" value="{", ".join("0" * size)}"/>' for name in names)


def turned(amount, interface=""):
    return graph(f"""{interface}<texcoord name="uv" type="vector2"/>
      <rotate2d name="turn" type="vector2"><input name="in" type="vector2" nodename="uv"/>
        <input name="amount" type="float" {amount}/></rotate2d>
      {paint(more='<input name="texcoord" type="vector2" nodename="turn"/>')}""") + matte(FROM_GRAPH)


def film(thickness):
    return f"""<dielectric_bsdf name="b" type="BSDF"><input name="roughness" type="vector2" value="0.2, 0.2"/>
      <input name="thinfilm_ior" type="float" value="2"/><input name="thinfilm_thickness" type="float" {thickness}/>
      </dielectric_bsdf><surface name="s" type="surfaceshader"><input name="bsdf" type="BSDF" nodename="b"/></surface>
      {MATERIAL}"""


BUMPS = f"""<tiledimage name="bumps" type="vector3"><input name="file" type="filename" value="bumps.png"/>
    {zeros("texcoord", size=2)}<input name="uvtiling" type="vector2" value="2, 1"/></tiledimage>
  <normalmap name="bent" type="vector3"><input name="in" type="vector3" nodename="bumps"/>
    <input name="scale" type="float" value="0.3"/>{zeros("normal", "tangent", "bitangent")}</normalmap>"""
EXPOSED = '<input name="picture" type="filename" value="paint.png"/>'
OWN_NODE = f"""<nodedef name="ND_wall" node="wall"><input name="picture" type="filename" value=""/>
    <output name="out" type="color3"/></nodedef>
  {graph(paint('interfacename="picture" colorspace="srgb_texture"'), 'nodedef="ND_wall"')}
  <wall name="paint" type="color3">{EXPOSED}</wall>"""

AS_WRITTEN = {
    "zeros on every unconnected input": paint(more=zeros("texcoord", size=2))
    + BUMPS
    + shader(
        f"""{PAINTED}<input name="coat" type="float" value="1"/><input name="coat_roughness" type="float" value="0.3"/>
        <input name="specular_anisotropy" type="float" value="0.6"/>{zeros("coat_normal", "tangent")}
        <input name="normal" type="vector3" nodename="bent"/>"""
    )
    + MATERIAL,
    "zeros through an interface": graph(
        zeros("st", size=2) + paint(more='<input name="texcoord" type="vector2" interfacename="st"/>')
    )
    + matte(FROM_GRAPH),
    "two generations of inherit": shader(TINT + '<input name="metalness" type="float" value="1"/>', 'name="a"')
    + shader('<input name="metalness" type="float" value="0.4"/>', 'name="b" inherit="a"')
    + shader('<input name="specular_roughness" type="float" value="0.5"/>', 'name="s" inherit="b"')
    + MATERIAL,
    "a film in microns": film('value="0.3" unittype="distance" unit="micron"'),
    "a turn in radians": turned('value="0.7" unittype="angle" unit="radian"'),
    "a colour space where a file is read": graph(EXPOSED + paint('interfacename="picture" colorspace="srgb_texture"'))
    + matte(FROM_GRAPH),
    "a colour space on the node that reads a file": graph(
        EXPOSED + paint('interfacename="picture"', attributes='colorspace="g22_rec709"')
    )
    + matte(FROM_GRAPH),
    "a colour space where a colour is read": graph(
        """<input name="tint" type="color3" value="0.2, 0.4, 0.6"/><constant name="paint" type="color3">
        <input name="value" type="color3" interfacename="tint" colorspace="acescg"/></constant>"""
    )
    + matte(FROM_GRAPH),
    "a colour space inside a node of one's own": OWN_NODE + matte(PAINTED),
    "numbers parted by spaces": matte('<input name="base_color" type="color3" value=" 0.2 0.4  0.6"/>'),
    "a material inside a graph": f"""<nodegraph name="g">{matte(TINT)}
      <output name="out" type="material" nodename="m"/></nodegraph>""",
    "a shader inside a graph": f"""<nodegraph name="g">{shader(TINT)}
      <output name="out" type="surfaceshader" nodename="s"/></nodegraph>
      {MATERIAL.replace('nodename="s"', 'nodegraph="g" output="out"')}""",
}
NOT_MISREAD = ("numbers parted by spaces", "a material inside a graph", "a shader inside a graph")


@pytest.fixture(autouse=True)
def images(in_scratch_folder):
    write_image("paint.png")
    bumps = write_image("bumps.png", seed=1)
    bumps[..., 2] = 1
    Image.fromarray(np.uint8(255 * bumps)).save("bumps.png")


def values(path, **properties):
    return at_uv(load("materialx", path, **properties), *front_queries(128))


@pytest.mark.parametrize("name", AS_WRITTEN)
def test_a_document_is_read_as_by_materialxs_own_glsl(name):
    path = document(AS_WRITTEN[name])
    assert smape(values(path), glsl_values(path, *front_queries(128))) < 2e-3
    assert bool(load("materialx", path).material.corrections) == (name not in NOT_MISREAD)


def test_a_normal_map_from_behind_is_as_in_the_glsl():
    path = document(BUMPS + shader('<input name="normal" type="vector3" nodename="bent"/>') + MATERIAL)
    wi, wo, uv = front_queries(128)
    assert smape(at_uv(load("materialx", path), -wi, -wo, uv), glsl_values(path, -wi, -wo, uv)) < 2e-3


def with_film(category, thickness, weight=""):
    inputs = f'<input name="thin_film_thickness" type="float" {thickness}/>{weight}'
    return f'<{category} name="s" type="surfaceshader">{inputs}</{category}>'


def coloured_by_uv(kind, attribute=None):
    named = f'<input name="geomprop" type="string" value="{attribute}"/>'
    uv = f'<geompropvalue name="uv" type="{kind}">{named}</geompropvalue>'
    return (
        (uv if attribute else f'<texcoord name="uv" type="{kind}"/>')
        + f'<convert name="colour" type="color3"><input name="in" type="{kind}" nodename="uv"/></convert>'
        + matte('<input name="base_color" type="color3" nodename="colour"/>')
    )


FILM_WEIGHT = '<input name="thin_film_weight" type="float" value="1"/>'
MISSING = '<image name="gone" type="color3"><input name="file" type="filename" value="gone.png"/></image>'
# The GLSL refuses or misreads the first of each pair. The second says the same plainly.
EQUALS = {
    "a unit on a graph's input": (
        turned('interfacename="angle"', '<input name="angle" type="float" value="1" unittype="angle" unit="radian"/>'),
        turned('value="57.29578"'),
    ),
    "a unit with no type": (film('value="0.3" unit="micron"'), film('value="300"')),
    "a unit that a definition gives in words": (
        with_film("open_pbr_surface", 'value="300" unittype="distance" unit="nanometer"', FILM_WEIGHT),
        with_film("open_pbr_surface", 'value="0.3"', FILM_WEIGHT),
    ),
    "an inherited connection": (
        paint() + shader(PAINTED, 'name="a"') + shader("", 'name="s" inherit="a"') + MATERIAL,
        paint() + shader(PAINTED),
    ),
    "uv with three numbers": (coloured_by_uv("vector3", "uv"), coloured_by_uv("vector3")),
    "uv by glTF's name": (coloured_by_uv("vector2", "TEXCOORD_0"), coloured_by_uv("vector2")),
    "empty links": (matte(TINT.replace("/>", ' nodename="" nodegraph="" interfacename="" output=""/>')), matte(TINT)),
    "a shader alone in a graph": (f'<nodegraph name="g">{shader(TINT)}</nodegraph>', shader(TINT)),
    "a material of one's own": (
        f"""<nodedef name="ND_wall" node="wall"><input name="tint" type="color3"/><output name="out" type="material"/>
        </nodedef><nodegraph name="g" nodedef="ND_wall"><output name="out" type="material" nodename="m"/>
        {matte('<input name="base_color" type="color3" interfacename="tint"/>')}</nodegraph>
        <wall name="w" type="material">{TINT.replace("base_color", "tint")}</wall>""",
        matte(TINT),
    ),
    "flaws with no effect": (
        MISSING
        + matte(f"""{TINT}<input name="subsurface_scale" type="float" value="0.5, 0.2, 0.1"/>
        <input name="coat_color" type="color3" nodename="gone"/><input name="coat_IOR" type="color3" value="1, 1, 1"/>
        <input name="sheen_color" type="color3" value="1, 1, 1" colorspace="cmyk"/>
        <input name="transmission_color" type="color3" nodename="nobody"/>"""),
        matte(TINT),
    ),
    "flaws in what a BSDF leaves out": (
        MISSING
        + matte("""<input name="subsurface" type="float" value="1"/><input name="emission" type="float" value="1"/>
        <input name="subsurface_radius" type="color3" value="1"/>
        <input name="emission_color" type="color3" nodename="gone"/>"""),
        matte('<input name="subsurface" type="float" value="1"/>'),
    ),
}


@pytest.mark.parametrize("name", EQUALS)
def test_a_document_is_read_as_its_plain_equal(name):
    written, plain = EQUALS[name]
    assert values(document(written)) == pytest.approx(values(document(plain)), rel=2e-3, abs=1e-6)


@pytest.mark.parametrize("placeholders", [("normal", "tangent"), ("normal",), ("tangent",)], ids="+".join)
def test_placeholders_on_an_old_normal_map_survive_its_upgrade(placeholders):
    def old(frame):
        bumps = BUMPS.replace(zeros("normal", "tangent", "bitangent"), frame)
        return document(bumps + matte('<input name="normal" type="vector3" nodename="bent"/>'), version="1.38")

    assert values(old(zeros(*placeholders))) == pytest.approx(values(old("")))


REFUSED = {
    "gone.png is missing": MISSING + matte(PAINTED.replace("paint", "gone")),
    "inherits from 'nobody', which does not exist": shader("", 'name="s" inherit="nobody"'),
    "makes a cycle": shader("", 'name="a" inherit="s"') + shader("", 'name="s" inherit="a"') + MATERIAL,
    "unit 'radian'. Use one of: nanometer": film('value="1" unittype="angle" unit="radian"'),
    "2 UDIM tiles": paint('value="wall.&lt;UDIM&gt;.png"') + matte(PAINTED),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_flaw_that_has_an_effect_is_refused_by_its_cause(message):
    for tile in 1001, 1002:
        write_image(f"wall.{tile}.png")
    with pytest.raises(PipelineError, match=message):
        load("materialx", document(REFUSED[message]))


def albedo(path, uv=(0.5, 0.5)):
    up = np.array([[0.0, 0, 1]] * 2)
    return np.pi * at_uv(load("materialx", path), up, up, np.array([uv] * 2))[0]


GREYS = {
    0.2140: ("srgb_tx", "sRGB - Texture", "Utility - sRGB - Texture", "sRGB Encoded Rec.709 (sRGB)", "srgb_ap1_scene"),
    0.5**2.2: ("g22_rec709_tx", "Gamma 2.2 Rec.709 - Texture", "g22_ap1_scene"),
    0.5**1.8: ("g18_ap1",),
    0.5: ("Raw", "Utility - Raw", "ACEScg", "ACES - ACEScg", "lin_srgb", "Linear Rec.709 (sRGB)", "lin_p3d65_scene"),
}


def test_colour_spaces_go_by_opencolorios_names_too():
    def tinted(rgb, space):
        return albedo(document(matte(f'<input name="base_color" type="color3" value="{rgb}" colorspace="{space}"/>')))

    for grey, spaces in GREYS.items():
        for space in spaces:
            assert tinted("0.5, 0.5, 0.5", space) == pytest.approx([grey] * 3, abs=1e-3), space
    assert tinted("0.4, 0.2, 0.2", "ACEScg") == pytest.approx([0.541, 0.174, 0.195], abs=1e-3)
    # Each of these is Rec. 709's red, at half its strength.
    for rgb, space in ("0.3137, 0.0345, 0.0082", "Linear Rec.2020"), ("0.2198, 0.0449, 0.0088", "ACES2065-1"):
        assert tinted(rgb, space) == pytest.approx([0.5, 0, 0], abs=1e-3)
    assert tinted("0.2062, 0.1063, 0.0097", "CIE XYZ-D65 - Scene-referred") == pytest.approx([0.5, 0, 0], abs=1e-3)


PLACES = {
    "by its author's path on Windows": ("C:\\Users\\me\\maps\\paint.png", "looks/maps/paint.png"),
    "by its author's path on Linux": ("/home/me/wall/paint.png", "looks/paint.png"),
    "beside an included file": ("own.png", "looks/parts/own.png"),
    "at the asset's root": ("maps/wall.png", "maps/wall.png"),
    "as one UDIM tile": ("../maps/Wall.&lt;UDIM&gt;.png", "maps/wall.1001.png"),
    "as one of Mudbox's tiles": ("wall_&lt;UVTILE&gt;.png", "looks/wall_u1_v1.png"),
}


@pytest.mark.parametrize("where", PLACES)
def test_an_image_is_found_in_a_folder_and_in_a_zip_and_enters_the_digest(where):
    name, file = PLACES[where]
    document(paint(f'value="{name}"'), "asset/looks/parts/paint.mtlx")
    document('<xi:include href="parts/paint.mtlx"/>', "asset/looks/all.mtlx")
    path = document('<xi:include href="all.mtlx"/>' + matte(PAINTED), "asset/looks/a.mtlx")

    digests = set()
    for red in 51, 102:
        Path("asset", file).parent.mkdir(exist_ok=True)
        Image.new("RGB", (2, 2), (red, 0, 0)).save(Path("asset", file))
        digests.add(digest_of({"type": "materialx", "filename": str(path)}))
    assert len(digests) == 2
    assert albedo(path)[0] == pytest.approx(0.4)
    assert albedo(shutil.make_archive("download", "zip", "asset"))[0] == pytest.approx(0.4)


def test_a_udim_tile_that_does_not_repeat_lies_on_its_own_square():
    Image.new("RGB", (2, 2), "white").save("wall.1012.png")
    modes = "".join(f'<input name="{axis}addressmode" type="string" value="constant"/>' for axis in "uv")
    path = document(paint('value="wall.&lt;UDIM&gt;.png"', modes) + matte(PAINTED))
    assert albedo(path, uv=(1.5, -0.5))[0] == pytest.approx(1)  # Mitsuba's v runs down.
    assert albedo(path, uv=(0.5, 0.5))[0] == 0


def test_usds_black_wrap_ends_the_image():
    Image.new("RGB", (2, 2), "white").save("paint.png")
    texture = """<UsdUVTexture name="paint" type="multioutput"><input name="file" type="filename" value="paint.png"/>
      <input name="wrapS" type="string" value="black"/></UsdUVTexture>"""
    path = document(texture + matte(PAINTED.replace("/>", ' output="rgb"/>')))
    assert [albedo(path, uv=(u, 0.5))[0] for u in (0.5, 1.5)] == pytest.approx([1, 0])


def test_an_image_that_is_placed_by_position_gives_a_warning(caplog):
    files = "".join(f'<input name="file{axis}" type="filename" value="paint.png"/>' for axis in "xyz")
    load(
        "materialx",
        document(f'<triplanarprojection name="paint" type="color3">{files}</triplanarprojection>' + matte(PAINTED)),
    )
    assert caplog.text.count("depends on position") == 1


def test_a_tidy_document_keeps_the_fingerprint_of_its_files():
    material = load_material(document(matte(TINT)))
    assert material.matches(digest_of(material.description))
