"""The two measures by which a fit is compared with NBRDF's. Both take the fit and the material at the same pairs."""

from collections.abc import Callable

import numpy as np

from pipeline.materials import spherical
from pipeline.materials.material import Material
from pipeline.materials.surface import on_host
from pipeline.quality import images
from pipeline.quality.pair import Pair
from pipeline.quality.sphere import shade_sphere

Values = Callable[[np.ndarray, np.ndarray], np.ndarray]


def half_difference_pairs(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """NBRDF's own distribution: uniform in Rusinkiewicz's angles, without the pairs that lie under the surface."""
    (theta_h, theta_d), (phi_h, phi_d) = rng.uniform(0, np.pi / 2, (2, count)), rng.uniform(0, 2 * np.pi, (2, count))
    h, down = (spherical.from_angles(np.cos(theta), phi_h) for theta in (theta_h, theta_h + np.pi / 2))
    x, y, z = spherical.from_angles(np.cos(theta_d), phi_d).T[..., None]
    wi, wo = (z * h + side * (x * down + y * np.cross(h, down)) for side in (-1, 1))
    is_above = np.minimum(wi[:, 2], wo[:, 2]) > 1e-3
    return wi[is_above], wo[is_above]


def log_error(material: Material, fit: Values) -> float:
    """NBRDF's own loss."""
    wi, wo = half_difference_pairs(np.random.default_rng(1), 2**18)
    return float(np.abs(np.log1p(fit(wi, wo)) - np.log1p(on_host(material.surface.target, wi, wo)[0])).mean())


def psnr(pair: Pair) -> float:
    """Of a 48² sphere in the studio, at 256 samples a pixel."""
    sphere = shade_sphere(pair, 48, 256)
    is_lit = sphere.reference.any(axis=2)
    return images.psnr(sphere.reference[is_lit], sphere.fit[is_lit])
