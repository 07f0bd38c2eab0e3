"""Reduces a material's elements to primitive nodes, by expanding every node whose implementation is a graph."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import MaterialX as mx

from pipeline.errors import PipelineError, did_you_mean
from pipeline.references.materialx.colour_spaces import MATRICES, conversions_from, row_matrix
from pipeline.references.materialx.document import MaterialFile, image_file, library
from pipeline.references.materialx.graph import CLOSURE_TYPES, LENGTHS, ImageFile, nodes_under
from pipeline.references.materialx.nodes import NODES, REPLACED
from pipeline.references.materialx.ports import (
    Chain,
    is_connected,
    numbers_of,
    stated_colour_space,
    unit_scale,
    wanted_unit,
)
from pipeline.references.materialx.simplification import MAX_DEPTH, NodeMaker, PastLimit, too_deep

MAX_NODES = 10_000  # after expansion. OpenPBR has about 200.

COLOUR_TYPES = ("color3", "color4")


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


def _require_parents(node: "mx.Node") -> None:
    """Refuse a node that inherits from itself, or from one that does not exist."""
    seen = [node]
    while name := seen[-1].getInheritString():
        parent = seen[-1].getInheritsFrom()
        if parent is None or any(parent.getNamePath() == child.getNamePath() for child in seen):
            problem = "does not exist" if parent is None else "makes a cycle"
            raise PipelineError(f"{_describe(seen[-1])} inherits from {name!r}, which {problem}.")
        seen.append(parent)


class Expansion:
    """Builds the graph of one material.

    Attributes:
        shader: The material's surface shader, whose inputs `given` may replace.
    """

    def __init__(self, file: MaterialFile, builder: NodeMaker) -> None:
        self.file = file
        self.builder = builder
        self.given: dict[str, Any] = {}
        self.count = 0
        self.depth = 0

        self.shader = file.node
        _require_parents(file.node)
        if file.node.getCategory() == "surfacematerial":
            port = file.node.getActiveInput("surfaceshader")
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
        root = self._output(self.file.node, "", _Scope())
        if flaw := next((node for node in nodes_under(root) if node.kind == "flaw"), None):
            raise PipelineError(flaw.inputs["message"])
        return root

    def _upstream(self, port: "mx.PortElement") -> "mx.Node | None":
        node = port.getConnectedNode()
        if node is None and port.getNodeName():
            raise PipelineError(f"{port.getNamePath()} is connected to {port.getNodeName()!r}, which does not exist.")
        return node

    def _definition(self, node: "mx.Node") -> "mx.NodeDef":
        _require_parents(node)
        definition = node.getNodeDef() or node.getNodeDef("", True)
        if definition is None:
            known = {definition.getNodeString() for definition in library().getNodeDefs()}
            hint = "" if node.getCategory() in known else did_you_mean(node.getCategory(), known)
            raise PipelineError(f"{_describe(node)} of the type {node.getType()} is an unknown node.{hint}")
        return definition

    # Values.

    def _converted(self, colour: Any, kind: str, space: str) -> Any:
        """Return a colour in linear Rec. 709."""
        for name in conversions_from(space):
            if name in MATRICES:
                inputs = {"in": colour, "mat": row_matrix(name, LENGTHS[kind])}
                colour = self.builder.node("transformmatrix", kind, inputs)
                continue
            definition = library().getNodeDef(f"ND_{name}_to_lin_rec709_{kind}")
            scope = _Scope(_Call(definition, None, None, {"in": colour}))
            colour = self._port(definition.getImplementation().getOutput("out"), scope)
        return colour

    def _geometry(self, port: "mx.PortElement") -> Any:
        """Return the normal, the tangent or the uv that an input takes if it has no connection, or None."""
        geometry = port.getDefaultGeomProp() if port.isA(mx.Input) else None
        return geometry and self.builder.node(geometry.getGeomProp(), port.getType(), {})

    def _value(self, chain: Chain, unit: str = "") -> Any:
        """Return what a port that has no connection holds, in this unit, or None."""
        port = chain[0]
        kind = port.getType()
        stated_space = stated_colour_space(chain)
        space = stated_space or port.getActiveColorSpace()
        if kind in ("filename", *COLOUR_TYPES) and space != port.getActiveColorSpace():
            self.builder.corrections.add("colour space")

        if kind == "filename":
            return image_file(self.file.document, port)._replace(colour_space=space, is_space_stated=bool(stated_space))
        if kind == "string":
            return port.getValueString()
        if kind not in LENGTHS or not port.getValueString():
            return None
        numbers = numbers_of(port)
        if port.getParent().isA(mx.NodeDef):  # A default is as its node takes it.
            return numbers
        if kind in COLOUR_TYPES:
            return self._converted(numbers, kind, space)
        measured = next((link for link in chain if link.getUnit()), None)
        if measured and (unit or measured is not port or not port.getUnitType()):
            self.builder.corrections.add("units")
        scale = unit_scale(measured, unit) if measured else 1.0
        return tuple(number * scale for number in numbers)

    def _input(self, call: _Call, name: str) -> Any:
        """Return what a node gets for one input. A flaw in that is kept for later, since it may have no effect."""
        if name in call.given:
            return call.given[name]
        declared = call.definition.getActiveInput(name)
        kind = declared.getType()
        try:
            port = self._written_port(call, declared)
            value = self._port(port, call.scope, wanted_unit(declared)) if port and call.scope else None
        except PipelineError as error:
            if isinstance(error, PastLimit) or kind not in (*LENGTHS, *CLOSURE_TYPES):
                raise
            return self.builder.flaw(kind, str(error))

        if value is None:
            value = self._geometry(declared) or self._value([declared])
        if value is None and kind in LENGTHS:
            return (0.0,) * LENGTHS[kind]
        return value

    def _written_port(self, call: _Call, declared: "mx.Input") -> "mx.Input | None":
        """Return the port by which the file gives a node one of its inputs, if it does."""
        port = call.node.getActiveInput(declared.getName()) if call.node else None
        if not (port and call.node and call.scope):
            return None
        if not call.node.getInput(declared.getName()):
            self.builder.corrections.add("inherit")

        # Editors write a placeholder for a normal or uv that is not connected. As in MaterialX's GLSL, it is ignored.
        holder = self._chain(port, call.scope)[0]
        if declared.getDefaultGeomProp() and not (is_connected(holder) or holder.getDefaultGeomProp()):
            if holder.getValueString():
                self.builder.corrections.add("placeholders")
            return None
        if LENGTHS.get(port.getType()) != LENGTHS.get(declared.getType()):
            raise PipelineError(f"{port.getNamePath()} is a {port.getType()}, and must be a {declared.getType()}.")
        return port

    # Connections.

    def _chain(self, port: "mx.PortElement", scope: _Scope) -> Chain:
        """Follow a port outwards through the interfaces of graphs, but not into the node that a graph implements."""
        chain = [port]
        while name := chain[0].getInterfaceName():
            if scope.call and scope.call.definition.getActiveInput(name):
                break
            graph = chain[0].getParent().getParent() if chain[0].isA(mx.Input) else chain[0].getParent()
            outer = graph.getActiveInput(name) if graph and graph.isA(mx.GraphElement) else None
            if outer is None:
                where = chain[0].getNamePath()
                raise PipelineError(f"{where} reads the input {name!r} of its graph, which does not exist.")
            chain.insert(0, outer)
        return chain

    def _port(self, port: "mx.PortElement", scope: _Scope, unit: str = "") -> Any:
        """Return what an input or an output is connected to, or else its value."""
        self.depth += 1
        try:
            if self.depth > MAX_DEPTH:
                raise too_deep()
            chain = self._chain(port, scope)
            port = chain[0]
            if scope.call and port.getInterfaceName():
                return self._read_through(chain, self._input(scope.call, port.getInterfaceName()))
            if port.getNodeName():
                node = self._upstream(port)
                return self._checked(port, self._output(node, port.getOutputString(), scope))
            if (port.isA(mx.Input) and is_connected(port)) or port.getAttribute("nodegraph"):
                output = port.getConnectedOutput()
                if output is None:
                    raise PipelineError(f"{port.getNamePath()} is connected to an output that does not exist.")
                return self._checked(port, self._port(output, scope))
            return self._geometry(port) or self._value(chain, unit)
        finally:
            self.depth -= 1

    def _read_through(self, chain: Chain, value: Any) -> Any:
        """Give an image that a node's graph is handed the colour space that the graph names, if it has none itself."""
        space = stated_colour_space(chain)
        if not (isinstance(value, ImageFile) and space) or value.is_space_stated:
            return value
        self.builder.corrections.add("colour space")
        return value._replace(colour_space=space, is_space_stated=True)

    def _checked(self, port: "mx.PortElement", value: Any) -> Any:
        length = len(value) if type(value) is tuple else LENGTHS.get(getattr(value, "type", ""))
        if value is not None and length != LENGTHS.get(port.getType()):
            raise PipelineError(f"{port.getNamePath()} is a {port.getType()}, and is connected to another type.")
        return value

    def _output(self, node: "mx.Node", output: str, scope: _Scope) -> Any:
        """Return one output of a node. It is built once in each scope."""
        key = (node.getNamePath(), output)
        if key in scope.unfinished:
            names = [path for path, _ in scope.unfinished[scope.unfinished.index(key) :]]
            raise PipelineError(f"its graph has a cycle: {' → '.join([*names, key[0]]):.500}.")
        if key not in scope.built:
            self.count += 1
            if self.count > MAX_NODES:
                raise PastLimit(f"its graph is past the limit of {MAX_NODES:,} nodes, once expanded. Simplify it.")
            scope.unfinished.append(key)
            try:
                scope.built[key] = self._expand(node, output, scope)
            finally:
                scope.unfinished.pop()
        return scope.built[key]

    def _material(self, node: "mx.Node", scope: _Scope) -> Any:
        """Return a material's surface. Its other shaders are never read."""
        _require_parents(node)
        for name in ("displacementshader", "backsurfaceshader"):
            if (port := node.getActiveInput(name)) and is_connected(port):
                self.builder.notes.append(name)
        port = node.getActiveInput("surfaceshader")
        return self._port(port, scope) if port else None

    def _expand(self, node: "mx.Node", output: str, scope: _Scope) -> Any:
        if node.getCategory() == "surfacematerial":
            return self._material(node, scope)
        definition = self._definition(node)
        call = _Call(definition, node, scope, self.given if scope.call is None and node == self.shader else {})
        outputs = {port.getName(): port for port in definition.getActiveOutputs()}
        if len(outputs) == 1 or not output:
            output = next(iter(outputs), "")
        if output not in outputs:
            raise PipelineError(f"{_describe(node)} has no output {output!r}. It has: {', '.join(outputs)}.")
        for port in node.getActiveInputs():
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
