"""`size=auto`, and what a fit says of its cost."""

import json
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
from bsdf_checks import furnace, load_neural
from helpers import interrupted, same_weights, write_rgl
from texture_sets import bitmap, noise, write_set

import pipeline
from pipeline import config
from pipeline.materials.single import load_material
from pipeline.model.model_file import read_model
from pipeline.quality.cost import MAX_COMPILED_WEIGHTS, source_bytes
from pipeline.quality.hints import size_hint
from pipeline.quality.metrics import Metrics

FULL_STEPS = 16000
HINT = "try size=auto"


@pytest.mark.slow
def test_gold_gets_a_tiny_network_that_renders_like_it(fitted):
    run = fitted("gold", size="auto", steps=FULL_STEPS)
    quality = run.summary["quality"]
    assert run.summary["parameters"] < 200
    assert quality["psnr"] >= 50
    assert quality["albedo_error_worst"] <= 0.01
    assert [lobe.kind for lobe in read_model(run.model_path).mixture.lobes] == ["ggx"]

    *rejected, chosen = run.summary["sizes_tried"]
    assert chosen["parameters"] == run.summary["parameters"]
    assert all(size["psnr"] < 50 or size["albedo_error_worst"] > 0.01 for size in rejected)
    np.testing.assert_allclose(furnace(load_neural(run)), furnace(config.load_preset("bsdf", "gold")), rtol=0.01)


def test_a_higher_goal_gives_a_larger_network_and_a_set_key_is_kept(fitted):
    run = pipeline.fit("gold", size="auto", goal={"psnr": 56}, model={"activation": "relu"})
    assert run.summary["parameters"] > fitted("gold", size="auto", steps=FULL_STEPS).summary["parameters"]
    assert {stage.activation for stage in read_model(run.model_path).graph.stages[:-1]} == {"relu"}


@pytest.mark.slow
def test_a_goal_out_of_reach_gives_the_cheapest_size_near_the_full_one():
    run = pipeline.fit("plastic", size="auto", steps=1000, goal={"psnr": 200, "slack": 20})
    *smaller, full = run.summary["sizes_tried"]
    assert full["parameters"] == 2595
    assert run.summary["parameters"] in [size["parameters"] for size in smaller]
    assert run.summary["quality"]["psnr"] >= full["psnr"] - 20


def test_an_interrupted_search_resumes_to_the_same_model_and_the_result_can_be_extended(monkeypatch):
    whole = pipeline.fit("diffuse", size="auto", out="whole")
    interrupted(monkeypatch, "diffuse", size="auto", out="cut")
    assert same_weights(whole.directory, pipeline.fit(resume="cut").directory)

    longer = pipeline.fit(resume="whole", steps=whole.summary["steps"] + 100)
    assert longer.summary["steps"] == whole.summary["steps"] + 100
    assert longer.summary["parameters"] == whole.summary["parameters"] < 10


@pytest.mark.slow
def test_a_diffuse_texture_gets_few_latents_and_no_directions():
    run = pipeline.fit({"type": "diffuse", "reflectance": bitmap(noise(16, 16, 3, 0.2, 0.8))}, size="auto")
    encoding = read_model(run.model_path).encoding
    assert encoding.latents.texture.texels.shape[1] == 4
    assert all(name.startswith("latent.") for name in encoding.features)
    assert run.summary["quality"]["verdict"] == "good"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": "small"}, "size=small is not known"),
        ({"size": "auto", "experiment": "slice"}, "compares pictures"),
        ({"size": "auto", "model._target_": "own_parts.Siren"}, "chooses the network"),
        ({"goal.psnr": 40}, "Add size=auto"),
        ({"size": "auto", "goal.slack": -1}, "goal.slack=-1"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(settings, message):
    with pytest.raises(pipeline.PipelineError, match=message):
        pipeline.fit("gold", **settings)


def test_a_fit_says_what_it_costs_and_hints_at_a_smaller_one(command, monkeypatch):
    monkeypatch.setattr("pipeline.quality.cost.MAX_COMPILED_WEIGHTS", MAX_COMPILED_WEIGHTS)  # as outside the tests
    output = command("train", "bsdf=gold", "steps=2000", "hydra.run.dir=run")
    cost = json.loads(Path("run/summary.json").read_text())["cost"]
    assert cost["model_bytes"] == Path("run/model.safetensors").stat().st_size
    assert cost["source_bytes"] == 7 * 4  # its roughness, and two colours for its index of refraction
    assert min(cost["model_ns"], cost["source_ns"]) > 0
    assert f"Cost: {cost['model_ns']:,.1f} ns an evaluation (the material's: {cost['source_ns']:,.1f} ns)" in output
    assert HINT in output


def test_there_is_no_hint_where_a_smaller_network_would_not_do_or_was_tried():
    ample = Metrics(psnr=80.0, verdict="good")
    assert HINT in size_hint(config.compose({}), ample, weights=2595)
    assert not size_hint(config.compose({}), ample, weights=300)
    assert not size_hint(config.compose({}), ample.replace(psnr=51.0), weights=2595)
    assert not size_hint(config.compose({}), ample.replace(verdict="poor"), weights=2595)
    assert not size_hint(config.compose({"size": "fixed"}), ample, weights=2595)


def test_a_sources_bytes_are_those_of_its_textures_or_its_measurements():
    texels = mi.TensorXf(np.ones((8, 8, 3), np.float32) / 2)
    textured = load_material({"type": "diffuse", "reflectance": {"type": "bitmap", "data": texels, "raw": True}})
    assert source_bytes(textured) == pytest.approx(8 * 8 * 3 * 4, abs=100)  # Its transform counts too.
    assert source_bytes(load_material(write_set(Path("maps"), size=32))) >= 32 * 32 * 8
    measured = write_rgl(Path("flat_rgb.bsdf"))
    assert source_bytes(load_material(measured)) == measured.stat().st_size
