"""Integrating the light that a material and its fit scatter, from the very same samples."""

from typing import NamedTuple

import numpy as np

from pipeline import spherical
from pipeline.backends import arrays
from pipeline.backends.host import on_host
from pipeline.backends.pytorch import NeuralBSDF
from pipeline.fitting.delta_probe import measure
from pipeline.model.model_file import Model
from pipeline.model.ops import NUMPY
from pipeline.model.scatterer import Scatterer
from pipeline.quality.pair import Pair
from pipeline.sampling import held_out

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


def _smooth_part(pair: Pair, views: np.ndarray, count: int) -> Scattered:
    """Half of the samples follow the material, and half the cosine, so that a fit's stray energy is found too."""
    material = pair.material
    traits = material.traits

    # Each wi gets the same lattice of numbers, shifted at random. Each number gives one sample of each kind.
    shifts = np.random.default_rng(1).random((len(views), 1, 3))
    numbers = ((shifts + np.arange(count // 2)[:, None] * LATTICE_STEP) % 1).reshape(-1, 3).astype(np.float32)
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
    eta = spherical.relative_eta(wi, wo, traits.support.eta)
    columns = (wo, reference * weight, fit * weight, eta**2)
    return Scattered(*(column.reshape(len(views), count, -1) for column in columns))


def _model_deltas(model: Model, point: np.ndarray | None, wi: np.ndarray) -> list[Scattered]:
    """Return one sample for each of the model's delta lobes. The reference has no part in them."""

    def as_samples(vector: list) -> np.ndarray:
        return np.stack([np.broadcast_to(component, len(wi)) for component in vector], axis=1)[:, None]

    coordinates = [] if point is None else [np.full(len(wi), number, np.float32) for number in point]
    latents = model.encoding.latents.at(NUMPY, coordinates, arrays.fetching(model.encoding.latents))
    parts = []
    for lobe in Scatterer(model, NUMPY, arrays.run, wi.T, latents).deltas:
        weight = as_samples(lobe.weight)
        parts.append(Scattered(as_samples(lobe.wo), 0 * weight, weight, as_samples([lobe.eta]) ** 2))
    return parts


def _delta_part(pair: Pair, wi: np.ndarray) -> Scattered:
    """Return one sample for each delta lobe of the material and of the fit. It carries all of that lobe's light."""
    measured = measure(pair.material, wi)
    weight = measured.energy / measured.eta**2
    if not isinstance(pair.net, NeuralBSDF):  # A user's function stands for the smooth part alone.
        return Scattered(measured.wo, weight, weight, measured.eta**2)
    of_material = Scattered(measured.wo, weight, 0 * weight, measured.eta**2)
    of_model = _model_deltas(pair.net.model, pair.point, wi) if pair.net.model.delta else []
    return Scattered.joined([of_material, *of_model])


def scatter(pair: Pair, wi: np.ndarray, count: int) -> Scattered:
    """Return `count` samples for each of the directions wi [N, 3], and one more for each delta lobe."""
    smooth = _smooth_part(pair, wi, count)
    if not pair.material.traits.has_delta:
        return smooth
    deltas = _delta_part(pair, wi)
    # Scale both, so that the mean over all samples is the mean of the smooth ones plus the sum of the others.
    total = count + deltas.wo.shape[1]
    return Scattered.joined([smooth.scaled(total / count), deltas.scaled(total)])
