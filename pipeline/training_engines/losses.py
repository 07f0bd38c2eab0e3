"""The losses. Each is plain tensor arithmetic, so that `torch.compile` can fuse it into the step.

A loss is the mean of an *error*, which compares one channel of one sample's predicted f·cos with its target. A BSDF
spans many orders of magnitude, so the errors that suit it best are the relative ones: `log_l1` and `relative_l2`.

Negative estimates of a noisy target are kept, since clamping would raise the mean.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from pipeline.config import TrainConfig
from pipeline.errors import PipelineError
from pipeline.model.layout import RowKind

FLOOR = 0.01  # It is added to the relative errors' denominators, so that they turn absolute for dark values.

# Of `_unbiased`: the values between which its weight goes from constant to relative.
DARK = 0.003
BRIGHT = 0.3
MEAN_WEIGHT = 4.0  # of a texture's rows at coarse levels, against those at level 0
MIN_ODDS = 1e-9  # of the contrastive loss

# Of `_guarded_relative_l2`.
GUARD_LEVEL = 0.1
GUARD_SLOPE = 10.0
TINY = 1e-30

# A loss takes the prediction [3, N], the target [3, N], the scale [N], which is zero for a masked sample, and each
# row's kind [N].
Loss = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
Error = Callable[[Tensor, Tensor], Tensor]


def _log_l1(prediction: Tensor, target: Tensor) -> Tensor:
    log_ratio = torch.log((prediction.relu() + FLOOR) / (target + FLOOR))
    # A linear output can be negative. There the error goes on as a straight line, with the slope that it has at zero.
    negative_part = prediction - prediction.relu()
    return (log_ratio + negative_part / FLOOR).abs()


def _relative_l2(prediction: Tensor, target: Tensor) -> Tensor:
    # The denominator gets no gradient. So with noisy targets, the best prediction is still their mean.
    return (prediction - target).square() / (prediction.detach().square() + FLOOR)


def _guarded_relative_l2(prediction: Tensor, target: Tensor) -> Tensor:
    """Return the value of `_relative_l2`, with a gradient that suits an exponential output.

    Such a network learns through the slope by ln(prediction), which is the plain slope times the prediction. That
    vanishes as the prediction does, so a channel that one outlier's huge slope has thrown down would stay there.
    """
    fixed = prediction.detach()
    relative = (fixed - target) / (fixed.square() + FLOOR)
    error = (fixed - target) * relative

    # Always pull up a prediction that is under its target, but never harder than GUARD_SLOPE.
    lifted_prediction = torch.maximum(fixed, target.clamp(max=GUARD_LEVEL))
    slope_by_log = (2 * relative * lifted_prediction).clamp(min=-GUARD_SLOPE)
    slope = slope_by_log / (fixed + TINY)

    # The second term is zero, and is there only to give autograd that slope.
    return error + slope * (prediction - fixed)


def _unbiased(prediction: Tensor, target: Tensor) -> Tensor:
    """Return a squared error whose best prediction is the targets' mean, however noisy they are.

    That holds because the gradient is linear in the target. The weight is one over the variance that a target is taken
    to have: proportional to a dark value, as for a count of rare events, and to the square of a bright one.
    """
    fixed = prediction.detach().relu()
    return (prediction - target).square() / ((fixed + DARK) * (fixed + BRIGHT))


def _finest(prediction: Tensor, target: Tensor) -> Tensor:
    """Return the error at a texture's level 0. Autograd also takes it at coarse rows, whose targets may be negative."""
    return _log_l1(prediction, target.relu())


def _coarse(prediction: Tensor, target: Tensor) -> Tensor:
    """Return the error at a texture's coarser levels, where a few glints may carry most of the light."""
    return MEAN_WEIGHT * _unbiased(prediction, target)


def _ray(odds: Tensor, weight: Tensor) -> Tensor:
    """Return a ray's part of the loss of logistic regression between rays and decoys: see `kinds/walks.py`.

    The prediction is the odds that a row is a ray.
    """
    return weight * torch.log(1 + 1 / (odds + MIN_ODDS))


def _decoy(odds: Tensor, target: Tensor) -> Tensor:
    """Return a decoy's part of that loss. It has no target."""
    return torch.log(1 + (odds + MIN_ODDS))


def _mse(prediction: Tensor, target: Tensor) -> Tensor:
    return (prediction - target).square()


def _l1(prediction: Tensor, target: Tensor) -> Tensor:
    return (prediction - target).abs()


def _smooth_l1(prediction: Tensor, target: Tensor) -> Tensor:
    return torch.nn.functional.smooth_l1_loss(prediction, target, reduction="none")


ERRORS: dict[str, Error] = {
    "log_l1": _log_l1,
    "relative_l2": _relative_l2,
    "guarded_relative_l2": _guarded_relative_l2,
    "unbiased": _unbiased,
    "by_level": _finest,
    "contrastive": _ray,
    "mse": _mse,
    "l1": _l1,
    "smooth_l1": _smooth_l1,
}
# The losses that have a second kind of row, each with that kind and its error.
SECOND_ERRORS: dict[str, tuple[float, Error]] = {
    "by_level": (RowKind.COARSE, _coarse),
    "contrastive": (RowKind.DECOY, _decoy),
}


def mean_loss(name: str, predicted: Tensor, target: Tensor, kind: Tensor | None = None) -> Tensor:
    """Return the mean of the named error over two tensors of the same shape. Without `kind`, all rows are usual."""
    if predicted.shape != target.shape:
        raise ValueError(
            f"{name}: prediction {tuple(predicted.shape)} and target {tuple(target.shape)} differ in shape"
        )
    error = ERRORS[name](predicted, target)
    if kind is not None and name in SECOND_ERRORS:
        second_kind, second_error = SECOND_ERRORS[name]
        error = torch.where(kind == second_kind, second_error(predicted, target), error)
    return error.mean()


def loss_name(config: TrainConfig, output: str) -> str:
    """Return the key of ERRORS that these settings ask for, given the network's output activation."""
    is_guarded = config.loss == "relative_l2" and config.loss_guard and output == "exp"
    return "guarded_relative_l2" if is_guarded else config.loss


def built_in_loss(name: str) -> Loss:
    """Return the named loss. It needs no mask, since a masked sample's prediction and target are both zero."""
    return lambda predicted, target, scale, kind: mean_loss(name, predicted, target, kind)


def own_loss(function: Callable[[Tensor, Tensor], Tensor]) -> Loss:
    """Wrap a user's `function(prediction, target)`, which takes two tensors [N, 3] and returns one number."""

    def loss(predicted: Tensor, target: Tensor, scale: Tensor, kind: Tensor) -> Tensor:
        # A masked sample becomes 1 against 1. At 0 against 0, a root or a logarithm would have no finite slope.
        is_valid = scale > 0
        value = function(torch.where(is_valid, predicted, 1).T, torch.where(is_valid, target, 1).T)
        if isinstance(value, Tensor) and value.numel() == 1:
            return value.reshape(())
        found = f"the shape {list(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
        raise PipelineError(f"loss(prediction, target) gives {found}. It must give one number, as a tensor.")

    return loss
