"""Patches of real geometry, against closed forms and against Mitsuba's own path tracer on that geometry."""

from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from bsdf_checks import load_neural, passes_chi2
from helpers import interaction
from PIL import Image
from texture_sets import write_set
from tiles import GREY, SMALL_PATCH, ball, ball_on_a_floor, sheet, write_tile

import pipeline
from pipeline import spherical
from pipeline.baking.relief import bake_relief, survey
from pipeline.errors import PipelineError
from pipeline.frameworks import arrays
from pipeline.frameworks.host import on_host
from pipeline.materials.single import load_material
from pipeline.model.latent_texture import Grid
from pipeline.model.ops import NUMPY
from pipeline.quality.cost import source_bytes

COUNT = 2**13
UP = np.float32([0, 0, 1])


def mean_value(material, wi, wo, uv):
    """The mean of many of a patch's estimates, for one wi and one wo, at one uv or at [COUNT, 2]."""
    columns = (np.broadcast_to(np.float32(x), (COUNT, np.shape(x)[-1])) for x in (wi, wo, uv))
    return on_host(material.surface.raw, *columns).mean(axis=0)


def anywhere():
    return np.random.default_rng(0).random((COUNT, 2))


@pytest.mark.slow
def test_a_ball_hides_and_shadows_the_floor_where_geometry_says():
    black = '<bsdf type="diffuse"><rgb name="reflectance" value="0"/></bsdf>'
    material = load_material(write_tile("tile.xml", sheet(z=-0.2), ball(0.4, 0.3, 0, 0.1, black)))
    slanted = np.float32([0, 0.8, 0.6])
    lit_floor = 0.6 / np.pi * 0.6

    # The ball's centre is 0.2 over the floor, so its shadow's centre lies 0.2 × 0.8 / 0.6 towards -y, in any tile.
    np.testing.assert_allclose(mean_value(material, UP, slanted, [0.4, 0.8]), lit_floor, rtol=1e-3)
    assert not mean_value(material, UP, slanted, [2.4, -0.967]).any()
    # From the side, the ray through a point of z = 0 goes on to the floor, and may end in the shadow under the ball.
    assert not mean_value(material, slanted, UP, [0.4, 0.567]).any()
    np.testing.assert_allclose(mean_value(material, slanted, UP, [0.4, 0.9]), 0.6 / np.pi, rtol=1e-3)
    assert not (material.traits.support.transmits or material.traits.has_delta)


@pytest.mark.full
def test_a_flat_mirror_keeps_its_light():
    material = load_material(write_tile("tile.xml", sheet(bsdf='<bsdf type="conductor"/>')))
    wo = spherical.from_angles(np.linspace(0.97, 1, COUNT), np.arange(COUNT) * 2.4)
    assert 2 * np.pi * 0.03 * mean_value(material, UP, wo, [0.5, 0.5])[0] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("is_instanced", [False, True])
def test_a_hit_at_the_very_tip_of_the_last_curve_stays_on_that_curve(is_instanced):
    """Mitsuba reads past its segments there. Straight hairs show whose tangent it takes."""
    along_x = "".join(f"{x} 0.2 0 0.05\n" for x in (0, 0.3, 0.6, 0.9))
    along_y = "".join(f"0.5 {y} 0 0.05\n" for y in (0.3, 0.5, 0.7, 0.9))
    Path("hairs.txt").write_text("\n".join([along_x] * 16 + [along_y]))
    hairs = '<shape type="bsplinecurve"><string name="filename" value="hairs.txt"/></shape>'
    if is_instanced:
        hairs = f'<shape type="shapegroup" id="fur">{hairs}</shape><shape type="instance"><ref id="fur"/></shape>'
    scene = load_material(write_tile("tile.xml", sheet(z=-0.1), hairs)).surface.reference.geometry.scene

    ray = mi.Ray3f([0.5, 0.6999, 1], [0, 0, -1])
    found = scene.ray_intersect_preliminary(ray)
    assert found.prim_index[0] == 16
    found.prim_uv = mi.Point2f(1, 0)
    tangent = np.array(found.compute_surface_interaction(ray).dp_dv).ravel()
    np.testing.assert_allclose(tangent / np.linalg.norm(tangent), [0, 1, 0], atol=0.01)


