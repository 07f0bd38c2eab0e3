"""The thorough evaluation of a finished run, with its plots."""

import json
import logging
from contextlib import closing
from pathlib import Path
from typing import Any

from pipeline.files import as_json
from pipeline.finished_runs.stored import reopened
from pipeline.kinds.base import Kind
from pipeline.model.model_file import read_model
from pipeline.ownership import Outputs
from pipeline.quality import plots
from pipeline.quality.assessment import THOROUGH
from pipeline.quality.pair import Pair
from pipeline.quality.publish import publish, publish_picture
from pipeline.run_folder import RunFolder
from pipeline.telemetry import console
from pipeline.telemetry.board import Board

log = logging.getLogger(__name__)

PREVIEWS = ("evaluation_sphere.png", "evaluation_swatch.png", "evaluation_photographs.png")
EARLIER_EVALUATION = ("evaluation.json", rb'(?s)\{(?=.*"smape":)(?=.*"log_error":)')


def write_evaluation(kind: Kind, pair: Pair, out: Path, board: Board) -> dict[str, Any]:
    """Score a fit, write its plots and evaluation.json into `out`, and return what that file holds."""
    step = kind.config.steps
    outputs = Outputs(out, "evaluate")
    assessment = kind.assess(pair, THOROUGH)
    publish(assessment, outputs, board, "evaluation", step)
    if caveat := kind.dataset.caveat():
        log.info(caveat)

    plot = kind.plot(pair, assessment.metrics)
    publish_picture(plot.png, kind.plot_name, outputs, board, step)
    if assessment.albedo:
        publish_picture(plots.albedo_curves(assessment.albedo, pair.material.name), "albedo", outputs, board, step)

    results = assessment.metrics.as_dict()
    if plot.data:
        results[kind.plot_name] = plot.data
    outputs.write({"evaluation.json": as_json(results)})
    log.info(f"Wrote evaluation.json and the plots to {out}")
    return results


@console.phase("evaluating")
def evaluate_run(folder: RunFolder, variant: str = "auto", given: object = None) -> dict[str, Any]:
    """Do what `python -m pipeline.evaluate` does. `reopened` explains `given`."""
    stored = folder.results / "evaluation.json"
    can_run = read_model(folder.model, may_be_uncaptured=True).layers
    if not can_run and stored.is_file():
        # Running it would take importing its class, which a stored file never causes.
        log.info(
            "Only its own class can run this network, so it was evaluated as it was trained:\n"
            + stored.read_text("utf-8")
        )
        return json.loads(stored.read_bytes())
    with reopened(folder, variant, given) as (kind, pair):
        names = ("evaluation.json", f"{kind.plot_name}.png", "albedo.png", *PREVIEWS)
        Outputs(folder.results, "evaluate").require_replaceable(names, EARLIER_EVALUATION)
        with closing(Board(folder.results)) as board:
            return write_evaluation(kind, pair, folder.results, board)
