"""Choosing an engine and its threads."""

from torch import Tensor

from pipeline.config import TrainConfig
from pipeline.engines.base import Engine, State
from pipeline.engines.eager import EagerEngine
from pipeline.errors import PipelineError

# Below this many multiply-adds in a forward pass, waking a second thread costs PyTorch more than it saves.
TORCH_THREAD_WORK = 2**24


def auto_threads(config: TrainConfig, cores: int) -> int:
    work = config.batch_size * config.model.depth * config.model.width**2
    return max(1, min(cores, 2 * work // TORCH_THREAD_WORK))


def choose_engine(state: State, config: TrainConfig, threads: int, batches: Tensor) -> tuple[Engine, str]:
    """An engine that has been warmed up on `batches`, and why it was chosen."""
    engine: Engine = EagerEngine(state, config)
    if config.engine == "compiled":
        from pipeline.engines.compiled import CompiledEngine  # importing Dynamo takes seconds

        engine = CompiledEngine(state, config)
    if config.engine in ("fused", "auto"):
        from pipeline.engines.cpu.engine import FusedCpuEngine

        engine = FusedCpuEngine(state, config, threads)
    engine.warm_up(batches)
    return engine, "it needs no compiler" if config.engine == "auto" else "as asked"
