"""The `materialx` plugin against MaterialX's own GLSL and Mitsuba's dielectrics, and its files in a fit."""

import dataclasses
import shutil
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
import torch
from bsdf_checks import at_uv, passes_chi2, samples_of
from helpers import SMALL, in_full, random_pairs, thinned, values_of
from lobe_checks import front_queries, load, smape
from materialx_files import colour, diffuse, image, node, open_pbr, surface, value, vector, write, write_image
from materialx_oracle import glsl_values
from PIL import Image

import pipeline
from pipeline import PipelineError, spherical
from pipeline.baking.texels import Baker
from pipeline.frameworks.arrays import NUMPY
from pipeline.frameworks.host import on_host
from pipeline.materials.single import load_material
from pipeline.references.textured.textures import Textures

ORANGE = colour(0.8, 0.4, 0.1)
BLUE = colour(0.2, 0.5, 0.9)
UV = node("texcoord", "vector2")


def loaded(shader, **properties):
    return load("materialx", write("a.mtlx", shader), **properties)


def bsdf(category, **inputs):
    return node(category, "BSDF", **inputs)


def glass(alpha, mode="RT", **inputs):
    return bsdf("dielectric_bsdf", ior=1.5, roughness=vector(alpha, alpha), scatter_mode=mode, **inputs)


# Values.

NORMAL_MAP = node("normalmap", "vector3", in_=image("bumps.png", "vector3"), scale=0.3)
SURFACES = {
    "OpenPBR": open_pbr(
        base_color=image("paint.png", space="srgb_texture"),
        base_metalness=0.3,
        base_diffuse_roughness=0.7,
        specular_color=BLUE,
        specular_roughness_anisotropy=0.6,
        coat_weight=0.7,
        coat_roughness=0.15,
        coat_color=ORANGE,
        fuzz_weight=0.5,
        geometry_normal=NORMAL_MAP,
        geometry_opacity=0.8,
    ),
    "OpenPBR film": open_pbr(base_metalness=0.5, base_color=ORANGE, thin_film_weight=0.8, thin_film_thickness=0.35),
    "Standard Surface": node(
        "standard_surface",
        "surfaceshader",
        base_color=ORANGE,
        metalness=0.5,
        diffuse_roughness=0.6,
        specular_anisotropy=0.5,
        specular_rotation=0.1,
        sheen=0.6,
        subsurface=0.3,
        thin_film_thickness=420.0,
    ),
    "glTF PBR": node("gltf_pbr", "surfaceshader", base_color=BLUE, metallic=0.2, roughness=0.4, clearcoat=1.0),
    "UsdPreviewSurface": node("UsdPreviewSurface", "surfaceshader", diffuseColor=BLUE, metallic=0.4, clearcoat=0.5),
    "bare nodes": surface(
        bsdf(
            "layer",
            top=bsdf("add", in1=glass(0.2, "R", weight=0.5), in2=bsdf("sheen_bsdf", weight=0.4, color=BLUE)),
            base=bsdf(
                "mix",
                fg=bsdf("multiply", in1=bsdf("burley_diffuse_bsdf", roughness=0.8), in2=ORANGE),
                bg=bsdf("conductor_bsdf", roughness=vector(0.3, 0.1), retroreflective=True),
                mix=0.6,
            ),
        )
    ),
}


@pytest.mark.parametrize("name", thinned(SURFACES, "OpenPBR", "Standard Surface", "bare nodes"))
def test_a_surface_has_the_values_of_the_glsl(name):
    write_image("paint.png")
    write_image("bumps.png", seed=1)
    path = write("a.mtlx", SURFACES[name], colorspace="acescg")
    queries = front_queries()
    truth = glsl_values(path, *queries)  # A colour in ACEScg may lie outside Rec. 709, and then has a negative channel.
    assert smape(at_uv(load("materialx", path), *queries), truth) < 0.003


