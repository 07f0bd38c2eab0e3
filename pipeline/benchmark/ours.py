"""Our engines, in the real loop: sampling and telemetry included."""

import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from pipeline.benchmark.case import Case, Way
from pipeline.materials.material import load_material
from pipeline.sampling.sources import source_of
from pipeline.telemetry import console
from pipeline.telemetry.board import Board
from pipeline.telemetry.kernels import KernelMonitor
from pipeline.telemetry.reporter import Reporter
from pipeline.training import loop
from pipeline.training.job import resolved
from pipeline.training.resources import kernel_history
from pipeline.training.trainer import Trainer


def make_trainer(case: Case) -> Trainer:
    config = case.config()
    config.engine, _, mode = case.way.partition(" ")
    config.compile_mode = mode or "default"
    source = source_of(load_material(config.bsdf), config)
    return Trainer(resolved(config, source, case.variant), source)


class Ours(Way):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.trainer, self.held = make_trainer(case), ExitStack()
        self.granule, self.sizes = self.trainer.stream.steps_per_launch, self.trainer.state.net.export().sizes
        self.seconds = self.outside_phases = 0.0
        folder = Path(self.held.enter_context(tempfile.TemporaryDirectory()))
        self.board, self.log = self.held.enter_context(closing(Board(folder))), folder / "log"
        with kernel_history():
            self.kernels = KernelMonitor()
            self.engine = self.held.enter_context(closing(self.trainer.warm_up()))
            self.kernels.drain()

    def run(self, steps: int) -> None:
        config = self.trainer.config
        config.steps = self.trainer.state.step + steps
        with kernel_history(), console.logging_to(self.log), console.progress(config.steps) as show:
            self.reporter = Reporter(self.engine, self.kernels, self.board, show, self.trainer.validation)
            loop.train(self.trainer.stream, self.engine, self.reporter, save=lambda: None)
        totals = {name: sum(values) for name, values in self.reporter.times.items()}
        self.seconds += (whole := totals.pop("step"))
        self.outside_phases += whole - sum(totals.values())
        self.telemetry_share = self.outside_phases / self.seconds

    def kernels_per_step(self) -> float:
        return self.reporter.summary()["kernels_per_step"]

    def close(self) -> None:
        self.held.close()
