"""`engine=compiled` on CUDA: the step that `torch.compile` builds, replayed as a CUDA graph."""

from torch import Tensor

from pipeline.config import TrainConfig
from pipeline.training_engines.base import State
from pipeline.training_engines.compiled import StepCompiler, whole_step
from pipeline.training_engines.cuda.replay import ReplayedEagerEngine


def _whole_step_at_cursor(engine: "GraphEngine") -> None:
    engine.take_at_cursor(lambda batch, rate: whole_step(engine, batch, rate))


class GraphEngine(ReplayedEagerEngine):
    """Trains any graph of the built-in operations on a GPU, with kernels that `torch.compile` writes."""

    name = "compiled"

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        self.compiler = StepCompiler(_whole_step_at_cursor, self)

    def step_at_cursor(self) -> None:
        self.compiler.compiled(self)

    def first_steps(self, batches: Tensor) -> None:
        with self.compiler.compiling():
            super().first_steps(batches)
