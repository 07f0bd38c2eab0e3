"""Adam and SOAP as plain functions of flat tensors, which run eagerly, compile, and sit in a CUDA graph alike."""

import torch
from torch import Tensor

from pipeline.backends.pytorch import Shapes, flattened, layer_shapes, matrices
from pipeline.config import OptimizerConfig
from pipeline.engines.schedule import step_sizes as step_sizes
from pipeline.errors import PipelineError

EPSILON = 1e-10
# Keeps directions that no gradient has reached where they are when SOAP's basis is refreshed.
RIDGE = 1e-6

MAX_SOAP_SIDE = 2048

Moments = dict[str, Tensor]


def basis_shapes(shapes: Shapes) -> list[tuple[int, int]]:
    """SOAP keeps a square matrix for the rows of each layer, and one for its columns."""
    return [(n, n) for shape in layer_shapes(shapes) for n in shape]


def initial_moments(optimizer: OptimizerConfig, weights: Tensor, shapes: Shapes) -> Moments:
    moments = {"mean": torch.zeros_like(weights), "variance": torch.zeros_like(weights)}
    if optimizer.name == "soap":
        if (side := max(map(max, shapes))) > MAX_SOAP_SIDE:
            raise PipelineError(
                f"The network has a parameter with a side of {side:,}, and SOAP, which keeps its square, takes up to "
                f"{MAX_SOAP_SIDE:,}. Use optimizer=adam."
            )
        basis = torch.cat([torch.eye(n).view(-1) for n, _ in basis_shapes(shapes)]).to(weights)
        moments |= {"basis": basis, "covariance": torch.zeros_like(basis)}
    return moments


def _adam_direction(optimizer: OptimizerConfig, moments: Moments, gradient: Tensor) -> Tensor:
    mean = moments["mean"].lerp_(gradient, 1 - optimizer.beta1)
    variance = moments["variance"].lerp_(gradient.square(), 1 - optimizer.beta2)
    return mean / (variance.sqrt() + EPSILON)


def direction(optimizer: OptimizerConfig, shapes: Shapes, moments: Moments, gradient: Tensor) -> Tensor:
    """Fold the gradient into the moments, and return the direction that the weights move against."""
    if optimizer.name == "adam":
        return _adam_direction(optimizer, moments, gradient)

    # SOAP is Adam in the eigenbases of each layer's row and column covariances.
    gradients = matrices(gradient, shapes)
    bases = matrices(moments["basis"], basis_shapes(shapes))
    moments["covariance"].lerp_(flattened([c for g in gradients for c in (g @ g.T, g.T @ g)]), 1 - optimizer.beta2)
    rotated = flattened([bases[2 * i].T @ g @ bases[2 * i + 1] for i, g in enumerate(gradients)])
    steps = matrices(_adam_direction(optimizer, moments, rotated), shapes)
    return flattened([bases[2 * i] @ step @ bases[2 * i + 1].T for i, step in enumerate(steps)])


def refresh_basis(shapes: Shapes, moments: Moments) -> None:
    """Move SOAP's bases one orthogonal iteration towards the eigenvectors, and carry Adam's moments along."""
    turns, shapes, squares = [], layer_shapes(shapes), basis_shapes(shapes)
    for basis, covariance in zip(*(matrices(moments[name], squares) for name in ("basis", "covariance")), strict=True):
        old = basis.double()
        unit_covariance = covariance.double() / (covariance.trace().double() + 1e-30)
        new = torch.linalg.qr(unit_covariance @ old + RIDGE * old).Q.to(basis)
        turns.append(basis.T @ new)
        basis.copy_(new)

    means, variances = (matrices(moments[name], shapes) for name in ("mean", "variance"))
    for mean, variance, left, right in zip(means, variances, turns[::2], turns[1::2], strict=True):
        mean.copy_(left.T @ mean @ right)
        variance.copy_(left.square().T @ variance @ right.square())
