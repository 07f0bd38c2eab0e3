"""What a user waits for: whole commands, each timed by the wall clock in a process of its own.

In the race, NBRDF's recipe has ten minutes on one thread, where it is fastest, and its checks are not timed.
"""

import functools
import json
import logging
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mitsuba as mi

from pipeline.benchmark.measures import Values, log_error, values_of
from pipeline.benchmark.race import cold_caches
from pipeline.benchmark.results import CommandRow
from pipeline.config import load_preset, material_setting
from pipeline.errors import PipelineError
from pipeline.exports.writing import export
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.materials.single import load_material
from pipeline.model.model_file import read_model
from pipeline.quality.pair import on_arrays
from pipeline.readers.descriptions.dictionary import clean
from pipeline.run_folder import RunFolder
from pipeline.runtime import using_variant
from pipeline.system import as_typed, is_windows
from pipeline.telemetry import console

log = logging.getLogger(__name__)

# The race's log error when no published fit is given. NBRDF's published fits of the eight materials in
# docs/results.md all meet it. A goal that they missed would have the loop with their recipe lose by giving up.
GOAL = 0.028
PATIENCE = 600  # The seconds that the hand-written loop gets. It should be enough even on a slow machine.
CALLS = 10**6  # The calls over which one evaluation of a BSDF is timed.

# It prints the sum of the values too, so that the compiler cannot remove the calls.
C_LOOP = """#include <stdio.h>
#include <time.h>
#include "neural.h"
int main(void) {
    float value[3];
    float total = 0;
    clock_t start = clock();
    for (int i = 0; i < CALLS; ++i) {
        float x = 0.6f * i / CALLS;
        float wi[3] = {x, 0, sqrtf(1 - x * x)};
        float wo[3] = {-0.3f, x, sqrtf(0.91f - x * x)};
        neural_eval(wi, wo, value);
        total += value[0] + value[1] + value[2];
    }
    printf("%g %g", (double)(clock() - start) / CLOCKS_PER_SEC, total);
}
"""


class _TimedProcess(NamedTuple):
    seconds: float
    last_line: str


class _TimedFit(NamedTuple):
    seconds: float
    run: RunFolder


def _time_python(*arguments: object, until: str = "", environment: dict[str, str] | None = None) -> _TimedProcess:
    """Run Python, and time it until it ends or, if `until` is given, until it first prints that text."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"} | (environment or {})
    text: dict[str, Any] = {"encoding": "utf-8", "errors": "replace"}
    started = time.perf_counter()
    stopped = None
    line = ""
    with tempfile.TemporaryFile("w+", **text) as errors:  # Short runs warn that their fit is poor, which is no news.
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=environment, **text) as process:
            for line in process.stdout or ():
                if stopped is None and until and until in line:
                    stopped = time.perf_counter()
        if process.returncode:
            errors.seek(0)
            raise PipelineError(f"{as_typed(*command)} failed:\n{errors.read()}")
    if stopped is None:
        stopped = time.perf_counter()
    return _TimedProcess(stopped - started, line)


def _c_compiler() -> str | None:
    names = [os.environ["CC"]] if "CC" in os.environ else ["cc", "gcc", "clang", "cl"]
    return next(filter(None, map(shutil.which, names)), None)


def _log_error_on(material: str, fit: Values) -> float:
    return log_error(load_material(material_setting(material)), fit)


def race_goal(variant: str, material: str, nbrdf: str | None) -> float:
    """Return the log error to race to: that of `nbrdf`, the material's published fit, or else `GOAL`."""
    if nbrdf is None:
        return GOAL
    with using_variant(variant):
        return _log_error_on(material, values_of(load_material(Path(nbrdf))))


def _seconds_per_scalar_eval(bsdf: "mi.BSDF", cos_theta_i: float) -> float:
    context = mi.BSDFContext()
    si = mi.SurfaceInteraction3f()
    si.wi = mi.Vector3f(0.6, 0, cos_theta_i)
    wo = mi.Vector3f(-0.6, 0, 0.8)
    started = time.perf_counter()
    for _ in range(CALLS):
        bsdf.eval(context, si, wo)
    return (time.perf_counter() - started) / CALLS


