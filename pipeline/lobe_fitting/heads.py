"""Fitting the lobes of a material that varies. They change from point to point, so a tiny MLP, a head, gives them.

The sampling lobes are fitted by maximum likelihood, and the delta lobes by least squares.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np
import torch
from torch import Tensor

from pipeline.config import compose
from pipeline.frameworks.host import drawn_on_host
from pipeline.frameworks.pytorch import TORCH, matrices
from pipeline.frameworks.pytorch_latents import latents_at
from pipeline.lobe_fitting import delta_probe
from pipeline.lobe_fitting.lobe_fit import crossings
from pipeline.lobe_fitting.own_samples import own_samples, random_points, random_views
from pipeline.model import delta, learned_lobes
from pipeline.model.encoding import Encoding
from pipeline.model.features import Geometry
from pipeline.model.graph import Graph
from pipeline.model.head import Head
from pipeline.model.lobes import Lobe, Mixture, in_frame_of
from pipeline.model.model_file import Model
from pipeline.model.optics import ShadingFrame
from pipeline.references.surface import Surface
from pipeline.training_engines import optimizers
from pipeline.training_engines.schedule import step_sizes

if TYPE_CHECKING:
    from pipeline.domains.base import Domain

SAMPLES = 2**17
BATCH = 2048
LOBE_WIDTHS = (16,)
LOBE_STEPS = 300
DELTA_WIDTHS = (16, 16)
DELTA_STEPS = 1500
STARTING_ALPHAS = (0.05, 0.3)
FEW_LOBE_WIDTHS = (6,)  # These two are for `lobes=few`.
FEW_STARTING_ALPHAS = (0.15,)
LEARNED_WIDTHS = (24, 24)
LEARNED_STEPS = 600
STARTING_WIDTH = 0.5  # of a learned lobe

# It takes a head's outputs [channels, N] for some rows of the samples, and those rows.
HeadLoss = Callable[[Tensor, slice], Tensor]
# It takes a surface, wi and a sampler, and returns arrays or lists of them.
Measure = Callable[[Surface, "mi.Vector3f", "mi.Sampler"], list[Any]]


class _Samples(NamedTuple):
    """Each tensor is [channels, SAMPLES]."""

    latents: Tensor
    wi: Tensor
    measured: list[Tensor]


def head_outputs(weights: Tensor, shapes: Sequence[tuple[int, int]], inputs: Tensor) -> Tensor:
    """Run a head on inputs [channels, N]."""
    values = inputs
    for index, matrix in enumerate(matrices(weights, shapes)):
        if index:
            values = values.relu()
        values = matrix[:-1].T @ values + matrix[-1, :, None]
    return values


@contextmanager
def on_one_thread() -> Iterator[None]:
    """PyTorch's sums depend on its number of threads, and a model must not."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def fit_head(inputs: Tensor, sizes: Sequence[int], steps: int, loss: HeadLoss) -> Head:
    """Train an MLP on inputs [channels, SAMPLES] with SOAP. `sizes` has its hidden layers and its outputs."""
    graph = Graph.mlp([len(inputs), *sizes])
    shapes = [block.shape for block in graph.blocks]

    # The hidden layers start at random, and the last at zero.
    weights = torch.zeros(graph.size)
    for matrix in matrices(weights, shapes)[:-1]:
        matrix[:-1].normal_(0, (2 / len(matrix)) ** 0.5, generator=torch.Generator().manual_seed(len(matrix)))

    soap = compose({"optimizer.warmup_steps": 20}).optimizer
    moments = optimizers.initial_moments(soap, weights, shapes)
    for step, rate in enumerate(step_sizes(soap, steps, 0, steps)):
        first = step * BATCH % inputs.shape[1]
        rows = slice(first, first + BATCH)
        leaf = weights.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(loss(head_outputs(leaf, shapes, inputs[:, rows]), rows), leaf)
        weights -= float(rate) * optimizers.direction(soap, shapes, moments, gradient.nan_to_num(0, 0, 0))
        if step % soap.refresh_interval == 0:
            optimizers.refresh_basis(shapes, moments)
    return Head(graph.sizes, tuple(weights.tolist()))


