"""Directional albedo: the share of light that a surface scatters, by the angle that it arrives from."""

from dataclasses import dataclass

import numpy as np

from pipeline.materials import spherical
from pipeline.quality.pair import Pair

DEGREES = np.array([0, 10, 20, 30, 40, 50, 60, 65, 70, 75, 80, 85])


@dataclass(frozen=True)
class Albedo:
    curves: list[str]  # a label for each side and azimuth
    reference: np.ndarray  # [curve, angle, 3]
    fit: np.ndarray

    def errors(self) -> np.ndarray:
        """[curve, angle], relative. The floor keeps an all but black angle from counting as the worst."""
        return np.abs(self.fit - self.reference).mean(axis=-1) / np.maximum(self.reference.mean(axis=-1), 1e-3)


def directional_albedo(pair: Pair, samples: int) -> Albedo:
    traits = pair.material.traits
    views = pair.views()
    cosines = np.cos(np.radians(DEGREES))
    wi = np.concatenate([spherical.from_angles(side * cosines, np.radians(azimuth)) for side, azimuth, _ in views])
    wo, reference, fit = pair.scatter(wi, samples)

    # Mitsuba scales refracted radiance by 1/η². Undoing that leaves energy, which cannot exceed 1.
    eta = np.where(wi[:, 2:] > 0, traits.support.eta, 1 / traits.support.eta)
    to_energy = np.where(wi[:, 2:] * wo[..., 2] < 0, eta**2, 1)[..., None]
    curves = [label for *_, label in views]
    return Albedo(curves, *((v * to_energy).mean(axis=1).reshape(len(views), -1, 3) for v in (reference, fit)))
