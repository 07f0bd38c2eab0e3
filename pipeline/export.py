"""Write a fit as a shader, a C header, an ONNX graph or a page: `python -m pipeline.export run=DIR to=glsl`."""

from dataclasses import dataclass

from pipeline.command import command
from pipeline.errors import PipelineError
from pipeline.files import absolute
from pipeline.run_folder import RunFolder
from pipeline.targets.writing import TARGETS, export
from pipeline.telemetry import console


@dataclass
class ExportConfig:
    run: str | None
    to: str | None
    out: str | None
    name: str


@command("export", ExportConfig)
def main(config: ExportConfig) -> None:
    if not config.to:
        raise PipelineError(f"to is not set. Use one of: {', '.join(TARGETS)}.")
    with console.phase("exporting"):
        export(RunFolder.finished(config.run), config.to, absolute(config.out) if config.out else None, config.name)


if __name__ == "__main__":
    main()
