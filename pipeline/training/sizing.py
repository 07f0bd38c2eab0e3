"""`size=auto`: finding the cheapest model that cannot be told from its source.

Each size is trained as an ordinary run, in a temporary folder. The files of the one that is chosen move into the run's
own folder, so nothing is trained twice, and the result resumes as any other run does.

The sizes run from two layers of 4 units to three of 24, or from two of 12 to three of 28 if the material varies. A
texture's small networks train for up to four times the steps.
"""

import dataclasses
import json
import logging
import operator
import tempfile
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import mitsuba as mi
from threadpoolctl import threadpool_limits

from pipeline.config import OPTIMIZER_OF_RECIPES, GoalConfig, TrainConfig, defaults, flatten, replaced
from pipeline.errors import Diverged, Interrupted, PipelineError
from pipeline.files import write_atomically, write_json
from pipeline.kinds.base import Kind
from pipeline.kinds.choice import kind_of
from pipeline.materials.material import Material
from pipeline.model.latents import Latents
from pipeline.quality.metrics import Metrics
from pipeline.run_folder import RunFolder
from pipeline.runtime import device_of
from pipeline.stages import stage
from pipeline.telemetry import console
from pipeline.telemetry.board import Board
from pipeline.training.settings import Request
from pipeline.training.trainer import Trainer
from pipeline.training_engines.state import Own

log = logging.getLogger(__name__)

# After a size that misses the goal by this many dB, or its albedo by this factor, the next one is passed over.
FAR_SHORT_PSNR = 6.0
FAR_SHORT_ALBEDO = 4.0
OF_EVERY_SIZE = {"lobes": "few", "calibrate": True}  # unless the user has set them


def _require_sizable(kind: Kind) -> None:
    """Refuse `size=auto` where there is no size to choose, or no way to tell a good one."""
    if kind.config.model._target_ or kind.config.init:
        raise PipelineError("size=auto chooses the network, so it cannot take one of your own, or init. Leave one out.")
    if not kind.rungs():
        raise PipelineError(
            f"size=auto compares pictures of a fit with its source's, and {kind.lacks_pictures}. "
            "Set model.width and model.depth."
        )


def _pinned_keys(kind: Kind, request: Request, folder: RunFolder) -> Collection[str]:
    """Return the keys that the user has set. A search notes them in its folder, in case it has to start again."""
    if not request.is_resolved:
        write_json(folder.search, sorted(request.settings.chosen))
        return request.settings.chosen
    with suppress(OSError, ValueError, TypeError):
        return set(json.loads(folder.search.read_bytes()))

    # An earlier release left no such note. Of its search, the values are all that is known.
    default = flatten(dataclasses.asdict(defaults(kind.recipes(device_of(mi.variant())))))
    stored = flatten(dataclasses.asdict(dataclasses.replace(kind.config, bsdf={})))
    return {key for key, value in stored.items() if value != default.get(key)}


def _smaller_configs(full: TrainConfig, kind: Kind, pinned: Collection[str]) -> list[TrainConfig]:
    """Return the settings to try before `full`, cheapest first. The `pinned` keys stay as they are in it."""
    if full.optimizer.name != OPTIMIZER_OF_RECIPES or full.optimizer._target_:
        pinned = {*pinned, "optimizer.lr"}

    configs = {}  # by their shapes, since pinned keys may make two rungs the same
    for rung in kind.rungs():
        settings = kind.small_settings(1 if "steps" in pinned else rung.effort) | {
            "model.inputs": rung.inputs if full.model.inputs == "features" else full.model.inputs,  # A recipe's stay.
            "model.width": rung.width,
            "model.depth": rung.depth,
            "model.activation": "smelu",
            "steps": max(round(rung.effort * full.steps), 1),
        }
        config = replaced(full, {key: value for key, value in settings.items() if key not in pinned})
        configs[config.model.inputs, config.model.width, config.model.depth] = config
    configs.pop((full.model.inputs, full.model.width, full.model.depth), None)
    return list(configs.values())


@dataclass
class _Trial:
    """A size that has been trained. Its metrics are those of `Kind.screen`."""

    trainer: Trainer
    folder: RunFolder
    metrics: Metrics

    @property
    def psnr(self) -> float:
        return self.metrics.psnr_worst or self.metrics.psnr or 0.0

    @property
    def albedo_error(self) -> float:
        return self.metrics.albedo_error_worst or 0.0

    def meets(self, goal: GoalConfig) -> bool:
        return self.psnr >= goal.psnr and self.albedo_error <= goal.albedo_error

    def is_far_short_of(self, goal: GoalConfig) -> bool:
        return self.psnr < goal.psnr - FAR_SHORT_PSNR or self.albedo_error > FAR_SHORT_ALBEDO * goal.albedo_error

    def shortcoming_count(self) -> int:
        """Finish its model and score it in full, which takes longer than `screen`."""
        with console.quietly():
            return len(self.trainer.score(self.folder.model).shortcomings)

    def record(self) -> dict[str, object]:
        """Return its line in the run's summary."""
        net = self.trainer.state.net
        return {
            "network": net.extra_repr(),
            "parameters": net.weights.numel(),
            "psnr": self.psnr,
            "albedo_error_worst": self.albedo_error,
        }


