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
from pipeline.quality.verdict import ONLY_INSIDE, shortcomings
from pipeline.readers.formats import GLTF
from pipeline.readers.scene_file import SceneFile
from pipeline.rendering import plugin, scenes
from pipeline.rendering.scenes import SCENE_FILE
from pipeline.run_folder import RunFolder
from pipeline.runtime import available_cores, choose_render_variant, choose_variant, using_variant
from pipeline.scenes.fitting import Fitted, fit_group, folder_of
from pipeline.scenes.record import require_replaceable, write_scene
from pipeline.scenes.rewrite import SceneCopy
from pipeline.scenes.survey import IdenticalMaterials, MaterialOutcome, Survey
from pipeline.scenes.uv_extent import stays_in_unit_square
from pipeline.telemetry import console

log = logging.getLogger(__name__)

MAX_WORKERS = 8  # each holds PyTorch and a material, about 0.7 GB
TEXTURE_COST = 4  # in uniform materials, for the estimate of the time left
WORKER_COST = 2  # of starting one
MAX_COMPILED_WEIGHTS = 30_000  # of a scene. Past this, compiling them takes longer than most renders gain by it


@dataclass(frozen=True)
class Choices:
    """What to convert, and with how many processes."""

    keep: Sequence[str] = ()  # the ids of materials to leave as they are
    all: bool = False  # also take black materials, those with only delta lobes, and poor fits
    workers: int = 1  # more need a main module that can be imported again


@dataclass(frozen=True)
class _Job:
    group: IdenticalMaterials
    folder: Path


def _cost(group: IdenticalMaterials) -> int:
    return TEXTURE_COST if group.is_textured else 1


