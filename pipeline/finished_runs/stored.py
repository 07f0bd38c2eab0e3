"""Opening a finished run again, beside its material."""

import dataclasses
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from pipeline.config import TrainConfig, compose
from pipeline.errors import PipelineError
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.kinds.base import Kind
from pipeline.kinds.choice import kind_of
from pipeline.materials.file_setting import FILE_TYPES
from pipeline.materials.fingerprint import was_misread
from pipeline.materials.loading import material_for
from pipeline.materials.material import Material
from pipeline.model.model_file import Model, read_model
from pipeline.model.parameters import Role
from pipeline.quality.pair import Pair
from pipeline.run_folder import RunFolder
from pipeline.runtime import choose_variant, using_variant
from pipeline.system import as_typed

log = logging.getLogger(__name__)


def _config_in(model: Model) -> TrainConfig:
    """Return the settings as far as a model file tells them. Its `bsdf` is empty if it does not hold its material."""
    workload = "slice" if model.encoding.output == "linear" else "full"
    config = dataclasses.replace(compose({}), bsdf=model.material.get("source", {}), workload=workload)
    for parameter in model.encoding.latents.parameters():
        if parameter.range:
            config.vary[parameter.name] = [parameter.range.low, parameter.range.high]
        elif parameter.role is Role.CODE:
            config.code_length = parameter.length
    return config


def stored_run(folder: RunFolder) -> TrainConfig:
    """Return the settings that a model was trained with. Away from its run, only its material may be known."""
    model = read_model(folder.model, may_be_uncaptured=True)
    config = _config_in(model)
    if not folder.config.exists():
        return config
    is_the_runs_own_model = folder.results == folder.path
    if is_the_runs_own_model or not config.bsdf:
        config = folder.read_config()
    return dataclasses.replace(config, steps=model.material.get("steps", config.steps))


def _require_material(folder: RunFolder, config: TrainConfig, model: Model) -> None:
    if not config.bsdf:
        raise PipelineError(
            f"{folder.model} has no {folder.config.name} beside it to say where its material, "
            f"{model.material['name']}, is. Name it with material=FILE."
        )
    if config.bsdf.get("type") in FILE_TYPES and not Path(config.bsdf["path"]).exists():
        raise PipelineError(
            f"The run's material, {config.bsdf['path']}, no longer exists. If it has moved, tell the run: "
            f"python -m pipeline.train resume={as_typed(folder.path)} bsdf.path=NEW"
        )


def require_fit_of(material: Material, folder: RunFolder, model: Model) -> None:
    """Refuse a model that was fitted to another material."""
    fingerprint = model.material["fingerprint"]  # It is None once the user has changed the weights.
    if was_misread(material.fingerprint, fingerprint):
        log.warning(f"{folder.model} was fitted by a release that misread {material.name}. Fit it again.")
    elif fingerprint is not None and not material.matches(fingerprint):
        raise PipelineError(
            f"{material.name} has changed since {folder.model} was trained, or is not its material. "
            "Restore it, name the right one with material=, or retrain."
        )


@contextmanager
def reopened(folder: RunFolder, variant: str, given: object = None) -> Iterator[tuple[Kind, Pair]]:
    """Yield the material's kind, and the fit beside that material, with the variant set.

    Args:
        given: A material to use in place of the one that the run names.
    """
    config = stored_run(folder)
    model = read_model(folder.model)
    if given is None:
        _require_material(folder, config, model)

    with using_variant(choose_variant(variant, torch.cuda.is_available())):
        material = material_for(config, given)
        require_fit_of(material, folder, model)
        yield kind_of(material, config, model.encoding.latents), Pair(material, NeuralBSDF(model))
