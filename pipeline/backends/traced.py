"""The network in Dr.Jit. PyTorch cannot run inside a renderer's symbolic loops and calls, and this can."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import drjit as dr
import mitsuba as mi

from pipeline.model.encoding import EXP_MAX, EXP_SHIFT
from pipeline.model.features import Array, Math

# Independent sums in each dot product: a single one would wait out the latency of every multiply-add.
CHAINS = 4

Affine = Callable[[list["mi.Float"], int, int], list["mi.Float"]]  # inputs, the layer's start, its outputs


def _select(mask: Array, a: Array, b: Array) -> Array:
    return dr.select(mask, mi.Float(a), mi.Float(b))


DRJIT = Math(dr.sqrt, dr.log, _select)


def resident(array: "mi.Float") -> "mi.Float":
    """The array in memory that Dr.Jit allocated. On LLVM it borrows NumPy's, whose address `dr.freeze` bakes in."""
    copy = dr.detach(array) * dr.opaque(mi.Float, 1)
    dr.make_opaque(copy)
    return dr.replace_grad(copy, array) if dr.grad_enabled(array) else copy


def unrolled(weight_at: Callable[[int], Array]) -> Affine:
    """Layers as one multiply-add for each weight. Python floats become constants in the kernel's source."""

    def affine(inputs: list["mi.Float"], start: int, outputs: int) -> list["mi.Float"]:
        def unit(column: int) -> "mi.Float":
            sums = [mi.Float(weight_at(start + len(inputs) * outputs + column)), *[mi.Float(0)] * (CHAINS - 1)]
            for row, x in enumerate(inputs):
                sums[row % CHAINS] = dr.fma(x, weight_at(start + row * outputs + column), sums[row % CHAINS])
            return sum(sums[1:], sums[0])

        return [unit(column) for column in range(outputs)]

    return affine


def gathered(weights: "mi.Float") -> Affine:
    """Differentiable like `cooperative` and far slower to compile, but in single precision on CUDA too."""
    return unrolled(lambda index: dr.gather(mi.Float, weights, index))


def cooperative(weights: "mi.Float") -> Affine:
    """Layers as products with cooperative vectors, which differentiate by the weights in a short kernel."""

    def view(start: int, rows: int, columns: int) -> "dr.nn.MatrixView":
        matrix = dr.nn.view(mi.TensorXf(weights, shape=(len(weights), 1)))
        matrix.offset, matrix.shape, matrix.stride, matrix.size = start, (rows, columns), columns, rows * columns
        return matrix

    def affine(inputs: list["mi.Float"], start: int, outputs: int) -> list["mi.Float"]:
        matrix, bias = view(start, len(inputs), outputs), view(start + len(inputs) * outputs, outputs, 1)
        return list(dr.nn.matvec(matrix, dr.nn.CoopVec(*inputs), bias, transpose=True))

    return affine


def _layers(sizes: Sequence[int]) -> Iterator[tuple[int, int]]:
    start = 0
    for inputs, outputs in pairwise(sizes):
        yield start, outputs
        start += (inputs + 1) * outputs


def predict(affine: Affine, sizes: Sequence[int], inputs: list["mi.Float"], scale: "mi.Float") -> "mi.Color3f":
    """f·cos. The twin of `mlp.predict`, over the same flat order of weights."""
    x = inputs
    for start, outputs in _layers(sizes):
        x = affine([dr.maximum(value, 0) for value in x] if start else x, start, outputs)
    return dr.exp(dr.minimum(mi.Color3f(*x) + EXP_SHIFT, EXP_MAX)) * scale
