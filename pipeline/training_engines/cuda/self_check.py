"""Comparing one step of an engine with the eager engine's, on the user's own GPU and batch.

Triton compiles the fused kernels anew for each card and each shape of network, so no test suite can cover them all.
"""

from typing import cast

import torch
from torch import Tensor

from pipeline.frameworks.pytorch import NeuralBSDF, matrices
from pipeline.model.layout import CHANNELS
from pipeline.training_engines.base import Engine
from pipeline.training_engines.eager import EagerEngine
from pipeline.training_engines.optimizers import basis_shapes

ALMOST_ONE = 1 - 2**-20  # Rounded to tf32, this is 1. Truncated, it is 1 - 2⁻¹¹.
LARGE_VARIANCE = 1e6  # One step's gradient adds little to a covariance of this size.

# Relative errors, by `precision`. The gradient's is looser, since the slope of an L1 loss flips wherever rounding moves
# a prediction across its target.
LOSS_TOLERANCE = {"float32": 1e-4, "tf32": 1e-2}
GRADIENT_TOLERANCE = {"float32": 0.02, "tf32": 0.2}


def _try_one_step(engine: Engine, batches: Tensor) -> dict[str, Tensor]:
    """Take a step, and undo it. Return its results, by the names that a message gives them."""
    with engine.state.preserved():
        weights_before = engine.weights.clone()
        mean = engine.state.moments["mean"].zero_()  # One step from zero, the mean is a multiple of the gradient.
        loss = engine.advance(batches[:1])
        return {"loss": loss, "gradient": mean.clone(), "size of the update": engine.weights.dist(weights_before)}


def _try_one_refresh(engine: Engine, batches: Tensor) -> dict[str, Tensor]:
    """Take a step after which SOAP's refresh is due, and undo it. Return the moments without their arbitrary signs.

    A young covariance has many eigenvalues near zero, whose eigenvectors are decided by rounding. So the step starts
    from covariances that have none.
    """
    state = engine.state
    with state.preserved():
        for covariance in matrices(state.moments["covariance"], basis_shapes(state.net.shapes)):
            index = torch.arange(len(covariance), device=covariance.device)
            covariance.copy_(LARGE_VARIANCE * 0.5 ** (index[:, None] - index).abs())
        state.step = engine.config.optimizer.refresh_interval - 1
        engine.advance(batches[:1])
        return {f"refreshed {name}": moment.abs() for name, moment in state.moments.items()}


def _truncation_error(engine: Engine, batches: Tensor) -> float:
    """Return the loss's relative error on a case that is made to show whether the engine truncates its factors.

    One input goes through a chain of weights, and all are just under 1. Rounding them changes next to nothing, while
    truncating them lowers every product.
    """
    net = cast(NeuralBSDF, engine.state.net)
    one_batch = torch.zeros_like(batches[:1])
    one_batch[..., 0] = ALMOST_ONE
    one_batch[..., engine.layout.value] = 0.25
    one_batch[..., engine.layout.scale] = 1
    with engine.state.preserved():
        engine.weights.zero_()
        for layer in matrices(engine.weights, net.shapes):
            layer[0, :CHANNELS] = ALMOST_ONE
        exact_loss = engine.loss(net.views(engine.weights.double()), one_batch[0].double())
        loss = engine.advance(one_batch)[0]
    return float((loss / exact_loss - 1).abs())


def mismatch(engine: Engine, batches: Tensor) -> str | None:
    """Say how the engine differs from the eager one on the first of `batches` [steps, batch_size, row], if it does.

    The engine's state should be untrained, because near an optimum a gradient is mostly rounding error.
    """
    eager = EagerEngine(engine.state, engine.config)
    found = _try_one_step(engine, batches)
    expected = _try_one_step(eager, batches)
    if "basis" in engine.state.moments:
        expected |= _try_one_refresh(eager, batches)
        found |= _try_one_refresh(engine, batches)

    precision = engine.config.precision
    for name, value in found.items():
        tolerance = LOSS_TOLERANCE[precision] if name == "loss" else GRADIENT_TOLERANCE[precision]
        error = float((value - expected[name]).norm() / expected[name].norm().clamp(min=1e-30))
        if not error <= tolerance:  # A NaN fails too.
            return f"in its self-check, the {name} differs from the eager engine's by {error:.1%}"

    error = _truncation_error(engine, batches)
    if not error <= LOSS_TOLERANCE["float32"]:
        return f"in its self-check, products are truncated and not rounded, which shifts the loss by {error:.2%}"
    return None
