"""The losses and their derivatives in Triton. training_engines/losses.py has them in PyTorch, and explains each."""

import triton
import triton.language as tl

from pipeline.model.layout import RowKind
from pipeline.training_engines import losses

# A Triton kernel can read a global only if it is a `constexpr`.
FLOOR = tl.constexpr(losses.FLOOR)
GUARD_LEVEL = tl.constexpr(losses.GUARD_LEVEL)
GUARD_SLOPE = tl.constexpr(losses.GUARD_SLOPE)
DARK = tl.constexpr(losses.DARK)
BRIGHT = tl.constexpr(losses.BRIGHT)
MEAN_WEIGHT = tl.constexpr(losses.MEAN_WEIGHT)
MIN_ODDS = tl.constexpr(losses.MIN_ODDS)
TINY = tl.constexpr(losses.TINY)
COARSE = tl.constexpr(RowKind.COARSE)
DECOY = tl.constexpr(RowKind.DECOY)


@triton.jit
def relu(x: tl.tensor) -> tl.tensor:
    """Return max(x, 0). A NaN stays a NaN, as it does in PyTorch."""
    return tl.where(x <= 0, 0.0, x)


@triton.jit
def _sign(x: tl.tensor) -> tl.tensor:
    return tl.where(x > 0, 1.0, tl.where(x < 0, -1.0, 0.0))


@triton.jit
def _log_l1(prediction: tl.tensor, target: tl.tensor) -> tuple:
    positive_part = relu(prediction)
    log_ratio = tl.log((positive_part + FLOOR) / (target + FLOOR))
    signed_error = log_ratio + (prediction - positive_part) / FLOOR
    return tl.abs(signed_error), _sign(signed_error) / (positive_part + FLOOR)


@triton.jit
def _unbiased(prediction: tl.tensor, target: tl.tensor) -> tuple:
    difference = prediction - target
    positive_part = relu(prediction)
    weighted = difference / ((positive_part + DARK) * (positive_part + BRIGHT))
    return difference * weighted, 2 * weighted


@triton.jit
def error_and_slope(prediction: tl.tensor, target: tl.tensor, kind: tl.tensor, LOSS: tl.constexpr) -> tuple:
    """Return the error of each element of a prediction, and its derivative by that element."""
    difference = prediction - target
    if LOSS == "log_l1":
        error, slope = _log_l1(prediction, target)
    elif LOSS == "relative_l2":
        relative = difference / (prediction * prediction + FLOOR)
        error = difference * relative
        slope = 2 * relative
    elif LOSS == "guarded_relative_l2":
        relative = difference / (prediction * prediction + FLOOR)
        plain_slope = 2 * relative
        lifted_prediction = tl.maximum(prediction, tl.minimum(target, GUARD_LEVEL))
        slope_by_log = tl.maximum(plain_slope * lifted_prediction, -GUARD_SLOPE)
        error = difference * relative
        slope = slope_by_log / (prediction + TINY)
    elif LOSS == "unbiased":
        error, slope = _unbiased(prediction, target)
    elif LOSS == "by_level":
        coarse_error, coarse_slope = _unbiased(prediction, target)
        finest_error, finest_slope = _log_l1(prediction, target)
        error = tl.where(kind == COARSE, MEAN_WEIGHT * coarse_error, finest_error)
        slope = tl.where(kind == COARSE, MEAN_WEIGHT * coarse_slope, finest_slope)
    elif LOSS == "contrastive":
        odds = prediction + MIN_ODDS
        is_decoy = kind == DECOY
        error = tl.where(is_decoy, 1.0, target) * tl.log(1 + tl.where(is_decoy, odds, 1 / odds))
        slope = tl.where(is_decoy, 1.0, -target / odds) / (1 + odds)
    elif LOSS == "mse":
        error = difference * difference
        slope = 2 * difference
    elif LOSS == "l1":
        error = tl.abs(difference)
        slope = _sign(difference)
    else:
        tl.static_assert(LOSS == "smooth_l1")
        is_small = tl.abs(difference) < 1
        error = tl.where(is_small, 0.5 * difference * difference, tl.abs(difference) - 0.5)
        slope = tl.where(is_small, difference, _sign(difference))
    return error, slope
