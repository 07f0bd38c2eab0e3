import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from commands import child_environment
from helpers import events, needs_signals, same_weights

import pipeline
from pipeline import PipelineError
from pipeline.errors import Interrupted
from pipeline.run_folder import RunFolder
from pipeline.telemetry.reporter import Reporter
from pipeline.training.checkpoint import Checkpoint

KILLS = int(os.environ.get("RESUME_KILLS", "2"))
LONG_RUN = {"steps": 4000, "checkpoint_interval": 70, "log_interval": 50, "threads": 1}


@pytest.fixture
def interrupted(monkeypatch):
    """A run that a real SIGINT stops at its first report."""

    def run(material="gold", **settings):
        report = Reporter.report
        with (
            monkeypatch.context() as patch,
            pytest.raises(Interrupted, match=r"step 30 is saved\. Continue with resume="),
        ):
            patch.setattr(
                Reporter, "report", lambda *arguments: (report(*arguments), signal.raise_signal(signal.SIGINT))
            )
            pipeline.fit(material, out="run", steps=130, log_interval=30, **settings)
        return Path("run")

    return run


def start(folder, *arguments):
    command = [sys.executable, "-m", "pipeline.train", *arguments]
    environment = child_environment()
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    while not (folder / "config.yaml").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    return process


def start_long_run(folder):
    return start(folder, "bsdf=gold", f"hydra.run.dir={folder}", *(f"{key}={value}" for key, value in LONG_RUN.items()))


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "optimizer"), [("fused", "soap"), ("fused", "adam"), ("eager", "soap")])
def test_a_resumed_run_has_the_same_bits(interrupted, engine, optimizer):
    folder = interrupted(engine=engine, optimizer=optimizer)
    assert not (folder / "model.safetensors").exists()
    assert pipeline.fit(resume=folder).summary["engine"] == engine
    assert same_weights(folder, pipeline.fit("gold", steps=130, engine=engine, optimizer=optimizer).directory)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["soap", "adam"])
def test_a_resumed_run_may_change_engine(interrupted, optimizer):
    # A smooth loss and a low rate, so that rounding does not grow and only a lost state can part the two.
    recipe = {"loss": "relative_l2", "optimizer": optimizer, "optimizer.lr": 1e-3}
    folder = interrupted("diffuse", engine="fused", **recipe)
    start = Checkpoint.read(folder / "checkpoint.safetensors").tensors["weights"]
    resumed = pipeline.fit(resume=folder, engine="eager", steps=130)
    unbroken = pipeline.fit("diffuse", steps=130, log_interval=30, **recipe)
    assert resumed.summary["engine"] == "eager"
    moved, expected = (run.net.weights.detach().numpy() - start for run in (resumed, unbroken))
    assert np.linalg.norm(moved - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_size": 131},
        {"model": {"width": 8}},
        {"optimizer": "adam"},
        {"optimizer.lr": 1.0},
        {"experiment": "slice"},
    ],
)
def test_a_conflicting_setting_is_named(interrupted, settings):
    with pytest.raises(PipelineError, match="conflicts with the checkpoint"):
        pipeline.fit(resume=interrupted(), **settings)


def test_a_material_may_move_but_not_change(interrupted):
    Path("a.yaml").write_text("type: diffuse")
    folder = interrupted("a.yaml")
    Path("a.yaml").rename("b.yaml")
    Path("a.yaml").write_text("type: diffuse\nreflectance: 0.9")
    with pytest.raises(PipelineError, match="has changed"):
        pipeline.fit(resume=folder)
    assert pipeline.fit("b.yaml", resume=folder).summary["steps"] == 130
    assert not (folder / "error.txt").exists()


def test_a_folder_has_one_run_and_one_process(interrupted, command):
    folder = interrupted()
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert "already holds a run" in command("train", "hydra.run.dir=run", status=1)
    with RunFolder(folder).locked():
        assert "Another process" in command("train", "resume=run", status=1)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a device that is always full")
def test_a_failed_write_keeps_the_last_checkpoint(interrupted, fitted):
    folder = interrupted()
    (folder / ".checkpoint.safetensors.partial").symlink_to("/dev/full")
    with pytest.raises(PipelineError, match="No space left"):
        pipeline.fit(resume=folder)
    assert Checkpoint.read(folder / "checkpoint.safetensors").step == 30
    assert same_weights(pipeline.fit(resume=folder).directory, fitted("gold", steps=130).directory)
    assert [point.step for point in events(folder).Scalars("loss/train")] == [30, 60, 90, 120, 130]


def test_a_damaged_checkpoint_is_named_and_kept(interrupted):
    checkpoint = interrupted() / "checkpoint.safetensors"
    checkpoint.write_bytes(checkpoint.read_bytes()[:999])
    with pytest.raises(PipelineError, match=r"checkpoint.safetensors is damaged"):
        pipeline.fit(resume="run")
    assert checkpoint.stat().st_size == 999


