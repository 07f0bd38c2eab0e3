"""A graph in NumPy: for scoring on the host, and for Mitsuba's scalar variants."""

from collections.abc import Callable, Sequence

import numpy as np

from pipeline.model.graph import Block, Graph
from pipeline.model.latents import Fetch, Latents, no_texture
from pipeline.model.model_file import Model
from pipeline.model.ops import NUMPY, Array

# On one number, Python's own branch is twenty times as fast as np.where.
SCALAR = NUMPY._replace(select=lambda mask, a, b: np.float64(a if mask else b), relu=lambda x: x * (x > 0))


class _Backend:
    """A value is an array [channels, N]."""

    ops = NUMPY

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights

    def linear(self, index: int, block: Block, x: np.ndarray | None) -> np.ndarray:
        matrix = block.of(self.weights)
        return matrix[-1, :, None] if x is None else matrix[:-1].T @ x + matrix[-1, :, None]

    def take(self, values: Sequence[np.ndarray], channels: Sequence[int]) -> np.ndarray:
        count = max(value.shape[1] for value in values)
        return np.vstack([np.broadcast_to(value, (len(value), count)) for value in values])[list(channels)]

    def sum(self, x: np.ndarray, group: int) -> np.ndarray:
        return x.reshape(-1, group, x.shape[1]).sum(axis=1)

    def number(self, number: float) -> np.ndarray:
        return np.full((1, 1), number, np.float32)

    def whole(self, numbers: Sequence[int]) -> np.ndarray:
        return np.array(numbers, np.int64)[:, None]

    def truncate(self, x: np.ndarray) -> np.ndarray:
        return x.astype(np.int64)

    def to_float(self, x: np.ndarray) -> np.ndarray:
        return x.astype(np.float32)

    def look_up(self, index: int, block: Block, rows: np.ndarray) -> np.ndarray:
        found = block.of(self.weights)[:-1].take(rows, axis=0, mode="clip")
        return found.swapaxes(1, 2).reshape(-1, rows.shape[1])

    def map(self, function: Callable[..., Array], values: Sequence[np.ndarray]) -> np.ndarray:
        return function(*values)


def run(graph: Graph, weights: np.ndarray, inputs: Sequence[Array]) -> list[Array]:
    """Evaluate a graph on inputs that are numbers, or arrays [N]."""
    stacked = np.array(inputs if np.ndim(inputs[0]) == 0 else np.broadcast_arrays(*inputs), np.float32)
    outputs = graph.evaluate(_Backend(weights), stacked.reshape(len(inputs), -1))
    return list(outputs.reshape(-1, *stacked.shape[1:]))


def predict(model: Model, inputs: Sequence[Array], scale: Array, gains: Sequence[Array]) -> np.ndarray:
    """Return f·cos [3, N] from a scatterer's `arguments` and `gains`, each [N]."""
    outputs = run(model.graph, model.fixed_weights, inputs)
    return np.array(model.encoding.decode(NUMPY, outputs, scale, gains))


def fetching(latents: Latents) -> Fetch:
    """Return the function by which `latents.at` reads its texels."""
    texture = latents.texture
    if texture is None:
        return no_texture

    def fetch(level: Array, x: Array, y: Array) -> list[Array]:
        level, x, y = (np.asarray(value).astype(int) for value in (level, x, y))
        width = np.maximum(texture.grid.width >> level, 1)
        index = np.array(texture.grid.starts)[level] + y * width + x
        return list(np.moveaxis(texture.texels[index], -1, 0).astype(np.float32))

    return fetch


def latents_at(latents: Latents, points: np.ndarray, wi: np.ndarray) -> list[Array]:
    """Return each latent [N] at points [N, P] that are seen from wi [N, 3]."""
    return latents.seen(NUMPY, list(points.T.astype(np.float32)), list(wi.T.astype(np.float32)), fetching(latents))
