"""The `materialx` BSDF plugin."""

import logging
from pathlib import Path
from typing import Any

import drjit as dr
import mitsuba as mi

from pipeline.errors import PipelineError, did_you_mean
from pipeline.references.lobes import lobe
from pipeline.references.lobes.image import load_together
from pipeline.references.lobes.plugin import LobeMaterial, ShadingPoint, lobe_bsdf_class, require_rgb_jit
from pipeline.references.materialx.closures import lobes_of, or_nothing
from pipeline.references.materialx.document import MaterialFile
from pipeline.references.materialx.expansion import Expansion
from pipeline.references.materialx.graph import CLOSURE_TYPES, LENGTHS, Point, ShaderNode, nodes_under
from pipeline.references.materialx.nodes import NODES
from pipeline.references.materialx.simplification import NodeMaker, is_all
from pipeline.references.materialx.surface_nodes import unnormalised

log = logging.getLogger(__name__)

FLAT = (0.0, 0.0, 1.0)
ALONG_U = (1.0, 0.0, 0.0)
OWN_KEYS = ("filename", "material")
# What a BSDF cannot hold, and what stands in for it.
NOTES = {
    "emission": "Its emission is left out, since a BSDF gives no light. Add an area emitter to the shape.",
    "displacementshader": "Its displacement is left out: the surface stays flat, with its normal maps if it has any.",
    "backsurfaceshader": "Its back has a shader of its own, and the front's stands in for that.",
    "subsurface": "A diffuse (Lambertian) lobe of the same colour stands in for its subsurface scattering.",
    "volume": "Its volume is left out, so its inside is clear. Give the shape a Mitsuba medium for that colour.",
    "position": "Its pattern depends on position, and is taken on the unit square: at (u, 1 - v, 0).",
    "time": "It varies with time, and is taken at the time 0.",
    "texcoord": "It reads a second set of uv, and the first stands in for that.",
    "blur": "Its blur nodes pass their input through unchanged, as in MaterialX's own library.",
}
_already_said: set[str] = set()


def _given_value(props: "mi.Properties", name: str, kind: str, builder: NodeMaker) -> Any:
    """Return a property as the value of one of the surface's inputs."""
    value = props[name]
    length = LENGTHS[kind]
    if isinstance(value, mi.Texture) and length in (1, 3):
        return builder.node("texture", kind, {"texture": value})
    if isinstance(value, int | float):
        return (float(value),) * length
    if dr.is_array_v(value) and len(value) == length:
        return tuple(map(float, value))
    raise PipelineError(f"its input {name} is a {kind}, and {value!s:.60} is not one.")


