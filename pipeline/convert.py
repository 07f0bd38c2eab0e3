"""A scene's materials as networks, in a drop-in scene: `python -m pipeline.convert scene=FILE out=DIR`."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from pipeline.cli import command, explicit_keys
from pipeline.config import TrainConfig
from pipeline.errors import PipelineError
from pipeline.files import absolute


@dataclass
class ConvertConfig(TrainConfig):
    scene: str | None = None
    out: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)


@command("convert", ConvertConfig)
def main(config: ConvertConfig) -> None:
    if not (config.scene and config.out):
        raise PipelineError("scene or out is not set. Name both: scene=FILE out=DIR.")
    if any(key.split(".")[0] == "bsdf" for key in explicit_keys()):
        raise PipelineError(
            "bsdf does not apply here: the materials are the scene's. Set a $name with +parameters.name=."
        )
    from pipeline.training.conversion import convert_scene

    training = TrainConfig(**{entry.name: getattr(config, entry.name) for entry in dataclasses.fields(TrainConfig)})
    entries = convert_scene(absolute(config.scene), absolute(config.out), config.parameters, training)
    if failed := [entry.name for entry in entries if entry.outcome.startswith("failed")]:
        raise PipelineError(
            f"{len(failed)} of {len(entries)} materials failed and stay as they were. The table says why."
        )


if __name__ == "__main__":
    main()
