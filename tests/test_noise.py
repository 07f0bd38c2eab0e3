"""Fits of noisy references: they learn the mean, their figures are true, and the manual's simulators run."""

import re

import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
from bsdf_checks import load_neural, samples_of
from helpers import ROOT, SMALL, interrupted, same_weights, thinned, values_of

import pipeline
from pipeline import spherical
from pipeline.errors import PipelineError
from pipeline.materials.single import load_material

GLOSSY = {"type": "roughplastic", "distribution": "ggx", "alpha": 0.25, "diffuse_reflectance": 0.4}


class Noisy(pipeline.Reference):
    """A Mitsuba BSDF, times a random factor whose mean is 1."""

    def __init__(self, factor):
        self.bsdf = mi.load_dict(GLOSSY)
        self.factor = factor

    def estimate(self, si, wo, sampler):
        return self.bsdf.eval(mi.BSDFContext(), si, wo) * self.factor(sampler.next_1d())


class Rays(pipeline.Reference):
    def __init__(self, description):
        self.bsdf = mi.load_dict(description)

    def scatter(self, si, sampler):
        sample, weight = self.bsdf.sample(mi.BSDFContext(), si, sampler.next_1d(), sampler.next_2d())
        return sample.wo, weight


FACTORS = {
    "rare": lambda u: dr.select(u < 0.05, 20.0, 0.0),
    "heavy-tailed": lambda u: 0.6 * (1 - u) ** -0.4,
    "negative": lambda u: 6 * u - 2,
}


def one_in_2000_is_bright(u):
    return dr.select(u < 1 / 2000, 1000.5, 0.5)


def pairs(count=8192):
    """Cosine-distributed pairs, as the metrics take."""
    rng = np.random.default_rng(7)
    return (spherical.from_angles(np.sqrt(rng.random(count)), 2 * np.pi * rng.random(count)) for _ in range(2))


def fit_and_truth(run, description=GLOSSY):
    wi, wo = pairs()
    return run.net(wi, wo).detach().numpy(), values_of(mi.load_dict(description), wi, wo)


@pytest.mark.slow
@pytest.mark.parametrize("noise", thinned(FACTORS, "rare"))
def test_a_fit_learns_the_mean_and_reports_its_true_error(noise):
    run = pipeline.fit(Noisy(FACTORS[noise]), steps=2000, model={"width": 8, "depth": 1}, quiet=True)
    fit, truth = fit_and_truth(run)
    assert fit.mean() == pytest.approx(truth.mean(), rel=0.015)
    quality = run.summary["quality"]
    assert quality["smape_cosine"] == pytest.approx(
        spherical.smape(fit, truth), rel=0.25, abs=quality["smape_noise"] / 3
    )


@pytest.mark.slow
def test_the_score_of_a_noisy_reference_ranks_the_mean_above_the_median():
    def scaled(factor):
        exact = mi.load_dict(GLOSSY)
        return lambda wi, wo: factor * values_of(exact, wi.numpy(), wo.numpy())

    reference = Noisy(FACTORS["heavy-tailed"])
    right, median = (pipeline.score(scaled(factor), reference) for factor in (1.0, 0.6 * 2**0.4))
    assert (right["verdict"], median["verdict"]) == ("good", "poor")
    assert right["smape"] < 0.015
    assert median["smape"] == pytest.approx(0.23, abs=0.015)
    assert median["albedo_error"] == pytest.approx(0.21, abs=0.03)


def test_rare_outliers_are_found_though_most_estimates_agree():
    assert load_material(Noisy(one_in_2000_is_bright)).traits.is_sparse
    assert load_material(Noisy(lambda u: 0.3 * (1 - u) ** -0.7)).traits.is_sparse
    assert not load_material(Noisy(lambda u: 2 * u)).traits.is_sparse


@pytest.mark.slow
def test_a_fit_keeps_the_light_of_rare_outliers():
    run = pipeline.fit(Noisy(one_in_2000_is_bright), steps=2000, model={"width": 8, "depth": 1}, quiet=True)
    fit, truth = fit_and_truth(run)
    assert fit.mean() == pytest.approx(truth.mean(), rel=0.015)


def test_a_loss_that_learns_the_median_is_warned_of(caplog):
    pipeline.batches(Noisy(FACTORS["rare"]), loss="log_l1")
    assert "too dark" in caplog.text


