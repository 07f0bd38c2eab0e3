"""The output activation, the losses and their derivatives, as loops that LLVM vectorises."""

import math

import numpy as np
from numpy import float32 as f32

from pipeline.engines import losses
from pipeline.engines.cpu.intrinsics import native
from pipeline.model import encoding
from pipeline.model.layout import CHANNELS

LOSSES = ("log_l1", "relative_l2", "mse", "l1", "smooth_l1", "guarded_relative_l2")
LOG_L1, RELATIVE_L2, MSE, L1, SMOOTH_L1, GUARDED_RELATIVE_L2 = range(len(LOSSES))
SCALE_ROW, ERROR_ROW = CHANNELS, CHANNELS + 1

FLOOR, EXP_SHIFT, EXP_MAX = f32(losses.FLOOR), f32(encoding.EXP_SHIFT), f32(encoding.EXP_MAX)
GUARD_LEVEL, GUARD_SLOPE, TINY = f32(losses.GUARD_LEVEL), f32(losses.GUARD_SLOPE), f32(losses.TINY)
ZERO, HALF, ONE, TWO = f32(0), f32(0.5), f32(1), f32(2)
LN2_HIGH, LN2_LOW = f32(0.693359375), f32(math.log(2) - 0.693359375)  # the first times an exponent is exact
SQRT_HALF_BITS = f32(math.sqrt(0.5)).view(np.int32)


@native(forceinline=True)
def exp(x: f32) -> f32:
    """libm's would be called one value at a time. x = n·ln 2 + r, and eʳ is a Taylor series."""
    x = f32(-87) if x < f32(-87) else x
    n = np.floor(x * f32(1 / math.log(2)) + HALF)
    r = x - n * LN2_HIGH - n * LN2_LOW
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    return (ONE + r * (ONE + r * (HALF + r * (f32(1 / 6) + r * tail)))) * np.int32((np.int32(n) + 127) << 23).view(f32)


@native(forceinline=True)
def log(x: f32) -> f32:
    """For x > 0. x = 2ⁿ·m with m near 1, and ln m = 2 artanh s is a series in s = (m - 1) / (m + 1)."""
    bits = f32(x).view(np.int32)
    n = np.int32(np.int32(bits - SQRT_HALF_BITS) >> 23)
    m = np.int32(bits - (n << 23)).view(f32)
    s = (m - ONE) / (m + ONE)
    s2 = s * s
    series = TWO + s2 * (f32(2 / 3) + s2 * (f32(2 / 5) + s2 * (f32(2 / 7) + s2 * f32(2 / 9))))
    return f32(n) * f32(math.log(2)) + s * series + (x - x)  # the last term hands on infinity and NaN


@native(forceinline=True)
def sign(x: f32) -> f32:
    return ONE if x > 0 else -ONE if x < 0 else ZERO


@native(forceinline=True)
def error_and_slope(loss: int, p: f32, t: f32) -> tuple[f32, f32]:
    """The error of the prediction p of the target t, and its derivative by p."""
    difference = p - t
    if loss == LOG_L1:
        positive = ZERO if p < 0 else p
        ratio = log((positive + FLOOR) / (t + FLOOR)) + (p - positive) * (ONE / FLOOR)
        return abs(ratio), sign(ratio) / (positive + FLOOR)
    if loss == RELATIVE_L2:
        relative = difference / (p * p + FLOOR)
        return difference * relative, TWO * relative
    if loss == MSE:
        return difference * difference, TWO * difference
    if loss == SMOOTH_L1 and abs(difference) < 1:
        return HALF * difference * difference, difference
    return abs(difference) - (HALF if loss == SMOOTH_L1 else ZERO), sign(difference)


@native(forceinline=True)
def guarded_error_and_slope(p: f32, t: f32) -> tuple[f32, f32]:
    relative = (p - t) / (p * p + FLOOR)
    by_log = max(TWO * relative * max(p, min(t, GUARD_LEVEL)), -GUARD_SLOPE)
    return (p - t) * relative, by_log / (p + TINY)


@native(fastmath={"reassoc"})
def _total(values: np.ndarray) -> f32:
    total = ZERO
    for index in range(len(values)):
        total += values[index]
    return total


@native()
def compare(
    loss: int, exp_output: bool, outputs: np.ndarray, labels: np.ndarray, deltas: np.ndarray, count: int, weight: f32
) -> float:
    """The summed error of a tile. `deltas` gets its derivative by the outputs, times `weight`. Spoils `outputs`."""
    total, scale, errors = 0.0, labels[SCALE_ROW], labels[ERROR_ROW]
    for channel in range(CHANNELS):
        p, target, delta = outputs[channel], labels[channel], deltas[channel]
        if exp_output:
            for i in range(count):
                exponent = p[i] + EXP_SHIFT
                p[i] = exp(EXP_MAX if exponent > EXP_MAX else exponent) * scale[i]
                delta[i] = ZERO if exponent > EXP_MAX else p[i]
        else:
            for i in range(count):
                p[i] *= scale[i]
                delta[i] = scale[i]
        if loss == GUARDED_RELATIVE_L2:  # apart, since the other loop may work out every loss and then choose
            for i in range(count):
                errors[i], slope = guarded_error_and_slope(p[i], target[i])
                delta[i] *= slope * weight
        else:
            for i in range(count):
                errors[i], slope = error_and_slope(loss, p[i], target[i])
                delta[i] *= slope * weight
        total += _total(errors[:count])
    return total
