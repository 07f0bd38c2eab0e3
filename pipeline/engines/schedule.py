"""The learning rate of each step. Engines take it as data, so a changing rate never causes a recompile."""

from typing import NamedTuple

import numpy as np

from pipeline.config import OptimizerConfig


class Ending(NamedTuple):
    """An early end: from the step `start`, the rate falls linearly from `share` of its peak to zero at `end`."""

    start: int
    end: int
    share: float
    reason: str  # the key of `stop` that set it


def decay(schedule: str, total_steps: int, done: np.ndarray, ending: Ending | None) -> np.ndarray:
    if ending:
        return ending.share * (ending.end - done) / (ending.end - ending.start)
    if schedule == "linear":
        return 1 - done / total_steps
    return (1 + np.cos(np.pi * done / total_steps)) / 2 if schedule == "cosine" else np.ones_like(done)


def step_sizes(
    optimizer: OptimizerConfig, total_steps: int, start: int, count: int, ending: Ending | None = None
) -> np.ndarray:
    """Of `count` steps from `start`, times Adam's bias correction. For a user's optimizer, as shares of its rate."""
    done = np.arange(start, start + count, dtype=np.float64)
    rate = (1 if optimizer._target_ else optimizer.lr) * np.minimum((done + 1) / max(optimizer.warmup_steps, 1), 1)
    rate *= decay(optimizer.schedule, total_steps, done, ending)
    if not optimizer._target_:
        rate = rate * np.sqrt(1 - optimizer.beta2 ** (done + 1)) / (1 - optimizer.beta1 ** (done + 1))
    return np.minimum(rate, np.finfo(np.float32).max).astype(np.float32)
