import json
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from PIL import Image

from pipeline.benchmark import commands
from pipeline.benchmark.case import Case
from pipeline.benchmark.ours import Ours


def test_the_quick_form_measures_every_part(python):
    output = python("-m", "pipeline.bench", "form=quick", "hydra.run.dir=bench")
    results = json.loads(Path("bench/bench.json").read_text())
    assert all(len(row["rounds_us"]) >= 3 for part in ("ladder", "scaling", "losses") for row in results[part])
    ladder = {row["way"]: row for row in results["ladder"]}
    assert ladder["fused"]["flops"] == 6 * 1024 * (3 * 32 + 32 * 32 + 32 * 3) - 2 * 1024 * 3 * 32
    assert ladder["fused"]["speedup"] == ladder["hand-written"]["step_us"] / ladder["fused"]["step_us"]
    assert ladder["fused"]["kernels_per_step"] < 0.1 < 1 <= ladder["hand-written"]["kernels_per_step"]
    assert 0 < ladder["fused"]["peak_share"] == ladder["fused"]["gflops"] / ladder["fused"]["peak_gflops"]
    assert "| hand-written |" in output
    assert "Measuring the commands" not in output
    assert np.asarray(Image.open("bench/bench.png")).std() > 10


def test_the_jax_peer_does_the_same_work(variant):
    pytest.importorskip("jax")
    from pipeline.benchmark.in_jax import InJax

    peer, ours = InJax(Case("JAX", variant)), Ours(Case("eager", variant))
    losses = ours.engine.advance(ours.trainer.stream.hand_off(ours.trainer.stream.launch(0)))
    ours.close()
    assert peer.loss == pytest.approx(losses[-1].item(), rel=0.05)


def test_whole_commands_and_the_c_header_are_timed(monkeypatch, tmp_path, variant):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for name, value in {"GOAL": 0.5, "PATIENCE": 1, "CALLS": 1000}.items():
        monkeypatch.setattr(commands, name, value)
    timer = commands._Commands(str(tmp_path), variant)
    ours, by_hand = timer.to_quality("gold")
    assert float(ours["note"].split()[-1]) <= 0.5 and float(by_hand["note"].split()[-1]) < 2
    assert timer.c_header()[0]["value"] > 0
