"""The benchmark's parts: the ladder of methods, the scaling of our engines, the losses, whole commands, and renders.

The ladder's job is the slice: two hidden layers of 32 read wo, and learn a diffuse material for one wi, in 1,000 steps
of Adam on `relative_l2`. Its baseline has fused Adam, and draws the samples of 100 steps at once. JAX counts with the
fastest of its four forms. The table also gives each method's first step, and the steps after which it overtakes
`eager`.
"""

import dataclasses
import logging
import math
import platform
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, cast

import torch

from pipeline.benchmark.case import WORKLOADS, Case
from pipeline.benchmark.commands import whole_commands
from pipeline.benchmark.race import process, race
from pipeline.benchmark.renders import FIBRES, render_costs
from pipeline.benchmark.results import BASELINE, CommandRow, RenderRow, Results, TimedCase
from pipeline.config import CHOICES
from pipeline.runtime import available_cores, choose_variant, device_of
from pipeline.training.trainer import versions
from pipeline.training_engines.choice import auto_threads
from pipeline.training_engines.cpu.host import LANES

log = logging.getLogger(__name__)

Shape = tuple[int, int]  # A batch size, and a network's width.


class Programme(NamedTuple):
    """What one form of the benchmark measures, and for how long. A part with nothing to measure is skipped."""

    ladder: tuple[str, ...]  # The methods in the ladder.
    cold: bool  # Whether each of them starts with empty caches.
    shapes: tuple[Shape, ...]  # The rows of the scaling table.
    losses: tuple[str, ...]
    loss_columns: tuple[int, ...]  # Each loss is timed on 128 rows of this many elements.
    rounds: int
    seconds: float  # The length of one turn in the ladder.
    threads: int | None = None  # The most threads that are tried. By default there is one for each core.
    repeats: int = 0  # How often each whole command is timed.
    material: str | None = None  # A file to time beside `gold`.
    nbrdf: str | None = None  # NBRDF's published fit of that file.
    isolated: bool = True  # Whether each method of the ladder has a process of its own.
    rendered: tuple[str, ...] = ()  # The materials in the table of render costs.


_COMPILED_ENGINES = tuple(f"compiled {mode}" for mode in CHOICES["compile_mode"])
_OTHER_LIBRARIES = ("JAX", "drjit.nn", "drjit.nn, tuned")
_BATCH_SWEEP = tuple((2**power, 32) for power in range(8, 19, 2))
_WIDTH_SWEEP = ((1024, 16), (1024, 64), (1024, 128), (2**14, 128))
PLANS = {
    "full": Programme(
        ladder=(
            "baked seed",
            "hand-written",
            "compiled model",
            BASELINE,
            "eager",
            *_COMPILED_ENGINES,
            *_OTHER_LIBRARIES,
            "fused",
        ),
        cold=True,
        shapes=_BATCH_SWEEP + _WIDTH_SWEEP,
        losses=CHOICES["loss"],
        loss_columns=(100, 10_000),
        rounds=11,
        seconds=0.2,
        repeats=5,
        rendered=("gold", "plastic", "principled", "brushed", "glass", FIBRES),
    ),
    # This leaves out what takes minutes to compile and adds little on a GPU, where every mode replays a graph.
    "ladder": Programme(
        ladder=("hand-written", BASELINE, "eager", "compiled default", *_OTHER_LIBRARIES, "fused"),
        cold=False,
        shapes=((2**18, 32),),
        losses=(),
        loss_columns=(),
        rounds=5,
        seconds=0.2,
    ),
    "quick": Programme(
        ladder=("hand-written", BASELINE, "eager", "fused"),
        cold=False,
        shapes=((256, 16),),
        losses=("mse",),
        loss_columns=(100,),
        rounds=3,
        seconds=0.02,
        isolated=False,  # Starting the processes would take most of a smoke test's time.
    ),
}


def _peak_method(variant: str) -> str:
    """Name the method whose speed counts as the machine's peak."""
    return "peak" if device_of(variant) == "cpu" else "SGEMM"


def _limit_methods(variant: str) -> list[str]:
    """Name the methods that measure the machine, and train nothing."""
    return sorted({"SGEMM", _peak_method(variant)})


def _ratio(numerator: float | None, denominator: float | None) -> float | None:
    if numerator is None or denominator is None:
        return None
    return numerator / denominator


def compare_with_limits(rows: list[TimedCase]) -> list[TimedCase]:
    """Give each row its arithmetic as a fraction of the machine's limits, and leave out the limits' own rows."""
    for row in rows:
        row["gflops"] = row["flops"] / row["step_us"] / 1e3 if "step_us" in row else None

    # A row is compared with the limit that was measured with the same threads and precision.
    variant = rows[0]["variant"]
    limits = _limit_methods(variant)
    gflops_of = {(row["way"], row["threads"], row["precision"]): row["gflops"] for row in rows if row["way"] in limits}
    training_rows = [row for row in rows if row["way"] not in limits]
    for row in training_rows:
        row["sgemm_gflops"] = gflops_of["SGEMM", row["threads"], row["precision"]]
        row["sgemm_share"] = _ratio(row["gflops"], row["sgemm_gflops"])
        row["peak_gflops"] = gflops_of[_peak_method(variant), row["threads"], row["precision"]]
        row["peak_share"] = _ratio(row["gflops"], row["peak_gflops"])
    return training_rows


