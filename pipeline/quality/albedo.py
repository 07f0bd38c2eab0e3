"""Directional albedo: the fraction of the light that a surface scatters, by the angle from which it arrives."""

from dataclasses import dataclass

import numpy as np

from pipeline import spherical
from pipeline.quality.pair import Pair
from pipeline.quality.scattering import scatter

DEGREES = np.array([0, 10, 20, 30, 40, 50, 60, 65, 70, 75, 80, 85])
DARKEST = 1e-3  # Errors are relative to at least this, so that an all but black angle does not count as the worst.


@dataclass(frozen=True)
class Albedo:
    curves: list[str]  # a label for each side and azimuth
    reference: np.ndarray  # [curve, angle, 3]
    fit: np.ndarray  # likewise

    def errors(self) -> np.ndarray:
        """Return the relative errors [curve, angle]."""
        return np.abs(self.fit - self.reference).mean(axis=-1) / np.maximum(self.reference.mean(axis=-1), DARKEST)


def energy_gain(albedo: np.ndarray) -> float:
    """Return by how much the largest of these albedos is over 1."""
    return max(float(albedo.max()) - 1, 0.0)


def directional_albedo(pair: Pair, samples: int) -> Albedo:
    """Return the albedo at each of DEGREES, from so many samples each."""
    views = pair.views(pair.material.traits.faces())
    cosines = np.cos(np.radians(DEGREES))
    wi = np.concatenate([spherical.from_angles(view.side * cosines, np.radians(view.azimuth)) for view in views])
    scattered = scatter(pair, wi, samples)

    def integral(values: np.ndarray) -> np.ndarray:
        return (values * scattered.to_energy).mean(axis=1).reshape(len(views), len(DEGREES), 3)

    return Albedo([view.label for view in views], integral(scattered.reference), integral(scattered.fit))
