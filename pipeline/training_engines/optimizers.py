"""Adam and SOAP, as plain functions of flat tensors, which run eagerly, compile, and sit in a CUDA graph alike.

**Adam** keeps running averages of each weight's gradient and of its square, which we call the mean and the variance.
It moves each weight against mean / sqrt(variance), so it treats the weights as independent. In a layer they are not.

**SOAP** (Vyas et al. 2024) runs Adam in rotated coordinates, in which they are more nearly so. For a layer whose
gradient is the matrix G, it also keeps running averages of G Gᵀ and of Gᵀ G. These are the *covariances* of the rows
and of the columns, and their eigenvectors are the columns of the left and the right *basis*, L and R. A step moves the
layer against

    L · adam(Lᵀ G R) · Rᵀ.

Eigenvectors are costly and change slowly, so `refresh_basis` improves them only every few steps.

Adam's bias correction is not here: schedule.py makes it part of the learning rate.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pipeline.config import OptimizerConfig
from pipeline.errors import PipelineError
from pipeline.frameworks.pytorch import Shapes, flattened, matrices

EPSILON = 1e-10  # It is added to Adam's denominator.
RIDGE = 1e-6  # In a refresh, it keeps the directions that no gradient has reached where they are.
MIN_TRACE = 1e-30  # It is added to a covariance's trace, which is zero for a layer without any gradient.
MAX_SOAP_SIDE = 2048

# The optimizer's state, as flat tensors. "mean" and "variance" are laid out like the weights, and with SOAP they are in
# its rotated coordinates. SOAP adds "basis" and "covariance", which hold matrices of `basis_shapes`.
Moments = dict[str, Tensor]


class _Sides(NamedTuple):
    """A matrix for each side of a layer [rows, columns]."""

    left: Tensor  # [rows, rows]
    right: Tensor  # [columns, columns]


def basis_shapes(shapes: Shapes) -> list[tuple[int, int]]:
    """Return the shapes of SOAP's square matrices: for each layer, one for its rows and then one for its columns."""
    return [(side, side) for shape in shapes for side in shape]


def _by_layer(squares: Sequence[Tensor]) -> list[_Sides]:
    return [_Sides(left, right) for left, right in zip(squares[::2], squares[1::2], strict=True)]


def initial_moments(optimizer: OptimizerConfig, weights: Tensor, shapes: Shapes) -> Moments:
    """Return the state before the first step, for flat `weights` [parameters] that hold matrices of these shapes."""
    moments = {"mean": torch.zeros_like(weights), "variance": torch.zeros_like(weights)}
    if optimizer.name != "soap":
        return moments

    longest_side = max(max(shape) for shape in shapes)
    if longest_side > MAX_SOAP_SIDE:
        raise PipelineError(
            f"The network has a parameter with a side of {longest_side:,}, and SOAP, which keeps its square, takes up "
            f"to {MAX_SOAP_SIDE:,}. Use optimizer=adam."
        )
    identities = [torch.eye(side) for side, _ in basis_shapes(shapes)]
    moments["basis"] = flattened(identities).to(weights)
    moments["covariance"] = torch.zeros_like(moments["basis"])
    return moments


def _adam_direction(optimizer: OptimizerConfig, moments: Moments, gradient: Tensor) -> Tensor:
    mean = moments["mean"].lerp_(gradient, 1 - optimizer.beta1)
    variance = moments["variance"].lerp_(gradient.square(), 1 - optimizer.beta2)
    return mean / (variance.sqrt() + EPSILON)


def _soap_direction(optimizer: OptimizerConfig, shapes: Shapes, moments: Moments, gradient: Tensor) -> Tensor:
    gradients = matrices(gradient, shapes)
    bases = _by_layer(matrices(moments["basis"], basis_shapes(shapes)))

    # Fold each layer's gradient into the covariances of its rows and of its columns.
    products = []
    for g in gradients:
        products += [g @ g.T, g.T @ g]
    moments["covariance"].lerp_(flattened(products), 1 - optimizer.beta2)

    # Rotate the gradients into the eigenbases, and let Adam turn them into directions there.
    rotated = [basis.left.T @ g @ basis.right for basis, g in zip(bases, gradients, strict=True)]
    directions = matrices(_adam_direction(optimizer, moments, flattened(rotated)), shapes)

    # Rotate those directions back.
    return flattened([basis.left @ d @ basis.right.T for basis, d in zip(bases, directions, strict=True)])


def direction(optimizer: OptimizerConfig, shapes: Shapes, moments: Moments, gradient: Tensor) -> Tensor:
    """Fold a gradient [parameters] into the moments, and return the direction [parameters] to move against."""
    if optimizer.name == "adam":
        return _adam_direction(optimizer, moments, gradient)
    return _soap_direction(optimizer, shapes, moments, gradient)


def _iterate_basis(basis: Tensor, covariance: Tensor) -> Tensor:
    """Move a basis [n, n] one orthogonal iteration on, in place, and return the rotation (old basis)ᵀ @ (new basis).

    Multiplying by the covariance pulls each column towards the leading eigenvectors, and QR makes the columns
    orthonormal again. This is done in float64, since the eigenvalues span many orders of magnitude.
    """
    old = basis.double()
    unit_covariance = covariance.double() / (covariance.trace().double() + MIN_TRACE)
    new = torch.linalg.qr(unit_covariance @ old + RIDGE * old).Q.to(basis)
    rotation = basis.T @ new
    basis.copy_(new)
    return rotation


def refresh_basis(shapes: Shapes, moments: Moments) -> None:
    """Move SOAP's bases towards the eigenvectors of their covariances, and carry Adam's moments along."""
    bases = matrices(moments["basis"], basis_shapes(shapes))
    covariances = matrices(moments["covariance"], basis_shapes(shapes))
    rotations = [_iterate_basis(basis, covariance) for basis, covariance in zip(bases, covariances, strict=True)]

    # The mean rotates as a gradient does. The variance does so by the squares of the rotations' elements, as the
    # variance of a sum of independent terms would.
    means = matrices(moments["mean"], shapes)
    variances = matrices(moments["variance"], shapes)
    for mean, variance, rotation in zip(means, variances, _by_layer(rotations), strict=True):
        mean.copy_(rotation.left.T @ mean @ rotation.right)
        variance.copy_(rotation.left.square().T @ variance @ rotation.right.square())
