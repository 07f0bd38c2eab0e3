"""Directional albedo: the share of light that a surface scatters, by the angle that it arrives from."""

from dataclasses import dataclass

import numpy as np

from pipeline import spherical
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
    views = pair.views(pair.faces())
    cosines = np.cos(np.radians(DEGREES))
    wi = np.concatenate([spherical.from_angles(side * cosines, np.radians(azimuth)) for side, azimuth, _ in views])
    _, reference, fit, to_energy = pair.scatter(wi, samples)
    curves = [label for *_, label in views]
    return Albedo(curves, *((v * to_energy).mean(axis=1).reshape(len(views), -1, 3) for v in (reference, fit)))
