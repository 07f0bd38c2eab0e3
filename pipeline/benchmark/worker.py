"""The inside of a process that holds ways of training and times them on request.

Libraries read their environment once, so nothing heavy is imported before `prepare` has run.
"""

import importlib
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pipeline.benchmark.case import Case, Way

# By the first word of a way's name, unless the whole name is here.
HOMES = {
    "baked seed": "by_hand.InPyTorch",
    "hand-written": "by_hand.InPyTorch",
    "compiled model": "by_hand.InPyTorch",
    "drjit.nn": "by_hand.InDrJit",
    "eager": "ours.Ours",
    "compiled": "ours.Ours",
    "fused": "ours.Ours",
    "JAX": "in_jax.InJax",
    "peak": "pieces.Peak",
    "SGEMM": "pieces.Sgemm",
    "loss": "pieces.Loss",
}
_WAYS: dict[Case, Way] = {}


def prepare(environment: dict[str, str], cores: int | None) -> None:
    os.environ.update(environment)
    if cores and hasattr(os, "sched_setaffinity"):  # XLA has no dependable setting for its threads
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _resources(case: Case) -> Iterator[None]:
    from pipeline.training.resources import resources

    with resources(case.variant, case.threads, case.precision):
        yield


def build(case: Case) -> dict[str, Any]:
    module, name = (HOMES.get(case.way) or HOMES[case.way.split()[0]]).split(".")
    way_class = getattr(importlib.import_module(f"pipeline.benchmark.{module}"), name)
    with _resources(case):
        started = time.perf_counter()
        way = _WAYS[case] = way_class(case)
        first_step_s = time.perf_counter() - started
        getattr(way, "tune", lambda: None)()
    return {"first_step_s": first_step_s, "granule": way.granule, "flops": way.flops()}


def seconds_per_step(case: Case, steps: int) -> float:
    with _resources(case):
        started = time.perf_counter()
        _WAYS[case].run(steps)
        return (time.perf_counter() - started) / steps


def finish(case: Case) -> dict[str, Any]:
    way = _WAYS.pop(case)
    with _resources(case):
        counts = {"kernels_per_step": way.kernels_per_step(), "telemetry_share": way.telemetry_share}
        counts["launches_per_step"] = (counts["kernels_per_step"] or 0) + way.device_launches_per_step()
        way.close()
    return counts
