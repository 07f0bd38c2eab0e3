"""The heads of a varying material: its sampling lobes by maximum likelihood, its delta lobes by least squares."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np
import torch
from torch import Tensor

from pipeline.backends.pytorch import TORCH, matrices
from pipeline.backends.pytorch_latents import latents_at
from pipeline.config import compose
from pipeline.engines import optimizers
from pipeline.engines.schedule import step_sizes
from pipeline.fitting import delta_probe
from pipeline.model import delta, lobes
from pipeline.model.encoding import Encoding
from pipeline.model.features import Geometry
from pipeline.model.graph import Graph
from pipeline.model.head import Head
from pipeline.model.lobes import Lobe, Mixture
from pipeline.sampling.varying import Varying, drawn_on_host

SAMPLES, BATCH = 2**17, 2048
LOBE_WIDTHS, LOBE_STEPS = (16,), 300
DELTA_WIDTHS, DELTA_STEPS = (16, 16), 1500
STARTING_ALPHAS = (0.05, 0.3)


def _fit_head(inputs: Tensor, sizes: Sequence[int], steps: int, loss: Callable[[Tensor, slice], Tensor]) -> Head:
    """`loss(outputs [channels, N], rows)` is that of these rows of the inputs [channels, SAMPLES]."""
    graph, soap = Graph.mlp([len(inputs), *sizes]), compose({"optimizer.warmup_steps": 20}).optimizer
    shapes, weights = [block.shape for block in graph.blocks], torch.zeros(graph.size)
    for matrix in matrices(weights, shapes)[:-1]:
        matrix[:-1].normal_(0, (2 / len(matrix)) ** 0.5, generator=torch.Generator().manual_seed(len(matrix)))
    moments = optimizers.initial_moments(soap, weights, shapes)
    for step, rate in enumerate(step_sizes(soap, steps, 0, steps)):
        rows = slice(first := step * BATCH % inputs.shape[1], first + BATCH)
        x, leaf = inputs[:, rows], weights.detach().requires_grad_()
        for index, matrix in enumerate(matrices(leaf, shapes)):
            x = matrix[:-1].T @ (x.relu() if index else x) + matrix[-1, :, None]
        (gradient,) = torch.autograd.grad(loss(x, rows), leaf)
        weights -= float(rate) * optimizers.direction(soap, shapes, moments, gradient.nan_to_num(0, 0, 0))
        if step % soap.refresh_interval == 0:
            optimizers.refresh_basis(shapes, moments)
    return Head(graph.sizes, tuple(weights.tolist()))


def _drawn(source: Varying, encoding: Encoding, faces: Sequence[bool], draw: Callable[..., list[Any]]) -> list[Tensor]:
    """The latents and wi, then what `draw(surface, wi, sampler)` gives: each [channels, SAMPLES], shuffled."""

    def at_a_point(sampler: "mi.Sampler", seed: "mi.UInt32") -> list[Any]:
        (point, surface), wi = source.somewhere(sampler, seed), mi.warp.square_to_uniform_hemisphere(sampler.next_2d())
        wi.z = dr.maximum(wi.z, 1e-3) * dr.select(sampler.next_1d() < faces[0] / sum(faces), 1.0, -1.0)
        return [point, wi, *draw(surface, wi, sampler)]

    order = np.random.default_rng(0).permutation(SAMPLES)
    point, *others = (torch.from_numpy(x[order]) for x in drawn_on_host(at_a_point, SAMPLES, seed=3))
    return [torch.stack(latents_at(encoding.latents, point)), *(x.T.contiguous() for x in others)]


def fit_mixture(source: Varying, encoding: Encoding) -> Mixture:
    support, tilts = encoding.support, bool(encoding.latents and encoding.latents.tilts)
    if not source.material.traits.is_smooth:
        return Mixture((), (0.0, 0.0, 0.0))

    def scattered(surface: Any, wi: "mi.Vector3f", sampler: "mi.Sampler") -> list[Any]:
        bs, weight, is_valid, is_delta = surface.drawn(wi, sampler.next_1d(), sampler.next_2d())
        return [dr.select(is_valid, bs.wo, wi), dr.select(is_valid & ~is_delta, weight * bs.eta**2, 0)]

    latents, wi, wo, energy = _drawn(source, encoding, (support.front, support.back), scattered)
    energy = energy.nan_to_num().clamp(max=float(energy.nan_to_num().quantile(0.999)) + 1e-6)  # no fireflies
    albedo, weight = energy * (wi[2] * wo[2] > 0), energy.mean(dim=0) / (energy.mean() + 1e-12)
    crossings = [transmits for transmits, present in ((False, support.reflects), (True, support.transmits)) if present]
    is_glossy = source.material.variety or mi.has_flag(source.material.surface.bsdf.flags(), mi.BSDFFlags.Glossy)
    kinds = [Lobe("cosine", transmits) for transmits in crossings]
    kinds += [Lobe("ggx", transmits, (a, a)) for transmits in crossings for a in STARTING_ALPHAS if is_glossy]

    def loss(outputs: Tensor, rows: slice) -> Tensor:
        g = Geometry(TORCH, wi[:, rows], wo[:, rows], support.eta, latents[:, rows])  # type: ignore[arg-type]
        weighted = lobes.lobes_from_head(TORCH, kinds, outputs.unbind(), encoding.is_isotropic)
        density: Any = sum(w * lobe.density(g.tilted if tilts and lobe.kind == "ggx" else g) for lobe, w in weighted)
        return (outputs[-3:] - albedo[:, rows]).square().mean() - (weight[rows] * torch.log(density + 1e-6)).mean()

    inputs = torch.stack(lobes.head_inputs(Geometry(TORCH, wi, wi, support.eta, list(latents))))
    head = _fit_head(inputs, (*LOBE_WIDTHS, 3 * len(kinds) + 3), LOBE_STEPS, loss)
    red, green, blue = albedo.mean(dim=1).tolist()
    return Mixture(tuple(kinds), (red, green, blue), head)


def fit_delta(source: Varying, encoding: Encoding) -> delta.Delta | None:
    if not source.material.traits.has_delta:
        return None

    def shares(surface: Any, wi: "mi.Vector3f", sampler: "mi.Sampler") -> list[Any]:
        return [delta_probe.traced_shares(surface, wi, sampler.next_1d(), source.material.is_native)]

    latents, wi, found = _drawn(source, encoding, (True, True), shares)
    by_kind = found[:-1].T.reshape(SAMPLES, len(delta.KINDS), -1).numpy()
    energy = by_kind[..., :3]
    outline = delta_probe.outline(
        wi.T.numpy(), energy, (by_kind[..., 6:] + 1e-12) / (energy.mean(axis=2, keepdims=True) + 1e-12)
    )
    if not outline:
        return None
    goal = torch.cat([*(torch.from_numpy(energy[:, delta.KINDS.index(kind)].T) for kind in outline.kinds), found[-1:]])
    counts = torch.where(wi[2] > 0, float(outline.faces[0]), float(outline.faces[1]))
    g = Geometry(TORCH, wi, wi, outline.eta, list(latents))
    inputs = torch.stack(
        delta.head_inputs(g.tilted if encoding.latents and encoding.latents.tilts else g, list(latents))
    )

    def loss(outputs: Tensor, rows: slice) -> Tensor:
        # Outputs are clamped, so an overshoot where the goal is none or all of the light is no error.
        is_beyond = ((outputs < 0) & (goal[:, rows] <= 0)) | ((outputs > 1) & (goal[:, rows] >= 0.999))
        return ((outputs - goal[:, rows]).square() * ~is_beyond * counts[rows]).mean()

    return dataclasses.replace(outline, head=_fit_head(inputs, (*DELTA_WIDTHS, len(goal)), DELTA_STEPS, loss))
