"""The output activation and the losses, each with its derivative, for a vector of samples.

LLVM would compute exp and log by calling the C library once for each lane, so this file has vector forms of both.
"""

import math
from typing import NamedTuple

import numpy as np

from pipeline.model.layout import RowKind
from pipeline.model.output import EXP_MAX, EXP_SHIFT
from pipeline.training_engines.cpu.ir import FLOAT, INT32, Value
from pipeline.training_engines.losses import BRIGHT, DARK, FLOOR, GUARD_LEVEL, GUARD_SLOPE, MEAN_WEIGHT, MIN_ODDS, TINY

# A float32 is a sign, then an exponent plus 127, then 23 bits of mantissa.
MANTISSA_BITS = 23
EXPONENT_BIAS = 127
MIN_EXP_ARGUMENT = -87  # Below this, exp(x) is too small for a float32's exponent.
ROUNDER = 1.5 * 2**MANTISSA_BITS  # Adding it to a float leaves the nearest integer in the sum's low bits.
SQRT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
LN2_HIGH = 0.693359375
LN2_LOW = math.log(2) - LN2_HIGH
EXP_DEGREE = 7


class WithSlope(NamedTuple):
    """The value of a function, and its derivative."""

    value: Value
    slope: Value


def exp(x: Value) -> Value:
    """Return eˣ, for x up to 88."""
    # Split x into n·ln 2 + r, with an integer n and a small r. Then eˣ = 2ⁿ·eʳ.
    x = x.at_least(MIN_EXP_ARGUMENT)
    n_in_low_bits = x * (1 / math.log(2)) + ROUNDER
    n = n_in_low_bits - ROUNDER
    r = x - n * LN2_HIGH - n * LN2_LOW

    # Sum the Taylor series of eʳ by Horner's rule.
    series = x.like(1 / math.factorial(EXP_DEGREE))
    for power in reversed(range(EXP_DEGREE)):
        series = series * r + 1 / math.factorial(power)

    # Make 2ⁿ by writing n into a float's exponent.
    two_to_the_n = (n_in_low_bits.reinterpret(INT32) + EXPONENT_BIAS) << MANTISSA_BITS
    return series * two_to_the_n.reinterpret(FLOAT)


def log(x: Value) -> Value:
    """Return ln x, for x > 0."""
    # Split x into 2ⁿ·m, with m between √½ and √2. Then ln x = n·ln 2 + ln m.
    bits = x.reinterpret(INT32)
    n = (bits - SQRT_HALF_BITS) >> MANTISSA_BITS
    m = (bits - (n << MANTISSA_BITS)).reinterpret(FLOAT)

    # ln m = 2 artanh s = 2 (s + s³/3 + s⁵/5 + ...), where s = (m - 1) / (m + 1) is small.
    s = (m - 1) / (m + 1)
    s2 = s * s
    series = 2 + s2 * (2 / 3 + s2 * (2 / 5 + s2 * (2 / 7 + s2 * (2 / 9))))
    logarithm = n.to(FLOAT) * math.log(2) + s * series

    # The split turns infinity and NaN into finite numbers, which would hide a divergence. For those, x - x is NaN.
    return logarithm + (x - x)


def sign(x: Value) -> Value:
    """Return -1, 0 or 1."""
    return (x > 0).select(1, (x < 0).select(-1, 0))


def _log_l1(prediction: Value, target: Value) -> WithSlope:
    positive_part = prediction.at_least(0)
    log_ratio = log((positive_part + FLOOR) / (target + FLOOR))
    signed_error = log_ratio + (prediction - positive_part) * (1 / FLOOR)
    return WithSlope(abs(signed_error), slope=sign(signed_error) / (positive_part + FLOOR))


def _relative_l2(prediction: Value, target: Value) -> WithSlope:
    difference = prediction - target
    relative = difference / (prediction * prediction + FLOOR)  # The denominator counts as a constant.
    return WithSlope(difference * relative, slope=2 * relative)


