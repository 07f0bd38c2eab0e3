"""Choosing an engine and its threads. Each engine is imported when it is chosen: their compilers load slowly."""

import importlib.util
import logging
import os
import shutil
import sysconfig
from pathlib import Path

import torch
from torch import Tensor

from pipeline.backends.pytorch import NeuralBSDF
from pipeline.config import TrainConfig, own_parts
from pipeline.engines.base import Engine, State, fused_stages, why_not_fused
from pipeline.engines.cuda.self_check import mismatch
from pipeline.engines.eager import EagerEngine
from pipeline.errors import PipelineError, cause_of

log = logging.getLogger(__name__)

# Multiply-adds of a forward pass that make a thread worth its hand-overs.
WORK_PER_THREAD = {"fused": 2**20, "pytorch": 2**25}
WORK_FOR_TWO = 2**19  # from here, the fused engine's second thread pays
MAX_AUTO_THREADS = 32
# Past this, a layer no longer fits the caches that the fused CPU kernel counts on.
MAX_AUTO_FUSED_WIDTH = 256
# The largest (width, depth) that is tried. Without tensor cores, 128 units spill registers.
TRITON_LIMITS = {"float32": [(64, 8)], "tf32": [(64, 8), (128, 4)]}


def _auto_is_fused(config: TrainConfig) -> bool:
    """On a CPU."""
    return config.engine == "auto" and config.model.width <= MAX_AUTO_FUSED_WIDTH and not own_parts(config)


def auto_threads(config: TrainConfig, cores: int) -> int:
    is_fused = config.engine == "fused" or _auto_is_fused(config)
    work = config.batch_size * config.model.depth * config.model.width**2
    least = 2 if is_fused and work >= WORK_FOR_TWO else 1
    return min(cores, MAX_AUTO_THREADS, max(least, work // WORK_PER_THREAD["fused" if is_fused else "pytorch"]))


def triton_problem(config: TrainConfig) -> str | None:
    limits = TRITON_LIMITS[config.precision]
    if not any(config.model.width <= width and config.model.depth <= depth for width, depth in limits):
        sizes = (f"model.width up to {width} with model.depth up to {depth}" for width, depth in limits)
        return f"on CUDA with precision={config.precision} it takes {', or '.join(sizes)}"
    return None if importlib.util.find_spec("triton") else "on CUDA it needs Triton, which is not installed"


def toolchain_problem() -> str | None:
    """Triton builds a small C module on first use, and on CUDA `torch.compile` goes through Triton."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    needs = {
        "Triton": importlib.util.find_spec("triton"),
        "a C compiler (gcc)": any(map(shutil.which, compilers)),
        "Python.h (python3-dev)": Path(sysconfig.get_path("include"), "Python.h").is_file(),
    }
    missing = [name for name, is_there in needs.items() if not is_there]
    return f"the fast GPU engines lack {' and '.join(missing)}. `make train` sets them up." if missing else None


def prefers_cpu(config: TrainConfig) -> str | None:
    """Why a run that leaves both choices to us should stay off the GPU, if it should."""
    return toolchain_problem() if config.variant == "auto" and _auto_is_fused(config) else None


def _warm(engine: Engine, batches: Tensor) -> Engine:
    engine.warm_up(batches)
    return engine


def _fused_cpu(state: State, config: TrainConfig, batches: Tensor) -> Engine:
    from pipeline.engines.cpu.engine import FusedCpuEngine

    return _warm(FusedCpuEngine(state, config, torch.get_num_threads()), batches)


def checked_triton(state: State, config: TrainConfig, batches: Tensor) -> Engine:
    """The fused CUDA engine, once a step of it has matched the eager engine's."""
    problem = triton_problem(config)
    try:
        if not problem:
            from pipeline.engines.cuda.fused import FusedCudaEngine

            log.info("Preparing the Triton kernels; a model's first run compiles them.")
            shape, activation = config.model, fused_stages(state)[0].activation or "relu"
            untrained = NeuralBSDF.untrained(state.net.encoding, shape.width, shape.depth, 0, activation)
            trial = FusedCudaEngine(State.start(untrained.to(batches.device), config), config)
            problem = mismatch(_warm(trial, batches), batches)
        if not problem:
            return _warm(FusedCudaEngine(state, config), batches)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton's errors have no common base with the driver's and the C compiler's
        problem = str(error) if isinstance(error, PipelineError) else f"Triton failed ({cause_of(error)})"
    raise PipelineError(f"engine=fused cannot run: {problem}. Use engine=compiled.")


def _compiled(state: State, config: TrainConfig, batches: Tensor) -> Engine:
    from pipeline.engines.compiled import CompiledEngine, PiecewiseEngine
    from pipeline.engines.cuda.compiled import GraphEngine

    if own_parts(config):
        return _warm(PiecewiseEngine(state, config), batches)
    return _warm((GraphEngine if batches.is_cuda else CompiledEngine)(state, config), batches)


def _eager(state: State, config: TrainConfig, batches: Tensor) -> Engine:
    return _warm(EagerEngine(state, config), batches)


def choose_engine(state: State, config: TrainConfig, batches: Tensor) -> tuple[Engine, str]:
    """An engine that has been warmed up on `batches`, and why it was chosen. A named one runs or fails."""
    builders = {"fused": checked_triton if batches.is_cuda else _fused_cpu, "compiled": _compiled, "eager": _eager}
    declined = why_not_fused(state, config)
    if declined and config.engine == "fused":
        raise PipelineError(f"engine=fused: {declined}. Use engine=eager or engine=compiled.")
    if declined and config.engine == "auto":
        return _eager(state, config, batches), f"{declined}; engine=compiled may pay in a long run"
    if config.engine != "auto":
        return builders[config.engine](state, config, batches), "as asked"
    if not batches.is_cuda and config.model.width > MAX_AUTO_FUSED_WIDTH:
        return _eager(state, config, batches), "PyTorch's matrix products suit a network this wide"

    reason = "the fastest for this network"
    for name in ("fused", "compiled"):
        try:
            return builders[name](state, config, batches), reason
        except PipelineError as error:
            log.warning(f"{error} Trying the next engine.")
            reason = f"{name} cannot run here"
    return _eager(state, config, batches), reason
