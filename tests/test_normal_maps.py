"""Normal maps and anisotropy face the same way in the world, however uv lies on a mesh, and from either side."""

import dataclasses
import json
import math
from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
import torch
from bsdf_checks import at_uv, load_neural, samples_of
from helpers import SMALL, in_full, values_of
from lobe_checks import front_queries, load, smape
from materialx_files import image, node, surface, write
from PIL import Image
from safetensors import safe_open
from stored_models import stored

import pipeline
from pipeline import PipelineError
from pipeline.config import compose
from pipeline.kinds.choice import kind_of
from pipeline.materials.single import load_material
from pipeline.readers.descriptions.digest import digest_of
from pipeline.training.checkpoint import Checkpoint

LEANING = np.array([0.36, 0.48, 0.8])  # to the image's right and to its top
MATTE = {"pbrMetallicRoughness": {"metallicFactor": 0}, "extensions": {"KHR_materials_specular": {"specularFactor": 0}}}


def write_normals(path, normal=LEANING):
    """Write a map with this normal nearly everywhere. One flat texel in a corner makes it a texture."""
    texels = np.tile(normal, (4, 4, 1))
    texels[0, 0] = (0, 0, 1)
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    Image.fromarray(np.uint8(np.rint(127.5 * texels + 127.5))).save(path)


def write_gltf(path, material):
    asset = {"asset": {"version": "2.0"}, "textures": [{"source": 0}], "images": [{"uri": "normal.png"}]}
    path.write_text(json.dumps(asset | {"materials": [material]}))
    return path


def gltf(folder):
    write_normals(folder / "normal.png")
    return write_gltf(folder / "a.gltf", MATTE | {"normalTexture": {"index": 0}})


def materialx(folder):
    write_normals(folder / "normal.png")
    normal = node("normalmap", "vector3", in_=image("normal.png", "vector3"))
    return write(folder / "a.mtlx", surface(node("oren_nayar_diffuse_bsdf", "BSDF", normal=normal)))


def maps(folder):
    write_normals(folder / "wall_NormalGL.png")
    Image.new("RGB", (4, 4), "white").save(folder / "wall_Color.png")
    Image.new("L", (4, 4), 255).save(folder / "wall_Roughness.png")
    return folder


def mitsubas_own(folder):
    write_normals(folder / "normal.png")
    normals = {"type": "bitmap", "filename": str(folder / "normal.png"), "raw": True}
    return {"type": "normalmap", "normalmap": normals, "bsdf": {"type": "diffuse"}}


def hit_on_sheet(right, top, side=1):
    """Return a hit on the plane z = 0, where an image's right is `right` along x, and its top is `top` along y."""
    mesh = mi.Mesh("sheet", 3, 1, has_vertex_texcoords=True)
    parameters = mi.traverse(mesh)
    parameters["vertex_positions"] = [0, 0, 0, 1, 0, 0, 0, 1, 0]
    parameters["faces"] = [0, 1, 2]
    parameters["vertex_texcoords"] = [0.6, 0.6, 0.6 + 0.1 * right, 0.6, 0.6, 0.6 - 0.1 * top]
    parameters.update()
    ray = mi.Ray3f([0.3, 0.3, side], [0, 0, -side])
    return mi.load_dict({"type": "scene", "sheet": mesh}).ray_intersect(ray)


def brightest_corner(bsdf, si, side=1):
    """Return the signs of x and y of the lamp, out of four, under which the hit is brightest."""
    corners = np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)])
    lamps = mi.Vector3f(*(0.5 * corners.T), np.full(4, side * 0.5**0.5))
    return tuple(corners[np.argmax(bsdf.eval(mi.BSDFContext(), si, si.to_local(lamps)).y)])


@pytest.fixture
def fit_of(fitted):
    return lambda material: fitted(material, steps=200, threads=1, **SMALL)


@pytest.fixture(params=["source", pytest.param("fit", marks=pytest.mark.slow)])
def bsdf_of(request, fit_of):
    if request.param == "fit":
        return lambda material: load_neural(fit_of(material), level=0, shared=True)
    return lambda material: load_material(material(Path("material"))).surface.bsdf


