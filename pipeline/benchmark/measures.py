"""The log error, by which a fit is compared with NBRDF's (Sztrajman et al. 2021).

It evaluates the fit and the material at the same directions, so that sampling noise cancels.
"""

from collections.abc import Callable

import numpy as np

from pipeline import spherical
from pipeline.frameworks.host import on_host
from pipeline.materials.material import Material

Values = Callable[[np.ndarray, np.ndarray], np.ndarray]  # It maps wi and wo [N, 3] to f·cos [N, 3].


def values_of(material: Material) -> Values:
    """Return a material's f·cos as a function of NumPy arrays, without the negative values that NBRDF cannot give."""
    return lambda wi, wo: np.maximum(on_host(material.surface.target, wi, wo)[0], 0)


def half_difference_pairs(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw wi and wo [N, 3] as NBRDF does: uniformly in Rusinkiewicz's half and difference angles.

    Pairs that reach under the surface are left out, so N is less than `count`.
    """
    theta_h, theta_d = rng.uniform(0, np.pi / 2, (2, count))
    phi_h, phi_d = rng.uniform(0, 2 * np.pi, (2, count))

    # Build a frame about the half vector.
    half = spherical.from_angles(np.cos(theta_h), phi_h)
    tangent = spherical.from_angles(np.cos(theta_h + np.pi / 2), phi_h)
    bitangent = np.cross(half, tangent)

    # The difference vector is wo in that frame, and wi is its mirror image about the half vector.
    difference = spherical.from_angles(np.cos(theta_d), phi_d)
    across = difference[:, [0]] * tangent + difference[:, [1]] * bitangent
    along = difference[:, [2]] * half
    wi = along - across
    wo = along + across

    is_above = np.minimum(wi[:, 2], wo[:, 2]) > 1e-3
    return wi[is_above], wo[is_above]


def log_error(material: Material, fit: Values) -> float:
    """Return NBRDF's own loss, which is the mean of |log(1 + fit) − log(1 + reference)| over its own distribution."""
    wi, wo = half_difference_pairs(np.random.default_rng(1), 2**18)
    reference = values_of(material)(wi, wo)
    return float(np.abs(np.log1p(np.maximum(fit(wi, wo), 0)) - np.log1p(reference)).mean())
