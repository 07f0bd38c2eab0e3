"""The eager engine's step, with its loss and optimizer, as one `torch.compile` graph."""

import logging
import types
from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo
import torch._inductor
from torch import Tensor

from pipeline.config import TrainConfig
from pipeline.engines.base import State
from pipeline.engines.eager import EagerEngine
from pipeline.errors import PipelineError, cause_of
from pipeline.network.mlp import weights_and_biases

log = logging.getLogger(__name__)


def whole_step(engine: EagerEngine, batch: Tensor, rate: Tensor) -> Tensor:
    # torch.func's backward pass is traced into the graph; autograd's would break it.
    gradients, loss = torch.func.grad_and_value(engine.loss)(weights_and_biases(engine.weights, engine.sizes), batch)
    engine.descend(gradients, rate)
    return loss


class CompiledEngine(EagerEngine):
    name = "compiled"

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        self.graphs = 0
        # Dynamo caches by code object, and gives up on one after eight variants. A copy starts afresh.
        fresh = types.FunctionType(whole_step.__code__.replace(), whole_step.__globals__)
        self.compiled_step = torch.compile(fresh, backend=self.inductor, fullgraph=True, dynamic=False)

    @property
    def compilations(self) -> int:
        return self.graphs

    def inductor(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        options = dict(torch._inductor.list_mode_options(self.config.compile_mode))
        options["triton.cudagraphs"] = False
        if not self.weights.is_cuda:
            # Its rewrite of mm + bias as addmm copies the bias to every sample, which costs a fifth of the step.
            options["pattern_matcher"] = False
        self.graphs += 1
        return torch._inductor.compile(graph, inputs, options)

    def step(self, batch: Tensor, rate: Tensor) -> Tensor:
        return self.compiled_step(self, batch, rate)

    def warm_up(self, batches: Tensor) -> None:
        log.info("Compiling the step with torch.compile; a first run takes up to a minute.")
        try:
            with torch._dynamo.config.patch(suppress_errors=False):
                super().warm_up(batches)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise PipelineError(
                f"engine=compiled: torch.compile failed: {cause_of(error)} "
                "It needs a C++ compiler and Python's headers. Install them, or use engine=auto."
            ) from error
        if not self.graphs:
            raise PipelineError(
                "engine=compiled: torch.compile is switched off. Unset TORCHDYNAMO_DISABLE and "
                "TORCH_COMPILE_DISABLE, or use engine=auto."
            )
