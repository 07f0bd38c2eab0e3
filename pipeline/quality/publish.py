"""Telling the user how good a fit is: on the console, in TensorBoard and as a picture."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from pipeline.ownership import Outputs
from pipeline.quality import images
from pipeline.quality.assessment import Assessment
from pipeline.quality.metrics import CONVERGED_NOISE, Metrics
from pipeline.rendering.energy import warn_of_gain
from pipeline.telemetry.board import Board
from pipeline.telemetry.console import markdown_table

log = logging.getLogger(__name__)


class MetricColumn(NamedTuple):
    heading: str
    form: str


HEADLINE = ("smape", "log_error", "albedo_error_worst", "psnr")  # These go to TensorBoard.
LONG_SUMMARY = (
    "Held out (cosine-distributed / the material's own samples): SMAPE {smape_cosine:.2%} / {smape_own:.2%}, "
    "log error {log_error_cosine:.2e} / {log_error_own:.2e}\n"
    "Albedo error {albedo_error:.2%} (worst angle {albedo_error_worst:.2%}), "
    "energy gain {energy_gain:.2%} (the material's: {reference_energy_gain:.2%}), "
    "reciprocity error {reciprocity_error:.2%}{of_the_material}, "
    "sphere PSNR {psnr:.1f} dB"
)
SHORT_SUMMARY = "Held out: SMAPE {smape:.2%}, log error {log_error:.2e}"
COLUMNS = {
    "smape": MetricColumn("SMAPE", "{:.2%}"),
    "log_error": MetricColumn("log error", "{:.2e}"),
    "albedo_error": MetricColumn("albedo error", "{:.2%}"),
    "albedo_error_worst": MetricColumn("worst albedo error", "{:.2%}"),
    "psnr": MetricColumn("PSNR", "{:.1f} dB"),
    "psnr_of_averaged_maps": MetricColumn("of averaged maps", "{:.1f} dB"),
    "psnr_of_flat_maps": MetricColumn("of flat maps", "{:.1f} dB"),
    "psnr_of_plain_maps": MetricColumn("of plain maps", "{:.1f} dB"),
    "psnr_of_nearest": MetricColumn("of the nearest photograph", "{:.1f} dB"),
    "render_error": MetricColumn("render error", "{:.2%}"),
}


def _table(heading: str, by_name: Mapping[str, Metrics]) -> str:
    rows = {name: metrics.as_dict() for name, metrics in by_name.items()}
    columns = {key: column for key, column in COLUMNS.items() if any(key in row for row in rows.values())}
    lines = []
    for name, row in rows.items():
        lines.append([name, *(column.form.format(row[key]) if key in row else "" for key, column in columns.items())])
    return markdown_table([heading, *(column.heading for column in columns.values())], lines)


def _summary(metrics: Metrics) -> str:
    of_the_material = ""
    if metrics.reference_reciprocity_error is not None:
        of_the_material = f" (the material's: {metrics.reference_reciprocity_error:.2%})"
    form = SHORT_SUMMARY if metrics.smape_own is None else LONG_SUMMARY
    text = form.format(**metrics.as_dict(), of_the_material=of_the_material)
    if metrics.psnr_of_plain_maps is not None:
        text += f", PSNR {metrics.psnr:.1f} dB (the plain maps': {metrics.psnr_of_plain_maps:.1f} dB)"
    if metrics.held_out_photographs == 0:
        text = text.replace("Held out", "No photograph is held out. On some that were fitted")
    if metrics.render_error is not None:
        text += f", render error {metrics.render_error:.2%}"
    if metrics.noise is not None:
        text += f", noise {metrics.noise:.2f}× the material's"
    if metrics.smape_noise is not None:
        treatment = "is taken out of" if metrics.smape_noise > CONVERGED_NOISE else "is part of"
        text += f"\nThe reference's remaining noise, a SMAPE of {metrics.smape_noise:.2%}, {treatment} these errors."
    if metrics.psnr_is_hidden_by_noise:
        text += " The sphere shows no error above its noise, so its true PSNR may be far higher."
    return text


def publish_picture(png: bytes, name: str, outputs: Outputs, board: Board, step: int) -> None:
    """Write a picture to a file, and into TensorBoard."""
    outputs.write({f"{name}.png": png})
    board.image(step, name, png)


def publish(assessment: Assessment, outputs: Outputs, board: Board, group: str, step: int) -> None:
    """Show an assessment. `group` starts the names of its scalars and its picture."""
    metrics = assessment.metrics
    stored = metrics.as_dict()
    board.scalars(step, {f"{group}/{name}": stored[name] for name in HEADLINE if name in stored})
    if preview := assessment.preview:
        picture = images.labelled_row(preview.panels())
        publish_picture(picture, f"{group}_{preview.name}", outputs, board, step)

    if metrics.levels:
        log.info(_table("level", metrics.levels))
    if metrics.each:
        log.info(_table("of", metrics.each))
    log.info(_summary(metrics))

    if metrics.verdict == "poor":
        log.warning(f"This fit is poor: {', and '.join(assessment.shortcomings)}. {assessment.hint}")
    if metrics.energy_gain:
        warn_of_gain(1 + metrics.energy_gain)
