"""A tiny MLP beside the network. Where a material varies, one gives its sampling lobes and one its delta lobes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.model import fields
from pipeline.model.graph import Graph
from pipeline.model.ops import Array

Run = Callable[[Graph, np.ndarray, Sequence[Array]], list[Array]]  # a backend's: a graph, its weights, its inputs


@dataclass(frozen=True)
class Head:
    sizes: tuple[int, ...]
    weights: tuple[float, ...]  # as in Graph.mlp(sizes)

    def __call__(self, run: Run, inputs: Sequence[Array]) -> list[Array]:
        return run(Graph.mlp(self.sizes), np.array(self.weights, np.float32), inputs)


def parse_head(entry: Mapping[str, Any] | None, inputs: int, outputs: int) -> Head | None:
    if entry is None:
        return None
    sizes = tuple(fields.whole("head's size", size, low=1) for size in entry["sizes"])
    head = Head(sizes, fields.numbers("head's weights", entry["weights"]))
    fits = (head.sizes[0], head.sizes[-1]) == (inputs, outputs) and Graph.mlp(head.sizes).size == len(head.weights)
    if not fits:
        raise ValueError("its lobes do not fit its latents")
    return head
