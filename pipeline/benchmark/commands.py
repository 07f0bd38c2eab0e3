"""What a user waits for: whole commands, each in a process of its own."""

import functools
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mitsuba as mi

from pipeline.backends.pytorch import NeuralBSDF
from pipeline.benchmark.measures import log_error
from pipeline.benchmark.race import Row, cold_caches
from pipeline.config import load_preset, material_setting
from pipeline.errors import PipelineError
from pipeline.materials.dictionary import clean
from pipeline.materials.material import load_material
from pipeline.model.model_file import read_model
from pipeline.quality.pair import on_arrays
from pipeline.run_folder import RunFolder
from pipeline.runtime import using_variant
from pipeline.targets.writing import export
from pipeline.telemetry import console

GOAL, PATIENCE = 0.02, 120  # a log error, and the seconds that the hand-written loop gets to reach it
CALLS = 10**6
C_LOOP = """#include <stdio.h>
#include <time.h>
#include "neural.h"
int main(void) {
    float value[3], total = 0;
    clock_t start = clock();
    for (int i = 0; i < CALLS; ++i) {
        float x = 0.6f * i / CALLS, wi[3] = {x, 0, sqrtf(1 - x * x)}, wo[3] = {-0.3f, x, sqrtf(0.91f - x * x)};
        neural_eval(wi, wo, value);
        total += value[0] + value[1] + value[2];
    }
    printf("%g %g", (double)(clock() - start) / CLOCKS_PER_SEC, total);
}
"""


def _seconds(*arguments: object, until: str = "", **environment: str) -> tuple[float, str]:
    """Until the process ends, or prints that word; and its last line."""
    started, found, line = time.perf_counter(), 0.0, ""
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as errors:  # short runs warn that their fit is poor
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, env=os.environ | environment
        ) as process:
            for line in process.stdout or ():
                found = found or (time.perf_counter() if until and until in line else 0.0)
        if process.returncode:
            errors.seek(0)
            raise PipelineError(f"{shlex.join(command)} failed:\n{errors.read()}")
    return (found or time.perf_counter()) - started, line


def _row(what: str, value: float, unit: str = "s", note: str = "") -> Row:
    return {"what": what, "value": value, "unit": unit, "note": note}


class _Commands:
    def __init__(self, folder: str, variant: str) -> None:
        self.folder, self.variant = folder, variant

    def train(self, *settings: str, until: str = "", is_cold: bool = False) -> tuple[float, RunFolder]:
        run = tempfile.mkdtemp(dir=self.folder)
        caches = cold_caches(tempfile.mkdtemp(dir=self.folder)) if is_cold else {}
        command = ("-m", "pipeline.train", f"variant={self.variant}", *settings, f"hydra.run.dir={run}")
        return _seconds(*command, until=until, **caches)[0], RunFolder(run)

    def starts(self, repeats: int) -> list[Row]:
        self.train("bsdf=gold", "steps=1")
        timers = {
            "import torch, mitsuba": lambda: _seconds("-c", "import torch, mitsuba"),
            "to the first step, with cold caches": lambda: self.train(
                "bsdf=gold", "log_interval=1", "steps=250", until=" loss ", is_cold=True
            ),
            "all of steps=1, with warm caches": lambda: self.train("bsdf=gold", "steps=1"),
            "all of the default gold command": lambda: self.train("bsdf=gold"),
        }
        rounds = [[timer()[0] for timer in timers.values()] for _ in range(repeats)]
        medians = list(map(statistics.median, zip(*rounds, strict=True)))
        return [
            _row(what, x, note=f"{x / medians[0]:.2f}× the import") for what, x in zip(timers, medians, strict=True)
        ]

    def to_quality(self, material: str) -> list[Row]:
        """We double the steps until a whole command gets there, and count that one."""
        setting, name = f"bsdf.path={material}" if material != "gold" else "bsdf=gold", Path(material).stem
        for steps in (125 * 2**power for power in range(10)):
            seconds, run = self.train(setting, f"steps={steps}")
            with using_variant(self.variant):
                fit = functools.partial(on_arrays, NeuralBSDF(read_model(run.model)))
                if (error := log_error(load_material(material_setting(material)), fit)) <= GOAL:
                    break
        whole, line = _seconds("-m", "pipeline.benchmark.nbrdf_loop", material, GOAL, PATIENCE)
        reached, looking = map(float, line.split())
        outcome = "reached" if reached <= GOAL else "gave up at"
        return [
            _row(f"{name} to a log error of {GOAL}", seconds, note=f"{steps} steps reached {error:.2g}"),
            _row("the same by hand, with NBRDF's recipe", whole - looking, note=f"{outcome} {reached:.2g}"),
        ]

    def sampling(self, material: str) -> Row:
        summary = json.loads(self.train(f"bsdf.path={material}", "threads=1")[1].summary.read_bytes())
        note = f"{summary['sample_ms'] / summary['train_ms']:.2f}× the training"
        return _row(f"sampling {Path(material).stem}, on one thread", 1e3 * summary["sample_ms"], "µs/step", note)

    def c_header(self) -> list[Row]:
        with console.quietly():
            folder = export(self.train("bsdf=gold", "steps=100")[1], "c").parent
        (folder / "main.c").write_text(C_LOOP)
        subprocess.run(
            ["cc", "-std=c99", "-O2", "-march=native", f"-DCALLS={CALLS}", "main.c", "-lm"], cwd=folder, check=True
        )
        ours = float(subprocess.check_output(folder / "a.out").split()[0]) / CALLS
        with using_variant("scalar_rgb"):
            bsdf, context, si = (
                mi.load_dict(clean(load_preset("bsdf", "gold"))),
                mi.BSDFContext(),
                mi.SurfaceInteraction3f(),
            )
            times = []
            for wi_z in (0.8, -0.8):  # from behind it returns at once, which leaves the cost of Python's call
                si.wi, wo, started = mi.Vector3f(0.6, 0, wi_z), mi.Vector3f(-0.6, 0, 0.8), time.perf_counter()
                for _ in range(CALLS):
                    bsdf.eval(context, si, wo)
                times.append((time.perf_counter() - started) / CALLS)
        return [
            _row("the C header's eval of gold", 1e6 * ours, "µs", "-O2 -march=native"),
            _row(
                "Mitsuba's scalar eval of gold",
                1e6 * (times[0] - times[1]),
                "µs",
                f"without {1e6 * times[1]:.2f} µs of Python",
            ),
        ]


def whole_commands(repeats: int, variant: str, material: str | None) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        commands = _Commands(folder, variant)
        of_material = [commands.sampling(material)] if material else []
        return [*commands.starts(repeats), *commands.to_quality(material or "gold"), *of_material, *commands.c_header()]
