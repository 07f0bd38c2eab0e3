"""Choosing an engine and its number of threads.

The fast engines are imported only when they are chosen, since their compilers are slow to load.
"""

import importlib.util
import logging
import os
import shutil
import sysconfig
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from pipeline.config import TrainConfig, own_parts
from pipeline.errors import PipelineError, cause_of
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.system import is_windows
from pipeline.training_engines.base import Engine, State, fused_stages, why_not_fused
from pipeline.training_engines.cuda.self_check import mismatch
from pipeline.training_engines.eager import EagerEngine
from pipeline.training_engines.formula import Recorded

log = logging.getLogger(__name__)

# The multiply-adds of a forward pass that make one more thread worth the cost of coordinating it.
FUSED_WORK_PER_THREAD = 2**20
FUSED_WORK_FOR_TWO_THREADS = 2**19
PYTORCH_WORK_PER_THREAD = 2**25
MAX_AUTO_THREADS = 32

# Past this width, a layer no longer fits the caches that the fused CPU kernel counts on.
MAX_AUTO_FUSED_WIDTH = 256


class SizeLimit(NamedTuple):
    """The largest width and depth that may be combined."""

    width: int
    depth: int


# The networks that the Triton kernels are tried on, by `precision`. Without tensor cores, 128 units spill registers.
TRITON_LIMITS = {
    "float32": [SizeLimit(width=64, depth=8)],
    "tf32": [SizeLimit(width=64, depth=8), SizeLimit(width=128, depth=4)],
}


def _auto_takes_fused_on_cpu(config: TrainConfig) -> bool:
    return config.engine == "auto" and config.model.width <= MAX_AUTO_FUSED_WIDTH and not own_parts(config)


