"""The fused CPU engine's Python side, which gives the kernel its memory and its threads."""

import ctypes
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from pipeline.config import TrainConfig
from pipeline.model.layout import CHANNELS
from pipeline.training_engines.base import Engine, State, fused_stages
from pipeline.training_engines.cpu.exchange import StateAddresses
from pipeline.training_engines.cpu.plan import KernelPlan, aligned_zeros, count_shards
from pipeline.training_engines.cpu.steps import COUNTERS_LENGTH, StepArguments, StepConstants, kernel_for
from pipeline.training_engines.formula import Recorded
from pipeline.training_engines.losses import loss_name

_LINUX_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_YIELD_CORE = ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield
_YIELD_CORE_ADDRESS = ctypes.cast(_YIELD_CORE, ctypes.c_void_p).value or 0


def _other_cores() -> set[int]:
    """Return the cores that this process may use, except the one that this thread is on. Only Linux tells us."""
    if _LINUX_LIBC is None:
        return set()
    return os.sched_getaffinity(0) - {_LINUX_LIBC.sched_getcpu()}


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """Let this thread treat denormal floats as zero.

    The moments of dead units decay to denormals, which some CPUs handle a hundred times more slowly.
    """
    was_flushing = bool(np.float32(1e-37) * np.float32(1e-3) == 0)  # PyTorch can set the mode, but not read it.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)


class FusedCpuEngine(Engine):
    """Trains a plain MLP on the CPU, with a kernel that is compiled for its shape.

    It uses up to `threads` threads, the calling one included. Their number has no effect on the results.
    """

    name = "fused"

    def __init__(self, state: State, config: TrainConfig, threads: int) -> None:
        super().__init__(state, config)
        plan = KernelPlan(
            stages=fused_stages(state),
            row_length=self.layout.length,
            loss=state.loss if isinstance(state.loss, Recorded) else loss_name(config, self.output),
            exp_output=self.output == "exp",
            is_soap=config.optimizer.name == "soap",
            gradient_length=self.layout.gradient_length if state.learns_inputs else 0,
        )
        self.kernel = kernel_for(plan)
        self.load_state = self.kernel.function("load", len(StateAddresses._fields))
        self.store_state = self.kernel.function("store", len(StateAddresses._fields))
        self.take_steps = self.kernel.function("take_steps", len(StepArguments._fields))

        self.shard_count = count_shards(config.batch_size)
        self.shared = aligned_zeros(plan.shared_size)
        self.shards = aligned_zeros(self.shard_count * plan.shard_size)
        self.scratches = [aligned_zeros(plan.scratch_size) for _ in range(min(threads, self.shard_count))]
        constants = StepConstants(
            mean_blend=1 - config.optimizer.beta1,
            variance_blend=1 - config.optimizer.beta2,
            error_weight=1 / (CHANNELS * config.batch_size),
        )
        self.constants = np.array(constants, np.float32)
        self.workers = ThreadPoolExecutor(threads, thread_name_prefix="fused")

    def run(self, batches: Tensor, rates: Tensor, by_inputs: Tensor | None) -> Tensor:
        tensors = (batches, rates, self.weights, *([] if by_inputs is None else [by_inputs]))
        if any(tensor.dtype != torch.float32 or not tensor.is_cpu for tensor in tensors):
            raise ValueError("the fused CPU engine reads float32 on the CPU")
        losses = np.empty(len(batches), np.float32)
        counters = np.zeros(COUNTERS_LENGTH, np.int64)
        arguments = StepArguments(
            scratch=self.scratches[0].ctypes.data,
            shared=self.shared.ctypes.data,
            shards=self.shards.ctypes.data,
            batches=batches.data_ptr(),
            rates=rates.data_ptr(),
            losses=losses.ctypes.data,
            by_inputs=0 if by_inputs is None else by_inputs.data_ptr(),
            counters=counters.ctypes.data,
            constants=self.constants.ctypes.data,
            yield_core=_YIELD_CORE_ADDRESS,
            steps=len(batches),
            steps_done=self.state.step,
            batch_size=batches.shape[1],
            shard_count=self.shard_count,
            refresh_interval=self.config.optimizer.refresh_interval,
            wants_by_inputs=int(by_inputs is not None),
        )
        state_addresses = self._state_addresses()

        # Every thread makes the same call, with scratch memory of its own.
        self.load_state(*state_addresses)
        calls = [
            self.workers.submit(self._work, arguments._replace(scratch=scratch.ctypes.data), _other_cores())
            for scratch in self.scratches[1:]
        ]
        try:
            self._work(arguments)
        finally:
            wait(calls)
            self.store_state(*state_addresses)
        return torch.from_numpy(losses)

    def _state_addresses(self) -> StateAddresses[int]:
        addresses = {name: tensor.data_ptr() for name, tensor in self.state.tensors().items()}
        return StateAddresses(
            shared=self.shared.ctypes.data,
            weights=addresses["weights"],
            mean=addresses["mean"],
            variance=addresses["variance"],
            basis=addresses.get("basis", 0),
            covariance=addresses.get("covariance", 0),
        )

    def _work(self, arguments: StepArguments[int], cores: set[int] | None = None) -> None:
        # Linux tends to wake a worker on its waker's core, and takes milliseconds to move it. So we move it ourselves.
        if cores:
            os.sched_setaffinity(0, cores)  # of this thread alone
        with _flushing_denormals():
            self.take_steps(*arguments)

    def close(self) -> None:
        self.workers.shutdown()
