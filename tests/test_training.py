import json
import re

import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
import torch
from helpers import PRESETS, events, preset, python_bsdf, random_pairs, same_weights, values_of

import pipeline
from pipeline import PipelineError, config, spherical
from pipeline.training.loop import spans


@pytest.mark.slow
@pytest.mark.parametrize("name", PRESETS)
def test_presets_fit(name, fitted):
    run = fitted(name)
    quality = run.summary["quality"]
    assert quality["smape_own"] < 0.005
    assert quality["albedo_error_worst"] < 0.02
    assert quality["verdict"] == "good"
    assert run.summary["recompiles"] == 0
    assert run.summary["kernels_per_step"] <= 0.1

    # Against Mitsuba itself, over both spheres, with none of the package's metrics.
    wi, wo = random_pairs(20_000)
    reference = values_of(mi.load_dict(preset(name).source), wi, wo)
    fit = pipeline.load(run.model_path)(torch.tensor(wi), torch.tensor(wo)).detach().numpy()
    assert spherical.smape(fit, reference) < 0.01
    assert (fit[reference == 0] > 1e-3).mean() < 1e-3


@pytest.mark.slow
def test_a_material_with_two_different_sides():
    sides = {
        "type": "twosided",
        "a": {"type": "diffuse", "reflectance": 0.8},
        "b": {"type": "diffuse", "reflectance": 0.1},
    }
    up = torch.tensor([0.0, 0, 1])
    values = pipeline.fit(sides, steps=500).net(torch.stack([up, -up, up]), torch.stack([up, -up, -up]))
    assert values[:, 0].tolist() == pytest.approx([0.8 / np.pi, 0.1 / np.pi, 0], rel=0.03)


def test_the_slice():
    run = pipeline.fit("diffuse", experiment="slice")
    assert run.net.sizes == (3, 32, 32, 3)
    assert (run.summary["parameters"], run.summary["steps"], run.summary["batch_size"]) == (1283, 1000, 1024)
    assert run.summary["loss"] < 1e-4
    assert [point.step for point in events(run.directory).Scalars("loss/train")] == list(range(100, 1001, 100))


@pytest.mark.slow
def test_any_bsdf_object_fits_and_evaluates():
    native = pipeline.fit(mi.load_dict({"type": "roughplastic"}), steps=1000)
    homemade = pipeline.fit(python_bsdf(lambda si, wo: 0.3 * wo.z * (1 + si.wi.z) / 2), steps=1000)
    assert native.summary["quality"]["smape"] < 0.02
    assert homemade.evaluate()["smape"] < 0.01


def test_an_object_from_a_scalar_variant_is_refused():
    mi.set_variant("scalar_rgb")
    with pytest.raises(PipelineError, match="made in scalar_rgb"):
        pipeline.fit(mi.load_dict({"type": "diffuse"}))


@pytest.mark.slow
def test_results_depend_on_the_seed_and_not_on_reporting_or_threads():
    def fit(**settings):
        return pipeline.fit("gold", steps=230, **settings).directory

    first = fit(threads=1)
    assert same_weights(first, fit(threads=2, log_interval=7, checkpoint_interval=33, profile=True))
    assert not same_weights(first, fit(seed=1))


def test_a_run_leaves_the_process_as_it_was():
    def process():
        flag = dr.flag(dr.JitFlag.KernelHistory)
        return mi.variant(), dr.thread_count(), torch.get_num_threads(), flag, torch.get_rng_state().tolist()

    mi.set_variant("scalar_rgb")
    before = process()
    with torch.no_grad():
        pipeline.fit("diffuse", steps=3, threads=3, engine="eager", variant="llvm_rgb")
    assert process() == before


def test_one_setting_governs_both_thread_pools():
    seen = set()
    pipeline.fit(
        python_bsdf(lambda si, wo: seen.add((dr.thread_count(), torch.get_num_threads())) or wo.z), steps=50, threads=3
    )
    assert seen == {(3, 3)}


@pytest.mark.parametrize(("steps", "per_launch", "start"), [(100, 1, 0), (103, 10, 0), (50, 64, 17)])
def test_spans_cover_each_step_once(steps, per_launch, start):
    made = list(
        spans(config.compose({"steps": steps, "log_interval": 7, "checkpoint_interval": 30}), per_launch, start)
    )
    covered = [span.chunk * per_launch + index for span in made for index in range(per_launch)[span.batches]]
    assert covered == list(range(start, steps))
    ends = [span.chunk * per_launch + span.batches.stop for span in made if span.ends_interval]
    assert ends == [step for step in range(start + 1, steps + 1) if step % 7 == 0 or step == steps]


def test_the_summary_has_its_keys(fitted):
    summary = json.loads((fitted("diffuse").directory / "summary.json").read_text())
    numbers = ("threads", "steps", "batch_size", "parameters", "loss", "step_ms", "warmup_s", "kernels_per_step")
    assert all(summary[key] > 0 for key in numbers)
    assert (summary["variant"], summary["engine"]) == (mi.variant(), "fused")
    assert summary["versions"]["mitsuba"] == mi.__version__


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"steps": 0}, "steps=0 is out of range"),
        ({"steps": 1.5}, "steps: Value '1.5'"),
        ({"stpes": 5}, "Did you mean 'steps'"),
        ({"batch_size": -4}, "batch_size=-4 is out of range"),
        ({"batch_size": 2**27}, "from 1 to 4,194,304"),
        ({"batch_size": 2**20, "sampling": {"steps_per_launch": 128}}, "limit for one launch"),
        ({"batch_size": 2**22, "model": {"width": 1024}}, "past the limit"),
        ({"model": {"depth": 0}}, "model.depth=0"),
        ({"model": 5}, "model"),
        ({"seed": -1}, "seed=-1"),
        ({"threads": "many"}, "or auto"),
        ({"threads": 1.5}, "threads"),
        ({"loss": "l2"}, "Use one of: log_l1"),
        ({"optimizer": "sgd"}, "Use one of: adam, soap"),
        ({"optimizer.lr": float("nan")}, "optimizer.lr=nan"),
        ({"sampling.uv": [0.5]}, "two finite numbers"),
        ({"variant": "llvm_ad_spectral"}, "unpolarized RGB"),
        ({"variant": "scalar_rgb"}, "vectorised"),
        ({"resume": "nowhere"}, "has no checkpoint.safetensors"),
        ({"out": f"{__file__}/run"}, "cannot be written"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(PipelineError, match=re.escape(message)):
        pipeline.fit("diffuse", **settings)


def test_numpy_numbers_and_huge_seeds_are_settings_too():
    assert pipeline.fit("diffuse", steps=np.int64(3), seed=2**63 - 1, batch_size=1).summary["steps"] == 3


def test_a_poor_fit_is_called_poor(capsys):
    assert pipeline.fit("sharp", steps=20).summary["quality"]["verdict"] == "poor"
    assert re.search(r"This fit is poor: .* Train for longer", capsys.readouterr().err)