def _draw(domain: "Domain", encoding: Encoding, front_probability: float, measure: Measure) -> _Samples:
    """Measure the material at random points and directions of wi."""

    def at_a_point(sampler: "mi.Sampler", seed: "mi.UInt32") -> list[Any]:
        points = domain.draw(sampler, seed)
        wi = mi.warp.square_to_uniform_hemisphere(sampler.next_2d())
        wi.z = dr.maximum(wi.z, 1e-3) * dr.select(sampler.next_1d() < front_probability, 1.0, -1.0)
        return [points.coordinates, wi, *measure(points.surface.using(sampler), wi, sampler)]

    # Neighbouring lanes share their choices, so they are shuffled before they are cut into batches.
    order = np.random.default_rng(0).permutation(SAMPLES)
    point, wi, *measured = (torch.from_numpy(array[order]) for array in drawn_on_host(at_a_point, SAMPLES, seed=3))
    latents = torch.stack(latents_at(encoding.latents, point, wi)) if encoding.latents else torch.zeros(0, SAMPLES)
    return _Samples(latents, wi.T.contiguous(), [tensor.T.contiguous() for tensor in measured])


def _scattered(surface: Surface, wi: "mi.Vector3f", sampler: "mi.Sampler") -> list[Any]:
    """Return a sample's wo, and the energy that it carries if its lobe is smooth."""
    sample, weight, is_valid, is_delta = surface.drawn(wi, sampler.next_1d(), sampler.next_2d())
    return [dr.select(is_valid, sample.wo, wi), dr.select(is_valid & ~is_delta, weight * sample.eta**2, 0)]


def _scattered_in(domain: "Domain", encoding: Encoding) -> _Samples:
    support = encoding.support
    return _draw(domain, encoding, support.front / (support.front + support.back), _scattered)


def _fit_mixture(
    samples: _Samples, encoding: Encoding, starts: Sequence[Lobe], widths: Sequence[int], steps: int
) -> Mixture:
    """Fit a head with these hidden layers. It gives the lobes, which start as `starts`, and the albedo."""
    support = encoding.support
    wo, energy = samples.measured
    wi, wo = (torch.stack([*support.turned(TORCH, samples.wi, w)]) for w in (samples.wi, wo))
    energy = energy.nan_to_num()
    energy = energy.clamp(max=float(energy.quantile(0.999)) + 1e-6)  # This removes fireflies.
    albedo = energy * (wi[2] * wo[2] > 0)
    size = energy.abs()  # A saturated colour has a negative channel.
    importance = size.mean(dim=0) / (size.mean() + 1e-12)
    red, green, blue = albedo.mean(dim=1).tolist()
    mixture = Mixture(tuple(starts), (red, green, blue))

    def loss(outputs: Tensor, rows: slice) -> Tensor:
        flat = Geometry(TORCH, wi[:, rows], wo[:, rows], support.eta, list(samples.latents[:, rows]))
        density: Any = 0
        for lobe, weight in mixture.from_head(flat, outputs.unbind(), encoding):
            density = density + weight * lobe.density(in_frame_of(lobe, flat, ShadingFrame(encoding.latents.tilts)))
        albedo_error = (outputs[-3:] - albedo[:, rows]).square().mean()
        return albedo_error - (importance[rows] * torch.log(density + 1e-6)).mean()

    inputs = torch.stack(mixture.head_inputs(Geometry(TORCH, wi, wi, support.eta, list(samples.latents))))
    return dataclasses.replace(mixture, head=fit_head(inputs, (*widths, mixture.head_outputs), steps, loss))


@on_one_thread()
def fit_sampling_head(domain: "Domain", encoding: Encoding, is_glossy: bool, are_few: bool = False) -> Mixture:
    """Return the sampling lobes. The head gives their weights and roughnesses, and the albedo."""
    sides = crossings(encoding.support)
    starts = [Lobe("cosine", transmits) for transmits in sides]
    if is_glossy:
        # Where there are several normals, each has one lobe.
        normals = range(max(encoding.latents.normal_count, 1))
        alphas = FEW_STARTING_ALPHAS if are_few or len(normals) > 1 else STARTING_ALPHAS
        starts += [
            Lobe("ggx", transmits, (alpha, alpha), normal=normal)
            for transmits in sides
            for alpha in alphas
            for normal in normals
        ]
    widths = FEW_LOBE_WIDTHS if are_few else LOBE_WIDTHS
    return _fit_mixture(_scattered_in(domain, encoding), encoding, starts, widths, LOBE_STEPS)


