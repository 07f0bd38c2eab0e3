"""A varying model that a user has trained further is saved with levels and sampling lobes that suit it."""

from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
import torch
from helpers import interaction
from texture_sets import bitmap

import pipeline
from pipeline.model.model_file import read_model

pytestmark = pytest.mark.slow

SIDE = 8
UP = torch.tensor([0.0, 0, 1])
LEFT = (0.25, 0.5)


def halves():
    """Red and opaque on the left, and blue and half transparent on the right."""
    is_left = np.broadcast_to(np.arange(SIDE)[:, None] < SIDE // 2, (SIDE, SIDE, 1))
    paint = {"type": "diffuse", "reflectance": bitmap(np.where(is_left, [0.8, 0.1, 0.1], [0.1, 0.1, 0.8]))}
    return {"type": "mask", "opacity": bitmap(np.where(is_left, 1.0, 0.5)), "paint": paint}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    mi.set_variant("llvm_ad_rgb")
    out = tmp_path_factory.mktemp("halves") / "run"
    return pipeline.fit(halves(), out=out, steps=600, model={"width": 16, "depth": 2}, threads=1, quiet=True).model_path


def load_neural(path, **more):
    pipeline.register()
    return mi.load_dict({"type": "neural", "filename": str(path), "shared": True, **more})


def swapped(texels):
    """Return all levels' texels, with the two halves of level 0 exchanged."""
    finest = np.roll(texels[: SIDE**2].reshape(SIDE, SIDE, -1), SIDE // 2, axis=1)
    return np.vstack([finest.reshape(SIDE**2, -1), texels[SIDE**2 :]])


def colour(path, uv, level):
    return np.pi * pipeline.load(path)(UP, UP, uv=uv, level=level).detach().numpy()


def at(uv):
    si = interaction(mi.Vector3f(0, 0, 1))
    si.uv = mi.Point2f(*uv)
    return si


@pytest.mark.parametrize("decay", [1.0, pytest.param(0.97, marks=pytest.mark.full)])
def test_the_coarser_levels_follow_level_0(decay, run):
    net = pipeline.load(run)
    net.latents.data = decay * torch.tensor(swapped(net.latents.detach().numpy()))
    net.save("new.safetensors")

    left, right = (net(UP, UP, uv=uv).detach().numpy() * np.pi for uv in (LEFT, (0.75, 0.5)))
    assert left[2] > 0.3 and right[0] > 0.6
    for level, expected in enumerate([left, left, left, (left + right) / 2]):
        np.testing.assert_allclose(colour("new.safetensors", LEFT, level), expected, atol=0.04)
    passing = load_neural("new.safetensors", level=2).eval_null_transmission(at(LEFT))
    np.testing.assert_allclose(np.ravel(passing), 0.5, atol=0.08)


def test_the_plugin_rebuilds_only_what_lies_over_a_change(run):
    bsdf = load_neural(run, trainable=True)
    parameters = mi.traverse(bsdf)
    texels = parameters["latents"].numpy().reshape(-1, 8).copy()
    corner = [0, 1, SIDE, SIDE + 1]
    texels[corner] = swapped(texels)[corner]
    parameters.update({"latents": mi.Float(texels.ravel())})
    bsdf.save("new.safetensors")

    np.testing.assert_allclose(colour("new.safetensors", (0.125, 0.125), 1), [0.05, 0.05, 0.4], atol=0.04)
    old, new = (read_model(path).encoding.latents.levels()[1] for path in (run, "new.safetensors"))
    assert (old != new).any(axis=2).sum() == 1


def test_a_coarse_level_that_was_trained_itself_stays(run):
    net = pipeline.load(run)
    second = net.latents.data[SIDE**2 :][: SIDE**2 // 4].view(SIDE // 2, SIDE // 2, -1)
    second.copy_(second.roll(SIDE // 4, dims=1))
    net.save("new.safetensors")
    np.testing.assert_allclose(colour("new.safetensors", LEFT, 0), [0.8, 0.1, 0.1], atol=0.04)
    for level in 1, 2:
        np.testing.assert_allclose(colour("new.safetensors", LEFT, level), [0.05, 0.05, 0.4], atol=0.05)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("2-textured", {"level": 0}),
        ("2-collection", {"member": "chalk"}),
        pytest.param("2-family", {}, marks=pytest.mark.full),
        pytest.param("3-relief", {"level": 0}, marks=pytest.mark.full),
        pytest.param("3-normals", {"level": 0}, marks=pytest.mark.full),
    ],
)
def test_the_lobes_follow_new_weights(kind, settings):
    """The head of the sampling lobes also gives the albedo, which must now be that of the darker network."""
    net = pipeline.load(Path(__file__).parent / f"formats/model-{kind}.safetensors")
    with torch.no_grad():
        net.weights[-3:] -= 1
    net.save("darker.safetensors")

    bsdf = load_neural("darker.safetensors", **settings)
    numbers = np.random.default_rng(0).random((5, 2**13), np.float32)
    si = interaction(mi.Vector3f(0.6, 0, 0.8))
    si.uv = mi.Point2f(numbers[3:])
    _, weight = bsdf.sample(mi.BSDFContext(), si, mi.Float(numbers[0]), mi.Point2f(numbers[1:3]))
    assert np.mean(bsdf.eval_diffuse_reflectance(si).numpy()) == pytest.approx(np.mean(weight.numpy()), rel=0.2)
