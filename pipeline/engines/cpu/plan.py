"""Where everything lies in the kernel's flat buffers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.engines.cpu.intrinsics import STRIP
from pipeline.engines.cpu.matmul import BLOCK_COLUMNS, BLOCK_ROWS
from pipeline.model.graph import Block, Stage

ACTIVATIONS = (None, "relu", "smelu")
LINEAR, RECTIFIED, SMOOTH = range(len(ACTIVATIONS))
ROW_PADDING = 16  # rows a power of two apart would map a column's cache lines to a few sets

LAYER = np.dtype(
    [
        ("rows", np.int64),  # inputs + 1
        ("columns", np.int64),  # outputs
        ("weights", np.int64),  # its start in the weights, and in Adam's moments
        ("squares", np.int64),  # in SOAP's bases and covariances
        ("activations", np.int64),  # of its inputs, in a thread's tile
        ("gradient", np.int64),  # in a shard's gradient, where it is padded to whole blocks
        ("gradient_rows", np.int64),
        ("gradient_columns", np.int64),
        ("activation", np.int64),  # of its outputs
    ]
)


class Recipe(NamedTuple):
    tile: int  # samples that go through all layers together
    loss: int
    exp_output: bool
    soap: bool
    beta1: float
    beta2: float
    refresh_interval: int


class Shared(NamedTuple):
    """What all threads work on. The first five are the memory of the training state's own tensors."""

    weights: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    basis: np.ndarray
    covariance: np.ndarray
    gradients: np.ndarray  # of all shards, one after another
    shard_losses: np.ndarray


class Scratch(NamedTuple):
    """One thread's own memory."""

    activations: np.ndarray  # [rows, tile + ROW_PADDING], flat: each layer's inputs and a row of ones, then the outputs
    deltas: np.ndarray  # two such tiles, as tall as the widest layer
    labels: np.ndarray  # the target's three rows, the scale's, and one for the errors
    sheets: np.ndarray  # SHEETS square matrices for the optimizer
    precise: np.ndarray  # two more in float64
    side: int  # of those squares


SHEETS = 4


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(count: int) -> np.ndarray:
    """float32, starting on a cache line."""
    spare = np.zeros(count + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:count]


def tile_size(width: int) -> int:
    """Longer tiles spend less on each loop's ends, as long as their activations stay in the second-level cache."""
    return 256 if width <= 64 else 128


def plan_layers(stages: Sequence[Stage], tile: int) -> np.ndarray:
    """One LAYER record for each layer, and a last one whose starts are the totals."""
    records, squares, activations, gradient = [], 0, 0, 0
    for block, activation in (*stages, Stage(Block(stages[-1].block.stop, -1, 0), None)):
        rows, columns = block.shape
        padded = round_up(rows, BLOCK_ROWS), round_up(columns, BLOCK_COLUMNS)
        kind = ACTIVATIONS.index(activation)
        records.append((rows, columns, block.start, squares, activations, gradient, *padded, kind))
        squares += rows * rows + columns * columns
        activations += padded[0] * (tile + ROW_PADDING)
        gradient += round_up(padded[0] * padded[1], 16)
    return np.array(records, LAYER)


def count_shards(batch_size: int, tile: int) -> int:
    """The parts of a batch that threads share out. It does not depend on the threads, so neither do the results."""
    tiles = -(-batch_size // tile)
    return min(tiles, max(8, min(tiles // 4, 64)))


def allocate_scratch(layers: np.ndarray, tile: int) -> Scratch:
    stride = tile + ROW_PADDING
    side = round_up(int(max(layers["rows"].max(), layers["gradient_columns"].max())), STRIP)
    activations = aligned_zeros(layers[-1]["activations"] + BLOCK_COLUMNS * stride)
    for layer in layers[:-1]:  # the bias is the weight of a constant input
        activations[layer["activations"] + (layer["rows"] - 1) * stride :][:stride] = 1
    deltas, labels = aligned_zeros(2 * side * stride), aligned_zeros(5 * stride)
    return Scratch(activations, deltas, labels, aligned_zeros(SHEETS * side * side), np.zeros(2 * side * side), side)
