"""`engine=compiled` on CUDA: the compiled step, replayed as a graph."""

from torch import Tensor

from pipeline.config import TrainConfig
from pipeline.engines.base import State
from pipeline.engines.compiled import StepCompiler, whole_step
from pipeline.engines.cuda.replay import ReplayedEngine


def _whole_step_at_cursor(engine: "GraphEngine") -> None:
    cursor = engine.cursor
    loss = whole_step(engine, engine.staged.index_select(0, cursor)[0], engine.rates.index_select(0, cursor))
    engine.losses.index_copy_(0, cursor, loss[None])
    cursor.add_(1)


class GraphEngine(ReplayedEngine):
    name = "compiled"

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        # A graph reads fixed addresses, and each chunk has a new one. So a chunk is copied here, once.
        self.staged = self.weights.new_zeros(
            int(config.sampling.steps_per_launch), config.batch_size, self.layout.length
        )
        self.compiler = StepCompiler(_whole_step_at_cursor, self)

    @property
    def compilations(self) -> int:
        return self.compiler.graphs

    def point_at(self, batches: Tensor) -> None:
        self.staged[: len(batches)].copy_(batches)

    def step_at_cursor(self) -> None:
        self.compiler.compiled(self)

    def first_steps(self, batches: Tensor) -> None:
        with self.compiler.compiling():
            super().first_steps(batches)
