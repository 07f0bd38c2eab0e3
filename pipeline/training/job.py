"""A job: claiming a folder, starting or resuming its run, and recording a failure."""

import contextlib
import dataclasses
import logging
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch

from pipeline.config import TrainConfig, validate, with_recipe
from pipeline.engines.choice import MAX_AUTO_THREADS, auto_threads, prefers_cpu
from pipeline.engines.state import Own
from pipeline.errors import Diverged, Interrupted, PipelineError
from pipeline.files import PathLike, write_atomically
from pipeline.materials.loading import material_for
from pipeline.references.roughness import roughness_note
from pipeline.references.table import describe_table
from pipeline.run_folder import RunFolder
from pipeline.runtime import available_cores, choose_variant, llvm_problem
from pipeline.sampling.recipes import recipes_for
from pipeline.sampling.sources import Source, source_of
from pipeline.sampling.stream import auto_steps_per_launch
from pipeline.telemetry import console
from pipeline.training.checkpoint import Checkpoint, continued_config
from pipeline.training.damage import damaged_files, finished_summary, set_aside
from pipeline.training.own_parts import own_parts_of, with_shared_keys
from pipeline.training.resources import device_of, resources, using_threads
from pipeline.training.start import with_initial_shape
from pipeline.training.supply import spare_threads
from pipeline.training.trainer import Trainer

log = logging.getLogger(__name__)


def resolved(config: TrainConfig, source: Source, variant: str, explicit: Collection[str] | None = None) -> TrainConfig:
    """The config that repeats this run from any folder, on any device. A new run says which keys the user set."""
    recipes = recipes_for(source, variant)
    if recipes and explicit is not None:
        validate(config := with_recipe(config, recipes, explicit))
    sampling = config.sampling
    if sampling.steps_per_launch == "auto":
        count = min(auto_steps_per_launch(config.batch_size, device_of(variant), source), config.steps)
        sampling = dataclasses.replace(sampling, steps_per_launch=count)
    return dataclasses.replace(config, bsdf=source.material.source, sampling=sampling, resume=None)


def _announce(source: Source) -> None:
    material = source.material
    kind = material.traits.describe() if material.table is None else describe_table(material.table, material.traits)
    kind = f"{material.variety.describe()}; {kind}" if material.variety else kind
    share = max(material.traits.delta_by_face)
    deltas = f"Up to {share:.0%} of its energy is in delta lobes, which stay beside the network."
    notes = (source.caveat(), deltas if material.traits.has_delta and material.traits.is_smooth else None)
    log.info(" ".join([f"Material {material.name}: {kind}.", *filter(None, notes)]))
    if note := roughness_note(material):
        log.warning(note)


def training_variant(config: TrainConfig) -> str:
    variant = choose_variant(config.variant, torch.cuda.is_available())
    if device_of(variant) == "cuda" and (reason := prefers_cpu(config)) and not llvm_problem():
        log.warning(f"Using the CPU, whose fused engine beats eager steps on a GPU: {reason}")
        return choose_variant("llvm_ad_rgb", torch_has_cuda=False)
    return variant


def _train(
    config: TrainConfig,
    given: Any,
    folder: RunFolder,
    checkpoint: Checkpoint | None,
    cores: int,
    own: Own | None,
    explicit: Collection[str] | None,
) -> dict[str, Any]:
    validate(config)
    variant = training_variant(config)
    threads = auto_threads(config, cores) if config.threads == "auto" else int(config.threads)
    with resources(variant, threads, config.precision):
        with console.phase("loading and probing the material"):
            material = material_for(config, given)
        if checkpoint and not material.matches(checkpoint.fingerprint):
            raise PipelineError(
                f"resume: the material {material.name} has changed, or is not the one that the checkpoint was "
                "trained on. Restore it, or start a new run."
            )
        if checkpoint and checkpoint.is_final:
            for file in damaged_files(folder):
                log.warning(f"{file} is damaged, and is made again. The old one is kept as {set_aside(file).name}.")
            if summary := finished_summary(folder):
                folder.write_config(dataclasses.replace(checkpoint.config, bsdf=material.source))  # it may have moved
                log.info(f"{folder.path} is already complete.")
                return summary

        _announce(source := source_of(material, config))
        config = resolved(config, source, variant, explicit)
        spare = 0
        if config.threads == "auto":  # the recipe may have changed the work, and a texture's sampling takes any number
            threads = min(cores, MAX_AUTO_THREADS) if material.traits.textured else auto_threads(config, cores)
            spare = 0 if material.traits.textured else spare_threads(threads, cores)
        with using_threads(threads):
            trainer = Trainer(config, source, checkpoint, own_parts_of(config, own), spare)
            folder.write_config(config)
            folder.error.unlink(missing_ok=True)
            summary = trainer.run(folder)
    log.info(f"Wrote {folder.model}")
    return summary


