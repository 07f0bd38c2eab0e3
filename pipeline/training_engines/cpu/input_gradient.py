"""The kernel that gives each sample's gradient by the network's inputs, from which latents are learned.

It is the forward and the backward pass of layers.py, without the gradient by the hidden layers' weights.
"""

from functools import partial
from typing import Generic, NamedTuple, TypeVar

from pipeline.training_engines.cpu.host import LANES, NativeLibrary
from pipeline.training_engines.cpu.ir import FLOAT, INT, POINTER, Code, Matrix, Value
from pipeline.training_engines.cpu.layers import forward_tile, replace_inputs_by_delta
from pipeline.training_engines.cpu.matmul import ProductShape, product
from pipeline.training_engines.cpu.plan import TILE, KernelPlan, round_up
from pipeline.training_engines.cpu.steps import source_digest

T = TypeVar("T")  # a Python number in Python's call, and a `Value` inside the kernel


class GradientArguments(NamedTuple, Generic[T]):
    """All are addresses, but for the last."""

    rows: T  # [tiles × TILE, plan.row_length]
    gradient: T  # [tiles × TILE, gradient_pitch(plan)], which the kernel writes
    shared: T
    shard: T  # The last layer adds its own gradient there, which nothing reads.
    scratch: T
    tiles: T


def gradient_pitch(plan: KernelPlan) -> int:
    return round_up(plan.layers[0].stage.block.inputs, LANES)


def _write(plan: KernelPlan, arguments: GradientArguments[Value]) -> None:
    shared = arguments.shared
    code = shared.code
    first, *inner, _ = plan.layers
    for tile in code.range(arguments.tiles):
        samples = Matrix(Matrix(arguments.rows, plan.row_length).at(tile * TILE).address(), plan.row_length)
        every_error_counts = code.constant(FLOAT, 0, 1)
        activations = forward_tile(code, plan, samples, shared, arguments.shard, arguments.scratch, every_error_counts)

        for i, layer in reversed(list(enumerate(inner, start=1))):
            replace_inputs_by_delta(layer, activations[i], layer.state(shared), activations[i + 1])

        block = first.stage.block
        transposed_weights = first.layout.transposed_weights.within(first.state(shared))
        gradient = Matrix(arguments.gradient, gradient_pitch(plan)).at(tile * TILE)
        product(activations[1], transposed_weights, ProductShape(TILE, block.outputs, block.inputs), gradient)


def _source(plan: KernelPlan) -> str:
    code = Code()
    types = [INT if name == "tiles" else POINTER for name in GradientArguments._fields]
    code.define("input_gradient", types, lambda *values: _write(plan, GradientArguments(*values)))
    return code.source()


def gradient_kernel_for(plan: KernelPlan) -> NativeLibrary:
    """Return the compiled kernel, whose one function is `input_gradient`."""
    return NativeLibrary(identity=f"input gradient {source_digest()} {plan}", write=partial(_source, plan))
