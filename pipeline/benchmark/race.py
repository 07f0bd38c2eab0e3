"""Timing cases against each other. They take turns, so that a noisy machine slows all of them alike."""

import dataclasses
import logging
import multiprocessing
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from pipeline.benchmark import worker
from pipeline.benchmark.case import Case
from pipeline.errors import cause_of

log = logging.getLogger(__name__)

Row = dict[str, Any]
CACHES = ("DRJIT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH")


def cold_caches(folder: str) -> dict[str, str]:
    """Dr.Jit 1.4 keeps its cache in HOME, and Inductor its headers in TMPDIR."""
    return {name: f"{folder}/{name}" for name in CACHES} | {"HOME": folder, "TMPDIR": folder}


@contextmanager
def process(cold: bool = False, cores: int | None = None) -> Iterator[ProcessPoolExecutor]:
    """A worker. A cold one has empty caches for every compiler."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_DEFAULT_MATMUL_PRECISION": "highest"}
        environment |= cold_caches(folder) if cold else {}
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), worker.prepare, (environment, cores)) as pool:
            yield pool


def race(entrants: Mapping[Case, ProcessPoolExecutor], rounds: int, seconds: float) -> list[Row]:
    """A row for each case. One that cannot run here has the reason under `unavailable`."""
    rows = {case: dataclasses.asdict(case) for case in entrants}
    steps: dict[Case, int] = {}
    for case, pool in entrants.items():
        try:
            rows[case] |= pool.submit(worker.build, case).result()
            granule = rows[case].pop("granule")
            estimate = min(pool.submit(worker.seconds_per_step, case, n).result() for n in (granule, max(granule, 2)))
            steps[case] = granule * max(1, round(seconds / estimate / granule))
        except Exception as error:  # a missing peer must not cost the other figures
            rows[case]["unavailable"] = cause_of(error)
            log.warning(f"{case.way} cannot run here: {cause_of(error)}")

    times: dict[Case, list[float]] = {case: [] for case in steps}
    for _ in range(rounds):
        for case, count in steps.items():
            times[case].append(1e6 * entrants[case].submit(worker.seconds_per_step, case, count).result())
    for case, values in times.items():
        low, median, high = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
        rows[case] |= {"step_us": median, "spread": (high - low) / median, "rounds_us": values}
        rows[case] |= entrants[case].submit(worker.finish, case).result()
    return list(rows.values())
