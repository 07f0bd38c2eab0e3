"""Converting a scene: fitting each of its materials that a network can stand in for."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mitsuba as mi
import torch

from pipeline.config import TrainConfig, flatten, validate
from pipeline.errors import PipelineError, Unfittable
from pipeline.files import safe_name, write_json
from pipeline.materials.dictionary import BSDF_PLUGINS
from pipeline.materials.material import load_material
from pipeline.materials.readers.scene_file import SceneFile
from pipeline.rendering import plugin, scenes
from pipeline.rendering.scenes import RECORD_FILE, SCENE_FILE
from pipeline.run_folder import RunFolder
from pipeline.runtime import choose_render_variant, choose_variant, using_variant
from pipeline.scenes.rewrite import SceneCopy
from pipeline.telemetry import console
from pipeline.training.checkpoint import MAY_CHANGE
from pipeline.training.damage import damaged_files, finished_summary, set_aside
from pipeline.training.job import run_job

log = logging.getLogger(__name__)

WRAPPERS = ("twosided", "mask", "bumpmap", "normalmap")  # these stay, around a neural core
LATER_KEYS = (
    *("model.activation", "model.inputs", "model._target_", "model.arguments", "optimizer._target_"),
    *("optimizer.arguments", "sampling.held_out", "loss_guard", "init", "stop", "texture"),
    *("vary", "code_length", "allow_black"),
)
# A stored run must agree with the command line on these, or it could name a module for us to import.
IMPORTING_KEYS = ("model._target_", "optimizer._target_", "loss")


@dataclass
class Entry:
    """What happened to one BSDF of the scene."""

    name: str
    kind: str
    outcome: str = ""
    model: str | None = None  # relative to the new scene
    quality: dict[str, Any] | None = None


def _on_emitters_only(scene: SceneFile) -> set[int]:
    """The BSDFs of area lights, which exporters fill with black."""
    users: dict[bool, set[int]] = {True: set(), False: set()}
    for index in range(len(scene.nodes)):
        if scene.nodes[index].type == mi.ObjectType.Shape:
            children = scene.children(index).values()
            users[any(scene.nodes[child].type == mi.ObjectType.Emitter for child in children)].update(children)
    return users[True] - users[False]


class _Survey:
    """The BSDFs to fit, grouped so that identical ones are fitted once, and the reasons for leaving the others."""

    def __init__(self, scene: SceneFile) -> None:
        self.scene = scene
        self.entries: dict[int, Entry] = {}
        self.groups: dict[str, tuple[dict[str, Any], list[int]]] = {}
        self.seen: set[int] = set()
        names = {index: name for name, index in reversed(scene.ids().items())}
        lamps = _on_emitters_only(scene)
        for index in scene.materials():
            self.visit(index, names[index], index in lamps)

    def visit(self, index: int, name: str, on_emitter: bool) -> None:
        if index in self.seen:
            return
        self.seen.add(index)
        properties = self.scene.nodes[index].props
        entry = Entry(properties.id() or name, properties.plugin_name())
        if entry.kind not in WRAPPERS:
            entry.outcome = self.examine(index, entry)
        inner = [child for child in self.scene.children(index).values() if self.scene.is_bsdf(child)]
        # A blend that cannot be fitted whole may be in parts. Inside a plugin that Mitsuba lacks, that is of no use.
        is_unknown = entry.kind not in BSDF_PLUGINS and entry.outcome.startswith("failed")
        if inner and (entry.kind in WRAPPERS or entry.outcome) and not is_unknown:
            for number, child in enumerate(inner, start=1):
                self.visit(child, entry.name if len(inner) == 1 else f"{entry.name}, part {number}", on_emitter)
        elif not (on_emitter and entry.outcome == "kept: black"):
            self.entries[index] = entry

    def examine(self, index: int, entry: Entry) -> str:
        """Why the BSDF stays as it is, or nothing once it has joined a group."""
        if entry.kind == "neural":
            return "kept: already neural"
        try:
            material = load_material(self.scene.describe(index, "bsdf"))
        except Unfittable as refusal:
            return f"kept: {refusal.reason}"
        except PipelineError as error:
            return f"failed: {error}"
        if material.traits.has_delta:
            return "kept: partly delta"
        self.groups.setdefault(str(material.fingerprint), (material.source, []))[1].append(index)
        return ""


def _finish(folder: RunFolder, source: dict[str, Any], config: TrainConfig) -> tuple[str, dict[str, Any]]:
    """Bring a material's run to its end from whatever is left of it. Returns what that took, and its summary."""
    was_done, damaged = folder.summary.exists(), damaged_files(folder)
    for file in damaged:
        set_aside(file)
    if folder.config not in damaged and (summary := finished_summary(folder)):
        return "already fitted", summary

    has_checkpoint, had_model = folder.checkpoint.exists(), folder.model.exists()
    if not (has_checkpoint or folder.config.exists()):
        for file in filter(Path.exists, (folder.model, folder.summary)):
            set_aside(file)
    explicit = (*MAY_CHANGE, *IMPORTING_KEYS, *(f"model.{key}" for key in flatten(config.model.arguments)))
    with console.quietly():
        _, summary = run_job(dataclasses.replace(config, resume="auto"), folder.path, explicit, source)
    if damaged or (was_done and not had_model):
        names = ", ".join(file.name for file in damaged) or folder.model.name
        return f"{'repaired' if has_checkpoint else 'refitted'}: {names} was damaged", summary
    return "already fitted" if was_done and has_checkpoint else "fitted", summary


