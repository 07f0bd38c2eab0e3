"""Turning each interval's losses, times and kernels into a report, and the intervals into a summary."""

import logging
import math
import statistics
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pipeline.errors import Diverged
from pipeline.telemetry.board import Board
from pipeline.telemetry.clock import PHASES, Clock, Lap
from pipeline.telemetry.kernels import KernelMonitor
from pipeline.training_engines.base import Engine

log = logging.getLogger(__name__)

MAX_PENDING_SPANS = 4096  # bounds memory when log_interval is huge
# Training empties the processor's caches, so a report costs several times as much alone as it does among others. Short
# intervals therefore wait for one another, for up to this long.
PUBLISHING_SECONDS = 0.25
RECOMPILE_CAUSES = {
    "drjit": "Dr.Jit compiled a new kernel after warm-up. Most likely a Python number that changes, such as a seed or "
    "a counter, reaches the material's eval or sample and is baked into the source. Pass it through dr.opaque.",
    "torch": "torch.compile compiled again after warm-up. Most likely a shape or a global PyTorch setting changed. "
    "Run with TORCH_LOGS=recompiles to see which.",
}


class _Interval(NamedTuple):
    """An interval that has ended, and has not been shown yet."""

    last_step: int
    lap: Lap
    loss: float
    counts: Counter[str]
    validate: Callable[[], float]