def patterns():
    """Return a graph for each pattern node, on inputs that vary."""
    point2 = node("multiply", "vector2", in1=node("subtract", "vector2", in1=UV, in2=0.4), in2=vector(700, 9))
    point2 = node("modulo", "vector2", in1=point2, in2=7.3)
    point2 = node("subtract", "vector2", in1=point2, in2=3.0)
    point3 = node("rotate3d", "vector3", in_=node("convert", "vector3", in_=point2), amount=40.0, axis=vector(1, 2, 3))
    rgba = image("rgba.png", "color4")
    other = image("rgba.png", "color4", texcoord=point2)
    rgb = node("convert", "color3", in_=other)
    x = node("extract", "float", in_=point2, index=1)
    unit = node("extract", "float", in_=rgba, index=3)
    matrix = value("matrix44", *np.arange(16) % 5 / 4)

    found = {name: node(name, "float", in_=x) for name in ("absval", "floor", "ceil", "round", "fract", "sign", "sin")}
    found |= {name: node(name, "float", in_=unit) for name in ("cos", "tan", "asin", "acos", "sqrt", "ln", "exp")}
    found |= {name: node(name, "float", in1=unit, in2=x) for name in ("min", "max", "power")}
    found |= {name: node(name, "color4", in_=rgba) for name in ("luminance", "rgbtohsv", "premult", "unpremult")}
    blends = "plus minus difference burn dodge screen disjointover in mask matte out over"
    found |= {name: node(name, "color4", fg=rgba, bg=other, mix=0.7) for name in blends.split()}
    found |= {name: node(name, "color3", in_=rgb, mask=unit) for name in ("inside", "outside")}
    for kind in ("float", "vector2", "vector3", "vector4"):
        found[f"noise2d {kind}"] = node("noise2d", kind, texcoord=point2, pivot=0.2)
    for dimension, place in {"2d": {"texcoord": point2}, "3d": {"position": point3}}.items():
        found[f"fractal{dimension}"] = node(f"fractal{dimension}", "vector2", octaves=2, **place)
        found[f"cellnoise{dimension}"] = node(f"cellnoise{dimension}", "float", **place)
    greater = node("ifgreater", "boolean", value1=x, value2=0.0)
    brighter = node("ifgreatereq", "boolean", value1=unit, value2=0.5)
    return found | {
        "noise3d": node("noise3d", "vector3", position=point3),
        "worleynoise2d": node("worleynoise2d", "vector3", texcoord=point2, jitter=0.8),
        "worleynoise2d solid": node("worleynoise2d", "float", texcoord=point2, style=1),
        "atan2": node("atan2", "float", iny=x, inx=unit),
        "remap": node("remap", "color3", in_=rgb, inlow=0.1, inhigh=0.7, outlow=1.0, outhigh=0.2),
        "smoothstep": node("smoothstep", "color3", in_=rgb, low=0.3, high=0.6),
        "hsvadjust": node("hsvadjust", "color3", in_=rgb, amount=vector(0.3, 0.8, 1.1)),
        "crossproduct": node(
            "crossproduct", "vector3", in1=node("normalize", "vector3", in_=point3), in2=vector(1, 0, 2)
        ),
        "magnitude": node("magnitude", "float", in_=point3),
        "transformmatrix": node(
            "transformmatrix", "vector3", in_=point3, mat=node("transpose", "matrix44", in_=matrix)
        ),
        "place2d": node("place2d", "vector2", texcoord=point2, rotate=30.0, scale=vector(2, 3), pivot=vector(0.5, 0.2)),
        "xor": node("convert", "float", in_=node("xor", "boolean", in1=greater, in2=brighter)),
        "ramplr": node("ramplr", "color3", valuel=ORANGE, valuer=BLUE, texcoord=point2),
        "ramptb": node("ramptb", "color3", valuet=ORANGE, valueb=BLUE),
        "splittb": node("splittb", "color3", valuet=ORANGE, valueb=BLUE),
        "checkerboard": node("checkerboard", "color3", texcoord=point2, uvtiling=vector(1, 1)),
        "position": node("position", "vector3"),
        "tiledimage": node("tiledimage", "color3", file=value("filename", "rgba.png"), uvtiling=vector(30, 2)),
        "heighttonormal": node("heighttonormal", "vector3", in_=unit, scale=2.0),
        "blackbody": node("blackbody", "color3", temperature=node("multiply", "float", in1=unit, in2=7000.0)),
        "roughness_anisotropy": node("roughness_anisotropy", "vector2", roughness=unit, anisotropy=0.7),
        "artistic_ior": dataclasses.replace(node("artistic_ior", "color3", reflectivity=rgb), output="extinction"),
    }


