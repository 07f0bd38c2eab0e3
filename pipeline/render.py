"""Render the reference beside one network, or one figure of several: `python -m pipeline.render run=DIR`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.command import command, importing_pytorch
from pipeline.config import material_setting
from pipeline.errors import PipelineError
from pipeline.files import absolute
from pipeline.readers.formats import GLTF
from pipeline.run_folder import RunFolder, new_output_folder

if TYPE_CHECKING:
    from pipeline.quality.renders import RenderJob

FIGURE_KEYS = ("seconds", "reference_spp", "labels")


@dataclass
class RenderConfig:
    run: Any  # a path, or a list of them
    scene: str | None
    out: str | None
    parameters: dict[str, Any]
    height: int
    spp: int
    variant: str
    material: str | None = None
    threads: int | str = "auto"
    seconds: float | None = None
    reference_spp: int | None = None
    labels: list[str] | None = None


def _render_scene(path: Path, parameters: dict[str, Any], job: "RenderJob") -> None:
    from pipeline.quality.renders import render_scene

    if path.suffix.lower() in GLTF.suffixes:
        from pipeline.scenes.gltf_scene import as_temporary_scene

        with as_temporary_scene(path) as scene:
            render_scene(scene, parameters, job, shown_as=path)
    else:
        render_scene(path, parameters, job)


def _render_figure(config: RenderConfig, sweep: Path | None, job: "RenderJob", material: object) -> None:
    """Draw a list of runs, or a sweep. A sweep also gets its report, which then has the render times."""
    from pipeline.quality.shots import Allowance
    from pipeline.reports import lineups
    from pipeline.reports.figure_files import write_figure
    from pipeline.reports.sweep import report_outputs, write_report

    allowance = Allowance(config.spp, config.seconds, config.reference_spp)
    out = job.out or sweep or new_output_folder("figure")
    if sweep:
        report_outputs(out)
        rows = lineups.of_sweep(sweep, material)
    else:
        paths = config.run if isinstance(config.run, list) else [config.run]
        rows = lineups.of_list([str(path) for path in paths], material)
    if config.labels is not None:
        rows = lineups.relabelled(rows, config.labels)
    write_figure(rows, job, allowance, out, material)
    if sweep:
        write_report(sweep, out)


def _sweep_in(run: object) -> Path | None:
    """Return the folder that `run` names, if it is no run itself, and has runs in it."""
    if isinstance(run, list):
        return None
    folder = RunFolder(str(run))
    has_runs = not folder.holds_a_run() and any(folder.path.glob(f"*/**/{folder.summary.name}"))
    return folder.path if has_runs else None


@command("render", RenderConfig)
def main(config: RenderConfig) -> None:
    if bool(config.run) == bool(config.scene):
        raise PipelineError("Name what to render, with either run=DIR or scene=FILE.")
    figure_keys = [key for key in FIGURE_KEYS if getattr(config, key) is not None]
    if config.scene and figure_keys:
        raise PipelineError(f"{figure_keys[0]} applies to a figure of runs, and not to a scene. Leave it out.")
    with importing_pytorch():
        from pipeline.finished_runs.rendering import render_run
        from pipeline.quality.renders import RenderJob
        from pipeline.training.resources import thread_limit

    job = RenderJob(config.height, config.spp, config.variant, absolute(config.out) if config.out else None)
    material = material_setting(config.material) if config.material else None
    with thread_limit(config.threads):
        if config.scene:
            _render_scene(absolute(config.scene), config.parameters, job)
        elif (sweep := _sweep_in(config.run)) or isinstance(config.run, list) or figure_keys:
            _render_figure(config, sweep, job, material)
        else:
            render_run(RunFolder.finished(str(config.run)), job, material)


if __name__ == "__main__":
    main()
