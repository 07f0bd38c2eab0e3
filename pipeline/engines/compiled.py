"""The whole step (forward, loss, backward, optimizer) as one `torch.compile` graph."""

import logging
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import torch
import torch._dynamo
import torch._inductor
from torch import Tensor

from pipeline.backends.pytorch import NeuralBSDF, flattened
from pipeline.config import TrainConfig
from pipeline.engines.base import Engine, State
from pipeline.engines.eager import EagerEngine
from pipeline.errors import PipelineError, cause_of

log = logging.getLogger(__name__)


def whole_step(engine: Engine, batch: Tensor, rate: Tensor) -> Tensor:
    # torch.func's backward pass is traced into the graph; autograd's would break it.
    views = cast(NeuralBSDF, engine.state.net).views(engine.weights)
    gradients, loss = torch.func.grad_and_value(engine.loss)(views, batch)
    engine.descend(flattened(gradients), rate)
    return loss


class StepCompiler:
    """`torch.compile` that counts its graphs, and fails rather than run eagerly."""

    def __init__(self, step: Callable[..., Any], engine: Engine, is_whole: bool = True) -> None:
        self.graphs = 0
        self.options = dict(torch._inductor.list_mode_options(engine.config.compile_mode))
        self.options["triton.cudagraphs"] = False  # engines/cuda/replay.py does that in every mode
        if not engine.weights.is_cuda:
            # Its rewrite of mm + bias as addmm copies the bias to every sample, which costs a fifth of the step.
            self.options["pattern_matcher"] = False
            self.options["cpp_wrapper"] = True  # calling the graph's kernels from Python costs another tenth
        # Dynamo caches by code object, and gives up on one after eight variants. A copy starts afresh.
        fresh = types.FunctionType(step.__code__.replace(), step.__globals__)
        self.compiled = torch.compile(fresh, backend=self._inductor, fullgraph=is_whole, dynamic=False)

    def _inductor(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        self.graphs += 1
        return torch._inductor.compile(graph, inputs, self.options)

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Around the first call."""
        log.info("Compiling the step with torch.compile; a first run takes up to a minute.")
        try:
            with torch._dynamo.config.patch(suppress_errors=False):
                yield
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            if "found no compiled frames" not in str(error):
                raise PipelineError(
                    f"engine=compiled: torch.compile failed: {cause_of(error)} "
                    "It needs a C++ compiler and Python's headers. Install them, or use another engine."
                ) from error
        if not self.graphs:
            raise PipelineError(
                "engine=compiled: torch.compile is switched off. Unset TORCHDYNAMO_DISABLE and "
                "TORCH_COMPILE_DISABLE, or use another engine."
            )


class CompiledEngine(EagerEngine):
    name = "compiled"

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        self.compiler = StepCompiler(whole_step, self)

    @property
    def compilations(self) -> int:
        return self.compiler.graphs

    def step(self, batch: Tensor, rate: Tensor) -> Tensor:
        return self.compiler.compiled(self, batch, rate)

    def warm_up(self, batches: Tensor) -> None:
        with self.compiler.compiling():
            super().warm_up(batches)


class PiecewiseEngine(EagerEngine):
    """For a user's own parts, which may hold what one graph cannot: the loss and the update are compiled apart."""

    name = "compiled"

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        self.of_loss, self.of_descent = StepCompiler(Engine.loss, self, False), StepCompiler(Engine.descend, self)

    @property
    def compilations(self) -> int:
        return self.of_loss.graphs + self.of_descent.graphs

    def loss(self, leaves: Sequence[Tensor], batch: Tensor) -> Tensor:
        return self.of_loss.compiled(self, leaves, batch)

    def descend(self, gradient: Tensor, rate: Tensor) -> None:
        self.of_descent.compiled(self, gradient, rate)

    def warm_up(self, batches: Tensor) -> None:
        EagerEngine(self.state, self.config).warm_up(batches)  # the user's mistakes read better without a compiler
        with self.of_loss.compiling():
            super().warm_up(batches)
