"""The network as data: a list of operations on one flat buffer of weights.

PyTorch, Dr.Jit, both fused engines and the model file all read this, and nothing else works out an offset.
A value is a vector of channels for each sample. Value 0 is the inputs, node i makes value i + 1, and the last is the
output. Its channels are floats, or else all whole numbers.
A model file names its operations, so a name's meaning is fixed: add names, never edit.

A model file may hold these operations. An operand with one channel is repeated to match the others.

- `linear` applies layer number `argument` to the operand. With no operand, it is that layer's bias.
- `take` joins the operands end to end, and picks the channels that `argument` lists.
- `sum` splits the channels into runs of length `argument`, and sums each run.
- `number` is the constant `argument`.
- `relu`, `smelu`, `abs`, `sqrt`, `log`, `exp`, `sin`, `cos`, `tanh`, `erf`, `floor`, `add`, `sub`, `mul` and `div`
  apply to each channel.
- `if_positive` is the second operand where the first is over 0, and the third elsewhere.
- `whole` gives the signed 64-bit integers in `argument`, `truncate` rounds to those towards zero, and `to_float` is the
  way back.
- `whole_add`, `whole_sub`, `whole_mul`, `whole_div`, `and`, `or`, `xor`, `shift_left` and `shift_right` are their
  arithmetic, which wraps around. Division rounds down, by a divisor of at least 1, and a shift is modulo 64.
- `look_up` gives, for each integer, that column of the weight of layer `argument`, or the nearest one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol, TypeVar

from pipeline.model import fields
from pipeline.model.latents import clamp
from pipeline.model.layout import CHANNELS
from pipeline.model.ops import Array, Function, Ops
from pipeline.model.whole_numbers import LARGEST_TRUNCATED, ON_WHOLE_NUMBERS

SMELU_WIDTH = 0.5  # of the quadratic piece, on each side of zero

Value = TypeVar("Value")


def _smelu(ops: Ops, x: Array) -> Array:
    """A ReLU with a quadratic corner (Shamir et al. 2020)."""
    over = ops.relu(x - SMELU_WIDTH)
    rise = ops.relu(x - over + SMELU_WIDTH)
    return rise * rise * (0.25 / SMELU_WIDTH) + over


def _library(name: str) -> Function:
    return lambda ops, x: getattr(ops, name)(x)


# By their number of operands. An operand with one channel stands for any number of them.
ELEMENTWISE: dict[str, tuple[int, Function]] = {
    **{name: (1, _library(name)) for name in ("relu", "erf", "sqrt", "log", "exp", "sin", "cos", "tanh", "floor")},
    "smelu": (1, _smelu),
    "abs": (1, lambda ops, x: abs(x)),
    "add": (2, lambda ops, a, b: a + b),
    "sub": (2, lambda ops, a, b: a - b),
    "mul": (2, lambda ops, a, b: a * b),
    "div": (2, lambda ops, a, b: a / b),
    "if_positive": (3, lambda ops, condition, a, b: ops.select(condition > 0, a, b)),
}
GIVE_WHOLE_NUMBERS = ("whole", "truncate", *ON_WHOLE_NUMBERS)
TAKE_WHOLE_NUMBERS = ("look_up", "to_float", *ON_WHOLE_NUMBERS)


class Block(NamedTuple):
    """A layer's place in the flat buffer: a row-major matrix [inputs + 1, outputs], whose last row is the bias."""

    start: int
    inputs: int
    outputs: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.inputs + 1, self.outputs

    @property
    def bias(self) -> int:
        return self.start + self.inputs * self.outputs

    @property
    def stop(self) -> int:
        return self.bias + self.outputs

    def of(self, flat: Any) -> Any:
        """A view of the matrix, in a NumPy array or a tensor."""
        return flat[self.start : self.stop].reshape(self.shape)


class Node(NamedTuple):
    """`op` is a name in ELEMENTWISE or in ON_WHOLE_NUMBERS, or one of:

    linear   the layer numbered `argument`, applied to the operand. With no operand, it is its bias: a learned constant
    take     the channels numbered `argument`, of the operands laid end to end
    sum      the sum of each `argument` neighbouring channels
    number   `argument` itself
    whole    the whole numbers in `argument`
    truncate the operand, rounded towards zero to whole numbers
    to_float the operand's whole numbers, as floats
    look_up  for each of the operand's whole numbers, that row of the layer numbered `argument`: a *table*.
             A number outside the table reads the nearest row. The bias is not used
    """

    op: str
    operands: tuple[int, ...] = ()
    argument: Any = None


