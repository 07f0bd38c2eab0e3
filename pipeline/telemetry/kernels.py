"""Counting Dr.Jit's kernel launches, and noticing when it compiles a kernel anew.

After warm-up, sampling should launch the same kernel every time. A new source means that a changing number, such as a
seed, is being written into the kernel, and each such launch pays for a compilation.
"""

from typing import NamedTuple

import drjit as dr


class KernelCount(NamedTuple):
    """What Dr.Jit has run since the last count."""

    launches: int
    new_sources: int  # the kernels that the monitor had not seen before


class KernelMonitor:
    """Reads Dr.Jit's history of kernels, which `dr.JitFlag.KernelHistory` must have switched on.

    Attributes:
        ahead: How many of the launches so far draw samples for later steps. The training loop sets it, and those
            launches are then counted with the steps that they serve.
    """

    def __init__(self) -> None:
        self.seen_hashes: set[str] = set()
        self.ahead = 0
        self.held_back = 0  # what `ahead` was at the last count
        dr.kernel_history_clear()

    def drain(self) -> KernelCount:
        """Count the kernels in the history and empty it, since it grows without limit. This waits for the device."""
        # Dr.Jit's `cache_hit` is also true of a kernel from its disk cache, where a leaking seed would hide on a second
        # run. So we compare the hashes of the sources.
        hashes = [kernel["hash"] for kernel in dr.kernel_history([dr.KernelType.JIT])]
        new_hashes = set(hashes) - self.seen_hashes
        self.seen_hashes |= new_hashes

        launches = len(hashes) + self.held_back - self.ahead
        self.held_back = self.ahead
        return KernelCount(launches, new_sources=len(new_hashes))
