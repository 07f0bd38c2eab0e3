"""One run, from a loaded material to its model and summary."""

import dataclasses
import functools
import logging
import platform
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

import drjit as dr
import mitsuba as mi
import numpy as np
import torch
from threadpoolctl import threadpool_limits

import pipeline
from pipeline.backends.own_network import OwnBSDF
from pipeline.backends.pytorch import NeuralBSDF
from pipeline.config import TrainConfig, flatten
from pipeline.engines.base import Engine, State
from pipeline.engines.choice import choose_engine
from pipeline.engines.state import Own
from pipeline.errors import Uncapturable
from pipeline.files import write_json
from pipeline.fitting import heads
from pipeline.fitting.delta_probe import fit_delta
from pipeline.materials.material import Material
from pipeline.model.model_file import Model, read_model, save_uncaptured
from pipeline.quality.metrics import assess
from pipeline.quality.pair import Pair, on_arrays
from pipeline.quality.publish import publish
from pipeline.quality.validation import Validation
from pipeline.run_folder import RunFolder
from pipeline.sampling.recipes import recipes_for
from pipeline.sampling.sources import Source, source_of
from pipeline.sampling.stream import Stream
from pipeline.sampling.varying import Varying
from pipeline.telemetry import console
from pipeline.telemetry.board import Board
from pipeline.telemetry.kernels import KernelMonitor
from pipeline.telemetry.reporter import Reporter
from pipeline.training import loop
from pipeline.training.checkpoint import Checkpoint, require_storable
from pipeline.training.resources import device_of, kernel_history, using_threads
from pipeline.training.start import starting_network
from pipeline.training.stopping import Stopper

log = logging.getLogger(__name__)


def versions() -> dict[str, str]:
    libraries = {module.__name__: str(module.__version__) for module in (pipeline, mi, dr, torch, np)}
    return libraries | {"python": platform.python_version()}


