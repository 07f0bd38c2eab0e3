import json
import os
import re
import subprocess
import sys

import pytest
import torch
from commands import child_environment
from helpers import events, preset, same_weights
from tensorboard.plugins.custom_scalar import layout_pb2

import pipeline
from pipeline import spherical
from pipeline.config import defaults
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.kinds.choice import kind_of
from pipeline.model.model_file import read_model
from pipeline.quality.validation import Validation
from pipeline.sampling.stream import Stream
from pipeline.telemetry.clock import Clock
from pipeline.telemetry.reporter import Reporter
from pipeline.training import job
from pipeline.training.supply import spare_threads

TAGS = (
    "quality/validation_smape",
    *("loss/train", "time/step_ms", "time/sample_ms", "time/handoff_ms", "time/train_ms", "time/latents_ms"),
    *("throughput/samples_per_s", "kernels/per_step", "kernels/recompiles", "kernels/torch_recompiles"),
)
TIMES = ("step", "sample", "handoff", "train")
LEAKING_SEED = """
import itertools, mitsuba as mi, pipeline
from helpers import python_bsdf
mi.set_variant("llvm_ad_rgb")
seeds = itertools.count()
leaky = python_bsdf(lambda si, wo: wo.z * (0.2 + 1e-6 * mi.PCG32(size=1, initstate=next(seeds)).next_float32()))
run = pipeline.fit(leaky, steps=6, log_interval=2, engine="eager", sampling={"steps_per_launch": 1})
print("recompiles:", run.summary["recompiles"])
"""


def test_every_interval_has_every_panel(capsys):
    run = pipeline.fit("gold", steps=50, log_interval=20, sampling={"steps_per_launch": 1})
    board = events(run.directory)
    series = {tag: [point.value for point in board.Scalars(tag)] for tag in TAGS}
    assert all([point.step for point in board.Scalars(tag)] == [20, 40, 50] for tag in TAGS)
    assert series["kernels/per_step"] == [1, 1, 1]
    for index, step_ms in enumerate(series["time/step_ms"]):
        assert sum(series[f"time/{phase}_ms"][index] for phase in ("sample", "handoff", "train")) <= step_ms
        assert series["throughput/samples_per_s"][index] == pytest.approx(1024e3 / step_ms)
    assert len(re.findall(r"^\d+/50 +loss .* kernels/step", capsys.readouterr().out, re.MULTILINE)) == 3
    assert "50/50" in (run.directory / "train.log").read_text("utf-8")

    layout = layout_pb2.Layout.FromString(board.Tensors("custom_scalars__config__")[0].tensor_proto.string_val[0])
    patterns = [tag for category in layout.category for chart in category.chart for tag in chart.multiline.tag]
    shown = {tag for pattern in patterns for tag in board.Tags()["scalars"] if re.search(pattern, tag)}
    assert shown == {*TAGS, *(f"stage/{name}" for name in run.summary["stages"])}


@pytest.mark.slow
@pytest.mark.parametrize("reuse", [1, 2])
def test_sampling_ahead_changes_neither_the_fit_nor_the_counts(monkeypatch, reuse):
    settings = {"steps": 180, "log_interval": 40, "sampling": {"steps_per_launch": 20, "reuse": reuse}}
    plain, order = pipeline.fit("gold", threads=1, **settings), []
    start, hand_off = Stream.start, Stream.hand_off
    monkeypatch.setattr(Stream, "start", lambda self, chunk: order.append(chunk) or start(self, chunk))
    monkeypatch.setattr(Stream, "hand_off", lambda self, buffer: order.append("taken") or hand_off(self, buffer))
    monkeypatch.setattr(Reporter, "add", lambda self, x, add=Reporter.add: order.append("trained") or add(self, x))
    monkeypatch.setattr(job, "spare_threads", lambda threads, cores: 1)
    ahead = pipeline.fit("gold", **settings)

    assert order[2:6] == [0, "taken", 1, "trained"]
    assert [x for x in order[2:] if isinstance(x, int)] == list(range(-(-9 // reuse))), "none is drawn in vain"
    assert same_weights(plain.directory, ahead.directory)
    before, after = (events(run.directory) for run in (plain, ahead))
    for tag in ("kernels/per_step", "kernels/recompiles", "loss/train"):
        assert [point.value for point in after.Scalars(tag)] == [point.value for point in before.Scalars(tag)]
    for whole, *phases in zip(*(after.Scalars(f"time/{name}_ms") for name in TIMES), strict=True):
        assert min(phase.value for phase in phases) > 0
        assert sum(phase.value for phase in phases) <= whole.value


def test_only_idle_cores_sample_ahead():
    cases = {(1, 1): 0, (1, 2): 1, (2, 2): 0, (3, 4): 0, (3, 8): 2, (8, 12): 4}
    assert {case: spare_threads(*case) for case in cases} == cases


@pytest.mark.full
def test_a_leaking_seed_is_caught_with_a_cold_and_a_warm_disk_cache(python, tmp_path):
    home = {"HOME": str(tmp_path), "DRJIT_CACHE_DIR": str(tmp_path / ".drjit")}
    cached = []
    for _ in ("cold", "warm"):
        output = python("-c", LEAKING_SEED, **home)
        assert "recompiles: 6" in output
        assert output.count("such as a seed") == 1
        cached.append(set((tmp_path / ".drjit").iterdir()))
    assert len(cached[1] - cached[0]) < 6 < len(cached[0]), "the second run must find the leaked kernels on disk"


def test_a_launch_is_charged_to_the_steps_that_it_serves():
    clock = Clock("cpu")
    with clock.phase("sample"):
        sum(range(1000))
    launch = clock.totals["sample"]
    shares = [clock.lap(unused).phases["sample"] / launch for unused in (0.75, 0.25, 0)]
    assert shares == pytest.approx([0.25, 0.5, 0.25])


def test_the_trace_names_the_phases():
    run = pipeline.fit("diffuse", steps=20, engine="eager", profile=True)
    names = {event.get("name") for event in json.loads((run.directory / "trace.json").read_text())["traceEvents"]}
    assert {"sample", "handoff", "train", "aten::mm"} <= names


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "openpty"), reason="Windows has no pseudo-terminals")
def test_a_terminal_gets_a_progress_bar():
    reader, terminal = os.openpty()
    environment = child_environment(TERM="xterm", COLUMNS="200")
    command = [sys.executable, "-m", "pipeline.train", "steps=300", "log_interval=100"]
    with subprocess.Popen(command, stdout=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        while b"Wrote" not in shown:
            shown += os.read(reader, 65536)
    assert process.returncode == 0
    assert "━" in shown.decode(errors="ignore")
    assert b"\n100/300" not in shown


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"model": {"activation": "smelu"}}], ids=["relu", "smelu"])
def test_validation_that_is_put_off_scores_the_weights_of_its_own_step(fitted, settings):
    run = fitted("gold", **settings)
    net = NeuralBSDF(read_model(run.model_path))
    dataset = kind_of(preset("gold"), defaults()).dataset
    validation = Validation(dataset, net, 500)
    rows = validation.rows
    fit = net(torch.tensor(rows.wi), torch.tensor(rows.wo)).detach().numpy()

    later = validation.later()
    net.weights.detach().zero_()
    assert later() == pytest.approx(spherical.smape(fit, rows.value), rel=1e-3)
    assert validation() > 2 * later()
