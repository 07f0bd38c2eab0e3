"""The losses: plain tensor arithmetic, so that `torch.compile` fuses each into the step."""

from collections.abc import Callable

import torch
from torch import Tensor

from pipeline.config import TrainConfig
from pipeline.errors import PipelineError

FLOOR = 0.01  # below this, the relative losses turn absolute
GUARD_LEVEL, GUARD_SLOPE, TINY = 0.1, 10.0, 1e-30

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]  # of the prediction [3, N], the target [3, N] and the scale [N]


def _guarded_relative_l2(p: Tensor, t: Tensor) -> Tensor:
    """The same value, with a gradient that suits an exponential output.

    Its slope by ln p vanishes as p does, so a channel that one outlier's huge slope has thrown down stays there.
    Here a prediction under its target is always pulled up, and never harder than GUARD_SLOPE.
    """
    fixed = p.detach()
    relative = (fixed - t) / (fixed.square() + FLOOR)
    by_log = (2 * relative * torch.maximum(fixed, t.clamp(max=GUARD_LEVEL))).clamp(min=-GUARD_SLOPE)
    return (fixed - t) * relative + by_log / (fixed + TINY) * (p - fixed)


ERRORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    # A linear output can be negative. There the error grows on linearly, with the slope that it has at zero.
    "log_l1": lambda p, t: (torch.log((p.relu() + FLOOR) / (t + FLOOR)) + (p - p.relu()) / FLOOR).abs(),
    "relative_l2": lambda p, t: (p - t).square() / (p.detach().square() + FLOOR),
    "mse": lambda p, t: (p - t).square(),
    "l1": lambda p, t: (p - t).abs(),
    "smooth_l1": lambda p, t: torch.nn.functional.smooth_l1_loss(p, t, reduction="none"),
    "guarded_relative_l2": _guarded_relative_l2,
}


def mean_loss(name: str, predicted: Tensor, target: Tensor) -> Tensor:
    if predicted.shape != target.shape:
        raise ValueError(
            f"{name}: prediction {tuple(predicted.shape)} and target {tuple(target.shape)} differ in shape"
        )
    return ERRORS[name](predicted, target).mean()


def loss_name(config: TrainConfig, output: str) -> str:
    is_guarded = config.loss == "relative_l2" and config.loss_guard and output == "exp"
    return "guarded_relative_l2" if is_guarded else config.loss


def built_in_loss(name: str) -> Loss:
    return lambda predicted, target, scale: mean_loss(name, predicted, target)


def own_loss(function: Callable[[Tensor, Tensor], Tensor]) -> Loss:
    """The user's `loss(prediction, target)`, on [N, 3]."""

    def loss(predicted: Tensor, target: Tensor, scale: Tensor) -> Tensor:
        # A masked sample becomes 1 against 1: at 0 against 0, a root or a logarithm has no finite slope.
        value = function(*(torch.where(scale > 0, x, 1).T for x in (predicted, target)))
        if not (isinstance(value, Tensor) and value.numel() == 1):
            found = f"the shape {list(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
            raise PipelineError(f"loss(prediction, target) gives {found}. It must give one number, as a tensor.")
        return value.reshape(())

    return loss
