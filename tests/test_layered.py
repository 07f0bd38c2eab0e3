"""The `layered` plugin, against closed forms, and against light that is simply followed through the layers."""

import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
from bsdf_checks import furnace, load_neural, samples_of
from helpers import SMALL, in_full, interaction, preset, thinned, values_of

import pipeline
from pipeline import spherical
from pipeline.errors import PipelineError
from pipeline.frameworks.host import on_host
from pipeline.readers.descriptions import dictionary

SMOOTH = {"type": "dielectric", "int_ior": 1.5, "ext_ior": 1.0}
ROUGH = {"type": "roughdielectric", "distribution": "ggx", "alpha": 0.25, "int_ior": 1.5, "ext_ior": 1.0}
METAL = {"type": "roughconductor", "distribution": "ggx", "alpha": 0.3, "material": "Cu"}
WHITE = {"type": "diffuse", "reflectance": 1.0}
COUNT = 2**17


def layered(coat, base, **slab):
    return {"type": "layered", "coat": coat, "base": base, **slab}


def load(description):
    pipeline.register()
    return dictionary.instantiate(dictionary.clean(description), "test")


def repeated(cosine, count=COUNT):
    return np.tile(np.float32([np.sqrt(1 - cosine**2), 0, cosine]), (count, 1))


def energy_by_octant(wo, energy):
    """The energy that leaves forwards or backwards, up or down, and steeply or not."""
    index = (wo[:, 0] > 0) + 2 * (wo[:, 2] > 0) + 4 * (np.abs(wo[:, 2]) > 0.7)
    return np.stack([np.bincount(index, channel, 8) for channel in energy.T], axis=1) / len(wo)


def energy_of_eval(bsdf, cosine):
    """Integrate eval over the sphere, at the points of a Fibonacci spiral."""
    index = np.arange(4 * COUNT) + 0.5
    wo = spherical.from_angles(1 - 2 * index / len(index), index * np.pi * (3 - np.sqrt(5)))
    importance = mi.BSDFContext(mi.TransportMode.Importance)
    return energy_by_octant(wo, 4 * np.pi * values_of(bsdf, repeated(cosine, len(wo)), wo, importance))


def energy_of_plain_walks(interfaces, depths, cosine):
    """Bounce between Mitsuba's own BSDFs, through slabs that only absorb. Nothing of the plugin is used."""
    bsdfs = [mi.load_dict(interface) for interface in interfaces]
    rng = np.random.default_rng(0)
    direction = -repeated(cosine)
    weight = np.ones((COUNT, 3))
    place = np.zeros(COUNT, int)
    is_blurred = np.zeros(COUNT, bool)
    for _ in range(24):
        here = place.copy()
        for index, bsdf in enumerate(bsdfs):
            on_it = here == index
            if on_it.sum() < 2:
                continue
            wo, factor, _, _, kind, *_ = scattered(bsdf, -direction[on_it], rng)
            direction[on_it] = wo
            weight[on_it] *= factor
            is_blurred[on_it] |= kind & +mi.BSDFFlags.Delta == 0
            goes_up = wo[:, 2] > 0
            depth = np.array([[0] * 3, *depths, [0] * 3])[np.where(goes_up, index, index + 1)]
            weight[on_it] *= np.exp(-depth / np.maximum(np.abs(wo[:, 2:]), 1e-6))
            place[on_it] = np.where(factor.any(axis=1), np.where(goes_up, index - 1, index + 1), -1)
    has_left = (place < 0) | (place >= len(bsdfs))
    return energy_by_octant(direction, weight * (has_left & is_blurred)[:, None])


def scattered(bsdf, wi, rng):
    def draw(wi, numbers):
        importance = mi.BSDFContext(mi.TransportMode.Importance)
        sample, weight = bsdf.sample(importance, interaction(wi), numbers.x, mi.Point2f(numbers.yz))
        return sample.wo, weight, sample.pdf, sample.eta, sample.sampled_type

    return on_host(draw, wi, rng.random((len(wi), 3)))


TINT = [0.05, 0.3, 0.8]
WATER = {"type": "dielectric", "int_ior": 1.33, "ext_ior": 1.0}
STACKS = {
    "rough coat": ([ROUGH, METAL], [TINT]),
    "two coats": ([WATER, ROUGH | {"ext_ior": 1.33, "int_ior": 1.8}, METAL], [TINT, TINT[::-1]]),
    "two rough coats": ([ROUGH | {"alpha": 0.1, "int_ior": 1.3}, ROUGH | {"ext_ior": 1.3}, METAL], [TINT, TINT]),
    "frosted pane": ([ROUGH, ROUGH | {"int_ior": 1.0, "ext_ior": 1.5}], [TINT]),
    "over a mirror": ([ROUGH, {"type": "conductor", "material": "Au"}], [TINT]),
}


