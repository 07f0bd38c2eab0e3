"""Training from Python, and what it gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from pipeline import stages
from pipeline.api.settings import interpret
from pipeline.errors import PipelineError
from pipeline.files import PathLike, absolute
from pipeline.finished_runs.evaluation import evaluate_run
from pipeline.finished_runs.rendering import render_run
from pipeline.frameworks.own_network import MakeNetwork, OwnBSDF
from pipeline.frameworks.trainable_latents import TrainableLatents
from pipeline.materials.single import load_material
from pipeline.model.model_file import Model, Uncaptured, read_model
from pipeline.quality.renders import RenderJob
from pipeline.rendering.plugin import save_with_new_lobes
from pipeline.run_folder import RunFolder, new_output_folder
from pipeline.runtime import choose_variant, using_variant
from pipeline.telemetry import console
from pipeline.training.job import run_job
from pipeline.training.joining import joined
from pipeline.training.own_parts import name_of, own_parts_of
from pipeline.training_engines.state import Own


@console.phase("fitting the sampling lobes")
def _save(model: Model, before: Model, path: PathLike) -> None:
    if model.mixture is None:
        return model.save(path)
    with using_variant(choose_variant("auto", torch.cuda.is_available())):
        return save_with_new_lobes(model, before, path)


class LoadedBSDF(TrainableLatents):
    """A fitted material as a PyTorch module, which can be trained further and saved."""

    @console.phase("fitting the new member's code")
    def join(self, material: Any, name: str | None = None) -> float:
        """Add a material or a table to a collection, by fitting its code alone. Returns its SMAPE on those samples."""
        material, asked = interpret(material, {})
        with using_variant(choose_variant(asked.config.variant, torch.cuda.is_available())):
            loaded = load_material(material)
            grown, smape = joined(self.export(), name or loaded.name, loaded)
        self.use(self.model.replace(encoding=grown.encoding))
        return smape

    def save(self, path: PathLike) -> None:
        """Write the weights and latents as they are now to an ordinary model file, with levels and lobes to suit."""
        model = self.export()
        if model.encoding is self.model.encoding and (model.flat_weights() == self.model.flat_weights()).all():
            self.model.save(path)
        else:
            _save(model, self.model, path)


class LoadedOwnBSDF(OwnBSDF):
    """A fitted material that runs the user's own network class."""

    stored: Model

    def save(self, path: PathLike) -> None:
        """Capture the module as it is now, and write it to a model file."""
        if not self.stored.layers:
            raise PipelineError("No graph can express this network. Save its `module.state_dict()` yourself.")
        _save(
            self.export().replace(material=self.stored.material, mixture=self.stored.mixture, delta=self.stored.delta),
            self.stored,
            path,
        )


def load(path: PathLike, network: MakeNetwork | None = None) -> LoadedBSDF | LoadedOwnBSDF:
    """The fitted material in a model file or a run, as a `torch.nn.Module` on the CPU.

    With the `network` that it was trained with, the result runs that class, and has it as `.module`.
    """
    model = read_model(path, may_be_uncaptured=bool(network))
    model.warn_of_caveats(path)
    if not network:
        return LoadedBSDF(model)
    with torch.random.fork_rng([]):
        net = LoadedOwnBSDF(network, model.encoding)
    net.stored = model
    net.take_state(model.own_state, str(path))
    return net.eval()


@dataclass
class Run:
    """A finished run."""

    directory: Path
    summary: dict[str, Any] = field(repr=False)
    material: Any = field(default=None, repr=False)
    own: Own = field(default_factory=Own, repr=False)

    def __fspath__(self) -> str:
        """So a run stands wherever its folder does: `init=run`, `resume=run`."""
        return str(self.directory)

    @property
    def model_path(self) -> Path:
        return RunFolder(self.directory).model

    @cached_property
    def net(self) -> LoadedBSDF | LoadedOwnBSDF:
        try:
            return load(self.model_path)
        except Uncaptured:
            return load(self.model_path, own_parts_of(RunFolder(self.directory).read_config(), self.own).network)

    def evaluate(self) -> dict[str, Any]:
        """What `python -m pipeline.evaluate` does, also for a material that is a Python object."""
        return evaluate_run(RunFolder(self.directory), self.summary["variant"], self.material)

    @console.phase("exporting")
    def export(self, to: str, out: PathLike | None = None, name: str = "neural") -> Path:
        """What `python -m pipeline.export` does. Returns the main file."""
        from pipeline.exporting import export_run

        return export_run(RunFolder(self.directory), to, absolute(out) if out else None, name)

    def render(self, height: int = 256, spp: int = 128) -> dict[str, Any]:
        """What `python -m pipeline.render` does: write render.png into the run's folder, and return its metrics."""
        return render_run(
            RunFolder(self.directory), RenderJob(height, spp, self.summary["variant"], None), self.material
        )


@stages.timing()
def fit(
    material: Any = None,
    *,
    out: PathLike | None = None,
    quiet: bool = False,
    network: MakeNetwork | str | None = None,
    encoder: MakeNetwork | str | Mapping[str, Any] | None = None,
    **settings: Any,
) -> Run:
    """Fit a network to a material: a Mitsuba dictionary, a preset's name, a path, an `mi.BSDF` or a `Reference`.

    `settings` are those of the command line: `steps=4000`, `optimizer="adam"`, `experiment="slice"`, and for nested
    ones `model={"width": 16}`, `bsdf={"id": "Floor"}` or `**{"optimizer.lr": 0.01}`. The run goes to `out`, by
    default a new folder in outputs/. With `resume=DIR` the material may be left out, unless it is a Python object.

    Your own parts: `network(inputs, outputs)` gives a `torch.nn.Module`, which stands where the MLP stands;
    `loss(prediction, target)` gives a scalar; `optimizer(weights)` gives a `torch.optim.Optimizer`;
    `encoder(inputs, outputs)` gives a module that turns the description of a texel or a member into its latents.
    """
    parts: dict[str, Callable[..., Any]] = {}
    if isinstance(encoder, Mapping):  # These are settings, as `model={...}` has.
        settings["encoder"] = encoder
        encoder = None

    # The config holds the names of the user's parts, and the objects themselves travel beside it.
    for name, group, part in (("network", "model", network), ("encoder", "encoder", encoder)):
        if isinstance(part, torch.nn.Module):
            raise PipelineError(
                f"{name} is a module. Give its class, or any function of (inputs, outputs) that makes it."
            )
        if callable(part):
            parts[name] = part
        if part is not None:
            settings[f"{group}._target_"] = name_of(part) if callable(part) else part
    if callable(settings.get("loss")):
        parts["loss"] = settings["loss"]
        settings["loss"] = name_of(parts["loss"])
    if callable(settings.get("optimizer")):
        parts["optimizer"] = settings.pop("optimizer")
        settings["optimizer._target_"] = name_of(parts["optimizer"])
    own = Own(**parts)

    material, asked = interpret(material, settings)
    with console.quietly(quiet):
        folder, summary = run_job(asked, out or new_output_folder("fit"), material, own=own)
    return Run(folder.path, summary, material, own)
