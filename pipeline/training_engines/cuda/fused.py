"""`engine=fused` on CUDA: a step is two Triton kernels with Adam, and four with SOAP.

A kernel runs as many *programs* at once, each on one of the GPU's multiprocessors.

| kernel                         | a program takes | and computes                                           |
|--------------------------------|-----------------|--------------------------------------------------------|
| `kernels.partial_gradients`    | a few tiles     | their part of the loss and of the gradient             |
| `reduction.reduce_and_descend` | 32 weights      | the sum of those parts, and with Adam, the new weights |
| `soap.take_step`               | a layer         | SOAP's new weights                                     |
| `soap.refresh_bases`           | a layer         | SOAP's new bases, every `refresh_interval` steps       |

From a width of 64, SOAP runs in PyTorch. The kernels do not give the gradient by the inputs, which learned latents
need, so autograd does.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import torch
import triton
from torch import Tensor
from triton.runtime.errors import OutOfResources

from pipeline.config import TrainConfig
from pipeline.errors import PipelineError
from pipeline.training_engines.base import State, fused_stages
from pipeline.training_engines.cuda import kernels, reduction, soap
from pipeline.training_engines.cuda.replay import ReplayedEngine
from pipeline.training_engines.losses import loss_name

MAX_PROGRAMS = 512  # A few for each multiprocessor. It is the same on every card, so the order of summation is too.
REDUCTION_BLOCK = 32
MIN_DOT_SIDE = 16
GRADIENT_ROWS = 2**19  # that autograd takes at a time, which bounds the memory of its activations
# Triton joins a multiplication and an addition into one instruction by default, and warns that it will stop doing so.
COMMON_OPTIONS = {"num_stages": 1, "enable_fp_fusion": True}


class Launch(NamedTuple):
    """A Triton kernel, with all that it is called with."""

    kernel: triton.JITFunction
    programs: int
    tensors: Mapping[str, Tensor]
    constants: Mapping[str, float | str | None]  # The kernel is compiled for these values.
    options: Mapping[str, int]  # for Triton's compiler

    def start(self) -> None:
        """Queue the kernel on the current stream."""
        self.kernel[(self.programs,)](**self.tensors, **self.constants, **self.options)


@contextmanager
def without_wgmma() -> Iterator[None]:
    """Make Triton use the tensor-core instructions that every card has.

    It has miscompiled Hopper's own, which are called wgmma, for small tiles.
    """
    before = os.environ.get("DISABLE_MMA_V3")
    os.environ["DISABLE_MMA_V3"] = "1"
    try:
        yield
    finally:
        if before:
            os.environ["DISABLE_MMA_V3"] = before
        else:
            del os.environ["DISABLE_MMA_V3"]


def _padded(count: int) -> int:
    """Return the next size that `tl.dot` accepts."""
    return max(MIN_DOT_SIDE, triton.next_power_of_2(count))


def _tile_size(config: TrainConfig, padded_width: int) -> int:
    """Small batches take small tiles in order to reach more multiprocessors, and wide layers in order to fit on one."""
    if padded_width > 32:
        return 32 if config.precision == "tf32" else 16  # Without tensor cores, 32 would spill registers.
    return 64 if config.batch_size > 2**13 else 32


class FusedCudaEngine(ReplayedEngine):
    """Trains a plain MLP on a GPU, with kernels that read Dr.Jit's buffer of samples in place.

    Attributes:
        address: int64 [1], the address of the batches. It changes with each chunk, so it cannot be in the CUDA graph.
        current: int64 [1], the cursor as it was when the step began. The second kernel advances the cursor itself.
        steps_done: int64 [1], the steps that were taken before these batches.
        gradient: [parameters], the latest step's.
        is_all_fused: False if a layer is too large for the SOAP kernels. SOAP then runs as PyTorch operations.
    """

    name = "fused"

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        self.stages = fused_stages(state)
        self.batches: Tensor | None = None
        self.address = torch.zeros_like(self.cursor)
        self.current = torch.zeros_like(self.cursor)
        self.steps_done = torch.zeros_like(self.cursor)
        self.gradient = torch.zeros_like(self.weights)

        gradient_launch = self._gradient_launch()
        self.launches = [gradient_launch, self._reduction_launch(gradient_launch.tensors["partials"])]

        is_soap = config.optimizer.name == "soap"
        self.is_all_fused = not is_soap or max(map(max, state.net.shapes)) <= soap.MAX_SIDE
        if is_soap and self.is_all_fused:
            self.launches += self._soap_launches()

    def _gradient_launch(self) -> Launch:
        config = self.config
        first = self.stages[0].block
        second = self.stages[1].block
        last = self.stages[-1].block
        parameters = self.weights.numel()
        padded_width = _padded(first.outputs)

        tile = _tile_size(config, padded_width)
        tile_count = triton.cdiv(config.batch_size, tile)
        tiles_per_program = triton.cdiv(tile_count, MAX_PROGRAMS)
        programs = triton.cdiv(tile_count, tiles_per_program)
        return Launch(
            kernels.partial_gradients,
            programs,
            tensors={
                "address": self.address,
                "cursor": self.cursor,
                "current": self.current,
                "weights": self.weights,
                "partials": self.weights.new_zeros(programs, parameters + 1),
            },
            constants={
                "BATCH": config.batch_size,
                "ROW": self.layout.length,
                "INPUTS": first.inputs,
                "WIDTH": first.outputs,
                "DEPTH": len(self.stages) - 1,
                "SECOND": second.start,
                "HIDDEN_SIZE": second.stop - second.start,
                "LAST": last.start,
                "PARAMETERS": parameters,
                "ACTIVATION": self.stages[0].activation,
                "PADDED_INPUTS": _padded(first.inputs),
                "PADDED_WIDTH": padded_width,
                "TILE": tile,
                "TILES_PER_PROGRAM": tiles_per_program,
                "LOSS": loss_name(config, self.output),
                "EXP_OUTPUT": self.output == "exp",
                "PRECISION": "tf32" if config.precision == "tf32" else "ieee",
            },
            options={"num_warps": 4 if max(tile, padded_width) <= 32 else 8, **COMMON_OPTIONS},
        )

    def _reduction_launch(self, partials: Tensor) -> Launch:
        optimizer = self.config.optimizer
        partial_count, partial_length = partials.shape
        return Launch(
            reduction.reduce_and_descend,
            programs=triton.cdiv(partial_length, REDUCTION_BLOCK),
            tensors={
                "current": self.current,
                "cursor": self.cursor,
                "partials": partials,
                "rates": self.rates,
                "step_losses": self.losses,
                "gradient": self.gradient,
                "weights": self.weights,
                "mean": self.state.moments["mean"],
                "variance": self.state.moments["variance"],
            },
            constants={
                "PARAMETERS": self.weights.numel(),
                "PROGRAMS": partial_count,
                "BLOCK": REDUCTION_BLOCK,
                "ADAM": optimizer.name == "adam",
                "BETA1": optimizer.beta1,
                "BETA2": optimizer.beta2,
            },
            options={"num_warps": 4, **COMMON_OPTIONS},
        )

    def _layer_table(self) -> Tensor:
        """Return the table int32 [layers, 4] by which a program of the SOAP kernels finds its layer."""
        table = []
        basis_start = 0
        for stage in self.stages:
            rows, columns = stage.block.shape
            table.append((stage.block.start, rows, columns, basis_start))
            basis_start += rows**2 + columns**2
        return self.cursor.new_tensor(table, dtype=torch.int32)

    def _soap_launches(self) -> list[Launch]:
        optimizer = self.config.optimizer
        scratch = self.weights.new_zeros(len(self.stages), soap.TEMPORARIES.value, soap.TEMPORARY_SIZE.value)
        common = {"layers": self._layer_table(), "current": self.current, "scratch": scratch, **self.state.moments}
        rows, columns = zip(*(stage.block.shape for stage in self.stages), strict=True)
        padding = {"ROWS": _padded(max(rows)), "COLUMNS": _padded(max(columns))}
        options = {"num_warps": 8, **COMMON_OPTIONS}
        descend = Launch(
            soap.take_step,
            programs=len(self.stages),
            tensors={**common, "rates": self.rates, "gradient": self.gradient, "weights": self.weights},
            constants={**padding, "BETA1": optimizer.beta1, "BETA2": optimizer.beta2},
            options=options,
        )
        refresh = Launch(
            soap.refresh_bases,
            programs=len(self.stages),
            tensors={**common, "steps_done": self.steps_done},
            constants={**padding, "INTERVAL": optimizer.refresh_interval},
            options=options,
        )
        return [descend, refresh]

    def warm_up(self, batches: Tensor) -> None:
        try:
            with without_wgmma():
                super().warm_up(batches)
        except OutOfResources as error:  # Triton checks the compiled kernel against this very card.
            raise PipelineError(
                f"this network needs {error.required:,} of {error.name}, and the card has {error.limit:,}"
            ) from None

    def point_at(self, batches: Tensor) -> None:
        self.batches = batches  # The kernel has only their address, so keep them alive.
        self.address.fill_(batches.data_ptr())
        self.steps_done.fill_(self.state.step)

    def step_at_cursor(self) -> None:
        for launch in self.launches:
            launch.start()
        if not self.is_all_fused:
            self.descend(self.gradient, self.rates.index_select(0, self.current))

    def give_input_gradient(self, batches: Tensor, by_inputs: Tensor) -> None:
        """The kernels do not give it, so autograd does, on the device and with the weights as they are now."""
        steps_at_a_time = max(GRADIENT_ROWS // self.config.batch_size, 1)
        for some, out in zip(batches.split(steps_at_a_time), by_inputs.split(steps_at_a_time), strict=True):
            rows = some.flatten(0, 1)
            inputs = self.inputs_of(rows).detach().requires_grad_()
            sum_of_losses = self.loss(self.state.leaves, rows, inputs) * len(some)
            (gradient,) = torch.autograd.grad(sum_of_losses, inputs)
            out.copy_(gradient.T.unflatten(0, some.shape[:2]))

    def refresh_if_due(self, steps_done: int) -> None:
        if not self.is_all_fused:
            super().refresh_if_due(steps_done)
