"""The speed tables: `python -m pipeline.bench`."""

from dataclasses import dataclass
from pathlib import Path

from hydra.core.hydra_config import HydraConfig

from pipeline.cli import command
from pipeline.config import require_choice, thread_count
from pipeline.files import write_atomically, write_json


@dataclass
class BenchConfig:
    form: str
    parts: list[str]
    variant: str
    threads: int | str = "auto"
    material: str | None = None


@command("bench", BenchConfig)
def main(config: BenchConfig) -> None:
    from pipeline.benchmark import present, suite

    require_choice("form", config.form, tuple(suite.PLANS))
    for part in config.parts:
        require_choice("parts", part, tuple(suite.PARTS))
    folder = Path(HydraConfig.get().runtime.output_dir)
    results = suite.run_suite(config.form, config.parts, config.variant, thread_count(config.threads), config.material)
    write_json(folder / "bench.json", results)
    print(present.tables(results))
    write_atomically(folder / "bench.png", present.plot(results))
    print(f"\nWrote bench.json and bench.png to {folder}")


if __name__ == "__main__":
    main()
