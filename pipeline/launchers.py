"""What a job needs to know of the Hydra launcher that runs it. Nothing here may import Dr.Jit: see `claim_gpu`."""

import functools
import itertools
import os
from pathlib import Path

import filelock
from omegaconf import DictConfig


def parallel_jobs(launcher: DictConfig, cores: int) -> int:
    """Count the jobs that run on this machine at once. joblib counts a negative number back from the cores."""
    count = int(launcher.get("n_jobs", 1))
    return max(count if count > 0 else cores + 1 + count, 1)


def may_requeue(launcher: DictConfig) -> bool:
    """Tell whether a scheduler such as Slurm may stop the job and start it again."""
    return "submitit" in launcher["_target_"]


def claim_slot(folder: Path) -> tuple[int, filelock.BaseFileLock]:
    """Return the lowest number that no other process holds in this folder, and the lock that now holds it."""
    for slot in itertools.count():
        lock = filelock.FileLock(folder / f".worker-{slot}.lock", blocking=False, thread_local=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            continue
        return slot, lock
    raise AssertionError


@functools.cache  # once for each worker, which keeps the lock for life
def claim_gpu(sweep: Path) -> filelock.BaseFileLock | None:
    """Give this worker a GPU of its own. Dr.Jit is safe on device 0 only, and picks it when it is imported."""
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    # device_count asks NVML, and so does not start CUDA.
    gpus = visible.split(",") if visible is not None else [str(index) for index in range(torch.cuda.device_count())]
    if len(gpus) < 2:
        return None
    slot, lock = claim_slot(sweep)
    os.environ["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
    return lock
