"""Tracing rays through a tile that repeats without end.

Many instances of the tile would be the plain way, but Dr.Jit traces every shape once for each instance. So the scene
holds one cell, and a ray that leaves it at one side comes back in at the other.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import drjit as dr
import mitsuba as mi

from pipeline.references.geometry.tile import Tile

MARGIN = 1e-3  # between the geometry and the cell's floor or ceiling
SEAM = 1e-5  # by which a ray steps over the cell's side
MAX_CELLS = 32  # that one ray crosses. A flatter ray than that allows counts as blocked.
FLATTEST_COSINE = 0.01

T = TypeVar("T")


class PeriodicScene:
    """Its `bottom` and `top` are the heights between which the geometry lies."""

    def __init__(self, tile: Tile, name: str) -> None:
        low, high = tile.checked_bounds(name)
        self.bottom = float(low[2])
        self.top = float(high[2])
        self.corner = mi.ScalarVector2f(low[:2].tolist())

        # The cell starts where the shapes do. If they are wider than it, the copies before it reach in.
        xs, ys = (range(0, -max(math.ceil(width - MARGIN), 1), -1) for width in (high - low)[:2])
        self.scene = mi.load_dict({"type": "scene"} | tile.repeated(xs, ys), parallel=False)

    def ray_through(self, uv: "mi.Point2f", wi: "mi.Vector3f") -> "mi.Ray3f":
        """Return the viewer's ray through the point (u, v, 0), from where it reaches the geometry's height."""
        wi = dr.normalize(mi.Vector3f(wi.x, wi.y, dr.mulsign(dr.maximum(dr.abs(wi.z), FLATTEST_COSINE), wi.z)))
        height = dr.select(wi.z > 0, self.top + MARGIN, self.bottom - MARGIN)
        return mi.Ray3f(mi.Point3f(uv.x, uv.y, 0) + wi * (height / wi.z), -wi)

    def _in_cell(self, origin: "mi.Point3f", direction: "mi.Vector3f") -> tuple["mi.Ray3f", "mi.Bool"]:
        """Return the part of a ray that lies in one cell, and whether it leaves the geometry's heights there."""
        place = mi.Vector2f(origin.xy) - self.corner
        place -= dr.floor(place)
        speed = dr.abs(direction.xy)
        to_side = dr.min(dr.select(speed > 0, dr.select(direction.xy > 0, 1 - place, place) / speed, dr.inf))
        rise = dr.select(direction.z > 0, self.top - origin.z, origin.z - self.bottom) + MARGIN
        to_outside = rise / dr.maximum(dr.abs(direction.z), 1e-20)

        ray = mi.Ray3f(mi.Point3f(*(place + self.corner), origin.z), direction)
        ray.maxt = dr.minimum(to_side, to_outside) + SEAM
        return ray, to_outside <= to_side

    def _follow(
        self, ray: "mi.Ray3f", active: "mi.Bool", meets: Callable[["mi.Ray3f"], tuple["mi.Bool", T]], nothing: T
    ) -> tuple["mi.Ray3f", T, "mi.Bool"]:
        """Go from cell to cell until `meets` finds something. Return the last ray, that, and whether it escaped."""

        def step(ray: "mi.Ray3f", found: T, escapes: "mi.Bool", left: "mi.UInt32") -> tuple:
            ray, is_last = self._in_cell(ray.o + ray.d * ray.maxt, ray.d)
            is_hit, found = meets(ray)
            return ray, found, is_last & ~is_hit, dr.select(is_hit | is_last, 0, left - 1)

        start = mi.Ray3f(ray)
        start.maxt = mi.Float(0)
        state = (start, nothing, mi.Bool(False), dr.select(active, mi.UInt32(MAX_CELLS), 0))
        ray, found, escapes, _ = dr.while_loop(state, lambda *state: state[-1] > 0, step)
        return ray, found, escapes

    def intersect(self, ray: "mi.Ray3f", active: "mi.Bool" = True) -> tuple["mi.SurfaceInteraction3f", "mi.Bool"]:
        """Return a ray's first hit, and whether it instead escapes above the geometry or below it."""

        def meets(part: "mi.Ray3f") -> tuple["mi.Bool", "mi.PreliminaryIntersection3f"]:
            found = self.scene.ray_intersect_preliminary(part)
            return found.is_valid(), found

        ray, found, escapes = self._follow(ray, mi.Bool(active), meets, dr.zeros(mi.PreliminaryIntersection3f))
        return found.compute_surface_interaction(ray, active=active & found.is_valid()), escapes

    def escapes(self, ray: "mi.Ray3f", active: "mi.Bool") -> "mi.Bool":
        """Tell whether a ray meets nothing."""
        _, _, escapes = self._follow(ray, active, lambda part: (self.scene.ray_test(part), ()), ())
        return escapes
