"""Counting Dr.Jit's kernels, and noticing when their source changes."""

from typing import NamedTuple

import drjit as dr


class KernelCount(NamedTuple):
    launches: int
    new_sources: int


class KernelMonitor:
    """Needs `dr.JitFlag.KernelHistory`. The history grows until it is drained, and draining waits for the device."""

    def __init__(self) -> None:
        self.seen: set[str] = set()
        dr.kernel_history_clear()

    def drain(self) -> KernelCount:
        # `cache_hit` is also true of a load from disk, where a leaking seed would hide: compare hashes instead.
        hashes = [kernel["hash"] for kernel in dr.kernel_history([dr.KernelType.JIT])]
        new = set(hashes) - self.seen
        self.seen |= new
        return KernelCount(len(hashes), len(new))
