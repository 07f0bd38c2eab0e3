"""The stopwatch of a whole run, which books every second to one stage.

    with stage("baking"):
        latents = domain.make_latents()

Stages nest, and a second counts only for the innermost. Outside `timing`, a stage does nothing.

A sweep's job begins where the one before it ended, and `pipeline.fit` begins with the call.
"""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

# The stages in the order of a run, and what shortens each.
STAGES = {
    "start-up": "It is mostly imports, so put many fits into one sweep (-m) or one Python program.",
    "loading": "Smaller files shorten it.",
    "baking": "A lower texture.resolution shortens it.",
    "compiling": "Kernels are cached, so the next run of this material and network spends less on it.",
    "sampling": "More sampling.reuse or more threads shorten it.",
    "steps": "Fewer steps, a smaller model.width or stop.smape shorten it.",
    "latents": "texture.latents=baked leaves it out, for a less exact fit.",
    "lobes": "They are cached for the next run of this material, and lobes=few fits fewer.",
    "scoring": "Only its validation can be shortened, by a longer log_interval.",
    "saving": "A longer checkpoint_interval, or a folder on a faster disk, shortens it.",
}
FIRST_STAGE = "start-up"
NOTABLE_SHARE = 0.01  # of the whole time. A description leaves out the stages below it.


def _wait_for_devices() -> None:
    """Let work that runs in the background end, so that it counts for the stage that started it."""
    if drjit := sys.modules.get("drjit"):
        drjit.sync_thread()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()


@dataclass
class _Stopwatch:
    booked_until: float  # by time.perf_counter
    stage: str = FIRST_STAGE
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))

    def switch_to(self, stage: str) -> None:
        now = time.perf_counter()
        self.seconds[self.stage] += now - self.booked_until
        self.booked_until = now
        self.stage = stage


@dataclass
class _Unbooked:
    """The time of this process that no run has been charged for yet."""

    since: float  # the start of Python, and later the end of the latest run
    import_seconds: float = 0.0


# Until this package is imported, Python only computes. So its processor time says how long ago it started.
_UNBOOKED = _Unbooked(since=time.perf_counter() - time.process_time())
_RUNNING: ContextVar[_Stopwatch | None] = ContextVar("stopwatch", default=None)


@contextmanager
def importing() -> Iterator[None]:
    """Count an import as part of the next run's start-up."""
    started = time.perf_counter()
    yield
    _UNBOOKED.import_seconds += time.perf_counter() - started


@contextmanager
def timing(owns_process: bool = False) -> Iterator[None]:
    """Time a run. It is also a decorator.

    Args:
        owns_process: Whether the process does nothing but runs, as a command does. The run then begins with Python
            itself, or in a sweep with the end of the job before it.
    """
    began = _UNBOOKED.since if owns_process else time.perf_counter() - _UNBOOKED.import_seconds
    _UNBOOKED.import_seconds = 0.0
    stopwatch = _Stopwatch(began)
    token = _RUNNING.set(stopwatch)
    try:
        yield
    finally:
        _RUNNING.reset(token)
        _UNBOOKED.since = stopwatch.booked_until


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Book the block's time to one of STAGES. It is also a decorator. It waits for the GPU, so keep it out of steps."""
    stopwatch = _RUNNING.get()
    if stopwatch is None:
        yield
        return
    outer = stopwatch.stage
    _wait_for_devices()
    stopwatch.switch_to(name)
    try:
        yield
        _wait_for_devices()
    finally:
        stopwatch.switch_to(outer)


def rebook(name: str, seconds: float) -> None:
    """Move seconds from the current stage to another. This is for time that a finer clock has measured."""
    if stopwatch := _RUNNING.get():
        stopwatch.seconds[stopwatch.stage] -= seconds
        stopwatch.seconds[name] += seconds


def seconds_so_far() -> dict[str, float]:
    """Return the seconds of each of the run's stages."""
    stopwatch = _RUNNING.get()
    if stopwatch is None:
        return {}
    stopwatch.switch_to(stopwatch.stage)
    return dict(stopwatch.seconds)


def name_the_largest(seconds: Mapping[str, float]) -> str:
    """Return a line with the largest stage, and what shortens it."""
    largest = max(seconds, key=seconds.__getitem__)
    return f"The largest stage is {largest}, with {seconds[largest] / sum(seconds.values()):.0%}. {STAGES[largest]}"


def describe(seconds: Mapping[str, float]) -> str:
    """Return a run's last two lines: where its time went, and what would shorten it."""
    total = sum(seconds.values())
    notable = [f"{name} {spent:.2f}" for name, spent in seconds.items() if spent >= NOTABLE_SHARE * total]
    return f"Time: {total:.2f} s ({', '.join(notable)}).\n{name_the_largest(seconds)}"
