"""A material as a graph of primitive nodes, and its evaluation at a hit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import mitsuba as mi

from pipeline.references.lobes.plugin import ShadingPoint

# How many numbers a value of each type has. An EDF is kept as its colour, and a VDF as its extinction: it only matters
# whether they are zero.
LENGTHS = {"boolean": 1, "integer": 1, "float": 1, "vector2": 2, "vector3": 3, "vector4": 4, "color3": 3, "color4": 4}
LENGTHS |= {"matrix33": 9, "matrix44": 16, "EDF": 3, "VDF": 3}
CLOSURE_TYPES = ("BSDF", "surfaceshader", "material")

STEP = 1 / 1024  # in uv, over which a height's slope is taken

Numbers = tuple[float, ...]


class ImageFile(NamedTuple):
    """The value of an input of the type `filename`."""

    name: str
    folder: str  # of the document that names it, from that of the one that includes it
    colour_space: str = ""
    is_space_stated: bool = False  # by its input or its node, and not only by the graph or the document


@dataclass(frozen=True, eq=False)
class ShaderNode:
    """A primitive node with one output.

    Attributes:
        kind: Its key in the table of nodes.
        type: Of its output.
        inputs: Each is a node, constant numbers, or something that is handed over as it is, such as text.
        depth: The length of the longest chain of nodes that ends in it.
    """

    kind: str
    type: str
    inputs: Mapping[str, Any] = field(default_factory=dict)
    depth: int = 1


def nodes_under(*values: object, skipping: tuple[str, ...] = ()) -> Iterator[ShaderNode]:
    """Yield each node that these values depend on, once. Inputs with a name in `skipping` are not followed."""
    seen = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, ShaderNode) and value not in seen:
            seen.add(value)
            yield value
            pending += [below for name, below in value.inputs.items() if name not in skipping]


class Point:
    """The graph's values at one hit. Numbers are an `mi.ArrayXf`, which spreads a length of 1 over any other.

    Args:
        table: The function of each kind of node. It takes this point, and then the node's inputs by name.
        steps: How many STEPs the point lies to the right of the hit, and above it.

    Attributes:
        node: The one that is being evaluated.
    """

    node: ShaderNode

    def __init__(self, table: Mapping[str, Any], hit: ShadingPoint, steps: tuple[int, int] = (0, 0)) -> None:
        self.table = table
        self.hit = hit
        self.steps = steps
        self.values: dict[ShaderNode, Any] = {}
        self.neighbours = {steps: self}

    @property
    def uv(self) -> "mi.Point2f":
        """As in Mitsuba, where v points down an image."""
        right, up = self.steps
        return self.hit.si.uv + mi.Point2f(right * STEP, -up * STEP)

    def beside(self, right: int, up: int) -> "Point":
        """Return the point that is so many steps away."""
        steps = (self.steps[0] + right, self.steps[1] + up)
        if steps not in self.neighbours:
            self.neighbours[steps] = Point(self.table, self.hit, steps)
            self.neighbours[steps].neighbours = self.neighbours
        return self.neighbours[steps]

    def inputs_of(self, node: ShaderNode) -> dict[str, Any]:
        """Return the values of a node's inputs. `in` is a word of Python's, so such an input is called x."""
        return {"x" if name == "in" else name: self.value_of(below) for name, below in node.inputs.items()}

    def value_of(self, source: object) -> Any:
        if type(source) is tuple:
            return mi.ArrayXf(list(source))
        if not isinstance(source, ShaderNode):
            return source
        if source not in self.values:
            inputs = self.inputs_of(source)
            self.node = source
            self.values[source] = self.table[source.kind](self, **inputs)
        return self.values[source]
