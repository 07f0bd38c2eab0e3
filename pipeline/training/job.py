"""A job: claiming a folder, starting or resuming its run, and recording a failure."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import torch

from pipeline import stages
from pipeline.config import Settings, TrainConfig, validate
from pipeline.errors import Diverged, Interrupted, PipelineError
from pipeline.files import PathLike, write_atomically
from pipeline.kinds.base import Kind
from pipeline.kinds.choice import kind_of
from pipeline.materials.fingerprint import was_misread
from pipeline.materials.loading import material_for
from pipeline.materials.material import Material
from pipeline.ownership import set_aside
from pipeline.references.textured import roughness
from pipeline.run_folder import RunFolder, remove_lock
from pipeline.runtime import available_cores, choose_variant, device_of, llvm_problem, optix_problem
from pipeline.sampling.dataset import Dataset
from pipeline.system import as_typed
from pipeline.telemetry import console
from pipeline.training.checkpoint import Checkpoint
from pipeline.training.damage import damaged_files, finished_summary
from pipeline.training.own_parts import own_parts_of
from pipeline.training.resources import resources, using_threads
from pipeline.training.resuming import resumed
from pipeline.training.settings import Request
from pipeline.training.sizing import sized_trainer
from pipeline.training.supply import spare_threads
from pipeline.training.trainer import Trainer
from pipeline.training_engines.choice import MAX_AUTO_THREADS, auto_threads, prefers_cpu
from pipeline.training_engines.state import Own

log = logging.getLogger(__name__)

Summary = dict[str, Any]  # what summary.json holds


def _announce(dataset: Dataset) -> None:
    """Tell the user what the probe has found."""
    material = dataset.material
    sentences = [f"Material {material.name}: {dataset.describe()}."]
    if caveat := dataset.caveat():
        sentences.append(caveat)
    if material.traits.has_delta and material.traits.is_smooth:
        fraction = max(material.traits.delta_by_face)
        sentences.append(f"Up to {fraction:.0%} of its energy is in delta lobes, which stay beside the network.")
    log.info(" ".join(sentences))

    if material.surface.roughness_floor or dataset.domain.raises_roughness():
        log.warning(roughness.raised_note(material.name))
    elif roughness.RoughnessFloor(material.surface.reference.scene_parameters()).raised:
        log.warning(roughness.too_smooth_note(material.name))


def _is_ray_traced(setting: object) -> bool:
    """Tell whether a material's setting names a patch, maps that are displaced, or a photographed object's scene."""
    if not isinstance(setting, Mapping):
        return False
    is_object = setting.get("type") == "photos" and str(setting.get("path")).lower().endswith(".xml")
    return is_object or setting.get("type") == "patch" or setting.get("height") is not None


def _device_and_reason(variant: str) -> str:
    if device_of(variant) == "cuda":
        name = torch.cuda.get_device_name(0)
        return f"the GPU, {name}, since PyTorch and Dr.Jit can both use it. variant=llvm_ad_rgb takes the CPU."
    if torch.cuda.is_available():
        return "the CPU, since Dr.Jit finds no GPU that it can use."
    if torch.version.cuda is None:
        return "the CPU, since this build of PyTorch has no CUDA."
    return "the CPU, since PyTorch finds no GPU."


def training_variant(config: TrainConfig, given: object = None) -> str:
    """Return the Mitsuba variant to train in. `given` is a material from Python, in place of `config.bsdf`."""
    variant = choose_variant(config.variant, torch.cuda.is_available())
    may_fall_back = device_of(variant) == "cuda" and config.variant == "auto"
    if problem := may_fall_back and _is_ray_traced(config.bsdf if given is None else given) and optix_problem(variant):
        log.warning(f"Using the CPU: this material is ray-traced, and OptiX does not start ({problem}).")
        return choose_variant("llvm_ad_rgb", torch_has_cuda=False)
    reason = prefers_cpu(config) if device_of(variant) == "cuda" else None
    if reason and not llvm_problem():
        log.warning(f"Using the CPU, whose fused engine beats eager steps on a GPU: {reason}")
        return choose_variant("llvm_ad_rgb", torch_has_cuda=False)
    if config.variant == "auto":
        log.info(f"variant=auto chose {_device_and_reason(variant)}")
    return variant


def _threads(config: TrainConfig, kind: Kind, cores: int) -> tuple[int, int]:
    """Return the number of threads to train with, and the number that draw the next chunk meanwhile."""
    if config.threads != "auto":
        return int(config.threads), 0
    if kind.is_slow_to_sample:  # Sampling can use any number of threads, so all cores take turns at both.
        return min(cores, MAX_AUTO_THREADS), 0
    threads = auto_threads(config, cores)
    return threads, spare_threads(threads, cores)


def _summary_if_complete(folder: RunFolder, checkpoint: Checkpoint, material: Material) -> Summary | None:
    """Return the summary of a run that has nothing left to do. Its damaged files are set aside first."""
    if not checkpoint.is_final:
        return None
    for file in damaged_files(folder):
        kept = set_aside(file, "damaged")
        log.warning(f"{file} is damaged, and is made again. The old one is kept as {kept.name}.")
    summary = finished_summary(folder)
    if summary:
        folder.write_config(dataclasses.replace(checkpoint.config, bsdf=material.source))  # The file may have moved.
        log.info(f"{folder.path} is already complete.")
    return summary


def _train(
    request: Request, folder: RunFolder, checkpoint: Checkpoint | None, cores: int, warnings: list[str]
) -> Summary:
    asked = request.config
    validate(asked)
    variant = training_variant(asked, request.material)
    loading_threads = auto_threads(asked, cores) if asked.threads == "auto" else int(asked.threads)
    with resources(variant, loading_threads, asked.precision), stages.stage("loading"):
        with console.phase("loading and probing the material"):
            material = material_for(asked, request.material)
        if checkpoint and was_misread(material.fingerprint, checkpoint.fingerprint):
            raise PipelineError(f"resume: the release that began this run misread {material.name}. Start a new run.")
        if checkpoint and not material.matches(checkpoint.fingerprint):
            raise PipelineError(
                f"resume: the material {material.name} has changed, or is not the one that the checkpoint was "
                "trained on. Restore it, or start a new run."
            )
        if checkpoint and (summary := _summary_if_complete(folder, checkpoint, material)):
            return summary

        config = request.resolve(material, variant)
        kind = kind_of(material, config)
        _announce(kind.dataset)
        kind.require_suitable()
        threads, spare = _threads(config, kind, cores)
        with using_threads(threads):
            own = own_parts_of(config, request.own)
            if config.size == "auto":
                trainer = sized_trainer(kind, request, folder, own, spare)
            else:
                trainer = Trainer(kind, checkpoint, own, spare)
                folder.write_config(config)
            folder.error.unlink(missing_ok=True)
            trainer.warnings = warnings
            summary = trainer.run(folder)
    log.info(f"Wrote {folder.model}")
    if summary["stages"]:
        log.info(stages.describe(summary["stages"]))
    return summary


def _record_failure(folder: RunFolder, config: TrainConfig, error: Exception) -> None:
    """Leave the error for a sweep's report. If that fails too, the error itself matters more."""
    with contextlib.suppress(Exception):
        message = str(error) if isinstance(error, PipelineError) else f"{type(error).__name__}: {error}"
        write_atomically(folder.error, f"{message}\n".encode(errors="replace"))
        if not folder.config.exists():
            folder.write_config(config)