@pytest.mark.parametrize("material", [gltf, in_full(materialx), maps])
def test_a_normal_leans_to_the_images_top_however_uv_is_mirrored(bsdf_of, material):
    bsdf = bsdf_of(material)
    for right, top in (1, 1), (-1, 1), (1, -1), (-1, -1):
        assert brightest_corner(bsdf, hit_on_sheet(right, top)) == (right, top)


@pytest.mark.parametrize("material", [gltf, in_full(materialx)])
def test_a_ridge_of_the_front_is_a_groove_of_the_back(bsdf_of, material):
    bsdf = bsdf_of(material)
    for right in 1, -1:
        assert brightest_corner(bsdf, hit_on_sheet(right, 1, side=-1), side=-1) == (-right, -1)


def test_a_negative_scale_mirrors_the_normals_with_the_mesh():
    corners = "v -1 -1 0\nv 3 -1 0\nv -1 3 0\nvt 0.5 0.3\nvt 0.7 0.3\nvt 0.5 0.5\nvn 0 0 1\n"  # An OBJ's v runs up.
    Path("sheet.obj").write_text(f"{corners}f 1/1/1 2/2/1 3/3/1\n")
    bsdf = load("gltf", gltf(Path()))
    for x, y in (1, 1), (-1, 1), (1, -1):
        sheet = {"type": "obj", "filename": "sheet.obj", "to_world": mi.ScalarTransform4f().scale([x, y, 1])}
        si = mi.load_dict({"type": "scene", "sheet": sheet}).ray_intersect(mi.Ray3f([0, 0, 1], [0, 0, -1]))
        assert brightest_corner(bsdf, si) == (x, y)


def test_mitsubas_own_normal_map_keeps_mitsubas_frame(bsdf_of):
    bsdf = bsdf_of(mitsubas_own)
    assert brightest_corner(bsdf, hit_on_sheet(1, 1)) == (1, 1)
    assert brightest_corner(bsdf, hit_on_sheet(1, -1)) == (1, 1)


@pytest.mark.parametrize("material", [gltf, maps])
def test_samples_follow_the_values_on_mirrored_uv_and_from_behind(bsdf_of, material):
    bsdf = bsdf_of(material)
    for side in (1, -1) if material is gltf else (1,):
        wi = np.tile([0.0, 0, side], (2048, 1))
        wo, weight, pdf, *_, value, density = samples_of(bsdf, wi)  # Their hit has v along y.
        is_drawn = weight.any(axis=1)
        assert density[is_drawn] == pytest.approx(pdf[is_drawn], rel=1e-3)
        assert value[is_drawn] == pytest.approx((weight * pdf[:, None])[is_drawn], rel=1e-3, abs=1e-6)
        assert (np.sign((weight[:, :1] * wo).sum(axis=0)) == [side, -side, side]).all()


@pytest.mark.slow
def test_a_model_file_records_its_axes_only_if_they_are_not_mitsubas(fit_of):
    def version(material):
        with safe_open(fit_of(material).model_path, "numpy") as file:
            return int(file.metadata()["format_version"])

    assert (version(gltf), version(maps)) == (4, 4)
    assert version(mitsubas_own) < 4

    # One network serves both sides, in PyTorch too.
    net = pipeline.load(fit_of(gltf).model_path)
    wi, wo, uv = (torch.tensor(array, dtype=torch.float32) for array in front_queries(64))
    assert torch.equal(net(-wi, -wo, uv=uv), net(wi, wo, uv=uv))


def transformed(**transform):
    return {"index": 0, "extensions": {"KHR_texture_transform": transform}}


