"""Unit vectors [N, 3] in NumPy, for the work before and after training. They are in the shading frame: z is up."""

import numpy as np

MIRROR_Z = np.array([1, 1, -1], np.float32)
SMAPE_FLOOR = 1e-3  # It keeps two values that are both all but black from counting as far apart.


def from_angles(cos_theta: np.ndarray, phi: np.ndarray) -> np.ndarray:
    """Return the directions with these cosines to the normal, and these azimuths in radians."""
    sin_theta = np.sqrt(np.maximum(1 - cos_theta**2, 0))
    components = np.broadcast_arrays(sin_theta * np.cos(phi), sin_theta * np.sin(phi), cos_theta)
    return np.stack(components, axis=-1).astype(np.float32)


def uniform_sphere(rng: np.random.Generator, count: int) -> np.ndarray:
    """Draw directions from the whole sphere."""
    return from_angles(rng.uniform(-1, 1, count), rng.uniform(0, 2 * np.pi, count))


def uniform_pairs(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw wi and wo from the whole sphere."""
    directions = uniform_sphere(rng, 2 * count)
    return directions[:count], directions[count:]


def cosine_hemisphere(square: np.ndarray) -> np.ndarray:
    """Turn uniform numbers [N, 2] into directions above the surface, with the density cos θ / π."""
    return from_angles(np.sqrt(1 - square[:, 0]), 2 * np.pi * square[:, 1])


def normalized(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def reflected(w: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Return the mirror image of each w about its normal."""
    return 2 * (w * normal).sum(axis=1, keepdims=True) * normal - w


def on_side(w: np.ndarray, side: np.ndarray | float) -> np.ndarray:
    """Return w, with its z given the sign of `side`."""
    return np.column_stack([w[:, :2], np.copysign(w[:, 2], side)]).astype(np.float32)


def turned(w: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """Return w, turned about the normal."""
    xy = (w[:, 0] + 1j * w[:, 1]) * np.exp(1j * angle)
    return np.column_stack([xy.real, xy.imag, w[:, 2]]).astype(np.float32)


def in_cones(axes: np.ndarray, cosines: np.ndarray, count: int) -> np.ndarray:
    """Return [N, count, 3] directions that evenly cover the cones about axes [N, 3] with these cosines [N]."""
    index = np.arange(count) + 0.5
    about_z = from_angles(1 - (1 - cosines[:, None]) * index / count, index * np.pi * (3 - np.sqrt(5)))
    tangents = normalized(np.cross(axes, np.where(np.abs(axes[:, :1]) < 0.5, [1, 0, 0], [0, 1, 0])))
    return (about_z @ np.stack([tangents, np.cross(axes, tangents), axes], axis=1)).astype(np.float32)


def relative_eta(wi: np.ndarray, wo: np.ndarray, eta: float) -> np.ndarray:
    """Return the index of refraction on wo's side over that on wi's, given the inside's over the outside's."""
    when_crossing = np.where(wi[:, 2] > 0, eta, 1 / eta)
    return np.where(wi[:, 2] * wo[:, 2] >= 0, 1, when_crossing)


def smape(a: np.ndarray, b: np.ndarray) -> float:
    """Return the symmetric mean absolute percentage error, as a fraction."""
    if not a.size:
        return 0.0
    return float(np.mean(2 * np.abs(a - b) / (np.abs(a) + np.abs(b) + SMAPE_FLOOR), dtype=np.float64))
