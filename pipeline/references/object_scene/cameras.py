"""The sensors of a scene, and the pixels that they have photographed."""

from collections.abc import Sequence
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.frameworks.host import uploaded

FILTER_OFFSETS = 64  # along each axis, stand for a film's reconstruction filter
FILTER_POINTS = 4096  # at which that is evaluated
UNBOUNDED = 1e30
# A pixel's error counts as it does on a screen, up to white. Beyond that it is relative.
GAMMA = 2.2
BLACK = 0.01  # of white
WHITE = 3.0  # times the object's mean brightness


class Pixels(NamedTuple):
    """Pixels that the object covers.

    Attributes:
        place: [N, 3]: the number of the photograph, and the x and y of the pixel's centre on its film.
        radiance: [N, 3], in the unit of the scene's emitters.
        is_clipped: [N, 3]: the true radiance is at least this.
    """

    place: np.ndarray
    radiance: np.ndarray
    is_clipped: np.ndarray

    @property
    def photo(self) -> np.ndarray:
        return self.place[:, 0].astype(int)

    def at(self, index: np.ndarray | slice) -> "Pixels":
        return Pixels(*(column[index] for column in self))

    def some(self, count: int, seed: int = 0) -> "Pixels":
        """Return up to so many of them, at random."""
        return self.at(np.random.default_rng(seed).choice(len(self.place), min(count, len(self.place)), replace=False))

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the most [N, 3] that the true radiance can be. A saturated colour clips at zero too."""
        low = np.where(self.radiance == 0, -UNBOUNDED, self.radiance)
        return low, np.where(self.is_clipped, UNBOUNDED, self.radiance)

    def weights(self, radiance: np.ndarray) -> np.ndarray:
        """Return how much an error counts, at radiances [N, 3] among these pixels."""
        white = WHITE * self.radiance.max(axis=1).mean()
        level = np.abs(radiance) / white + BLACK
        return np.minimum(level ** (1 / GAMMA - 1), 1 / level) / white


def _filter_table(rfilter: "mi.ReconstructionFilter") -> np.ndarray:
    """Return [FILTER_OFFSETS, 2]: offsets that are as dense as the filter is strong, and their weights of mean 1."""
    offsets = ((np.arange(FILTER_POINTS) + 0.5) / FILTER_POINTS * 2 - 1) * rfilter.radius()
    values = rfilter.eval(uploaded(mi.Float, offsets.astype(np.float32))).numpy()
    sums = np.cumsum(np.abs(values))
    chosen = np.searchsorted(sums, (np.arange(FILTER_OFFSETS) + 0.5) / FILTER_OFFSETS * sums[-1])
    signs = np.sign(values[chosen])
    return np.column_stack([offsets[chosen], signs / signs.mean()])


class Cameras:
    """A scene's sensors, by number.

    Attributes:
        sizes: [cameras, 2]: the width and the height of each film.
        reach: [cameras]: how many pixels away its filter still gathers much light.
    """

    def __init__(self, scene: "mi.Scene") -> None:
        sensors: Sequence[mi.Sensor] = scene.sensors()
        self.names = [str(sensor.id()) for sensor in sensors]
        self.sizes = np.array([list(sensor.film().crop_size()) for sensor in sensors])
        tables = np.array([_filter_table(sensor.film().rfilter()) for sensor in sensors], np.float32)
        self.reach = np.rint(np.abs(tables[..., 0]).max(axis=1)).astype(int)

        self._pointers = scene.sensors_dr()
        self._sizes = uploaded(mi.Float, self.sizes.astype(np.float32).ravel())
        self._filters = uploaded(mi.Float, tables.ravel())

    def ray(self, place: "mi.Vector3f", lens: "mi.Point2f", active: "mi.Bool") -> "mi.Ray3f":
        """Return the ray through a point of a film. `place` is as `Pixels` has it."""
        photo = mi.UInt32(place.x)
        size = dr.gather(mi.Vector2f, self._sizes, photo)
        sensor = dr.gather(mi.SensorPtr, self._pointers, photo)
        return sensor.sample_ray(0.0, 0.0, mi.Point2f(place.y, place.z) / size, lens, active)[0]

    def within(self, place: "mi.Vector3f", square: "mi.Point2f") -> tuple["mi.Vector3f", "mi.Float"]:
        """Return a point that the pixel about `place` gathers light from, and its weight."""
        first = mi.UInt32(place.x) * FILTER_OFFSETS
        across, down = (dr.gather(mi.Vector2f, self._filters, first + mi.UInt32(x * FILTER_OFFSETS)) for x in square)
        return place + mi.Vector3f(0, across.x, down.x), across.y * down.y
