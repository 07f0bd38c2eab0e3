"""The learning rate of each step. Engines take it as data, so a changing rate never causes a recompile.

The rate is its peak, times a linear warm-up, times a decay, times Adam's bias correction.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.config import OptimizerConfig


class Ending(NamedTuple):
    """A plan to end a run early. It replaces the schedule's decay by a straight line down to zero."""

    start: int  # the step at which that line begins
    end: int  # the step at which it reaches zero, and the run stops
    fraction: float  # of the peak rate, at `start`
    reason: str  # the key of the setting `stop` that called for it


def decay(schedule: str, total_steps: int, done: NDArray[np.float64], ending: Ending | None) -> NDArray[np.float64]:
    """Return the fraction of the peak rate that is left after `done` steps, for an array of any shape."""
    if ending:
        return ending.fraction * (ending.end - done) / (ending.end - ending.start)
    if schedule == "linear":
        return 1 - done / total_steps
    if schedule == "cosine":
        return (1 + np.cos(np.pi * done / total_steps)) / 2
    return np.ones_like(done)


def step_sizes(
    optimizer: OptimizerConfig, total_steps: int, start: int, count: int, ending: Ending | None = None
) -> NDArray[np.float32]:
    """Return the learning rates [count] of the steps that follow the first `start`.

    A user's own optimizer has its own peak rate and bias correction, so for it these are fractions of that peak.
    """
    is_own_optimizer = bool(optimizer._target_)
    done = np.arange(start, start + count, dtype=np.float64)
    step_number = done + 1

    peak = 1 if is_own_optimizer else optimizer.lr
    warm_up = np.minimum(step_number / max(optimizer.warmup_steps, 1), 1)
    rate = peak * warm_up * decay(optimizer.schedule, total_steps, done, ending)

    # Adam's running averages start at zero, so at first they are too small by these factors.
    if not is_own_optimizer:
        mean_bias = 1 - optimizer.beta1**step_number
        variance_bias = 1 - optimizer.beta2**step_number
        rate = rate * np.sqrt(variance_bias) / mean_bias
    return np.minimum(rate, np.finfo(np.float32).max).astype(np.float32)