class GraphMaterial(LobeMaterial):
    """A MaterialX material, reduced to the primitive nodes that have any effect."""

    def __init__(self, file: MaterialFile, props: "mi.Properties") -> None:
        self.file = file
        builder = NodeMaker(file)
        expansion = Expansion(file, builder)
        types = expansion.input_types()
        self.given_names = [name for name in props.keys() if name not in OWN_KEYS]  # noqa: SIM118 - not a dict
        if unknown := [name for name in self.given_names if name not in types]:
            hint = did_you_mean(unknown[0], types) or f" It has: {', '.join(types)}."
            raise PipelineError(f"its {expansion.shader.getCategory()} has no input {unknown[0]}.{hint}")
        self.root = expansion.build(
            {name: _given_value(props, name, types[name], builder) for name in self.given_names}
        )

        nodes = list(nodes_under(self.root))
        kinds = {node.kind for node in nodes}
        self.notes = builder.notes + [node.inputs["note"] for node in nodes if node.kind == "note"]
        self.notes += ["position"] if "position" in kinds else []
        self.has_pattern = bool(kinds & {"texcoord", "position"}) and self._has_pattern(nodes)

        textures = load_together([node.inputs["source"] for node in nodes if node.kind == "image"])
        textures += [node.inputs["texture"] for node in nodes if node.kind == "texture"]
        self.textures = {f"image_{number}": texture for number, texture in enumerate(textures)}

        transmits = any("T" in node.inputs.get("scatter_mode", "") for node in nodes)
        is_thin = any(is_all(node.inputs.get("thin_walled"), 1) for node in nodes)
        self.refracts = transmits and not is_thin

        closures = [node for node in nodes if node.type in CLOSURE_TYPES]
        self.normal_sources = list(dict.fromkeys(node.inputs["normal"] for node in closures if "normal" in node.inputs))
        self.normal_count = 0 if set(self.normal_sources) <= {FLAT} else len(self.normal_sources)
        self.varying = self._varying_nodes(closures)

        self.corrections = builder.corrections
        if self.normal_count or any(node.inputs.get("tangent", ALONG_U) != ALONG_U for node in closures):
            self.corrections.add("axes")

    def __str__(self) -> str:
        return f'filename="{self.file.path}", material="{self.file.name}"'

    @staticmethod
    def _has_pattern(nodes: list[ShaderNode]) -> bool:
        """Tell whether uv is read by anything but the slopes of a height map."""
        readers = (node for node in nodes if node.kind != "heighttonormal")
        sources = (source for node in readers for source in node.inputs.values() if isinstance(source, ShaderNode))
        return any(source.kind in ("texcoord", "position") for source in sources)

    def _varying_nodes(self, closures: list[ShaderNode]) -> list[ShaderNode]:
        """Return the images, since they interpolate exactly. With a procedural pattern, return the lobes' inputs."""
        if not self.has_pattern:
            return [node for node in nodes_under(self.root, skipping=("normal",)) if node.kind in ("image", "texture")]
        inputs = (source for node in closures for name, source in node.inputs.items() if name != "normal")
        return list(
            dict.fromkeys(source for source in inputs if isinstance(source, ShaderNode) and source.type in LENGTHS)
        )

    def lobes(self, hit: ShadingPoint) -> list[lobe.MaterialLobe]:
        closure = or_nothing(Point(NODES, hit).value_of(self.root))
        return lobes_of(closure, hit, self.refracts) + lobe.holes(closure.holes, hit.wi)

    def normals(self, si: "mi.SurfaceInteraction3f") -> list["mi.Vector3f"]:
        point = Point(NODES, ShadingPoint(si, si.wi))
        return [unnormalised(point, source) for source in self.normal_sources]

    def varying_values(self, si: "mi.SurfaceInteraction3f") -> list["mi.Float"]:
        point = Point(NODES, ShadingPoint(si, si.wi))
        values = [channel for node in self.varying for channel in point.value_of(node)]
        # asinh keeps a thin film's thickness, which is hundreds of nanometres, from outweighing the colours.
        return list(map(dr.asinh, values)) if self.has_pattern else values

    def warn(self) -> None:
        """Say what stands in for whatever a BSDF cannot hold."""
        for note in dict.fromkeys(self.notes):
            message = f"{self.file.name}: {NOTES.get(note, note)}"
            is_repeated = self.given_names and message in _already_said  # A family loads dozens of its members.
            if not is_repeated:
                log.warning(message)
                _already_said.add(message)


def plugin_class(variant: str) -> type:
    """Return the plugin's class for the variant that is set."""
    require_rgb_jit("materialx")

    class MaterialXBsdf(lobe_bsdf_class(variant)):  # type: ignore[misc]
        """A material of a MaterialX document (`materialx`).

        filename (string): a .mtlx file, or a zip that holds one with its images.
        material (string): its name, if the file has several.
        Any other property replaces the surface shader's input of that name. It is a number, a colour in linear
        Rec. 709, or a texture.
        """

        def __init__(self, props: "mi.Properties") -> None:
            if "filename" not in props:
                raise PipelineError('The materialx BSDF needs a filename: {"type": "materialx", "filename": "a.mtlx"}.')
            path = Path(str(mi.file_resolver().resolve(props["filename"])))
            file = MaterialFile(path, str(props["material"]) if "material" in props else None)
            try:
                material = GraphMaterial(file, props)
                super().__init__(props, material)
            except PipelineError as error:
                raise PipelineError(f"{file.path}, material {file.name}: {error}") from None
            material.warn()

    return MaterialXBsdf
