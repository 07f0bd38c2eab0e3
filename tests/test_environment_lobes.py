"""The lobes for a prefiltered environment, against integrals of the network in PyTorch."""

import numpy as np
import pytest
import torch
from helpers import thinned
from stored_models import KINDS, stored

import pipeline
from pipeline import spherical
from pipeline.exports import environment_fit, functions
from pipeline.frameworks import arrays
from pipeline.frameworks.pytorch import TORCH
from pipeline.model.model_file import read_model
from pipeline.model.ops import NUMPY
from pipeline.model.scatterer import SMOOTH, Scatterer

WI = spherical.from_angles(np.array([0.95, 0.7, 0.4]), np.array([0.3, 2.0, 4.5]))
CELLS = 128  # along the polar angle, of the grid over which the sphere is integrated


def grid():
    """Return the directions [N, 3] at the centres of a grid over the sphere, and their solid angles [N]."""
    polar, azimuth = np.meshgrid(np.arange(CELLS) + 0.5, np.arange(2 * CELLS) + 0.5)
    polar, azimuth = (np.pi / CELLS * angle.ravel() for angle in (polar, azimuth))
    return spherical.from_angles(np.cos(polar), azimuth), np.sin(polar) * (np.pi / CELLS) ** 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", thinned(KINDS, "2-delta", "2-textured"))
def test_the_weights_add_up_to_the_networks_albedo_at_each_level(kind):
    model = read_model(stored(kind))
    net = pipeline.load(stored(kind))
    latents = model.encoding.latents
    fitted_lobes = functions.fit_environment_lobes(model)
    numbers, where, _ = KINDS[kind]
    points = [(latents.parameters()[0].value_of("gold") if "member" in where else numbers, where)]
    if latents.texture:
        points = [([0.3, 0.6, level], {"uv": [0.3, 0.6], "level": level}) for level in (0.0, 1.5, 4.0)]

    # A fibre's albedo changes sharply with wi, and that of 4-axes from one texel to the next.
    tolerance = {"3-hair": 0.2, "4-axes": 0.15}.get(kind, 0.06)
    wo, solid_angles = grid()
    for wi in WI:
        for point, keywords in points:
            with torch.no_grad():
                albedo = solid_angles @ net(np.broadcast_to(wi, wo.shape).copy(), wo, **keywords).numpy()
            at_the_point = latents.seen(NUMPY, list(np.float32(point)), list(wi), arrays.fetching(latents))
            lobes = fitted_lobes.at(Scatterer(model, NUMPY, arrays.run, list(wi), at_the_point, SMOOTH))
            np.testing.assert_allclose(
                np.sum([lobe.weight for lobe in lobes], axis=0), albedo, rtol=tolerance, atol=0.01
            )


@pytest.mark.parametrize("logit", [-2.0, 0.5, 3.5, 5.9])
def test_the_loss_is_the_divergence_of_an_engines_lobes(logit):
    """The lobe here is GGX's own formula, normalized by numerical integration, and in double precision."""
    rng = np.random.default_rng(0)
    counts = (2, 3, environment_fit.DIRECTIONS)
    anchors, shifts, wo = (spherical.from_angles(rng.uniform(0.6, 1, n), rng.uniform(0, 6, n)) for n in counts)
    energy = rng.random(wo.shape)
    start = rng.normal(0, 0.7, (2, 7))
    start[0, 3] = logit
    outputs = torch.tensor(start, requires_grad=True)
    alpha = outputs[:, 3, None].sigmoid()
    axes = torch.nn.functional.normalize(
        torch.tensor(anchors) + alpha * (outputs[:, 4:] @ torch.tensor(shifts).double())
    )

    def lobe(cosine):
        cos2_h = (1 + cosine) / 2
        return cosine * alpha**2 / (torch.pi * (cos2_h * (alpha**2 - 1) + 1) ** 2)

    integral = 2 * torch.pi * lobe((torch.arange(10_000) + 0.5) / 10_000).mean(dim=1, keepdim=True)
    density = lobe((axes @ torch.tensor(wo).double().T).relu()) / integral + environment_fit.MIN_DENSITY
    weights = outputs[:, :3].square()
    (weights.sum() - (torch.tensor(energy) * (density.T @ weights).log()).sum()).backward()

    single = torch.tensor(start, dtype=torch.float32, requires_grad=True)
    targets = torch.tensor(np.concatenate([anchors, shifts, wo, energy]), dtype=torch.float32)
    environment_fit.divergence(2, TORCH, single.flatten().unbind(), targets.flatten().unbind()).backward()
    np.testing.assert_allclose(single.grad, outputs.grad, rtol=1e-3, atol=1e-4)
