"""Training from Python."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import mitsuba as mi

from pipeline import config
from pipeline.backends.pytorch import NeuralBSDF
from pipeline.errors import PipelineError
from pipeline.files import PathLike
from pipeline.model.model_file import read_model
from pipeline.run_folder import RunFolder, new_output_folder
from pipeline.runtime import VARIANTS
from pipeline.telemetry import console
from pipeline.training.job import run_job


def load(path: PathLike) -> NeuralBSDF:
    """The fitted material in a model file, or in a run's folder, as a `torch.nn.Module` on the CPU."""
    return NeuralBSDF(read_model(path))


@dataclass
class Run:
    """A finished run."""

    directory: Path
    summary: dict[str, Any] = field(repr=False)
    material: Any = field(default=None, repr=False)

    @property
    def model_path(self) -> Path:
        return RunFolder(self.directory).model

    @cached_property
    def net(self) -> NeuralBSDF:
        return load(self.model_path)

    def evaluate(self) -> dict[str, Any]:
        """What `python -m pipeline.evaluate` does, also for a material that is a Python object."""
        from pipeline.quality.evaluation import evaluate_run  # Matplotlib is slow to import

        return evaluate_run(RunFolder(self.directory), self.summary["variant"], self.material)

    def render(self, height: int = 256, spp: int = 128) -> dict[str, Any]:
        """What `python -m pipeline.render` does: write render.png into the run's folder, and return its figures."""
        from pipeline.quality.renders import RenderJob, render_run

        return render_run(
            RunFolder(self.directory), RenderJob(height, spp, self.summary["variant"], None), self.material
        )


def _variant_in_use(material: Any, asked: str) -> str:
    """Mitsuba objects belong to the variant that they were made in, so `auto` keeps one that the caller has set."""
    current = mi.variant()
    if current and isinstance(material, mi.BSDF):
        if current not in VARIANTS or asked not in ("auto", current, current.replace("_ad_", "_")):
            raise PipelineError(
                f"variant={asked}: the material was made in {current}, and cannot be used in another variant. Call "
                f"mi.set_variant with one of {', '.join(VARIANTS)} before you make it, or pass its dictionary."
            )
        return current
    return current if asked == "auto" and current in VARIANTS else asked


def _overridden(entries: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Nested and dotted changes merge into what is there. A plugin of another type takes the old one's place."""
    merged = dict(entries)
    for key, value in changes.items():
        name, _, rest = str(key).partition(".")
        value, old = {rest: value} if rest else config.without_omegaconf(value), merged.get(name)
        if isinstance(value, Mapping):
            merges = isinstance(old, Mapping) and (rest or value.get("type") in (None, old.get("type")))
            value = _overridden(old if merges and old else {}, value)
        merged[name] = value
    return merged


def _material_setting(material: Any, overrides: dict[str, Any]) -> Any:
    """A preset or a path as its dictionary, with `bsdf.id` and the like applied."""
    material = config.material_setting(material)
    for key, value in overrides.items():
        changes = config.without_omegaconf(value) if key == "bsdf" else {key.removeprefix("bsdf."): value}
        if material is None and isinstance(changes, Mapping) and "path" in changes:  # a resumed run's file has moved
            material = {"type": "file"}
        if not (isinstance(material, Mapping) and isinstance(changes, Mapping)):
            raise PipelineError(f"{key} does not apply. Give a preset, a path or a dictionary as the first argument.")
        material = _overridden(material, changes)
    return material


def fit(material: Any = None, *, out: PathLike | None = None, quiet: bool = False, **settings: Any) -> Run:
    """Fit a network to a material: a Mitsuba dictionary, a preset's name, a path, or any `mi.BSDF`.

    `settings` are those of the command line: `steps=4000`, `optimizer="adam"`, `experiment="slice"`, and for nested
    ones `model={"width": 16}`, `bsdf={"id": "Floor"}` or `**{"optimizer.lr": 0.01}`. The run goes to `out`, by
    default a new folder in outputs/. With `resume=DIR` the material may be left out, unless it is a Python object.
    """
    settings = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else config.without_omegaconf(value)
        for key, value in settings.items()
    }
    if material is None and not settings.get("resume"):
        raise PipelineError('Give the material as the first argument, as in pipeline.fit({"type": "diffuse"}).')
    overrides = {key: settings.pop(key) for key in list(settings) if key.split(".")[0] == "bsdf"}
    material = _material_setting(material, overrides)

    composed = config.compose(settings)
    variant = _variant_in_use(material, composed.variant)
    explicit = [*config.flatten(settings), *(["variant"] if variant != composed.variant else [])]
    composed.variant = variant
    with console.quietly(quiet):
        folder, summary = run_job(composed, out or new_output_folder("fit"), explicit, material)
    return Run(folder.path, summary, material)