def _folder_of(config: TrainConfig, directory: PathLike) -> RunFolder:
    """Return the folder to train in. Refuse one that has no run to resume, or has files that a run would replace."""
    if config.resume in (None, "auto"):
        folder = RunFolder(directory)
        if not (folder.checkpoint.exists() or folder.model.exists()):
            folder.require_replaceable(config)
        return folder
    folder = RunFolder(str(config.resume))
    if not (folder.checkpoint.is_file() or folder.config.is_file()):
        raise PipelineError(f"resume={config.resume} has no {folder.checkpoint.name}. Name a run's folder.")
    return folder


@console.phase("fitting")
def run_job(
    settings: Settings,
    directory: PathLike,
    given: object = None,
    cores: int | None = None,
    in_sweep: bool = False,
    own: Own | None = None,
) -> tuple[RunFolder, Summary]:
    """Train in `directory`, or in the folder that `config.resume` names. Return the folder and its summary.

    `Request` explains `own`, and `given`, which is its material. A refused run leaves nothing behind,
    except `in_sweep`, where the report must list it.
    """
    config = settings.config
    request = Request(settings, given, own)
    folder = _folder_of(config, directory)
    folder_existed = folder.path.is_dir()
    earlier_files = folder.contents()
    resume_hint = f"resume={as_typed(folder.path)}"

    with folder.locked() as lock:
        holds_a_run = folder.holds_a_run()
        is_new = not (holds_a_run or folder.config.exists())
        if holds_a_run and config.resume is None:
            raise PipelineError(
                f"{folder.path} already holds a run, which a new one never overwrites. Use another folder, "
                f"or continue it with {resume_hint}."
            )
        checkpoint = None
        if config.resume and (holds_a_run or config.resume != "auto"):
            request, checkpoint = resumed(request, folder)

        try:
            with console.logging_to(folder.log_to_use()), console.collecting_warnings() as warnings:
                if checkpoint:
                    log.info(f"Resuming {folder.path} from step {checkpoint.step} of {request.config.steps}.")
                return folder, _train(request, folder, checkpoint, cores or available_cores(), warnings)
        except Interrupted as stop:
            raise Interrupted(f"{stop} Continue with {resume_hint}", stop.signal_number) from None
        except Exception as error:
            is_refusal = isinstance(error, PipelineError) and not isinstance(error, Diverged)
            if is_refusal and is_new and not (in_sweep or folder.checkpoint.exists()):
                with contextlib.suppress(OSError):
                    folder.discard(keep={*earlier_files, folder.lock})
                    if folder.lock not in earlier_files:
                        remove_lock(lock)
                    if not folder_existed:
                        folder.path.rmdir()
            elif not folder.summary.exists():
                _record_failure(folder, request.config, error)
            raise
