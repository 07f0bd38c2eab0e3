"""Every second of a run is in one stage. The clock here moves only when a test moves it, so no test is timed."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import events
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from texture_sets import write_set

import pipeline
from pipeline import stages
from pipeline.domains.texture import TextureDomain
from pipeline.kinds.base import Kind
from pipeline.kinds.uniform import UniformKind
from pipeline.sampling.stream import Stream
from pipeline.telemetry import board, clock
from pipeline.training import job
from pipeline.training.checkpoint import Checkpoint
from pipeline.training.learning import LatentLearner
from pipeline.training_engines.base import Engine


class StillClock:
    def __init__(self, monkeypatch):
        self.monkeypatch = monkeypatch
        self.now = 0.0

    def charge(self, owner, name, seconds):
        """Let each call of this function take so long."""
        function = getattr(owner, name)

        def slower(*arguments, **keywords):
            self.now += seconds
            return function(*arguments, **keywords)

        self.monkeypatch.setattr(owner, name, slower)


@pytest.fixture
def still(monkeypatch):
    still = StillClock(monkeypatch)
    for module in (stages, clock):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: still.now))
    monkeypatch.setattr(stages, "_UNBOOKED", stages._Unbooked(since=0.0))
    still.charge(job, "training_variant", 1)
    still.charge(Engine, "advance", 1e-3)  # so that no interval is empty
    return still


def whole_seconds(summary):
    return {name: round(seconds) for name, seconds in summary["stages"].items() if round(seconds)}


def test_a_second_counts_for_the_innermost_stage_even_after_an_error(still):
    with stages.timing():
        still.now += 1
        with stages.stage("scoring"):
            still.now += 2
            with pytest.raises(ValueError, match="no"), stages.stage("lobes"):
                still.now += 4
                raise ValueError("no")
            still.now += 8
        found = stages.seconds_so_far()
    assert whole_seconds({"stages": found}) == {"start-up": 1, "scoring": 10, "lobes": 4}


def test_work_in_the_background_counts_for_the_stage_that_started_it(still, monkeypatch):
    under_way = []

    def wait():
        still.now += sum(under_way)
        under_way.clear()

    monkeypatch.setattr("drjit.sync_thread", wait)
    with stages.timing():
        under_way.append(1)
        with stages.stage("baking"):
            under_way.append(2)
        found = stages.seconds_so_far()
    assert whole_seconds({"stages": found}) == {"start-up": 1, "baking": 2}


@pytest.mark.slow
def test_each_part_of_a_textured_fit_is_in_its_stage(still, capsys):
    still.charge(job, "material_for", 2)
    still.charge(TextureDomain, "make_latents", 3)
    still.charge(Stream, "launch", 4)  # once to compile, and twice in the loop
    still.charge(LatentLearner, "update", 50)
    still.charge(Checkpoint, "save", 6)
    still.charge(Kind, "fit_lobes", 7)
    still.charge(Kind, "judged", 9)
    settings = {"steps": 20, "texture.latents": "learned", "sampling": {"steps_per_launch": 10, "reuse": 1}}
    run = pipeline.fit(write_set(Path("maps"), 8), **settings)

    expected = {"loading": 2, "baking": 3, "compiling": 4, "sampling": 8, "latents": 100, "saving": 6, "lobes": 7}
    assert whole_seconds(run.summary) == expected | {"start-up": 1, "scoring": 9}
    assert sum(run.summary["stages"].values()) == pytest.approx(still.now)
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert last_line.startswith("The largest stage is latents, with 71%. texture.latents=baked")

    logged = events(run.directory)
    assert logged.Scalars("time/latents_ms")[0].value == pytest.approx(100e3 / 20)
    table = logged.Tensors("stages")[0].tensor_proto.string_val[0].decode()
    assert f"| latents   | 100.00  | {29 * '█'} |" in table
    for name, seconds in run.summary["stages"].items():
        assert [point.value for point in logged.Scalars(f"stage/{name}")] == [pytest.approx(seconds)]


def test_a_search_counts_its_trials_and_a_resumed_run_only_itself(still):
    still.charge(UniformKind, "screen", 10)
    still.now = 500  # A program's time before the call is no part of the run.
    run = pipeline.fit("diffuse", size="auto")
    assert whole_seconds(run.summary) == {"start-up": 1, "scoring": 10 * len(run.summary["sizes_tried"])}
    assert whole_seconds(pipeline.fit(resume=run, steps=run.summary["steps"] + 1).summary) == {"start-up": 1}


def test_a_sweeps_jobs_share_its_time_and_its_report_adds_them_up(still, command):
    still.charge(Kind, "fit_lobes", 30)
    still.now = 20  # the imports
    command("train", "-m", "seed=0,1", "steps=2", "hydra.sweep.dir=sweep")
    summaries = [json.loads(file.read_bytes()) for file in sorted(Path("sweep").glob("*/summary.json"))]
    assert list(map(whole_seconds, summaries)) == [{"start-up": 21, "lobes": 30}, {"start-up": 1, "lobes": 30}]

    assert "The largest stage is lobes, with 73%. They are cached" in command("report", "runs=sweep")
    lines = csv.DictReader(Path("sweep/report.csv").read_text("utf-8-sig").splitlines())
    assert [float(line["stage/start-up"]) for line in lines] == pytest.approx([21, 1])


def test_settings_are_logged_as_tensorboard_logs_them():
    values = {"steps": 3, "lr": 0.5, "guard": True, "loss": "mse"}
    ours, theirs = board._hparams_summary(values, "a").value[0], hparams_pb(values, "a").value[0]
    sessions = [parse_session_start_info_plugin_data(value.metadata.plugin_data.content) for value in (ours, theirs)]
    for value, session in zip((ours, theirs), sessions, strict=True):
        value.metadata.plugin_data.ClearField("content")
        session.ClearField("start_time_secs")
    assert (ours, sessions[0]) == (theirs, sessions[1])


@pytest.mark.slow
def test_a_quick_exit_keeps_the_status_and_what_a_program_has_written(python):
    script = "from pipeline.system import *; file = open('a.txt', 'w'); file.write('kept'); skip_native_teardown()"
    python("-c", f"{script}; raise SystemExit(3)", status=3)
    assert Path("a.txt").read_text() == "kept"


def test_auto_says_which_device_it_chose_and_why(capsys, monkeypatch):
    config = pipeline.config.defaults()
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for build, reason in ((None, "this build of PyTorch has no CUDA"), ("13.0", "PyTorch finds no GPU")):
        monkeypatch.setattr("torch.version.cuda", build)
        job.training_variant(config)
        assert capsys.readouterr().out == f"variant=auto chose the CPU, since {reason}.\n"
    config.variant = "llvm_ad_rgb"
    job.training_variant(config)
    assert not capsys.readouterr().out