class Trainer:
    """Lives inside `resources`, with `sampling.steps_per_launch` resolved to a number."""

    def __init__(
        self,
        config: TrainConfig,
        material: Source | Material,
        checkpoint: Checkpoint | None = None,
        own: Own | None = None,
        spare_threads: int = 0,
    ) -> None:
        source = material if isinstance(material, Source) else source_of(material, config)
        self.config, self.source, self.material, own = config, source, source.material, own or Own()
        self.spare_threads = spare_threads
        self.started = datetime.now(UTC).isoformat()
        with console.phase("baking the latents"):
            encoding = checkpoint.encoding if checkpoint else source.encoding_for(config.model)
        source.adopt(encoding)
        net = starting_network(config, encoding, own, checkpoint, device_of(mi.variant()))
        self.state = State.start(net, config, own)
        require_storable(self.state)
        self.uncaptured: str | None = None  # why the network cannot be rendered, once the user has been told
        self.stream = Stream(
            source, net.encoding, config.batch_size, int(config.sampling.steps_per_launch), config.seed
        )
        self.validation = Validation(source, net, None if config.stop.smape else config.log_interval)
        self.telemetry: dict[str, Any] = {}
        if checkpoint:
            checkpoint.restore(self.state)
            self.telemetry = checkpoint.telemetry

    @console.phase("compiling")
    def warm_up(self) -> Engine:
        """Compile the sampling kernel and the engine, on steps that are then undone."""
        started = time.perf_counter()
        batches = self.stream.hand_off(self.stream.launch(0))
        engine, reason = choose_engine(self.state, self.config, batches)
        self.telemetry["warmup_s"] = time.perf_counter() - started
        log.info(
            f"Engine {engine.name} ({reason}) on {mi.variant()}, threads={torch.get_num_threads()}. "
            f"Network {self.state.net.extra_repr()}, {engine.weights.numel():,} weights. "
            f"Warm-up took {self.telemetry['warmup_s']:.2f} s."
        )
        return engine

    @console.phase("training")
    def train(self, folder: RunFolder, board: Board) -> None:
        config, started, seconds_before = self.config, time.perf_counter(), self.telemetry.get("train_s", 0.0)
        try:
            self.state.net.export()
        except Uncapturable as reason:
            self.uncaptured = str(reason)
            log.warning(f"This network will train and be scored, but cannot be rendered, since {reason}.")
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
                    started, reporter = time.perf_counter(), Reporter(engine, kernels, board, show, self.validation)
                    stopper = Stopper(engine, self.validation, seconds_before)
                    loop.train(self.stream, engine, reporter, save, stopper, self.spare_threads)

    @console.phase("fitting the sampling lobes")
    def save_model(self, path: Path) -> None:
        net, record = self.state.net, self.material.record | {"steps": self.state.step}
        try:
            model = net.export().replace(material=record)
        except Uncapturable as reason:
            if not self.uncaptured:
                log.warning(
                    f"The trained network cannot be rendered or exported, since {reason}. "
                    "Its weights are saved: open them with pipeline.load(run, network=YourClass)."
                )
            self.uncaptured = str(reason)
            self.telemetry["uncaptured"] = self.uncaptured
            save_uncaptured(
                path, Model(net.encoding, [], record, own_state=cast(OwnBSDF, net).own_state()), str(reason)
            )
            return
        self.telemetry.pop("uncaptured", None)
        started, source = time.perf_counter(), self.source
        if isinstance(source, Varying):
            with using_threads(1):  # so that they do not depend on the threads
                mixture, delta = heads.fit_mixture(source, net.encoding), heads.fit_delta(source, net.encoding)
        else:
            mixture = source.mixture(functools.partial(on_arrays, net))  # type: ignore[assignment]
            delta = fit_delta(self.material) if mixture else None
        self.telemetry |= {"lobe_fit_s": time.perf_counter() - started} if mixture else {}
        model.replace(mixture=mixture, delta=delta).save(path)

    @console.phase("scoring")
    def assess(self, folder: RunFolder, board: Board, config: TrainConfig) -> dict[str, Any]:
        """The figures of what the file holds."""
        model = read_model(folder.model, may_be_uncaptured=True)
        pair = Pair(self.material, NeuralBSDF(model) if model.layers else self.state.net, config)
        if not model.layers:  # nothing can run it later
            from pipeline.quality.evaluation import write_evaluation  # Matplotlib is slow to import

            with console.quietly():
                write_evaluation(pair, config, folder.path, board)
        assessment = assess(pair)
        recipes = recipes_for(self.source, mi.variant())
        publish(assessment, config, folder.path, board, "final", recipes)  # HParams shows the tags that sort first
        if config.stop.smape and assessment.figures["smape"] > config.stop.smape:
            log.warning(f"The run did not reach stop.smape={config.stop.smape:g}.")
        return assessment.figures

    def finish(self, folder: RunFolder, board: Board, keeps_model: bool = False) -> dict[str, Any]:
        config, material = dataclasses.replace(self.config, steps=self.state.step), self.material
        if config.steps < self.config.steps and self.state.ending:
            log.info(f"stop.{self.state.ending.reason} ended the run at step {config.steps} of {self.config.steps}.")
        if not keeps_model:
            self.save_model(folder.model)
        quality = self.assess(folder, board, config)

        summary = {
            "material": material.name,
            **self.telemetry,
            "steps": config.steps,
            "batch_size": config.batch_size,
            "steps_per_launch": self.stream.steps_per_launch,
            "parameters": self.state.net.weights.numel(),
            "quality": quality,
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
            was_trained = self.state.step >= self.state.last_step(self.config)
            if not self.material.traits.is_smooth:
                log.info("It has no smooth part, so there is nothing to train.")
                self.telemetry |= {
                    "variant": mi.variant(),
                    "engine": "none",
                    "threads": 1,
                    "train_s": 0.0,
                    "recompiles": 0,
                }
            elif not was_trained:
                for outdated in (folder.summary, folder.evaluation):  # of a run that is being extended
                    outdated.unlink(missing_ok=True)
                self.train(folder, board)
            # NumPy's own pool gains nothing on arrays this small, and fights a parallel sweep for the cores.
            with threadpool_limits(1, "blas"):
                return self.finish(folder, board, keeps_model=folder.summary.exists() and folder.model.exists())