def _guarded_relative_l2(prediction: Value, target: Value) -> WithSlope:
    error, plain_slope = _relative_l2(prediction, target)
    lifted_prediction = prediction.at_least(target.at_most(GUARD_LEVEL))
    slope_by_log = (plain_slope * lifted_prediction).at_least(-GUARD_SLOPE)
    return WithSlope(error, slope=slope_by_log / (prediction + TINY))


def _unbiased(prediction: Value, target: Value) -> WithSlope:
    difference = prediction - target
    positive_part = prediction.at_least(0)
    weighted = difference / ((positive_part + DARK) * (positive_part + BRIGHT))
    return WithSlope(difference * weighted, slope=2 * weighted)


def _coarse(prediction: Value, target: Value) -> WithSlope:
    error, slope = _unbiased(prediction, target)
    return WithSlope(error * MEAN_WEIGHT, slope=slope * MEAN_WEIGHT)


def _ray(prediction: Value, weight: Value) -> WithSlope:
    odds = prediction + MIN_ODDS
    inverse_odds = odds.like(1) / odds
    return WithSlope(weight * log(1 + inverse_odds), slope=weight * inverse_odds * -1 / (1 + odds))


def _decoy(prediction: Value, target: Value) -> WithSlope:
    odds = prediction + MIN_ODDS
    return WithSlope(log(1 + odds), slope=odds.like(1) / (1 + odds))


def _mse(prediction: Value, target: Value) -> WithSlope:
    difference = prediction - target
    return WithSlope(difference * difference, slope=2 * difference)


def _l1(prediction: Value, target: Value) -> WithSlope:
    difference = prediction - target
    return WithSlope(abs(difference), slope=sign(difference))


def _smooth_l1(prediction: Value, target: Value) -> WithSlope:
    difference = prediction - target
    is_small = abs(difference) < 1
    error = is_small.select(0.5 * difference * difference, abs(difference) - 0.5)
    return WithSlope(error, slope=is_small.select(difference, sign(difference)))


# The twins of `training_engines.losses.ERRORS` and `SECOND_ERRORS`, where each loss is explained.
ERRORS = {
    "log_l1": _log_l1,
    "relative_l2": _relative_l2,
    "guarded_relative_l2": _guarded_relative_l2,
    "unbiased": _unbiased,
    "by_level": _log_l1,
    "contrastive": _ray,
    "mse": _mse,
    "l1": _l1,
    "smooth_l1": _smooth_l1,
}
SECOND_ERRORS = {"by_level": (RowKind.COARSE, _coarse), "contrastive": (RowKind.DECOY, _decoy)}


def error_and_slope(loss: str, prediction: Value, target: Value, kind: Value) -> WithSlope:
    """Return the error of a prediction under the named loss, and its derivative by the prediction."""
    usual = ERRORS[loss](prediction, target)
    if loss not in SECOND_ERRORS:
        return usual
    second_kind, second_error = SECOND_ERRORS[loss]
    second = second_error(prediction, target)
    is_second = kind.equals(second_kind)
    return WithSlope(is_second.select(second.value, usual.value), slope=is_second.select(second.slope, usual.slope))


def _activate_output(exp_output: bool, y: Value, scale: Value) -> WithSlope:
    """Return the prediction and its derivative by y. This is the twin of `model.output.activate`."""
    if not exp_output:
        return WithSlope(y * scale, slope=scale)
    exponent = y + EXP_SHIFT
    prediction = exp(exponent.at_most(EXP_MAX)) * scale
    is_capped = exponent > EXP_MAX
    return WithSlope(prediction, slope=is_capped.select(0, prediction))


def compare(loss: str, exp_output: bool, y: Value, target: Value, scale: Value, kind: Value) -> WithSlope:
    """Return the error of the last layer's output y, and its derivative by y."""
    prediction = _activate_output(exp_output, y, scale)
    error = error_and_slope(loss, prediction.value, target, kind)
    return WithSlope(error.value, slope=error.slope * prediction.slope)
