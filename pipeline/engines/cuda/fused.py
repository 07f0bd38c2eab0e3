"""`engine=fused` on CUDA: two Triton kernels a step, and two more for SOAP. They read Dr.Jit's buffer in place."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from triton.runtime.errors import OutOfResources

from pipeline.config import TrainConfig
from pipeline.engines.base import State, fused_stages
from pipeline.engines.cuda import kernels, soap
from pipeline.engines.cuda.replay import ReplayedEngine
from pipeline.engines.losses import loss_name
from pipeline.errors import PipelineError
from pipeline.model.graph import Block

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
        self.launches: tuple[Launch, ...] = (
            Launch(
                kernels.partial_gradients, programs, shared | {"address": self.address}, gradient_constants, options
            ),
            Launch(kernels.reduce_and_descend, blocks, shared | descent_tensors, descent_constants, {"num_warps": 4}),
        )
        self.steps_done, side = torch.zeros_like(self.cursor), _padded(max(map(max, state.net.shapes)))
        self.is_all_fused = optimizer.name == "adam" or side <= soap.MAX_SIDE  # or SOAP is left to PyTorch
        if optimizer.name == "soap" and self.is_all_fused:
            self.launches += self._soap_launches([stage.block for stage in stages], side)

    def _soap_launches(self, blocks: list[Block], side: int) -> tuple[Launch, Launch]:
        optimizer, options = self.config.optimizer, {"num_warps": 8, "num_stages": 1}
        squares = accumulate((rows**2 + columns**2 for rows, columns in (block.shape for block in blocks)), initial=0)
        layers = self.cursor.new_tensor(
            [(block.start, *block.shape, at) for block, at in zip(blocks, squares, strict=False)]
        )
        shared = {"layers": layers, "current": self.current} | self.state.moments
        moving = {"rates": self.rates, "gradient": self.gradient, "weights": self.weights}
        betas, interval = {"BETA1": optimizer.beta1, "BETA2": optimizer.beta2}, {"INTERVAL": optimizer.refresh_interval}
        return (
            Launch(soap.descend, len(blocks), shared | moving, {"SIDE": side} | betas, options),
            Launch(
                soap.refresh_if_due,
                len(blocks),
                shared | {"steps_done": self.steps_done},
                {"SIDE": side} | interval,
                options,
            ),
        )

    def refresh_if_due(self, steps_done: int) -> None:
        if not self.is_all_fused:
            super().refresh_if_due(steps_done)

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
        self.steps_done.fill_(self.state.step)

    def step_at_cursor(self) -> None:
        for kernel, programs, tensors, constants, options in self.launches:
            kernel[(programs,)](**tensors, **constants, **options)
        if not self.is_all_fused:
            self.descend(self.gradient, self.rates.index_select(0, self.current))
