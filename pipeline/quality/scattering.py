"""Integrating the light that a material and its fit scatter, from the very same samples."""

from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.frameworks import arrays
from pipeline.frameworks.host import on_host
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.lobe_fitting.delta_probe import LANES, measure
from pipeline.model.model_file import Model
from pipeline.model.ops import NUMPY, Vector
from pipeline.model.scatterer import Scatterer
from pipeline.quality.pair import Pair
from pipeline.sampling import held_out

NOISY_DELTA_LANES = 2**9  # in all. A noisy reference is slow, and is measured in several rounds.
LATTICE_STEP = 1.2207440846057596 ** -np.arange(1.0, 4.0)  # of a low-discrepancy sequence in a cube (Roberts 2018)


class Scattered(NamedTuple):
    """Samples [wi, sample, 3] of the light that leaves, for each of some wi. Their mean is the integral over wo."""

    wo: np.ndarray
    reference: np.ndarray
    fit: np.ndarray
    to_energy: np.ndarray  # [wi, sample, 1]. Mitsuba scales refracted radiance by 1/η², and this factor undoes that.

    def scaled(self, factor: float) -> "Scattered":
        return self._replace(reference=self.reference * factor, fit=self.fit * factor)

    @classmethod
    def joined(cls, parts: list["Scattered"]) -> "Scattered":
        return cls(*(np.hstack(field) for field in zip(*parts, strict=True)))


def _lattice(groups: int, count: int, seed: int) -> np.ndarray:
    """Return numbers [groups × count, 3]. Each group is the same evenly spread set, shifted at random."""
    shifts = np.random.default_rng(seed).random((groups, 1, 3))
    return ((shifts + np.arange(count)[:, None] * LATTICE_STEP) % 1).reshape(-1, 3).astype(np.float32)


def _by_view(
    pair: Pair, views: int, wi: np.ndarray, wo: np.ndarray, reference: np.ndarray, fit: np.ndarray
) -> Scattered:
    """Group samples [views × count, 3] by their wi."""
    eta = spherical.relative_eta(wi, wo, pair.material.traits.support.eta)
    return Scattered(*(column.reshape(views, len(wi) // views, -1) for column in (wo, reference, fit, eta**2)))


def fit_alone(pair: Pair, views: np.ndarray, count: int, seed: int) -> Scattered:
    """Return samples that ask the reference for no value, and so hold none of its light."""
    surface = pair.material.surface
    numbers = _lattice(len(views), count, seed)
    wi = np.repeat(views, count, axis=0)

    def draw(wi: "mi.Vector3f", numbers: "mi.Vector3f") -> tuple["mi.Vector3f", "mi.Float"]:
        wo, pdf = surface.blind_sample(wi, numbers.z, mi.Point2f(numbers.xy))
        return wo, dr.select(surface.reference.is_known(wi, wo) & (pdf > 0), 1 / pdf, 0)

    wo, weight = on_host(draw, wi, numbers)
    fit = pair.fit(wi, wo) * weight[:, None]
    return _by_view(pair, len(views), wi, wo, 0 * fit, fit)


def _noisy_smooth_part(pair: Pair, views: np.ndarray, count: int, seed: int) -> Scattered:
    """The density of a noisy reference's samples is not known, so the fit gets samples of its own."""
    surface = pair.material.surface.replace(seed=seed)
    wi = np.repeat(views, count, axis=0)

    def draw(wi: "mi.Vector3f", numbers: "mi.Vector3f") -> tuple["mi.Vector3f", "mi.Color3f"]:
        drawn = surface.drawn(wi, numbers.z, mi.Point2f(numbers.xy))
        counts = drawn.is_valid & ~drawn.is_delta
        return dr.select(counts, drawn.sample.wo, wi), dr.select(counts, drawn.weight, 0)

    wo, weight = on_host(draw, wi, _lattice(len(views), count, seed))
    of_reference = _by_view(pair, len(views), wi, wo, weight, 0 * weight)
    return Scattered.joined([of_reference, fit_alone(pair, views, count, seed)]).scaled(2)


def smooth_part(pair: Pair, views: np.ndarray, count: int, seed: int) -> Scattered:
    """Half of the samples follow the material, and half the cosine, so that a fit's stray energy is found too."""
    material = pair.material
    traits = material.traits

    numbers = _lattice(len(views), count // 2, seed)  # Each gives one sample of each kind.
    wi = np.repeat(views, count // 2, axis=0)
    own = held_out.own_directions(material, wi, numbers)
    wo = np.stack([own.wo, held_out.cosine_directions(traits, wi, numbers)], axis=1).reshape(-1, 3)
    is_valid = np.stack([own.is_valid, np.ones_like(own.is_valid)], axis=1).ravel()
    wi = np.repeat(wi, 2, axis=0)

    # Weigh each by the density of the two kinds together.
    own_pdf = np.nan_to_num(on_host(material.surface.pdf, wi, wo))
    pdf = (own_pdf + held_out.cosine_pdf(traits, wi, wo)) / 2
    weight = (is_valid / np.maximum(pdf, 1e-9))[:, None]
    reference, fit = pair.values(wi, wo)
    return _by_view(pair, len(views), wi, wo, reference * weight, fit * weight)


def _model_deltas(model: Model, point: np.ndarray | None, wi: np.ndarray) -> list[Scattered]:
    """Return one sample for each of the model's delta lobes. The reference has no part in them."""

    def as_samples(vector: Vector) -> np.ndarray:
        return np.stack([np.broadcast_to(component, len(wi)) for component in vector], axis=1)[:, None]

    latents = arrays.latents_at(model.encoding.latents, np.tile([] if point is None else point, (len(wi), 1)), wi)
    parts = []
    for lobe in Scatterer(model, NUMPY, arrays.run, wi.T, latents).deltas:
        weight = as_samples(lobe.weight)
        parts.append(Scattered(as_samples(lobe.wo), 0 * weight, weight, as_samples([lobe.eta]) ** 2))
    return parts


def _delta_part(pair: Pair, wi: np.ndarray, seed: int) -> Scattered:
    """Return one sample for each delta lobe of the material and of the fit. It carries all of that lobe's light."""
    surface = pair.material.surface.replace(seed=seed)
    samples = NOISY_DELTA_LANES if surface.is_noisy else LANES
    measured = measure(pair.material.at(surface), wi, samples)
    weight = measured.energy / measured.eta**2
    if not isinstance(pair.net, NeuralBSDF):  # A user's function stands for the smooth part alone.
        return Scattered(measured.wo, weight, weight, measured.eta**2)
    of_material = Scattered(measured.wo, weight, 0 * weight, measured.eta**2)
    of_model = _model_deltas(pair.net.model, pair.point, wi) if pair.net.model.delta else []
    return Scattered.joined([of_material, *of_model])


def scatter(pair: Pair, wi: np.ndarray, count: int, seed: int = 1) -> Scattered:
    """Return `count` samples for each of the directions wi [N, 3], and one more for each delta lobe."""
    traits = pair.material.traits
    smooth = (_noisy_smooth_part if traits.is_noisy else smooth_part)(pair, wi, count, seed)
    if not traits.has_delta:
        return smooth
    deltas = _delta_part(pair, wi, seed)
    # Scale both, so that the mean over all samples is the mean of the smooth ones plus the sum of the others.
    total = smooth.wo.shape[1] + deltas.wo.shape[1]
    return Scattered.joined([smooth.scaled(total / smooth.wo.shape[1]), deltas.scaled(total)])