class Reporter:
    """Collects losses and timings, and reports once an interval.

    Make one when warm-up is over: whatever compiles from then on counts as a recompile. `validate_later` is called as
    an interval ends. It returns a function for the SMAPE at that step, which is called when the interval is shown.
    """

    def __init__(
        self,
        engine: Engine,
        kernels: KernelMonitor,
        board: Board,
        show: Callable[[int, str], None],
        validate_later: Callable[[], Callable[[], float]],
    ) -> None:
        self.engine = engine
        self.kernels = kernels
        self.board = board
        self.show = show
        self.validate_later = validate_later
        self.unpublished: list[_Interval] = []
        self.next_publishing = 0.0  # by time.perf_counter
        self.smape = math.inf  # on the validation samples, at the last report
        self.compilations = engine.compilations
        self.pending: list[Tensor] = []
        self.loss_sum = 0.0
        self.interval: Counter[str] = Counter()
        self.total: Counter[str] = Counter()
        self.times: dict[str, list[float]] = {name: [] for name in ("step", *PHASES)}
        self.loss: float | None = None
        kernels.drain()
        self.clock = Clock(engine.weights.device.type)

    def add(self, losses: Tensor) -> None:
        """Keep a span's losses, [steps], without waiting for the device."""
        self.pending.append(losses)
        if len(self.pending) >= MAX_PENDING_SPANS:
            self.settle()

    def settle(self) -> None:
        """Wait for the device, and stop the run if it has diverged."""
        if not self.pending:
            return
        losses = (torch.cat(self.pending) if len(self.pending) > 1 else self.pending[0]).cpu().numpy()
        self.pending.clear()
        total = float(losses.sum(dtype=np.float64))
        if not math.isfinite(total):
            self.publish()
            first_step = self.engine.state.step - len(losses) + 1
            raise self._diverged("The loss", first_step + int(np.isfinite(losses).argmin()))

        self.clock.settle()
        launches, new_sources = self.kernels.drain()
        new_graphs = self.engine.compilations - self.compilations
        self.compilations = self.engine.compilations
        counts = self.interval
        counts["steps"] += len(losses)
        counts["launches"] += launches
        counts["drjit"] += new_sources
        counts["torch"] += new_graphs
        self.loss_sum += total

    def check_state(self) -> None:
        """Stop the run if a weight is not finite. The losses do not show what the latest update did."""
        self.settle()
        self.publish()
        state = self.engine.state
        if not all(
            tensor.isfinite().all() for tensor in (self.engine.weights, *state.moments.values(), *state.squares)
        ):
            raise self._diverged("A weight or its gradient", self.engine.state.step)

    def _diverged(self, what: str, step: int) -> Diverged:
        config = self.engine.config
        remedy = "Lower optimizer.lr"
        if not config.optimizer._target_:
            remedy += f" (now {config.optimizer.lr:g})"
        if config.loss != "log_l1":
            remedy += ", or use loss=log_l1"
        return Diverged(f"{what} stopped being finite at step {step}, so no model was written. {remedy}.")

    def report(self, unused_fraction: float) -> None:
        """End an interval. `unused_fraction` is how much of the current chunk is left for later intervals."""
        self.settle()
        validate = self.validate_later()
        lap = self.clock.lap(unused_fraction)
        loss = self.loss_sum / self.interval["steps"]
        self.unpublished.append(_Interval(self.engine.state.step, lap, loss, self.interval, validate))
        self.interval = Counter()
        self.loss_sum = 0.0
        if self.engine.config.stop.smape or time.perf_counter() >= self.next_publishing:
            self.publish()

    def publish(self) -> None:
        """Validate and show the intervals that have ended. Each is charged an equal part of the time."""
        intervals = self.unpublished
        if not intervals:
            return
        self.unpublished = []
        started = time.perf_counter()
        smapes = [interval.validate() for interval in intervals]
        validation_seconds = (time.perf_counter() - started) / len(intervals)
        for interval, smape in zip(intervals, smapes, strict=True):
            self._show(interval, smape, interval.lap.seconds + validation_seconds)

        # A panel cannot include the time that it takes to write it, but the summary does.
        ended = time.perf_counter()
        for interval in intervals:
            seconds = interval.lap.seconds + (ended - started) / len(intervals)
            for name, spent in {"step": seconds, **interval.lap.phases}.items():
                self.times[name].append(1e3 * spent / interval.counts["steps"])
        self.clock.started += ended - started
        self.next_publishing = ended + PUBLISHING_SECONDS

    def _show(self, interval: _Interval, smape: float, seconds: float) -> None:
        step = interval.last_step
        counts = interval.counts
        steps = counts["steps"]
        ms = {name: 1e3 * spent / steps for name, spent in {"step": seconds, **interval.lap.phases}.items()}
        samples_per_s = steps * self.engine.config.batch_size / seconds
        self.loss = interval.loss
        self.smape = smape

        scalars = {f"time/{name}_ms": value for name, value in ms.items()} | {
            "loss/train": self.loss,
            "quality/validation_smape": self.smape,
            "throughput/samples_per_s": samples_per_s,
            "kernels/per_step": counts["launches"] / steps,
            "kernels/recompiles": counts["drjit"],
            "kernels/torch_recompiles": counts["torch"],
        }
        self.board.scalars(step, scalars)
        latents = f", latents {ms['latents']:.3f}" if ms["latents"] else ""
        self.show(
            step,
            f"loss {self.loss:.3e}  SMAPE {self.smape:.2%}  "
            f"{ms['step']:.3f} ms/step (sample {ms['sample']:.3f}, hand-off {ms['handoff']:.3f}, "
            f"train {ms['train']:.3f}{latents})  {samples_per_s / 1e6:.2f}M samples/s  "
            f"{counts['launches'] / steps:.3g} kernels/step  "
            f"recompiles {counts['drjit']} Dr.Jit, {counts['torch']} torch",
        )
        for compiler, cause in RECOMPILE_CAUSES.items():
            if counts[compiler] and not self.total[compiler]:
                log.warning(f"By step {step}, {cause}")
        self.total.update(counts)

    def summary(self) -> dict[str, Any]:
        """Return the last loss, median times and counts of kernels, or nothing before an interval has ended."""
        self.publish()
        if self.loss is None:
            return {}
        return {
            "loss": self.loss,
            **{f"{name}_ms": statistics.median(values) for name, values in self.times.items()},
            "kernels_per_step": self.total["launches"] / self.total["steps"],
            "recompiles": self.total["drjit"] + self.total["torch"],
        }
