"""Fitting the sampling lobes of a material that varies, by maximum likelihood.

They change from point to point, so a tiny MLP, a head, gives them.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.frameworks import arrays
from pipeline.frameworks.host import drawn_on_host
from pipeline.lobe_fitting.own_samples import own_samples, random_points, random_views
from pipeline.model import learned_lobes
from pipeline.model.encoding import Encoding
from pipeline.model.features import Geometry
from pipeline.model.head import HeadTask
from pipeline.model.lobes import Lobe, Mixture, in_frame_of
from pipeline.model.model_file import Model
from pipeline.model.ops import NUMPY, Array, Ops
from pipeline.model.optics import ShadingFrame
from pipeline.references.surface import Surface
from pipeline.runtime import device_of
from pipeline.training_engines.head_training import train_head

if TYPE_CHECKING:
    from pipeline.domains.base import Domain

SAMPLES = 2**17
LOBE_WIDTHS = (16,)
LOBE_STEPS = 600
STARTING_ALPHAS = (0.05, 0.3)
FEW_LOBE_WIDTHS = (6,)  # These three are for `lobes=few`.
FEW_LEARNED_WIDTHS = (16, 16)
FEW_STARTING_ALPHAS = (0.15,)
LEARNED_WIDTHS = (24, 24)
LEARNED_STEPS = 1000
STARTING_WIDTH = 0.5  # of a learned lobe

# It takes a surface, wi and a sampler, and returns arrays or lists of them.
Measure = Callable[[Surface, "mi.Vector3f", "mi.Sampler"], list[Any]]


class HeadSamples(NamedTuple):
    """Each array is [channels, SAMPLES]."""

    latents: list[Array]
    wi: np.ndarray
    measured: list[np.ndarray]
    device: str  # where the head trains


def draw_samples(domain: "Domain", encoding: Encoding, front_probability: float, measure: Measure) -> HeadSamples:
    """Measure the material at random points and directions of wi."""

    def at_a_point(sampler: "mi.Sampler", seed: "mi.UInt32") -> list[Any]:
        points = domain.draw(sampler, seed)
        wi = mi.warp.square_to_uniform_hemisphere(sampler.next_2d())
        wi.z = dr.maximum(wi.z, 1e-3) * dr.select(sampler.next_1d() < front_probability, 1.0, -1.0)
        return [points.coordinates, wi, *measure(points.surface.using(sampler), wi, sampler)]

    # Neighbouring lanes share their choices, so they are shuffled before they are cut into batches.
    order = np.random.default_rng(0).permutation(SAMPLES)
    points, wi, *measured = (array[order] for array in drawn_on_host(at_a_point, SAMPLES, seed=3))
    latents = arrays.latents_at(encoding.latents, points, wi)
    return HeadSamples(latents, wi.T, [np.nan_to_num(array.T) for array in measured], device_of(mi.variant()))


def _scattered(surface: Surface, wi: "mi.Vector3f", sampler: "mi.Sampler") -> list[Any]:
    """Return a sample's wo, and the energy that it carries if its lobe is smooth."""
    sample, weight, is_valid, is_delta = surface.drawn(wi, sampler.next_1d(), sampler.next_2d())
    return [dr.select(is_valid, sample.wo, wi), dr.select(is_valid & ~is_delta, weight * sample.eta**2, 0)]


def _scattered_in(domain: "Domain", encoding: Encoding) -> HeadSamples:
    support = encoding.support
    return draw_samples(domain, encoding, support.front / (support.front + support.back), _scattered)


def _fit_mixture(
    samples: HeadSamples, encoding: Encoding, starts: Sequence[Lobe], widths: Sequence[int], steps: int
) -> Mixture:
    """Fit a head with these hidden layers. It gives the lobes, which start as `starts`, and the albedo."""
    support = encoding.support
    wo, energy = samples.measured
    wi, wo = (np.array(support.turned(NUMPY, samples.wi, w)) for w in (samples.wi, wo))
    energy = np.minimum(energy, np.quantile(energy, 0.999) + 1e-6)  # This removes fireflies.
    albedo = energy * (wi[2] * wo[2] > 0)
    size = np.abs(energy)  # A saturated colour has a negative channel.
    importance = size.mean(axis=0) / (size.mean() + 1e-12)
    red, green, blue = albedo.mean(axis=1, dtype=float).tolist()
    mixture = Mixture(tuple(starts), (red, green, blue))
    normals = samples.latents[: 2 * encoding.latents.normal_count]

    def error(ops: Ops, outputs: Sequence[Array], targets: Sequence[Array]) -> Array:
        wi, wo, albedo, importance, normals = targets[0:3], targets[3:6], targets[6:9], targets[9], targets[10:]
        flat = Geometry(ops, wi, wo, support.eta, normals)
        density: Array = 0
        for lobe, weight in mixture.from_head(flat, outputs, encoding):
            density = density + weight * lobe.density(in_frame_of(lobe, flat, ShadingFrame(encoding.latents.tilts)))
        albedo_error = sum((y - goal) * (y - goal) for y, goal in zip(outputs[-3:], albedo, strict=True)) / 3
        return albedo_error - importance * ops.log(density + 1e-6)

    inputs = mixture.head_inputs(Geometry(NUMPY, wi, wi, support.eta, samples.latents))
    targets = [*wi, *wo, *albedo, importance, *normals]
    task = HeadTask(inputs, targets, error, tuple(widths), [0.0] * mixture.head_outputs, steps)
    return dataclasses.replace(mixture, head=train_head(task, samples.device))


def fit_sampling_head(domain: "Domain", encoding: Encoding, is_glossy: bool, are_few: bool = False) -> Mixture:
    """Return the sampling lobes. The head gives their weights and roughnesses, and the albedo."""
    sides = encoding.support.crossings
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


def fit_learned_lobes(domain: "Domain", encoding: Encoding, are_few: bool = False) -> Mixture:
    """Return sampling lobes whose directions the head gives too."""
    learned = [Lobe("learned", False, (STARTING_WIDTH, STARTING_WIDTH))] * len(learned_lobes.STARTS)
    cosines = [Lobe("cosine", transmits) for transmits in encoding.support.crossings]
    widths = FEW_LEARNED_WIDTHS if are_few else LEARNED_WIDTHS
    return _fit_mixture(_scattered_in(domain, encoding), encoding, learned + cosines, widths, LEARNED_STEPS)


def refit_sampling_head(model: Model) -> Mixture | None:
    """Return the model's sampling lobes with a new head of the same size, which is fitted to its own network."""
    mixture = model.mixture
    if not (mixture and mixture.head):
        return mixture
    rng = np.random.default_rng(0)
    points = random_points(model.encoding.latents, rng, SAMPLES)
    wi = random_views(model, rng, SAMPLES)
    measured = [np.nan_to_num(array.T) for array in own_samples(model, points, wi, rng)]
    samples = HeadSamples(arrays.latents_at(model.encoding.latents, points, wi), wi.T, measured, "cpu")
    steps = LEARNED_STEPS if mixture.learned_count else LOBE_STEPS
    return _fit_mixture(samples, model.encoding, mixture.lobes, mixture.head.sizes[1:-1], steps)