class _Search:
    def __init__(self, material: Material, own: Own, spare_threads: int, scratch: Path) -> None:
        self.material = material
        self.own = own
        self.spare_threads = spare_threads
        self.scratch = scratch
        self.latents: dict[int, Latents] = {}  # by `texture.channels`, so that each is baked once
        self.trials: list[_Trial] = []

    def _train(self, config: TrainConfig) -> _Trial:
        kind = kind_of(self.material, config)
        if config.texture.channels not in self.latents:
            with console.phase("baking the latents"), stage("baking"):
                self.latents[config.texture.channels] = kind.domain.make_latents()

        folder = RunFolder(tempfile.mkdtemp(dir=self.scratch))
        with console.quietly(), closing(Board(folder.path)) as board:
            trainer = Trainer(kind, None, self.own, self.spare_threads, self.latents[config.texture.channels])
            board.begin(1)
            trainer.train(folder, board)
            trial = _Trial(trainer, folder, trainer.screen())
        line = "Tried {network}, with {parameters:,} weights: {psnr:.1f} dB, albedo within {albedo_error_worst:.2%}."
        log.info(line.format(**trial.record()))
        self.trials.append(trial)
        return trial

    def _first_to_meet(self, goal: GoalConfig, configs: list[TrainConfig]) -> _Trial | None:
        """Go up through the sizes, until one meets the goal and has a good verdict."""
        passes_over = False
        for config in configs:
            if passes_over and config is not configs[-1]:
                passes_over = False
                continue
            try:
                trial = self._train(config)
            except Diverged:
                continue
            if trial.meets(goal) and not trial.shortcoming_count():
                return trial
            passes_over = trial.is_far_short_of(goal) and config.model.inputs != "none"
        return None

    def choose(self, full: TrainConfig, smaller: list[TrainConfig]) -> _Trial:
        goal = full.goal
        if found := self._first_to_meet(goal, smaller):
            return found

        # No small size will do as it stands, so see what the full one reaches, and take the cheapest that is as good.
        largest = self._train(full)
        for trial in sorted(self.trials[:-1], key=lambda trial: trial.trainer.state.net.weights.numel()):
            is_as_good = trial.meets(goal) or (not largest.meets(goal) and trial.psnr >= largest.psnr - goal.slack)
            if trial.metrics.psnr_is_hidden_by_noise:  # Its PSNR says little, so its albedo must speak for it.
                is_as_good &= trial.albedo_error <= max(goal.albedo_error, largest.albedo_error)
            if is_as_good and (
                not trial.shortcoming_count() or trial.shortcoming_count() <= largest.shortcoming_count()
            ):
                return trial
        return largest


@stage("saving")
def _adopt(trial: _Trial, folder: RunFolder) -> None:
    """Make the trial the folder's run. Cut short at any point, this leaves a run that resumes."""
    folder.write_config(trial.trainer.config)
    others = sorted(trial.folder.contents() - {trial.folder.checkpoint}, key=operator.attrgetter("name"))
    for file in (trial.folder.checkpoint, *others):
        write_atomically(folder.path / file.name, file.read_bytes())
    folder.search.unlink(missing_ok=True)


@console.phase("searching for the size")
def sized_trainer(kind: Kind, request: Request, folder: RunFolder, own: Own, spare_threads: int) -> Trainer:
    """Return the trainer of the cheapest size that meets the goal, after its last step. Its files are in `folder`.

    The kind's config is the full size. What the `request` sets stays as it is.
    """
    _require_sizable(kind)
    config = kind.config
    pinned = _pinned_keys(kind, request, folder)
    folder.write_config(config)  # If the search is cut short, `resume` starts it again from these.
    full = replaced(config, {"size": "fixed"} | {key: x for key, x in OF_EVERY_SIZE.items() if key not in pinned})
    # NumPy gets one thread, as it does in `Trainer.run`.
    with tempfile.TemporaryDirectory(prefix="sizes-") as scratch, threadpool_limits(1, "blas"):
        search = _Search(kind.material, own, spare_threads, Path(scratch))
        try:
            chosen = search.choose(full, _smaller_configs(full, kind, pinned))
        except Interrupted as stop:
            raise Interrupted("Stopped in the search for a size, which will start again.", stop.signal_number) from None
        chosen.trainer.telemetry["sizes_tried"] = [trial.record() for trial in search.trials]
        _adopt(chosen, folder)

    outcome = "which meets the goal"
    if not chosen.meets(config.goal):
        outcome = f"which misses the goal, and is within {config.goal.slack:g} dB of the full size"
    log.info(f"Chose {chosen.record()['network']}, {outcome}.")
    return chosen.trainer