def _fit_in_workers(jobs: list[_Job], config: TrainConfig, workers: int) -> Iterator[tuple[IdenticalMaterials, Fitted]]:
    """Fit in several processes. They beat threads, which start-up, the lobes' fit and scoring leave idle."""
    cores = available_cores() if config.threads == "auto" else int(config.threads)
    cores_each = max(cores // workers, 1)
    config = dataclasses.replace(config, threads="auto")
    costliest_first = sorted(jobs, key=lambda job: -_cost(job.group))

    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    try:
        groups = {
            pool.submit(fit_group, job.group, config, job.folder, cores_each): job.group for job in costliest_first
        }
        for future in as_completed(groups):
            if isinstance(future.exception(), BrokenProcessPool):
                yield groups[future], Fitted("failed: a worker was killed. Convert again with threads=1.")
            else:
                yield groups[future], future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _side_by_side(
    groups: list[IdenticalMaterials], config: TrainConfig, out: Path, workers: int
) -> Iterator[tuple[IdenticalMaterials, Fitted]]:
    """Fit every group, and yield each with its result as it ends."""
    existing = {path.name.rpartition("-")[2]: path for path in (out / "materials").glob("[!.]*")}
    jobs = [_Job(group, folder_of(group, config, out, existing)) for group in groups]

    # Workers get the unfinished fits, if those repay starting them. A user's plugin exists only in this process.
    for_workers = [job for job in jobs if job.group.is_native and not RunFolder(job.folder).summary.exists()]
    total_cost = sum(_cost(job.group) for job in for_workers)
    workers = min(workers, MAX_WORKERS, len(for_workers), total_cost // WORKER_COST)
    if workers <= 1:
        for_workers = []

    elsewhere = {job.folder for job in for_workers}
    for job in jobs:
        if job.folder not in elsewhere:
            yield job.group, fit_group(job.group, config, job.folder, available_cores())
    if for_workers:
        yield from _fit_in_workers(for_workers, config, workers)


def _why_not_used(survey: Survey, group: IdenticalMaterials, fitted: Fitted, rejects_poor_fits: bool) -> str | None:
    """Return why a material stays as it is although it was fitted, or None if its fit is used."""
    quality = fitted.summary.get("quality")
    if not quality:
        return None
    complaints = shortcomings(quality)
    if ONLY_INSIDE in complaints:
        if not all(stays_in_unit_square(survey.scene, index) for index in group.members):
            return "kept: its fit holds only for uv from 0 to 1, and a mesh goes beyond"
        complaints.remove(ONLY_INSIDE)
    return "kept: its fit is poor" if rejects_poor_fits and complaints else None


def _record(entries: list[MaterialOutcome], fitted: Fitted, out: Path, why_not_used: str | None) -> None:
    for entry in entries:
        entry.quality = fitted.summary.get("quality")
        entry.weights = fitted.summary.get("parameters")
        entry.warnings = list(fitted.warnings)
        entry.outcome = why_not_used or fitted.outcome
        if fitted.model and not why_not_used:
            entry.model = fitted.model.relative_to(out).as_posix()
            if entry is not entries[0]:
                entry.outcome = f"same as {entries[0].name}"


@console.phase("fitting the scene's materials")
def _fit_all(survey: Survey, config: TrainConfig, out: Path, choices: Choices) -> None:
    groups = list(survey.groups.values())
    # Whoever sets `steps` has asked for a quick fit, and gets it whatever it is like.
    rejects_poor_fits = not choices.all and config.steps == defaults().steps
    total_cost = sum(map(_cost, groups))
    cost_so_far = 0
    started = time.perf_counter()
    with console.progress(len(groups)) as show:
        for done, (group, fitted) in enumerate(_side_by_side(groups, config, out, choices.workers), start=1):
            entries = [survey.entries[index] for index in group.members]
            _record(entries, fitted, out, _why_not_used(survey, group, fitted, rejects_poor_fits))

            cost_so_far += _cost(group)
            line = f"{entries[0].name!r} {entries[0].outcome}"
            if cost_so_far < total_cost:
                seconds_left = (time.perf_counter() - started) * (total_cost / cost_so_far - 1)
                line += f"; about {seconds_left:.0f} s left"
            show(done, line)


def table(entries: list[MaterialOutcome]) -> str:
    """Lay out what became of each material as a Markdown table."""

    def quality(metrics: dict[str, Any] | None) -> list[str]:
        forms = ("{smape:.2%}", "{albedo_error_worst:.2%}", "{psnr:.1f} dB", "{verdict}")
        return [form.format(**metrics) if metrics else "" for form in forms]

    rows = [
        [entry.name, entry.kind, entry.outcome, *quality(entry.quality), f"{entry.weights or ''}"] for entry in entries
    ]
    headings = ["material", "type", "outcome", "SMAPE", "worst albedo error", "PSNR", "fit", "weights"]
    if any(entry.warnings for entry in entries):
        headings.append("warnings")
        for row, entry in zip(rows, entries, strict=True):
            row.append(" ".join(entry.warnings))
    return console.markdown_table(headings, rows)


def _as_mitsuba_scene(asset: Path, out: Path) -> Path:
    """Write a glTF asset as a Mitsuba scene inside `out`, and return its file."""
    from pipeline.scenes import gltf_scene  # Its parser is slow to import.

    scene_file = gltf_scene.scene_file_for(asset, out)
    require_replaceable(out, scene_file)
    gltf_scene.write_gltf_scene(asset, scene_file)
    return scene_file


@console.phase("converting the scene")
def convert_scene(
    source: Path, out: Path, parameters: Mapping[str, Any], config: TrainConfig, choices: Choices | None = None
) -> list[MaterialOutcome]:
    """Fit the materials of the scene `source`, write its copy into `out`, and return each material's outcome."""
    validate(config)
    if config.workload != "full" or config.sampling.uv or config.resume or config.vary:
        raise PipelineError(
            "experiment=slice, sampling.uv, vary and resume do not apply to a whole scene. Leave them out."
        )
    choices = choices or Choices()
    if source.suffix.lower() in GLTF.suffixes:
        source = _as_mitsuba_scene(source, out)
    require_replaceable(out, source)

    variant = choose_variant(config.variant, torch.cuda.is_available())
    with using_variant(variant), console.phase("surveying the scene"):
        scene = SceneFile(source, parameters)
        copy = SceneCopy(scene, parameters)
        survey = Survey(scene, choices.keep, choices.all)
    if variant.startswith("cuda"):
        choices = dataclasses.replace(choices, workers=1)

    with RunFolder(out).locked():
        _fit_all(survey, config, out, choices)

        # Put the fits into the copy, and write it with the record of how it was made.
        neural = {index: entry for index, entry in survey.entries.items() if entry.model}
        is_large = sum(entry.weights or 0 for entry in neural.values()) > MAX_COMPILED_WEIGHTS
        for index, entry in neural.items():
            copy.replace(index, str(entry.model), shared=is_large)
        entries = list(survey.entries.values())
        details = {"parameters": dict(parameters), "materials": [dataclasses.asdict(entry) for entry in entries]}
        write_scene(out, source, copy.write_dependencies(out), details)
    log.info(f"{table(entries)}\nWrote {out / SCENE_FILE}")
    return entries


@console.phase("loading the converted scene")
def load_problem(out: Path, variant: str) -> str | None:
    """Say why the converted scene does not load, or return None if it does."""
    with using_variant(choose_render_variant(variant, torch.cuda.is_available())):
        plugin.register()
        return scenes.load_problem(out / SCENE_FILE)
