"""The command that times every method of training side by side: `python -m pipeline.bench`."""

from dataclasses import dataclass
from pathlib import Path

from hydra.core.hydra_config import HydraConfig

from pipeline.command import command
from pipeline.config import material_setting, require_choice, thread_count
from pipeline.errors import PipelineError
from pipeline.files import as_json
from pipeline.ownership import Outputs

EARLIER_RESULTS = ("bench.json", rb'(?s)\{.*"mitsuba":')


@dataclass
class BenchConfig:
    """The command's settings. conf/bench.yaml explains each, and gives its default."""

    form: str
    parts: list[str]
    variant: str
    threads: int | str = "auto"
    material: str | None = None
    nbrdf: str | None = None
    rendered: list[str] | None = None


@command("bench", BenchConfig)
def main(config: BenchConfig) -> None:
    from pipeline.benchmark import present, suite  # These import PyTorch, which `--help` should not wait for.

    # Check the settings first, since some are not used until many minutes into the run.
    require_choice("form", config.form, tuple(suite.PLANS))
    for part in config.parts:
        require_choice("parts", part, tuple(suite.PARTS))
    if config.nbrdf and not config.material:
        raise PipelineError("nbrdf= names the published fit of a measured material. Name that file with material=.")
    for key, path in {"material": config.material, "nbrdf": config.nbrdf}.items():
        if path and not Path(path).expanduser().exists():
            raise PipelineError(f"{key}={path} does not exist.")
    for material in config.rendered or ():
        path = None if material == suite.FIBRES else material_setting(material).get("path")
        if path and not Path(path).expanduser().exists():
            raise PipelineError(f"rendered names {material}, which is neither a preset nor a file.")

    folder = Path(HydraConfig.get().runtime.output_dir)
    outputs = Outputs(folder, "bench")
    outputs.require_replaceable(("bench.json", "bench.png"), EARLIER_RESULTS)

    plan = suite.PLANS[config.form]
    plan = plan._replace(threads=thread_count(config.threads), material=config.material, nbrdf=config.nbrdf)
    if config.rendered is not None:
        plan = plan._replace(rendered=tuple(config.rendered))
    results = suite.run_suite(plan, config.parts, config.variant)

    outputs.write({"bench.json": as_json(results)})
    print(present.tables(results))
    outputs.write({"bench.png": present.plot(results)})
    print(f"\nWrote bench.json and bench.png to {folder}")


if __name__ == "__main__":
    main()
