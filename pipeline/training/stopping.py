"""Ending a run early. Most of a fit's accuracy comes as the rate falls, so an early end is planned, never a cut."""

import time
from collections.abc import Callable

import numpy as np
from torch import Tensor

from pipeline.training_engines.base import Engine
from pipeline.training_engines.schedule import Ending, decay

TRIAL_STEPS = 100
WORTH_A_TRIAL = 30  # bringing the rate down divides the error by less than this
MARGIN = 0.9  # the final error is measured on other samples than the validation


class Stopper:
    """Watches the clock and the validation error, and plans the run's `Ending` when either calls for one."""

    def __init__(self, engine: Engine, validate: Callable[[], float], seconds_before: float) -> None:
        self.engine = engine
        self.state = engine.state
        self.config = engine.config
        self.validate = validate
        self.started = time.perf_counter()
        self.first_step = self.state.step
        self.seconds_before = seconds_before  # of training, before the run was resumed

    def _end_in(self, steps: int, reason: str) -> None:
        """Plan for the learning rate to fall from where it is now, over this many steps."""
        state = self.state
        fraction = decay(self.config.optimizer.schedule, self.config.steps, np.array(float(state.step)), state.ending)
        end = min(state.step + steps, self.config.steps)
        state.ending = Ending(state.step, end, float(fraction), reason)

    def _is_ending_for(self, reason: str) -> bool:
        return self.state.ending is not None and self.state.ending.reason == reason

    def watch_the_clock(self) -> None:
        """Aim the rate's fall at the step that the time will last for, as the speed so far has it."""
        state = self.state
        limit = self.config.stop.seconds
        last_step = state.last_step(self.config)
        if limit is None or state.step >= last_step:
            return
        seconds_spent = time.perf_counter() - self.started
        seconds_left = limit - self.seconds_before - seconds_spent
        steps_left = max(int(seconds_left * (state.step - self.first_step) / seconds_spent), 1)
        if state.step + steps_left < last_step or self._is_ending_for("seconds"):
            self._end_in(steps_left, "seconds")

    def watch_the_error(self, smape: float, chunk: Tensor) -> None:
        """Try a short fall of the rate, and undo it. If that reaches the goal, the real and longer one will."""
        state = self.state
        goal = self.config.stop.smape
        steps = max(state.step // 5, TRIAL_STEPS)
        if goal is None or not smape < WORTH_A_TRIAL * goal or state.step + steps >= state.last_step(self.config):
            return
        if self._is_ending_for("smape"):
            return
        trial = chunk[:TRIAL_STEPS]
        with state.preserved():
            self._end_in(len(trial), "smape")
            self.engine.advance(trial)
            is_in_reach = min(smape, self.validate()) <= MARGIN * goal
        if is_in_reach:
            self._end_in(steps, "smape")
