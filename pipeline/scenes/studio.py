"""A camera and a light for a model that comes with none. Up is +y, and the front is +z, as in glTF."""

import math
from typing import NamedTuple

import numpy as np

FIELD_OF_VIEW = 30.0  # degrees, from top to bottom
ASPECT = 4 / 3
TOWARDS_CAMERA = (0.25, 0.2, 1.0)
MARGIN = 1.08
MAP_HEIGHT = 128


class _Softbox(NamedTuple):
    direction: tuple[float, float, float]
    radius: float  # in radians
    radiance: float


KEY_FILL_AND_RIM = (
    _Softbox((-0.7, 0.8, 0.8), 0.4, 6.0),
    _Softbox((1.0, 0.1, 0.5), 0.5, 1.5),
    _Softbox((0.3, 0.7, -1.0), 0.35, 4.0),
)


def camera_to_world(points: np.ndarray) -> np.ndarray:
    """Return the matrix [4, 4] of a camera that just sees all the points [N, 3]. As in glTF, it looks along its -z."""
    back = np.array(TOWARDS_CAMERA) / np.linalg.norm(TOWARDS_CAMERA)
    right = np.cross([0, 1, 0], back)
    right /= np.linalg.norm(right)
    axes = np.column_stack([right, np.cross(back, right), back])

    # Step back from the centre until every point is inside the view.
    local = points @ axes
    centre = (local.min(axis=0) + local.max(axis=0)) / 2
    x, y, z = (local - centre).T
    half_height = MARGIN * np.maximum(np.abs(x) / ASPECT, np.abs(y))
    distance = np.max(z + half_height / math.tan(math.radians(FIELD_OF_VIEW / 2)))

    matrix = np.eye(4)
    matrix[:3, :3] = axes
    matrix[:3, 3] = axes @ centre + distance * back
    return matrix


def environment() -> np.ndarray:
    """Return Mitsuba's environment map [height, width, 3] of three soft lights, in a room that is darker below."""
    theta, phi = np.meshgrid(
        np.linspace(0, np.pi, MAP_HEIGHT), np.linspace(0, 2 * np.pi, 2 * MAP_HEIGHT, endpoint=False), indexing="ij"
    )
    directions = np.dstack([np.sin(theta) * np.sin(phi), np.cos(theta), -np.sin(theta) * np.cos(phi)])
    radiance = 0.25 + 0.15 * directions[..., 1]
    for box in KEY_FILL_AND_RIM:
        angle = np.arccos(np.clip(directions @ box.direction / np.linalg.norm(box.direction), -1, 1))
        radiance += box.radiance * np.clip(4 * (1 - angle / box.radius), 0, 1)
    return np.dstack([radiance] * 3)
