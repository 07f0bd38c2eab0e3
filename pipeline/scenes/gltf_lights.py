"""The camera and the lamps of a glTF asset, as Mitsuba's."""

import math
from xml.etree.ElementTree import Element

import numpy as np
import pygltflib

from pipeline.references.gltf.asset import Json
from pipeline.references.gltf.parameters import number
from pipeline.scenes import studio
from pipeline.scenes.gltf_xml import plugin

TURNED_AROUND = np.diag([-1.0, 1, -1, 1])  # glTF's cameras and lights look along -z, and Mitsuba's along +z.
HEIGHT = 576


def without_scale(to_world: np.ndarray) -> np.ndarray:
    """Return the nearest transform that only turns and moves."""
    left, _, right = np.linalg.svd(to_world[:3, :3])
    rigid = to_world.copy()
    rigid[:3, :3] = left @ right
    return rigid


def sensor(camera: pygltflib.Camera | None, to_world: np.ndarray, points: np.ndarray) -> Element:
    """Return the sensor of a camera, or of the studio's if there is none. The scene has the points [N, 3]."""
    to_world = without_scale(to_world)
    reach = float(np.linalg.norm(points - to_world[:3, 3], axis=1).max())
    lens = camera and (camera.orthographic or camera.perspective)
    near = float((lens and lens.znear) or reach * 1e-4)  # glTF lets an orthographic camera's be 0, and Mitsuba does not
    clipping = {"near_clip": near, "far_clip": float((lens and lens.zfar) or near + reach * 10)}

    if camera and camera.orthographic:
        # Mitsuba's view is two units wide, and as high as its film says.
        half_width = abs(camera.orthographic.xmag)
        aspect = half_width / abs(camera.orthographic.ymag)
        to_world = to_world @ np.diag([half_width, half_width, 1, 1])
        element = plugin("sensor", "orthographic", to_world=to_world @ TURNED_AROUND, **clipping)
    else:
        degrees = math.degrees(camera.perspective.yfov) if camera else studio.FIELD_OF_VIEW
        aspect = (camera and camera.perspective.aspectRatio) or studio.ASPECT
        view = {"to_world": to_world @ TURNED_AROUND, "fov": degrees, "fov_axis": "y"}
        element = plugin("sensor", "perspective", **view, **clipping)
    element.append(plugin("film", "hdrfilm", width=round(HEIGHT * aspect), height=HEIGHT))
    element.append(plugin("sampler", "independent", sample_count=64))
    return element


def lamp(light: Json, to_world: np.ndarray) -> Element:
    """Return a punctual light's emitter. It keeps glTF's units, as emission does, so a radiance of 1 is 1 cd/m²."""
    power = np.multiply(light.get("color", (1, 1, 1)), number(light, "intensity", 1))
    place = without_scale(to_world) @ TURNED_AROUND
    if light["type"] == "directional":
        return plugin("emitter", "directional", irradiance=power, to_world=place)

    fading = {}
    if number(light, "range", 0) > 0:
        fading["range"] = float(light["range"])
    if light["type"] == "spot":
        fading["beam_width"] = math.degrees(number(light.get("spot", {}), "innerConeAngle", 0))
        fading["cutoff_angle"] = math.degrees(number(light.get("spot", {}), "outerConeAngle", math.pi / 4))
    return plugin("emitter", "gltf_lamp" if fading else "point", intensity=power, to_world=place, **fading)
