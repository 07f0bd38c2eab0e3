"""Wall time and its phases. On a GPU the phases are timed with events, so that the host need not wait."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

PHASES = ("sample", "handoff", "train")


@dataclass(frozen=True)
class Lap:
    seconds: float
    phases: dict[str, float]


class Clock:
    def __init__(self, device: str) -> None:
        self.on_gpu = device == "cuda"
        self.events: list[tuple[str, torch.cuda.Event, torch.cuda.Event]] = []
        self.totals = dict.fromkeys(PHASES, 0.0)
        self.latest = dict.fromkeys(PHASES, 0.0)
        self.prepaid = 0.0
        self.started = time.perf_counter()

    @contextmanager
    def phase(self, name: str, continues: bool = False) -> Iterator[None]:
        """With `continues`, it is more of the latest phase of that name."""
        if self.on_gpu:
            # Events on the default stream bracket Dr.Jit's work too, since its stream is a blocking one.
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            start.record()
            yield
            end.record()
            self.events.append((name, start, end))
        else:
            started = time.perf_counter()
            yield
            self._add(name, time.perf_counter() - started, continues)

    def _add(self, name: str, seconds: float, continues: bool = False) -> None:
        self.totals[name] += seconds
        self.latest[name] = seconds + continues * self.latest[name]

    def settle(self) -> None:
        """Wait for the GPU, and read the events."""
        for name, start, end in self.events:
            end.synchronize()
            self._add(name, start.elapsed_time(end) / 1e3)
        self.events.clear()

    def lap(self, unused_share: float = 0.0) -> Lap:
        """The time since the last lap.

        `unused_share` of the latest launch serves later steps, and is charged to them. Otherwise most intervals
        could be free of sampling, and their median would flatter the run.
        """
        self.settle()
        now = time.perf_counter()
        prepaid = unused_share * self.latest["sample"]
        shift = self.prepaid - prepaid
        lap = Lap(now - self.started + shift, self.totals | {"sample": self.totals["sample"] + shift})
        self.started, self.prepaid, self.totals = now, prepaid, dict.fromkeys(PHASES, 0.0)
        return lap