@pytest.mark.slow
@needs_signals
def test_sigterm_saves_and_exits(tmp_path):
    process = start(
        tmp_path / "run", "hydra.run.dir=run", "steps=10000000", "checkpoint_interval=0", "log_interval=100"
    )
    while "loss" not in (tmp_path / "run/train.log").read_text("utf-8"):
        time.sleep(0.05)
    process.terminate()
    message = process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM
    assert f"step {Checkpoint.read(tmp_path / 'run/checkpoint.safetensors').step} is saved" in message


@pytest.mark.full
def test_kills_at_random_moments_resume_to_the_same_bits(tmp_path):
    unbroken = pipeline.fit("gold", **LONG_RUN).directory
    duration, rng = (
        (unbroken / "summary.json").stat().st_mtime - (unbroken / "config.yaml").stat().st_mtime,
        random.Random(0),
    )

    for kill in range(KILLS):
        folder = tmp_path / str(kill)
        process = start_long_run(folder)
        time.sleep(rng.uniform(0, duration))
        process.kill()
        process.communicate()
        pipeline.fit(resume=folder, quiet=True)
        assert same_weights(folder, unbroken)
        assert json.loads((folder / "summary.json").read_text())["steps"] == 4000
        assert [point.step for point in events(folder).Scalars("loss/train")] == list(range(50, 4001, 50))


def test_a_python_object_must_be_the_same_material(interrupted):
    folder = interrupted(mi.load_dict({"type": "diffuse"}))
    with pytest.raises(PipelineError, match="has changed"):
        pipeline.fit(mi.load_dict({"type": "diffuse", "reflectance": 0.51}), resume=folder)
    assert pipeline.fit(mi.load_dict({"type": "diffuse"}), resume=folder).summary["steps"] == 130


def test_naming_the_same_groups_again_is_no_conflict(interrupted):
    groups = {"experiment": "slice", "optimizer": "soap"}
    assert pipeline.fit(resume=interrupted(**groups, **{"optimizer.warmup_steps": 5}), **groups).summary["steps"] == 130


@pytest.mark.slow
def test_a_finished_run_can_be_told_where_its_material_went(command):
    Path("a.yaml").write_text("type: diffuse")
    pipeline.fit("a.yaml", steps=1, out="run")
    Path("a.yaml").rename("b.yaml")
    assert "bsdf.path=NEW" in command("evaluate", "run=run", status=1)
    command("train", "resume=run", "bsdf.path=b.yaml")
    assert RunFolder("run").read_config().bsdf["path"].endswith("b.yaml")


@pytest.mark.slow
def test_a_moved_scene_is_remembered_with_its_choices(interrupted, command):
    Path("a.xml").write_text(
        '<scene version="3.0.0"><bsdf type="diffuse" id="A"><float name="reflectance" value="$grey"/></bsdf>'
        '<bsdf type="diffuse" id="B"/></scene>'
    )
    folder = interrupted("a.xml", bsdf={"id": "A", "parameters": {"grey": 0.3}})
    Path("a.xml").rename("b.xml")
    command("train", "resume=run", "bsdf.path=b.xml")
    Path("b.xml").rename("c.xml")
    pipeline.fit(resume=folder, bsdf={"path": "c.xml"})
    assert pipeline.fit(resume=folder).summary["material"] == "A"


@needs_signals
def test_every_signal_reaches_its_handler_also_during_the_last_checkpoint(monkeypatch):
    save, heard = Checkpoint.save, []

    def save_amid_signals(*arguments):
        for number in (signal.SIGUSR2, signal.SIGTERM, signal.SIGINT):
            signal.raise_signal(number)
        save(*arguments)

    monkeypatch.setattr(Checkpoint, "save", save_amid_signals)
    before = {n: signal.signal(n, lambda n, _: heard.append(n)) for n in (signal.SIGUSR2, signal.SIGTERM)}
    try:
        with pytest.raises(Interrupted, match="SIGINT stopped the run, and step 20 is saved"):
            pipeline.fit("diffuse", steps=20, out="run")
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    assert heard == [signal.SIGUSR2, signal.SIGTERM]
    assert pipeline.fit(resume="run").summary["steps"] == 20


@pytest.mark.slow
def test_figures_from_before_delta_lobes_counted_are_stale_until_resumed(command):
    run = pipeline.fit({"type": "plastic"}, steps=300, out="run")
    old = {key: value for key, value in run.summary["quality"].items() if key != "left_out"} | {"verdict": "good"}
    Path("run/summary.json").write_text(json.dumps(run.summary | {"quality": old}))
    written = run.model_path.stat().st_mtime_ns
    assert "stale" in command("report", "runs=run")
    assert pipeline.fit(resume="run").summary["quality"] == run.summary["quality"]
    assert run.model_path.stat().st_mtime_ns == written
