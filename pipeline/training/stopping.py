"""Ending a run early. Most of a fit's accuracy comes as the rate falls, so an early end is planned, never a cut."""

import time
from collections.abc import Callable

import numpy as np
from torch import Tensor

from pipeline.engines.base import Engine
from pipeline.engines.schedule import Ending, decay

TRIAL_STEPS = 100
WORTH_A_TRIAL = 30  # bringing the rate down divides the error by less than this
MARGIN = 0.9  # the final figure is taken on other samples than the validation


class Stopper:
    def __init__(self, engine: Engine, validate: Callable[[], float], seconds_before: float) -> None:
        self.engine, self.state, self.config, self.validate = engine, engine.state, engine.config, validate
        self.started, self.first_step, self.seconds_before = time.perf_counter(), self.state.step, seconds_before

    def _end_in(self, steps: int, reason: str) -> None:
        state, config = self.state, self.config
        share = decay(config.optimizer.schedule, config.steps, np.array(float(state.step)), state.ending)
        state.ending = Ending(state.step, min(state.step + steps, config.steps), float(share), reason)

    def watch_the_clock(self) -> None:
        """Aim the rate's fall at the step that the time will last for, as the speed so far has it."""
        state, limit, spent = self.state, self.config.stop.seconds, time.perf_counter() - self.started
        if limit is None or state.step >= state.last_step(self.config):
            return
        steps_left = max(int((limit - self.seconds_before - spent) * (state.step - self.first_step) / spent), 1)
        if state.step + steps_left < state.last_step(self.config) or (
            state.ending and state.ending.reason == "seconds"
        ):
            self._end_in(steps_left, "seconds")

    def watch_the_error(self, smape: float, chunk: Tensor) -> None:
        """Try a short fall of the rate, and undo it. If that reaches the goal, the real and longer one will."""
        state, goal = self.state, self.config.stop.smape
        steps = max(state.step // 5, TRIAL_STEPS)
        if goal is None or not smape < WORTH_A_TRIAL * goal or state.step + steps >= state.last_step(self.config):
            return
        if state.ending and state.ending.reason == "smape":
            return
        with state.preserved():
            self._end_in(len(trial := chunk[:TRIAL_STEPS]), "smape")
            self.engine.advance(trial)
            is_in_reach = min(smape, self.validate()) <= MARGIN * goal
        if is_in_reach:
            self._end_in(steps, "smape")
