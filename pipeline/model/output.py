"""The output activation, which turns the network's raw outputs into f·cos in the encoding's gamut."""

from pipeline.model.ops import Array, Ops

OUTPUTS = ("exp", "linear")  # only the slice is linear
EXP_SHIFT = -2.0  # starts a new network near a grey diffuse surface
EXP_MAX = 40.0  # keeps the value finite in float32


def activate(ops: Ops, y: Array, scale: Array, output: str = "exp") -> Array:
    """Return f·cos from raw outputs y, of one channel or of all three, and the scale that `Encoding.encode` gave."""
    if output == "linear":
        return y * scale
    return ops.exp(ops.minimum(y + EXP_SHIFT, EXP_MAX)) * scale
