"""Fit one material: `python -m pipeline.train bsdf=gold`."""

import contextlib
from pathlib import Path

from hydra.core.hydra_config import HydraConfig

from pipeline.cli import command, explicit_keys
from pipeline.config import TrainConfig


@command("train", TrainConfig)
def main(config: TrainConfig) -> float:
    """Returns the objective of a sweep: the held-out SMAPE, which compares across losses."""
    from pipeline.training.job import run_job  # here, so that --help and typos do not wait for PyTorch

    directory = Path(HydraConfig.get().runtime.output_dir)
    if config.resume not in (None, "auto"):
        with contextlib.suppress(OSError):
            directory.rmdir()  # Hydra has made it, and the run continues in its own
    _, summary = run_job(config, directory, explicit_keys())
    return summary["quality"]["smape"]


if __name__ == "__main__":
    main()
