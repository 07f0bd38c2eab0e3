"""Sharing the cores out among xdist's workers. Idle threads of Dr.Jit, the fused engine and BLAS spin on them."""

import contextlib
import os

import drjit as dr
import torch
from threadpoolctl import threadpool_limits

NO_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_NUM_THREADS": "1"}  # Each is read when its library loads.
ALL_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def keep_to_this_workers():
    """Then `threads=auto` counts only these cores, and whatever spins costs no other worker its time."""
    torch.set_num_threads(1)
    threadpool_limits(1, "blas")
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    if 1 < workers <= len(ALL_CORES):
        index = int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw")) % workers
        own = ALL_CORES[index::workers]
        os.sched_setaffinity(0, own)
        dr.set_thread_count(len(own))  # With one, Mitsuba hangs on an EXR. So use `read_bitmap` and `write_bitmap`.


@contextlib.contextmanager
def all_of_them():
    """A process that starts in here sees the whole machine, as a user's does."""
    if not ALL_CORES:
        yield
        return
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, ALL_CORES)
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)
