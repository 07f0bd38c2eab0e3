"""Where everything lies in the kernel's memory.

A batch is cut into *tiles* of 64 samples, which go through all layers together while they are in the first-level
cache. Neighbouring tiles form a *shard*, the part of a batch that one thread takes at a time. There are three kinds of
memory, each a flat array of floats:

| memory  | how many            | what it holds                                                    |
|---------|---------------------|------------------------------------------------------------------|
| shared  | one                 | each layer's *state*: its weights, and the optimizer's moments   |
| shard   | one for each shard  | the shard's part of the gradient and of the loss                 |
| scratch | one for each thread | a tile's activations, and the optimizer's temporary matrices     |

Every row is padded with zeros to whole vectors, so that no loop needs a remainder.

The number of shards depends only on the batch size, and their gradients are always added in the same order. So any
number of threads gives the same bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.model.graph import Stage
from pipeline.training_engines.cpu.host import LANES
from pipeline.training_engines.cpu.ir import DOUBLE, FLOAT, Matrix, Value
from pipeline.training_engines.formula import Recorded

TILE = 64  # samples
CACHE_LINE = 16  # floats
TRANSPOSE_BLOCK = 4  # `matmul.transpose` moves square blocks of this side, so rows are allotted in such groups.

# Each shard costs a gradient to clear and to sum, so a shard should have many tiles, but each thread needs a shard.
MIN_TILES_PER_SHARD = 2
USUAL_TILES_PER_SHARD = 8
MIN_SHARDS = 4
MAX_SHARDS = 64


def ceil_div(count: int, size: int) -> int:
    """Return how many groups of `size` it takes to hold `count` things."""
    return (count + size - 1) // size


def round_up(count: int, multiple: int) -> int:
    """Return the first multiple of `multiple` that is at least `count`."""
    return ceil_div(count, multiple) * multiple


def aligned_zeros(count: int) -> NDArray[np.float32]:
    """Return zeros [count] that start on a cache line."""
    padded = np.zeros(count + CACHE_LINE, np.float32)
    address_in_floats = padded.ctypes.data // padded.itemsize
    skipped = -address_in_floats % CACHE_LINE
    return padded[skipped : skipped + count]


def count_shards(batch_size: int) -> int:
    """Return how many shards a batch is cut into. The number of threads has no say, so it cannot change a result."""
    tiles = ceil_div(batch_size, TILE)
    wanted = max(MIN_SHARDS, min(tiles // USUAL_TILES_PER_SHARD, MAX_SHARDS))
    return min(wanted, ceil_div(tiles, MIN_TILES_PER_SHARD))


class Place(NamedTuple):
    """Where a matrix lies in a piece of memory whose address is not known yet."""

    start: int  # in floats, whatever the element
    pitch: int  # in elements, from one row to the next
    element: str = FLOAT

    def within(self, memory: Value) -> Matrix:
        """Return the matrix, given the address of that memory."""
        address = Matrix(memory, offset=self.start).address()
        return Matrix(address, pitch=self.pitch, element=self.element)


class Arena:
    """Lays out matrices one after another in a piece of memory, and counts how large that must be."""

    def __init__(self) -> None:
        self.size = 0  # in floats

    def take(self, rows: int, columns: int, element: str = FLOAT) -> Place:
        """Reserve room for a matrix [rows, columns] and its padding, starting on a cache line."""
        place = Place(start=self.size, pitch=round_up(columns, LANES), element=element)
        elements = round_up(rows, TRANSPOSE_BLOCK) * place.pitch
        floats = elements if element == FLOAT else 2 * elements
        self.size += round_up(floats, CACHE_LINE)
        return place


class SoapSide:
    """The places of SOAP's matrices [size, size] for one side of a layer: its rows, or its columns."""

    def __init__(self, arena: Arena, size: int) -> None:
        self.size = size
        self.basis = arena.take(size, size)
        self.transposed_basis = arena.take(size, size)
        self.covariance = arena.take(size, size)


