"""Directional albedo: the fraction of the light that a surface scatters, by the angle from which it arrives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline import spherical
from pipeline.quality.pair import Pair
from pipeline.quality.scattering import Scattered, scatter

DEGREES = np.array([0, 10, 20, 30, 40, 50, 60, 65, 70, 75, 80, 85])
# Of a noisy reference.
ROUNDS_AT_A_TIME = 8
MAX_ROUNDS = 32
QUIET_ENOUGH = 0.01  # the relative noise, with 4,096 samples in a round
SIGNIFICANCE = 2.0  # standard errors, which are taken off each difference

DARKEST = 1e-3  # Errors are relative to at least this, so that an all but black angle does not count as the worst.


@dataclass(frozen=True)
class Albedo:
    curves: list[str]  # a label for each side and azimuth
    reference: np.ndarray  # [curve, angle, 3]
    fit: np.ndarray  # [curve, angle, 3]
    noise: np.ndarray | None = None  # [curve, angle]: for a noisy reference, the standard error of the difference

    def _brightness(self) -> np.ndarray:
        return np.maximum(np.abs(self.reference).mean(axis=-1), DARKEST)

    def errors(self) -> np.ndarray:
        """Return the relative errors [curve, angle], beyond what noise could explain."""
        difference = np.abs(self.fit - self.reference).mean(axis=-1)
        if self.noise is not None:
            difference = np.maximum(difference - SIGNIFICANCE * self.noise, 0)
        return difference / self._brightness()

    def relative_noise(self) -> float | None:
        return None if self.noise is None else float((self.noise / self._brightness()).mean())


def energy_gain(albedo: np.ndarray) -> float:
    """Return by how much the largest of these albedos is over 1."""
    return max(float(albedo.max()) - 1, 0.0)


def directional_albedo(pair: Pair, samples: int, scatter: Callable[..., Scattered] = scatter) -> Albedo:
    """Return the albedo at each of DEGREES, from so many samples each, which `scatter` draws."""
    views = pair.views(pair.material.traits.faces())
    cosines = np.cos(np.radians(DEGREES))
    wi = np.concatenate([spherical.from_angles(view.side * cosines, np.radians(view.azimuth)) for view in views])
    labels = [view.label for view in views]

    def integrals(samples: int, seed: int) -> np.ndarray:
        """Return [reference and fit, curve, angle, 3]."""
        scattered = scatter(pair, wi, samples, seed)
        energies = np.stack([scattered.reference, scattered.fit]) * scattered.to_energy
        return energies.mean(axis=2).reshape(2, len(views), len(DEGREES), 3)

    if not pair.material.traits.is_noisy:
        return Albedo(labels, *integrals(samples, seed=1))

    # Take independent rounds. The spread between them tells the noise of their mean.
    rounds: list[np.ndarray] = []
    while True:
        rounds += [integrals(samples, seed=len(rounds) + number) for number in range(ROUNDS_AT_A_TIME)]
        reference, fit = np.mean(rounds, axis=0)
        differences = np.array([of_fit - of_reference for of_reference, of_fit in rounds])
        noise = differences.std(axis=0, ddof=1).mean(axis=-1) / np.sqrt(len(rounds))
        albedo = Albedo(labels, reference, fit, noise)
        if len(rounds) >= MAX_ROUNDS or (albedo.relative_noise() or 0) * np.sqrt(samples / 4096) < QUIET_ENOUGH:
            return albedo