def costly_patterns():
    point = node("multiply", "vector3", in1=node("position", "vector3"), in2=vector(31, -9, 1))
    point = node("rotate3d", "vector3", in_=point, amount=40.0, axis=vector(1, 2, 3))
    return {
        "worleynoise3d": node("worleynoise3d", "vector2", position=point),
        "worleynoise3d solid": node("worleynoise3d", "vector3", position=point, style=1),
        "fractal3d": node("fractal3d", "vector4", position=point, lacunarity=1.7, diminish=0.7),
        "randomcolor": node(
            "randomcolor", "color3", in_=node("floor", "float", in_=node("magnitude", "float", in_=point))
        ),
    }


def as_colour(pattern):
    """Return a colour that shows all the channels of a pattern, and is positive."""
    if pattern.type in ("color4", "vector4"):
        last = node("extract", "float", in_=pattern, index=3)
        pattern = node("add", "color3", in1=node("convert", "color3", in_=pattern), in2=last)
    if pattern.type != "color3":
        pattern = node("convert", "color3", in_=pattern)
    return node("absval", "color3", in_=node("add", "color3", in1=pattern, in2=0.3))


@pytest.mark.parametrize("make", [patterns, in_full(costly_patterns)])
def test_each_pattern_node_has_the_values_of_the_glsl(make):
    write_image("rgba.png", channels=4)
    graphs = make()

    # One shader shows them all, each in a stripe of u.
    stripe = node("multiply", "float", in1=node("extract", "float", in_=UV, index=0), in2=float(len(graphs)))
    striped = colour(0, 0, 0)
    for number, pattern in enumerate(graphs.values()):
        striped = node("ifgreater", "color3", value1=stripe, value2=float(number), in1=as_colour(pattern), in2=striped)
    path = write("a.mtlx", diffuse(striped))

    uv = front_queries(4096)[2]
    up = np.tile([0.0, 0, 1], (len(uv), 1))
    is_right = np.isclose(at_uv(load("materialx", path), up, up, uv), glsl_values(path, up, up, uv), 5e-3, 1e-3)
    stripes = (uv[:, 0] * len(graphs)).astype(int)
    assert [name for number, name in enumerate(graphs) if is_right[stripes == number].mean() < 0.95] == []


@pytest.mark.parametrize("modes", [("mirror", "mirror"), ("clamp", "periodic"), ("constant", "mirror")])
def test_address_modes_are_those_of_numpys_padding(modes):
    texels = write_image("a.png")
    shader = diffuse(image("a.png", uaddressmode=modes[0], vaddressmode=modes[1], default=colour(0.5, 0.5, 0.5)))
    names = {"mirror": "symmetric", "clamp": "edge", "periodic": "wrap", "constant": "constant"}
    padded = np.pad(texels - 0.5, ((6, 6), (0, 0), (0, 0)), names[modes[1]])
    padded = np.pad(padded, ((0, 0), (8, 8), (0, 0)), names[modes[0]]) + 0.5

    rows, columns = np.mgrid[-6:12, -8:16].reshape(2, -1)
    uv = np.column_stack([(columns + 0.5) / 8, (rows + 0.5) / 6])
    up = np.tile([0.0, 0, 1], (len(uv), 1))
    assert np.pi * at_uv(loaded(shader), up, up, uv) == pytest.approx(padded.reshape(-1, 3), abs=1e-4)


