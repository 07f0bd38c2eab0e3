"""Reduces a material's elements to primitive nodes, by expanding every node whose implementation is a graph."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import MaterialX as mx

from pipeline.errors import PipelineError, did_you_mean
from pipeline.references.materialx.document import MaterialFile, library
from pipeline.references.materialx.graph import LENGTHS, ImageFile, Numbers
from pipeline.references.materialx.nodes import NODES, REPLACED
from pipeline.references.materialx.simplification import MAX_DEPTH, Builder, too_deep

MAX_NODES = 10_000  # after expansion. OpenPBR has about 200.

COLOUR_TYPES = ("color3", "color4")
AS_THEY_ARE = ("", "lin_rec709", "lin_rec709_scene", "none", "raw", "data")
# For other names of colour spaces, the name that the standard library's conversions go by.
COLOUR_SPACES = {
    "gamma18": "g18_rec709",
    "gamma22": "g22_rec709",
    "gamma24": "rec709_display",
    "lin_ap1": "acescg",
    "srgb_rec709_scene": "srgb_texture",
    "lin_p3d65_scene": "lin_displayp3",
    "srgb_p3d65_scene": "srgb_displayp3",
    "g22_adobergb_scene": "adobergb",
}


class _Call(NamedTuple):
    """One use of a node. While its graph is expanded, that graph's interface stands for the node's inputs."""

    definition: "mx.NodeDef"
    node: "mx.Node | None"
    scope: "_Scope | None"  # in which the node stands
    given: Mapping[str, Any] = {}  # values that take the place of some of its inputs


class _Scope:
    """The document, or one expansion of a graph, with the outputs that have been built in it."""

    def __init__(self, call: _Call | None = None) -> None:
        self.call = call
        self.built: dict[tuple[str, str], Any] = {}
        self.unfinished: list[tuple[str, str]] = []
        self.expansions: dict[str, _Scope] = {}


def _describe(node: "mx.Node") -> str:
    return f'<{node.getCategory()} name="{node.getName()}">'


def _numbers(port: "mx.Input", text: str) -> Numbers:
    """Parse a value. MaterialX itself would take a malformed one for zero."""
    words = [{"true": "1", "false": "0"}.get(word.strip().lower(), word) for word in text.split(",")]
    try:
        numbers = tuple(map(float, words))
    except ValueError:
        numbers = ()
    if len(numbers) != LENGTHS[port.getType()] or not all(map(math.isfinite, numbers)):
        raise PipelineError(f"{port.getNamePath()} has the value {text!r:.80}, which is no {port.getType()}.")
    return numbers


def _in_metres(port: "mx.Input", numbers: Numbers) -> Numbers:
    if not (port.hasUnit() and port.getUnitType() == "distance"):
        return numbers
    units = mx.LinearUnitConverter.create(library().getUnitTypeDef("distance")).getUnitScale()
    if port.getUnit() not in units:
        raise PipelineError(f"{port.getNamePath()} has the unit {port.getUnit()!r}. Use one of: {', '.join(units)}.")
    return tuple(number * units[port.getUnit()] / units["meter"] for number in numbers)


class Expansion:
    """Builds the graph of one material.

    Attributes:
        shader: The material's surface shader, whose inputs `given` may replace.
    """

    def __init__(self, file: MaterialFile, builder: Builder) -> None:
        self.file = file
        self.builder = builder
        self.given: dict[str, Any] = {}
        self.count = 0
        self.depth = 0

        self.shader = file.node
        if file.node.getType() == "material":
            port = file.node.getInput("surfaceshader")
            self.shader = self._upstream(port) if port else None
        if self.shader is None:
            raise PipelineError("it has no surface shader, and so no BSDF.")

    def input_types(self) -> dict[str, str]:
        """Return the type of each numeric input of the surface shader."""
        ports = self._definition(self.shader).getActiveInputs()
        return {port.getName(): port.getType() for port in ports if port.getType() in LENGTHS}

    def build(self, given: Mapping[str, Any]) -> Any:
        """Return the graph of the surface, with these values for some of the shader's inputs."""
        self.given = dict(given)
        material = self.file.node
        if material.getType() != "material":
            return self._output(material, "", _Scope())
        for name in ("displacementshader", "backsurfaceshader"):
            if (port := material.getInput(name)) and self._upstream(port):
                self.builder.notes.append(name)
        return self._port(material.getInput("surfaceshader"), _Scope())

    def _upstream(self, port: "mx.PortElement") -> "mx.Node | None":
        node = port.getConnectedNode()
        if node is None and port.getNodeName():
            raise PipelineError(f"{port.getNamePath()} is connected to {port.getNodeName()!r}, which does not exist.")
        return node

    def _definition(self, node: "mx.Node") -> "mx.NodeDef":
        definition = node.getNodeDef() or node.getNodeDef("", True)
        if definition is None:
            known = {definition.getNodeString() for definition in library().getNodeDefs()}
            hint = "" if node.getCategory() in known else did_you_mean(node.getCategory(), known)
            raise PipelineError(f"{_describe(node)} of the type {node.getType()} is an unknown node.{hint}")
        return definition

    # Values.

    def _converted(self, colour: Any, kind: str, space: str) -> Any:
        """Return a colour in linear Rec. 709, by the standard library's own graph."""
        if space in AS_THEY_ARE:
            return colour
        name = COLOUR_SPACES.get(space) or space.removesuffix("_scene")
        definition = library().getNodeDef(f"ND_{COLOUR_SPACES.get(name, name)}_to_lin_rec709_{kind}")
        if definition is None:
            raise PipelineError(f"the colour space {space!r} is not known. Use srgb_texture, lin_rec709 or acescg.")
        scope = _Scope(_Call(definition, None, None, {"in": colour}))
        return self._port(definition.getImplementation().getOutput("out"), scope)

    def _value(self, port: "mx.Input", is_default: bool = False) -> Any:
        """Return what a port that has no connection holds, or None."""
        kind = port.getType()
        text = port.getValueString()
        if kind == "filename":
            return ImageFile(port.getResolvedValueString() if text else "", port.getActiveColorSpace())
        if kind == "string":
            return text
        if kind in LENGTHS and text:
            numbers = _numbers(port, text)
            if is_default:
                return numbers
            if kind in COLOUR_TYPES:
                return self._converted(numbers, kind, port.getActiveColorSpace())
            return _in_metres(port, numbers)
        if port.isA(mx.Input) and (geometry := port.getDefaultGeomProp()):
            return self.builder.node(geometry.getGeomProp(), kind, {})
        return None

    def _input(self, call: _Call, name: str) -> Any:
        """Return what a node gets for one input: from the user, from its file, or from its definition."""
        if name in call.given:
            return call.given[name]
        declared = call.definition.getActiveInput(name)
        if declared is None:
            raise PipelineError(f"the graph of {call.definition.getName()} reads {name!r}, which is not its input.")
        port = call.node.getInput(name) if call.node else None
        if port and call.scope:
            if LENGTHS.get(port.getType()) != LENGTHS.get(declared.getType()):
                raise PipelineError(f"{port.getNamePath()} is a {port.getType()}, and must be a {declared.getType()}.")
            if (value := self._port(port, call.scope)) is not None:
                return value
        value = self._value(declared, is_default=True)
        if value is None and declared.getType() in LENGTHS:
            return (0.0,) * LENGTHS[declared.getType()]
        return value

    # Connections.

    def _port(self, port: "mx.PortElement", scope: _Scope) -> Any:
        """Return what an input or an output is connected to, or else its value."""
        self.depth += 1
        try:
            if self.depth > MAX_DEPTH:
                raise too_deep()
            if port.hasInterfaceName():
                return self._interface(port, scope)
            if port.getNodeName():
                node = self._upstream(port)
                return self._checked(port, self._output(node, port.getOutputString(), scope))
            if port.hasAttribute("nodegraph") or (port.isA(mx.Input) and port.hasOutputString()):
                output = port.getConnectedOutput()
                if output is None:
                    raise PipelineError(f"{port.getNamePath()} is connected to an output that does not exist.")
                return self._checked(port, self._port(output, scope))
            return self._value(port)
        finally:
            self.depth -= 1

    def _checked(self, port: "mx.PortElement", value: Any) -> Any:
        length = len(value) if type(value) is tuple else LENGTHS.get(getattr(value, "type", ""))
        if value is not None and length != LENGTHS.get(port.getType()):
            raise PipelineError(f"{port.getNamePath()} is a {port.getType()}, and is connected to another type.")
        return value

    def _interface(self, port: "mx.PortElement", scope: _Scope) -> Any:
        name = port.getInterfaceName()
        if scope.call and scope.call.definition.getActiveInput(name):
            return self._input(scope.call, name)
        outer = port.getInterfaceInput() if port.isA(mx.Input) else None
        if outer is None:
            raise PipelineError(f"{port.getNamePath()} reads the input {name!r} of its graph, which does not exist.")
        return self._port(outer, scope)

    def _output(self, node: "mx.Node", output: str, scope: _Scope) -> Any:
        """Return one output of a node. It is built once in each scope."""
        key = (node.getNamePath(), output)
        if key in scope.unfinished:
            names = [path for path, _ in scope.unfinished[scope.unfinished.index(key) :]]
            raise PipelineError(f"its graph has a cycle: {' → '.join([*names, key[0]]):.500}.")
        if key not in scope.built:
            self.count += 1
            if self.count > MAX_NODES:
                raise PipelineError(f"its graph is past the limit of {MAX_NODES:,} nodes, once expanded. Simplify it.")
            scope.unfinished.append(key)
            scope.built[key] = self._expand(node, output, scope)
            scope.unfinished.pop()
        return scope.built[key]

    def _expand(self, node: "mx.Node", output: str, scope: _Scope) -> Any:
        definition = self._definition(node)
        call = _Call(definition, node, scope, self.given if scope.call is None and node == self.shader else {})
        outputs = {port.getName(): port for port in definition.getActiveOutputs()}
        if len(outputs) == 1 or not output:
            output = next(iter(outputs), "")
        if output not in outputs:
            raise PipelineError(f"{_describe(node)} has no output {output!r}. It has: {', '.join(outputs)}.")
        for port in node.getInputs():
            if not definition.getActiveInput(port.getName()):
                self.builder.notes.append(f"{_describe(node)} has no input {port.getName()}, so that is ignored.")
        if node.getCategory() == "blur":
            self.builder.notes.append("blur")

        graph = definition.getImplementation("genglsl")
        if graph and graph.isA(mx.NodeGraph):
            inner = scope.expansions.setdefault(node.getNamePath(), _Scope(call))
            port = graph.getOutput(output) or next(iter(graph.getOutputs()), None)
            return self._port(port, inner) if port else None
        kind = node.getCategory() if len(outputs) == 1 else f"{node.getCategory()}.{output}"
        return self._primitive(call, kind, outputs[output].getType())

    def _primitive(self, call: _Call, kind: str, output_type: str) -> Any:
        is_matrix_product = kind in ("multiply", "divide") and output_type.startswith("matrix")
        if kind not in (*NODES, *REPLACED) or is_matrix_product:
            raise PipelineError(
                f"{_describe(call.node)} is a node that is not supported (docs/materialx.md lists those that are). "
                "Bake it into an image."
            )
        inputs = {}
        for port in call.definition.getActiveInputs():
            inputs[port.getName()] = self._input(call, port.getName())
        value = self.builder.node(kind, output_type, inputs)

        # An image is interpolated first, and converted afterwards.
        if kind == "image" and output_type in COLOUR_TYPES and inputs["file"].name:
            return self._converted(value, output_type, inputs["file"].colour_space)
        return value