class Stage(NamedTuple):
    """A layer of a plain chain, which is what the fused engines train."""

    block: Block
    activation: str | None


class Backend(Protocol[Value]):
    """How one library holds a value."""

    ops: Ops

    def linear(self, index: int, block: Block, x: Value | None) -> Value: ...
    def take(self, values: Sequence[Value], channels: Sequence[int]) -> Value: ...
    def sum(self, x: Value, group: int) -> Value: ...
    def number(self, number: float) -> Value: ...
    def whole(self, numbers: Sequence[int]) -> Value: ...
    def truncate(self, x: Array) -> Array: ...
    def to_float(self, x: Array) -> Array: ...
    def look_up(self, index: int, block: Block, rows: Value) -> Value: ...
    def map(self, function: Callable[..., Array], values: Sequence[Value]) -> Value: ...


class ListBackend:
    """What the backends share whose value is a list, with an array for each channel."""

    def take(self, values: Sequence[list[Array]], channels: Sequence[int]) -> list[Array]:
        joined = [channel for value in values for channel in value]
        return [joined[channel] for channel in channels]

    def sum(self, x: list[Array], group: int) -> list[Array]:
        return [sum(x[first + 1 : first + group], x[first]) for first in range(0, len(x), group)]

    def map(self, function: Callable[..., Array], values: Sequence[list[Array]]) -> list[Array]:
        return [function(*(value[i % len(value)] for value in values)) for i in range(max(map(len, values)))]


@dataclass(frozen=True)
class Graph:
    inputs: int
    layers: tuple[tuple[int, int], ...]  # the inputs and outputs of each
    nodes: tuple[Node, ...]

    @classmethod
    def mlp(cls, sizes: Sequence[int], activation: str = "relu") -> "Graph":
        nodes = []
        for layer in range(len(sizes) - 1):
            nodes += [Node("linear", (2 * layer,), layer), Node(activation, (2 * layer + 1,))]
        return cls(sizes[0], tuple(pairwise(sizes)), tuple(nodes[:-1]))

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        starts = accumulate(((inputs + 1) * outputs for inputs, outputs in self.layers), initial=0)
        return tuple(Block(start, *layer) for start, layer in zip(starts, self.layers, strict=False))

    @property
    def size(self) -> int:
        return self.blocks[-1].stop

    @property
    def sizes(self) -> tuple[int, ...]:
        layers = (block for block in self.blocks if block.inputs and block not in self.tables)
        return (self.inputs, *(block.outputs for block in layers))

    @cached_property
    def tables(self) -> tuple[Block, ...]:
        """The layers whose rows are looked up."""
        numbers = {node.argument for node in self.nodes if node.op == "look_up"}
        return tuple(self.blocks[number] for number in sorted(numbers))

    @property
    def size_without_tables(self) -> int:
        """How many weights every sample reads."""
        return self.size - sum(table.stop - table.start for table in self.tables)

    @property
    def has_whole_numbers(self) -> bool:
        return any(node.op in GIVE_WHOLE_NUMBERS for node in self.nodes)

    @property
    def format_version(self) -> int:
        """The oldest version of the file formats that has all its operations, if it needs any."""
        return 4 if self.has_whole_numbers else 1

    @cached_property
    def stages(self) -> tuple[Stage, ...] | None:
        """The layers in order, if this is an MLP with one activation and one hidden width."""
        for activation in ("relu", "smelu"):
            if len(set(self.sizes[1:-1])) == 1 and self == Graph.mlp(self.sizes, activation):
                return (*(Stage(block, activation) for block in self.blocks[:-1]), Stage(self.blocks[-1], None))
        return None

    def evaluate(self, backend: Backend[Value], inputs: Value) -> Value:
        def truncate(x: Array) -> Array:
            return backend.truncate(clamp(backend.ops, x, -LARGEST_TRUNCATED, LARGEST_TRUNCATED))

        values = [inputs]
        for op, numbers, argument in self.nodes:
            operands = [values[number] for number in numbers]
            if op == "linear":
                value = backend.linear(argument, self.blocks[argument], operands[0] if operands else None)
            elif op == "take":
                value = backend.take(operands, argument)
            elif op == "sum":
                value = backend.sum(operands[0], argument)
            elif op == "number":
                value = backend.number(argument)
            elif op == "whole":
                value = backend.whole(argument)
            elif op == "look_up":
                value = backend.look_up(argument, self.blocks[argument], operands[0])
            elif op in ("truncate", "to_float"):
                value = backend.map(truncate if op == "truncate" else backend.to_float, operands)
            elif op in ON_WHOLE_NUMBERS:
                value = backend.map(ON_WHOLE_NUMBERS[op], operands)
            else:
                value = backend.map(partial(ELEMENTWISE[op][1], backend.ops), operands)
            values.append(value)
        return values[-1]

    def check(self) -> None:
        """Raise a ValueError or a LookupError unless every node's operands fit it."""
        widths = [self.inputs]
        are_whole = [False]
        for node in self.nodes:
            if min(node.operands, default=0) < 0:
                raise ValueError("its layers do not fit together")
            widths.append(width_of(node, [widths[number] for number in node.operands], self.layers))
            are_whole.append(_is_whole(node, [are_whole[number] for number in node.operands]))
        if widths[-1] != CHANNELS or are_whole[-1] or not self.layers:
            raise ValueError("its layers do not fit together")


