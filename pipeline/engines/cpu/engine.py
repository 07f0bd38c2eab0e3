"""The fused CPU engine's Python side: it lends the kernel the tensors' memory, and threads."""

import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import torch
from torch import Tensor

from pipeline.config import TrainConfig
from pipeline.engines.base import Engine, State, fused_stages
from pipeline.engines.cpu import steps
from pipeline.engines.cpu.plan import Plan, aligned_zeros, count_shards
from pipeline.engines.losses import loss_name
from pipeline.model.layout import CHANNELS

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_YIELD = ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield


def _other_cores() -> set[int]:
    """Linux tends to wake a helper on its waker's core, and takes milliseconds to move it."""
    return os.sched_getaffinity(0) - {_LIBC.sched_getcpu()} if _LIBC else set()


class FusedCpuEngine(Engine):
    name = "fused"

    def __init__(self, state: State, config: TrainConfig, threads: int) -> None:
        super().__init__(state, config)
        optimizer, self.shard_count = config.optimizer, count_shards(config.batch_size)
        loss = loss_name(config, self.output)
        plan = Plan(fused_stages(state), self.layout.length, loss, self.output == "exp", optimizer.name == "soap")
        self.library = steps.kernel_for(plan)
        self.load, self.store = (self.library.function(name, 1 + len(steps.STATE)) for name in ("load", "store"))
        self.take_steps = self.library.function("take_steps", len(steps.ADDRESSES) + len(steps.COUNTS))
        self.shared, self.shards = aligned_zeros(plan.shared_size), aligned_zeros(self.shard_count * plan.shard_size)
        self.own = [aligned_zeros(plan.own_size) for _ in range(min(threads, self.shard_count))]
        self.numbers = np.array(
            [1 - optimizer.beta1, 1 - optimizer.beta2, 1 / (CHANNELS * config.batch_size)], np.float32
        )
        self.helpers = ThreadPoolExecutor(threads, thread_name_prefix="fused")

    def _work(self, own: np.ndarray, arguments: list[int], cores: set[int] | None = None) -> None:
        if cores:
            os.sched_setaffinity(0, cores)  # of this thread alone
        # The moments of dead units decay to denormals, which some CPUs handle a hundred times more slowly.
        was_flushing = np.float32(1e-37) * np.float32(1e-3) == 0
        torch.set_flush_denormal(True)
        try:
            self.take_steps(own.ctypes.data, *arguments)
        finally:
            torch.set_flush_denormal(bool(was_flushing))

    def run(self, batches: Tensor, rates: Tensor) -> Tensor:
        tensors = self.state.tensors()
        if any(x.dtype != torch.float32 or x.is_cuda for x in (batches, rates, self.weights)):
            raise ValueError("the fused CPU engine reads float32 on the CPU")
        losses, counters = np.empty(len(batches), np.float32), np.zeros(steps.COUNTERS, np.int64)
        state = [self.shared.ctypes.data, *(tensors[name].data_ptr() if name in tensors else 0 for name in steps.STATE)]
        arrays = (self.shared, self.shards, batches.numpy(), rates.numpy(), losses, counters, self.numbers)
        arguments = [*(array.ctypes.data for array in arrays), ctypes.cast(_YIELD, ctypes.c_void_p).value or 0]
        arguments += [
            len(batches),
            self.state.step,
            batches.shape[1],
            self.shard_count,
            self.config.optimizer.refresh_interval,
        ]

        self.load(*state)
        helping = [self.helpers.submit(self._work, own, arguments, _other_cores()) for own in self.own[1:]]
        try:
            self._work(self.own[0], arguments)
        finally:
            wait(helping)
            self.store(*state)
        return torch.from_numpy(losses)

    def close(self) -> None:
        self.helpers.shutdown()
