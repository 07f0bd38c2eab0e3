"""One run, from a loaded material to its model and summary."""

import dataclasses
import logging
import platform
import time
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np
import torch
from threadpoolctl import threadpool_limits

import pipeline
from pipeline.backends.pytorch import NeuralBSDF
from pipeline.config import TrainConfig, flatten
from pipeline.engines.base import Engine, State
from pipeline.engines.choice import choose_engine
from pipeline.files import write_json
from pipeline.materials.inputs import choose_encoding
from pipeline.materials.lobe_fit import fit_lobes
from pipeline.materials.material import Material
from pipeline.model.encoding import SLICE
from pipeline.model.model_file import Model, read_model
from pipeline.quality.metrics import assess
from pipeline.quality.pair import Pair
from pipeline.quality.publish import publish
from pipeline.run_folder import RunFolder
from pipeline.sampling.stream import Stream
from pipeline.telemetry import console
from pipeline.telemetry.board import Board
from pipeline.telemetry.kernels import KernelMonitor
from pipeline.telemetry.reporter import Reporter
from pipeline.training import loop
from pipeline.training.checkpoint import Checkpoint
from pipeline.training.resources import device_of, kernel_history

log = logging.getLogger(__name__)


def versions() -> dict[str, str]:
    libraries = {module.__name__: str(module.__version__) for module in (pipeline, mi, dr, torch, np)}
    return libraries | {"python": platform.python_version()}


class Trainer:
    """Lives inside `resources`, with `sampling.steps_per_launch` resolved to a number."""

    def __init__(self, config: TrainConfig, material: Material, checkpoint: Checkpoint | None = None) -> None:
        self.config, self.material, self.started = config, material, datetime.now(UTC).isoformat()
        encoding = SLICE if config.workload == "slice" else choose_encoding(material.traits)
        encoding = checkpoint.encoding if checkpoint else encoding
        net = NeuralBSDF.untrained(encoding, config.model.width, config.model.depth, config.seed)
        self.state = State.start(net.to(device_of(mi.variant())), config)
        self.stream = Stream(material, encoding, config.batch_size, int(config.sampling.steps_per_launch), config.seed)
        self.telemetry: dict[str, Any] = {}
        if checkpoint:
            checkpoint.restore(self.state)
            self.telemetry = checkpoint.telemetry

    def warm_up(self) -> Engine:
        """Compile the sampling kernel and the engine, on steps that are then undone."""
        started = time.perf_counter()
        batches = self.stream.hand_off(self.stream.launch(0))
        engine, reason = choose_engine(self.state, self.config, batches)
        self.telemetry["warmup_s"] = time.perf_counter() - started
        log.info(
            f"Engine {engine.name} ({reason}) on {mi.variant()}, threads={torch.get_num_threads()}. "
            f"Network {'-'.join(map(str, engine.sizes))}, {engine.weights.numel():,} weights. "
            f"Warm-up took {self.telemetry['warmup_s']:.2f} s."
        )
        return engine

    def train(self, folder: RunFolder, board: Board) -> None:
        config, started, seconds_before = self.config, time.perf_counter(), self.telemetry.get("train_s", 0.0)
        with kernel_history():
            kernels = KernelMonitor()
            with closing(self.warm_up()) as engine:
                if config.profile:
                    from pipeline.training.profile import write_trace

                    write_trace(self.stream, engine, folder.trace)

                def save() -> None:
                    self.telemetry |= reporter.summary() | {
                        "train_s": seconds_before + time.perf_counter() - started,
                        "variant": mi.variant(),
                        "engine": engine.name,
                        "threads": torch.get_num_threads(),
                    }
                    Checkpoint.of(self.state, config, self.material.fingerprint, self.telemetry).save(folder.checkpoint)

                with console.progress(config.steps, self.state.step) as show:
                    started, reporter = time.perf_counter(), Reporter(engine, kernels, board, show)
                    loop.train(self.stream, engine, reporter, save)

    def export(self) -> Model:
        material = self.material
        model = self.state.net.export().replace(material=material.record)
        if model.encoding == SLICE:
            return model
        started = time.perf_counter()
        mixture = fit_lobes(material.surface, model.encoding.support, material.traits.isotropic)
        self.telemetry["lobe_fit_s"] = time.perf_counter() - started
        return model.replace(mixture=mixture)

    def finish(self, folder: RunFolder, board: Board, keeps_model: bool = False) -> dict[str, Any]:
        config, material = self.config, self.material
        if not keeps_model:
            self.export().save(folder.model)
        model = read_model(folder.model)
        assessment = assess(Pair(material, NeuralBSDF(model)))
        publish(assessment, config, folder.path, board, "final")  # HParams shows the tags that sort first

        summary = {
            "material": material.name,
            **self.telemetry,
            "steps": config.steps,
            "batch_size": config.batch_size,
            "steps_per_launch": self.stream.steps_per_launch,
            "parameters": self.state.net.weights.numel(),
            "quality": assessment.figures,
            "traits": dataclasses.asdict(material.traits),
            "started": self.started,
            "finished": datetime.now(UTC).isoformat(),
            "versions": versions(),
        }
        settings = flatten(dataclasses.asdict(config)) | {
            key: summary[key] for key in ("material", "engine", "threads")
        }
        board.settings(config.steps, {key: value for key, value in settings.items() if value is not None})
        write_json(folder.summary, summary)  # last: its presence says that the run is complete
        return summary

    def run(self, folder: RunFolder) -> dict[str, Any]:
        with closing(Board(folder.path)) as board:
            board.begin(self.state.step + 1)
            was_trained = self.state.step >= self.config.steps
            if not was_trained:
                self.train(folder, board)
            # NumPy's own pool gains nothing on arrays this small, and fights a parallel sweep for the cores.
            with threadpool_limits(1, "blas"):
                return self.finish(folder, board, keeps_model=was_trained and folder.model.exists())
