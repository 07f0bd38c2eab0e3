"""Sampling a material whose lobes do not lie about a half vector, and noise in the verdict."""

import mitsuba as mi
import numpy as np
import pytest
from bsdf_checks import passes_chi2, samples_of
from helpers import random_pairs
from safetensors import safe_open
from stored_models import stored

import pipeline
from pipeline.config import compose
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.kinds.choice import kind_of
from pipeline.materials.single import load_material
from pipeline.model.lobes import KNOTS, Lobe, Mixture
from pipeline.model.model_file import read_model
from pipeline.quality.pair import Pair

HAIR = {"type": "hair"}


def neural(path):
    pipeline.register()
    return mi.load_dict({"type": "neural", "filename": str(path), "shared": True})


@pytest.mark.parametrize("degrees", [20, 75, 130])
def test_learned_lobes_draw_from_their_density(degrees):
    assert passes_chi2(neural(stored("3-hair")), degrees)


@pytest.mark.full
def test_hair_is_fitted_and_sampled_nearly_as_well_as_mitsuba_samples_it():
    run = pipeline.fit(HAIR, quiet=True)
    assert run.summary["quality"]["smape"] < 0.03
    assert run.summary["quality"]["verdict"] == "good"
    with safe_open(run.model_path, "numpy") as file:
        assert file.metadata()["format_version"] == "3"

    wi, _ = random_pairs(2**16)
    wi[:, 2] = np.abs(wi[:, 2])
    ours, theirs = (samples_of(bsdf, wi)[1] for bsdf in (neural(run.model_path), mi.load_dict(HAIR)))
    np.testing.assert_allclose(ours.mean(axis=0), theirs.mean(axis=0), rtol=0.04)
    assert np.square(ours).mean() < 2 * np.square(theirs).mean()


def test_a_fit_whose_sampling_misses_its_lobe_is_poor(fitted):
    model = read_model(fitted("gold").model_path)
    assert not model.mixture.learned_count  # They are only for what needs them.
    assert fitted("gold").summary["quality"]["noise"] == pytest.approx(1, abs=0.05)

    cosine = Mixture((Lobe("cosine", False, weights=(1.0,) * 2 * KNOTS),), model.mixture.albedo)
    material = load_material({"type": "roughconductor", "material": "Au", "distribution": "ggx", "alpha": 0.1})
    assessment = kind_of(material, compose({})).assess(Pair(material, NeuralBSDF(model.replace(mixture=cosine))))
    assert assessment.metrics.verdict == "poor"
    (clause,) = assessment.shortcomings
    assert "times the material's noise" in clause
    assert "more samples" in assessment.hint
