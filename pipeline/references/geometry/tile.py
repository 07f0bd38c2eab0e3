"""A tile of real geometry, which repeats with a period of 1 in x and y, about z = 0."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError

MAX_OVERHANG = 1.0  # by which a shape may reach past its own tile
MAX_HEIGHT = 1.0  # above z = 0, and below it
MIN_WIDTH = 0.05  # of all its shapes together
BOUNDS_SLACK = 0.1  # within which its shapes count as ending at a tile's edge
MAX_ONE_SIDED_REACH = 1.45  # in x and y, of shapes that begin at 0


class Instance(NamedTuple):
    """One use of a shape group."""

    group: "mi.Object"
    to_world: "mi.ScalarTransform4f"


@dataclass(frozen=True)
class Tile:
    """Mitsuba cannot nest instances, so the tile's own are kept apart from its other shapes."""

    instances: tuple[Instance, ...]

    @classmethod
    def of(cls, shapes: Sequence["mi.Shape"], instances: Sequence[Instance] = ()) -> "Tile":
        if not shapes:
            return cls(tuple(instances))
        group = mi.load_dict({"type": "shapegroup"} | {f"shape_{index}": shape for index, shape in enumerate(shapes)})
        return cls((Instance(group, mi.ScalarTransform4f()), *instances))

    def repeated(self, xs: Sequence[float], ys: Sequence[float]) -> dict[str, Any]:
        """Return the entries of a scene dictionary, with a copy of the tile at each of these offsets."""
        groups = {id(instance.group): instance.group for instance in self.instances}
        entries: dict[str, Any] = {f"group_{index}": group for index, group in enumerate(groups.values())}
        for index, (x, y, instance) in enumerate(itertools.product(xs, ys, self.instances)):
            to_world = mi.ScalarTransform4f().translate([x, y, 0]) @ instance.to_world
            entries[f"tile_{index}"] = {"type": "instance", "group": instance.group, "to_world": to_world}
        return entries

    def checked_bounds(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and the highest x, y and z. Refuse a tile that is empty or far out of scale."""
        if not self.instances:
            raise PipelineError(f"{name} has no shapes, so there is nothing to fit. Give it a tile of geometry.")
        box = mi.load_dict({"type": "scene"} | self.repeated([0], [0]), parallel=False).bbox()
        low = np.array(box.min)
        high = np.array(box.max)

        is_inside = (low >= [-MAX_OVERHANG, -MAX_OVERHANG, -MAX_HEIGHT]).all()
        is_inside &= (high <= [1 + MAX_OVERHANG, 1 + MAX_OVERHANG, MAX_HEIGHT]).all()
        is_unscaled_rectangle = np.allclose([low[:2], high[:2]], [[-1], [1]], atol=1e-3)  # Four would overlap.
        if not is_inside or is_unscaled_rectangle or (high - low)[:2].max() < MIN_WIDTH:
            extent = _extent(low, high)
            raise PipelineError(
                f"{name} is far out of scale: its shapes reach over {extent}. A tile covers x and y from 0 to 1, and "
                f"lies within {MAX_HEIGHT:g} of z = 0, with z up. Scale, turn or move it."
            )
        _refuse_other_conventions(name, low, high)
        return low, high


def _refuse_other_conventions(name: str, low: np.ndarray, high: np.ndarray) -> None:
    """Refuse a tile that was made for another up or another period. Its bounds hint at that, but cannot prove it."""
    size = high - low

    def spans(axis: int, start: float, end: float) -> bool:
        return abs(low[axis] - start) < BOUNDS_SLACK and abs(high[axis] - end) < BOUNDS_SLACK

    covers_x_and_z = spans(0, 0, 1) and (spans(2, 0, 1) or spans(2, -1, 0))
    if covers_x_and_z and size[1] < size[2] - BOUNDS_SLACK:
        shift = ' <translate y="1"/>' if spans(2, 0, 1) else ""
        raise PipelineError(
            f"{name} seems to have y up: its shapes reach over {_extent(low, high)}. A tile covers x and y, with z up. "
            f'Turn its shapes with <rotate x="1" angle="90"/>{shift}. If it is meant as a wall, give it a floor.'
        )
    # What hangs over the edges of a true tile does so on both sides.
    is_longer = (np.abs(low[:2]) < BOUNDS_SLACK) & (high[:2] > MAX_ONE_SIDED_REACH)
    if is_longer.all() or spans(0, 0, 2) or spans(1, 0, 2):
        raise PipelineError(
            f"{name} seems to have a longer period than 1: its shapes reach over {_extent(low, high)}, so its copies "
            f'would overlap. Shrink them to x and y from 0 to 1, as with <scale value="{1 / size[:2].max():.3g}"/>.'
        )


def _extent(low: np.ndarray, high: np.ndarray) -> str:
    return ", ".join(f"{axis} from {a:.3g} to {b:.3g}" for axis, a, b in zip("xyz", low, high, strict=True))