@pytest.mark.full
def test_instances_inside_a_tile_are_the_shapes_that_they_stand_for():
    group = f'<shape type="shapegroup" id="bead">{ball(0, 0, 0, 0.15)}</shape>'
    place = '<transform name="to_world"><translate x="{}" y="0.5"/></transform>'
    use = f'<shape type="instance"><ref id="bead"/>{place}</shape>'
    instanced = write_tile("a.xml", sheet(z=-0.15), group, use.format(0.2), use.format(0.7))
    plain = write_tile("b.xml", sheet(z=-0.15), ball(0.2, 0.5, 0, 0.15), ball(0.7, 0.5, 0, 0.15))
    values = [mean_value(load_material(tile), [0.6, 0, 0.8], [0, 0.6, 0.8], anywhere()) for tile in (instanced, plain)]
    np.testing.assert_allclose(*values, rtol=0.01)


@pytest.mark.slow
def test_the_look_up_lands_where_the_ray_meets_the_geometry(tmp_path):
    """The truth is a ray and a sphere in NumPy. Rays that pass under the ball's overhang must reach the floor."""
    relief = bake_relief(load_material(ball_on_a_floor(tmp_path)).surface.reference, Grid(128, 128), 12)
    uv = anywhere()
    wi = np.float32([0.48, -0.36, 0.8])
    point = [*uv.T.astype(np.float32), np.zeros(COUNT, np.float32)]
    u, v, _, _ = relief.moved(NUMPY, point, [np.full(COUNT, x) for x in wi], arrays.fetching(relief))

    height = np.full(COUNT, -0.2)
    for shift in np.ndindex(3, 3):
        to_centre = np.pad(np.array([0.4, 0.3]) + shift - 1 - uv, ((0, 0), (0, 1)))
        along = to_centre @ wi
        squared_half_chord = 0.2**2 - (to_centre**2).sum(axis=1) + along**2
        hit = (along + np.sqrt(np.maximum(squared_half_chord, 0))) * wi[2]
        height = np.where(squared_half_chord > 0, np.maximum(height, hit), height)
    misses = np.linalg.norm(np.column_stack([u, v]) - (uv + height[:, None] * wi[:2] / wi[2]), axis=1)
    assert np.mean(misses < 0.01) > 0.97


@pytest.fixture
def run(fitted):
    return fitted(ball_on_a_floor, **SMALL_PATCH)


def picture(surface, spp):
    """Two tiles by two, from the side and under a slanted sun."""
    to_world = mi.ScalarTransform4f().look_at([2.5, 4, 4], [1, 1, 0], [0, 0, 1]).scale(0.7)
    film = {"type": "hdrfilm", "width": 16, "height": 16, "rfilter": {"type": "box"}}
    scene = {
        "type": "scene",
        "integrator": {"type": "path", "max_depth": 8},
        "camera": {"type": "orthographic", "to_world": to_world, "film": film},
        "sun": {"type": "directional", "direction": [0.5, -0.5, -0.7], "irradiance": 3.0},
    }
    return np.array(mi.render(mi.load_dict(scene | surface, parallel=False), spp=spp))


def plane(bsdf, to_uv):
    """A plane at z = 0, whose uv is a function of its x and y."""
    corners = np.float32([[-3, -3], [5, -3], [5, 5], [-3, 5]])
    mesh = mi.Mesh("plane", 4, 2, has_vertex_texcoords=True)
    mesh.set_bsdf(bsdf)
    parameters = mi.traverse(mesh)
    parameters["vertex_positions"] = np.pad(corners, ((0, 0), (0, 1))).ravel()
    parameters["vertex_texcoords"] = np.float32(to_uv(corners)).ravel()
    parameters["faces"] = [0, 1, 2, 0, 2, 3]
    parameters.update()
    return {"plane": mesh}


