"""Unit vectors [N, 3] in NumPy, for the work before and after training."""

import numpy as np

MIRROR_Z = np.array([1, 1, -1], np.float32)


def from_angles(cos_theta: np.ndarray, phi: np.ndarray) -> np.ndarray:
    sin_theta = np.sqrt(np.maximum(1 - cos_theta**2, 0))
    components = np.broadcast_arrays(sin_theta * np.cos(phi), sin_theta * np.sin(phi), cos_theta)
    return np.stack(components, axis=-1).astype(np.float32)


def uniform_sphere(rng: np.random.Generator, count: int) -> np.ndarray:
    return from_angles(rng.uniform(-1, 1, count), rng.uniform(0, 2 * np.pi, count))


def cosine_hemisphere(square: np.ndarray) -> np.ndarray:
    return from_angles(np.sqrt(1 - square[:, 0]), 2 * np.pi * square[:, 1])


def on_side(w: np.ndarray, side: np.ndarray | float) -> np.ndarray:
    """w with its z given the sign of `side`."""
    return np.column_stack([w[:, :2], np.copysign(w[:, 2], side)]).astype(np.float32)


def turned(w: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """w turned about the normal."""
    xy = (w[:, 0] + 1j * w[:, 1]) * np.exp(1j * angle)
    return np.column_stack([xy.real, xy.imag, w[:, 2]]).astype(np.float32)


def smape(a: np.ndarray, b: np.ndarray) -> float:
    """The symmetric mean absolute percentage error, as a fraction."""
    return float(np.mean(2 * np.abs(a - b) / (a + b + 1e-3), dtype=np.float64)) if a.size else 0.0
