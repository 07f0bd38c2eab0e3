"""Scoring a sampler: a right one passes the χ² test, a wrong one fails, and the variance is the true one."""

import re

import mitsuba as mi
import numpy as np
import pytest
import torch
from helpers import ROOT, in_full, interaction

import pipeline
from pipeline.config import material_setting
from pipeline.domains.uniform import UniformDomain
from pipeline.frameworks.host import on_host
from pipeline.materials.single import load_material
from pipeline.quality import chi_square, samplers
from pipeline.quality.pair import Pair

GREY = {"type": "diffuse", "reflectance": 0.5}


def grey(wi, wo, **_):
    return (0.5 * wo[:, 2:].clamp(min=0) / torch.pi).expand(-1, 3) * (wi[:, 2:] > 0)


def power_cosine(exponent):
    def sample(wi, u, **_):
        z = (1 - u[:, 0]) ** (1 / (exponent + 1))
        radius, angle = (1 - z * z).sqrt(), 2 * torch.pi * u[:, 1]
        return torch.stack([radius * angle.cos(), radius * angle.sin(), z], dim=1)

    return sample, lambda wi, wo, **_: (exponent + 1) / (2 * torch.pi) * wo[:, 2] ** exponent


def of_mitsuba(entries):
    """A BSDF's own functions, as a user would wrap them."""
    bsdf = mi.load_dict(entries)

    def draw(wi, u):
        sample, weight = bsdf.sample(mi.BSDFContext(), interaction(wi), u.z, mi.Point2f(u.xy))
        return sample.wo, weight

    def sample(wi, u):
        wo, weight = on_host(draw, wi.numpy(), u.numpy())
        return torch.from_numpy(np.where(weight.any(axis=1, keepdims=True), wo, 0))

    def pdf(wi, wo):
        found = on_host(lambda wi, wo: bsdf.pdf(mi.BSDFContext(), interaction(wi), wo), wi.numpy(), wo.numpy())
        return torch.from_numpy(found)

    return sample, pdf


def metal(alpha, **more):
    return {"type": "roughconductor", "distribution": "ggx", "alpha": alpha, **more}


def score_alone(setting, sampler=None):
    """Score one sampler, or the source's, without the time that the other metrics and our lobes take."""
    material = load_material(material_setting(setting))
    users = {"yours": samplers.users_sampler(*sampler)} if sampler else {}
    scores = samplers.score_samplers(Pair(material, grey), UniformDomain(material.surface), users)
    return scores["yours" if sampler else "source"]


def test_the_variance_is_the_true_one_beside_our_lobes_and_the_source():
    sample, pdf = power_cosine(0)
    scores = pipeline.score(grey, GREY, sample=sample, pdf=pdf, threads=1)
    yours, lobes, source = (scores["sampling"][name] for name in ("yours", "lobes", "source"))
    assert scores["smape"] < 1e-5
    assert yours["variance"] == pytest.approx(1 / 12, rel=0.01)  # Its weight is cos θ, which is uniform.
    assert max(lobes["variance"], source["variance"]) < 1e-4
    for score in (yours, lobes, source):
        assert score["mean"] == pytest.approx(0.5, rel=0.01)
        assert (score["passes_chi2"], score["missed"]) == (True, 0)


def _wrong_samplers():
    sample, pdf = power_cosine(1)

    def drops_a_sector(wi, u):
        return sample(wi, u) * (u[:, 1:2] > 0.01)

    def wrong_when_grazing(wi, u):
        return torch.where(wi[:, 2:] < 0.25, power_cosine(1.2)[0](wi, u), sample(wi, u))

    def with_a_spike(wi, u):
        return torch.where(u[:, 2:] < 0.01, wi * torch.tensor([-1, -1, 1]), sample(wi, u))

    return {
        "a density 3% too high": (sample, lambda wi, wo: 1.03 * pdf(wi, wo)),
        "a density 3% too low": (sample, lambda wi, wo: 0.97 * pdf(wi, wo)),
        "another exponent": (power_cosine(1.1)[0], pdf),
        "one number for both angles": (lambda wi, u: sample(wi, u[:, [0, 0]]), pdf),
        "a sector dropped": (drops_a_sector, pdf),
        "wrong at one angle": (wrong_when_grazing, pdf),
        "an undeclared mirror": (with_a_spike, pdf),
        "always failing": (lambda wi, u: 0 * u, pdf),
    }


