"""scripts/gpu-check, with the CPU in the place of the GPU."""

import json
import runpy
from pathlib import Path

import pytest
from gpu_materials import TIMED_KINDS
from helpers import ROOT

OUT = Path("gpu-check.json")


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)  # The script adds to the path, and this puts it back.
    return runpy.run_path(str(ROOT / "scripts/gpu-check"))


def written():
    return json.loads(OUT.read_bytes())


@pytest.mark.slow
def test_a_kind_is_timed_cold_and_warm_and_rendered(script):
    script["VARIANTS"].update(gpu=script["VARIANTS"].pop("cpu"))
    script["RENDER_SETTINGS"][:] = ["height=8", "spp=2"]
    check = script["Check"](OUT, "a CPU")
    check.run(check.kind_parts({"tiny": lambda folder: ["steps=2", "model.width=4", "model.depth=1"]}))

    assert written()["parts"] == {"tiny on the GPU": "done"}
    assert written()["passed"]
    found = written()["kinds"]["tiny"]["gpu"]
    assert found["cold"]["smape"] == found["warm"]["smape"]
    assert 0 < sum(found["warm"]["stages"].values()) < found["warm"]["seconds"]
    assert min(found["render"]["neural_s"], found["render"]["reference_s"]) > 0


def test_a_check_that_runs_out_of_time_keeps_what_it_has_and_is_continued(script):
    began = []

    def run(gpu, seconds, slow_command):
        check = script["Check"](OUT, gpu, seconds)
        parts = {
            "first": lambda folder: began.append("first") or check.results["tests"].update(a="passed"),
            "slow": lambda folder: began.append("slow") or check.python(*slow_command),
            "last": lambda folder: began.append("last") or check.python("no_such_module"),
        }
        check.run(parts)

    run("a card", 0.5, ["timeit", "-n1", "import time; time.sleep(600)"])
    assert written()["parts"] == {"first": "done", "slow": "out of time", "last": "to do"}
    assert not (written()["complete"] or written()["passed"])

    began.clear()
    run("a card", 60, ["this"])
    assert began == ["last", "slow"]
    assert written()["tests"] == {"a": "passed"}
    assert "No module named no_such_module" in written()["parts"]["last"]
    assert written()["complete"]
    assert not written()["passed"]


def test_another_cards_results_are_not_continued(script):
    script["Check"](OUT, "a card", 0).run({"first": print})
    assert script["Check"](OUT, "a card").results["parts"] == {"first": "to do"}
    assert not script["Check"](OUT, "another card").results["parts"]


@pytest.mark.full
@pytest.mark.parametrize("name", TIMED_KINDS)
def test_each_timed_kind_has_a_command_that_fits_and_renders(name, command):
    command("train", *TIMED_KINDS[name](Path.cwd()), "steps=2", "texture.resolution=16", "hydra.run.dir=run")
    command("render", "run=run", "height=8", "spp=2")
    assert json.loads(Path("run/render.json").read_bytes())["neural_s"] > 0
