"""The training loop's wall time, and how it divides among sampling, the hand-off, training and learning latents."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch

from pipeline import stages

# The phases of a step, and the stage of the whole run that each is part of.
PHASES = {"sample": "sampling", "handoff": "sampling", "train": "steps", "latents": "latents"}


@dataclass(frozen=True)
class Lap:
    """The seconds that an interval of steps took: in all, and in each of PHASES."""

    seconds: float
    phases: dict[str, float]


class _GpuTiming(NamedTuple):
    """Two marks in the GPU's stream of work. The time between them can be read once the GPU has passed both."""

    phase: str
    start: torch.cuda.Event
    end: torch.cuda.Event


class Clock:
    """A stopwatch with laps. On the device "cuda" it times phases by events, so the host need not wait for the GPU.

    Attributes:
        totals: The seconds spent in each phase during the current lap.
        unbooked: The same for all laps, until `book_stages`.
        latest: The seconds that each phase took when it last ran.
        deferred: The seconds of sampling that the last lap has passed on to this one. See `lap`.
    """

    def __init__(self, device: str) -> None:
        self.on_gpu = device == "cuda"
        self.unread: list[_GpuTiming] = []
        self.totals = dict.fromkeys(PHASES, 0.0)
        self.unbooked = dict.fromkeys(PHASES, 0.0)
        self.latest = dict.fromkeys(PHASES, 0.0)
        self.deferred = 0.0
        self.started = time.perf_counter()

    @contextmanager
    def phase(self, name: str, continues: bool = False) -> Iterator[None]:
        """Time the body of the `with` statement. With `continues`, it extends the latest phase of that name."""
        if self.on_gpu:
            # Events on the default stream bracket Dr.Jit's work too, since its stream is a blocking one.
            timing = _GpuTiming(name, torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True))
            timing.start.record()
            yield
            timing.end.record()
            self.unread.append(timing)
        else:
            started = time.perf_counter()
            yield
            self._add(name, time.perf_counter() - started, continues)

    def _add(self, name: str, seconds: float, continues: bool = False) -> None:
        self.totals[name] += seconds
        self.unbooked[name] += seconds
        if continues:
            self.latest[name] += seconds
        else:
            self.latest[name] = seconds

    def settle(self) -> None:
        """Wait for the GPU, and add the phases that it has run to the totals."""
        for timing in self.unread:
            timing.end.synchronize()
            milliseconds = timing.start.elapsed_time(timing.end)
            self._add(timing.phase, milliseconds / 1e3)
        self.unread.clear()

    def book_stages(self) -> None:
        """Move the phases' time from the stage that the loop runs in to their own stages."""
        self.settle()
        for name, seconds in self.unbooked.items():
            stages.rebook(PHASES[name], seconds)
        self.unbooked = dict.fromkeys(PHASES, 0.0)

    def lap(self, unused_fraction: float = 0.0) -> Lap:
        """Return the time since the last lap, and begin the next.

        One launch of the sampler may serve the steps of several laps, and each lap is charged for the part that it
        uses. Otherwise most laps could be free of sampling, and their median would flatter the run.

        Args:
            unused_fraction: The part of the latest launch's samples that later steps will use.
        """
        self.settle()
        now = time.perf_counter()
        deferred = unused_fraction * self.latest["sample"]
        correction = self.deferred - deferred
        phases = self.totals
        phases["sample"] += correction
        lap = Lap(now - self.started + correction, phases)

        self.started = now
        self.deferred = deferred
        self.totals = dict.fromkeys(PHASES, 0.0)
        return lap
