"""Tensors whose elements are the channels of a graph under construction.

A wire is one number of one sample, named by an integer. Reshaping, slicing and concatenating a tensor of such names is
left to PyTorch itself, so only arithmetic adds nodes.
"""

import bisect
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pipeline.model.graph import Node, width_of
from pipeline.model.model_file import DenseLayer


class GraphBuilder:
    def __init__(self, inputs: int) -> None:
        self.starts = [0, inputs]  # value i has the wires from starts[i] to starts[i + 1]
        self.nodes: list[Node] = []
        self.layers: list[DenseLayer] = []
        self.tables: list[int] = []  # the numbers of the layers that are looked up

    def add(self, op: str, operands: Sequence[int] = (), argument: Any = None) -> Tensor:
        """Add a node, and return the wires of its value."""
        node = Node(op, tuple(operands), argument)
        shapes = [(layer.weight.shape[1], len(layer.bias)) for layer in self.layers]
        width = width_of(node, [self.starts[value + 1] - self.starts[value] for value in operands], shapes)
        self.nodes.append(node)
        self.starts.append(self.starts[-1] + width)
        return torch.arange(*self.starts[-2:])

    def layer(self, weight: Tensor, bias: Tensor) -> int:
        self.layers.append(DenseLayer(*(x.detach().cpu().float().numpy().copy() for x in (weight, bias))))
        return len(self.layers) - 1

    def table(self, rows: Tensor) -> int:
        """Return the number of the layer that holds a table [rows, columns]. It is stored only once."""
        weight = rows.detach().cpu().float().T
        for number in self.tables:
            if np.array_equal(self.layers[number].weight, weight.numpy()):
                return number
        self.tables.append(self.layer(weight, torch.zeros(len(weight))))
        return self.tables[-1]

    def value(self, ids: Tensor, is_output: bool = False) -> int:
        """The number of a value that has just these wires, in this order. An output must be the latest."""
        wires = ids.flatten().tolist()
        owners = [bisect.bisect(self.starts, wire) - 1 for wire in wires]
        is_whole = wires == list(range(*self.starts[owners[0] : owners[0] + 2]))
        if is_whole and not (is_output and owners[0] != len(self.nodes)):
            return owners[0]

        # Otherwise take them from their owners, laid end to end. A shift leads from a wire to its channel there.
        shifts = {}
        joined = 0
        for owner in sorted(set(owners)):
            shifts[owner] = joined - self.starts[owner]
            joined += self.starts[owner + 1] - self.starts[owner]
        self.add("take", list(shifts), tuple(wire + shifts[owner] for wire, owner in zip(wires, owners, strict=True)))
        return len(self.nodes)

    def lift(self, x: Any) -> "Wires":
        """A number, a constant tensor or any wires, as wires of floats."""
        if isinstance(x, WholeWires):
            return Wires(self, self._converted("to_float", x.ids))
        if isinstance(x, Wires):
            return x
        x = torch.as_tensor(x)
        if x.numel() <= 1:
            ids = self.add("number", argument=float(x)) if x.numel() else torch.arange(0)
        else:
            ids = self.add("linear", argument=self.layer(torch.empty(x.numel(), 0), x.flatten()))
        return Wires(self, ids.view(x.shape))

    def whole(self, x: Any) -> "WholeWires":
        """The same as wires of whole numbers. Floats are rounded towards zero."""
        if isinstance(x, WholeWires):
            return x
        if isinstance(x, Wires):
            return WholeWires(self, self._converted("truncate", x.ids))
        x = torch.as_tensor(x).long()
        ids = self.add("whole", argument=tuple(x.flatten().tolist())) if x.numel() else torch.arange(0)
        return WholeWires(self, ids.view(x.shape))

    def _converted(self, op: str, ids: Tensor) -> Tensor:
        distinct, places = ids.unique(return_inverse=True)
        return self.add(op, [self.value(distinct)])[places]


class Wires:
    prefix = ""  # of the names of the graph's sum, difference and product for this type

    def __init__(self, builder: GraphBuilder, ids: Tensor) -> None:
        self.builder = builder
        self.ids = ids

    def like(self, ids: Tensor) -> Self:
        return type(self)(self.builder, ids)

    def operand(self, x: "Operand") -> "Wires":
        """Return x as wires of the same type as these."""
        return self.builder.lift(x)

    def apply(self, op: str, *others: "Operand") -> Self:
        """An elementwise operation, with PyTorch's broadcasting."""
        operands = [self.operand(x).ids for x in (self, *others)]
        shape = torch.broadcast_shapes(*(ids.shape for ids in operands))
        values = [self.builder.value(ids if ids.numel() == 1 else ids.expand(shape)) for ids in operands]
        return self.like(self.builder.add(op, values).view(shape))

    def sum(self, dims: Sequence[int] | None = None, keepdim: bool = False) -> "Wires":
        dims = [dim % self.ids.ndim for dim in dims or range(self.ids.ndim)]
        kept = [1 if dim in dims else size for dim, size in enumerate(self.ids.shape)]
        grouped = self.ids.movedim(dims, list(range(-len(dims), 0)))
        ids = self.builder.add("sum", [self.builder.value(grouped)], self.ids.numel() // int(np.prod(kept))).view(kept)
        return self.like(ids if keepdim else ids.squeeze(dims))

    def mean(self, dims: Sequence[int] | None = None, keepdim: bool = False) -> "Wires":
        total = self.sum(dims, keepdim)
        return total * (total.ids.numel() / self.ids.numel())

    def times_matrix(self, matrix: Tensor, bias: Tensor | None = None) -> "Wires":
        """self [rows, inputs] @ matrix [inputs, outputs] + bias."""
        layer = self.builder.layer(matrix.T, torch.zeros(matrix.shape[1]) if bias is None else bias)
        return self.like(
            torch.stack([self.builder.add("linear", [self.builder.value(row)], layer) for row in self.ids])
        )

    def __add__(self, other: "Operand") -> Self:
        return self.apply(f"{self.prefix}add", other)

    def __sub__(self, other: "Operand") -> Self:
        return self.apply(f"{self.prefix}sub", other)

    def __mul__(self, other: "Operand") -> Self:
        return self.apply(f"{self.prefix}mul", other)

    def __truediv__(self, other: "Operand") -> "Wires":
        return self.apply("div", other)

    def __rsub__(self, other: "Operand") -> "Wires":
        return self.builder.lift(other) - self

    def __rtruediv__(self, other: "Operand") -> "Wires":
        return self.builder.lift(other) / self


class WholeWires(Wires):
    """Wires that carry whole numbers."""

    prefix = "whole_"

    def operand(self, x: "Operand") -> "WholeWires":
        return self.builder.whole(x)

    def __and__(self, other: "Operand") -> "WholeWires":
        return self.apply("and", other)

    def __lshift__(self, other: "Operand") -> "WholeWires":
        return self.apply("shift_left", other)

    def __rshift__(self, other: "Operand") -> "WholeWires":
        return self.apply("shift_right", other)


Operand = Wires | Tensor | float  # A tensor is a constant.
