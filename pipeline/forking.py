"""Keeping a forked child from waiting on threads that only its parent has.

A fork copies one thread. Dr.Jit's pool is therefore emptied before it and refilled on both sides. PyTorch's pool is
OpenMP's, which cannot be restarted, so a child runs PyTorch on one thread, as a DataLoader's workers do.
This module imports neither library: one that is not loaded yet has no threads to lose.
"""

import os
import sys
from dataclasses import dataclass


@dataclass
class _Process:
    drjit_threads: int | None = None  # to restore after the fork that is under way
    has_lost_openmp: bool = False
    has_lost_cuda: bool = False


_PROCESS = _Process()


def pytorch_threads(wanted: int) -> int:
    """How many of these PyTorch can use in this process."""
    return 1 if _PROCESS.has_lost_openmp else wanted


def has_lost_cuda() -> bool:
    """Whether this is a fork of a process that was using the GPU, which CUDA does not allow."""
    return _PROCESS.has_lost_cuda


def _stop_drjit_workers() -> None:
    if drjit := sys.modules.get("drjit"):
        _PROCESS.drjit_threads = drjit.thread_count()
        drjit.sync_thread()
        drjit.set_thread_count(1)


def _restart_drjit_workers() -> None:
    if _PROCESS.drjit_threads:
        sys.modules["drjit"].set_thread_count(_PROCESS.drjit_threads)
    _PROCESS.drjit_threads = None


def _start_child() -> None:
    _restart_drjit_workers()
    if torch := sys.modules.get("torch"):
        _PROCESS.has_lost_openmp = True
        torch.set_num_threads(1)
    if mitsuba := sys.modules.get("mitsuba"):
        _PROCESS.has_lost_cuda |= str(mitsuba.variant()).startswith("cuda")


def watch_for_forks() -> None:
    if hasattr(os, "register_at_fork"):  # Windows cannot fork
        os.register_at_fork(
            before=_stop_drjit_workers, after_in_parent=_restart_drjit_workers, after_in_child=_start_child
        )