def auto_threads(config: TrainConfig, cores: int) -> int:
    """Return the number of threads for `threads=auto`: as many as the work of a step can keep busy."""
    work = config.batch_size * config.model.depth * config.model.width**2
    if config.engine == "fused" or _auto_takes_fused_on_cpu(config):
        fewest = 2 if work >= FUSED_WORK_FOR_TWO_THREADS else 1
        wanted = max(fewest, work // FUSED_WORK_PER_THREAD)
    else:
        wanted = max(1, work // PYTORCH_WORK_PER_THREAD)
    return min(wanted, cores, MAX_AUTO_THREADS)


def triton_problem(config: TrainConfig) -> str | None:
    """Return why the fused CUDA engine cannot even be tried, or None if it can."""
    limits = TRITON_LIMITS[config.precision]
    if not any(config.model.width <= limit.width and config.model.depth <= limit.depth for limit in limits):
        sizes = (f"model.width up to {limit.width} with model.depth up to {limit.depth}" for limit in limits)
        return f"on CUDA with precision={config.precision} it takes {', or '.join(sizes)}"
    if not importlib.util.find_spec("triton"):
        return "on CUDA it needs Triton, which is not installed"
    return None


def _triton_has_a_compiler(triton_folder: Path | None) -> bool:
    """Tell whether Triton will find a C compiler. Its build for Windows brings a small one along."""
    if "CC" in os.environ:
        return shutil.which(os.environ["CC"]) is not None
    if is_windows() and (triton_folder is None or (triton_folder / "runtime/tcc/tcc.exe").is_file()):
        return True
    return any(map(shutil.which, ("gcc", "clang", "cl")))


def toolchain_problem() -> str | None:
    """Return what this machine lacks for the fast GPU engines, or None if it has all that they need.

    Both need Triton, since on CUDA `torch.compile` uses it too. And Triton builds a small C module on its first use.
    """
    triton = importlib.util.find_spec("triton")
    triton_folder = Path(triton.origin).parent if triton and triton.origin else None
    has_headers = Path(sysconfig.get_path("include"), "Python.h").is_file()
    is_installed = {
        "Triton (triton-windows)" if is_windows() else "Triton": triton is not None,
        "a C compiler" if is_windows() else "a C compiler (gcc)": _triton_has_a_compiler(triton_folder),
        "Python.h" if is_windows() else "Python.h (python3-dev)": has_headers,
    }
    missing = [name for name, is_there in is_installed.items() if not is_there]
    if missing:
        return f"the fast GPU engines lack {' and '.join(missing)}. `python make.py setup` sets them up."
    return None


def prefers_cpu(config: TrainConfig) -> str | None:
    """Return why a run with `variant=auto engine=auto` should stay off the GPU, or None if it need not."""
    if config.variant == "auto" and _auto_takes_fused_on_cpu(config):
        return toolchain_problem()
    return None


def _warmed_up(engine: Engine, batches: Tensor) -> Engine:
    engine.warm_up(batches)
    return engine


def _untrained_like(state: State, config: TrainConfig) -> State:
    """Return a fresh state for an MLP of the same shape, on the same device."""
    activation = fused_stages(state)[0].activation or "relu"
    net = NeuralBSDF.untrained(state.net.encoding, config.model.width, config.model.depth, 0, activation)
    return State.start(net.to(state.net.weights.device), config)


def checked_triton(state: State, config: TrainConfig, batches: Tensor) -> Engine:
    """Return the fused CUDA engine, once a step of it has matched the eager engine's. Otherwise raise the reason."""
    try:
        if problem := triton_problem(config):
            raise PipelineError(problem)
        from pipeline.training_engines.cuda.fused import FusedCudaEngine

        log.info("Preparing the Triton kernels; a model's first run compiles them.")
        trial = _warmed_up(FusedCudaEngine(_untrained_like(state, config), config), batches)
        if problem := mismatch(trial, batches):
            raise PipelineError(problem)
        return _warmed_up(FusedCudaEngine(state, config), batches)
    except torch.OutOfMemoryError:
        raise
    except PipelineError as error:
        problem = str(error)
    except Exception as error:  # Triton's errors share no base class with the driver's and the C compiler's.
        problem = f"Triton failed ({cause_of(error)})"
    raise PipelineError(f"engine=fused cannot run: {problem}. Use engine=compiled.")


def _start(name: str, state: State, config: TrainConfig, batches: Tensor) -> Engine:
    """Return the engine that the setting `engine` names, for this device and these parts, warmed up."""
    if name == "eager":
        return _warmed_up(EagerEngine(state, config), batches)
    if name == "fused" and batches.is_cuda:
        return checked_triton(state, config, batches)
    if name == "fused":
        from pipeline.training_engines.cpu.engine import FusedCpuEngine

        return _warmed_up(FusedCpuEngine(state, config, torch.get_num_threads()), batches)

    from pipeline.training_engines.compiled import CompiledEngine, GraphEngine, PiecewiseEngine

    if own_parts(config):
        return _warmed_up(PiecewiseEngine(state, config), batches)
    if batches.is_cuda:
        return _warmed_up(GraphEngine(state, config), batches)
    return _warmed_up(CompiledEngine(state, config), batches)


def choose_engine(state: State, config: TrainConfig, batches: Tensor) -> tuple[Engine, str]:
    """Return an engine that has been warmed up on `batches` [steps, batch_size, row], and the reason for choosing it.

    An engine that the user names either runs or raises an error. Only `engine=auto` falls back to another.
    """
    not_fused = why_not_fused(state, config)
    lacks_the_loss = batches.is_cuda and isinstance(state.loss, Recorded)
    if config.engine == "fused" and lacks_the_loss:
        raise PipelineError(f"engine=fused has no loss={config.loss} on a GPU. Use engine=compiled.")
    if config.engine == "fused" and not_fused:
        raise PipelineError(f"engine=fused: {not_fused}. Use engine=eager or engine=compiled.")
    if config.engine != "auto":
        return _start(config.engine, state, config, batches), "as asked"

    # These cases do not suit the fused engine, and compiling might take longer than their whole run.
    if not_fused:
        return _start("eager", state, config, batches), f"{not_fused}; engine=compiled may pay in a long run"
    if not batches.is_cuda and config.model.width > MAX_AUTO_FUSED_WIDTH:
        return _start("eager", state, config, batches), "PyTorch's matrix products suit a network this wide"

    # Otherwise, take the fastest engine that starts.
    reason = "the fastest for this network"
    for name in ("compiled",) if lacks_the_loss else ("fused", "compiled"):
        try:
            return _start(name, state, config, batches), reason
        except PipelineError as error:
            log.warning(f"{error} Trying the next engine.")
            reason = f"{name} cannot run here"
    return _start("eager", state, config, batches), reason