def _is_whole(node: Node, are_whole: Sequence[bool]) -> bool:
    """Tell whether a node's value has whole numbers, from whether its operands have."""
    keeps_type = node.op in ("take", "sum")
    expected = are_whole[0] if keeps_type else node.op in TAKE_WHOLE_NUMBERS
    if any(is_whole != expected for is_whole in are_whole):
        raise ValueError(f"an operand of {node.op!r} has the wrong type")
    return expected if keeps_type else node.op in GIVE_WHOLE_NUMBERS


def width_of(node: Node, widths: Sequence[int], layers: Sequence[tuple[int, int]]) -> int:
    """Return the number of channels of a node's value, from those of its operands."""
    op, _, argument = node
    if op == "linear":
        inputs, width = layers[argument]
        fits = len(widths) <= 1 and inputs == sum(widths)
    elif op == "take":
        fits = all(channel in range(sum(widths)) for channel in argument)
        width = len(argument)
    elif op == "sum":
        fits = len(widths) == 1 and argument > 0 and widths[0] % argument == 0
        width = widths[0] // max(argument, 1)
    elif op == "number":
        fits = not math.isnan(argument)
        width = 1
    elif op == "whole":
        fits = not widths and all(-(2**63) <= number < 2**63 for number in argument)
        width = len(argument)
    elif op == "look_up":
        rows, columns = layers[argument]
        fits = len(widths) == 1 and rows > 0
        width = sum(widths) * columns
    elif op in ("truncate", "to_float"):
        fits = len(widths) == 1
        width = sum(widths)
    elif op in ELEMENTWISE or op in ON_WHOLE_NUMBERS:
        operand_count = ELEMENTWISE[op][0] if op in ELEMENTWISE else 2
        width = max(widths)
        fits = len(widths) == operand_count and set(widths) <= {1, width}
    else:
        raise ValueError(f"the operation {op!r} is not known; a newer release may have written it")
    if not (fits and width):
        raise ValueError("its layers do not fit together")
    return width


def _parse_node(op: str, operands: Sequence[int], argument: Any) -> Node:
    if op in ("linear", "sum", "look_up"):
        argument = fields.whole(f"argument of {op}", argument)
    elif op == "take":
        argument = tuple(fields.whole("channel", channel) for channel in fields.sequence("channels", argument))
    elif op == "number":
        argument = fields.number("constant", argument, -math.inf, math.inf)
    elif op == "whole":
        argument = fields.sequence("whole numbers", argument)
        if not all(type(number) is int for number in argument):
            raise ValueError("one of its whole numbers is not whole")
    elif argument is not None:
        raise ValueError(f"the operation {op!r} takes no argument")
    values = tuple(fields.whole("operand", value) for value in fields.sequence("operands", operands))
    if op == "number" and values:
        raise ValueError("a constant takes no operand")
    return Node(op, values, argument)


def parse_graph(inputs: int, layers: Sequence[Sequence[int]], nodes: Sequence[Sequence[Any]]) -> Graph:
    """Read a graph from JSON's lists, and check it."""
    shapes = tuple((fields.whole("layer's size", a), fields.whole("layer's size", b)) for a, b in layers)
    parsed = tuple(_parse_node(*node) for node in fields.sequence("graph", nodes))
    graph = Graph(fields.whole("number of inputs", inputs), shapes, parsed)
    graph.check()
    return graph