def balls(centre, size=1.0):
    """What the tile stands for, with tiles of this size and the ball at this place in each."""
    grey = {"type": "diffuse", "reflectance": 0.6}
    red = mi.load_dict({"type": "diffuse", "reflectance": {"type": "rgb", "value": [0.8, 0.1, 0.1]}})
    floor = {
        "type": "rectangle",
        "to_world": mi.ScalarTransform4f().translate([0, 0, -0.2 * size]).scale(20),
        "m": grey,
    }
    places = (size * (np.array(index) - 2 + centre) for index in np.ndindex(6, 6))
    spheres = [{"type": "sphere", "center": [*place, 0], "radius": 0.2 * size, "m": red} for place in places]
    return {"floor": floor} | {f"ball_{number}": sphere for number, sphere in enumerate(spheres)}


@pytest.mark.slow
def test_on_a_plane_it_looks_like_the_geometry_also_on_mirrored_and_scaled_uvs(run):
    bsdf = load_neural(run, level=0)
    plain = picture(balls([0.4, 0.3]), spp=64)
    mirrored = picture(balls([0.4, 0.7], size=2), spp=64)
    for truth, to_uv in ((plain, lambda xy: xy), (mirrored, lambda xy: xy * [0.5, -0.5])):
        image = picture(plane(bsdf, to_uv), spp=64)
        np.testing.assert_allclose(image.mean(axis=(0, 1)), truth.mean(axis=(0, 1)), rtol=0.08)
        assert np.mean((image - truth) ** 2) < 0.25 * truth.var(axis=(0, 1)).mean()


@pytest.mark.slow
def test_its_sampling_is_right_and_its_verdict_is_against_flat_maps(run):
    assert passes_chi2(load_neural(run, level=0.5, shared=True), 50)
    quality = run.summary["quality"]
    assert quality["psnr"] > quality["psnr_of_flat_maps"] + 3
    assert (run.summary["engine"], run.summary["recompiles"]) == ("fused", 0)


@pytest.mark.full
def test_evaluate_and_render_show_it_beside_the_geometry(run, command):
    assert "of flat maps" in command("evaluate", f"run={run.directory}")
    results = run.render(height=24, spp=16)
    assert results["psnr"] > results["psnr_of_flat_maps"] + 3
    assert Image.open(run.directory / "relief.png").width >= 3 * 128


@pytest.mark.full
def test_light_passes_through_the_gaps_of_lace():
    two_sided = f'<bsdf type="twosided">{GREY}</bsdf>'
    lace = write_tile("lace.xml", sheet(x=(0, 0.25), bsdf=two_sided))
    bsdf = load_neural(pipeline.fit(lace, **SMALL_PATCH | {"steps": 100}, quiet=True), level=0, shared=True)

    def passing(uv):
        si = interaction(mi.Vector3f(0, 0.6, 0.8))
        si.uv = uv
        return bsdf.eval_null_transmission(si)

    uv = anywhere()
    found = on_host(passing, uv)[:, 0]
    assert found[(uv[:, 0] > 0.05) & (uv[:, 0] < 0.2)].max() < 0.05
    assert found[(uv[:, 0] > 0.3) & (uv[:, 0] < 0.95)].min() > 0.95