def _break_even_steps(row: TimedCase, eager: TimedCase) -> int | None:
    """Return the steps after which a method has made up for starting later than `eager`, or None if it never does."""
    saved_per_step_s = (eager["step_us"] - row["step_us"]) / 1e6
    if saved_per_step_s <= 0:
        return None
    delay_s = row["first_step_s"] - eager["first_step_s"]
    return max(0, math.ceil(delay_s / saved_per_step_s))


def compare_methods(rows: list[TimedCase]) -> None:
    """Give each of the ladder's rows its speed-up over the tuned loop, and the step at which it overtakes `eager`."""
    timed = {row["way"]: row for row in rows if "step_us" in row}
    for row in timed.values():
        if BASELINE in timed:
            row["speedup"] = timed[BASELINE]["step_us"] / row["step_us"]
        if "eager" in timed:
            row["break_even_steps"] = _break_even_steps(row, timed["eager"])


def ladder(plan: Programme, variant: str) -> list[TimedCase]:
    """Time each method on the slice workload, with one thread."""
    cores = 1 if device_of(variant) == "cpu" else None
    methods = dict.fromkeys([*plan.ladder, BASELINE, *_limit_methods(variant)])
    with ExitStack() as stack:
        cases = [Case(method, variant) for method in methods]
        if plan.isolated:
            entrants = {case: stack.enter_context(process(plan.cold, cores)) for case in cases}
        else:
            entrants = dict.fromkeys(cases, stack.enter_context(process(plan.cold, cores)))
        # These are the most quoted times, so they get about twice the rounds of the other parts.
        rows = race(entrants, 2 * plan.rounds - 1, plan.seconds)
    rows = compare_with_limits(rows)
    compare_methods(rows)
    return rows


def scaling(plan: Programme, variant: str) -> list[TimedCase]:
    """Time the fused and the eager engine on each workload, over the plan's batch sizes and widths."""
    cores = plan.threads or available_cores()

    # The table's columns differ in their threads on a CPU, and in their precision on a GPU.
    if device_of(variant) == "cpu":
        fused = [Case("fused", variant, threads) for threads in sorted({1, cores})]
    else:
        fused = [Case("fused", variant, precision=precision) for precision in CHOICES["precision"]]
    eager = [dataclasses.replace(case, way="eager") for case in fused]
    limits = [dataclasses.replace(case, way=method) for case in fused for method in _limit_methods(variant)]

    rows = []
    with process() as pool:
        for workload in WORKLOADS:
            log.info(f"  {workload}")
            cases = [
                dataclasses.replace(column, workload=workload, batch_size=batch_size, width=width)
                for batch_size, width in plan.shapes
                for column in fused + eager
            ]
            timed = race(dict.fromkeys(cases + limits, pool), plan.rounds, plan.seconds / 2)
            for case, row in zip(cases, compare_with_limits(timed), strict=True):
                row["auto_threads"] = auto_threads(dataclasses.replace(case.config(), engine=case.way), cores)
                row["samples_per_s"] = _ratio(1e6 * case.batch_size, row.get("step_us"))
                rows.append(row)
    return rows


def losses(plan: Programme, variant: str) -> list[TimedCase]:
    """Time each loss alone. The rows come in pairs: first with autograd, and then under `torch.compile`."""
    rows = []
    with process() as pool:
        for name in plan.losses:
            for columns in plan.loss_columns:
                unfused = Case(f"loss {name} unfused", variant, batch_size=columns, width=128)
                fused = dataclasses.replace(unfused, way=f"loss {name} fused")
                rows += race({unfused: pool, fused: pool}, plan.rounds, plan.seconds / 4)
    return rows


def commands(plan: Programme, variant: str) -> list[CommandRow]:
    """Time whole commands by the wall clock."""
    return whole_commands(plan.repeats, variant, plan.material, plan.nbrdf)


def renders(plan: Programme, variant: str) -> list[RenderRow]:
    """Time renders of some fits, beside those of their sources."""
    return render_costs(plan.rendered, variant, rounds=plan.rounds // 2 + 1)


PARTS: dict[str, Callable[[Programme, str], Sequence[TimedCase | CommandRow | RenderRow]]] = {
    "ladder": ladder,
    "scaling": scaling,
    "losses": losses,
    "commands": commands,
    "renders": renders,
}


def _processor_name() -> str:
    cpu_info = Path("/proc/cpuinfo")
    if cpu_info.exists():
        for line in cpu_info.read_text("utf-8").splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _machine(variant: str) -> dict[str, str | int | None]:
    return {
        "processor": _processor_name(),
        "cores": available_cores(),
        "vector_width": f"{LANES} floats",
        "gpu": torch.cuda.get_device_name(0) if device_of(variant) == "cuda" else None,
        "variant": variant,
    }


def run_suite(plan: Programme, parts: list[str], requested_variant: str) -> Results:
    """Run the named parts of one form of the benchmark."""
    variant = choose_variant(requested_variant, torch.cuda.is_available())
    is_planned = {
        "ladder": plan.ladder,
        "scaling": plan.shapes,
        "losses": plan.losses,
        "commands": plan.repeats,
        "renders": plan.rendered,
    }

    results: dict[str, object] = {"machine": _machine(variant), "versions": versions(), "cold_caches": plan.cold}
    for part in parts:
        results[part] = []
        if is_planned[part]:
            log.info(f"Measuring the {part}.")
            results[part] = PARTS[part](plan, variant)
    return cast(Results, results)
