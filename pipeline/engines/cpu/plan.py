"""Where everything lies in the kernel's memory. There, every row is padded with zeros to whole vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.engines.cpu.intrinsics import LANES
from pipeline.engines.cpu.ir import FLOAT, Matrix, Value
from pipeline.model.graph import Stage

TILE = 64  # samples that go through all layers together, in the first-level cache


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(count: int) -> np.ndarray:
    """float32, starting on a cache line."""
    spare = np.zeros(count + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:count]


def count_shards(batch_size: int) -> int:
    """The parts of a batch that threads share out. It does not depend on the threads, so neither do the results."""
    tiles = -(-batch_size // TILE)
    return min(-(-tiles // 2), max(4, min(tiles // 8, 64)))


class Place(NamedTuple):
    start: int
    pitch: int
    element: str = FLOAT

    def within(self, memory: Value) -> Matrix:
        return Matrix(Matrix(memory, offset=self.start).address(), self.pitch, 1, self.element)


class Arena:
    def __init__(self) -> None:
        self.size = 0  # in floats

    def take(self, rows: int, columns: int, element: str = FLOAT) -> Place:
        place = Place(self.size, round_up(columns, LANES), element)
        self.size += round_up(round_up(rows, 4) * place.pitch * (1 if element == FLOAT else 2), 16)
        return place


class Side:
    """SOAP's state for the rows or the columns of a layer."""

    def __init__(self, arena: Arena, size: int) -> None:
        self.size = size
        self.basis, self.transposed_basis, self.covariance = (arena.take(size, size) for _ in range(3))


class Sheet:
    """A layer's state, from a start of its own. The last layer is kept transposed, as its rows would be too short."""

    def __init__(self, rows: int, columns: int, is_last: bool, is_soap: bool) -> None:
        arena, self.is_last = Arena(), is_last
        self.rows, self.columns = (columns, rows) if is_last else (rows, columns)
        self.weights, self.mean, self.variance = (arena.take(self.rows, self.columns) for _ in range(3))
        self.transposed_weights = arena.take(self.columns, self.rows)  # for the backward pass
        self.sides = [Side(arena, size) for size in (self.rows, self.columns) if is_soap]
        self.size, self.name = arena.size, f"{rows}x{columns}{' last' * is_last}"


class Layer(NamedTuple):
    stage: Stage
    sheet: Sheet
    start: int  # of its sheet, in the memory that threads share
    gradient: Place  # in a shard's
    outputs: Place  # in a thread's; the backward pass replaces them by their derivatives


@dataclass
class Plan:
    stages: Sequence[Stage]
    row: int
    loss: str
    exp_output: bool
    is_soap: bool

    def __post_init__(self) -> None:
        shard, own, self.shared_size, self.layers = Arena(), Arena(), 0, []
        for stage in self.stages:
            sheet = Sheet(*stage.block.shape, stage is self.stages[-1], self.is_soap)
            outputs = own.take(stage.block.outputs, TILE) if sheet.is_last else own.take(TILE, stage.block.outputs)
            self.layers.append(Layer(stage, sheet, self.shared_size, shard.take(sheet.rows, sheet.columns), outputs))
            self.shared_size += sheet.size
        self.error, self.ragged = shard.take(1, 1), own.take(TILE, self.row)._replace(pitch=self.row)
        side = max(max(stage.block.shape) for stage in self.stages)
        self.squares = [own.take(side, side) for _ in range(4 if self.is_soap else 1)]
        self.precise = [own.take(side, side, "double") for _ in range(3 if self.is_soap else 0)]
        self.shard_size, self.own_size = shard.size, own.size