# A transform of uv moves the image the opposite way. Each has the normal of the image that is moved beforehand.
MOVES = {
    "half a turn": ({"rotation": math.pi}, (-0.36, -0.48)),
    "a quarter turn": ({"rotation": math.pi / 2}, (0.48, -0.36)),
    "mirrored u": ({"scale": [-2, 1]}, (-0.36, 0.48)),
    "mirrored v": ({"scale": [1, -3]}, (0.36, -0.48)),
    "stretched and turned": ({"scale": [5, 1], "rotation": -math.pi / 2}, (-0.48, 0.36)),
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("part", ["base", "coat", "anisotropy"])
def test_directions_turn_with_a_texture_transform(move, part):
    def values(normal, reference):
        Image.new("RGB", (2, 2), tuple(np.rint(127.5 * np.array(normal) + 127.5).astype(int))).save("normal.png")
        coat = {"clearcoatFactor": 1, "clearcoatRoughnessFactor": 0.4, "clearcoatNormalTexture": reference}
        brushing = {"anisotropyStrength": 1, "anisotropyTexture": reference}
        material = {
            "base": {"normalTexture": reference},
            "coat": {"extensions": {"KHR_materials_clearcoat": coat}},
            "anisotropy": {"extensions": {"KHR_materials_anisotropy": brushing}},
        }[part]
        path = write_gltf(Path("a.gltf"), material | {"pbrMetallicRoughness": {"roughnessFactor": 0.4}})
        return at_uv(load("gltf", path), *front_queries(128))

    transform, (x, y) = MOVES[move]
    assert smape(values(LEANING, transformed(**transform)), values((x, y, 0.8), {"index": 0})) < 1e-4


def test_the_slopes_of_a_turned_map_are_those_of_its_turned_heights():
    """A dome's normals point away from its middle, wherever a transform puts the image's texels."""
    right, down = np.meshgrid(*[np.linspace(-0.4, 0.4, 32)] * 2)
    Image.fromarray(np.uint8(127.5 * np.dstack([right, -down, np.ones_like(right)]) + 127.5)).save("normal.png")
    reference = transformed(rotation=1.0, scale=[-1, 1], offset=[0.5, 0.5])  # The dome is at uv = 0.
    material = load("gltf", write_gltf(Path("a.gltf"), {"normalTexture": reference})).material
    si = dr.zeros(mi.SurfaceInteraction3f)
    si.uv = mi.Point2f([0.3, 0], [0, -0.3])  # to its right, and above it
    (normal,) = material.normals(si)
    assert np.array(normal.xy) == pytest.approx(0.24 * np.eye(2), abs=0.02)


def test_a_turned_anisotropy_is_mirrored_with_uv():
    brushing = {"anisotropyStrength": 1, "anisotropyRotation": math.pi / 4}
    material = {"pbrMetallicRoughness": {"roughnessFactor": 0.3}, "extensions": {"KHR_materials_anisotropy": brushing}}
    bsdf = load("gltf", write_gltf(Path("a.gltf"), material))
    for right, top in (1, 1), (-1, 1), (1, -1):
        x, y = brightest_corner(bsdf, hit_on_sheet(right, top))
        assert x * y == right * top  # The highlight is drawn out along that diagonal.


def test_twosided_still_mirrors_what_it_holds():
    material = load_material({"type": "twosided", "bsdf": {"type": "gltf", "filename": gltf(Path())}})
    assert material.traits.same_both_sides
    assert not material.traits.support.reversed_back
    wi, wo, _ = front_queries(64)
    bsdf = material.surface.bsdf
    assert values_of(bsdf, wi * [1, 1, -1], wo * [1, 1, -1]) == pytest.approx(values_of(bsdf, wi, wo))


def test_only_a_material_that_was_misread_has_a_new_fingerprint():
    bumpy = load_material(gltf(Path()))
    assert not bumpy.matches(digest_of(bumpy.description))
    plain = load_material(write_gltf(Path("plain.gltf"), MATTE))
    assert plain.matches(digest_of(plain.description))


@pytest.mark.slow
def test_a_run_on_a_misread_material_is_not_resumed(fit_of, tmp_path):
    checkpoint = Checkpoint.read(fit_of(gltf).directory / "checkpoint.safetensors")
    of_the_files = digest_of(load_material(checkpoint.config.bsdf).description)
    dataclasses.replace(checkpoint, fingerprint=of_the_files).save(tmp_path / "checkpoint.safetensors")
    with pytest.raises(PipelineError, match="misread"):
        pipeline.fit(resume=tmp_path)


@pytest.mark.parametrize(("roughness", "glints"), [(0.02, True), (0.0, False), (0.3, False)])
def test_a_dielectric_that_is_nearly_a_mirror_counts_as_polished(roughness, glints, tmp_path):
    """Its delta lobe takes 93% of the reflection. The rest still glints, and would throw a plain fit off."""
    write_normals(tmp_path / "normal.png", normal=(0.06, 0, 1))
    plastic = {"pbrMetallicRoughness": {"metallicFactor": 0, "roughnessFactor": roughness}}
    material = load_material(write_gltf(tmp_path / "a.gltf", plastic | {"normalTexture": {"index": 0}}))
    assert kind_of(material, compose({})).domain.is_polished == glints


def mirrored_by(bsdf, wi):
    """Return the direction and the energy of the delta lobe, where `write_normals` leans."""
    si = dr.zeros(mi.SurfaceInteraction3f)
    si.uv = mi.Point2f(0.625, 0.625)
    si.wi = dr.normalize(mi.Vector3f(*map(float, wi)))
    sample, weight = bsdf.sample(mi.BSDFContext(), si, dr.linspace(mi.Float, 0, 0.999, 4096), mi.Point2f(0.5))
    energy = dr.select(mi.has_flag(sample.sampled_type, mi.BSDFFlags.Delta), weight.x, 0).numpy()
    return (sample.wo + 0 * weight).numpy()[:, energy.argmax()], energy.mean()


@pytest.mark.slow
def test_a_leaning_mirror_reflects_all_the_light_or_none(tmp_path):
    write_normals(tmp_path / "normal.png")
    mirror = {"pbrMetallicRoughness": {"roughnessFactor": 0}, "normalTexture": {"index": 0}}
    run = pipeline.fit(write_gltf(tmp_path / "a.gltf", mirror), steps=200, threads=1, quiet=True, **SMALL)
    bsdf = load_neural(run, level=0)

    def reflected(wi):
        return mirrored_by(bsdf, wi)[1]

    assert reflected((0.58, 0.77, 0.26)) == pytest.approx(1, abs=0.02)
    assert reflected((0.83, -0.3, 0.48)) == pytest.approx(1, abs=0.02)  # It only just clears the surface.
    assert reflected((-0.3, -0.4, 0.87)) == 0  # It goes into the surface.
    assert reflected((-0.58, -0.77, 0.26)) < 0.02  # The normal faces away.
    assert run.summary["quality"]["verdict"] == "good"


def coated(folder, base_roughness, leaning_part):
    """Write a metal under a smooth coat. One of the two has the normal map."""
    write_normals(folder / "normal.png")
    coat = {"clearcoatFactor": 1, "clearcoatRoughnessFactor": 0}
    metal = {"pbrMetallicRoughness": {"roughnessFactor": base_roughness}}
    if leaning_part == "coat":
        coat["clearcoatNormalTexture"] = {"index": 0}
    else:
        metal["normalTexture"] = {"index": 0}
    return write_gltf(folder / "a.gltf", metal | {"extensions": {"KHR_materials_clearcoat": coat}})


@pytest.mark.slow
@pytest.mark.parametrize(("leaning_part", "normal"), [("base", np.array([0, 0, 1])), in_full("coat", LEANING)])
def test_a_smooth_coat_reflects_about_its_own_normal(leaning_part, normal, tmp_path):
    run = pipeline.fit(coated(tmp_path, 0.6, leaning_part), steps=20, threads=1, quiet=True, **SMALL)
    wi = np.array([0.48, 0.36, 0.8])
    wo, energy = mirrored_by(load_neural(run, level=0), wi)
    np.testing.assert_allclose(wo, 2 * (wi @ normal) * normal - wi, atol=0.02)
    assert energy == pytest.approx(0.04, abs=0.005)
    assert not any("several normals" in warning for warning in run.summary["warnings"])
    with safe_open(run.model_path, "numpy") as file:
        assert file.metadata()["format_version"] == "4"


def test_a_stored_coat_keeps_its_normal():
    pipeline.register()
    wo, energy = mirrored_by(mi.load_dict({"type": "neural", "filename": str(stored("4-coat"))}), (0.48, 0.36, 0.8))
    np.testing.assert_allclose([*wo, energy], [-0.48, -0.36, 0.8, 0.04], atol=0.01)


@pytest.mark.slow
def test_two_mirrors_about_different_normals_are_named(tmp_path):
    run = pipeline.fit(coated(tmp_path, 0, "base"), steps=20, threads=1, quiet=True, **SMALL)
    assert any("smooth lobes about several normals" in warning for warning in run.summary["warnings"])
