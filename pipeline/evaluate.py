"""Score a run against its material, with figures: `python -m pipeline.evaluate run=DIR`."""

from dataclasses import dataclass

from pipeline.command import command
from pipeline.config import material_setting
from pipeline.run_folder import RunFolder


@dataclass
class EvaluateConfig:
    run: str | None
    variant: str
    material: str | None = None
    threads: int | str = "auto"


@command("evaluate", EvaluateConfig)
def main(config: EvaluateConfig) -> None:
    folder = RunFolder.finished(config.run)

    # These are imported late, so that --help and a wrong path do not wait for PyTorch.
    from pipeline.finished_runs.evaluation import evaluate_run
    from pipeline.training.resources import thread_limit

    material = material_setting(config.material) if config.material else None
    with thread_limit(config.threads):
        evaluate_run(folder, config.variant, material)


if __name__ == "__main__":
    main()
