"""Compare a sweep's runs in tables and plots: `python -m pipeline.report runs=DIR`."""

from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from pipeline.command import command
from pipeline.config import thread_count
from pipeline.errors import PipelineError
from pipeline.files import absolute


@dataclass
class ReportConfig:
    runs: str | None
    out: str | None
    threads: int | str = "auto"


@command("report", ReportConfig)
def main(config: ReportConfig) -> None:
    if not config.runs:
        raise PipelineError("runs is not set. Name a sweep's folder: runs=outputs/...")
    from pipeline.reports.sweep import write_report

    with threadpool_limits(thread_count(config.threads)):
        write_report(absolute(config.runs), absolute(config.out or config.runs))


if __name__ == "__main__":
    main()