def _record_failure(folder: RunFolder, config: TrainConfig, error: Exception) -> None:
    """For the sweep's report. The error itself matters more than this record of it."""
    with contextlib.suppress(Exception):
        message = str(error) if isinstance(error, PipelineError) else f"{type(error).__name__}: {error}"
        write_atomically(folder.error, f"{message}\n".encode(errors="replace"))
        if not folder.config.exists():
            folder.write_config(config)


def _stored_config(folder: RunFolder, checkpoint: Checkpoint | None) -> TrainConfig:
    """config.yaml has the latest word on where the material is, and on how far the run is to go."""
    if checkpoint is None:  # the run was killed before its first one, and starts again
        return folder.read_config()
    try:
        latest = folder.read_config()
        return dataclasses.replace(checkpoint.config, bsdf=latest.bsdf, steps=latest.steps, stop=latest.stop)
    except PipelineError:
        return checkpoint.config


def _given_on_resume(asked: dict[str, Any], stored: Mapping[str, Any], explicit: Collection[str]) -> dict[str, Any]:
    """Without `bsdf=`, a key such as `+bsdf.clearcoat=1` is meant for the run's own file, not the default preset."""
    if "bsdf" in explicit or stored.get("type") != "file":
        return asked
    keys = {key.split(".")[1] for key in explicit if key.startswith("bsdf.")}
    return {"type": "file"} | {key: value for key, value in asked.items() if key in keys}


def _moved(given: Any, stored: Mapping[str, Any]) -> Any:
    """A scene or a set of maps at a new path keeps the id, parameters and roles that the run chose."""
    if not (isinstance(given, Mapping) and given.get("type") == stored.get("type") == "file"):
        return given
    path = Path(str(given.get("path") or stored["path"]))
    return {
        **(stored if path.suffix.lower() in (".xml", ".zip") or path.is_dir() else {}),
        **{key: value for key, value in given.items() if value not in (None, {})},
    }


@console.phase("fitting")
def run_job(
    config: TrainConfig,
    directory: PathLike,
    explicit: Collection[str],
    given: Any = None,
    cores: int | None = None,
    in_sweep: bool = False,
    own: Own | None = None,
) -> tuple[RunFolder, dict[str, Any]]:
    """Train in `directory`, or in the folder that `config.resume` names. Returns the folder and its summary.

    `explicit` has the keys that the user set. `given` is a material from Python, in place of `config.bsdf`, and
    `own` has a network, loss or optimizer from Python, in place of importing what the config names.
    A refused run leaves nothing behind, except `in_sweep`, whose report must list it.
    """
    folder = RunFolder(directory if config.resume in (None, "auto") else str(config.resume))
    if config.resume not in (None, "auto") and not (folder.checkpoint.is_file() or folder.config.is_file()):
        raise PipelineError(f"resume={config.resume} has no {folder.checkpoint.name}. Name a run's folder.")

    existed = folder.path.is_dir()
    earlier_files = folder.contents()
    if config.resume in (None, "auto") and not (folder.checkpoint.exists() or folder.model.exists()):
        folder.require_replaceable(config)
    with folder.locked():
        checkpoint = None
        is_new = not (folder.config.exists() or folder.holds_a_run())
        if config.resume is None and folder.holds_a_run():
            raise PipelineError(
                f"{folder.path} already holds a run, which a new one never overwrites. Use another folder, "
                f"or continue it with resume={shlex.quote(str(folder.path))}."
            )
        if is_resumed := config.resume and (config.resume != "auto" or folder.holds_a_run()):
            checkpoint = Checkpoint.read(folder.checkpoint) if folder.checkpoint.exists() else None
            if given is None and any(key.split(".")[0] == "bsdf" for key in explicit):
                given = _given_on_resume(config.bsdf, _stored_config(folder, checkpoint).bsdf, explicit)
            config = continued_config(_stored_config(folder, checkpoint), config, explicit)
            given, checkpoint = _moved(given, config.bsdf), checkpoint.under(config) if checkpoint else None

        try:
            with console.logging_to(folder.log_to_use()):
                if checkpoint:
                    log.info(f"Resuming {folder.path} from step {checkpoint.step} of {config.steps}.")
                if not is_resumed:
                    validate(config)
                    config = with_initial_shape(with_shared_keys(config, explicit, own), explicit)
                keys = None if is_resumed else explicit
                return folder, _train(config, given, folder, checkpoint, cores or available_cores(), own, keys)
        except Interrupted as stop:
            hint = f" Continue with resume={shlex.quote(str(folder.path))}"
            raise Interrupted(f"{stop}{hint}", stop.signal_number) from None
        except Exception as error:
            is_refusal = isinstance(error, PipelineError) and not isinstance(error, Diverged)
            if is_refusal and is_new and not (in_sweep or folder.checkpoint.exists()):
                with contextlib.suppress(OSError):
                    folder.discard(keep=earlier_files)
                    if not existed:
                        folder.path.rmdir()
            elif not folder.summary.exists():
                _record_failure(folder, config, error)
            raise
