"""The nodes that read the surface: its geometry, images and ramps over it, and shading normals.

The surface is the unit square in the plane z = 0, in every space. Its x is u, and its y points to an image's top.
"""

from dataclasses import dataclass

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.references.lobes.image import Addressing, ImageSource, read_rgba
from pipeline.references.materialx.document import MaterialFile
from pipeline.references.materialx.graph import LENGTHS, STEP, Point, ShaderNode
from pipeline.references.materialx.math_nodes import Table, Value, joined

VARYING = ("texcoord", "position", "viewdirection", "image", "texture", "note")  # even if all their inputs are constant
HEIGHT_SCALE = 1 / 16  # of `heighttonormal`, in units of uv


@dataclass(unsafe_hash=True)
class NodeImage(ImageSource):
    """The first few channels of an image node's file."""

    file: MaterialFile
    place: str
    channels: int
    addressing: Addressing
    is_srgb: bool = False  # The graph converts a colour itself, after it is filtered.

    def texels(self) -> list[np.ndarray]:
        return read_rgba(self.file.read_image(self.place), self.place)[: self.channels]


def _coordinates(at: Point, **space: object) -> Value:
    return joined(*[at.uv.x, 1 - at.uv.y, 0][: LENGTHS[at.node.type]])


def _image(at: Point, source: ImageSource, default: Value, texcoord: Value = None) -> Value:
    uv = at.uv if texcoord is None else mi.Point2f(*texcoord)
    is_covered = source.image.covers(uv)
    return joined(*(dr.select(is_covered, *pair) for pair in zip(source.at(uv), default, strict=True)))


def _texture(at: Point, texture: "mi.Texture") -> Value:
    """Return a Mitsuba texture that the user gave for one of the surface's inputs."""
    si = mi.SurfaceInteraction3f(at.hit.si)
    si.uv = at.uv
    return joined(texture.eval_1(si) if LENGTHS[at.node.type] == 1 else texture.eval(si))


def _mapped_normal(x: Value, scale: Value, normal: Value, tangent: Value, bitangent: Value) -> "mi.Vector3f":
    is_blank = dr.squared_norm(x) == 0
    local = dr.select(is_blank, mi.Vector3f(0, 0, 1), 2 * mi.Vector3f(*x) - 1)
    slope = joined(local.x, local.y) * scale
    return mi.Vector3f(*(tangent * joined(slope[0]) + bitangent * joined(slope[1]) + normal * joined(local.z)))


def unnormalised(at: Point, source: object) -> "mi.Vector3f":
    """Return a shading normal as it is before a `normalmap` node scales it. That is linear in the map's texels."""
    if not (isinstance(source, ShaderNode) and source.kind == "normalmap"):
        return mi.Vector3f(*at.value_of(source))
    return _mapped_normal(**at.inputs_of(source))


def _height_to_normal(at: Point, x: Value, scale: Value, texcoord: Value) -> Value:
    """Return the normal of a height field, encoded as in a normal map."""
    sources = at.node.inputs

    def edge_to(neighbour: Point) -> "mi.Vector3f":
        across = neighbour.value_of(sources["texcoord"]) - texcoord
        rise = (neighbour.value_of(sources["in"]) - x) * scale * HEIGHT_SCALE
        return mi.Vector3f(*across, *rise) / STEP

    normal = dr.cross(edge_to(at.beside(1, 0)), edge_to(at.beside(0, 1)))
    normal = dr.select(dr.squared_norm(normal) > 1e-12, dr.normalize(normal), mi.Vector3f(0, 0, 1))
    return joined(0.5 + 0.5 * dr.mulsign(normal, normal.z))


def _ramp(start: Value, end: Value, position: "mi.Float") -> Value:
    return dr.lerp(start, end, joined(dr.clip(position, 0, 1)))


NODES: Table = {
    "texcoord": _coordinates,
    "position": _coordinates,
    "normal": lambda at, **space: joined(0, 0, 1),
    "tangent": lambda at, **space: joined(1, 0, 0),
    "bitangent": lambda at, **space: joined(0, 1, 0),
    "viewdirection": lambda at, **space: joined(-at.hit.wi),
    **dict.fromkeys(("transformpoint", "transformvector", "transformnormal"), lambda at, x, **spaces: x),
    **dict.fromkeys(("time", "frame"), lambda at, **rate: joined(0)),
    "image": _image,
    "texture": _texture,
    "note": lambda at, x, note: x,
    "normalmap": lambda at, **inputs: joined(dr.normalize(_mapped_normal(**inputs))),
    "heighttonormal": _height_to_normal,
    "ramplr": lambda at, valuel, valuer, texcoord: _ramp(valuel, valuer, texcoord[0]),
    "ramptb": lambda at, valuet, valueb, texcoord: _ramp(valueb, valuet, texcoord[1]),
    "splitlr": lambda at, valuel, valuer, center, texcoord: dr.select(joined(texcoord[0]) < center, valuel, valuer),
    "splittb": lambda at, valuet, valueb, center, texcoord: dr.select(joined(texcoord[1]) < center, valueb, valuet),
}