@pytest.mark.slow
def test_rays_alone_are_enough_to_fit_and_resume_exactly(monkeypatch, tmp_path):
    settings = {"steps": 1500, "model": {"width": 16, "depth": 2}, "quiet": True}
    run = pipeline.fit(Rays(GLOSSY), **settings)
    fit, truth = fit_and_truth(run)
    assert spherical.smape(fit, truth) < 0.03
    assert run.summary["quality"]["verdict"] == "good"
    assert "neural_eval" in run.export("glsl").read_text("utf-8")

    interrupted(monkeypatch, Rays(GLOSSY), out="broken", **settings)
    with pytest.raises(PipelineError, match="has changed"):
        pipeline.fit(Rays(GLOSSY | {"alpha": 0.5}), resume="broken")
    pipeline.fit(Rays(GLOSSY), resume="broken", quiet=True)
    assert same_weights(run.directory, tmp_path / "broken")


@pytest.mark.full
def test_an_exact_reflection_among_the_rays_becomes_a_delta_lobe():
    plastic = {"type": "plastic", "diffuse_reflectance": 0.3}
    run = pipeline.fit(Rays(plastic), steps=500, quiet=True, **SMALL)
    wi = np.tile(np.float32([np.sqrt(0.91), 0, 0.3]), (2**16, 1))
    energies = []
    for bsdf in (load_neural(run, shared=True), mi.load_dict(plastic)):
        _, weight, _, _, kind, *_ = samples_of(bsdf, wi)
        is_mirror = kind == +mi.BSDFFlags.DeltaReflection
        energies.append([(weight[:, 0] * is_mirror).mean(), (weight[:, 0] * ~is_mirror).mean()])
    np.testing.assert_allclose(*energies, rtol=0.04)


class Silent(pipeline.Reference):
    pass


class OnlyADirection(pipeline.Reference):
    def scatter(self, si, sampler):
        return si.wi


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (Silent, {}, "neither an estimate method nor a scatter method"),
        (OnlyADirection, {}, "scatter returned"),
        (lambda: Rays(GLOSSY), {"loss": "mse"}, "only scatters rays"),
        (lambda: "gold", {"loss": "contrastive"}, "nothing but scatter"),
        (lambda: "gold", {"sampling.repeats": 0}, "sampling.repeats=0 is out of range"),
    ],
)
def test_a_mistake_is_named(make, settings, message):
    with pytest.raises(PipelineError, match=message):
        pipeline.fit(make(), **settings)


@pytest.mark.slow
def test_the_manuals_two_simulators_agree():
    """Both follow light through the same dust: one asks for a given wo, and the other lets it go where it will."""
    page = (ROOT / "docs/simulations.md").read_text("utf-8")
    script = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    assert script.count("steps=4000") == 2
    names = {"__name__": "__main__"}
    exec(compile(script.replace("steps=4000", "steps=2500, model={'width': 16, 'depth': 2}"), "page", "exec"), names)

    wi, wo = pairs()
    by_values, by_rays = (names[run].net(wi, wo).detach().numpy() for run in ("from_values", "from_rays"))
    assert spherical.smape(by_values, by_rays) < 0.05
    np.testing.assert_allclose(by_values.mean(axis=0), by_rays.mean(axis=0), rtol=0.015)
    assert [names[run].summary["quality"]["verdict"] for run in ("from_values", "from_rays")] == ["good"] * 2


@pytest.mark.slow
def test_a_glinting_texture_keeps_its_light_at_coarse_levels():
    normals = np.dstack([np.random.default_rng(0).normal(0, 0.15, (32, 32, 2)), np.ones((32, 32))])
    bitmap = {"type": "bitmap", "raw": True, "bitmap": mi.Bitmap(np.float32(spherical.normalized(normals) / 2 + 0.5))}
    metal = {"type": "roughconductor", "distribution": "ggx", "alpha": 0.05}
    source = {"type": "normalmap", "normalmap": bitmap, "bsdf": metal}
    run = pipeline.fit(source, steps=2500, model={"width": 24, "depth": 2}, quiet=True)

    rng = np.random.default_rng(1)
    si = dr.zeros(mi.SurfaceInteraction3f)
    si.wi, si.uv = mi.Vector3f(0.5, 0, 0.866), mi.Point2f(rng.random((2, 2**16), np.float32))
    si.dp_du, si.dp_dv, si.n = mi.Vector3f(1, 0, 0), mi.Vector3f(0, 1, 0), mi.Normal3f(0, 0, 1)
    si.sh_frame = mi.Frame3f(si.dp_du, si.dp_dv, mi.Vector3f(si.n))
    choice, *square = map(mi.Float, rng.random((3, 2**16), np.float32))

    def albedo(bsdf):
        return np.mean(bsdf.sample(mi.BSDFContext(), si, choice, mi.Point2f(*square))[1].numpy())

    assert albedo(load_neural(run, level=4, shared=True)) == pytest.approx(albedo(mi.load_dict(source)), rel=0.05)
    assert run.summary["quality"]["levels"]["4"]["albedo_error"] < 0.05
