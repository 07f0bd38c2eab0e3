"""Rendering several runs into one figure, and writing it with its images and its numbers."""

import logging
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from pipeline.files import as_json, safe_name
from pipeline.finished_runs.side_by_side import Lineup, render_lineup
from pipeline.ownership import Outputs, digest_of
from pipeline.quality.figure import Panel, comparison_figure
from pipeline.quality.renders import EARLIER_RENDER, RenderJob
from pipeline.quality.shots import Allowance
from pipeline.rendering.scenes import as_exr
from pipeline.reports.runs import FIGURE_RECORD
from pipeline.runtime import choose_render_variant, using_variant
from pipeline.telemetry import console

log = logging.getLogger(__name__)


def _image_names(row: int, lineup: Lineup) -> list[str]:
    """Return the files for a row's reference, its source and each method that it has."""
    labels = ["reference", "source", *(label for label, runs in lineup.contenders if runs)]
    folder = f"figure-images/{row}-{safe_name(lineup.material)}"
    return [f"{folder}/{column}-{safe_name(label)}.exr" for column, label in enumerate(labels)]


def _numbers(panel: Panel) -> dict[str, Any]:
    shot = panel.shot
    of_time = {"spp": shot.spp, "seconds": shot.seconds, "render_ns": shot.sample_ns}
    return {"label": panel.label, **of_time, "psnr": panel.psnr, "flip": panel.mean_flip, "bytes": panel.size}


@console.phase("rendering the figure")
def write_figure(lineups: list[Lineup], job: RenderJob, allowance: Allowance, out: Path, given: object) -> None:
    """Write figure.pdf, figure.png, figure.json and each picture as an EXR file."""
    names = [_image_names(row, lineup) for row, lineup in enumerate(lineups)]
    outputs = Outputs(out, "render")
    outputs.require_replaceable(["figure.pdf", "figure.png", FIGURE_RECORD, *chain(*names)], EARLIER_RENDER)
    variant = choose_render_variant(job.variant, torch.cuda.is_available())

    rows = []
    materials = []
    files: dict[str, bytes] = {}
    for lineup, image_names in zip(lineups, names, strict=True):
        row, panels = render_lineup(lineup, job.height, allowance, variant, given)
        rows.append(row)
        fits = [
            {"model": str(run.model), "sha256": digest_of(run.model)} | _numbers(panel) for run, panel in panels.items()
        ]
        materials.append(
            {"name": row.material, "reference_spp": row.reference.spp, "source": _numbers(row.source), "fits": fits}
        )
        shots = [row.reference, row.source.shot, *(panel.shot for panel in row.fits)]
        with using_variant(variant):
            files |= {name: as_exr(shot.image) for name, shot in zip(image_names, shots, strict=True)}

    record = {"seconds": allowance.seconds, "height": job.height, "variant": variant, "materials": materials}
    files |= {f"figure.{suffix}": content for suffix, content in comparison_figure(rows).items()}
    outputs.write(files | {FIGURE_RECORD: as_json(record)})
    log.info(f"Wrote figure.pdf, figure.png, {FIGURE_RECORD} and figure-images to {out}")
