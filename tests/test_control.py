import csv
import statistics
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from gpu_materials import maps, patch, write_collection, write_table
from helpers import events, interrupted, random_pairs, same_weights, write_rgl
from safetensors import safe_open

import pipeline
from pipeline import config
from pipeline.frameworks.host import on_host
from pipeline.materials.loading import material_for
from pipeline.materials.single import load_material
from pipeline.quality.pair import on_arrays
from pipeline.reports.sweep import write_report
from pipeline.training.settings import Request
from pipeline.training_engines.choice import triton_problem


def smape(run):
    return run.summary["quality"]["smape"]


def test_a_finished_run_goes_on():
    short = pipeline.fit("gold", steps=300, log_interval=100)
    longer = pipeline.fit(resume=short, steps=1200)
    assert longer.summary["steps"] == 1200
    assert smape(longer) < smape(short) / 2
    curve = events(longer.directory).Scalars("quality/validation_smape")
    assert [point.step for point in curve] == list(range(100, 1300, 100))
    assert curve[-1].value == pytest.approx(smape(longer), rel=0.3)
    with pytest.raises(pipeline.PipelineError, match="already taken 1200"):
        pipeline.fit(resume=short, steps=500)


@pytest.mark.slow
def test_init_beats_a_fresh_start(fitted):
    fresh, warm = (pipeline.fit("gold", bsdf={"alpha": 0.15}, steps=500, init=init) for init in (None, fitted("gold")))
    assert smape(warm) < smape(fresh)


def test_init_takes_on_the_inputs_that_a_new_material_needs(fitted):
    still = pipeline.fit("glass", steps=1, init=fitted("gold"), optimizer={"lr": 1e-12})
    wi, wo = (np.abs(w) for w in random_pairs())
    np.testing.assert_allclose(still.net(wi, wo).detach(), fitted("gold").net(wi, wo).detach(), rtol=1e-4, atol=1e-7)
    assert "log_fresnel" in still.net.encoding.features
    with pytest.raises(pipeline.PipelineError, match=r"has model\.width=32"):
        pipeline.fit("gold", init=fitted("gold"), model={"width": 8})


@pytest.mark.slow
def test_a_run_stops_at_an_error_and_then_stays_finished():
    run = pipeline.fit("gold", stop={"smape": 0.004})
    assert smape(run) <= 0.004
    assert run.summary["steps"] < 4000
    assert pipeline.fit(resume=run).summary["finished"] == run.summary["finished"]


@pytest.mark.slow
def test_a_goal_out_of_reach_changes_nothing():
    plain, watched = (pipeline.fit("gold", steps=800, log_interval=100, stop={"smape": x}) for x in (None, 0.001))
    assert same_weights(plain.directory, watched.directory)
    assert "did not reach" in (watched.directory / "train.log").read_text("utf-8")


def test_a_run_stops_at_a_time():
    run = pipeline.fit("diffuse", steps=10**8, stop={"seconds": 0.5})
    assert 1 < run.summary["steps"] < 10**6
    assert "stop.seconds ended the run" in (run.directory / "train.log").read_text("utf-8")


@pytest.mark.slow
def test_the_smooth_activation_is_stored():
    run = pipeline.fit("gold", steps=1000, model={"activation": "smelu"})
    assert (run.summary["engine"], run.net.graph.stages[0].activation) == ("fused", "smelu")
    assert smape(run) < 0.01


@pytest.mark.slow
def test_relative_l2_keeps_every_channel(measured):
    mint = next((path for path in measured if "chm_mint" in path.name), None) or pytest.skip("no chm_mint")
    assert pipeline.fit(mint, loss="relative_l2", steps=2000).summary["quality"]["psnr"] > 35


