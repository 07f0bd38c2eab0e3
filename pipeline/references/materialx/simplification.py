"""Makes primitive nodes, and leaves out whatever is known before a hit: constants, and branches with no weight."""

import re
from collections.abc import Mapping
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError
from pipeline.references.lobes.image import BORDER, Addressing
from pipeline.references.lobes.plugin import ShadingPoint
from pipeline.references.materialx.document import MaterialFile
from pipeline.references.materialx.graph import CLOSURE_TYPES, LENGTHS, Numbers, Point, ShaderNode, nodes_under
from pipeline.references.materialx.nodes import NODES
from pipeline.references.materialx.surface_nodes import VARYING, NodeImage

MAX_DEPTH = 160  # connections in a chain, after expansion. OpenPBR has about 30.

WRAPS = {"periodic": "repeat", "mirror": "mirror", "clamp": "clamp", "constant": BORDER}
WRAPS |= {"repeat": "repeat", "black": BORDER}  # as UsdUVTexture has them
# Only nodes of these kinds can place an image by an affine map of uv.
AFFINE_KINDS = {"texcoord", "position", "add", "subtract", "multiply", "divide", "rotate2d", "transformmatrix"}
AFFINE_KINDS |= {"extract", "combine2", "combine3", "combine4", "invert", "remap", "mix", "dotproduct"}
TEST_POINTS = np.array([[0, 0], [1, 0], [0, 1], [0.37, 0.81], [-1.3, 2.6], [2.7, -0.6]])
UV_NAMES = ("st", "st0", "st_0", "uv", "uv0", "uvmap", "map1")  # that programs give a mesh's first set of uv
LIKE_UV = r".*(uv|texcoord)|(st|map)_?\d*$"
FLIP_V = (1.0, 0.0, 0.0, 0.0, -1.0, 1.0)  # MaterialX's v points up an image, and Mitsuba's down.


class PastLimit(PipelineError):
    """A graph is too large to expand."""


def too_deep() -> PastLimit:
    return PastLimit(
        f"its graph is past the limit of {MAX_DEPTH} connections in a chain, once expanded, or has a cycle through "
        "its definitions. Simplify it."
    )


def is_all(value: object, number: float) -> bool:
    """Tell whether a value is constant, with this number in each of its channels."""
    return type(value) is tuple and all(channel == number for channel in value)


def _numbers_at(value: object, uv: np.ndarray) -> Numbers:
    """Evaluate a graph at one point. Dr.Jit works out constants as it goes, so this compiles nothing."""
    si = dr.zeros(mi.SurfaceInteraction3f)
    si.uv = mi.Point2f(*uv.tolist())
    return tuple(channel[0] for channel in Point(NODES, ShadingPoint(si, si.wi)).value_of(value))


def _placement(texcoord: object) -> tuple[float, ...] | None:
    """Return the affine map from Mitsuba's uv into an image's square, or None if its coordinates are no such map."""
    if not all(node.kind in AFFINE_KINDS for node in nodes_under(texcoord)):
        return None
    found = np.array([_numbers_at(texcoord, uv) for uv in TEST_POINTS]) * [1, -1] + [0, 1]
    linear = (found[1:3] - found[0]).T
    is_affine = np.allclose(TEST_POINTS @ linear.T + found[0], found, rtol=1e-5, atol=1e-4)
    if not is_affine or abs(np.linalg.det(linear)) < 1e-8:
        return None
    return tuple(np.column_stack([linear, found[0]]).ravel().tolist())


def _onto_tile(to_square: tuple[float, ...], tile: tuple[int, int], wraps: tuple[str, str]) -> tuple[float, ...]:
    """Move an image from the unit square to its UDIM tile. One that repeats is there already."""
    right, up = (0 if wrap == "repeat" else steps for steps, wrap in zip(tile, wraps, strict=True))
    a, b, c, d, e, f = to_square
    return a, b, c - right, d, e, f + up


