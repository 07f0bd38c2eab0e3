"""The thorough evaluation of a finished run."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import torch

from pipeline.errors import PipelineError
from pipeline.files import write_json
from pipeline.materials.material import load_material
from pipeline.network.mlp import NeuralBSDF
from pipeline.network.model_file import read_model
from pipeline.quality import figures
from pipeline.quality.metrics import THOROUGH, assess
from pipeline.quality.pair import Pair
from pipeline.quality.publish import publish, publish_picture
from pipeline.run_folder import RunFolder
from pipeline.runtime import choose_variant, using_variant
from pipeline.telemetry.board import Board

log = logging.getLogger(__name__)


@contextmanager
def reopened(folder: RunFolder, variant: str, given: Any = None) -> Iterator[Pair]:
    """A run's fit beside its material: the one that its config names, unless one is given."""
    config, model = folder.read_config(), read_model(folder.model)
    if given is None and config.bsdf.get("type") == "file" and not Path(config.bsdf["path"]).exists():
        raise PipelineError(
            f"The run's material, {config.bsdf['path']}, no longer exists. If it has moved, tell the run: "
            f"python -m pipeline.train resume={shlex.quote(str(folder.path))} bsdf.path=NEW"
        )
    with using_variant(choose_variant(variant, torch.cuda.is_available())):
        material = load_material(config.bsdf if given is None else given, config.sampling.uv)
        if not material.matches(model.material["fingerprint"]):
            raise PipelineError(f"{material.name} has changed since {folder.path} was trained. Restore it, or retrain.")
        yield Pair(material, NeuralBSDF(model))


def evaluate_run(folder: RunFolder, variant: str = "auto", given: Any = None) -> dict[str, Any]:
    config = folder.read_config()
    with reopened(folder, variant, given) as pair, closing(Board(folder.path)) as board:
        assessment = assess(pair, THOROUGH)
        publish(assessment, config, folder.path, board, "evaluation")
        publish_picture(figures.lobe_slices(pair), "lobes", folder.path, board, config.steps)
        if assessment.albedo:
            curves = figures.albedo_curves(assessment.albedo, pair.material.name)
            publish_picture(curves, "albedo", folder.path, board, config.steps)
    write_json(folder.path / "evaluation.json", assessment.figures)
    log.info(f"Wrote evaluation.json and the figures to {folder.path}")
    return assessment.figures
