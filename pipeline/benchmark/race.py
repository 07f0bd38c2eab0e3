"""Timing cases against each other. They take turns, so that a noisy machine slows all of them alike."""

import dataclasses
import logging
import multiprocessing
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import cast

import numpy as np

from pipeline.benchmark import worker
from pipeline.benchmark.case import Case
from pipeline.benchmark.results import TimedCase
from pipeline.errors import cause_of

log = logging.getLogger(__name__)

CACHES = ("DRJIT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH")


def cold_caches(folder: str) -> dict[str, str]:
    """Return the environment variables that move every compiler's cache into an empty folder."""
    environment = {name: f"{folder}/{name}" for name in CACHES}
    # Dr.Jit 1.4 keeps its cache in the home folder, or on Windows in the temporary one, as Inductor does its headers.
    return environment | dict.fromkeys(("HOME", "TMPDIR", "TMP", "TEMP"), folder)


@contextmanager
def process(cold: bool = False, cores: int | None = None) -> Iterator[ProcessPoolExecutor]:
    """Start a worker process. A cold one has empty caches, and `cores` limits the cores that it may use."""
    # JAX must leave GPU memory for the other methods, and multiply in float32 as they do.
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_DEFAULT_MATMUL_PRECISION": "highest"}
    with tempfile.TemporaryDirectory() as folder:
        if cold:
            environment |= cold_caches(folder)
        with ProcessPoolExecutor(
            max_workers=1,
            mp_context=multiprocessing.get_context("spawn"),
            initializer=worker.prepare,
            initargs=(environment, cores),
        ) as pool:
            yield pool


def _seconds_per_step(pool: Executor, case: Case, steps: int) -> float:
    return pool.submit(worker.seconds_per_step, case, steps).result()


def _steps_per_turn(pool: Executor, case: Case, granule: int, seconds: float) -> int:
    """Return the multiple of `granule` steps that takes about that many seconds."""
    # The first trial may still compile something, so the faster of two counts.
    first_trial = _seconds_per_step(pool, case, granule)
    second_trial = _seconds_per_step(pool, case, max(granule, 2))
    seconds_per_granule = granule * min(first_trial, second_trial)
    return granule * max(1, round(seconds / seconds_per_granule))


def race(entrants: Mapping[Case, Executor], rounds: int, seconds: float) -> list[TimedCase]:
    """Time each case in its worker, and return a row for each.

    In each of the `rounds`, every case gets one turn of about `seconds`.
    """
    rows = {case: cast(TimedCase, dataclasses.asdict(case)) for case in entrants}

    # Set every method up, and find how many steps fill its turn.
    steps_per_turn: dict[Case, int] = {}
    for case, pool in entrants.items():
        try:
            rows[case].update(pool.submit(worker.build, case).result())
            steps_per_turn[case] = _steps_per_turn(pool, case, rows[case].pop("granule"), seconds)
        except Exception as error:  # A library that is missing must not cost us the other measurements.
            rows[case]["unavailable"] = cause_of(error)
            log.warning(f"{case.way} cannot run here: {cause_of(error)}")

    # Take turns.
    times_us: dict[Case, list[float]] = {case: [] for case in steps_per_turn}
    for _ in range(rounds):
        for case, steps in steps_per_turn.items():
            times_us[case].append(1e6 * _seconds_per_step(entrants[case], case, steps))

    # Sum up each method's turns.
    for case, times in times_us.items():
        lower_quartile, median, upper_quartile = np.quantile(times, [0.25, 0.5, 0.75]).tolist()
        row = rows[case]
        row["step_us"] = median
        row["spread"] = (upper_quartile - lower_quartile) / median
        row["rounds_us"] = times
        row.update(entrants[case].submit(worker.finish, case).result())
    return list(rows.values())
