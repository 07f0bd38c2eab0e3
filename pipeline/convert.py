"""Fit a scene's materials, and write a copy that uses the fits: `python -m pipeline.convert scene=FILE out=DIR`."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from pipeline.command import command, settings_of, typed_keys
from pipeline.config import TrainConfig, thread_count
from pipeline.errors import PipelineError
from pipeline.files import absolute
from pipeline.system import as_typed


@dataclass
class ConvertConfig(TrainConfig):
    scene: str | None = None
    out: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    keep: list[str] = field(default_factory=list)
    all: bool = False


@command("convert", ConvertConfig)
def main(config: ConvertConfig) -> None:
    if not (config.scene and config.out):
        raise PipelineError("scene or out is not set. Name both: scene=FILE out=DIR.")
    if any(key.split(".")[0] == "bsdf" for key in typed_keys()):
        raise PipelineError(
            "bsdf does not apply here: the materials are the scene's. Set a $name with +parameters.name=."
        )
    from pipeline.runtime import available_cores
    from pipeline.scenes.conversion import POOR_FIT, Choices, convert_scene, load_problem
    from pipeline.training.resources import thread_limit

    training = TrainConfig(**{entry.name: getattr(config, entry.name) for entry in dataclasses.fields(TrainConfig)})
    workers = thread_count(config.threads) or available_cores()
    choices = Choices(keep=config.keep, all=config.all, poor_fits=config.all, workers=workers)
    out = absolute(config.out)
    with thread_limit(config.threads):
        entries = convert_scene(absolute(config.scene), out, config.parameters, settings_of(training), choices)
        problem = load_problem(out, config.variant)

    # Say what became of the scene. Any failure also ends the command with an error.
    neural = sum(bool(entry.model) for entry in entries)
    failed = sum(entry.outcome.startswith("failed") for entry in entries)
    tally = f"{neural} of {len(entries)} materials are now neural."
    if any(entry.outcome == POOR_FIT for entry in entries):
        print("A material whose fit is poor stays as it was. all=true uses such fits too.")
    complaints = []
    if problem:
        complaints.append(f"The new scene does not load. {problem}")
    else:
        print(f"Render it with: python -m pipeline.render {as_typed(f'scene={out}')}")
    if failed:
        complaints.append(f"{failed} of {len(entries)} materials failed and stay as they were. The table says why.")
    print(tally, flush=True)
    if complaints:
        raise PipelineError("\n".join([*complaints, tally]))


if __name__ == "__main__":
    main()
