"""One run, from a loaded material to its model and summary."""

import dataclasses
import functools
import logging
import platform
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

import drjit as dr
import mitsuba as mi
import numpy as np
import torch
from threadpoolctl import threadpool_limits

import pipeline
from pipeline.config import flatten
from pipeline.errors import Uncapturable
from pipeline.files import write_json
from pipeline.finished_runs.evaluation import write_evaluation
from pipeline.frameworks.own_network import OwnBSDF
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.kinds.base import Kind
from pipeline.kinds.choice import kind_of
from pipeline.model.latents import Latents
from pipeline.model.model_file import Model, read_model, save_uncaptured
from pipeline.ownership import Outputs
from pipeline.quality.assessment import Assessment
from pipeline.quality.cost import Cost, evaluation_times, model_bytes
from pipeline.quality.hints import size_hint
from pipeline.quality.metrics import Metrics
from pipeline.quality.pair import Pair, on_arrays
from pipeline.quality.publish import publish
from pipeline.quality.validation import Validation
from pipeline.run_folder import RunFolder
from pipeline.runtime import device_of
from pipeline.sampling.stream import Stream
from pipeline.stages import seconds_so_far, stage
from pipeline.telemetry import console
from pipeline.telemetry.board import Board
from pipeline.telemetry.kernels import KernelMonitor
from pipeline.telemetry.reporter import Reporter
from pipeline.training import loop
from pipeline.training.checkpoint import Checkpoint, require_storable
from pipeline.training.initial_model import model_of_init
from pipeline.training.learning import learner_for
from pipeline.training.resources import kernel_history
from pipeline.training.start import initial_latents, starting_network
from pipeline.training.stopping import Stopper
from pipeline.training_engines.base import Engine, State
from pipeline.training_engines.choice import choose_engine
from pipeline.training_engines.state import Own

log = logging.getLogger(__name__)


UNTRAINED = {"engine": "none", "threads": 1, "train_s": 0.0, "recompiles": 0}  # the telemetry of a run with no steps


def versions() -> dict[str, str]:
    """Return the versions of what a run's result depends on."""
    libraries = {module.__name__: str(module.__version__) for module in (pipeline, mi, dr, torch, np)}
    return libraries | {"python": platform.python_version()}


