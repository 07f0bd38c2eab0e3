"""The thorough evaluation of a finished run."""

import dataclasses
import logging
import shlex
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import torch

from pipeline.backends.pytorch import NeuralBSDF
from pipeline.config import TrainConfig, compose
from pipeline.errors import PipelineError
from pipeline.files import write_json
from pipeline.materials.material import load_material
from pipeline.model.model_file import read_model
from pipeline.quality import figures
from pipeline.quality.metrics import THOROUGH, assess
from pipeline.quality.pair import Pair
from pipeline.quality.publish import publish, publish_picture
from pipeline.run_folder import RunFolder
from pipeline.runtime import choose_variant, using_variant
from pipeline.telemetry.board import Board

log = logging.getLogger(__name__)


def stored_run(folder: RunFolder) -> TrainConfig:
    """The settings that the model was trained with. Away from its run, only its material may be known."""
    record = read_model(folder.model).material
    alone = dataclasses.replace(compose({}), bsdf=record.get("source", {}))
    if not folder.config.exists():
        return alone
    is_the_runs_own = folder.results == folder.path
    return folder.read_config() if is_the_runs_own or not alone.bsdf else alone


@contextmanager
def reopened(folder: RunFolder, variant: str, given: Any = None) -> Iterator[Pair]:
    """A fit beside its material: the one that its run names, unless one is given."""
    config, model = stored_run(folder), read_model(folder.model)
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
        material = load_material(config.bsdf if given is None else given, config.sampling.uv)
        fingerprint = model.material["fingerprint"]  # none once the user has changed the weights
        if fingerprint is not None and not material.matches(fingerprint):
            raise PipelineError(
                f"{material.name} has changed since {folder.model} was trained, or is not its material. "
                "Restore it, name the right one with material=, or retrain."
            )
        yield Pair(material, NeuralBSDF(model))


def evaluate_run(folder: RunFolder, variant: str = "auto", given: Any = None) -> dict[str, Any]:
    config, out = stored_run(folder), folder.results
    with reopened(folder, variant, given) as pair, closing(Board(out)) as board:
        assessment = assess(pair, THOROUGH)
        publish(assessment, config, out, board, "evaluation")
        publish_picture(figures.lobe_slices(pair), "lobes", out, board, config.steps)
        if assessment.albedo:
            curves = figures.albedo_curves(assessment.albedo, pair.material.name)
            publish_picture(curves, "albedo", out, board, config.steps)
    write_json(out / "evaluation.json", assessment.figures)
    log.info(f"Wrote evaluation.json and the figures to {out}")
    return assessment.figures