def _recipe(config: TrainConfig) -> dict[str, Any]:
    """The settings that decide a fit. A later key counts only where it matters, so earlier fits are still found."""
    config = dataclasses.replace(config, loss_guard=config.loss_guard and config.loss == "relative_l2")
    unset = dataclasses.asdict(TrainConfig())

    def pruned(settings: dict[str, Any], unset: dict[str, Any], prefix: str) -> dict[str, Any]:
        return {
            key: pruned(value, unset[key], f"{key}.") if key in ("model", "optimizer", "sampling") else value
            for key, value in settings.items()
            if key not in (*MAY_CHANGE, "bsdf") and not (prefix + key in LATER_KEYS and value == unset[key])
        }

    return pruned(dataclasses.asdict(config), unset, "")


def _fit_group(source: dict[str, Any], fingerprint: str, entries: list[Entry], config: TrainConfig, out: Path) -> None:
    digest = hashlib.sha256(json.dumps([fingerprint, _recipe(config)]).encode()).hexdigest()[:12]
    fresh = out / "materials" / f"{safe_name(entries[0].name, 40)}-{digest}"
    folder = RunFolder(next((out / "materials").glob(f"*-{digest}"), fresh))
    try:
        outcome, summary = _finish(folder, source, config)
        plugin.read_renderable(folder.model)
    except (PipelineError, RuntimeError) as error:
        for entry in entries:
            entry.outcome = f"failed: {error}"
        return
    for entry in entries:
        entry.outcome = outcome if entry is entries[0] else f"same as {entries[0].name}"
        entry.model, entry.quality = folder.model.relative_to(out).as_posix(), summary["quality"]


def table(entries: list[Entry]) -> str:
    def quality(figures: dict[str, Any] | None) -> list[str]:
        forms = ("{smape:.2%}", "{albedo_error_worst:.2%}", "{psnr:.1f} dB", "{verdict}")
        return [form.format(**figures) if figures else "" for form in forms]

    rows = [[entry.name, entry.kind, entry.outcome, *quality(entry.quality)] for entry in entries]
    return console.markdown_table(["material", "type", "outcome", "SMAPE", "worst albedo error", "PSNR", "fit"], rows)


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _is_untouched_conversion(target: Path, source: Path) -> bool:
    try:
        record = json.loads((target.parent / RECORD_FILE).read_bytes())
        return Path(record["source"]).resolve() == source.resolve() and record["sha256"] == _sha256(target)
    except (OSError, ValueError, LookupError, TypeError):
        return False


def convert_scene(source: Path, out: Path, parameters: Mapping[str, Any], config: TrainConfig) -> list[Entry]:
    validate(config)
    if config.workload != "full" or config.sampling.uv or config.resume:
        raise PipelineError("experiment=slice, sampling.uv and resume do not apply to a whole scene. Leave them out.")
    target = out / SCENE_FILE
    if target.exists() and not _is_untouched_conversion(target, source):
        raise PipelineError(
            f"out={out} has a {SCENE_FILE} that this would overwrite: it has been edited, or is not a conversion of "
            f"{source.name}. Use another folder."
        )

    with using_variant(choose_variant(config.variant, torch.cuda.is_available())):
        scene = SceneFile(source, parameters)
        copy, survey = SceneCopy(scene, parameters), _Survey(scene)
    with RunFolder(out).locked(), console.progress(len(survey.groups)) as show:
        for done, (fingerprint, (description, members)) in enumerate(survey.groups.items(), start=1):
            entries = [survey.entries[index] for index in members]
            _fit_group(description, fingerprint, entries, config, out)
            show(done, f"{entries[0].name!r} {entries[0].outcome}")

        for index, entry in survey.entries.items():
            if entry.model:
                copy.replace(index, entry.model)
        entries = list(survey.entries.values())
        copy.write(target)
        record = {"source": str(source), "parameters": dict(parameters), "sha256": _sha256(target)}
        write_json(out / RECORD_FILE, record | {"materials": [dataclasses.asdict(entry) for entry in entries]})
    log.info(f"{table(entries)}\nWrote {target}")
    return entries


def load_problem(out: Path, variant: str) -> str | None:
    """Why the converted scene does not load, if it does not."""
    with using_variant(choose_render_variant(variant, torch.cuda.is_available())):
        plugin.register()
        return scenes.load_problem(out / SCENE_FILE)