class StateLayout:
    """The places of a layer's weights and moments, counted from the start of that layer's state.

    A layer is a matrix [inputs + 1, outputs] whose last row is the bias. The last layer is kept transposed, since rows
    of three outputs would leave most of a vector empty.

    Attributes:
        rows, columns: The shape as it is kept, so they are swapped for the last layer.
        sides: SOAP's matrices for the rows and for the columns. With Adam, there are none.
        name: Layers with the same name have the same layout, and share their functions in the kernel.
    """

    def __init__(self, rows: int, columns: int, is_last: bool, is_soap: bool) -> None:
        self.is_last = is_last
        self.name = f"{rows}x{columns} last" if is_last else f"{rows}x{columns}"
        self.rows = columns if is_last else rows
        self.columns = rows if is_last else columns

        arena = Arena()
        self.weights = arena.take(self.rows, self.columns)
        self.mean = arena.take(self.rows, self.columns)
        self.variance = arena.take(self.rows, self.columns)
        self.transposed_weights = arena.take(self.columns, self.rows)  # for the backward pass
        self.sides = [SoapSide(arena, self.rows), SoapSide(arena, self.columns)] if is_soap else []
        self.size = arena.size


class PlannedLayer(NamedTuple):
    """A layer of the network, and its places in all three kinds of memory."""

    stage: Stage
    layout: StateLayout
    start: int  # of its state, in the shared memory
    gradient: Place  # in a shard's memory, with the shape of the weights
    outputs: Place  # in the scratch memory. The backward pass overwrites them with their deltas.

    def state(self, shared: Value) -> Value:
        """Return the address of this layer's state, given that of the shared memory."""
        return Matrix(shared, offset=self.start).address()


@dataclass
class KernelPlan:
    """All that a kernel is specialised for, and the layout of memory that follows from it.

    Attributes:
        stages: The layers of the MLP.
        row_length: The floats in a sample's row, whose columns model/layout.py names.
        loss: A key of `training_engines.losses.ERRORS`, or one that is recorded.
        exp_output: Whether the output activation is the exponential one, and not the linear one.
        is_soap: Whether the optimizer is SOAP, and not Adam.
        gradient_length: The floats in a row of gradients by the inputs, or 0 if the kernel gives none.
    """

    stages: Sequence[Stage]
    row_length: int
    loss: str | Recorded
    exp_output: bool
    is_soap: bool
    gradient_length: int = 0

    def __post_init__(self) -> None:
        shard = Arena()
        scratch = Arena()
        self.shared_size = 0
        self.layers: list[PlannedLayer] = []
        for stage in self.stages:
            rows, columns = stage.block.shape
            is_last = stage is self.stages[-1]
            layout = StateLayout(rows, columns, is_last, self.is_soap)
            gradient = shard.take(layout.rows, layout.columns)
            outputs = scratch.take(columns, TILE) if is_last else scratch.take(TILE, columns)
            self.layers.append(PlannedLayer(stage, layout, self.shared_size, gradient, outputs))
            self.shared_size += layout.size

        self.shard_loss = shard.take(1, 1)
        # A batch's last tile may be short. It is then copied here, with the pitch that it has in the batch.
        self.padded_tile = scratch.take(TILE, self.row_length)._replace(pitch=self.row_length)
        self.padded_gradient = scratch.take(TILE, self.gradient_length)  # Its gradient by the inputs goes here first.

        # The optimizer's temporary matrices are square, and large enough for any layer.
        side = max(max(stage.block.shape) for stage in self.stages)
        self.temporaries = [scratch.take(side, side) for _ in range(4 if self.is_soap else 1)]
        self.double_temporaries = [scratch.take(side, side, DOUBLE) for _ in range(3 if self.is_soap else 0)]

        # A formula's layer reads a tile's last activations, and then its rows, with a sample in each lane.
        longest_row = max(side, self.row_length) if isinstance(self.loss, Recorded) else 0
        self.transposed_tile = scratch.take(longest_row, TILE)

        self.shard_size = shard.size
        self.scratch_size = scratch.size
