"""Converting a scene: fitting its materials side by side, and writing the copy that uses them."""

import dataclasses
import logging
import multiprocessing
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pipeline.config import TrainConfig, defaults, validate
from pipeline.errors import PipelineError
from pipeline.quality.metrics import ONLY_INSIDE, shortcomings
from pipeline.readers.scene_file import SceneFile
from pipeline.rendering import plugin, scenes
from pipeline.rendering.scenes import SCENE_FILE
from pipeline.run_folder import RunFolder
from pipeline.runtime import available_cores, choose_render_variant, choose_variant, using_variant
from pipeline.scenes.fitting import Fitted, fit_group, folder_of
from pipeline.scenes.record import require_replaceable, write_scene
from pipeline.scenes.rewrite import SceneCopy
from pipeline.scenes.survey import Entry, Group, Survey
from pipeline.scenes.uv_extent import stays_in_unit_square
from pipeline.telemetry import console

log = logging.getLogger(__name__)

MAX_WORKERS = 8  # each holds PyTorch and a material, about 0.7 GB
TEXTURE_COST = 4  # in uniform materials, for the estimate of the time left
WORKER_COST = 2  # of starting one
MAX_COMPILED_WEIGHTS = 30_000  # of a scene. Past this, compiling them takes longer than most renders gain by it


@dataclass(frozen=True)
class Choices:
    keep: Sequence[str] = ()
    all: bool = False
    workers: int = 1  # more need a main module that can be imported again


def _cost(group: Group) -> int:
    return TEXTURE_COST if group.is_textured else 1


