"""Latents that are learned: with the network, through a user's encoder, or in a user's own loop."""

import functools
import sys
from contextlib import closing
from pathlib import Path

import mitsuba as mi
import numpy as np
import pytest
import torch
from bsdf_checks import at_uv, load_neural, passes_chi2, queries
from conformance import setup
from helpers import SMALL, interrupted, same_weights, thinned
from stored_models import stored
from texture_sets import bitmap, noise

import pipeline
from pipeline import spherical
from pipeline.errors import PipelineError
from pipeline.model.model_file import read_model
from pipeline.training_engines.compiled import CompiledEngine, GraphEngine
from pipeline.training_engines.cpu.engine import FusedCpuEngine
from pipeline.training_engines.cuda.replay import ReplayedEagerEngine
from pipeline.training_engines.eager import EagerEngine

SETTINGS = {"batch_size": 512, "sampling.steps_per_launch": 20, "quiet": True, **SMALL}
ENCODER = """
from torch import nn

def Encoder(inputs, outputs, width):
    return nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, outputs))
"""


def crowded():
    """Seven numbers vary, and the tests give it four bytes."""
    paint = {"type": "diffuse", "reflectance": bitmap(noise(8, 8, 3, 0.05, 0.9))}
    metal = {"type": "roughconductor", "alpha": 0.3, "specular_reflectance": bitmap(noise(8, 8, 3, 0.05, 0.9, seed=1))}
    return {"type": "blendbsdf", "weight": bitmap(noise(8, 8, 1, seed=2)), "a": paint, "b": metal}


def error_of(net, material, **where):
    wi, wo, uv = queries()
    return spherical.smape(net(wi, wo, uv=uv, **where).detach().numpy(), at_uv(mi.load_dict(material), wi, wo, uv))


ENGINES = {
    "eager": EagerEngine,
    "fused": functools.partial(FusedCpuEngine, threads=1),
    "fused on three threads": functools.partial(FusedCpuEngine, threads=3),
    "replayed": ReplayedEagerEngine,
    "compiled": CompiledEngine,
    "compiled for a GPU": GraphEngine,
}


@pytest.mark.parametrize("name", ENGINES)
def test_each_step_gives_its_gradient_by_the_inputs(name, graph_compiler):
    """The batch ends in a short tile, and the rows after it must stay as they are."""
    case = {
        "inputs": 19,
        "batch_size": 150,
        "loss": "unbiased",
        "model": {"width": 20, "depth": 3, "activation": "smelu"},
    }
    made, exact, batches = setup(dtype=torch.float64, **case)
    expected = []
    for batch in batches[:3]:
        inputs = batch[:, :19].T.clone().requires_grad_()
        prediction = exact.net.predict(inputs, batch[:, 22])
        errors = (prediction - batch[:, 19:22].T) ** 2 / ((prediction + 0.003) * (prediction + 0.3)).detach()
        expected.append(torch.autograd.grad(errors.mean(), inputs)[0].T)
        EagerEngine(exact, made).advance(batch[None])

    _, state, batches = setup(**case)
    state.learns_inputs = True
    with closing(ENGINES[name](state, made)) as engine:
        engine.warm_up(batches)
        found = torch.full((4, 150, engine.layout.gradient_length), 7.0)
        engine.advance(batches[:3], found[:3])
        engine.advance(batches[3:])
    expected = torch.stack(expected)
    np.testing.assert_allclose(found[:3, :, :19], expected, rtol=5e-3, atol=1e-4 * float(expected.abs().max()))
    assert (found[3] == 7).all()


@pytest.mark.slow
def test_learning_beats_baking_and_resumes_exactly(monkeypatch):
    settings = SETTINGS | {"steps": 1200, "log_interval": 270, "texture.channels": 4}
    baked = pipeline.fit(crowded(), **settings, **{"texture.latents": "baked"})
    learned = pipeline.fit(crowded(), **settings, threads=2)
    assert error_of(learned.net, crowded()) < 0.95 * error_of(baked.net, crowded())
    assert learned.summary["recompiles"] == 0
    continued = pipeline.fit(crowded(), init=learned, steps=1, quiet=True)
    assert torch.equal(continued.net.latents, learned.net.latents)

    # It stops in the middle of its last pass over a chunk, and goes on with another number of threads.
    interrupted(monkeypatch, crowded(), out="cut", **settings, threads=1)
    pipeline.fit(crowded(), resume="cut", quiet=True)
    assert same_weights(learned.directory, Path("cut"))