@pytest.mark.parametrize("fault", _wrong_samplers())
def test_a_wrong_sampler_fails(fault):
    score = score_alone(GREY, _wrong_samplers()[fault])
    assert score["chi2_p"] < 1e-5
    assert score["passes_chi2"] is False


@pytest.mark.parametrize(
    ("sampled", "passes"),
    [(metal(0.002), True), (metal(0.0021), False), in_full(metal(0.002, distribution="beckmann"), False)],
)
def test_a_very_narrow_lobe_is_told_from_one_that_is_nearly_the_same(sampled, passes):
    sampler = (of_mitsuba(sampled)[0], of_mitsuba(metal(0.002))[1])
    assert score_alone(metal(0.002), sampler)["passes_chi2"] is passes


def test_a_sampler_that_never_goes_somewhere_passes_but_misses_that_light():
    sample, pdf = power_cosine(1)
    half = (lambda wi, u: sample(wi, u * torch.tensor([1, 0.5, 1])), lambda wi, wo: 2 * pdf(wi, wo) * (wo[:, 1] >= 0))
    score = score_alone(GREY, half)
    assert score["passes_chi2"]
    assert score["missed"] == pytest.approx(0.5, abs=0.02)
    assert score["mean"] == pytest.approx(0.25, rel=0.01)


@pytest.mark.parametrize(
    "material",
    [
        *("sharp", "glass", {"type": "plastic"}, metal(0.0003, distribution="beckmann")),
        *map(in_full, ("gold", "brushed", "plastic", "principled", {"type": "hair"})),
    ],
)
def test_the_sources_own_sampling_passes(material):
    assert score_alone(material)["passes_chi2"]


def test_a_measured_materials_own_sampling_passes(measured):
    assert all(score_alone(path)["passes_chi2"] for path in measured[:2])


def test_the_p_values_of_a_right_sampler_are_not_too_small():
    def p_value(rng):
        wo = rng.normal(size=(2**13, 3))
        wo /= np.linalg.norm(wo, axis=1, keepdims=True)
        found = chi_square.statistic(wo, np.ones(len(wo), bool), lambda w: np.full(len(w), 0.25 / np.pi), wo[:0], rng)
        return chi_square.p_value([found])

    p_values = np.array([p_value(np.random.default_rng(seed)) for seed in range(100)])
    assert (p_values < 0.05).mean() < 0.1
    assert 0.45 < p_values.mean() < 0.7


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"pdf": None}, "both sample and pdf"),
        ({"sample": lambda wi, u: u}, "sample gave .* unit vectors"),
        ({"sample": lambda wi, u: (wi, u)}, "sample gave a tuple"),
        ({"pdf": lambda wi, wo: wo}, r"pdf gave the shape \[\d+, 3\]"),
        ({"pdf": lambda wi, wo: wo[:, 0]}, "pdf gave -.* densities of 0 or more"),
    ],
)
def test_a_mistake_is_named(functions, message):
    given = dict(zip(("sample", "pdf"), power_cosine(1), strict=True)) | functions
    with pytest.raises(pipeline.PipelineError, match=message):
        pipeline.score(grey, GREY, **given, threads=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("material", "settings"),
    [
        ({"type": "diffuse", "reflectance": {"type": "checkerboard"}}, {"texture": {"resolution": 4}}),
        in_full("gold", {"vary": {"alpha": [0.1, 0.4]}}),
        in_full("car_paint", {}),
    ],
)
def test_a_material_that_varies_or_is_noisy_is_scored(material, settings):
    sample, pdf = power_cosine(1)
    points = set()

    def noting_pdf(wi, wo, **where):
        points.update(tuple(point[0].tolist()) for point in where.values())
        return pdf(wi, wo)

    scores = pipeline.score(grey, material, sample=sample, pdf=noting_pdf, threads=1, **settings)["sampling"]
    assert [score["passes_chi2"] for score in scores.values()] == [True, True, True if settings else None]
    assert len(points) == (8 if settings else 0)
    assert scores["lobes"]["mean"] == pytest.approx(0.5, rel=0.05)


@pytest.mark.slow
def test_the_manuals_example_finds_the_cosine_right_but_noisy():
    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/comparing.md").read_text("utf-8"), re.DOTALL)
    names = {}
    exec(compile(script, "comparing", "exec"), names)
    yours, lobes, source = names["sampling"].values()
    assert all(score["passes_chi2"] for score in (yours, lobes, source))
    assert yours["variance"] > 100 * lobes["variance"]
    assert lobes["variance"] == pytest.approx(source["variance"], rel=0.2)
    assert yours["mean"] == pytest.approx(source["mean"], rel=0.02)
