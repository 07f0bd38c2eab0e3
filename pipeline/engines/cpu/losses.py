"""The output activation, the losses and their derivatives, for a vector of samples."""

import math

import numpy as np

from pipeline.engines.cpu.ir import FLOAT, Value
from pipeline.engines.losses import FLOOR, GUARD_LEVEL, GUARD_SLOPE, TINY
from pipeline.model.encoding import EXP_MAX, EXP_SHIFT

LN2_HIGH = 0.693359375  # times an exponent, it is exact
SQRT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))
ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in the low bits


def exp(x: Value) -> Value:
    """x = n·ln 2 + r, and eʳ is a Taylor series."""
    x = x.at_least(-87)
    rounded = x * (1 / math.log(2)) + ROUNDER
    n = rounded - ROUNDER
    r, series = x - n * LN2_HIGH - n * (math.log(2) - LN2_HIGH), x.like(1 / 5040)
    for power in range(6, -1, -1):
        series = series * r + 1 / math.factorial(power)
    return series * (rounded.cast("bitcast", "i32") + 127).binary("", "shl", 23).cast("bitcast", FLOAT)


def log(x: Value) -> Value:
    """For x > 0. x = 2ⁿ·m with m near 1, and ln m = 2 artanh s is a series in s = (m - 1) / (m + 1)."""
    bits = x.cast("bitcast", "i32")
    n = (bits - SQRT_HALF_BITS).binary("", "ashr", 23)
    m = (bits - n.binary("", "shl", 23)).cast("bitcast", FLOAT)
    s = (m - 1) / (m + 1)
    s2 = s * s
    series = 2 + s2 * (2 / 3 + s2 * (2 / 5 + s2 * (2 / 7 + s2 * (2 / 9))))
    return n.cast("sitofp", FLOAT) * math.log(2) + s * series + (x - x)  # the last term hands on infinity and NaN


def sign(x: Value) -> Value:
    return (x > 0).select(1, (x < 0).select(-1, 0))


def error_and_slope(loss: str, p: Value, t: Value) -> tuple[Value, Value]:
    """The error of the prediction p of the target t, and its derivative by p."""
    difference = p - t
    if loss == "log_l1":
        positive = p.at_least(0)
        ratio = log((positive + FLOOR) / (t + FLOOR)) + (p - positive) * (1 / FLOOR)
        return abs(ratio), sign(ratio) / (positive + FLOOR)
    if loss.endswith("relative_l2"):
        relative = difference / (p * p + FLOOR)
        if loss == "relative_l2":
            return difference * relative, 2 * relative
        return difference * relative, (2 * relative * p.at_least(t.at_most(GUARD_LEVEL))).at_least(-GUARD_SLOPE) / (
            p + TINY
        )
    if loss == "mse":
        return difference * difference, 2 * difference
    if loss == "l1":
        return abs(difference), sign(difference)
    is_small = abs(difference) < 1
    return is_small.select(0.5 * difference * difference, abs(difference) - 0.5), is_small.select(
        difference, sign(difference)
    )


def compare(loss: str, exp_output: bool, y: Value, target: Value, scale: Value) -> tuple[Value, Value]:
    """The error of the network's output y, and its derivative by y."""
    p = exp((y + EXP_SHIFT).at_most(EXP_MAX)) * scale if exp_output else y * scale
    error, slope = error_and_slope(loss, p, target)
    return error, slope * ((y + EXP_SHIFT > EXP_MAX).select(0, p) if exp_output else scale)
