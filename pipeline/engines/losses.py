"""The losses: plain tensor arithmetic, so that `torch.compile` fuses each into the step."""

from collections.abc import Callable

import torch
from torch import Tensor

FLOOR = 0.01  # below this, the relative losses turn absolute

ERRORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    # A linear output can be negative. There the error grows on linearly, with the slope that it has at zero.
    "log_l1": lambda p, t: (torch.log((p.relu() + FLOOR) / (t + FLOOR)) + (p - p.relu()) / FLOOR).abs(),
    "relative_l2": lambda p, t: (p - t).square() / (p.detach().square() + FLOOR),
    "mse": lambda p, t: (p - t).square(),
    "l1": lambda p, t: (p - t).abs(),
    "smooth_l1": lambda p, t: torch.nn.functional.smooth_l1_loss(p, t, reduction="none"),
}


def mean_loss(name: str, predicted: Tensor, target: Tensor) -> Tensor:
    if predicted.shape != target.shape:
        raise ValueError(
            f"{name}: prediction {tuple(predicted.shape)} and target {tuple(target.shape)} differ in shape"
        )
    return ERRORS[name](predicted, target).mean()
