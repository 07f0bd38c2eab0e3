"""Our engines, timed in the real training loop, with its sampling, logging and validation."""

import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from pipeline.benchmark.case import Case, Method
from pipeline.config import Settings
from pipeline.kinds.choice import kind_of
from pipeline.materials.single import load_material
from pipeline.telemetry import console
from pipeline.telemetry.board import Board
from pipeline.telemetry.kernels import KernelMonitor
from pipeline.telemetry.reporter import Reporter
from pipeline.training import loop
from pipeline.training.resources import kernel_history
from pipeline.training.settings import Request
from pipeline.training.trainer import Trainer


def make_trainer(case: Case) -> Trainer:
    """Set up training for a case whose `way` is an engine's name, or "compiled MODE"."""
    engine, _, compile_mode = case.way.partition(" ")
    config = case.config()
    config.engine = engine
    config.compile_mode = compile_mode or "default"
    material = load_material(config.bsdf)
    config = Request(Settings(config), is_resolved=True).resolve(material, case.variant)
    return Trainer(kind_of(material, config))


class Ours(Method):
    """One of our engines. It writes its log and its TensorBoard events to a temporary folder."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.trainer = make_trainer(case)
        self.granule = self.trainer.stream.steps_per_launch
        self.sizes = self.trainer.state.net.export().sizes
        self._total_ms = 0.0
        self._telemetry_ms = 0.0

        self._cleanup = ExitStack()
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.board = self._cleanup.enter_context(closing(Board(folder)))
        self.log = folder / "log"
        with kernel_history():
            self.kernels = KernelMonitor()
            self.engine = self._cleanup.enter_context(closing(self.trainer.warm_up()))
            self.kernels.drain()

    def run(self, steps: int) -> None:
        config = self.trainer.config
        config.steps = self.trainer.state.step + steps
        with kernel_history(), console.logging_to(self.log), console.progress(config.steps) as show:
            self.reporter = Reporter(self.engine, self.kernels, self.board, show, self.trainer.validation.later)
            loop.train(self.trainer.stream, self.engine, self.reporter, save=lambda: None)

        # Telemetry is whatever part of a step lies outside its timed phases.
        phase_ms = {name: sum(times) for name, times in self.reporter.times.items()}
        step_ms = phase_ms.pop("step")
        self._total_ms += step_ms
        self._telemetry_ms += step_ms - sum(phase_ms.values())
        self.telemetry_share = self._telemetry_ms / self._total_ms

    def kernels_per_step(self) -> float:
        return self.reporter.summary()["kernels_per_step"]

    def close(self) -> None:
        self._cleanup.close()
