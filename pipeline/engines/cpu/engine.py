"""The fused CPU engine's Python side: it lends the kernel the tensors' memory, and threads."""

import ctypes
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
import torch
from numba.core import event
from torch import Tensor

from pipeline.config import TrainConfig
from pipeline.engines.base import Engine, State, fused_stages
from pipeline.engines.cpu import plan
from pipeline.engines.cpu.losses import LOSSES
from pipeline.engines.cpu.steps import COUNTERS, take_steps
from pipeline.engines.losses import loss_name

log = logging.getLogger(__name__)

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


class _CompileNotice(event.Listener):
    """Numba announces a compilation only when its cache has missed."""

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"] is take_steps:
            log.info("Compiling the fused CPU kernel. This happens once, and serves every model and material.")

    def on_end(self, ended: Any) -> None:
        pass


def _take_steps(*arguments: Any) -> None:
    # The moments of dead units decay to denormals, which some CPUs handle a hundred times more slowly.
    was_flushing = np.float32(1e-37) * np.float32(1e-3) == 0
    torch.set_flush_denormal(True)
    try:
        take_steps(*arguments)
    finally:
        torch.set_flush_denormal(bool(was_flushing))


def _other_cores() -> set[int]:
    """Linux tends to wake a helper on its waker's core, and takes milliseconds to move it."""
    return os.sched_getaffinity(0) - {_LIBC.sched_getcpu()} if _LIBC else set()


def _help(cores: set[int], *arguments: Any) -> None:
    if cores:
        os.sched_setaffinity(0, cores)  # of this thread alone
    _take_steps(*arguments)


class FusedCpuEngine(Engine):
    name = "fused"

    def __init__(self, state: State, config: TrainConfig, threads: int) -> None:
        super().__init__(state, config)
        stages = fused_stages(state)
        optimizer, tile = config.optimizer, plan.tile_size(max(stage.block.outputs for stage in stages))
        self.recipe = plan.Recipe(
            tile=tile,
            loss=LOSSES.index(loss_name(config, self.output)),
            exp_output=self.output == "exp",
            soap=optimizer.name == "soap",
            beta1=optimizer.beta1,
            beta2=optimizer.beta2,
            refresh_interval=optimizer.refresh_interval,
        )
        self.layers = plan.plan_layers(stages, tile)
        shards = plan.count_shards(config.batch_size, tile)
        unused = dict.fromkeys(("basis", "covariance"), plan.aligned_zeros(1))
        self.shared = plan.Shared(
            **unused | {name: tensor.numpy() for name, tensor in state.tensors().items()},
            gradients=plan.aligned_zeros(shards * self.layers[-1]["gradient"]),
            shard_losses=np.zeros(shards),
        )
        self.scratches = [plan.allocate_scratch(self.layers, tile) for _ in range(min(threads, shards))]
        self.helpers = ThreadPoolExecutor(threads, thread_name_prefix="fused")

    def run(self, batches: Tensor, rates: Tensor) -> Tensor:
        losses, counters = np.empty(len(batches), np.float32), np.zeros(COUNTERS, np.int64)
        work = (
            self.recipe,
            self.layers,
            self.shared,
            batches.numpy(),
            rates.numpy(),
            self.state.step,
            losses,
            counters,
        )
        helping = [self.helpers.submit(_help, _other_cores(), *work, scratch) for scratch in self.scratches[1:]]
        try:
            _take_steps(*work, self.scratches[0])
        finally:
            wait(helping)
        return torch.from_numpy(losses)

    def warm_up(self, batches: Tensor) -> None:
        with event.install_listener("numba:compile", _CompileNotice()):
            super().warm_up(batches)

    def close(self) -> None:
        self.helpers.shutdown()
