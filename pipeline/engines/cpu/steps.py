"""The kernel's entry point: a run of steps, shared between any number of threads.

A step is one task for each shard of its batch, then one for each layer's update. Threads draw numbered tickets for
tasks, and a task starts once all tasks of earlier phases are done. Who does what has no effect on the result.
"""

import hashlib
from pathlib import Path
from typing import Any

import numba
import numpy as np

from pipeline.engines import losses, optimizers
from pipeline.engines.cpu.intrinsics import LANES, claim, fetch_and_add_one, matrix_at, native, read_counter, yield_core
from pipeline.engines.cpu.layers import add_tile_gradient
from pipeline.engines.cpu.optimizers import descend, refresh_basis
from pipeline.engines.cpu.plan import Recipe, Scratch, Shared
from pipeline.model import encoding, graph
from pipeline.model.layout import CHANNELS

DRAWN, DONE, COUNTERS = 0, 16, 32  # a cache line apart
SPINS_BEFORE_YIELD = 5_000


@native()
def _draw_ticket(counters: np.ndarray, shards: int, tasks: int, steps: int) -> int:
    """Wait until the next task can start, and take it. A waiting thread holds nothing, so it is never waited for."""
    spins = 0
    while True:
        ticket = read_counter(counters, DRAWN)
        phase_start = ticket - ticket % tasks + (shards if ticket % tasks >= shards else 0)
        if ticket >= steps * tasks or (read_counter(counters, DONE) >= phase_start and claim(counters, DRAWN, ticket)):
            return ticket
        spins += 1
        if spins > SPINS_BEFORE_YIELD:  # the thread that holds up this phase may be waiting for our core
            yield_core()


@native()
def _shard_gradient(
    recipe: Recipe, layers: np.ndarray, shared: Shared, batch: np.ndarray, shard: int, scratch: Scratch
) -> None:
    (batch_size, row), shards, size = batch.shape, len(shared.shard_losses), layers[-1].gradient
    gradient = matrix_at(shared.gradients, shard * size, 1, size)[0]
    for index in range(size):
        gradient[index] = 0

    tiles, weight, error = -(-batch_size // recipe.tile), np.float32(1 / (CHANNELS * batch_size)), 0.0
    for tile in range(shard * tiles // shards, (shard + 1) * tiles // shards):
        samples = matrix_at(batch[tile * recipe.tile], 0, min(recipe.tile, batch_size - tile * recipe.tile), row)
        error += add_tile_gradient(recipe, layers, shared.weights, samples, weight, gradient, scratch)
    shared.shard_losses[shard] = error * weight


def _entry_point(version: str) -> Any:
    # Numba's cache notices edits to this file only, but its key includes what a function closes over.
    @numba.njit(nogil=True, cache=True, error_model="numpy", no_cfunc_wrapper=True)
    def take_steps(
        recipe: Recipe,
        layers: np.ndarray,
        shared: Shared,
        batches: np.ndarray,  # [steps, batch_size, row]
        rates: np.ndarray,  # [steps]
        steps_done: int,
        step_losses: np.ndarray,  # [steps], written
        counters: np.ndarray,  # [COUNTERS], zero
        scratch: Scratch,
    ) -> None:
        _ = version
        shards = len(shared.shard_losses)
        tasks = shards + len(layers) - 1
        while True:
            step, task = divmod(_draw_ticket(counters, shards, tasks, len(batches)), tasks)
            if step >= len(batches):
                return
            if task < shards:
                _shard_gradient(recipe, layers, shared, batches[step], task, scratch)
            else:
                layer = layers[task - shards]
                descend(recipe, layer, shared, rates[step], scratch)
                if recipe.soap and (steps_done + step + 1) % recipe.refresh_interval == 0:
                    refresh_basis(layer, shared, scratch)
                if task == shards:
                    step_losses[step] = shared.shard_losses.sum()
            fetch_and_add_one(counters, DONE)

    return take_steps


def _version() -> str:
    """A digest of everything that is compiled in."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    constants = (
        LANES,
        CHANNELS,
        losses.FLOOR,
        losses.GUARD_LEVEL,
        losses.GUARD_SLOPE,
        losses.TINY,
        graph.SMELU_WIDTH,
        encoding.EXP_SHIFT,
        encoding.EXP_MAX,
        optimizers.EPSILON,
        optimizers.RIDGE,
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources) + repr(constants).encode()).hexdigest()


take_steps = _entry_point(_version())
