"""Training a head in NumPy. An export must work from a model file alone, without PyTorch."""

from collections.abc import Callable, Sequence

import numpy as np

from pipeline.model.graph import Graph
from pipeline.model.head import Head

BATCH = 512
LEARNING_RATE = 0.02
WARMUP_STEPS = 20
MEAN_DECAY = 0.9
SQUARE_DECAY = 0.97
REFRESH_INTERVAL = 10  # steps between the updates of SOAP's bases

# It takes a head's outputs [channels, N] for some rows, and those rows. It returns the loss's gradient by the outputs.
LossGradient = Callable[[np.ndarray, slice], np.ndarray]


class _Soap:
    """SOAP for one matrix: Adam, in the eigenvectors of its gradient's two covariances (Vyas et al. 2024)."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.covariances = [np.zeros((size, size)) for size in shape]
        self.bases = [np.eye(size) for size in shape]
        self.mean = np.zeros(shape)
        self.variance = np.zeros(shape)  # in the bases

    def _refresh(self) -> None:
        bases = [np.linalg.eigh(covariance).eigenvectors for covariance in self.covariances]
        left, right = (np.square(old.T @ new) for old, new in zip(self.bases, bases, strict=True))
        self.variance = left.T @ self.variance @ right
        self.bases = bases

    def direction(self, gradient: np.ndarray, step: int) -> np.ndarray:
        for covariance, product in zip(self.covariances, (gradient @ gradient.T, gradient.T @ gradient), strict=True):
            covariance += (1 - SQUARE_DECAY) * (product - covariance)
        if step % REFRESH_INTERVAL == 0:
            self._refresh()
        left, right = self.bases
        self.mean += (1 - MEAN_DECAY) * (gradient - self.mean)
        self.variance += (1 - SQUARE_DECAY) * (np.square(left.T @ gradient @ right) - self.variance)
        return left @ (left.T @ self.mean @ right / (np.sqrt(self.variance) + 1e-10)) @ right.T


def _gradients(matrices: Sequence[np.ndarray], inputs: np.ndarray, loss: LossGradient, rows: slice) -> list[np.ndarray]:
    """Return the gradient by each matrix [inputs + 1, outputs] of a ReLU network, by backpropagation."""
    values = [inputs[:, rows]]
    for matrix in matrices[:-1]:
        values.append(np.maximum(matrix[:-1].T @ values[-1] + matrix[-1, :, None], 0))
    by_outputs = loss(matrices[-1][:-1].T @ values[-1] + matrices[-1][-1, :, None], rows)

    gradients = []
    for matrix, value in zip(reversed(matrices), reversed(values), strict=True):
        gradients.append(np.vstack([value @ by_outputs.T, by_outputs.sum(axis=1)]) / BATCH)
        by_outputs = (matrix[:-1] @ by_outputs) * (value > 0)
    return gradients[::-1]


def train_head(
    inputs: np.ndarray,
    widths: Sequence[int],
    start: np.ndarray,
    is_constant: np.ndarray,
    steps: int,
    loss: LossGradient,
) -> Head:
    """Train an MLP with these hidden layers on inputs [channels, N].

    At first it gives the outputs `start` everywhere. Of those that `is_constant` marks, only the bias is trained.
    """
    graph = Graph.mlp([len(inputs), *widths, len(start)])
    weights = np.zeros(graph.size, np.float32)
    matrices = [block.of(weights) for block in graph.blocks]
    rng = np.random.default_rng(0)
    for matrix in matrices[:-1]:
        matrix[:] = rng.normal(0, (2 / len(matrix)) ** 0.5, matrix.shape)
    matrices[-1][-1] = start

    optimizers = [_Soap(matrix.shape) for matrix in matrices]
    for step in range(steps):
        rate = LEARNING_RATE * min((step + 1) / WARMUP_STEPS, 1 - step / steps)
        first = step * BATCH % inputs.shape[1]
        gradients = _gradients(matrices, inputs, loss, slice(first, first + BATCH))
        gradients[-1][:-1, is_constant] = 0
        for matrix, optimizer, gradient in zip(matrices, optimizers, gradients, strict=True):
            matrix -= rate * optimizer.direction(gradient, step)
        matrices[-1][:-1, is_constant] = 0  # SOAP's rotations mix the columns
    return Head(graph.sizes, tuple(weights.tolist()))
