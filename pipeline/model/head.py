"""A tiny MLP beside the network. Where a material varies, one gives its sampling lobes and one its delta lobes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.model import fields
from pipeline.model.graph import Graph
from pipeline.model.ops import Array, Ops

Run = Callable[[Graph, np.ndarray, Sequence[Array]], list[Array]]  # a backend's: a graph, its weights, its inputs
RowError = Callable[[Ops, Sequence[Array], Sequence[Array]], Array]


@dataclass(frozen=True)
class Head:
    sizes: tuple[int, ...]
    weights: tuple[float, ...]  # as in Graph.mlp(sizes)

    def __call__(self, run: Run, inputs: Sequence[Array]) -> list[Array]:
        return run(Graph.mlp(self.sizes), np.array(self.weights, np.float32), inputs)


@dataclass(frozen=True)
class HeadTask:
    """What a new head is to learn. Each input and each target is an array [N], and N is a whole number of batches.

    Attributes:
        error: `error(ops, outputs, targets)` gives a row's part of the loss.
        widths: Those of the hidden layers, which are all the same.
        start: The outputs before training, for all inputs.
        constant: The outputs that must stay the same for all inputs.
    """

    inputs: Sequence[Array]
    targets: Sequence[Array]
    error: RowError
    widths: tuple[int, ...]
    start: Sequence[float]
    steps: int
    batch_size: int = 1024
    constant: tuple[int, ...] = ()


def parse_head(entry: Mapping[str, Any] | None, inputs: int, outputs: int) -> Head | None:
    if entry is None:
        return None
    sizes = tuple(fields.whole("head's size", size, low=1) for size in entry["sizes"])
    head = Head(sizes, fields.numbers("head's weights", entry["weights"]))
    fits = (head.sizes[0], head.sizes[-1]) == (inputs, outputs) and Graph.mlp(head.sizes).size == len(head.weights)
    if not fits:
        raise ValueError("its lobes do not fit its latents")
    return head
