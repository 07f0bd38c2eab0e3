"""`engine=compiled` on CUDA: the step that `torch.compile` builds, replayed as a CUDA graph."""

from torch import Tensor

from pipeline.config import TrainConfig
from pipeline.training_engines.base import State
from pipeline.training_engines.compiled import StepCompiler, whole_step
from pipeline.training_engines.cuda.replay import ReplayedEngine


def _whole_step_at_cursor(engine: "GraphEngine") -> None:
    # Plain indexing would read the cursor on the host, which waits for the device.
    cursor = engine.cursor
    batch = engine.staged.index_select(0, cursor)[0]
    rate = engine.rates.index_select(0, cursor)
    loss = whole_step(engine, batch, rate)
    engine.losses.index_copy_(0, cursor, loss[None])
    cursor.add_(1)


class GraphEngine(ReplayedEngine):
    """Trains any graph of the built-in operations on a GPU, with kernels that `torch.compile` writes.

    Attributes:
        staged: [steps_per_launch, batch_size, row]. A CUDA graph reads fixed addresses, and each chunk of samples
            arrives at a new one. So each is copied here, once.
    """

    name = "compiled"

    def __init__(self, state: State, config: TrainConfig) -> None:
        super().__init__(state, config)
        steps_per_launch = int(config.sampling.steps_per_launch)
        self.staged = self.weights.new_zeros(steps_per_launch, config.batch_size, self.layout.length)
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