def _side_by_side(groups: list[Group], config: TrainConfig, out: Path, workers: int) -> Iterator[tuple[Group, Fitted]]:
    """As each ends. One process for each core beats threads, which start-up, lobes and scoring leave idle."""
    existing = {path.name.rpartition("-")[2]: path for path in (out / "materials").glob("[!.]*")}
    jobs = [(group, folder_of(group, config, out, existing)) for group in groups]
    # A plugin that the user has registered exists only in this process.
    apart = [job for job in jobs if job[0].is_native and not RunFolder(job[1]).summary.exists()]
    workers = min(workers, MAX_WORKERS, len(apart), sum(_cost(group) for group, _ in apart) // WORKER_COST)
    apart, cores = sorted(apart, key=lambda job: -_cost(job[0])) if workers > 1 else [], available_cores()
    elsewhere = {folder for _, folder in apart}
    yield from ((group, fit_group(group, config, folder, cores)) for group, folder in jobs if folder not in elsewhere)
    if not apart:
        return
    pool, alone = (
        ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")),
        dataclasses.replace(config, threads="auto"),
    )
    try:
        share = max((cores if config.threads == "auto" else int(config.threads)) // workers, 1)
        pending = {pool.submit(fit_group, group, alone, folder, share): group for group, folder in apart}
        for done in as_completed(pending):
            is_killed = isinstance(done.exception(), BrokenProcessPool)
            yield (
                pending[done],
                Fitted("failed: a worker was killed. Convert again with threads=1.") if is_killed else done.result(),
            )
    finally:
        pool.shutdown(cancel_futures=True)


def _why_not_used(survey: Survey, group: Group, fitted: Fitted, keeps_poor: bool) -> str | None:
    """Return why a material stays as it is although it was fitted, or None if its fit is used."""
    quality = fitted.summary.get("quality")
    if not quality:
        return None
    complaints = shortcomings(quality)
    if ONLY_INSIDE in complaints:
        if not all(stays_in_unit_square(survey.scene, index) for index in group.members):
            return "kept: its fit holds only for uv from 0 to 1, and a mesh goes beyond"
        complaints.remove(ONLY_INSIDE)
    return "kept: its fit is poor" if keeps_poor and complaints else None


def _record(entries: list[Entry], fitted: Fitted, out: Path, why_not_used: str | None) -> None:
    for entry in entries:
        entry.quality = fitted.summary.get("quality")
        entry.weights = fitted.summary.get("parameters")
        entry.warnings = list(fitted.warnings)
        entry.outcome = why_not_used or fitted.outcome
        if fitted.model and not why_not_used:
            entry.model = fitted.model.relative_to(out).as_posix()
            entry.outcome = entry.outcome if entry is entries[0] else f"same as {entries[0].name}"


@console.phase("fitting the scene's materials")
def _fit_all(survey: Survey, config: TrainConfig, out: Path, choices: Choices) -> None:
    groups, started = list(survey.groups.values()), time.perf_counter()
    # Whoever sets `steps` has asked for a quick fit, and gets it whatever it is like.
    keeps_poor, total, spent = not choices.all and config.steps == defaults().steps, sum(map(_cost, groups)), 0
    with console.progress(len(groups)) as show:
        for done, (group, fitted) in enumerate(_side_by_side(groups, config, out, choices.workers), start=1):
            entries = [survey.entries[index] for index in group.members]
            _record(entries, fitted, out, _why_not_used(survey, group, fitted, keeps_poor))
            spent += _cost(group)
            left = f"; about {(time.perf_counter() - started) * (total / spent - 1):.0f} s left" * (spent < total)
            show(done, f"{entries[0].name!r} {entries[0].outcome}{left}")


def table(entries: list[Entry]) -> str:
    def quality(figures: dict[str, Any] | None) -> list[str]:
        forms = ("{smape:.2%}", "{albedo_error_worst:.2%}", "{psnr:.1f} dB", "{verdict}")
        return [form.format(**figures) if figures else "" for form in forms]

    rows = [
        [entry.name, entry.kind, entry.outcome, *quality(entry.quality), f"{entry.weights or ''}"] for entry in entries
    ]
    headings = ["material", "type", "outcome", "SMAPE", "worst albedo error", "PSNR", "fit", "weights"]
    if any(entry.warnings for entry in entries):
        headings.append("warnings")
        for row, entry in zip(rows, entries, strict=True):
            row.append(" ".join(entry.warnings))
    return console.markdown_table(headings, rows)


@console.phase("converting the scene")
def convert_scene(
    source: Path, out: Path, parameters: Mapping[str, Any], config: TrainConfig, choices: Choices | None = None
) -> list[Entry]:
    validate(config)
    if config.workload != "full" or config.sampling.uv or config.resume or config.vary:
        raise PipelineError(
            "experiment=slice, sampling.uv, vary and resume do not apply to a whole scene. Leave them out."
        )
    target, choices = out / SCENE_FILE, choices or Choices()
    require_replaceable(out, source)

    variant = choose_variant(config.variant, torch.cuda.is_available())
    with using_variant(variant), console.phase("surveying the scene"):
        scene = SceneFile(source, parameters)
        copy, survey = SceneCopy(scene, parameters), Survey(scene, choices.keep, choices.all)
    with RunFolder(out).locked():
        _fit_all(
            survey, config, out, dataclasses.replace(choices, workers=1) if variant.startswith("cuda") else choices
        )
        neural = {index: entry for index, entry in survey.entries.items() if entry.model}
        is_large = sum(entry.weights or 0 for entry in neural.values()) > MAX_COMPILED_WEIGHTS
        for index, entry in neural.items():
            copy.replace(index, str(entry.model), shared=is_large)
        entries = list(survey.entries.values())
        details = {"parameters": dict(parameters), "materials": [dataclasses.asdict(entry) for entry in entries]}
        write_scene(out, source, copy.write_dependencies(out), details)
    log.info(f"{table(entries)}\nWrote {target}")
    return entries


@console.phase("loading the converted scene")
def load_problem(out: Path, variant: str) -> str | None:
    """Why the converted scene does not load, if it does not."""
    with using_variant(choose_render_variant(variant, torch.cuda.is_available())):
        plugin.register()
        return scenes.load_problem(out / SCENE_FILE)
