"""Render the reference, the network and their difference side by side: `python -m pipeline.render run=DIR`."""

from dataclasses import dataclass
from typing import Any

from pipeline.command import command
from pipeline.config import material_setting
from pipeline.errors import PipelineError
from pipeline.files import absolute
from pipeline.readers.formats import GLTF
from pipeline.run_folder import RunFolder


@dataclass
class RenderConfig:
    run: str | None
    scene: str | None
    out: str | None
    parameters: dict[str, Any]
    height: int
    spp: int
    variant: str
    material: str | None = None
    threads: int | str = "auto"


@command("render", RenderConfig)
def main(config: RenderConfig) -> None:
    if bool(config.run) == bool(config.scene):
        raise PipelineError("Name what to render, with either run=DIR or scene=FILE.")
    from pipeline.finished_runs.rendering import render_run
    from pipeline.quality import renders
    from pipeline.training.resources import thread_limit

    out = absolute(config.out) if config.out else None
    job = renders.RenderJob(config.height, config.spp, config.variant, out)
    with thread_limit(config.threads):
        if config.scene and absolute(config.scene).suffix.lower() in GLTF.suffixes:
            from pipeline.scenes.gltf_scene import as_temporary_scene

            with as_temporary_scene(absolute(config.scene)) as scene:
                renders.render_scene(scene, config.parameters, job, shown_as=absolute(config.scene))
        elif config.scene:
            renders.render_scene(absolute(config.scene), config.parameters, job)
        else:
            material = config.material and material_setting(config.material)
            render_run(RunFolder.finished(config.run), job, material)


if __name__ == "__main__":
    main()
