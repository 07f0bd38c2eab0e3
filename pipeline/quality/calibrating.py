"""Measuring the gains that give a fit its material's albedo. `model/calibration.py` applies them.

A small network's errors do not cancel over wo. The gains are measured on other samples than the score.
"""

import numpy as np

from pipeline import spherical
from pipeline.model.calibration import MAX_GAIN, MIN_GAIN, UNCALIBRATED, Calibration, position
from pipeline.model.ops import NUMPY
from pipeline.quality.albedo import DARKEST
from pipeline.quality.pair import Pair
from pipeline.quality.scattering import smooth_part

# The fit is later scored with other samples, and mostly at other angles. They are denser where albedos change faster.
DEGREES = 87 * (1 - np.linspace(1, 0, 96) * np.linspace(1, 0.3, 96))
SAMPLES = 2**11  # at each angle
SEED = 11
AZIMUTHS = (15, 45, 75, 105, 135, 165, 225, 315)  # in degrees, of an anisotropic material
MARGIN = 2  # Knots are added until the error is so many times under the tolerance.
MAX_KNOTS = 24  # Each costs render time.


def _albedos(pair: Pair) -> tuple[np.ndarray, np.ndarray]:
    """Return the albedo [angle, 3] of the material's smooth part and of the fit, over all sides and azimuths."""
    traits = pair.material.traits
    azimuths = np.radians([0] if traits.isotropic else AZIMUTHS)
    cosines = np.cos(np.radians(DEGREES))
    views = [spherical.from_angles(side * cosines, azimuth) for side in traits.sides() for azimuth in azimuths]
    scattered = smooth_part(pair, np.concatenate(views), SAMPLES // len(azimuths), SEED)
    energies = np.stack([scattered.reference, scattered.fit]) * scattered.to_energy
    reference, fit = energies.mean(axis=2, dtype=np.float64).reshape(2, len(views), len(DEGREES), 3).mean(axis=1)
    return reference, fit


def fit_calibration(pair: Pair, tolerance: float) -> Calibration:
    """Return gains with as few knots as will do, or none if the albedo is within this relative error anyway."""
    reference, fit = _albedos(pair)
    gamut = pair.material.traits.gamut
    wanted, given = (np.stack(gamut.from_srgb(albedo.T), axis=1) for albedo in (reference, fit))
    exact_gains = np.divide(wanted, given, out=np.ones_like(given), where=given > 0).clip(MIN_GAIN, MAX_GAIN)
    brightness = np.maximum(np.abs(reference).mean(axis=1), DARKEST)

    def errors(gains: np.ndarray) -> np.ndarray:
        """Return the error at each angle that better gains could still remove, as `Albedo.errors` counts it."""
        return np.abs(gamut.to_srgb(((gains - exact_gains) * given).T)).mean(axis=0) / brightness

    if not errors(np.ones_like(given)).max() > tolerance:
        return UNCALIBRATED

    # Start with a straight line, and put each further knot where the exact gains lie furthest from their chord.
    positions = position(NUMPY, np.cos(np.radians(DEGREES)))
    chosen = [0, len(DEGREES) - 1]
    while True:
        tents = np.stack([np.interp(positions, positions[chosen], one) for one in np.eye(len(chosen))], axis=1)
        gains = np.linalg.lstsq(tents, exact_gains, rcond=None)[0].clip(
            MIN_GAIN, MAX_GAIN
        )  # This averages the samples' noise.
        if errors(tents @ gains).max() <= tolerance / MARGIN or len(chosen) == MAX_KNOTS:
            return Calibration(tuple(positions[chosen].tolist()), tuple(map(tuple, gains.tolist())))
        chosen = sorted([*chosen, int(errors(tents @ exact_gains[chosen]).argmax())])
