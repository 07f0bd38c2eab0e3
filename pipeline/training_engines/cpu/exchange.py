"""The kernel's functions `load` and `store`, which copy the training state into its memory and back.

The training state keeps its matrices end to end in flat tensors, while the kernel pads each row to whole vectors and
keeps the last layer transposed. The state is loaded before each run of steps, and stored after it.
"""

from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

from pipeline.training_engines.cpu.ir import Matrix, Value
from pipeline.training_engines.cpu.matmul import copy
from pipeline.training_engines.cpu.optimizers import update_transposed_weights
from pipeline.training_engines.cpu.plan import KernelPlan

T = TypeVar("T")  # an `int` in Python's call, and a `Value` inside the kernel


class StateAddresses(NamedTuple, Generic[T]):
    """The arguments of `load` and `store`: the kernel's shared memory, and the tensors of `State.tensors`."""

    shared: T
    weights: T
    mean: T
    variance: T
    basis: T  # With Adam, this and the next are never read.
    covariance: T


class _Counterparts(NamedTuple):
    """One matrix [rows, columns] of the state, in both of its homes."""

    padded: Matrix
    flat: Matrix
    rows: int
    columns: int


def _counterparts(plan: KernelPlan, addresses: StateAddresses[Value]) -> Iterator[_Counterparts]:
    """List every matrix of the training state."""
    soap_offset = 0  # in the tensors `basis` and `covariance`
    for layer in plan.layers:
        block = layer.stage.block
        layout = layer.layout
        state = layer.state(addresses.shared)

        for place, tensor in (
            (layout.weights, addresses.weights),
            (layout.mean, addresses.mean),
            (layout.variance, addresses.variance),
        ):
            padded = place.within(state).T if layout.is_last else place.within(state)
            flat = Matrix(tensor, pitch=block.outputs, offset=block.start)
            yield _Counterparts(padded, flat, *block.shape)

        # Transposing the last layer has swapped its two sides.
        sides = layout.sides[::-1] if layout.is_last else layout.sides
        for side in sides:
            for place, tensor in ((side.basis, addresses.basis), (side.covariance, addresses.covariance)):
                flat = Matrix(tensor, pitch=side.size, offset=soap_offset)
                yield _Counterparts(place.within(state), flat, side.size, side.size)
            soap_offset += side.size**2


def load(plan: KernelPlan, addresses: StateAddresses[Value]) -> None:
    """Copy the training state into the shared memory, and make the transposed copies that only the kernel keeps."""
    for matrix in _counterparts(plan, addresses):
        copy(matrix.padded, matrix.flat, matrix.rows, matrix.columns)

    for layer in plan.layers:
        state = layer.state(addresses.shared)
        update_transposed_weights(layer.layout, state)
        for side in layer.layout.sides:
            copy(side.transposed_basis.within(state).T, side.basis.within(state), side.size, side.size)


def store(plan: KernelPlan, addresses: StateAddresses[Value]) -> None:
    """Copy the training state out of the shared memory."""
    for matrix in _counterparts(plan, addresses):
        copy(matrix.flat, matrix.padded, matrix.rows, matrix.columns)