# Transmission and sampling.


def layered_glass(alpha):
    return open_pbr(transmission_weight=1.0, specular_roughness=alpha**0.5)


def rt_glass(alpha):
    return surface(glass(alpha))


@pytest.mark.parametrize("make", [layered_glass, in_full(rt_glass)])
def test_rough_glass_is_mitsubas(make):
    theirs = mi.load_dict(
        {"type": "roughdielectric", "distribution": "ggx", "alpha": 0.2, "int_ior": 1.5, "ext_ior": 1.0}
    )
    wi = random_pairs(4096)[0]
    wo = samples_of(theirs, wi)[0]
    found = values_of(loaded(make(0.2)), wi, wo)
    truth = values_of(theirs, wi, wo)
    is_as_in_the_glsl = (wi[:, 2] > 0) & (wo[:, 2] > 0)  # There, the GLSL is the truth.
    assert (wi[:, 2] * wo[:, 2] < 0).mean() > 0.4
    assert smape(found[~is_as_in_the_glsl], truth[~is_as_in_the_glsl]) < 1e-3


@pytest.mark.parametrize("make", [layered_glass, in_full(rt_glass)])
def test_smooth_glass_is_mitsubas(make):
    wi = random_pairs(4096)[0]
    wo, weight, _, eta, kind, *_ = samples_of(loaded(make(0.0)), wi)
    true_wo, true_weight, _, true_eta, true_kind, *_ = samples_of(
        mi.load_dict({"type": "dielectric", "int_ior": 1.5, "ext_ior": 1.0}), wi
    )
    same = kind == true_kind
    assert same.mean() > 0.99
    assert wo[same] == pytest.approx(true_wo[same], abs=2e-3)
    assert eta[same] == pytest.approx(true_eta[same])
    assert smape(weight[same], true_weight[same]) < 0.005


def test_a_thin_wall_and_a_cut_out_pass_light_straight():
    sheet = loaded(
        open_pbr(transmission_weight=1.0, specular_roughness=0.0, geometry_thin_walled=True, geometry_opacity=0.5)
    )
    wi = np.tile([0.0, 0.28, 0.96], (4096, 1))
    wo, weight, *_ = samples_of(sheet, wi)
    passes = wo[:, 2] < 0
    assert wo[passes] == pytest.approx(-wi[passes], abs=1e-5)
    assert (weight[:, 0] * passes).mean() == pytest.approx(0.5 + 0.5 * 0.96, abs=0.01)


TILTED = vector(0.3, 0.2, 0.9)
SAMPLED = {
    "coated": open_pbr(
        specular_roughness=0.5, specular_roughness_anisotropy=0.5, fuzz_weight=0.5, geometry_normal=TILTED
    ),
    "glass": open_pbr(transmission_weight=0.7, specular_roughness=0.65),
    "leaf": open_pbr(transmission_weight=0.5, subsurface_weight=0.5, specular_roughness=0.6, geometry_thin_walled=True),
}


@pytest.mark.parametrize(
    ("name", "degrees"), [("coated", 50), ("glass", 140), in_full("glass", 40), in_full("leaf", 120)]
)
def test_samples_follow_the_pdf_and_weigh_the_value(name, degrees):
    plugin = loaded(SAMPLED[name])
    assert passes_chi2(plugin, degrees, resolution=21)
    _, weight, pdf, *_, values, pdfs = samples_of(plugin, random_pairs()[0])
    is_drawn = pdf > 0
    assert is_drawn.mean() > 0.7
    assert pdf[is_drawn] == pytest.approx(pdfs[is_drawn], rel=1e-3)
    assert (weight * pdf[:, None])[is_drawn] == pytest.approx(values[is_drawn], rel=1e-3, abs=1e-6)


