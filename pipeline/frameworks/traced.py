"""The network in Dr.Jit. PyTorch cannot run inside a renderer's symbolic loops and calls, and this can."""

import math
from collections.abc import Callable, Sequence

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.model.graph import Block, Graph, ListBackend
from pipeline.model.ops import Array, Ops

# Independent sums in each dot product: a single one would wait out the latency of every multiply-add.
CHAINS = 4

SQRT_HALF_BITS = 0x3F3504F3  # √½ as a float32
MANTISSA_BITS = 23
# Of log(1 + x) / x, from the highest power down, for 1 + x from √½ to √2. The logarithm is then within 3e-7.
LOG_SERIES = (0.11826292, -0.18901729, 0.2060491, -0.24881368, 0.33303284, -0.50001965, 1.00000325)

Value = list["mi.Float"]
Affine = Callable[[Value, Block], Value]


def _select(mask: Array, a: Array, b: Array) -> Array:
    return dr.select(mask, mi.Float(a), mi.Float(b))


DRJIT = Ops.of(dr, select=_select, relu=lambda x: dr.maximum(x, 0))


def channel_mean(colour: "mi.Color3f") -> "mi.Float":
    """Return the mean of RGB. `dr.mean` writes the number of lanes into the kernel, so each size compiles anew."""
    return dr.sum(colour, axis=0) * (1 / len(colour))


def _log_of_positive(x: "mi.Float") -> "mi.Float":
    """Return the logarithm of a positive, finite number. Dr.Jit's own spends half of its time on the other cases."""
    if dr.grad_enabled(x):
        return dr.log(x)
    # Split x into a power of two and a factor from √½ to √2.
    bits = dr.reinterpret_array(mi.Int32, mi.Float(x))
    exponent = (bits - SQRT_HALF_BITS) >> MANTISSA_BITS
    excess = dr.reinterpret_array(mi.Float, bits - (exponent << MANTISSA_BITS)) - 1

    series = mi.Float(LOG_SERIES[0])
    for coefficient in LOG_SERIES[1:]:
        series = dr.fma(series, excess, coefficient)
    return dr.fma(series, excess, mi.Float(exponent) * math.log(2))


# For the scatterer, whose logarithms are all of positive numbers. Training keeps DRJIT, so that old runs repeat.
RENDERING = DRJIT._replace(log=_log_of_positive)


def resident(array: "mi.Float") -> "mi.Float":
    """The array in memory that Dr.Jit allocated. On LLVM it borrows NumPy's, whose address `dr.freeze` bakes in."""
    copy = dr.detach(array) * dr.opaque(mi.Float, 1)
    dr.make_opaque(copy)
    return dr.replace_grad(copy, array) if dr.grad_enabled(array) else copy


def unrolled(weight_at: Callable[[int], Array]) -> Affine:
    """Layers as one multiply-add for each weight. Python floats become constants in the kernel's source."""

    def affine(inputs: Value, block: Block) -> Value:
        def unit(column: int) -> "mi.Float":
            sums = [mi.Float(weight_at(block.bias + column)), *[mi.Float(0)] * (CHAINS - 1)]
            for row, x in enumerate(inputs):
                weight = weight_at(block.start + row * block.outputs + column)
                sums[row % CHAINS] = dr.fma(x, weight, sums[row % CHAINS])
            return sum(sums[1:], sums[0])

        return [unit(column) for column in range(block.outputs)]

    return affine


def gathered(weights: "mi.Float") -> Affine:
    """Differentiable like `cooperative` and far slower to compile, but in single precision on CUDA too."""
    return unrolled(lambda index: dr.gather(mi.Float, weights, index))


def cooperative(weights: "mi.Float") -> Affine:
    """Layers as products with cooperative vectors, which differentiate by the weights in a short kernel."""

    def view(start: int, rows: int, columns: int) -> "dr.nn.MatrixView":
        matrix = dr.nn.view(mi.TensorXf(weights, shape=(len(weights), 1)))
        matrix.offset = start
        matrix.shape = (rows, columns)
        matrix.stride = columns
        matrix.size = rows * columns
        return matrix

    def affine(inputs: Value, block: Block) -> Value:
        if not inputs:
            return gathered(weights)(inputs, block)
        matrix = view(block.start, block.inputs, block.outputs)
        bias = view(block.bias, block.outputs, 1)
        return list(dr.nn.matvec(matrix, dr.nn.CoopVec(*inputs), bias, transpose=True))

    return affine


class _Backend(ListBackend):
    ops = DRJIT

    def __init__(self, affine: Affine, memory: "mi.Float | None") -> None:
        self.affine = affine
        self.memory = memory

    def linear(self, index: int, block: Block, x: Value | None) -> Value:
        return self.affine(x or [], block)

    def number(self, number: float) -> Value:
        return [mi.Float(number)]

    def whole(self, numbers: Sequence[int]) -> Value:
        return [mi.Int64(number) for number in numbers]

    def truncate(self, x: "mi.Float") -> "mi.Int64":
        return mi.Int64(x)

    def to_float(self, x: "mi.Int64") -> "mi.Float":
        return mi.Float(x)

    def look_up(self, index: int, block: Block, rows: Value) -> Value:
        starts = (mi.UInt32(dr.clip(row, 0, block.inputs - 1)) * block.outputs + block.start for row in rows)
        return [dr.gather(mi.Float, self.memory, start + i) for start in starts for i in range(block.outputs)]


def run(graph: Graph, weights: np.ndarray, inputs: Sequence[Array], memory: "mi.Float | None" = None) -> Value:
    """Evaluate a graph whose weights are compiled into the kernel. Its tables read the same weights in `memory`."""
    return graph.evaluate(_Backend(unrolled(weights.item), memory), [mi.Float(x) for x in inputs])


def run_in_memory(graph: Graph, weights: "mi.Float", inputs: Sequence[Array]) -> Value:
    """Evaluate a graph whose weights may change, take gradients, or differ between materials that share this code."""
    is_llvm = dr.backend_v(weights) == dr.JitBackend.LLVM
    affine = cooperative(weights) if is_llvm else gathered(weights)
    return graph.evaluate(_Backend(affine, weights), [mi.Float(x) for x in inputs])