@pytest.mark.slow
def test_an_encoder_trains_from_the_command_line_and_renders_without_its_file(command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_encoder.py").write_text(ENCODER)
    Path("checks.yaml").write_text("{type: roughplastic, diffuse_reflectance: {type: checkerboard}}")
    arguments = ["bsdf=file", "bsdf.path=checks.yaml", "+encoder._target_=my_encoder.Encoder", "+encoder.width=8"]
    arguments += ["steps=400", "batch_size=512", "model.width=12", "model.depth=2", "texture.resolution=8"]
    assert "through your encoder" in command("train", *arguments, "log_interval=150", "hydra.run.dir=whole")

    settings = {"steps": 400, "batch_size": 512, "log_interval": 150, "texture.resolution": 8, **SMALL}
    interrupted(
        monkeypatch, "checks.yaml", encoder={"_target_": "my_encoder.Encoder", "width": 8}, out="cut", **settings
    )
    command("train", "resume=cut")
    assert same_weights(Path("whole"), Path("cut"))

    Path("my_encoder.py").unlink()
    del sys.modules["my_encoder"]
    pipeline.register()
    bsdf = mi.load_dict({"type": "neural", "filename": "whole", "level": 0, "shared": True})
    wi, wo, _ = queries()
    uv = np.resize([[0.25, 0.25], [0.75, 0.25]], (len(wi), 2))
    source = mi.load_dict({"type": "roughplastic", "diffuse_reflectance": {"type": "checkerboard"}})
    assert spherical.smape(at_uv(bsdf, wi, wo, uv), at_uv(source, wi, wo, uv)) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("way", thinned(["free", "encoded"], "free"))
def test_a_collections_codes_are_learned(way):
    Path("library").mkdir()
    colours = {"red": [0.8, 0.1, 0.1], "green": [0.1, 0.6, 0.1], "blue": [0.1, 0.2, 0.7], "grey": [0.4, 0.4, 0.4]}
    for name, colour in colours.items():
        Path(f"library/{name}.yaml").write_text(f"{{type: diffuse, reflectance: {colour}}}")
    how = {"texture.latents": "learned"} if way == "free" else {"encoder": torch.nn.Linear}
    start = next(pipeline.batches("library", code_length=2)).point.unique(dim=0)
    run = pipeline.fit("library", code_length=2, steps=1000, **how, **SETTINGS)

    assert torch.cdist(run.net.latents, start).min() > 1e-3
    for name, colour in colours.items():
        np.testing.assert_allclose(np.pi * run.net([0, 0, 1.0], [0, 0, 1.0], member=name).detach(), colour, atol=0.02)


@pytest.mark.parametrize(
    ("material", "settings", "message"),
    [
        ("gold", {"texture.latents": "learned"}, "Only a texture or a collection"),
        ("gold", {"encoder": torch.nn.Linear}, "Leave out an encoder"),
        ("gold", {"encoder": torch.nn.Linear(2, 2)}, "encoder is a module"),
        ("gold", {"encoder": torch.nn.Linear, "texture.latents": "baked"}, "cannot go with"),
        (crowded, {"encoder": lambda inputs, outputs: torch.nn.Linear(inputs, 3)}, r"must give \[N, outputs\]"),
        (crowded, {"encoder": lambda: None}, "cannot be called"),
    ],
)
def test_a_mistake_is_named(material, settings, message):
    with pytest.raises(PipelineError, match=message):
        pipeline.fit(material() if callable(material) else material, **settings)


@pytest.mark.parametrize("kind", ["2-textured", "2-collection"])
def test_a_loaded_models_latents_train_in_ones_own_loop_and_are_saved(kind):
    net = pipeline.load(stored(kind))
    wi, wo, uv = queries(512)
    where = {"uv": uv, "level": 1} if kind == "2-textured" else {"member": "gold"}
    goal = 0.8 * net(wi, wo, **where).detach()
    optimizer = torch.optim.Adam([net.latents], 0.005)
    errors = []
    for _ in range(30):
        optimizer.zero_grad()
        errors.append((net(wi, wo, **where).log1p() - goal.log1p()).square().mean())
        errors[-1].backward()
        optimizer.step()
    assert errors[-1] < 0.7 * errors[0]

    net.save("changed.safetensors")
    saved = pipeline.load("changed.safetensors")
    assert spherical.smape(*(x(wi, wo, **where).detach().numpy() for x in (saved, net))) < 0.02
    assert np.array_equal(read_model("changed.safetensors").flat_weights(), read_model(stored(kind)).flat_weights())
    saved.load_state_dict({"weights": saved.weights})  # as earlier releases stored it


def two_tilted_metals():
    """Their highlights lie 35° apart, at every texel."""

    def metal(x, colour):
        normals = spherical.normalized(np.dstack([x + noise(4, 4, 1, -0.05, 0.05), np.zeros((4, 4)), np.ones((4, 4))]))
        conductor = {"type": "roughconductor", "distribution": "ggx", "alpha": 0.08, "material": colour}
        return {"type": "normalmap", "normalmap": bitmap(normals / 2 + 0.5), "bsdf": conductor}

    return {"type": "blendbsdf", "weight": 0.5, "a": metal(-0.3, "Au"), "b": metal(0.3, "Ag")}


@pytest.mark.slow
def test_two_lobes_about_two_normals_are_both_fitted_and_both_sampled():
    source = two_tilted_metals()
    run = pipeline.fit(source, steps=1000, batch_size=1024, model={"width": 24, "depth": 2}, quiet=True)
    assert run.summary["quality"]["smape"] < 0.08
    assert run.summary["quality"]["noise"] < 1.3
    assert {lobe.normal for lobe in read_model(run).mixture.lobes if lobe.kind == "ggx"} == {0, 1}
    assert passes_chi2(load_neural(run, level=0, shared=True), 30)
