"""Fit one material: `python -m pipeline.train bsdf=gold`."""

import contextlib
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from pipeline import launchers, stages
from pipeline.command import command, importing_pytorch, settings_of, typed_keys
from pipeline.config import TrainConfig
from pipeline.reports.names import write_names
from pipeline.run_folder import RunFolder


def _record_names(folder: RunFolder) -> None:
    """Note this job's config groups for the sweep's report. An earlier run in the folder keeps its own."""
    if not folder.holds_a_run():
        choices = HydraConfig.get().runtime.choices
        groups = {group: str(option) for group, option in choices.items() if option and not group.startswith("hydra/")}
        write_names(folder, groups, typed_keys())


@command("train", TrainConfig)
def main(config: TrainConfig) -> float:
    """Run one job, and return the objective of a sweep: the held-out SMAPE, which compares across losses."""
    hydra = HydraConfig.get()
    directory = Path(hydra.runtime.output_dir)
    is_sweep = hydra.mode == RunMode.MULTIRUN

    # Adapt to the launcher: parallel jobs take a GPU each, and a requeued job continues where it was.
    if is_sweep and "n_jobs" in hydra.launcher:
        launchers.claim_gpu(directory.parent)
    if is_sweep and launchers.may_requeue(hydra.launcher):
        config.resume = config.resume or "auto"

    resumes_elsewhere = config.resume not in (None, "auto") and directory != Path(config.resume).absolute()
    if resumes_elsewhere:
        with contextlib.suppress(OSError):
            directory.rmdir()  # Hydra has made it, and the run continues in its own
    elif is_sweep:
        _record_names(RunFolder(directory))

    # Imported late: a GPU must be claimed first, and --help should not wait for PyTorch.
    with importing_pytorch():
        from pipeline.runtime import available_cores
        from pipeline.training.job import run_job

    cores = available_cores()
    if is_sweep:
        cores = max(cores // launchers.parallel_jobs(hydra.launcher, cores), 1)
    with stages.timing(owns_process=True):
        _, summary = run_job(settings_of(config), directory, cores=cores, in_sweep=is_sweep)
    return summary["quality"]["smape"]


if __name__ == "__main__":
    main()
