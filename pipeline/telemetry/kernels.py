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
        self.ahead = self.held_back = 0  # launches for later steps, which are counted with those
        dr.kernel_history_clear()

    def drain(self) -> KernelCount:
        # `cache_hit` is also true of a load from disk, where a leaking seed would hide: compare hashes instead.
        hashes = [kernel["hash"] for kernel in dr.kernel_history([dr.KernelType.JIT])]
        new = set(hashes) - self.seen
        self.seen |= new
        launches, self.held_back = len(hashes) + self.held_back - self.ahead, self.ahead
        return KernelCount(launches, len(new))