def test_a_fit_gets_a_narrow_lobes_tail_and_its_energy_as_a_mirror():
    path = write("a.mtlx", open_pbr(base_metalness=1.0, base_color=colour(1, 1, 1), specular_roughness=0.02))
    material = load_material(path)
    wi, wo, _ = front_queries(512)
    assert smape(values_of(material.surface.bsdf, wi, wo), values_of(load("materialx", path), wi, wo)) < 0.02
    assert material.traits.delta_share == pytest.approx(1 - (0.02**2 / 0.0015) ** 2, abs=0.02)


# Files.


def test_what_a_bsdf_cannot_hold_is_named(caplog):
    shader = open_pbr(
        emission_luminance=5.0,
        subsurface_weight=0.5,
        transmission_weight=0.5,
        transmission_depth=1.0,
        transmission_color=BLUE,
        base_weight=node("noise3d", "float"),
    )
    raised = node("displacement", "displacementshader", displacement=0.1)
    load("materialx", write("a.mtlx", shader, {"displacementshader": raised}))
    for word in ("emission", "subsurface", "volume", "displacement", "position"):
        assert word in caplog.text

    caplog.clear()
    loaded(open_pbr(emission_color=node("noise3d", "color3"), subsurface_color=BLUE))
    assert not caplog.records


def chain(length):
    result = node("noise2d", "float")
    for _ in range(length):
        result = node("add", "float", in1=result, in2=1.0)
    return result


def cycle():
    first = node("add", "float")
    first.inputs["in1"] = node("sin", "float", in_=first)
    return first


MISTAKES = {
    "cycle": cycle,
    "160 connections": lambda: chain(400),
    "10,000 nodes": lambda: wide_tree(14),
    "nosie2d.* unknown node.*noise2d": lambda: node("nosie2d", "float"),
    "determinant.* not supported": lambda: node("determinant", "float"),
    "gone.png is missing": lambda: image("gone.png", "float"),
    "'0,5', which is no float": lambda: value("float", "0,5"),
    "'nobody', which does not exist": lambda: {"type": "float", "nodename": "nobody"},
    "colour space 'cmyk'": lambda: node("extract", "float", in_=value("color3", 1, 1, 1, colorspace="cmyk")),
    "octaves": lambda: node("fractal2d", "float", octaves=10**6),
}


def wide_tree(depth):
    return node("add", "float", in1=wide_tree(depth - 1), in2=wide_tree(depth - 1)) if depth else 1.0


@pytest.mark.parametrize("message", MISTAKES)
def test_a_bad_graph_is_refused_by_its_cause(message):
    path = write("a.mtlx", open_pbr(base_weight=MISTAKES[message]()))
    with pytest.raises(PipelineError, match=f"a.mtlx, material M: .*{message}"):
        load_material(path)


def test_a_file_that_is_not_materialx_is_refused():
    Path("a.mtlx").write_text("<materialx><node")
    with pytest.raises(PipelineError, match="not a MaterialX document"):
        load_material("a.mtlx")


def test_a_material_is_chosen_by_its_name_and_its_inputs_can_be_set():
    path = write("a.mtlx", {"Matte": diffuse(BLUE), "Paint": open_pbr(specular_weight=0.0, base_color=ORANGE)})
    with pytest.raises(PipelineError, match=r"bsdf.id=.*Matte, Paint"):
        load_material(path)
    with pytest.raises(PipelineError, match="Did you mean 'base_color'"):
        load("materialx", path, material="Paint", base_colour=0.5)

    setting = {"type": "file", "path": path, "id": "Paint", "parameters": {"base_color": [0.1, 0.2, 0.3]}}
    up = np.array([[0.0, 0, 1]] * 2)
    assert np.pi * values_of(load_material(setting).surface.bsdf, up, up)[0] == pytest.approx([0.1, 0.2, 0.3], rel=0.01)