@pytest.mark.parametrize("name", thinned(STACKS, "two coats", "two rough coats", "frosted pane"))
def test_eval_and_sample_scatter_the_light_as_a_plain_walk_does(name):
    interfaces, depths = STACKS[name]
    description = interfaces[-1]
    for coat, depth in zip(interfaces[-2::-1], depths[::-1], strict=True):
        description = layered(coat, description, optical_depth=depth)
    bsdf = load(description)

    truth = energy_of_plain_walks(interfaces, depths, cosine=0.6)
    wo, weight, _, _, kind = scattered(bsdf, repeated(0.6), np.random.default_rng(1))
    of_sample = energy_by_octant(wo, weight * (kind & +mi.BSDFFlags.Delta == 0)[:, None])
    assert np.abs(of_sample - truth).sum() < 0.02 * truth.sum()
    assert np.abs(energy_of_eval(bsdf, 0.6) - truth).sum() < 0.03 * truth.sum()


def test_a_smooth_coat_over_diffuse_is_nonlinear_plastic_and_its_mirror_is_a_delta_lobe():
    colour = [0.2, 0.5, 0.9]
    ours = load(layered(SMOOTH, {"type": "diffuse", "reflectance": colour}))
    plastic = load(SMOOTH | {"type": "plastic", "diffuse_reflectance": colour, "nonlinear": True})
    wo = spherical.from_angles(np.linspace(0.1, 1, COUNT), np.arange(COUNT))
    found, expected = (values_of(x, repeated(0.4), wo).reshape(4, -1, 3).mean(axis=1) for x in (ours, plastic))
    np.testing.assert_allclose(found, expected, rtol=0.015)

    wo, weight, _, _, kind = scattered(ours, repeated(0.4), np.random.default_rng(0))
    is_mirrored = kind == +mi.BSDFFlags.DeltaReflection
    np.testing.assert_allclose(wo[is_mirrored], repeated(0.4)[is_mirrored] * [-1, -1, 1], atol=1e-6)
    assert (weight[:, 0] * is_mirrored).mean() == pytest.approx(mi.fresnel(0.4, 1.5)[0][0], rel=0.02)


def test_a_deep_slab_reflects_what_chandrasekhars_h_function_says():
    """For isotropic scattering in a half-space, the albedo is 1 - √(1 - ω) H(μ)."""
    albedos = np.array([0.3, 0.7, 0.9])
    mu = (np.arange(200) + 0.5) / 200
    h = np.ones((3, 200))
    for _ in range(50):
        h = 1 / (np.sqrt(1 - albedos)[:, None] + albedos[:, None] / 2 * (h * mu) @ (1 / (mu + mu[:, None])) / 200)
    expected = 1 - np.sqrt(1 - albedos) * h[:, 120]

    slab = load(layered({"type": "null"}, WHITE, optical_depth=50.0, albedo=albedos.tolist()))
    np.testing.assert_allclose(energy_of_eval(slab, mu[120]).sum(axis=0), expected, rtol=0.015)
    np.testing.assert_allclose(samples_of(slab, repeated(mu[120]))[1].mean(axis=0), expected, rtol=0.02)


def test_with_nothing_absorbed_it_passes_a_white_furnace():
    milk = layered(SMOOTH, WHITE, optical_depth=[0.5, 1.0, 2.0], albedo=1.0, g=0.4)
    np.testing.assert_allclose(furnace(load(milk), spp=256), 1, rtol=0.015)


