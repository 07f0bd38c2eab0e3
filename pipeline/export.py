"""Write a fit as a shader, C, ONNX, glTF, a page or a native plugin: `python -m pipeline.export run=DIR to=glsl`."""

from dataclasses import dataclass, field

from pipeline.command import command
from pipeline.errors import PipelineError
from pipeline.exporting import TARGETS, export_run, export_scene
from pipeline.files import absolute
from pipeline.gltf_export.aims import Aims
from pipeline.run_folder import RunFolder
from pipeline.telemetry import console


@dataclass
class ExportGoal:
    psnr: float = Aims.psnr
    pixels: int = Aims.pixels


@dataclass
class ExportConfig:
    run: str | None
    to: str | None
    out: str | None
    name: str
    scene: str | None = None
    goal: ExportGoal = field(default_factory=ExportGoal)
    networks: str = Aims.networks


@command("export", ExportConfig)
def main(config: ExportConfig) -> None:
    if not config.to:
        raise PipelineError(f"to is not set. Use one of: {', '.join(TARGETS)}.")
    if config.run and config.scene:
        raise PipelineError("run and scene are both set. Name one of them.")
    out = absolute(config.out) if config.out else None
    aims = Aims(config.goal.psnr, config.networks, config.goal.pixels)
    with console.phase("exporting"):
        if config.scene:
            export_scene(absolute(config.scene), config.to, out, config.name, aims)
        else:
            export_run(RunFolder.finished(config.run), config.to, out, config.name, aims)


if __name__ == "__main__":
    main()