VERSION_1_38 = """<materialx version="1.38">
  <nodedef name="ND_dim" node="dim"><input name="in" type="color3"/><output name="out" type="color3"/></nodedef>
  <nodegraph name="NG_dim" nodedef="ND_dim">
    <multiply name="half" type="color3">
      <input name="in1" type="color3" interfacename="in"/><input name="in2" type="float" value="0.5"/>
    </multiply>
    <output name="out" type="color3" nodename="half"/>
  </nodegraph>
  <nodegraph name="G">
    <input name="tint" type="color3" value="0.2, 0.4, 0.8"/>
    <swizzle name="turned" type="color3">
      <input name="in" type="color3" interfacename="tint"/><input name="channels" type="string" value="bgr"/>
    </swizzle>
    <dim name="dimmed" type="color3"><input name="in" type="color3" nodename="turned"/></dim>
    <output name="colour" type="color3" nodename="dimmed"/>
  </nodegraph>
  <standard_surface name="S" type="surfaceshader">
    <input name="base" type="float" value="1"/><input name="specular" type="float" value="0"/>
    <input name="base_color" type="color3" nodegraph="G" output="colour"/>
  </standard_surface>
</materialx>"""


def test_an_old_file_with_graphs_and_a_node_of_its_own_is_read():
    Path("a.mtlx").write_text(VERSION_1_38)
    up = np.array([[0.0, 0, 1]] * 2)
    assert np.pi * values_of(load("materialx", "a.mtlx"), up, up)[0] == pytest.approx([0.4, 0.2, 0.1])


def test_included_files_are_found_beside_their_includer_and_a_loop_of_them_is_refused():
    def including(name):
        return f'<materialx version="1.39"><xi:include href="{name}"/></materialx>'

    write("José/parts/blue.mtlx", diffuse(BLUE))
    Path("José/parts/all.mtlx").write_text(including("Blue.mtlx"))
    Path("José/a.mtlx").write_text(including("parts\\all.mtlx"))
    up = np.array([[0.0, 0, 1]] * 2)
    assert np.pi * values_of(load("materialx", "José/a.mtlx"), up, up)[0] == pytest.approx([0.2, 0.5, 0.9])

    before = load_material("José/a.mtlx").fingerprint
    write("José/parts/blue.mtlx", diffuse(ORANGE))
    assert load_material("José/a.mtlx").fingerprint != before

    Path("José/parts/blue.mtlx").write_text(including("all.mtlx"))
    with pytest.raises(PipelineError, match="cycle"):
        load_material("José/a.mtlx")


def tiles(folder):
    """Write a material whose images repeat twice along u. It names them as a library made on Windows does."""
    write_image(folder / "textures/paint.png")
    bumps = write_image(folder / "textures/bumps.png", seed=1)
    bumps[..., 2] = 1
    Image.fromarray(np.uint8(255 * bumps)).save(folder / "textures/bumps.png")
    twice = node("multiply", "vector2", in1=UV, in2=vector(2, 1))
    normal = node("normalmap", "vector3", in_=image("textures/bumps.png", "vector3", texcoord=twice), scale=0.5)
    paint = image("Textures\\Paint.PNG", space="srgb_texture", texcoord=twice)
    return write(folder / "tiles.mtlx", open_pbr(base_color=paint, geometry_normal=normal, specular_roughness=0.5))


def test_a_zip_is_its_materialx_file_and_the_digest_covers_the_images():
    path = tiles(Path("library"))
    zipped = load_material(shutil.make_archive("download", "zip", ".", "library"))
    plain = load_material(path)
    queries = front_queries(64)
    assert at_uv(zipped.surface.bsdf, *queries) == pytest.approx(at_uv(plain.surface.bsdf, *queries))

    textures = Textures(plain.surface)
    grid = textures.grid(resolution=None)
    assert (grid.width, grid.height, grid.wrap, textures.normal) == (8, 6, "repeat", "map")
    assert grid.to_uv == pytest.approx((2, 0, 0, 0, 1, 0))

    assert load_material(shutil.copytree("library", "copy") + "/tiles.mtlx").fingerprint == plain.fingerprint
    write_image("copy/textures/paint.png", seed=2)
    assert load_material("copy/tiles.mtlx").fingerprint != plain.fingerprint


