"""The gains that give a small network its material's albedo."""

import dataclasses
import json
from types import SimpleNamespace

import mitsuba as mi
import numpy as np
import pytest
from bsdf_checks import load_neural
from helpers import values_of
from stored_models import stored

import pipeline
from pipeline import spherical
from pipeline.model.calibration import UNCALIBRATED, parse_calibration
from pipeline.model.model_file import read_model

PLASTIC = {"type": "roughplastic", "alpha": 0.4, "diffuse_reflectance": {"type": "rgb", "value": [0.05, 0.2, 0.6]}}
TINY = {"model": {"width": 2, "depth": 1, "inputs": "few"}, "steps": 1000}


def albedo_by_quadrature(bsdf, degrees):
    """Sum Mitsuba's `eval` over a regular grid of wo."""
    cosines, azimuths = (x.ravel() for x in np.meshgrid(*[(np.arange(128) + 0.5) / 128] * 2))
    wo = spherical.from_angles(cosines, 2 * np.pi * azimuths)
    wi = spherical.from_angles(np.full(len(wo), np.cos(np.radians(degrees))), 0.3)
    return 2 * np.pi * values_of(bsdf, wi, wo).mean(axis=0)


def test_a_tiny_network_gets_its_albedo_at_any_angle(fitted):
    plain, calibrated = (fitted(PLASTIC, **TINY, calibrate=choice) for choice in (False, True))
    angles = (3, 17, 41, 58, 72, 81)
    truth = np.array([albedo_by_quadrature(mi.load_dict(PLASTIC), degrees) for degrees in angles])

    def worst_error(run):
        bsdf = load_neural(run)
        found = np.array([albedo_by_quadrature(bsdf, degrees) for degrees in angles])
        return (np.abs(found - truth).mean(axis=1) / truth.mean(axis=1)).max()

    assert worst_error(plain) > 0.03
    assert worst_error(calibrated) < 0.01
    assert calibrated.summary["quality"]["albedo_error_worst"] < 0.01
    assert not read_model(plain.model_path).encoding.calibration


def test_a_network_that_is_close_enough_is_left_as_it_is(fitted):
    run = fitted(PLASTIC, **TINY, calibrate=True, goal={"albedo_error": 0.9})
    assert not read_model(run.model_path).encoding.calibration


def test_a_model_that_is_trained_further_is_saved_as_it_runs():
    net = pipeline.load(stored("4-calibration"))
    wi = spherical.from_angles(np.linspace(0.01, 1, 50), 0.0)
    wo = spherical.from_angles(np.full(50, 0.7), 2.0)
    net(wi, wo).sum().backward()
    net.weights.data -= 1e-3 * net.weights.grad.sign()
    net.save("further.safetensors")
    assert read_model("further.safetensors").encoding.calibration == net.encoding.calibration != UNCALIBRATED
    found = values_of(load_neural(SimpleNamespace(model_path="further.safetensors")), wi, wo)
    np.testing.assert_allclose(found, net(wi, wo).detach().numpy(), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("steps", [0, 10])
def test_init_keeps_the_gains_until_the_network_changes(fitted, steps):
    first = fitted(PLASTIC, **TINY, calibrate=True)
    run = pipeline.fit(PLASTIC, init=first, steps=steps, quiet=True)
    before, after = (read_model(one.model_path).encoding.calibration for one in (first, run))
    assert before
    assert after == (UNCALIBRATED if steps else before)


def test_the_gains_are_linear_between_their_knots():
    model = read_model(stored("4-calibration"))
    model.replace(encoding=dataclasses.replace(model.encoding, calibration=UNCALIBRATED)).save("plain.safetensors")
    wi = spherical.from_angles(np.linspace(0.01, 1, 50), 0.0)
    wo = spherical.from_angles(np.full(50, 0.7), 2.0)
    with_gains, without = (
        np.array(model.encoding.gamut.from_srgb(pipeline.load(path)(wi, wo).detach().numpy().T))
        for path in (stored("4-calibration"), "plain.safetensors")
    )
    knots, gains = dataclasses.astuple(model.encoding.calibration)
    expected = [np.interp(np.sqrt(1 - wi[:, 2] + 1e-6), knots, channel) for channel in np.transpose(gains)]
    np.testing.assert_allclose(with_gains / without, expected, rtol=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        '{"knots": [0.5], "gains": [[1, 1, 1]]}',
        '{"knots": [0.5, 0.5], "gains": [[1, 1, 1], [1, 1, 1]]}',
        '{"knots": [0, 1], "gains": [[1, 1, 1]]}',
        '{"knots": [0, 1], "gains": [[1, 1, 1], [1, -1, 1]]}',
        '{"knots": [0, NaN], "gains": [[1, 1, 1], [1, 1, 1]]}',
    ],
)
def test_a_damaged_calibration_is_refused(text):
    with pytest.raises(ValueError, match="calibration"):
        parse_calibration(json.loads(text))
