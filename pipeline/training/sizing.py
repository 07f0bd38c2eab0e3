"""`size=auto`: finding the cheapest model that cannot be told from its source.

Each size is trained as an ordinary run, in a temporary folder. The files of the one that is chosen move into the run's
own folder, so nothing is trained twice, and the result resumes as any other run does.
"""

import dataclasses
import json
import logging
import operator
import tempfile
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline.config import GoalConfig, TrainConfig, defaults, flatten
from pipeline.errors import Diverged, Interrupted, PipelineError
from pipeline.files import write_atomically, write_json
from pipeline.model.latents import Latents
from pipeline.quality.assessment import screen
from pipeline.quality.metrics import Metrics
from pipeline.quality.verdict import shortcomings
from pipeline.run_folder import RunFolder
from pipeline.sampling.source import Source
from pipeline.sampling.sources import source_of
from pipeline.telemetry import console
from pipeline.telemetry.board import Board
from pipeline.training.settings import Request
from pipeline.training.size_ladder import smaller_configs
from pipeline.training.trainer import Trainer

log = logging.getLogger(__name__)

# After a size that misses the goal by this many dB, or its albedo by this factor, the next one is passed over.
FAR_SHORT_PSNR = 6.0
FAR_SHORT_ALBEDO = 4.0

MakeTrainer = Callable[[TrainConfig, Source, Latents], Trainer]


def require_sizable(config: TrainConfig, source: Source) -> None:
    """Refuse `size=auto` where there is no size to choose, or no way to tell a good one."""
    if config.model._target_ or config.init:
        raise PipelineError("size=auto chooses the network, so it cannot take one of your own, or init. Leave one out.")
    if not source.covers_all_directions:
        raise PipelineError(
            "size=auto compares pictures, and a table or experiment=slice gives none. Set model.width and model.depth."
        )


def _pinned_keys(config: TrainConfig, request: Request, recipes: list[str], folder: RunFolder) -> Collection[str]:
    """Return the keys that the user has set. A search notes them in its folder, in case it has to start again."""
    if not request.is_resolved:
        write_json(folder.search, sorted(request.settings.chosen))
        return request.settings.chosen
    with suppress(OSError, ValueError, TypeError):
        return set(json.loads(folder.search.read_bytes()))

    # An earlier release left no such note. Of its search, the values are all that is known.
    default = flatten(dataclasses.asdict(defaults(recipes)))
    stored = flatten(dataclasses.asdict(dataclasses.replace(config, bsdf={})))
    return {key for key, value in stored.items() if value != default.get(key)}


@dataclass
class _Trial:
    """A size that has been trained. Its metrics are those of `screen`."""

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
            return len(shortcomings(self.trainer.score(self.folder.model).metrics))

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
    def __init__(self, source: Source, make_trainer: MakeTrainer, scratch: Path) -> None:
        self.material = source.material
        self.make_trainer = make_trainer
        self.scratch = scratch
        self.latents: dict[int, Latents] = {}  # by `texture.channels`, so that each is baked once
        self.trials: list[_Trial] = []

    def _train(self, config: TrainConfig) -> _Trial:
        source = source_of(self.material, config)
        if config.texture.channels not in self.latents:
            with console.phase("baking the latents"):
                self.latents[config.texture.channels] = source.domain.make_latents()

        folder = RunFolder(tempfile.mkdtemp(dir=self.scratch))
        with console.quietly(), closing(Board(folder.path)) as board:
            trainer = self.make_trainer(config, source, self.latents[config.texture.channels])
            board.begin(1)
            trainer.train(folder, board)
            trial = _Trial(trainer, folder, screen(self.material, trainer.state.net, config))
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


def _adopt(trial: _Trial, folder: RunFolder) -> None:
    """Make the trial the folder's run. Cut short at any point, this leaves a run that resumes."""
    folder.write_config(trial.trainer.config)
    others = sorted(trial.folder.contents() - {trial.folder.checkpoint}, key=operator.attrgetter("name"))
    for file in (trial.folder.checkpoint, *others):
        write_atomically(folder.path / file.name, file.read_bytes())
    folder.search.unlink(missing_ok=True)


@console.phase("searching for the size")
def sized_trainer(
    config: TrainConfig,
    source: Source,
    recipes: list[str],
    request: Request,
    folder: RunFolder,
    make_trainer: MakeTrainer,
) -> Trainer:
    """Return the trainer of the cheapest size that meets the goal, after its last step. Its files are in `folder`.

    `config` is the full size, with the material's `recipes` applied. What the `request` sets stays as it is.
    """
    pinned = _pinned_keys(config, request, recipes, folder)
    folder.write_config(config)  # If the search is cut short, `resume` starts it again from these.
    full = dataclasses.replace(config, size="fixed", lobes=config.lobes if "lobes" in pinned else "few")
    with tempfile.TemporaryDirectory(prefix="sizes-") as scratch:
        search = _Search(source, make_trainer, Path(scratch))
        try:
            chosen = search.choose(full, smaller_configs(full, source, pinned))
        except Interrupted as stop:
            raise Interrupted("Stopped in the search for a size, which will start again.", stop.signal_number) from None
        chosen.trainer.telemetry["sizes_tried"] = [trial.record() for trial in search.trials]
        _adopt(chosen, folder)

    outcome = "which meets the goal"
    if not chosen.meets(config.goal):
        outcome = f"which misses the goal, and is within {config.goal.slack:g} dB of the full size"
    log.info(f"Chose {chosen.record()['network']}, {outcome}.")
    return chosen.trainer
