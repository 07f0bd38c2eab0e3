"""Fitting a scene's materials side by side, in processes that report their progress and end with their parent."""

import dataclasses
import multiprocessing
import os
import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import NamedTuple

from pipeline.config import Settings, thread_count
from pipeline.run_folder import RunFolder
from pipeline.runtime import available_cores
from pipeline.scenes.fitting import Fitted, fit_group
from pipeline.scenes.survey import IdenticalMaterials
from pipeline.telemetry import console

MAX_WORKERS = 8  # each holds PyTorch and a material, about 0.7 GB
TEXTURE_COST = 4  # in uniform materials, for the estimate of the time left
WORKER_COST = 2  # of starting one
RELAY_SECONDS = 0.5  # between two looks at the workers' lines
GRACE_SECONDS = 1.0  # in which a worker that has had Ctrl-C too can save its checkpoint

_lines: "SimpleQueue[str]"  # in a worker: where its lines of progress go


class Job(NamedTuple):
    group: IdenticalMaterials
    folder: Path


def cost(group: IdenticalMaterials) -> int:
    return TEXTURE_COST if group.is_textured else 1


def _exit_when_closed(lifeline: Connection) -> None:
    with suppress(EOFError, OSError):
        lifeline.recv_bytes()
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def _start_worker(lifeline: Connection, lines: "SimpleQueue[str]") -> None:
    global _lines
    _lines = lines
    threading.Thread(target=_exit_when_closed, args=(lifeline,), daemon=True).start()


def _fit_in_worker(job: Job, settings: Settings, cores: int) -> Fitted:
    return fit_group(job.group, settings, job.folder, cores, _lines.put)


@contextmanager
def _pool(workers: int) -> Iterator[tuple[ProcessPoolExecutor, "SimpleQueue[str]"]]:
    """Yield some workers, and the queue of their lines.

    Each waits on a pipe to which nothing is ever written. However this process ends, the system closes that pipe.
    """
    context = multiprocessing.get_context("spawn")
    lines = context.SimpleQueue()
    lifeline, our_end = context.Pipe(duplex=False)
    with lifeline, our_end, ProcessPoolExecutor(workers, context, _start_worker, (lifeline, lines)) as pool:
        try:
            yield pool, lines
        except BaseException:
            our_end.close()  # or the pool would wait for all the fits that are left
            raise


def _fit_in_workers(jobs: list[Job], settings: Settings, workers: int) -> Iterator[tuple[IdenticalMaterials, Fitted]]:
    """Fit in several processes. They beat threads, which start-up, the lobes' fit and scoring leave idle."""
    cores = thread_count(settings.config.threads) or available_cores()
    cores_each = max(cores // workers, 1)
    settings = dataclasses.replace(settings, config=dataclasses.replace(settings.config, threads="auto"))
    costliest_first = sorted(jobs, key=lambda job: -cost(job.group))

    with _pool(workers) as (pool, lines):
        pending = {pool.submit(_fit_in_worker, job, settings, cores_each): job.group for job in costliest_first}
        while pending:
            ended, _ = wait(pending, RELAY_SECONDS, FIRST_COMPLETED)
            while not lines.empty():
                console.aside(lines.get())
            for future in ended:
                if isinstance(future.exception(), BrokenProcessPool):
                    yield pending.pop(future), Fitted("failed: a worker was killed. Convert again with threads=1.")
                else:
                    yield pending.pop(future), future.result()


def side_by_side(
    jobs: list[Job], settings: Settings, workers: int
) -> Generator[tuple[IdenticalMaterials, Fitted], None, None]:
    """Do every job, and yield each group with its result as it ends."""
    # Workers get the unfinished fits, if those repay starting them. A user's plugin exists only in this process.
    for_workers = [job for job in jobs if job.group.is_builtin and not RunFolder(job.folder).summary.exists()]
    total_cost = sum(cost(job.group) for job in for_workers)
    workers = min(workers, MAX_WORKERS, len(for_workers), total_cost // WORKER_COST)
    if workers <= 1:
        for_workers = []

    elsewhere = {job.folder for job in for_workers}
    for job in jobs:
        if job.folder not in elsewhere:
            yield job.group, fit_group(job.group, settings, job.folder, available_cores(), console.aside)
    if for_workers:
        yield from _fit_in_workers(for_workers, settings, workers)
