"""The hidden layers' activations and their derivatives, for a vector of units. Their twins are in model/graph.py."""

from pipeline.model.graph import SMELU_WIDTH
from pipeline.training_engines.cpu.ir import Value


def activate(activation: str | None, y: Value) -> Value:
    """Apply "relu" or "smelu" to the pre-activation y."""
    if activation == "relu":
        return y.at_least(0)

    # SmeLU is 0 below -w and y above w. Between them, it is the parabola (y + w)² / 4w.
    rise = (y + SMELU_WIDTH).at_least(0)
    return (y > SMELU_WIDTH).select(y, rise * rise * (0.25 / SMELU_WIDTH))


def backpropagate(activation: str | None, output: Value, by_output: Value) -> Value:
    """Turn the loss's derivative by an activation's output into its derivative by the pre-activation.

    Both slopes follow from the output alone, so the forward pass need not keep the pre-activation.
    """
    if activation == "relu":
        return (output > 0).select(by_output, 0)

    # The parabola's slope is (y + w) / 2w, which equals sqrt(output / w).
    slope = (output * (1 / SMELU_WIDTH)).at_most(1).sqrt()
    return by_output * slope
