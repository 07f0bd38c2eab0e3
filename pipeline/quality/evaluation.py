"""The thorough evaluation of a finished run, with its plots."""

import json
import logging
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import mitsuba as mi

from pipeline.config import TrainConfig
from pipeline.files import as_json
from pipeline.frameworks.pytorch import Network
from pipeline.model.model_file import read_model
from pipeline.ownership import Outputs
from pipeline.quality import domain_plots, plots
from pipeline.quality.assessment import THOROUGH, assess
from pipeline.quality.metrics import Metrics
from pipeline.quality.pair import Pair
from pipeline.quality.plots import Plot
from pipeline.quality.publish import publish, publish_picture
from pipeline.quality.stored import reopened, stored_run
from pipeline.run_folder import RunFolder
from pipeline.runtime import device_of
from pipeline.telemetry import console
from pipeline.telemetry.board import Board

log = logging.getLogger(__name__)

PREVIEWS = ("evaluation_sphere.png", "evaluation_swatch.png")
EARLIER_EVALUATION = ("evaluation.json", rb'(?s)\{(?=.*"smape":)(?=.*"log_error":)')
# By the names that `Source.plot` gives, which are also those of the files.
PLOTS: dict[str, Callable[[Pair, Metrics], Plot]] = {
    "lobes": lambda pair, _: Plot(plots.lobe_slices(pair)),
    "held_out": lambda pair, _: Plot(plots.held_out_rows(pair)),
    "levels": domain_plots.plot_levels,
    "ranges": domain_plots.plot_ranges,
    "members": lambda pair, metrics: domain_plots.plot_members(pair.material.name, metrics),
}


def write_evaluation(pair: Pair, config: TrainConfig, out: Path, board: Board) -> dict[str, Any]:
    """Score a fit, write its plots and evaluation.json into `out`, and return what that file holds."""
    source = pair.source
    outputs = Outputs(out, "evaluate")
    assessment = assess(pair, THOROUGH)
    publish(assessment, config, outputs, board, "evaluation", source.recipes(device_of(mi.variant())))
    if caveat := source.caveat():
        log.info(caveat)

    plot = PLOTS[source.plot](pair, assessment.metrics)
    publish_picture(plot.png, source.plot, outputs, board, config.steps)
    if assessment.albedo:
        publish_picture(
            plots.albedo_curves(assessment.albedo, pair.material.name), "albedo", outputs, board, config.steps
        )

    results = assessment.metrics.as_dict()
    if plot.data:
        results[source.plot] = plot.data
    outputs.write({"evaluation.json": as_json(results)})
    log.info(f"Wrote evaluation.json and the plots to {out}")
    return results


@console.phase("evaluating")
def evaluate_run(
    folder: RunFolder, variant: str = "auto", given: object = None, net: Network | None = None
) -> dict[str, Any]:
    """Do what `python -m pipeline.evaluate` does. `reopened` explains `given` and `net`."""
    stored = folder.results / "evaluation.json"
    can_run = net or read_model(folder.model, may_be_uncaptured=True).layers
    if not can_run and stored.is_file():
        # Running it would take importing its class, which a stored file never causes.
        log.info(
            "Only its own class can run this network, so it was evaluated as it was trained:\n"
            + stored.read_text("utf-8")
        )
        return json.loads(stored.read_bytes())
    with reopened(folder, variant, given, net) as pair:
        names = ("evaluation.json", f"{pair.source.plot}.png", "albedo.png", *PREVIEWS)
        Outputs(folder.results, "evaluate").require_replaceable(names, EARLIER_EVALUATION)
        with closing(Board(folder.results)) as board:
            return write_evaluation(pair, stored_run(folder), folder.results, board)
