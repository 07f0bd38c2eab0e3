"""Scenes of an object, photographed by Mitsuba's own path tracer."""

import mitsuba as mi
import numpy as np
from helpers import write_bitmap

STAND_IN = '<bsdf type="diffuse" id="unknown"/>'
# No `principled` has a highlight of another colour than its base.
TWO_COLOURS = """<bsdf type="blendbsdf" id="unknown"><float name="weight" value="0.4"/>
    <bsdf type="diffuse"><rgb name="reflectance" value="0.9, 0.5, 0.1"/></bsdf>
    <bsdf type="roughconductor"><float name="alpha" value="0.15"/>
    <rgb name="specular_reflectance" value="0.1, 0.5, 1"/></bsdf>
</bsdf>"""
CHECKERED = """<bsdf type="roughplastic" id="unknown"><texture type="checkerboard" name="diffuse_reflectance">
    <rgb name="color0" value="0.7, 0.1, 0.1"/><rgb name="color1" value="0.1, 0.2, 0.6"/>
    <transform name="to_uv"><scale x="3" y="2"/></transform>
</texture></bsdf>"""
CAMERAS = {"front": "0, 1, 4", "left": "-3.6, 1.5, 1", "back": "1, 0.5, -3.8", "right": "3, 2, 2", "top": "0.5, 4, 1"}
BALL = '<shape type="sphere"><ref id="unknown"/></shape>'
# Three balls that shade and light each other, on a floor.
HEAP = "".join(
    f'<shape type="sphere"><point name="center" value="{at}"/><float name="radius" value="0.6"/>'
    '<ref id="unknown"/></shape>'
    for at in ("-0.5, -0.3, 0.2", "0.5, -0.3, 0.2", "0, 0.4, -0.3")
) + (
    '<shape type="disk"><transform name="to_world"><scale value="2"/><rotate x="1" angle="-90"/><translate y="-0.9"/>'
    "</transform></shape>"
)
LAMPS = """<emitter type="constant"><rgb name="radiance" value="0.2"/></emitter>
<emitter type="point"><point name="position" value="-3, 3, -2"/><rgb name="intensity" value="20, 18, 15"/></emitter>
<shape type="sphere"><point name="center" value="3, 3, 5"/>
<emitter type="area"><rgb name="radiance" value="25"/></emitter></shape>"""


def scene_text(bsdf, shapes, side=32, rfilter="box"):
    film = (
        f'<integer name="width" value="{side + 8}"/><integer name="height" value="{side}"/><rfilter type="{rfilter}"/>'
    )
    sensors = (
        f'<sensor type="perspective" id="{name}"><float name="fov" value="42"/><film type="hdrfilm">{film}</film>'
        f'<transform name="to_world"><lookat origin="{origin}" target="0, 0, 0" up="0, 1, 0"/></transform></sensor>'
        for name, origin in CAMERAS.items()
    )
    return "\n".join(
        ['<scene version="3.0.0">', '<integrator type="path"/>', *sensors, LAMPS, bsdf, shapes, "</scene>"]
    )


def photographed(folder, bsdf, shapes, spp=256, **settings):
    """Write the scene with a stand-in, and its photographs. Return the setting `bsdf`."""
    folder.mkdir(exist_ok=True)
    (folder / "scene.xml").write_text(scene_text(STAND_IN, shapes, **settings))
    scene = mi.load_string(scene_text(bsdf, shapes, **settings))
    for sensor in scene.sensors():
        write_image(folder / f"{sensor.id()}.exr", mi.render(scene, sensor=sensor, spp=spp))
    return setting_of(folder)


def setting_of(folder, **options):
    return {"type": "photos", "path": str(folder / "scene.xml"), "id": "unknown", **options}


def write_image(path, radiance):
    bitmap = mi.Bitmap(np.ascontiguousarray(radiance, np.float32))
    if path.suffix.lower() != ".exr":
        bitmap = bitmap.convert(component_format=mi.Struct.Type.UInt8, srgb_gamma=True)
    write_bitmap(path, bitmap)


def heap(folder):
    return photographed(folder, TWO_COLOURS, HEAP, rfilter="gaussian")


def checkered_ball(folder):
    return photographed(folder, CHECKERED, BALL, spp=64, side=64)
