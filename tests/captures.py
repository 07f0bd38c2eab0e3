"""Photographs of a flat sample, which Mitsuba renders. They share no code with the package's own geometry."""

import json

import mitsuba as mi
import numpy as np
from PIL import Image

SIDE = 32
IRRADIANCE = 2.5


def true_maps(side=SIDE):
    """Bumpy red plastic, with a stripe of gold and a blue corner at the top left. y points to the top."""
    x, down = np.meshgrid(*[(np.arange(side) + 0.5) / side] * 2)
    is_gold = ((x > 0.6) & (x < 0.8))[..., None]
    speckles = np.random.default_rng(0).uniform(0.6, 1, (side, side, 1))
    colour = np.where(((x < 0.3) & (down < 0.3))[..., None], [0.1, 0.2, 0.7], [0.6, 0.15, 0.1]) * speckles
    slope_down, slope_x = np.gradient(0.012 * np.sin(17 * x + 5 * down) * np.sin(19 * down), 1 / side)
    normal = np.dstack([-slope_x, slope_down, np.ones_like(x)])
    return {
        "base_color": np.where(is_gold, [0.9, 0.7, 0.3], colour),
        "roughness": (0.3 + 0.2 * down)[..., None],
        "metallic": 1.0 * is_gold,
        "normal": 0.5 + 0.5 * normal / np.linalg.norm(normal, axis=2, keepdims=True),
    }


def true_material():
    bitmaps = {
        role: {"type": "bitmap", "data": mi.TensorXf(np.float32(texels)), "raw": True, "filter_type": "nearest"}
        for role, texels in true_maps().items()
    }
    for bitmap in bitmaps.values():  # A rectangle's v points along y, and an image's rows run down.
        bitmap["to_uv"] = mi.ScalarTransform3f().translate([0, 1]).scale([1, -1])
    return {"type": "normalmap", "normalmap": bitmaps.pop("normal"), "bsdf": {"type": "principled", **bitmaps}}


def dome(count=24):
    """The directions of lamps on a spiral, from the top down to 20° over the horizon."""
    z = 1 - 0.65 * (np.arange(count) + 0.5) / count
    angle = 2.4 * np.arange(count)
    return np.column_stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z])


def lit_from(scene, eye, lamp, side):
    """Cast a ray at the centre of each pixel of the square from -1 to 1, and light what it hits.

    `eye` and `lamp` give the vectors to those from points [N, 3].
    """
    x, y = np.meshgrid((np.arange(side) + 0.5) * 2 / side - 1, 1 - (np.arange(side) + 0.5) * 2 / side)
    points = np.column_stack([x.ravel(), y.ravel(), np.zeros(x.size)])
    to_eye, to_lamp = (np.broadcast_to(towards(points), points.shape) for towards in (eye, lamp))
    wi, wo = (mi.Vector3f(np.float32(w.T / np.linalg.norm(w, axis=1)).copy()) for w in (to_eye, to_lamp))
    hit = scene.ray_intersect(mi.Ray3f(mi.Point3f(np.float32(points.T).copy()) + wi, -wi))
    value = np.array(scene.shapes()[0].bsdf().eval(mi.BSDFContext(), hit, hit.to_local(wo))).T
    return (value / np.square(to_lamp).sum(axis=1, keepdims=True)).reshape(side, side, 3)


def on_a_square(material):
    return mi.load_dict({"type": "scene", "square": {"type": "rectangle", "bsdf": material}})


def under_distant_lamps(scene, lamps, view=(0, 0, 1)):
    return np.stack([IRRADIANCE * lit_from(scene, lambda _: view, lambda _, w=w: w, SIDE) for w in lamps])


def as_bytes(radiance):
    x = np.clip(radiance, 0, 1)
    return np.rint(255 * np.where(x <= 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055)).astype(np.uint8)


def psnr(truth, radiance):
    return -10 * np.log10(np.mean(np.square(as_bytes(truth) / 255 - as_bytes(radiance) / 255)))


def write_stack(folder, pictures, lamps):
    folder.mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pictures):
        Image.fromarray(as_bytes(picture)).save(folder / f"{number:02}.png")
    rows = [f"{number:02}.png {x} {y} {z}" for number, (x, y, z) in enumerate(lamps)]
    (folder / "lamps.lp").write_text("\n".join([str(len(rows)), *rows, ""]))
    return folder


def dome_pictures():
    return under_distant_lamps(on_a_square(true_material()), dome())


def shadowed_pictures(lamps):
    """Something outside the picture shadows its lower half from low lamps on the right. No plain BRDF can do that."""
    pictures = under_distant_lamps(on_a_square(true_material()), lamps)
    pictures[:, SIDE // 2 :] *= np.clip(1.6 - 2 * lamps[:, 0], 0.15, 1)[:, None, None, None]
    return pictures


def shadowed_stack(folder):
    return write_stack(folder, shadowed_pictures(dome()), dome())


def write_flash_capture(folder, y_sign=1):
    """Nine photographs with a lamp beside the camera, whose intensity is 30."""
    folder.mkdir(parents=True, exist_ok=True)
    scene = on_a_square(true_material())
    photos = []
    for number in range(9):
        place = np.array([number % 3 - 1.1, number // 3 - 0.8, 3 + 0.1 * number])
        picture = 30 * lit_from(scene, place.__sub__, place.__sub__, SIDE)
        Image.fromarray(as_bytes(picture)).save(folder / f"{number}.png")
        written = (place * [1, y_sign, 1]).tolist()
        photos.append({"file": f"{number}.png", "camera": written, "light": written})
    (folder / "capture.json").write_text(json.dumps({"size": 2, "photos": photos}))
    return folder
