"""Comparing one step of an engine with the eager engine's, on the user's own GPU and batch."""

from typing import cast

import torch
from torch import Tensor

from pipeline.backends.pytorch import NeuralBSDF, matrices
from pipeline.engines.base import Engine
from pipeline.engines.eager import EagerEngine
from pipeline.model.layout import CHANNELS

ALMOST_ONE = 1 - 2**-20
LOSS_TOLERANCE = {"float32": 1e-4, "tf32": 1e-2}
# Looser, since the slope of an L1 loss flips wherever rounding moves a prediction across its target.
SLOPE_TOLERANCE = {"float32": 0.02, "tf32": 0.2}


def _one_step(engine: Engine, batches: Tensor) -> dict[str, Tensor]:
    with engine.state.preserved():
        before = engine.weights.clone()
        mean = engine.state.moments["mean"].zero_()
        loss = engine.advance(batches[:1])
        return {"loss": loss, "gradient": mean.clone(), "size of the update": torch.dist(engine.weights, before)}


def _bias(engine: Engine, batches: Tensor) -> float:
    """The loss's relative error where every factor is just under 1: rounding keeps it, and truncation drops a digit."""
    layout, net, batch = engine.layout, cast(NeuralBSDF, engine.state.net), torch.zeros_like(batches[:1])
    batch[..., 0], batch[..., layout.value], batch[..., layout.scale] = ALMOST_ONE, 0.25, 1
    with engine.state.preserved():
        for layer in matrices(engine.weights.zero_(), net.shapes):
            layer[0, :CHANNELS] = ALMOST_ONE
        exact = engine.loss(net.views(engine.weights.double()), batch[0].double())
        return float((engine.advance(batch)[0] / exact - 1).abs())


def mismatch(engine: Engine, batches: Tensor) -> str | None:
    """What differs, if anything does. Give it an untrained state: near an optimum, a gradient is all rounding."""
    found, expected = _one_step(engine, batches), _one_step(EagerEngine(engine.state, engine.config), batches)
    for name, value in expected.items():
        error = float((found[name] - value).norm() / value.norm().clamp(min=1e-30))
        if not error <= (LOSS_TOLERANCE if name == "loss" else SLOPE_TOLERANCE)[engine.config.precision]:
            return f"in its self-check, the {name} differs from the eager engine's by {error:.1%}"
    if not (bias := _bias(engine, batches)) <= LOSS_TOLERANCE["float32"]:
        return f"in its self-check, products are truncated and not rounded, which shifts the loss by {bias:.2%}"
    return None
