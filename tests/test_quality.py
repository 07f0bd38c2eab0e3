import io
import json

import numpy as np
import pytest
import torch
from helpers import events, in_full, preset
from PIL import Image

import pipeline
from pipeline.config import defaults
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.kinds.choice import kind_of
from pipeline.materials.single import load_material
from pipeline.model.encoding import Encoding, Support
from pipeline.quality import images
from pipeline.quality import plots as figures
from pipeline.quality.albedo import directional_albedo
from pipeline.quality.pair import Pair


def lambertian(albedo, support=None):
    """A network whose weights are set by hand to be exactly diffuse."""
    net = NeuralBSDF.untrained(Encoding(("cos_i",), support=support or Support()), width=1, depth=1, seed=0)
    with torch.no_grad():
        net.weights.zero_()[-3:] = np.log(albedo / np.pi) + 2
    return net


def assess(pair):
    return kind_of(pair.material, defaults()).assess(pair)


def test_figures_of_a_fit_that_is_known_to_be_a_fifth_too_bright():
    figures = assess(Pair(load_material({"type": "diffuse", "reflectance": 1}), lambertian(1.2))).metrics.as_dict()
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
    figures = assess(Pair(load_material({"type": "diffuse", "reflectance": 0.5}), lambertian(0.5))).metrics.as_dict()
    assert max(figures["smape"], figures["albedo_error_worst"], figures["energy_gain"]) < 1e-5
    assert figures["psnr"] > 100


def test_glass_conserves_energy_from_both_sides(fitted):
    albedo = directional_albedo(Pair(preset("glass"), fitted("glass").net), 2**13)
    assert albedo.curves == ["front", "back"]
    for scattered in (albedo.reference, albedo.fit):
        assert scattered[:, 0] == pytest.approx(0.99, abs=0.025)
    np.testing.assert_allclose(albedo.fit, albedo.reference, rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", [in_full("brushed"), "glass"])
def test_evaluate_writes_figures_and_pictures(name, fitted, command):
    folder = fitted(name).directory
    assert "sphere PSNR" in command("evaluate", f"run={folder}")
    assert json.loads((folder / "evaluation.json").read_text())["smape_own"] < 0.005
    for picture in ("lobes", "albedo", "evaluation_sphere"):
        assert np.asarray(Image.open(folder / f"{picture}.png")).std() > 10
        assert picture in events(folder).Tags()["images"]


def test_evaluate_notices_a_changed_material(tmp_path, command):
    (tmp_path / "m.yaml").write_text("type: diffuse")
    pipeline.fit("m.yaml", steps=1, out="run")
    (tmp_path / "m.yaml").write_text("type: roughplastic")
    assert "has changed since" in command("evaluate", "run=run", status=1)


def test_a_slice_evaluates():
    assert pipeline.fit("diffuse", experiment="slice").evaluate()["log_error"] < 2e-3


MIRROR, GREY = {"type": "conductor"}, {"type": "diffuse", "reflectance": 0.5}


@pytest.mark.parametrize(
    ("material", "lost"),
    [
        ({"type": "blendbsdf", "weight": 0.5, "a": MIRROR, "b": {"type": "diffuse", "reflectance": 1}}, 0.5),
        ({"type": "mask", "opacity": 0.5, "a": {"type": "twosided", "a": {"type": "diffuse", "reflectance": 1}}}, 0.5),
        ({"type": "twosided", "front": GREY, "back": MIRROR}, 1.0),
    ],
    ids=["half a mirror", "half a hole", "a mirror on the back"],
)
def test_energy_that_is_left_out_counts(material, lost, capsys):
    figures = assess(
        Pair(load_material(material), lambertian(0.5, Support(True, material["type"] == "mask")))
    ).metrics.as_dict()
    assert figures["albedo_error_worst"] == pytest.approx(lost, abs=0.01)
    assert figures["left_out"] == pytest.approx(lost, abs=0.03)
    assert figures["verdict"] == "poor"


@pytest.mark.full
def test_smooth_plastic_keeps_its_highlight_and_train_and_evaluate_agree(fitted):
    plastic = fitted({"type": "plastic"}, steps=500)
    assert plastic.summary["quality"]["psnr"] > 45
    for run in (plastic, fitted("sharp")):
        assert run.evaluate() == pytest.approx(run.summary["quality"])


def test_the_sphere_shows_the_reference_the_fit_and_their_difference():
    pair = Pair(load_material({"type": "diffuse", "reflectance": [0.5, 0.25, 0.25]}), lambertian(0.25))
    sphere = assess(pair).preview
    png = images.labelled_row(images.comparison(sphere.reference, sphere.fit))
    pixels = np.asarray(Image.open(io.BytesIO(png)))[images.LABEL_HEIGHT :] / 255
    reference, fit, error = np.split(pixels, 3, axis=1)
    middle = len(pixels) // 2
    assert (reference[middle, middle] ** 2.2 / fit[middle, middle] ** 2.2) == pytest.approx([2, 1, 1], rel=0.05)
    assert error[middle, middle].tolist() == pytest.approx(10 * (reference - fit)[middle, middle], abs=0.05)
    assert not pixels[0, 0].any()
    assert fit[:middle, :middle].mean() > 1.2 * fit[middle:, middle:].mean(), "the key light is at the upper left"


def test_the_plots_draw_the_reference_and_the_fit(monkeypatch):
    monkeypatch.setattr(figures, "to_png", lambda figure: figure)
    pair = Pair(load_material(GREY), lambertian(0.25))
    for axes in figures.lobe_slices(pair, pair.views(), (0, 30, 60, 80)).axes:
        (angles, reference), (_, fit) = (line.get_data() for line in axes.lines[:2])
        np.testing.assert_allclose(reference, 0.5 / np.pi * np.cos(np.radians(angles)), atol=1e-4)
        np.testing.assert_allclose(fit, reference / 2, rtol=1e-3)
    curves, errors = figures.albedo_curves(assess(pair).albedo, "grey").axes
    drawn = [line.get_ydata().mean() for line in (*curves.lines[:2], errors.lines[0])]
    assert drawn == pytest.approx([0.5, 0.25, 50], rel=1e-3)
