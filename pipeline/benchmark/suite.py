"""The benchmark's parts: the ladder, the scaling of our engines, the losses, and whole commands."""

import dataclasses
import itertools
import logging
import math
import platform
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pipeline.benchmark.case import WORKLOADS, Case
from pipeline.benchmark.commands import whole_commands
from pipeline.benchmark.race import Row, process, race
from pipeline.config import CHOICES
from pipeline.engines.choice import auto_threads
from pipeline.engines.cpu.intrinsics import LANES
from pipeline.runtime import available_cores, choose_variant
from pipeline.training.resources import device_of
from pipeline.training.trainer import versions

log = logging.getLogger(__name__)

Shape = tuple[int, int]  # batch size and width


class Plan(NamedTuple):
    ladder: tuple[str, ...]
    cold: bool
    shapes: tuple[Shape, ...]
    losses: tuple[str, ...]
    loss_columns: tuple[int, ...]
    rounds: int
    seconds: float  # of one turn
    threads: int | None = None  # the most that are tried; by default the cores
    repeats: int = 0  # of each whole command
    material: str | None = None  # a file to time beside `gold`


_COMPILED = tuple(f"compiled {mode}" for mode in CHOICES["compile_mode"])
_LADDER = ("baked seed", "hand-written", "compiled model", "eager", *_COMPILED, "JAX", "drjit.nn", "fused")
_SHAPES = (*((2**power, 32) for power in range(8, 19, 2)), (1024, 16), (1024, 64), (1024, 128), (2**14, 128))
PLANS = {
    "full": Plan(_LADDER, True, _SHAPES, CHOICES["loss"], (100, 10_000), 11, 0.2, repeats=5),
    # Leaves out what takes minutes to compile and adds little on a GPU, where every mode replays a graph.
    "ladder": Plan(
        ("hand-written", "eager", _COMPILED[0], "JAX", "drjit.nn", "fused"), False, ((2**18, 32),), (), (), 5, 0.2
    ),
    "quick": Plan(("hand-written", "eager", "fused"), False, ((256, 16),), ("mse",), (100,), 3, 0.02),
}


def _limits(variant: str) -> tuple[str, ...]:
    """The last is the one that `peak_share` is of."""
    return ("SGEMM", "peak") if device_of(variant) == "cpu" else ("SGEMM",)


def _with_peak_share(rows: list[Row]) -> list[Row]:
    """Each row's arithmetic, as a share of the machine's limit with the same threads and precision."""
    limits = _limits(rows[0]["variant"])
    for row in rows:
        row["gflops"] = row["flops"] / row["step_us"] / 1e3 if "step_us" in row else None
    rates = {(row["way"], row["threads"], row["precision"]): row["gflops"] for row in rows if row["way"] in limits}
    for row, (name, way) in itertools.product(rows, (("sgemm", limits[0]), ("peak", limits[-1]))):
        row[f"{name}_gflops"] = rate = rates[way, row["threads"], row["precision"]]
        row[f"{name}_share"] = row["gflops"] and row["gflops"] / rate
    return [row for row in rows if row["way"] not in limits]


def ladder(plan: Plan, variant: str) -> list[Row]:
    """The slice on one thread, each way in a process of its own."""
    cores = 1 if device_of(variant) == "cpu" else None
    with ExitStack() as stack:
        entrants = {
            Case(way, variant): stack.enter_context(process(plan.cold, cores))
            for way in (*plan.ladder, *_limits(variant))
        }
        rows = _with_peak_share(race(entrants, 2 * plan.rounds - 1, plan.seconds))
    by_hand, eager = (next(row for row in rows if row["way"] == way) for way in ("hand-written", "eager"))
    for row in rows:
        if "step_us" in row:
            row["speedup"] = by_hand["step_us"] / row["step_us"]
            gain_s, cost_s = (eager["step_us"] - row["step_us"]) / 1e6, row["first_step_s"] - eager["first_step_s"]
            row["break_even_steps"] = max(0, math.ceil(cost_s / gain_s)) if gain_s > 0 else None
    return rows


def scaling(plan: Plan, variant: str) -> list[Row]:
    cores = plan.threads or available_cores()
    if device_of(variant) == "cpu":
        forms = [Case("fused", variant, threads) for threads in sorted({1, cores})]
    else:
        forms = [Case("fused", variant, precision=precision) for precision in CHOICES["precision"]]
    peaks = [dataclasses.replace(form, way=way) for form in forms for way in _limits(variant)]
    forms += [dataclasses.replace(form, way="eager") for form in forms]

    rows = []
    with process() as pool:
        for workload in WORKLOADS:
            log.info(f"  {workload}")
            cases = [
                dataclasses.replace(form, workload=workload, batch_size=batch_size, width=width)
                for batch_size, width in plan.shapes
                for form in forms
            ]
            raced = _with_peak_share(race(dict.fromkeys(cases + peaks, pool), plan.rounds, plan.seconds / 2))
            for case, row in zip(cases, raced, strict=True):
                row["auto_threads"] = auto_threads(dataclasses.replace(case.config(), engine=case.way), cores)
                row["samples_per_s"] = case.batch_size / row["step_us"] * 1e6 if "step_us" in row else None
            rows += raced
    return rows


def losses(plan: Plan, variant: str) -> list[Row]:
    rows = []
    with process() as pool:
        for name in plan.losses:
            for columns in plan.loss_columns:
                cases = (
                    Case(f"loss {name} {form}", variant, batch_size=columns, width=128) for form in ("unfused", "fused")
                )
                rows += race(dict.fromkeys(cases, pool), plan.rounds, plan.seconds / 4)
    return rows


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return names[0].partition(":")[2].strip() if names else platform.processor() or platform.machine()


def commands(plan: Plan, variant: str) -> list[Row]:
    return whole_commands(plan.repeats, variant, plan.material)


PARTS = {"ladder": ladder, "scaling": scaling, "losses": losses, "commands": commands}


def run_suite(
    form: str, parts: list[str], requested_variant: str, threads: int | None = None, material: str | None = None
) -> dict[str, Any]:
    variant = choose_variant(requested_variant, torch.cuda.is_available())
    gpu = torch.cuda.get_device_name(0) if device_of(variant) == "cuda" else None
    machine = {
        "processor": _processor(),
        "cores": available_cores(),
        "vector_width": f"{LANES} floats",
        "gpu": gpu,
        "variant": variant,
    }
    results: dict[str, Any] = {"machine": machine, "versions": versions(), "cold_caches": PLANS[form].cold}
    plan = PLANS[form]._replace(threads=threads, material=material)
    is_planned = {"ladder": plan.ladder, "scaling": plan.shapes, "losses": plan.losses, "commands": plan.repeats}
    for part in parts:
        if is_planned[part]:
            log.info(f"Measuring the {part}.")
        results[part] = PARTS[part](plan, variant) if is_planned[part] else []
    return results
