"""Converting a scene: fitting each of its materials that a network can stand in for."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pipeline.config import TrainConfig, validate
from pipeline.errors import PipelineError, Unfittable
from pipeline.files import safe_name, write_json
from pipeline.materials.material import load_material
from pipeline.materials.scene_file import SceneFile
from pipeline.rendering.rewrite import RECORD_FILE, SCENE_FILE, SceneCopy
from pipeline.run_folder import RunFolder
from pipeline.runtime import choose_variant, using_variant
from pipeline.telemetry import console
from pipeline.training.checkpoint import MAY_CHANGE
from pipeline.training.job import NOTABLE_DELTA_SHARE, run_job

log = logging.getLogger(__name__)

WRAPPERS = ("twosided", "mask", "bumpmap", "normalmap")  # these stay, around a neural core


@dataclass
class Entry:
    """What happened to one BSDF of the scene."""

    name: str
    kind: str
    outcome: str = ""
    model: str | None = None  # relative to the new scene
    quality: dict[str, Any] | None = None


class _Survey:
    """The BSDFs to fit, grouped so that identical ones are fitted once, and the reasons for leaving the others."""

    def __init__(self, scene: SceneFile) -> None:
        self.scene = scene
        self.entries: dict[int, Entry] = {}
        self.groups: dict[str, tuple[dict[str, Any], list[int]]] = {}
        self.seen: set[int] = set()
        names = {index: name for name, index in reversed(scene.ids().items())}
        for number, index in enumerate(scene.materials(), start=1):
            self.visit(index, names.get(index, f"material {number}"))

    def visit(self, index: int, name: str) -> None:
        if index in self.seen:
            return
        self.seen.add(index)
        properties = self.scene.nodes[index].props
        entry = Entry(properties.id() or name, properties.plugin_name())
        if entry.kind not in WRAPPERS:
            entry.outcome = self.examine(index, entry)
        inner = [child for child in self.scene.children(index).values() if self.scene.is_bsdf(child)]
        if inner and (entry.kind in WRAPPERS or entry.outcome):  # a blend that cannot be fitted whole may be in parts
            for number, child in enumerate(inner, start=1):
                self.visit(child, entry.name if len(inner) == 1 else f"{entry.name}, part {number}")
        else:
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
        if material.traits.delta_share > NOTABLE_DELTA_SHARE:
            return "kept: partly delta"
        self.groups.setdefault(str(material.fingerprint), (material.source, []))[1].append(index)
        return ""


def _fit_group(source: dict[str, Any], fingerprint: str, entries: list[Entry], config: TrainConfig, out: Path) -> None:
    recipe = {key: value for key, value in dataclasses.asdict(config).items() if key not in (*MAY_CHANGE, "bsdf")}
    digest = hashlib.sha256(json.dumps([fingerprint, recipe]).encode()).hexdigest()[:12]
    fresh = out / "materials" / f"{safe_name(entries[0].name, 40)}-{digest}"
    folder = RunFolder(next((out / "materials").glob(f"*-{digest}"), fresh))
    was_done = folder.summary.exists() and folder.model.exists()
    try:
        with console.quietly():
            _, summary = run_job(dataclasses.replace(config, resume="auto"), folder.path, MAY_CHANGE, source)
    except (PipelineError, RuntimeError) as error:
        for entry in entries:
            entry.outcome = f"failed: {error}"
        return
    for entry in entries:
        entry.outcome = (
            f"same as {entries[0].name}" if entry is not entries[0] else "already fitted" if was_done else "fitted"
        )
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
            f"{source.name}. Use another folder, or remove it."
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
