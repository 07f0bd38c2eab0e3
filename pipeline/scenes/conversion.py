"""Converting a scene: fitting its materials side by side, and writing the copy that uses them.

Above 30,000 weights in all, the new scene sets `shared`, so that it compiles quickly.
"""

import dataclasses
import logging
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pipeline.config import Settings, settings_from, validate
from pipeline.errors import PipelineError
from pipeline.quality.metrics import Metrics
from pipeline.quality.verdict import ONLY_INSIDE, shortcomings
from pipeline.readers.descriptions.scene_file import SceneFile
from pipeline.readers.formats import GLTF
from pipeline.rendering import plugin, scenes
from pipeline.rendering.scenes import SCENE_FILE
from pipeline.run_folder import RunFolder
from pipeline.runtime import available_cores, choose_render_variant, choose_variant, using_variant
from pipeline.scenes.fit_names import fits_in, folder_of
from pipeline.scenes.fitting import Fitted
from pipeline.scenes.record import earlier_warnings, require_replaceable, write_scene
from pipeline.scenes.rewrite import SceneCopy
from pipeline.scenes.survey import IdenticalMaterials, MaterialOutcome, Survey
from pipeline.scenes.uv_extent import stays_in_unit_square
from pipeline.scenes.workers import Job, cost, side_by_side
from pipeline.telemetry import console

log = logging.getLogger(__name__)

POOR_FIT = "kept: its fit is poor"
MAX_COMPILED_WEIGHTS = 30_000  # of a scene. Past this, compiling them takes longer than most renders gain by it


@dataclass(frozen=True)
class Choices:
    """What to convert, and with how many processes."""

    keep: Sequence[str] = ()  # the ids of materials to leave as they are
    all: bool = False  # also take black materials, and those with only delta lobes
    poor_fits: bool = False  # use a fit whatever its verdict
    workers: int = 1  # more need a main module that can be imported again


def _why_not_used(survey: Survey, group: IdenticalMaterials, fitted: Fitted, rejects_poor_fits: bool) -> str | None:
    """Return why a material stays as it is although it was fitted, or None if its fit is used."""
    quality = fitted.summary.get("quality")
    if not quality:
        return None
    complaints = shortcomings(Metrics.of(quality))
    if ONLY_INSIDE in complaints:
        if not all(stays_in_unit_square(survey.scene, index) for index in group.members):
            return "kept: its fit holds only for uv from 0 to 1, and a mesh goes beyond"
        complaints.remove(ONLY_INSIDE)
    return POOR_FIT if rejects_poor_fits and complaints else None


def _record(entries: list[MaterialOutcome], fitted: Fitted, out: Path, why_not_used: str | None) -> None:
    for entry in entries:
        entry.quality = fitted.summary.get("quality")
        entry.weights = fitted.summary.get("parameters")
        entry.outcome = why_not_used or fitted.outcome
        if fitted.model and not why_not_used:
            is_in_out = fitted.model.is_relative_to(out)
            entry.model = (fitted.model.relative_to(out) if is_in_out else fitted.model).as_posix()
            if entry is not entries[0]:
                entry.outcome = f"same as {entries[0].name}"
        # The summaries of earlier releases have no warnings, but the record of their conversion has.
        entry.warnings = (
            fitted.summary["warnings"] if "warnings" in fitted.summary else earlier_warnings(out, entry.model)
        )


@console.phase("fitting the scene's materials")
def fit_all(survey: Survey, settings: Settings, out: Path, choices: Choices, earlier: Path | None = None) -> None:
    """Fit the survey's materials into `out`, and note in its entries what became of each.

    `earlier` is the folder of another conversion, whose fits need not be made again.
    """
    existing = (fits_in(earlier) if earlier else {}) | fits_in(out)
    jobs = [Job(group, folder_of(group, settings, out, existing)) for group in survey.groups.values()]
    total_cost = sum(cost(job.group) for job in jobs)
    cost_so_far = 0
    started = time.perf_counter()
    log.info(f"The scene has {len(jobs)} distinct material{'s' * (len(jobs) != 1)} to fit.")
    with console.progress(len(jobs)) as show, closing(side_by_side(jobs, settings, choices.workers)) as results:
        for done, (group, fitted) in enumerate(results, start=1):
            entries = [survey.entries[index] for index in group.members]
            _record(entries, fitted, out, _why_not_used(survey, group, fitted, not choices.poor_fits))

            cost_so_far += cost(group)
            line = f"{entries[0].name!r} {entries[0].outcome}"
            if cost_so_far < total_cost:
                seconds_left = (time.perf_counter() - started) * (total_cost / cost_so_far - 1)
                line += f"; about {seconds_left:.0f} s left"
            show(done, line)


def fit_the_rest(path: Path, out: Path, only: Collection[str] | None = None) -> Survey:
    """Fit the materials that a converted scene has kept, or those of `only` these types, for an export.

    The fits go into `out`, unless the scene's conversion has them. They are used however poor they are.
    """
    variant = choose_variant("auto", torch.cuda.is_available())
    with using_variant(variant):
        survey = Survey(SceneFile(path, {}), takes_all=True, only=only)
    workers = 1 if variant.startswith("cuda") else available_cores()
    with RunFolder(out).locked():
        fit_all(survey, settings_from({}), out, Choices(poor_fits=True, workers=workers), earlier=path.parent)
    return survey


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
    require_replaceable(out, scene_file, asset)
    gltf_scene.write_gltf_scene(asset, scene_file)
    return scene_file


@console.phase("converting the scene")
def convert_scene(
    source: Path, out: Path, parameters: Mapping[str, Any], settings: Settings, choices: Choices | None = None
) -> list[MaterialOutcome]:
    """Fit the materials of the scene `source`, write its copy into `out`, and return each material's outcome."""
    config = settings.config
    validate(config)
    if config.workload != "full" or config.sampling.uv or config.resume or config.vary:
        raise PipelineError(
            "experiment=slice, sampling.uv, vary and resume do not apply to a whole scene. Leave them out."
        )
    choices = choices or Choices()
    asset = source if source.suffix.lower() in GLTF.suffixes else None
    if asset:
        source = _as_mitsuba_scene(asset, out)
    require_replaceable(out, source)

    variant = choose_variant(config.variant, torch.cuda.is_available())
    with using_variant(variant), console.phase("surveying the scene"):
        scene = SceneFile(source, parameters)
        copy = SceneCopy(scene)
        survey = Survey(scene, choices.keep, choices.all)
    if variant.startswith("cuda"):
        choices = dataclasses.replace(choices, workers=1)

    with RunFolder(out).locked():
        fit_all(survey, settings, out, choices)

        # Put the fits into the copy, and write it with the record of how it was made.
        neural = {index: entry for index, entry in survey.entries.items() if entry.model}
        is_large = sum(entry.weights or 0 for entry in neural.values()) > MAX_COMPILED_WEIGHTS
        for index, entry in neural.items():
            copy.replace(index, str(entry.model), shared=is_large)
        entries = list(survey.entries.values())
        details = {"parameters": dict(parameters), "materials": [dataclasses.asdict(entry) for entry in entries]}
        write_scene(out, source, copy.write_dependencies(out), details, asset)
    log.info(f"{table(entries)}\nWrote {out / SCENE_FILE}")
    return entries


@console.phase("loading the converted scene")
def load_problem(out: Path, variant: str) -> str | None:
    """Say why the converted scene does not load, or return None if it does."""
    with using_variant(choose_render_variant(variant, torch.cuda.is_available())):
        plugin.register()
        return scenes.load_problem(out / SCENE_FILE)
