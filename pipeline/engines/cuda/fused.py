"""`engine=fused` on CUDA: two Triton kernels for each step, which read Dr.Jit's buffer in place."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from triton.runtime.errors import OutOfResources

from pipeline.config import TrainConfig
from pipeline.engines.base import State, fused_stages
from pipeline.engines.cuda import kernels
from pipeline.engines.cuda.replay import ReplayedEngine
from pipeline.engines.losses import loss_name
from pipeline.errors import PipelineError

MAX_PROGRAMS = 512  # a few for each multiprocessor; fixed, so that the order of summation is too
REDUCTION_BLOCK = 32


class Launch(NamedTuple):
    kernel: Any
    programs: int
    tensors: dict[str, Tensor]
    constants: dict[str, Any]
    options: dict[str, int]


@contextmanager
def without_wgmma() -> Iterator[None]:
    """Compile with the tensor-core instructions of every card. Hopper's own have been miscompiled for small tiles."""
    before = os.environ.get("DISABLE_MMA_V3")
    os.environ["DISABLE_MMA_V3"] = "1"
    try:
        yield
    finally:
        del os.environ["DISABLE_MMA_V3"]
        os.environ.update({"DISABLE_MMA_V3": before} if before else {})


def _padded(count: int) -> int:
    return max(16, triton.next_power_of_2(count))


class FusedCudaEngine(ReplayedEngine):
    name = "fused"

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        stages = fused_stages(state)
        first, second, last = (stages[index].block for index in (0, 1, -1))
        width, parameters, optimizer = _padded(first.outputs), self.weights.numel(), config.optimizer
        # Small batches take small tiles, to reach more multiprocessors; wide layers, to fit on one.
        tile = 64 if config.batch_size > 2**13 and width <= 32 else 32
        tiles = triton.cdiv(config.batch_size, tile)
        tiles_per_program = triton.cdiv(tiles, MAX_PROGRAMS)
        programs = triton.cdiv(tiles, tiles_per_program)

        self.address, self.current = torch.zeros_like(self.cursor), torch.zeros_like(self.cursor)
        self.gradient = torch.zeros_like(self.weights)
        self.batches: Tensor | None = None
        shared = {
            "cursor": self.cursor,
            "current": self.current,
            "weights": self.weights,
            "partials": self.weights.new_zeros(programs, parameters + 1),
        }
        gradient_constants = {
            "BATCH": config.batch_size,
            "ROW": self.layout.length,
            "INPUTS": first.inputs,
            "WIDTH": first.outputs,
            "DEPTH": len(stages) - 1,
            "SECOND": second.start,
            "HIDDEN_SIZE": second.stop - second.start,
            "LAST": last.start,
            "PARAMETERS": parameters,
            "ACTIVATION": stages[0].activation,
            "PADDED_INPUTS": _padded(first.inputs),
            "PADDED_WIDTH": width,
            "TILE": tile,
            "TILES_PER_PROGRAM": tiles_per_program,
            "LOSS": loss_name(config, self.output),
            "EXP_OUTPUT": self.output == "exp",
            "PRECISION": "tf32" if config.precision == "tf32" else "ieee",
        }
        descent_tensors = {"rates": self.rates, "step_losses": self.losses, "gradient": self.gradient}
        descent_tensors |= {name: state.moments[name] for name in ("mean", "variance")}
        descent_constants = {
            "PARAMETERS": parameters,
            "PROGRAMS": programs,
            "BLOCK": REDUCTION_BLOCK,
            "ADAM": optimizer.name == "adam",
            "BETA1": optimizer.beta1,
            "BETA2": optimizer.beta2,
        }
        options = {"num_warps": 4 if tile * width <= 32 * 32 else 8, "num_stages": 1}
        blocks = triton.cdiv(parameters + 1, REDUCTION_BLOCK)
        self.launches = (
            Launch(
                kernels.partial_gradients, programs, shared | {"address": self.address}, gradient_constants, options
            ),
            Launch(kernels.reduce_and_descend, blocks, shared | descent_tensors, descent_constants, {"num_warps": 4}),
        )

    def warm_up(self, batches: Tensor) -> None:
        try:
            with without_wgmma():
                super().warm_up(batches)
        except OutOfResources as error:  # Triton holds the compiled kernel against this very card
            raise PipelineError(
                f"this network needs {error.required:,} of {error.name}, and the card has {error.limit:,}"
            ) from None

    def point_at(self, batches: Tensor) -> None:
        self.batches = batches  # the kernel has only their address, so keep them alive
        self.address.fill_(batches.data_ptr())

    def step_at_cursor(self) -> None:
        for kernel, programs, tensors, constants, options in self.launches:
            kernel[(programs,)](**tensors, **constants, **options)
        if self.config.optimizer.name != "adam":
            self.descend(self.gradient, self.rates.index_select(0, self.current))
