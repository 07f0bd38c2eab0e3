"""The pairs of directions at which each texel's BSDF is evaluated, to describe it by a few latents."""

import numpy as np

from pipeline import spherical
from pipeline.model.encoding import Support

RING_ANGLES = (0.03, 0.1, 0.3)  # in radians from the peak: for a narrow, a medium and a wide lobe
PER_RING = 3
RING_TURN = 1 / 3 + 1 / 27  # of a circle, from one probe to the next. The excess sets each ring off from the last.
INCIDENT_COSINES = (0.9, 0.6)  # which take turns
GOLDEN_ANGLE = 2.4
FAR_PROBES = 4  # away from the peak, for the diffuse part


def _reflecting_pairs() -> tuple[np.ndarray, np.ndarray]:
    # The first pair is at the peak itself, and the next ones on rings around it.
    angles = np.array([0, *np.repeat(RING_ANGLES, PER_RING)])
    index = np.arange(len(angles))
    half_vectors = spherical.from_angles(np.cos(angles), index * 2 * np.pi * RING_TURN)
    near_wi = spherical.from_angles(np.resize(INCIDENT_COSINES, len(angles)), index * GOLDEN_ANGLE)
    near_wo = spherical.reflected(near_wi, half_vectors)

    # The last ones scatter back towards the light.
    azimuths = np.arange(FAR_PROBES) * np.pi / 2
    far_wi = spherical.from_angles(np.full(FAR_PROBES, 0.7), azimuths + 0.5)
    far_wo = spherical.from_angles(np.full(FAR_PROBES, 0.4), azimuths)
    return np.vstack([near_wi, far_wi]), np.vstack([near_wo, far_wo])


def _refracted(reflected: np.ndarray, eta: float) -> np.ndarray:
    """Return the directions under the surface that correspond to these reflections."""
    xy = reflected[:, :2] / max(eta, 1)
    return np.column_stack([xy, -np.sqrt(1 - (xy * xy).sum(axis=1))])


def probe_pairs(support: Support) -> tuple[np.ndarray, np.ndarray]:
    """Return wi and wo [N, 3], for each side that is lit. The first pair is at the specular peak."""
    wi, reflected = _reflecting_pairs()
    outgoing = []
    if support.reflects or not support.transmits:
        outgoing.append(reflected)
    if support.transmits:
        outgoing.append(_refracted(reflected, support.eta))

    sides = support.sides or [1]
    pairs = np.concatenate([np.stack([wi, wo]) * [1, 1, side] for side in sides for wo in outgoing], axis=1)
    return pairs[0], pairs[1]