@pytest.mark.full
def test_a_report_groups_seeds_and_writes_latex():
    Path("a_&%.yaml").write_text("type: roughplastic")
    runs = {
        (material, seed): pipeline.fit(material, steps=20, seed=seed, out=f"sweep/{len(material)}-{seed}")
        for material in ("gold", "a_&%.yaml")
        for seed in range(3)
    }
    write_report(Path("sweep"), Path("report"))
    gold, _ = csv.DictReader(Path("report/report-groups.csv").read_text("utf-8-sig").splitlines())
    errors = [runs["gold", seed].summary["quality"]["log_error"] for seed in range(3)]
    assert (gold["runs"], "seed" in gold) == ("3", False)
    assert float(gold["log_error"]) == pytest.approx(statistics.mean(errors))
    assert float(gold["log_error_std"]) == pytest.approx(statistics.stdev(errors))
    latex = Path("report/report.tex").read_text("utf-8")
    assert r"a\_\&\%.yaml" in latex
    assert f"{1e3 * statistics.mean(errors):.3g}" in latex


@pytest.mark.slow
def test_reused_samples_are_drawn_once_and_resume_exactly(monkeypatch):
    settings = {"steps": 90, "log_interval": 25, "sampling": {"steps_per_launch": 10, "reuse": 3}}
    whole = pipeline.fit("gold", **settings)
    assert whole.summary["kernels_per_step"] == pytest.approx(1 / 30)
    interrupted(monkeypatch, "gold", out="cut", **settings)
    assert same_weights(whole.directory, pipeline.fit(resume="cut").directory)
    values = [batch.value[0, 0].item() for batch in pipeline.batches("gold", **settings)]
    assert (len(values), len(set(values)), values[:10]) == (90, 30, values[20:30])


def test_a_recipe_fills_in_only_what_was_left_alone():
    asked = config.settings_from({"batch_size": 1024, "experiment": "tiny"})
    made = asked.over(asked.recipe(["texture", "patch"]))
    assert (made.batch_size, made.model.width, made.model.activation, made.optimizer.lr) == (1024, 18, "smelu", 0.01)
    stacked = config.defaults(["measured", "cuda"])
    assert (stacked.model.horizon, stacked.steps, stacked.sampling.reuse) == (0.25, 12000, 1)


@pytest.mark.slow
def test_a_lifted_horizon_is_stored_rendered_and_inherited():
    # Its f·cos is the same in every direction, so it does not vanish at the horizon.
    flat = write_rgl(Path("flat.bsdf"))
    run = pipeline.fit(flat, steps=300, model={"activation": "relu"})
    with safe_open(run.model_path, "np") as stored:
        assert stored.metadata()["format_version"] == "2"  # a reader of version 1 would ignore the horizon
    wi, wo = np.float32([[0.6, 0, 0.8]]), np.float32([[0, 1, 1e-5]])
    pipeline.register()
    plugin = load_material(mi.load_dict({"type": "neural", "filename": str(run.model_path)}))
    assert on_host(plugin.surface.target, wi, wo)[0] == pytest.approx(np.full((1, 3), 0.1), rel=0.05)
    assert on_arrays(run.net, wi, wo) == pytest.approx(np.full((1, 3), 0.1), rel=0.05)
    assert pipeline.fit("diffuse", init=run, steps=1).net.encoding.horizon == 0.25
    with pytest.raises(pipeline.PipelineError, match=r"model.horizon=2.0 is out of range"):
        pipeline.fit(flat, model={"horizon": 2})


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["uniform", "texture", "patch", "family", "collection", "table"])
def test_every_kind_takes_large_batches_on_a_gpu_and_keeps_its_network(kind, tmp_path):
    make = {
        "texture": maps,
        "patch": patch,
        "collection": lambda: write_collection(tmp_path),
        "table": lambda: write_table(tmp_path, rows=1024),
    }.get(kind, lambda: config.load_preset("bsdf", "gold"))
    request = Request(config.settings_from({"vary": {"alpha": [0.1, 0.5]}} if kind == "family" else {}))
    material = material_for(request.config, make())
    on_cpu, on_gpu = (request.resolve(material, variant) for variant in ("llvm_ad_rgb", "cuda_ad_rgb"))
    assert on_gpu.batch_size >= 4 * on_cpu.batch_size
    assert on_gpu.steps * on_gpu.batch_size > on_cpu.steps * on_cpu.batch_size
    assert (on_gpu.model.width, on_gpu.loss, on_gpu.texture) == (on_cpu.model.width, on_cpu.loss, on_cpu.texture)
    assert triton_problem(on_gpu) in (None, "on CUDA it needs Triton, which is not installed")
