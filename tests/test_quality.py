import json

import numpy as np
import pytest
import torch
from helpers import events, preset
from PIL import Image

import pipeline
from pipeline.materials.material import load_material
from pipeline.network.encoding import Encoding
from pipeline.network.mlp import NeuralBSDF
from pipeline.quality.albedo import directional_albedo
from pipeline.quality.metrics import assess
from pipeline.quality.pair import Pair


def lambertian(albedo):
    """A network whose weights are set by hand to be exactly diffuse."""
    net = NeuralBSDF.untrained(Encoding(("cos_i",)), width=1, depth=1, seed=0)
    with torch.no_grad():
        net.weights.zero_()[-3:] = np.log(albedo / np.pi) + 2
    return net


def test_figures_of_a_fit_that_is_known_to_be_a_fifth_too_bright():
    figures = assess(Pair(load_material({"type": "diffuse", "reflectance": 1}), lambertian(1.2))).figures
    assert figures["smape_cosine"] == pytest.approx(0.4 / 2.2, rel=0.01)
    assert figures["smape_own"] == pytest.approx(0.4 / 2.2, rel=0.01)
    cosines = np.sqrt(np.linspace(0, 1, 1000))
    assert figures["log_error"] == pytest.approx(np.mean(np.log((np.pi + 1.2 * cosines) / (np.pi + cosines))), rel=0.01)
    for name in ("albedo_error", "albedo_error_worst", "energy_gain"):
        assert figures[name] == pytest.approx(0.2, abs=1e-3)
    assert figures["reciprocity_error"] < 1e-5
    assert 20 < figures["psnr"] < 30
    assert figures["verdict"] == "poor"


def test_an_exact_fit_has_no_error():
    figures = assess(Pair(load_material({"type": "diffuse", "reflectance": 0.5}), lambertian(0.5))).figures
    assert max(figures["smape"], figures["albedo_error_worst"], figures["energy_gain"]) < 1e-5
    assert figures["psnr"] > 100


def test_glass_conserves_energy_from_both_sides(fitted):
    albedo = directional_albedo(Pair(preset("glass"), fitted("glass").net), 2**13)
    assert albedo.curves == ["front", "back"]
    assert albedo.reference[:, 0] == pytest.approx(0.99, abs=0.025)


@pytest.mark.parametrize("name", ["brushed", "glass"])
def test_evaluate_writes_figures_and_pictures(name, fitted, python):
    folder = fitted(name).directory
    assert "sphere PSNR" in python("-m", "pipeline.evaluate", f"run={folder}")
    assert json.loads((folder / "evaluation.json").read_text())["smape_own"] < 0.005
    for picture in ("lobes", "albedo", "evaluation_sphere"):
        assert np.asarray(Image.open(folder / f"{picture}.png")).std() > 10
        assert picture in events(folder).Tags()["images"]


def test_evaluate_notices_a_changed_material(tmp_path, python):
    (tmp_path / "m.yaml").write_text("type: diffuse")
    pipeline.fit("m.yaml", steps=1, out="run")
    (tmp_path / "m.yaml").write_text("type: roughplastic")
    assert "has changed since" in python("-m", "pipeline.evaluate", "run=run", status=1)


def test_a_slice_evaluates():
    assert pipeline.fit("diffuse", experiment="slice").evaluate()["log_error"] < 2e-3
