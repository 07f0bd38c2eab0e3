import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from commands import child_environment
from helpers import events, in_full, needs_signals, same_weights
from omegaconf import OmegaConf
from PIL import Image
from tensorboard.plugins.hparams import metadata

import pipeline
from pipeline import launchers

pytestmark = pytest.mark.slow

SWEEP = ("-m", "hydra.sweep.dir=sweep")


def job(number):
    return next(Path("sweep").glob(f"{number}_*"))


@pytest.mark.parametrize("others", [3, in_full(20)])
def test_a_job_gives_the_same_bits_after_other_models(others):
    alone = pipeline.fit("gold", steps=40).directory
    for width in range(4, 4 + others):
        pipeline.fit(
            ("glass", "diffuse")[width % 2], steps=2, model={"width": width}, engine=("eager", "fused")[width % 3 > 0]
        )
    assert same_weights(alone, pipeline.fit("gold", steps=40).directory)


@pytest.mark.parametrize("launcher", ["basic", in_full("parallel")])
def test_a_folder_of_materials_with_a_bad_one_and_its_report(python, command, fitted, launcher):
    Path("library").mkdir()
    for name, text in {
        "=1+1 é.yaml": "type: diffuse",
        "bad.yaml": "{type: diffuse, reflectance: 0}",
        "c,d.json": '{"type": "roughplastic"}',
        "notes.txt": "",
    }.items():
        Path("library", name).write_text(text)
    arguments = (*SWEEP, f"hydra/launcher={launcher}", "bsdf=file", "bsdf.path=library", "steps=200")
    if launcher == "parallel":  # its workers print by themselves, and outlive the sweep
        output = python("-m", "pipeline.train", *arguments, status=1)
    else:
        output = command("train", *arguments, status=1)
    assert "Job 1 of the sweep failed" in output
    assert same_weights(job(2), fitted({"type": "roughplastic"}, steps=200).directory)
    if launcher == "parallel":
        assert json.loads((job(2) / "summary.json").read_text())["threads"] == 1

    job(0).rename("sweep/=cmd()")
    report = command("report", "runs=sweep")
    assert "black in every direction" in report
    assert "2 finished in" in report
    with Path("sweep/report.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {Path(row["bsdf.path"]).name: row for row in csv.DictReader(file)}
    assert rows["=1+1 é.yaml"]["run"] == "'=cmd()"
    assert rows["bad.yaml"]["status"].startswith("failed")
    assert float(rows["c,d.json"]["smape"]) == json.loads((job(2) / "summary.json").read_text())["quality"]["smape"]
    assert "seed" not in rows["bad.yaml"]
    assert Image.open("sweep/report.png").width > 500


def test_a_run_has_its_settings_and_metrics_for_hparams(fitted):
    board = events(fitted("gold").directory)
    (content,) = board.PluginTagToContent("hparams").values()
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (settings["bsdf.alpha"].number_value, settings["engine"].string_value) == (0.1, "fused")
    assert board.Scalars("final/smape")[0].value == pytest.approx(fitted("gold").summary["quality"]["smape"])


@pytest.mark.full
@needs_signals
def test_a_requeued_submitit_job_resumes():
    settings = {"steps": 20_000, "checkpoint_interval": 0, "batch_size": 512, "threads": 1}
    command = [
        sys.executable,
        *("-m", "pipeline.train", *SWEEP),
        "hydra/launcher=submitit_local",
        "bsdf=gold",
        *(f"{k}={v}" for k, v in settings.items()),
    ]
    with subprocess.Popen(command, env=child_environment()) as sweep:
        while not any("loss" in log.read_text("utf-8") for log in Path("sweep").glob("*/train.log")):
            assert sweep.poll() is None
            time.sleep(0.05)
        # An event file's name ends in its writer's process id. This is how Slurm announces a preemption.
        os.kill(int(next(job(0).glob("events.*")).suffix[1:]), signal.SIGUSR2)
    assert sweep.returncode == 0
    assert "Resuming" in (job(0) / "train.log").read_text("utf-8")
    assert same_weights(job(0), pipeline.fit("gold", **settings).directory)


def test_the_slurm_launcher_composes(command):
    assert "max_num_timeout: 20" in command("train", "hydra/launcher=slurm", "--cfg", "hydra", "-p", "hydra.launcher")


@pytest.mark.full
def test_workers_take_different_gpus(python, tmp_path):
    script = (
        "import os, pathlib; from pipeline import launchers\n"
        "launchers.claim_gpu(pathlib.Path()); print(os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    slot, held = launchers.claim_slot(tmp_path)
    assert (slot, python("-c", script, CUDA_VISIBLE_DEVICES="5,7")) == (0, "7\n")
    held.release()
    assert python("-c", script, CUDA_VISIBLE_DEVICES="5,7") == "5\n"


def test_cores_are_shared_out():
    assert [launchers.parallel_jobs(OmegaConf.create(x), 8) for x in ({}, {"n_jobs": 2}, {"n_jobs": -1})] == [1, 2, 8]


def test_a_report_needs_runs(command):
    assert "holds no runs" in command("report", "runs=.", status=1)


@pytest.mark.parametrize(("settings", "trials"), [(["hydra.sweeper.n_trials=4"], 4), in_full([], 30)])
def test_an_optuna_study_outlives_failed_trials(command, settings, trials):
    search = ("hydra/sweeper=optuna", "hydra.sweeper.sampler.seed=0", "steps=5", "batch_size=choice(0,64)")
    assert "Best parameters: {'batch_size': 64}" in command("train", *SWEEP, *search, *settings)
    failed, done = (len(list(Path("sweep").glob(f"*/{name}"))) for name in ("error.txt", "summary.json"))
    assert failed and failed + done == trials