class Trainer:
    """Takes a run through its stages: `train`, `save_model`, `assess`, and the summary. `run` calls them all.

    It lives inside `resources`, and takes a kind whose config `Request.resolve` has given.

    Args:
        spare_threads: How many threads may draw the next chunk while the engine trains.
        latents: Those of a new network, if they have been made already.

    Attributes:
        telemetry: The times and counts for the summary. A checkpoint keeps them, so they cover all of a resumed run.
        uncaptured: Why a user's network cannot be rendered, once the user has been told.
        assessment: What `score` found. The run then keeps the model that was scored.
        warnings: All that the job has warned of so far, for the summary.
    """

    def __init__(
        self,
        kind: Kind,
        checkpoint: Checkpoint | None = None,
        own: Own | None = None,
        spare_threads: int = 0,
        latents: Latents | None = None,
    ) -> None:
        self.config = config = kind.config
        self.material = kind.material
        self.spare_threads = spare_threads
        self.started = datetime.now(UTC).isoformat()
        self.telemetry: dict[str, Any] = checkpoint.telemetry if checkpoint else {}
        self.uncaptured: str | None = None
        self.assessment: Assessment | None = None
        self.warnings: list[str] = []

        with console.phase("baking the latents"), stage("baking"):
            if checkpoint:
                encoding = checkpoint.encoding
            else:
                encoding = kind.dataset.encoding_for(config.model, latents or initial_latents(config, self.material))
        own = own or Own()
        self.kind = kind_of(self.material, config, encoding.latents) if encoding.latents else kind
        with console.phase("preparing to learn the latents"), stage("latents"):
            stored = checkpoint.of_learner if checkpoint else None
            self.learner = learner_for(config, self.kind.domain, encoding.latents, own.encoder, stored)
        learned = self.learner.learned if self.learner else None
        if learned:
            encoding = dataclasses.replace(encoding, latents=learned.latents)
            self.spare_threads = 0  # The next chunk cannot be drawn until the latents have taken their step.

        net = starting_network(config, self.material, encoding, own, checkpoint, device_of(mi.variant()))
        self.state = State.start(net, config, own)
        self.state.learns_inputs = bool(learned)
        require_storable(self.state)

        steps_per_launch = int(config.sampling.steps_per_launch)
        self.stream = Stream(
            self.kind.dataset,
            net.encoding,
            config.batch_size,
            steps_per_launch,
            config.seed,
            exposure=config.sampling.exposure,
            learned=learned,
        )
        if self.learner:
            self.learner.follow(self.stream)
        if self.kind.dataset.reads_network and isinstance(net, NeuralBSDF) and net.graph.stages:
            self.state.snapshot = self.stream.read_network(net.graph)
            self.state.renew_snapshot()
            self.spare_threads = 0
        if checkpoint:
            checkpoint.restore(self.state)
        interval = None if config.stop.smape else config.log_interval
        with stage("scoring"):
            # Its samples are at the finest level, whose entries come first.
            latents_change = bool(learned and learned.first == 0)
            self.validation = Validation(self.kind.dataset, net, interval, latents_change)

    @console.phase("compiling")
    @stage("compiling")
    def warm_up(self) -> Engine:
        """Compile the sampling kernel and the engine, on steps that are then undone."""
        started = time.perf_counter()
        batches = self.stream.hand_off(self.stream.launch(0))
        engine, reason = choose_engine(self.state, self.config, batches)
        if self.learner:
            self.learner.warm_up()
        self.telemetry["warmup_s"] = time.perf_counter() - started
        log.info(
            f"Engine {engine.name} ({reason}) on {mi.variant()}, threads={torch.get_num_threads()}. "
            f"Network {self.state.net.extra_repr()}, {self.state.net.parameter_count:,} weights. "
            f"Warm-up took {self.telemetry['warmup_s']:.2f} s."
        )
        return engine

    def _warn_if_uncapturable(self) -> None:
        try:
            self.state.net.export()
        except Uncapturable as reason:
            self.uncaptured = str(reason)
            log.warning(f"This network will train and be scored, but cannot be rendered, since {reason}.")

    @console.phase("training")
    @stage("steps")
    def train(self, folder: RunFolder, board: Board) -> None:
        """Take the steps that are left, and leave a checkpoint after the last."""
        config = self.config
        seconds_before = self.telemetry.get("train_s", 0.0)
        self._warn_if_uncapturable()
        with ExitStack() as stack:
            stack.enter_context(kernel_history())
            kernels = KernelMonitor()
            engine = stack.enter_context(closing(self.warm_up()))
            if config.profile:
                from pipeline.training.profile import write_trace  # The profiler is slow to import.

                write_trace(self.stream, engine, folder.trace)

            show = stack.enter_context(console.progress(config.steps, self.state.step))
            started = time.perf_counter()
            reporter = Reporter(engine, kernels, board, show, self.validation.later)

            @stage("saving")
            def save() -> None:
                self.telemetry |= reporter.summary() | {
                    "train_s": seconds_before + time.perf_counter() - started,
                    "variant": mi.variant(),
                    "engine": engine.name,
                    "threads": torch.get_num_threads(),
                }
                of_learner = self.learner.for_checkpoint(self.state) if self.learner else {}
                checkpoint = Checkpoint.of(self.state, config, self.material.fingerprint, self.telemetry)
                checkpoint.with_learner(of_learner).save(folder.checkpoint)

            stopper = Stopper(engine, self.validation, seconds_before)
            loop.train(self.stream, engine, reporter, save, stopper, self.spare_threads, self.learner)

    def _save_uncaptured(self, path: Path, record: dict[str, Any], reason: str) -> None:
        if not self.uncaptured:
            log.warning(
                f"The trained network cannot be rendered or exported, since {reason}. "
                "Its weights are saved: open them with pipeline.load(run, network=YourClass)."
            )
        self.uncaptured = reason
        self.telemetry["uncaptured"] = reason
        net = cast(OwnBSDF, self.state.net)
        save_uncaptured(path, Model(net.encoding, [], record, own_state=net.own_state()), reason)

    def _calibrated(self, model: Model) -> Model:
        """Return the trained model, with the gains that the setting `calibrate` asks for."""
        if self.config.calibrate:
            with stage("scoring"):
                calibration = self.kind.calibration(Pair(self.material, self.state.net))
        elif not self.config.steps:  # The model of `init` is scored as it is, so its own gains still suit it.
            calibration = model_of_init(self.config, self.material).encoding.calibration
        else:
            return model
        return model.replace(encoding=dataclasses.replace(model.encoding, calibration=calibration))

    @stage("scoring")
    def screen(self) -> Metrics:
        """Score the network quickly, as `save_model` would write it, but with no lobes yet."""
        net = NeuralBSDF(self._calibrated(self.state.net.export())) if self.config.calibrate else self.state.net
        fit = functools.partial(net)  # As a plain function, it is given the delta lobes.
        return self.kind.screen(Pair(self.material, fit))

    @console.phase("fitting the sampling lobes")
    @stage("saving")
    def save_model(self, path: Path) -> None:
        """Write the model file: the network, and the lobes that a renderer needs beside it."""
        net = self.state.net
        record = self.material.record | {"steps": self.state.step}
        try:
            model = net.export()
        except Uncapturable as reason:
            self._save_uncaptured(path, record, str(reason))
            return
        self.telemetry.pop("uncaptured", None)

        started = time.perf_counter()
        with stage("lobes"):
            lobes = self.kind.fit_lobes(net.encoding, functools.partial(on_arrays, net))
        if lobes.mixture:
            self.telemetry["lobe_fit_s"] = time.perf_counter() - started
        self._calibrated(model).replace(material=record, mixture=lobes.mixture, delta=lobes.delta).save(path)

    def _as_scored(self, model: Model) -> Kind:
        """Return the kind with the model's own latents, and with the number of steps that were taken."""
        return kind_of(self.material, dataclasses.replace(self.config, steps=self.state.step), model.encoding.latents)

    @stage("scoring")
    def score(self, path: Path) -> Assessment:
        """Write the model file and score it, once, without showing the result."""
        if self.assessment is None:
            self.save_model(path)
            model = read_model(path)
            self.assessment = self._as_scored(model).assess(Pair(self.material, NeuralBSDF(model)))
        return self.assessment

    @stage("saving")
    def _store_verdict(self, model: Model, assessment: Assessment, path: Path) -> None:
        """Write the model file again with its verdict, which must not be lost when the file leaves its run."""
        model = model.replace(material=model.material | assessment.record())
        if model.layers:
            model.save(path)
        else:
            save_uncaptured(path, model, str(self.uncaptured))

    @console.phase("scoring")
    def assess(self, folder: RunFolder, board: Board, keeps_model: bool) -> Metrics:
        """Score what the model file holds, show the result, and return its metrics."""
        model = read_model(folder.model, may_be_uncaptured=True)
        kind = self._as_scored(model)
        pair = Pair(self.material, NeuralBSDF(model) if model.layers else self.state.net)
        if not model.layers:  # Nothing can run it later, so its evaluation cannot wait.
            with console.quietly():
                write_evaluation(kind, pair, folder.path, board)

        assessment = self.assessment or kind.assess(pair)
        if not keeps_model:
            self._store_verdict(model, assessment, folder.model)
        # HParams shows the tags that sort first, and so those of "final".
        publish(assessment, Outputs(folder.path, "train"), board, "final", self.state.step)
        if (goal := self.config.stop.smape) and (assessment.metrics.smape or 0) > goal:
            log.warning(f"The run did not reach stop.smape={goal:g}.")
        return assessment.metrics

    @console.phase("timing the model")
    def report_cost(self, folder: RunFolder, metrics: Metrics) -> dict[str, float]:
        """Show what the model costs beside its material, and return that. It is empty if it cannot be rendered."""
        model = read_model(folder.model, may_be_uncaptured=True)
        if not (model.layers and model.mixture):
            return {}
        # The network of a material with no smooth part is never run.
        times = evaluation_times(model, self.kind.domain) if self.material.traits.is_smooth else (None, None)
        cost = Cost(model_bytes(folder.model, model), self.kind.source_bytes(), *times)
        log.info(cost.describe())
        if hint := size_hint(self.config, metrics, model.graph.size, self.kind.spare_psnr):
            log.info(hint)
        return cost.as_dict()

    @stage("scoring")
    def finish(self, folder: RunFolder, board: Board, keeps_model: bool = False) -> dict[str, Any]:
        """Do all that follows the last step, and return the summary. A run that is only scored again `keeps_model`."""
        config = dataclasses.replace(self.config, steps=self.state.step)
        if config.steps < self.config.steps and self.state.ending:
            log.info(f"stop.{self.state.ending.reason} ended the run at step {config.steps} of {self.config.steps}.")
        if not (keeps_model or self.assessment):
            self.save_model(folder.model)
        if side_files := self.kind.side_files():
            Outputs(folder.path, "train").write(side_files)
        metrics = self.assess(folder, board, keeps_model)

        summary = {
            "material": self.material.name,
            **self.telemetry,
            "steps": config.steps,
            "batch_size": config.batch_size,
            "steps_per_launch": self.stream.steps_per_launch,
            "parameters": self.state.net.parameter_count,
            "quality": metrics.as_dict(),
            "cost": self.report_cost(folder, metrics),
            "warnings": list(self.warnings),
            "traits": dataclasses.asdict(self.material.traits),
            "started": self.started,
            "finished": datetime.now(UTC).isoformat(),
            "versions": versions(),
        }
        settings = flatten(dataclasses.asdict(config))
        settings |= {key: summary[key] for key in ("material", "engine", "threads")}
        board.settings(config.steps, {key: value for key, value in settings.items() if value is not None})
        summary["stages"] = seconds_so_far()
        board.stages(config.steps, summary["stages"])
        write_json(folder.summary, summary)  # It comes last, since its presence says that the run is complete.
        return summary

    def run(self, folder: RunFolder) -> dict[str, Any]:
        """Do whatever is left of the run, and return its summary."""
        with closing(Board(folder.path)) as board:
            board.begin(self.state.step + 1)
            if not (self.material.traits.is_smooth and self.config.steps):
                reason = "It has no smooth part" if self.config.steps else "It has steps=0"
                log.info(f"{reason}, so there is nothing to train.")
                self.telemetry |= UNTRAINED | {"variant": mi.variant()}
            elif self.state.step < self.state.last_step(self.config):
                folder.summary.unlink(missing_ok=True)  # if the run is being extended
                Outputs(folder.path, "evaluate").remove(folder.evaluation.name)
                self.train(folder, board)

            # NumPy's own pool gains nothing on arrays this small, and fights a parallel sweep for the cores.
            with threadpool_limits(1, "blas"):
                return self.finish(folder, board, keeps_model=folder.summary.exists() and folder.model.exists())
