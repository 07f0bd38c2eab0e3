import functools
import json
from pathlib import Path

import h5py
import mitsuba as mi
import numpy as np
import pytest
import torch
from conftest import ROOT
from helpers import needs_compiler
from PIL import Image
from tiles import SMALL_PATCH
from torch.utils.flop_counter import FlopCounterMode

from pipeline.benchmark import by_hand, commands, fibres, present, renders, suite
from pipeline.benchmark.case import Case
from pipeline.benchmark.ours import Ours

ALBEDO = np.array([0.2, 0.25, 0.7])  # of the `diffuse` preset, which the slice fits


@pytest.mark.full
def test_the_quick_form_measures_every_part(python):
    output = python("-m", "pipeline.bench", "form=quick", "hydra.run.dir=bench")
    results = json.loads(Path("bench/bench.json").read_text())
    assert all(len(row["rounds_us"]) >= 3 for part in ("ladder", "scaling", "losses") for row in results[part])
    ladder = {row["way"]: row for row in results["ladder"]}
    assert [way for way, row in ladder.items() if row["speedup"] == 1] == ["hand-written, tuned"]
    assert ladder["fused"]["kernels_per_step"] < 0.1 < 1 <= ladder["hand-written"]["kernels_per_step"]
    assert ladder["fused"]["flops"] == ladder["hand-written"]["flops"]
    assert ladder["fused"]["peak_share"] > ladder["hand-written"]["peak_share"] > 0
    assert "| hand-written, tuned |" in output
    assert "Measuring the commands" not in output
    assert np.asarray(Image.open("bench/bench.png")).std() > 10


def timed_row(way, step_us, flops=6e6, first_step_s=1.0):
    case = {"way": way, "variant": "llvm_ad_rgb", "threads": 1, "precision": "float32"}
    times = {"step_us": step_us, "spread": 0.0, "first_step_s": first_step_s, "telemetry_share": None}
    return case | times | {"flops": flops}


def test_a_worked_example_gives_its_speed_ups_over_the_tuned_loop():
    rows = suite.compare_with_limits(
        [
            timed_row("hand-written", 2000),
            timed_row("hand-written, tuned", 1000),
            timed_row("eager", 750),
            timed_row("fused", 250, first_step_s=3.0),
            {"way": "JAX", "variant": "llvm_ad_rgb", "threads": 1, "precision": "float32", "unavailable": "no jax"},
            timed_row("SGEMM", 1e4, flops=6e8),  # 60 GFLOP/s
            timed_row("peak", 1e4, flops=1.2e9),  # 120 GFLOP/s
        ]
    )
    suite.compare_methods(rows)
    plain, _, _, fused, _ = rows
    assert plain["speedup"] == 0.5
    assert plain["break_even_steps"] is None
    assert fused["speedup"] == 4
    assert fused["break_even_steps"] == 4000  # It starts 2 s later than eager, and gains 0.5 ms with each step.
    assert fused["sgemm_share"] == pytest.approx(0.4)
    assert fused["peak_share"] == pytest.approx(0.2)

    table = present.tables({"machine": {}, "cold_caches": False, "ladder": rows})
    assert "4.00×" in table
    assert "cannot run" in table


def test_every_form_times_the_tuned_peers_beside_the_plain_ones():
    for plan in suite.PLANS.values():
        assert "hand-written, tuned" in plan.ladder
        assert ("drjit.nn" in plan.ladder) == ("drjit.nn, tuned" in plan.ladder)


def test_the_counted_arithmetic_is_what_pytorch_counts(variant):
    loop = by_hand.InPyTorch(Case("hand-written", variant, batch_size=64))
    with FlopCounterMode(display=False) as counter:
        loop.run(1)
    assert loop.flops() == counter.get_total_flops()


def test_the_tuned_pytorch_loop_learns_the_slice_with_few_launches(variant):
    torch.manual_seed(0)
    loop = by_hand.TunedPyTorch(Case("hand-written, tuned", variant, batch_size=256))
    assert loop.adam.defaults["fused"]
    assert loop.kernels_per_step() <= 0.03
    loop.run(150)
    assert {state["step"].item() for state in loop.adam.state.values()} == {1 + 100 + 150}
    predicted = loop.net(torch.tensor([0.6, 0.0, 0.8])).detach()
    np.testing.assert_allclose(predicted, ALBEDO / np.pi * 0.8, atol=0.01)


def test_the_tuned_drjit_loop_learns_the_slice_from_fresh_samples(variant):
    loop = by_hand.TunedDrJit(Case("drjit.nn, tuned", variant, batch_size=256))
    loop.run(200)
    loop.net.update(loop.adam)
    predicted = loop.net(mi.TensorXf([[0.6], [0.0], [0.8]])).numpy()
    assert predicted.dtype == np.float32
    np.testing.assert_allclose(predicted.ravel(), ALBEDO / np.pi * 0.8, atol=0.01)

    # A frozen step that failed to advance the sampler would train on one batch, and leave it in its first state.
    unused = mi.load_dict({"type": "independent"})
    unused.seed(0, 256)
    for _ in range(201):
        unused.next_2d()
        unused.schedule_state()
        unused_numbers = unused.clone().next_1d().numpy()
    np.testing.assert_array_equal(loop.sampler.next_1d(), unused_numbers)