def test_it_runs_in_a_scalar_variant():
    mi.set_variant("scalar_rgb")
    bsdf = load(layered(SMOOTH, WHITE, optical_depth=0.5, albedo=1.0))
    si = dr.zeros(mi.SurfaceInteraction3f)
    si.wi = mi.Vector3f(0.6, 0, 0.8)
    rng = np.random.default_rng(0)
    weights = [bsdf.sample(mi.BSDFContext(), si, rng.random(), rng.random(2).tolist())[1][0] for _ in range(40)]
    assert np.mean(weights) == pytest.approx(1, abs=0.01)
    wo = np.abs(spherical.uniform_sphere(rng, 40))
    values = [bsdf.eval(mi.BSDFContext(), si, mi.Vector3f(*w))[0] for w in wo]

    # A walk is seeded by its directions, so the vectorised variant takes the very same ones.
    mi.set_variant("llvm_ad_rgb")
    bsdf = load(layered(SMOOTH, WHITE, optical_depth=0.5, albedo=1.0))
    expected = values_of(bsdf, np.tile(np.float32([0.6, 0, 0.8]), (len(wo), 1)), wo)[:, 0]
    assert expected.mean() > 0.05
    np.testing.assert_allclose(values, expected, rtol=1e-3, atol=1e-6)


def test_a_textured_slab_is_the_uniform_one_at_each_point():
    depths = {"type": "checkerboard", "color0": 0.1, "color1": 1.0}
    textured = load(layered(SMOOTH, WHITE, optical_depth=depths))
    for uv, depth in (((0.25, 0.25), 0.1), ((0.75, 0.25), 1.0)):

        def weight(wi, numbers, uv=uv):
            si = interaction(wi)
            si.uv = mi.Point2f(*(dr.opaque(mi.Float, x) for x in uv))
            return textured.sample(mi.BSDFContext(), si, numbers.x, mi.Point2f(numbers.yz))[1]

        found = on_host(weight, repeated(0.8), np.random.default_rng(0).random((COUNT, 3))).mean()
        truth = energy_of_plain_walks([SMOOTH, WHITE], [[depth] * 3], 0.8).sum() / 3 + mi.fresnel(0.8, 1.5)[0][0]
        assert found == pytest.approx(truth, rel=0.02)


def test_a_walk_that_cannot_leave_still_ends():
    """Under so high an index almost all light is reflected back in, and nothing absorbs it."""
    trap = load(layered(SMOOTH | {"int_ior": 1000.0}, WHITE, optical_depth=1000.0, albedo=1.0))
    wi = np.vstack([repeated(0.8, 4096), [[1, 0, 0], [1, 0, 1e-7]]])
    assert np.isfinite(scattered(trap, wi, np.random.default_rng(0))[1]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"optical_depth": -1.0}, "optical_depth: -1.0 is out of range"),
        ({"optical_depth": [0.1, 0.2, float("inf")]}, "optical_depth"),
        ({"albedo": 1.2}, "albedo: 1.2 is out of range"),
        ({"g": 1.0}, "g: 1.0 is out of range"),
        ({"coat": METAL}, "the coat is opaque"),
        ({"base": None}, "base is missing"),
        ({"depth": 1.0}, "depth"),
    ],
)
def test_nonsense_is_named(change, message):
    description = {key: value for key, value in (layered(SMOOTH, WHITE) | change).items() if value is not None}
    with pytest.raises(PipelineError, match=message):
        pipeline.fit(description)


def test_mitsubas_own_loader_refuses_nonsense_too():
    pipeline.register()
    with pytest.raises(RuntimeError, match="optical_depth is -1"):
        mi.load_dict(layered(SMOOTH, WHITE, optical_depth=-1.0))


@pytest.mark.parametrize("name", ["car_paint", in_full("ceramic"), in_full("wax")])
def test_a_preset_is_probed_as_noisy_and_symmetric(name):
    traits = preset(name).traits
    assert traits.is_noisy
    assert traits.isotropic and traits.reciprocal
    assert traits.has_delta == (name == "ceramic")


@pytest.mark.slow
def test_a_fit_has_the_colour_of_the_layers_and_keeps_their_mirror(fitted):
    """The truth is Mitsuba's plastic, which is exact. A loss that learned the median would be a third too dark."""
    colour = [0.2, 0.5, 0.9]
    run = fitted(layered(SMOOTH, {"type": "diffuse", "reflectance": colour}), steps=1000, **SMALL)
    plastic = load(SMOOTH | {"type": "plastic", "diffuse_reflectance": colour, "nonlinear": True})
    found, expected = (samples_of(x, repeated(0.5))[1].mean(axis=0) for x in (load_neural(run, shared=True), plastic))
    np.testing.assert_allclose(found, expected, rtol=0.015)

    summary = run.summary
    assert summary["quality"]["verdict"] == "good"
    assert (summary["engine"], summary["recompiles"]) == ("fused", 0)
    assert summary["kernels_per_step"] == pytest.approx(1 / summary["steps_per_launch"])