@on_one_thread()
def fit_learned_lobes(domain: "Domain", encoding: Encoding) -> Mixture:
    """Return sampling lobes whose directions the head gives too."""
    learned = [Lobe("learned", False, (STARTING_WIDTH, STARTING_WIDTH))] * len(learned_lobes.STARTS)
    cosines = [Lobe("cosine", transmits) for transmits in crossings(encoding.support)]
    return _fit_mixture(_scattered_in(domain, encoding), encoding, learned + cosines, LEARNED_WIDTHS, LEARNED_STEPS)


@on_one_thread()
def refit_sampling_head(model: Model) -> Mixture | None:
    """Return the model's sampling lobes with a new head of the same size, which is fitted to its own network."""
    mixture = model.mixture
    if not (mixture and mixture.head):
        return mixture
    rng = np.random.default_rng(0)
    points = random_points(model.encoding.latents, rng, SAMPLES)
    wi = random_views(model, rng, SAMPLES)
    measured = [torch.from_numpy(array).T.contiguous() for array in own_samples(model, points, wi, rng)]
    latents = torch.stack(latents_at(model.encoding.latents, torch.from_numpy(points), torch.from_numpy(wi)))
    samples = _Samples(latents, torch.from_numpy(wi).T.contiguous(), measured)
    steps = LEARNED_STEPS if mixture.learned_count else LOBE_STEPS
    return _fit_mixture(samples, model.encoding, mixture.lobes, mixture.head.sizes[1:-1], steps)


def _delta_energies(surface: Surface, wi: "mi.Vector3f", sampler: "mi.Sampler") -> list[Any]:
    return [delta_probe.traced_energies(surface, wi, sampler.next_1d())]


@on_one_thread()
def fit_delta_head(domain: "Domain", encoding: Encoding) -> delta.Delta | None:
    """Return the delta lobes. The head gives the RGB energy of each, and then the smooth part's energy."""
    samples = _draw(domain, encoding, 0.5, _delta_energies)
    wi = torch.stack([*encoding.support.turned(TORCH, samples.wi, samples.wi)])
    (columns,) = samples.measured

    # Find which lobes there are anywhere.
    by_kind = columns[:-1].T.reshape(SAMPLES, len(delta.KINDS), delta_probe.COLUMNS).numpy()
    energy = by_kind[..., delta_probe.ENERGY]
    eta = (by_kind[..., delta_probe.WEIGHTED_ETA] + 1e-12) / (energy.mean(axis=2, keepdims=True) + 1e-12)
    outline = delta_probe.outline(wi.T.numpy(), energy, eta)
    if not outline:
        return None

    of_lobes = [torch.from_numpy(energy[:, delta.KINDS.index(kind)].T) for kind in outline.kinds]
    goal = torch.cat([*of_lobes, columns[-1:]])
    has_front, has_back = outline.faces
    is_counted = torch.where(wi[2] > 0, float(has_front), float(has_back))

    def loss(outputs: Tensor, rows: slice) -> Tensor:
        # Outputs are clamped, so an overshoot where the goal is none or all of the light is no error.
        is_under_nothing = (outputs < 0) & (goal[:, rows] <= 0)
        is_over_everything = (outputs > 1) & (goal[:, rows] >= 0.999)
        return ((outputs - goal[:, rows]).square() * ~(is_under_nothing | is_over_everything) * is_counted[rows]).mean()

    latents = list(samples.latents)
    flat = Geometry(TORCH, wi, wi, outline.eta, latents)
    inputs = torch.stack(delta.head_inputs(flat.tilted if encoding.latents.tilts else flat, latents))
    return dataclasses.replace(outline, head=fit_head(inputs, (*DELTA_WIDTHS, len(goal)), DELTA_STEPS, loss))
