"""Score a run against its material, with figures: `python -m pipeline.evaluate run=DIR`."""

from dataclasses import dataclass

from pipeline.cli import command
from pipeline.run_folder import RunFolder


@dataclass
class EvaluateConfig:
    run: str | None
    variant: str


@command("evaluate", EvaluateConfig)
def main(config: EvaluateConfig) -> None:
    folder = RunFolder.finished(config.run)
    from pipeline.quality.evaluation import evaluate_run

    evaluate_run(folder, config.variant)


if __name__ == "__main__":
    main()
