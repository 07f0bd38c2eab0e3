"""Telling the user how good a fit is: on the console, in TensorBoard and as a picture."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pipeline.config import TrainConfig
from pipeline.files import write_atomically
from pipeline.quality import images
from pipeline.quality.hints import hint
from pipeline.quality.metrics import Assessment, shortcomings
from pipeline.rendering.energy import warn_of_gain
from pipeline.telemetry.board import Board
from pipeline.telemetry.console import markdown_table

log = logging.getLogger(__name__)

HEADLINE = ("smape", "log_error", "albedo_error_worst", "psnr")
FIGURES = (
    "Held out (cosine-distributed / the material's own samples): SMAPE {smape_cosine:.2%} / {smape_own:.2%}, "
    "log error {log_error_cosine:.2e} / {log_error_own:.2e}\n"
    "Albedo error {albedo_error:.2%} (worst angle {albedo_error_worst:.2%}), "
    "energy gain {energy_gain:.2%} (the material's: {reference_energy_gain:.2%}), "
    "reciprocity error {reciprocity_error:.2%} (the material's: {reference_reciprocity_error:.2%}), "
    "sphere PSNR {psnr:.1f} dB, render error {render_error:.2%}"
)
SHORT_FIGURES = "Held out: SMAPE {smape:.2%}, log error {log_error:.2e}"
COLUMNS = {
    "smape": ("SMAPE", "{:.2%}"),
    "log_error": ("log error", "{:.2e}"),
    "albedo_error_worst": ("worst albedo error", "{:.2%}"),
    "psnr": ("PSNR", "{:.1f} dB"),
    "psnr_of_averaged_maps": ("of averaged maps", "{:.1f} dB"),
    "render_error": ("render error", "{:.2%}"),
}


def _table(heading: str, rows: dict[str, dict[str, float]]) -> str:
    keys = [key for key in COLUMNS if any(key in row for row in rows.values())]
    cells = [
        [name, *(COLUMNS[key][1].format(row[key]) if key in row else "" for key in keys)] for name, row in rows.items()
    ]
    return markdown_table([heading, *(COLUMNS[key][0] for key in keys)], cells)


def publish_picture(png: bytes, name: str, folder: Path, board: Board, step: int) -> None:
    write_atomically(folder / f"{name}.png", png)
    board.image(step, name, png)


def publish(
    assessment: Assessment, config: TrainConfig, folder: Path, board: Board, group: str, recipes: Sequence[str] = ()
) -> None:
    figures = assessment.figures
    board.scalars(config.steps, {f"{group}/{name}": figures[name] for name in HEADLINE if name in figures})
    if assessment.sphere:
        picture = images.labelled_row(images.comparison(assessment.sphere.reference, assessment.sphere.fit))
        publish_picture(
            picture, f"{group}_{'swatch' if 'levels' in figures else 'sphere'}", folder, board, config.steps
        )
    for key, heading in (("levels", "level"), ("each", "of")):
        if key in figures:
            log.info(_table(heading, figures[key]))
    log.info((FIGURES if "smape_own" in figures else SHORT_FIGURES).format(**figures))
    if "verdict" not in figures:
        return
    if complaints := shortcomings(figures):
        log.warning(f"This fit is poor: {', and '.join(complaints)}. {hint(config, figures, recipes)}")
    warn_of_gain(1 + figures["energy_gain"])
