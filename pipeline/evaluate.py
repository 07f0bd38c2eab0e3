"""Score a run against its material, with figures: `python -m pipeline.evaluate run=DIR`."""

from dataclasses import dataclass

from pipeline.cli import command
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
    from pipeline.quality.evaluation import evaluate_run
    from pipeline.training.resources import thread_limit

    with thread_limit(config.threads):
        evaluate_run(folder, config.variant, config.material and material_setting(config.material))


if __name__ == "__main__":
    main()