def test_images_of_one_size_share_bitmaps_and_keep_their_own_values():
    texels = [write_image(f"{seed}.png", channels=1, seed=seed) for seed in range(3)]
    channels = {f"in{seed + 1}": image(f"{seed}.png", "float") for seed in range(3)}
    plugin = loaded(diffuse(node("combine3", "color3", **channels)))
    up = np.array([[0.0, 0, 1]] * 2)
    found = np.pi * at_uv(plugin, up, up, np.array([[0.5 / 8, 0.5 / 6]] * 2))
    assert found[0] == pytest.approx([channel[0, 0, 0] for channel in texels], rel=1e-4)
    assert len(plugin.material.textures) == 1


@pytest.mark.slow
def test_between_its_texels_a_fits_normal_is_the_materials_own():
    tiles(Path())
    normal = node("normalmap", "vector3", in_=image("textures/bumps.png", "vector3"))
    material = load_material(write("a.mtlx", open_pbr(geometry_normal=normal)))
    textures = Textures(material.surface)
    latents = Baker(material, textures.grid(resolution=None), channels=8).bake()
    uv = front_queries(256)[2]
    truth = on_host(lambda uv: textures.normals(material.surface.at(uv.x, uv.y))[0], uv)

    def fetch(level, column, row):
        return latents.levels()[0][row.astype(int), column.astype(int)].T

    found = latents.at(NUMPY, [*uv.T, np.zeros(len(uv))], fetch)
    assert np.transpose(found[:2]) == pytest.approx(truth[:, :2], abs=1e-3)
    assert latents.format_version == 3


def test_a_procedural_pattern_gets_a_resolution_with_a_word(caplog):
    material = load_material(write("a.mtlx", diffuse(node("checkerboard", "color3"))))
    grid = Textures(material.surface).grid(resolution=None)
    assert (grid.width, grid.height, grid.wrap) == (512, 512, "repeat")
    assert "texture.resolution" in caplog.text


# Fits.


def predicted(run, wi, wo, **point):
    return pipeline.load(run.model_path)(torch.tensor(wi).float(), torch.tensor(wo).float(), **point).detach().numpy()


@pytest.mark.full
def test_a_textured_fit_is_close_to_the_glsl():
    path = tiles(Path("library"))
    wi, wo, uv = front_queries()
    found = predicted(pipeline.fit(path, steps=2000, quiet=True), wi, wo, uv=torch.tensor(uv).float())
    upright = Path("library/plain.mtlx")  # The GLSL's harness knows no Windows.
    upright.write_text(path.read_text().replace("Textures\\Paint.PNG", "textures/paint.png"))
    assert smape(found, glsl_values(upright, wi, wo, uv)) < 0.04


@pytest.mark.full
def test_vary_takes_a_surfaces_inputs():
    vary = {"specular_roughness": [0.3, 0.8], "base_color": [0.1, 0.9]}
    run = pipeline.fit(write("a.mtlx", open_pbr()), vary=vary, steps=1500, quiet=True, **SMALL)
    wi, wo, _ = front_queries(512)
    found = predicted(run, wi, wo, parameters={"specular_roughness": 0.6, "base_color": [0.8, 0.4, 0.1]})
    assert smape(found, values_of(loaded(open_pbr(specular_roughness=0.6, base_color=ORANGE)), wi, wo)) < 0.08


@pytest.mark.full
def test_a_folder_of_files_is_a_collection():
    write("library/matte.mtlx", diffuse(BLUE))
    write("library/paint.mtlx", open_pbr(base_color=ORANGE))
    net = pipeline.load(pipeline.fit("library", steps=1500, quiet=True, **SMALL).model_path)
    wi = spherical.normalized(np.array([[0.5, 0, 1.0]]))
    found = net(torch.tensor(wi).float(), torch.tensor([[0.0, 0, 1]]), member="matte").detach().numpy()
    assert np.pi * found[0] == pytest.approx([0.2, 0.5, 0.9], rel=0.1)
