"""The built-in preview scene: spheres on a chequered floor, in a studio. It needs no file."""

from collections.abc import Sequence
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical

# Direction (x right, y up, z to the camera), angular radius, and radiance of each lamp.
LAMPS = (((-0.55, 0.6, 0.58), 0.33, 7.0), ((0.85, 0.1, 0.52), 0.45, 1.5), ((0.5, 0.5, -0.7), 0.4, 3.0))
SPACING = 2.25  # of spheres with radius 1
FLOOR = "floor"  # the id of the one shape that does not show the material
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])  # of the unit square


def studio_radiance(w: np.ndarray) -> np.ndarray:
    """[..., 1] for directions [..., 3]."""
    radiance = 0.22 + 0.16 * np.tanh(6 * w[..., 1])
    for direction, radius, brightness in LAMPS:
        axis = np.array(direction, np.float32)
        offset = (1 - w @ (axis / np.linalg.norm(axis))) / np.float32(1 - np.cos(radius))
        radiance += brightness * np.clip(2 - 2 * offset, 0, 1)
    return radiance[..., None]


def _environment() -> dict[str, Any]:
    theta, phi = np.meshgrid(np.linspace(0, np.pi, 128), np.linspace(0, 2 * np.pi, 256, endpoint=False), indexing="ij")
    x, y, z = np.moveaxis(spherical.from_angles(np.cos(theta), phi), -1, 0)
    pixels = studio_radiance(np.stack([y, z, -x], axis=-1))  # Mitsuba's latitude-longitude layout
    return {"type": "envmap", "bitmap": mi.Bitmap(np.repeat(1.25 * pixels, 3, axis=-1))}


def _camera(fov: float, to_world: "mi.ScalarTransform4f", width: int, height: int) -> dict[str, Any]:
    film = {"type": "hdrfilm", "width": width, "height": height, "rfilter": {"type": "box"}}
    return {"type": "perspective", "fov": fov, "to_world": to_world, "film": film}


def preview_scene(materials: Sequence[Any], height: int) -> dict[str, Any]:
    """A scene dictionary with a row of spheres, one for each BSDF or BSDF dictionary."""
    transform = mi.ScalarTransform4f
    span = SPACING * len(materials) + 0.75
    distance = 4 + 2 * span
    fov = float(2 * np.degrees(np.arctan(span / 2 / distance)))
    view = transform().look_at([0, 0.9 + 0.35 * distance, 0.94 * distance], [0, 0.9, 0], [0, 1, 0])
    checks = {"type": "checkerboard", "color0": 0.2, "color1": 0.4, "to_uv": mi.ScalarTransform3f().scale(100)}
    scene = {
        "type": "scene",
        "integrator": {"type": "path", "max_depth": 10},
        "camera": _camera(fov, view, round(height * span / 3), height),
        "studio": _environment(),
        FLOOR: {
            "type": "rectangle",
            "to_world": transform().rotate([0, 1, 0], 30).rotate([1, 0, 0], -90).scale(70),
            "bsdf": {"type": "diffuse", "reflectance": checks},
        },
    }
    for index, material in enumerate(materials):
        place = transform().translate([SPACING * (index - (len(materials) - 1) / 2), 1.001, 0])
        scene[f"sphere_{index}"] = {"type": "sphere", "to_world": place.rotate([1, 0, 0], -90), "material": material}
    return scene


def _quad(material: Any, corners: np.ndarray, uv: np.ndarray) -> "mi.Mesh":
    """Return a mesh in the plane z = 0, from the x and y [4, 2] of its corners and their uv."""
    mesh = mi.Mesh("plane", 4, 2, has_vertex_texcoords=True)
    mesh.set_bsdf(material if isinstance(material, mi.BSDF) else mi.load_dict(material))
    parameters = mi.traverse(mesh)
    parameters["vertex_positions"] = np.pad(corners, ((0, 0), (0, 1))).ravel().astype(np.float32)
    parameters["vertex_texcoords"] = uv.ravel().astype(np.float32)
    parameters["faces"] = [0, 1, 2, 0, 2, 3]
    parameters.update()
    return mesh


def plane_scene(material: Any, height: int, tiles: int = 1) -> dict[str, Any]:
    """A square under a sun and a faint sky. With `tiles` a side it recedes, and the sun alone leaves only aliasing."""
    # An image's first row is at v = 0, so v runs against y, as it does on a mesh from an OBJ file.
    mesh = _quad(material, tiles * (CORNERS - 0.5), uv=tiles * np.abs(CORNERS - [0, 1]))
    if tiles == 1:
        eye = [0, -0.5, 1.05]
        target = [0, -0.03, 0]
    else:
        eye = [0, -0.45 * tiles, 0.6]
        target = [0, 1.5 - 0.45 * tiles, 0]
    return {
        "type": "scene",
        "integrator": {"type": "path", "max_depth": 3},
        "camera": _camera(40.0, mi.ScalarTransform4f().look_at(eye, target, [0, 0, 1]), height, height),
        "sun": {"type": "directional", "direction": [-0.3, -0.7, -0.65], "irradiance": 2.5},
        "plane": mesh,
    } | ({"sky": {"type": "constant", "radiance": 0.2}} if tiles == 1 else {})


def relief_scene(surface: dict[str, Any], height: int, tiles: int) -> dict[str, Any]:
    """A surface that covers x and y from 0 to `tiles`, seen at 45° under a sun and a sky. It fills the picture."""
    middle = np.array([tiles / 2, tiles / 2, 0])
    view = mi.ScalarTransform4f().look_at(middle + tiles * np.array([0, 1.1, 1.1]), middle, [0, 0, 1])
    return {
        "type": "scene",
        "integrator": {"type": "path", "max_depth": 12},
        "camera": _camera(16.0, view, height, height),
        "sun": {"type": "directional", "direction": [-0.6, 0.3, -0.7], "irradiance": 2.5},
        "sky": {"type": "constant", "radiance": 0.3},
    } | surface


def tiled_plane(material: Any, tiles: int) -> dict[str, Any]:
    """Return the surface for `relief_scene` that is flat, and whose u and v are its x and y."""
    return {"plane": _quad(material, tiles * CORNERS, uv=tiles * CORNERS)}


def material_pixels(scene: "mi.Scene") -> np.ndarray:
    """Tell which pixels [height, width] of one of these scenes show the material."""
    sensor = scene.sensors()[0]
    width, height = sensor.film().size()
    x, y = dr.meshgrid(*((dr.arange(mi.Float, count) + 0.5) / count for count in (width, height)))
    ray, _ = sensor.sample_ray(0, 0, mi.Point2f(x, y), mi.Point2f(0.5))
    hit = scene.ray_intersect_preliminary(ray)
    is_material = hit.is_valid()
    for shape in scene.shapes():
        if shape.id() == FLOOR:
            is_material &= hit.shape != mi.ShapePtr(shape)
    return is_material.numpy().reshape(height, width)
