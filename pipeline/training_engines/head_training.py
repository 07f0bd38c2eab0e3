"""The one trainer of heads: the tiny MLPs that give sampling lobes, delta lobes and environment lobes.

A head trains as the network does, with SOAP on an engine. But its rows are drawn once, and its loss is a `Formula`.

On a GPU, the rows pass through the host once, and the steps run on the device.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np
import torch
from torch import Tensor

from pipeline.cache import cached, code_digest
from pipeline.config import TrainConfig, compose
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.model.encoding import Encoding
from pipeline.model.graph import Graph
from pipeline.model.head import Head, HeadTask
from pipeline.model.layout import Layout
from pipeline.model.model_file import Model
from pipeline.training_engines.base import Engine, State
from pipeline.training_engines.cuda.replay import ReplayedEagerEngine
from pipeline.training_engines.eager import EagerEngine
from pipeline.training_engines.formula import Formula

# A head takes few steps, so its averages forget sooner than the network's.
SOAP = {"lr": 0.03, "beta1": 0.9, "beta2": 0.97, "schedule": "linear", "warmup_steps": 20, "refresh_interval": 10}
CODE = ("training_engines/**/*.py", "frameworks/*.py", "model/*.py")  # what a head depends on, beside its task


class _HeadNetwork(NeuralBSDF):
    """A head, as an engine sees it. Its inputs come ready in the rows, and its outputs have no activation."""

    def __init__(self, task: HeadTask, device: str) -> None:
        graph = Graph.mlp([len(task.inputs), *task.widths, len(task.start)])
        weights = np.zeros(graph.size, np.float32)
        *hidden, last = (block.of(weights) for block in graph.blocks)
        rng = np.random.default_rng(0)
        for matrix in hidden:
            matrix[:] = rng.normal(0, (2 / len(matrix)) ** 0.5, matrix.shape)
        last[-1] = task.start

        names = tuple(f"latent.{index}" for index in range(graph.inputs))
        super().__init__(Model.of(Encoding(names, output="linear"), graph, weights))
        self.to(device)
        self.varies = torch.tensor([index not in task.constant for index in range(len(task.start))], device=device)

    def outputs(self, inputs: Tensor, leaves: Sequence[Tensor] | None) -> Tensor:
        *hidden, last_weight, last_bias = leaves or self.views(self.weights)
        return super().outputs(inputs, [*hidden, last_weight * self.varies, last_bias])

    def trained_weights(self) -> np.ndarray:
        weights = self.weights.detach()
        self.views(weights)[-2].mul_(self.varies)  # SOAP's rotations have moved even the weights that nothing reads.
        return weights.cpu().numpy()


@contextmanager
def on_one_thread() -> Iterator[None]:
    """PyTorch's sums depend on its number of threads, and a model must not."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _batches(task: HeadTask) -> np.ndarray:
    """Return the task's rows [batches, batch_size, row]."""
    layout = Layout(len(task.inputs), targets=len(task.targets))
    columns = layout.row(task.inputs, task.targets, scale=1.0, kind=0.0, wi=(), wo=())
    rows = np.array(np.broadcast_arrays(*columns), np.float32).T
    return np.ascontiguousarray(rows).reshape(-1, task.batch_size, layout.length)


def _engine(name: str, state: State, config: TrainConfig, batches: Tensor) -> Engine:
    if name == "eager":
        return EagerEngine(state, config)
    if batches.is_cuda:
        engine = ReplayedEagerEngine(state, config)
        engine.warm_up(batches)
        return engine
    from pipeline.training_engines.cpu.engine import FusedCpuEngine  # LLVM is slow to load.

    return FusedCpuEngine(state, config, torch.get_num_threads())


def train_head(task: HeadTask, device: str = "cpu", engine: str = "auto") -> Head:
    """Return the trained head, from the cache if the same task has been done before.

    With `engine="eager"`, nothing is recorded or cached, so the task's error may be any code in PyTorch.
    """
    formula = Formula(task.error, len(task.start), len(task.targets), task.constant)
    rows = _batches(task)

    def train() -> bytes:
        settings = {"optimizer": SOAP, "sampling.steps_per_launch": len(rows)}
        config = compose(settings | {"steps": task.steps, "batch_size": task.batch_size})
        net = _HeadNetwork(task, device)
        state = dataclasses.replace(State.start(net, config), loss=formula)
        batches = torch.from_numpy(rows).to(device)
        with torch.enable_grad(), closing(_engine(engine, state, config, batches)) as running:
            while state.step < task.steps:
                running.advance(batches[: task.steps - state.step])
        return net.trained_weights().tobytes()

    if engine == "eager":
        with on_one_thread():
            weights = train()
    else:
        plan = f"{formula} {task.widths} {list(task.start)} {task.steps} {SOAP} {rows.shape} {device}"
        weights = cached(train, code_digest(*CODE), plan, rows.tobytes())
    sizes = (len(task.inputs), *task.widths, len(task.start))
    return Head(sizes, tuple(np.frombuffer(weights, np.float32).tolist()))