class _Commands:
    """The measurements of whole commands. Their runs are written under `folder`."""

    def __init__(self, folder: str, variant: str) -> None:
        self.folder = folder
        self.variant = variant

    def train(self, *settings: str, until: str = "", is_cold: bool = False) -> _TimedFit:
        run = tempfile.mkdtemp(dir=self.folder)
        environment = cold_caches(tempfile.mkdtemp(dir=self.folder)) if is_cold else None
        arguments = ["-m", "pipeline.train", f"variant={self.variant}", *settings, f"hydra.run.dir={run}"]
        timed = _time_python(*arguments, until=until, environment=environment)
        return _TimedFit(timed.seconds, RunFolder(run))

    def starts(self, repeats: int) -> list[CommandRow]:
        """Time start-up and the default fit, beside the imports that any such program pays for."""
        imports = "import torch, mitsuba"
        timers: dict[str, Callable[[], _TimedProcess | _TimedFit]] = {
            imports: lambda: _time_python("-c", imports),
            "to the first step, with cold caches": lambda: self.train(
                "bsdf=gold", "log_interval=1", "steps=250", until=" loss ", is_cold=True
            ),
            "all of steps=1, with warm caches": lambda: self.train("bsdf=gold", "steps=1"),
            "all of the default gold command": lambda: self.train("bsdf=gold"),
        }
        self.train("bsdf=gold", "steps=1")  # This warms the caches.

        times: dict[str, list[float]] = {what: [] for what in timers}
        for _ in range(repeats):
            for what, timer in timers.items():
                times[what].append(timer().seconds)
        medians = {what: statistics.median(seconds) for what, seconds in times.items()}
        return [
            CommandRow(what=what, value=seconds, unit="s", note=f"{seconds / medians[imports]:.2f}× the import")
            for what, seconds in medians.items()
        ]

    def to_quality(self, material: str, goal: float) -> list[CommandRow]:
        """Race our trainer against a hand-written loop with NBRDF's recipe, to a log error of `goal`."""
        return [self._ours_to_quality(material, goal), self._by_hand_to_quality(material, goal)]

    def _ours_to_quality(self, material: str, goal: float) -> CommandRow:
        """Double the steps until a whole command reaches the goal, and count only that command.

        A run cannot simply stop at the goal, because its learning rate follows from its number of steps.
        """
        setting = "bsdf=gold" if material == "gold" else f"bsdf.path={material}"
        for doublings in range(10):
            steps = 125 * 2**doublings
            timed = self.train(setting, f"steps={steps}")
            with using_variant(self.variant):
                net = NeuralBSDF(read_model(timed.run.model))
                error = _log_error_on(material, functools.partial(on_arrays, net))
            if error <= goal:
                break
        what = f"{Path(material).stem} to a log error of {goal:.3g}"
        outcome = "reached" if error <= goal else "gave up at"
        return CommandRow(what=what, value=timed.seconds, unit="s", note=f"{steps} steps {outcome} {error:.3g}")

    def _by_hand_to_quality(self, material: str, goal: float) -> CommandRow:
        timed = _time_python("-m", "pipeline.benchmark.nbrdf_loop", material, goal, PATIENCE)
        error, scoring_seconds = map(float, timed.last_line.split())
        outcome = "reached" if error <= goal else "gave up at"
        return CommandRow(
            what="the same by hand, with NBRDF's recipe",
            value=timed.seconds - scoring_seconds,
            unit="s",
            note=f"{outcome} {error:.3g}",
        )

    def sampling(self, material: str) -> CommandRow:
        """Measure what a step of the default fit spends on sampling the material."""
        run = self.train(f"bsdf.path={material}", "threads=1").run
        summary = json.loads(run.summary.read_bytes())
        return CommandRow(
            what=f"sampling {Path(material).stem}, on one thread",
            value=1e3 * summary["sample_ms"],
            unit="µs/step",
            note=f"{summary['sample_ms'] / summary['train_ms']:.2f}× the training",
        )

    def c_header(self) -> list[CommandRow]:
        """Time one evaluation of `gold`: by the network exported to C, and by Mitsuba's analytic model."""
        compiler = _c_compiler()
        if compiler is None:
            log.warning("The C header is not timed, since there is no C compiler. Name one in the variable CC.")
            return [self._analytic_eval()]
        return [self._exported_eval(compiler), self._analytic_eval()]

    def _exported_eval(self, compiler: str) -> CommandRow:
        run = self.train("bsdf=gold", "steps=100").run
        with console.quietly():
            folder = export(run, "c").parent
        (folder / "main.c").write_text(C_LOOP, "utf-8")
        program = folder / "loop.exe"  # Windows needs the suffix, and the others do not mind it.
        if Path(compiler).stem.lower() == "cl":
            flags = ["/O2", "/arch:AVX2"]
            linking = [f"/Fe{program.name}"]
        else:
            flags = ["-O2", "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native"]
            linking = ["-std=c99", "-o", program.name, *([] if is_windows() else ["-lm"])]
        command = [compiler, *flags, f"-DCALLS={CALLS}", "main.c", *linking]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        seconds = float(subprocess.check_output([program]).split()[0])
        return CommandRow(
            what="the C header's eval of gold", value=1e6 * seconds / CALLS, unit="µs", note=" ".join(flags)
        )

    def _analytic_eval(self) -> CommandRow:
        with using_variant("scalar_rgb"):
            bsdf = mi.load_dict(clean(load_preset("bsdf", "gold")))
            whole_call = _seconds_per_scalar_eval(bsdf, cos_theta_i=0.8)
            # From behind, the BSDF returns at once, which leaves only the cost of calling it from Python.
            overhead = _seconds_per_scalar_eval(bsdf, cos_theta_i=-0.8)
        return CommandRow(
            what="Mitsuba's scalar eval of gold",
            value=1e6 * (whole_call - overhead),
            unit="µs",
            note=f"without {1e6 * overhead:.2f} µs of Python",
        )


def whole_commands(repeats: int, variant: str, material: str | None, nbrdf: str | None = None) -> list[CommandRow]:
    """Time start-up, the race with NBRDF's recipe, sampling and the C header.

    `material` is a measured file, and `nbrdf` is its published fit. With no material, the race is run on `gold`.
    """
    raced_material = material or "gold"
    goal = race_goal(variant, raced_material, nbrdf)
    with tempfile.TemporaryDirectory() as folder:
        commands = _Commands(folder, variant)
        rows = commands.starts(repeats)
        rows += commands.to_quality(raced_material, goal)
        if material:
            rows.append(commands.sampling(material))
        rows += commands.c_header()
    return rows