@pytest.mark.slow
def test_a_height_map_displaces_a_folder_of_maps(tmp_path):
    """A ridge along u, a quarter of the way down the image, shadows the rows beside it."""
    folder = write_set(tmp_path / "maps")
    heights = np.zeros((32, 32), np.uint16)
    heights[6:10] = 40000
    Image.fromarray(heights).save(folder / "Patch_1K_Displacement.png")
    setting = {"type": "file", "path": str(folder), "height": 0.1}
    material = load_material(setting)

    geometry = material.surface.reference.geometry
    assert geometry.top - geometry.bottom == pytest.approx(0.1, rel=1e-3)
    assert survey(material.surface.reference, Grid(256, 256)).sky[..., -1].all()  # no ray slips through a seam
    beside = anywhere() * [1, 0.03] + [0, 0.33]
    shadowed, lit = (mean_value(material, UP, [0, y, 0.6], beside).mean() for y in (-0.8, 0.8))
    assert shadowed < 0.2 * lit
    assert source_bytes(material) > 256 * 256 * 3 * 4  # the positions of its vertices
    assert load_material(setting | {"height": 0.2}).fingerprint != material.fingerprint


@pytest.mark.full
def test_a_nearly_flat_displacement_is_the_maps_with_y_along_v(tmp_path):
    folder = write_set(tmp_path / "maps")
    Image.fromarray(np.uint8(np.arange(32) % 2 * np.ones((32, 1)))).save(folder / "Patch_1K_Displacement.png")
    patch, maps = (load_material({"type": "file", "path": str(folder), **more}) for more in ({"height": 1e-6}, {}))
    wi, wo = np.float32([0.48, 0.36, 0.8]), np.float32([-0.36, 0.48, 0.8])
    for uv in ([0.31, 0.47], [0.12, 0.83]):
        expected = mean_value(maps, wi * [1, -1, 1], wo * [1, -1, 1], uv)
        np.testing.assert_allclose(mean_value(patch, wi, wo, uv), expected, rtol=0.02)


LAMP = '<emitter type="constant"/>'


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([GREY], "has no shapes"),
        ([sheet(), LAMP], "has an emitter"),
        ([sheet(x=(0, 100), y=(0, 100))], "far out of scale.*x from 0 to 100"),
        ([sheet(x=(0, 0.01), y=(0, 0.01))], "far out of scale"),
        ([sheet(z=5)], "far out of scale"),
        ([sheet(x=(0, 2), y=(0, 2))], 'longer period than 1.*scale value="0.5"'),
        ([sheet(x=(0, 1), y=(0, 2))], "longer period than 1"),
        ([sheet().replace("</transform>", '<rotate x="1" angle="90"/></transform>')], "seems to have y up"),
        ([sheet().replace("</transform>", '<rotate x="1" angle="-90"/></transform>')], "seems to have y up"),
        (['<shape type="rectangle"/>'], "far out of scale"),
        (['<shape type="ply"><string name="filename" value="gone.ply"/></shape>'], "gone.ply"),
    ],
)
def test_a_tile_that_cannot_be_fitted_is_told_why(shapes, message):
    with pytest.raises(PipelineError, match=message):
        load_material(write_tile("tile.xml", *shapes))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"height": 0.05}, "needs a height map"),
        ({"height": -1}, "bsdf.height=-1 is out of range"),
        ({"maps": {"height": "Patch_1K_Color.png"}}, "needs a depth"),
        ({"type": "patch"}, "takes a Mitsuba scene"),
    ],
)
def test_a_displacement_that_cannot_be_made_is_told_why(more, message):
    with pytest.raises(PipelineError, match=message):
        load_material({"type": "file", "path": str(write_set(Path("maps")))} | more)


@pytest.mark.full
def test_a_changed_mesh_changes_the_fingerprint():
    shape = '<shape type="obj"><string name="filename" value="mesh.obj"/></shape>'
    fingerprints = set()
    for z in (0, 0.1):
        Path("mesh.obj").write_text(f"v 0 0 0\nv 1 0 0\nv 1 1 {z}\nf 1 2 3\n")
        fingerprints.add(load_material(write_tile("tile.xml", shape)).fingerprint)
    assert len(fingerprints) == 2
