"""The inside of a worker process, which holds methods of training and times them on request.

Libraries read their environment only once, so this module imports nothing heavy until `prepare` has run.
"""

import importlib
import os
import sys
import time
from contextlib import AbstractContextManager

from pipeline.benchmark.case import Case, Method
from pipeline.benchmark.results import TimedCase

# The class that implements each method. A name that is not listed is looked up by its first word.
HOMES = {
    "baked seed": "by_hand.InPyTorch",
    "hand-written": "by_hand.InPyTorch",
    "hand-written, tuned": "by_hand.TunedPyTorch",
    "compiled model": "by_hand.InPyTorch",
    "drjit.nn": "by_hand.InDrJit",
    "drjit.nn, tuned": "by_hand.TunedDrJit",
    "eager": "ours.Ours",
    "compiled": "ours.Ours",
    "fused": "ours.Ours",
    "JAX": "in_jax.InJax",
    "peak": "pieces.Peak",
    "SGEMM": "pieces.Sgemm",
    "loss": "pieces.Loss",
}
_METHODS: dict[Case, Method] = {}


def prepare(environment: dict[str, str], cores: int | None) -> None:
    """Set this process's environment, confine it to that many cores if a number is given, and silence it."""
    os.environ.update(environment)
    if cores and hasattr(os, "sched_setaffinity"):  # XLA has no dependable setting for its threads.
        allowed_cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, allowed_cores[-cores:])
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _resources(case: Case) -> AbstractContextManager[object]:
    from pipeline.training.resources import resources

    return resources(case.variant, case.threads, case.precision)


def build(case: Case) -> TimedCase:
    """Set up a case's method, and return what is known of it before the race."""
    home = HOMES.get(case.way) or HOMES[case.way.split()[0]]
    module_name, class_name = home.split(".")
    method_class = getattr(importlib.import_module(f"pipeline.benchmark.{module_name}"), class_name)
    with _resources(case):
        started = time.perf_counter()
        method = method_class(case)
        first_step_s = time.perf_counter() - started
        method.tune()
    _METHODS[case] = method
    return TimedCase(first_step_s=first_step_s, granule=method.granule, flops=method.flops())


def seconds_per_step(case: Case, steps: int) -> float:
    """Take that many steps with a method that `build` has set up, and return their mean time."""
    with _resources(case):
        started = time.perf_counter()
        _METHODS[case].run(steps)
        return (time.perf_counter() - started) / steps


def finish(case: Case) -> TimedCase:
    """Count a method's kernel launches, and release it."""
    method = _METHODS.pop(case)
    with _resources(case):
        drjit_launches = method.kernels_per_step()
        counts = TimedCase(kernels_per_step=drjit_launches, telemetry_share=method.telemetry_share)
        counts["launches_per_step"] = drjit_launches + method.device_launches_per_step()
        method.close()
    return counts
