"""Reference, neural and error images side by side: `python -m pipeline.render run=DIR`."""

from dataclasses import dataclass
from typing import Any

from pipeline.cli import command
from pipeline.errors import PipelineError
from pipeline.files import absolute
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


@command("render", RenderConfig)
def main(config: RenderConfig) -> None:
    if bool(config.run) == bool(config.scene):
        raise PipelineError("Name what to render, with either run=DIR or scene=FILE.")
    from pipeline.quality import renders

    job = renders.RenderJob(config.height, config.spp, config.variant, absolute(config.out) if config.out else None)
    if config.scene:
        renders.render_scene(absolute(config.scene), config.parameters, job)
    else:
        renders.render_run(RunFolder.finished(config.run), job)


if __name__ == "__main__":
    main()
