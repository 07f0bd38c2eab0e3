"""The thorough evaluation of a finished run."""

import dataclasses
import json
import logging
import shlex
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import mitsuba as mi
import torch

from pipeline.backends.pytorch import Network, NeuralBSDF
from pipeline.config import TrainConfig, compose
from pipeline.domains.family import Ranging
from pipeline.errors import PipelineError
from pipeline.files import write_json
from pipeline.materials.loading import material_for
from pipeline.model.latents import Codes, Family
from pipeline.model.model_file import read_model
from pipeline.quality import figures, varying_figures
from pipeline.quality.metrics import THOROUGH, assess
from pipeline.quality.pair import Pair
from pipeline.quality.publish import publish, publish_picture
from pipeline.run_folder import RunFolder
from pipeline.runtime import choose_variant, using_variant
from pipeline.sampling.recipes import recipes_for
from pipeline.sampling.textured import Textured
from pipeline.telemetry import console
from pipeline.telemetry.board import Board

log = logging.getLogger(__name__)


def stored_run(folder: RunFolder) -> TrainConfig:
    """The settings that the model was trained with. Away from its run, only its material may be known."""
    model = read_model(folder.model, may_be_uncaptured=True)
    record, workload = model.material, "slice" if model.encoding.output == "linear" else "full"
    alone = dataclasses.replace(compose({}), bsdf=record.get("source", {}), workload=workload)
    if isinstance(latents := model.encoding.latents, Family):
        alone.vary = {entry.key: [entry.low, entry.high] for entry in latents.ranges}
    elif isinstance(latents, Codes):
        alone.code_length = latents.count
    if not folder.config.exists():
        return alone
    is_the_runs_own = folder.results == folder.path
    config = folder.read_config() if is_the_runs_own or not alone.bsdf else alone
    return dataclasses.replace(config, steps=record.get("steps", config.steps))


@contextmanager
def reopened(folder: RunFolder, variant: str, given: Any = None, net: Network | None = None) -> Iterator[Pair]:
    """A fit beside its material: the one that its run names, unless one is given."""
    config, model = stored_run(folder), read_model(folder.model, may_be_uncaptured=bool(net))
    if given is None and not config.bsdf:
        raise PipelineError(
            f"{folder.model} has no {folder.config.name} beside it to say where its material, "
            f"{model.material['name']}, is. Name it with material=FILE."
        )
    if given is None and config.bsdf.get("type") == "file" and not Path(config.bsdf["path"]).exists():
        raise PipelineError(
            f"The run's material, {config.bsdf['path']}, no longer exists. If it has moved, tell the run: "
            f"python -m pipeline.train resume={shlex.quote(str(folder.path))} bsdf.path=NEW"
        )
    with using_variant(choose_variant(variant, torch.cuda.is_available())):
        material = material_for(config, given)
        fingerprint = model.material["fingerprint"]  # none once the user has changed the weights
        if fingerprint is not None and not material.matches(fingerprint):
            raise PipelineError(
                f"{material.name} has changed since {folder.model} was trained, or is not its material. "
                "Restore it, name the right one with material=, or retrain."
            )
        yield Pair(material, net or NeuralBSDF(model), config)


def write_evaluation(pair: Pair, config: TrainConfig, out: Path, board: Board) -> dict[str, Any]:
    assessment = assess(pair, THOROUGH)
    publish(assessment, config, out, board, "evaluation", recipes_for(pair.source, mi.variant()))
    if isinstance(pair.source, Textured):
        picture = varying_figures.levels_and_uv(pair, pair.source, assessment.figures["levels"])
        publish_picture(picture, "levels", out, board, config.steps)
    elif isinstance(family := pair.material.variety, Ranging):
        picture, assessment.figures["ranges"] = varying_figures.over_ranges(pair, family)
        publish_picture(picture, "ranges", out, board, config.steps)
    elif pair.material.variety:
        picture = varying_figures.by_member(pair.material.name, assessment.figures["each"])
        publish_picture(picture, "members", out, board, config.steps)
    elif pair.material.table is None:
        publish_picture(figures.lobe_slices(pair), "lobes", out, board, config.steps)
    else:
        publish_picture(figures.held_out_rows(pair), "held_out", out, board, config.steps)
        log.info(pair.source.caveat())
    if assessment.albedo:
        curves = figures.albedo_curves(assessment.albedo, pair.material.name)
        publish_picture(curves, "albedo", out, board, config.steps)
    write_json(out / "evaluation.json", assessment.figures)
    log.info(f"Wrote evaluation.json and the figures to {out}")
    return assessment.figures


@console.phase("evaluating")
def evaluate_run(
    folder: RunFolder, variant: str = "auto", given: Any = None, net: Network | None = None
) -> dict[str, Any]:
    """`net` stands in for a model that could not be captured."""
    stored = folder.results / "evaluation.json"
    if not (net or read_model(folder.model, may_be_uncaptured=True).layers) and stored.is_file():
        # Running it would take importing its class, which a stored file never causes.
        log.info(
            f"Only its own class can run this network, so it was evaluated as it was trained:\n{stored.read_text()}"
        )
        return json.loads(stored.read_bytes())
    with reopened(folder, variant, given, net) as pair, closing(Board(folder.results)) as board:
        return write_evaluation(pair, stored_run(folder), folder.results, board)