@pytest.mark.full
def test_the_jax_peer_does_the_same_work(variant):
    pytest.importorskip("jax")
    from pipeline.benchmark.in_jax import InJax

    peer = InJax(Case("JAX", variant))
    ours = Ours(Case("eager", variant))
    losses = ours.engine.advance(ours.trainer.stream.hand_off(ours.trainer.stream.launch(0)))
    ours.close()
    assert peer.loss == pytest.approx(losses[-1].item(), rel=0.05)


def write_constant_nbrdf(path, brdf):
    """Write a Keras file whose network gives the same BRDF for all directions."""
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"] = np.array(["hidden", "output"], "S")
        for name, shape, bias in (("hidden", (6, 4), np.zeros(4)), ("output", (4, 3), np.log1p(brdf))):
            layer = file.create_group(name)
            layer.attrs["weight_names"] = np.array(["kernel", "bias"], "S")
            layer["kernel"] = np.zeros(shape)
            layer["bias"] = bias


def test_the_race_is_to_the_error_of_the_published_fit(variant):
    # NBRDF's loss is a mean over Rusinkiewicz's angles, of the pairs that lie above the surface.
    theta_h, theta_d, phi_d = np.meshgrid(*((np.arange(60) + 0.5) / 60 * end for end in (np.pi / 2, np.pi / 2, np.pi)))
    along = np.cos(theta_h) * np.cos(theta_d)
    across = np.sin(theta_h) * np.sin(theta_d) * np.cos(phi_d)
    values = ALBEDO / np.pi * (along + across)[along > np.abs(across)][:, None]
    expected = np.mean(np.log1p(1.1 * values) - np.log1p(values))

    write_constant_nbrdf("bright.h5", 1.1 * ALBEDO / np.pi)
    assert commands.race_goal(variant, "diffuse", "bright.h5") == pytest.approx(expected, rel=0.01)


def test_without_that_fit_the_goal_is_just_met_by_the_worst_published_one(variant):
    worst_published_error = 0.02715  # of the eight materials in the manual: chm_mint, by `measures.log_error`
    assert worst_published_error <= commands.race_goal(variant, "diffuse", None) < 1.05 * worst_published_error


@pytest.mark.full
@needs_compiler
def test_whole_commands_and_the_c_header_are_timed(monkeypatch, tmp_path, variant):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(commands, "PATIENCE", 0)
    monkeypatch.setattr(commands, "CALLS", 1000)
    timer = commands._Commands(str(tmp_path), variant)
    ours, with_nbrdf_recipe = timer.to_quality("gold", goal=commands.GOAL)
    assert "reached" in ours["note"]
    assert float(ours["note"].split()[-1]) <= commands.GOAL

    # With no patience it takes one epoch, which must remove most of a black fit's error.
    black = commands._log_error_on("gold", lambda wi, wo: 0 * wi)
    assert "gave up" in with_nbrdf_recipe["note"]
    assert commands.GOAL < float(with_nbrdf_recipe["note"].split()[-1]) < 0.5 * black
    assert timer.c_header()[0]["value"] > 0


@pytest.mark.slow
def test_the_table_of_render_costs_has_a_row_for_each_size(monkeypatch, command):
    monkeypatch.setattr(renders, "SIZES", {"auto": "auto"})
    monkeypatch.setattr(renders, "SPP", 16)
    output = command("bench", "form=quick", "parts=[renders]", "rendered=[diffuse]", "hydra.run.dir=bench")
    (row,) = json.loads(Path("bench/bench.json").read_text())["renders"]
    assert row["weights"] < 10
    assert row["noise_ratio"] == pytest.approx(1, abs=0.1)  # Both sample the cosine.
    assert "| diffuse" in output
    assert "no_such" in command("bench", "parts=[renders]", "rendered=[no_such]", status=1)


@pytest.mark.full
def test_the_fibres_fit_is_compared_with_their_geometry(monkeypatch, command):
    monkeypatch.setattr(fibres, "HAIRS", 200)
    monkeypatch.setattr(renders, "SPP", 16)
    monkeypatch.setattr(
        renders.pipeline, "fit", functools.partial(renders.pipeline.fit, **SMALL_PATCH | {"steps": 100})
    )
    command("bench", "form=quick", "parts=[renders]", "rendered=[fibres]", "hydra.run.dir=bench")
    (row,) = json.loads(Path("bench/bench.json").read_text())["renders"]
    assert (row["material"], row["size"]) == ("fibres", "default")
    assert 0.5 < row["noise_ratio"] < 2  # So few hairs show mostly the floor, which is as quiet as the fit.