class NodeMaker:
    """Makes the nodes of one material. Equal nodes are made once.

    Attributes:
        notes: Warnings about the whole file. Those about a part of the graph are nodes of the kind `note`, so that
            they go when that part does.
        corrections: As `LobeMaterial` has them.
    """

    def __init__(self, file: MaterialFile) -> None:
        self.file = file
        self.notes: list[str] = []
        self.corrections: set[str] = set()
        self.made: dict[object, ShaderNode] = {}

    def _made(self, kind: str, output_type: str, inputs: Mapping[str, Any]) -> ShaderNode:
        depth = 1 + max((below.depth for below in inputs.values() if isinstance(below, ShaderNode)), default=0)
        if depth > MAX_DEPTH:
            raise too_deep()
        key = (kind, output_type, *inputs.items())
        return self.made.setdefault(key, ShaderNode(kind, output_type, inputs, depth))

    def _noted(self, value: Any, output_type: str, note: str) -> ShaderNode:
        return self._made("note", output_type, {"in": value, "note": note})

    def flaw(self, output_type: str, message: str) -> ShaderNode:
        """Return what stands for an input that cannot be read. It is an error only if the BSDF depends on it."""
        return self._made("flaw", output_type, {"message": message})

    def node(self, kind: str, output_type: str, inputs: dict[str, Any]) -> Any:
        """Return a node, or something simpler that has its value. None stands for a BSDF with no lobes."""
        if kind in ("constant", "dot"):
            return inputs["value" if kind == "constant" else "in"]
        if kind == "image":
            return self._image(output_type, inputs)
        if kind in ("geomcolor", "geompropvalue", "geompropvalueuniform"):
            return self._mesh_attribute(output_type, inputs)
        if kind in ("time", "frame"):
            self.notes.append("time")
        if kind == "texcoord" and not is_all(inputs.pop("index", ()), 0):
            self.notes.append("texcoord")
        if kind == "mix" and (is_all(inputs["mix"], 0) or is_all(inputs["mix"], 1)):
            return inputs["fg" if is_all(inputs["mix"], 1) else "bg"]
        if output_type in CLOSURE_TYPES:
            return self._closure(kind, output_type, inputs)
        return self._pattern(kind, output_type, inputs)

    def _pattern(self, kind: str, output_type: str, inputs: dict[str, Any]) -> Any:
        if kind == "multiply" and any(is_all(factor, 0) for factor in inputs.values()):
            return (0.0,) * LENGTHS[output_type]
        if kind.startswith("if") and "in1" in inputs:
            condition = self.node(kind, "boolean", {name: inputs[name] for name in ("value1", "value2")})
            if not isinstance(condition, ShaderNode):
                return inputs["in1" if condition[0] else "in2"]
        node = self._made(kind, output_type, inputs)
        return node if kind in VARYING or node.depth > 1 else _numbers_at(node, TEST_POINTS[0])

    def _closure(self, kind: str, output_type: str, inputs: dict[str, Any]) -> ShaderNode | None:
        if is_all(inputs.get("weight"), 0):
            # A lobe with no weight is gone, but one that lets no light past still hides what is under it.
            is_clear = kind in ("dielectric_bsdf", "generalized_schlick_bsdf", "sheen_bsdf")
            return None if is_clear else self._made("black", output_type, {})
        if kind == "layer" and LENGTHS.get(getattr(inputs["base"], "type", "VDF")) and inputs["base"] is not None:
            return inputs["top"] if is_all(inputs["base"], 0) else self._noted(inputs["top"], output_type, "volume")
        if kind == "layer" and None in inputs.values():
            return inputs["top"] or inputs["base"]
        if kind in ("add", "multiply"):
            kind = f"{kind}_bsdf"
        if kind == "mix":
            kind = "mix_bsdf"

        # The emission is no part of the graph, which only remembers that there was some.
        emission = inputs.pop("edf", None) or inputs.pop("emission", None)
        inputs.pop("emission_color", None)
        if kind == "subsurface_bsdf":  # A Lambertian lobe stands in, which has no medium.
            inputs = {name: inputs[name] for name in ("weight", "color", "normal")}
        node = self._made(kind, output_type, inputs)
        if emission is not None and not is_all(emission, 0):
            return self._noted(node, output_type, "emission")
        return self._noted(node, output_type, "subsurface") if kind == "subsurface_bsdf" else node

    def _mesh_attribute(self, output_type: str, inputs: dict[str, Any]) -> Any:
        name = inputs.get("geomprop", "color")
        if output_type == "vector2" and name.lower() in UV_NAMES:
            return self.node("texcoord", output_type, {})
        if output_type in ("vector2", "vector3") and re.match(
            LIKE_UV, name.lower()
        ):  # Houdini's uv have three numbers.
            self.corrections.add("named uv")
            uv = self.node("texcoord", output_type, {})
            note = f"It reads the mesh's {name!r}, for which the first set of uv stands in."
            return uv if name.lower() in UV_NAMES else self._noted(uv, output_type, note)
        if output_type not in LENGTHS:
            return inputs["default"]
        value = inputs.get("default", (1.0,) * LENGTHS[output_type])
        stand_in = "its default" if "default" in inputs else "white"
        return self._noted(value, output_type, f"It reads the mesh's {name!r}, for which {stand_in} stands in.")

    def _image(self, output_type: str, inputs: dict[str, Any]) -> Any:
        name = inputs["file"].name
        if not name:
            return inputs["default"]
        places = self.file.find_images(inputs["file"])
        if not places:
            raise PipelineError(f"the image {name} is missing.")
        if len(places) > 1:
            raise PipelineError(f"the image {name} has {len(places)} UDIM tiles, and a fit has one. Name one of them.")
        modes = (inputs["uaddressmode"] or "periodic", inputs["vaddressmode"] or "periodic")
        if unknown := [mode for mode in modes if mode not in WRAPS]:
            raise PipelineError(f"{name} has the address mode {unknown[0]!r}. Use one of: {', '.join(WRAPS)}.")

        # An image that lies straight over uv keeps its placement in its bitmap, where the fit finds its tiling.
        placement = _placement(inputs["texcoord"])
        wraps = (WRAPS[modes[0]], WRAPS[modes[1]])
        to_square = _onto_tile(placement or FLIP_V, places[0].tile, wraps)
        addressing = Addressing(to_square, wraps, inputs["filtertype"] == "closest")
        place = places[0].place
        kept = {"source": NodeImage(self.file, place, LENGTHS[output_type], addressing), "default": inputs["default"]}
        if placement is None:
            kept["texcoord"] = inputs["texcoord"]
        image = self._made("image", output_type, kept)
        is_placed_by_position = any(node.kind == "position" for node in nodes_under(inputs["texcoord"]))
        return self._noted(image, output_type, "position") if is_placed_by_position else image
