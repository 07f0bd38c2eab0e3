"""`engine=compiled`: the eager engine's step, passed through `torch.compile`."""

import logging
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import torch
import torch._dynamo
import torch._inductor
from torch import Tensor

from pipeline.config import TrainConfig
from pipeline.errors import PipelineError, cause_of
from pipeline.frameworks.pytorch import NeuralBSDF, flattened
from pipeline.training_engines.base import Engine, State, StepResult
from pipeline.training_engines.cuda.replay import ReplayedEagerEngine
from pipeline.training_engines.eager import EagerEngine

log = logging.getLogger(__name__)


def whole_step(engine: Engine, batch: Tensor, rate: Tensor) -> StepResult:
    """Take a step on a batch [batch_size, row], in a form that compiles to a single graph."""
    parameters = cast(NeuralBSDF, engine.state.net).views(engine.weights)
    # The compiler traces torch.func's backward pass into the graph, whereas autograd's would break the graph in two.
    differentiated = torch.func.grad_and_value(engine.loss, argnums=(0, 2) if engine.state.learns_inputs else (0,))
    (gradients, *by_inputs), loss = differentiated(parameters, batch, engine.inputs_of(batch))
    engine.descend(flattened(gradients), rate)
    return StepResult(loss, *by_inputs)


def _inductor_options(engine: Engine) -> dict[str, object]:
    """Return the options for Inductor, which is the part of `torch.compile` that writes kernels."""
    options: dict[str, object] = dict(torch._inductor.list_mode_options(engine.config.compile_mode))
    options["triton.cudagraphs"] = False  # training_engines/cuda/replay.py makes the CUDA graph, in every mode.
    if not engine.weights.is_cuda:
        # The pattern matcher turns mm + bias into addmm, which copies the bias to every sample: a fifth of the step.
        options["pattern_matcher"] = False
        options["cpp_wrapper"] = True  # Calling the graph's kernels from Python would cost another tenth.
    return options


class StepCompiler:
    """Applies `torch.compile` to a function, counts the graphs that it builds, and fails rather than run eagerly.

    Args:
        step: The function.
        engine: The engine whose settings and device apply. It is not kept, since PyTorch keeps this object for good.
        is_whole: Whether the function must become a single graph.

    Attributes:
        compiled: The compiled function. Make its first call inside `compiling`.
        graphs: How many graphs have been built so far.
    """

    def __init__(self, step: Callable[..., object], engine: Engine, is_whole: bool = True) -> None:
        self.graphs = 0
        self.options = _inductor_options(engine)
        # PyTorch keeps a function's graphs on its code object, and gives up after eight. A copy starts afresh.
        fresh_copy = types.FunctionType(step.__code__.replace(), step.__globals__)
        self.compiled = torch.compile(fresh_copy, backend=self._count_and_compile, fullgraph=is_whole, dynamic=False)

    def _count_and_compile(self, graph: torch.fx.GraphModule, inputs: list) -> Callable[..., object]:
        self.graphs += 1
        return torch._inductor.compile(graph, inputs, self.options)

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Tell the user about the wait, and raise a clear error if the body has not compiled a graph."""
        log.info("Compiling the step with torch.compile; a first run takes up to a minute.")
        try:
            with torch._dynamo.config.patch(suppress_errors=False):
                yield
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            is_switched_off = "found no compiled frames" in str(error)
            if not is_switched_off:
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
    """Runs the forward pass, the loss, the backward pass and the optimizer as one compiled graph, on a CPU."""

    name = "compiled"

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        self.compiler = StepCompiler(whole_step, self)

    @property
    def compilations(self) -> int:
        return self.compiler.graphs

    def step(self, batch: Tensor, rate: Tensor) -> StepResult:
        return self.compiler.compiled(self, batch, rate)

    def warm_up(self, batches: Tensor) -> None:
        with self.compiler.compiling():
            super().warm_up(batches)


def _whole_step_at_cursor(engine: "GraphEngine") -> None:
    engine.take_at_cursor(lambda batch, rate: whole_step(engine, batch, rate))


class GraphEngine(ReplayedEagerEngine):
    """Trains any graph of the built-in operations on a GPU, by replaying the compiled step as a CUDA graph."""

    name = "compiled"

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        self.compiler = StepCompiler(_whole_step_at_cursor, self)

    @property
    def compilations(self) -> int:
        return self.compiler.graphs

    def step_at_cursor(self) -> None:
        self.compiler.compiled(self)

    def first_steps(self, batches: Tensor) -> None:
        with self.compiler.compiling():
            super().first_steps(batches)


class PiecewiseEngine(EagerEngine):
    """Compiles the loss and the optimizer's update separately, since a user's own code may not fit in one graph."""

    name = "compiled"

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        self.loss_compiler = StepCompiler(Engine.loss, self, is_whole=False)
        self.update_compiler = StepCompiler(Engine.descend, self)

    @property
    def compilations(self) -> int:
        return self.loss_compiler.graphs + self.update_compiler.graphs

    def loss(self, leaves: Sequence[Tensor], batch: Tensor, inputs: Tensor | None = None) -> Tensor:
        return self.loss_compiler.compiled(self, leaves, batch, inputs)

    def descend(self, gradient: Tensor, rate: Tensor) -> None:
        self.update_compiler.compiled(self, gradient, rate)

    def warm_up(self, batches: Tensor) -> None:
        # Run eagerly first, since a mistake in the user's code is easier to read without a compiler around it.
        EagerEngine(self.state, self.config).warm_up(batches)
        with self.loss_compiler.compiling():
            super().warm_up(batches)
