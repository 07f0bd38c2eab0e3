"""The latents of a surface with real depth. The look-up moves to where the view's ray meets that surface: parallax.

Three channels of the texture are heights. Seen from straight above, a texel has a first solid, such as a yarn, from its
*top* down to its *underside*. Below that lies whatever comes next, whose top is the *ground*. A ray is marched through
those in a fixed number of steps, as in relief mapping (Policarpo, Oliveira and Comba 2005). A second ray, from the hit
to the light, tells the network of shadows.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from pipeline.model import fields
from pipeline.model.axes import Tangents
from pipeline.model.latent_texture import LatentTexture
from pipeline.model.latents import Fetch, Shadows, Stored, WithShadows, clamp
from pipeline.model.ops import Array, Ops, Vector
from pipeline.model.optics import select_fields

HEIGHTS = 3  # the last channels: the top, the underside and the ground
HIGHEST = 255.0  # Heights are bytes.
STEPS = 12
BISECTIONS = 2
MIN_COSINE = 0.15  # A ray that grazes more is marched as if it were this steep, or its steps would be too long.
SHADOW_STEPS = 8
SHADOW_STEP_POWER = 1.5  # The first steps are the shortest, since near things cast the sharpest shadows.
SHADOW_END = HIGHEST + 16  # So even the ray from the highest point has a length.
# A clearance counts against the width of a cone around the ray, which starts so wide and grows so fast with height.
CONE_START = 8.0
CONE_GROWTH = 0.5
GAP_SCALE = 4.0  # of the input that says how far under the top a hit lies
SHALLOWEST = 1e-9  # of a range of heights

Place = tuple[Array, Array]  # u and v


class InTile(NamedTuple):
    """How a tile lies on a surface."""

    view: Vector  # wi, with x along u and y along v
    handedness: Array  # -1 where the shading frame's y points against v, and otherwise 1


def in_tile(ops: Ops, wi: Vector, tangents: Tangents) -> InTile:
    """Carry wi into a tile, on a surface whose uv may be scaled, mirrored and sheared. Its depth scales with it."""
    area = tangents.area
    has_uv = abs(area) > 0
    handedness = ops.select(area < 0, -1.0, 1.0)
    scale = handedness / ops.sqrt(ops.select(has_uv, abs(area), 1.0))
    along_u = (wi[0] * tangents.dv_y - wi[1] * tangents.dv_x) * scale
    along_v = (wi[1] * tangents.du_x - wi[0] * tangents.du_y) * scale
    return InTile((ops.select(has_uv, along_u, wi[0]), ops.select(has_uv, along_v, wi[1]), wi[2]), handedness)


class _Probe(NamedTuple):
    """A place on the ray."""

    height: Array
    depth: Array  # how far inside the surface it is; negative outside


def _first_hit(ops: Ops, probe: Callable[[Array], _Probe]) -> Array:
    """Return the height at which a ray that comes from above first enters the surface."""
    probes = [probe(HIGHEST * step / STEPS) for step in range(STEPS + 1)]

    # Find the highest step that ends inside. The lowest always does.
    inside, outside = probes[:2]
    for lower, upper in pairwise(probes[1:]):
        inside = select_fields(ops, lower.depth >= 0, lower, inside)
        outside = select_fields(ops, lower.depth >= 0, upper, outside)

    # Halve that step a few times.
    for _ in range(BISECTIONS):
        middle = probe((inside.height + outside.height) * 0.5)
        inside = select_fields(ops, middle.depth >= 0, middle, inside)
        outside = select_fields(ops, middle.depth >= 0, outside, middle)

    # Take the surface to be straight over what is left.
    fraction = inside.depth / (inside.depth + ops.relu(-outside.depth) + 1e-6)
    return inside.height + (outside.height - inside.height) * fraction


@dataclass(frozen=True, eq=False)
class Relief(LatentTexture):
    """It gives what a `LatentTexture` does at the ray's hit, and then the hit's height and its gap under the top.

    Attributes:
        height_range: The heights of the bytes 0 and 255 above the rendered surface, where the tile is 1 wide.
        detail: The texture's level for a footprint's level of 1. A block of a relief looks different from every
            direction, so it gets finer texels than a block of flat maps would.
    """

    kind = "relief"
    format_version = 3
    has_parallax = True
    fixed_channels = HEIGHTS
    height_range: tuple[float, ...] = (0.0, 0.0)
    detail: float = 1.0

    @property
    def count(self) -> int:
        return super().count + 2

    def _ray(self, ops: Ops, u: Array, v: Array, height: Array, direction: Vector) -> Callable[[Array], Place]:
        """Return the function from a height to the u and v of a ray that passes through this point."""
        low, high = self.height_range
        # The heights describe the front, so a ray from behind stays where it is.
        slope = ops.select(direction[2] > 0, (high - low) / HIGHEST / clamp(ops, direction[2], MIN_COSINE, 1.0), 0.0)
        along_u = direction[0] * slope
        along_v = direction[1] * slope
        return lambda other_height: (u + along_u * (other_height - height), v + along_v * (other_height - height))

    def _depth(self, ops: Ops, place: Place, height: Array, level: Array, fetch: Fetch, sampler: Fetch | None) -> Array:
        """Return how far inside the surface a point is. It reads the one whole level that is nearest."""

        def heights(*texel: Array) -> list[Array]:
            return fetch(*texel)[-HEIGHTS:]

        s, t = self.grid.to_square(*place)
        level = ops.floor(level + 0.5)
        texel = sampler(level, s, t) if sampler else self.grid.bilinear(ops, s, t, level, heights)
        top, underside, ground = texel[-HEIGHTS:]
        in_solid = ops.select(top - height < height - underside, top - height, height - underside)
        return ops.select(in_solid > ground - height, in_solid, ground - height)

    def moved(
        self, ops: Ops, point: Sequence[Array], view: Vector, fetch: Fetch, sampler: Fetch | None = None
    ) -> list[Array]:
        """Return the u and v of the hit, the texture's level, and the hit's height as a byte."""
        u, v, level = point
        level = clamp(ops, level, 0.0, float(len(self.grid.sizes) - 1)) * self.detail
        low, high = self.height_range
        height_of_surface = -low * HIGHEST / max(high - low, SHALLOWEST)
        ray = self._ray(ops, u, v, height_of_surface, view)
        height = _first_hit(ops, lambda z: _Probe(z, self._depth(ops, ray(z), z, level, fetch, sampler)))
        return [*ray(height), level, height]

    def _shadows(self, ops: Ops, hit: Sequence[Array], fetch: Fetch, sampler: Fetch | None, wo: Vector) -> Shadows:
        u, v, level, height = hit
        ray = self._ray(ops, u, v, height, wo)
        clearances = []
        for step in range(1, SHADOW_STEPS + 1):
            rise = (SHADOW_END - height) * (step / SHADOW_STEPS) ** SHADOW_STEP_POWER
            depth = self._depth(ops, ray(height + rise), height + rise, level, fetch, sampler)
            clearances.append(-depth / (abs(depth) + CONE_START + CONE_GROWTH * rise))  # from -1 to 1
        least = functools.reduce(lambda a, b: ops.select(a < b, a, b), clearances)
        return Shadows(least, sum(clearances[1:], clearances[0]) * (1 / SHADOW_STEPS))

    def at(self, ops: Ops, point: Sequence[Array], fetch: Fetch, hardware: Fetch | None = None) -> WithShadows:
        """`point` is what `moved` gave."""
        *place, hit_byte = point
        latents = super().at(ops, place, fetch, hardware)
        top = len(self.scale) - HEIGHTS
        hit = hit_byte * self.scale[top] + self.offset[top]
        gap = clamp(ops, (latents[top] - hit) * GAP_SCALE, 0.0, 2.0) - 1
        return WithShadows([*latents, hit, gap], functools.partial(self._shadows, ops, point, fetch, hardware))

    def requantized(self, values: np.ndarray) -> Self:
        """The heights must keep their range, since `height_range` says what their bytes mean."""
        others, heights = np.split(values, [-HEIGHTS], axis=1)
        return super().requantized(np.hstack([others, heights.clip(0, HIGHEST)]))

    def stored(self) -> Stored:
        entry, tensors = super().stored()
        return entry | {"height_range": self.height_range, "detail": self.detail}, tensors

    @classmethod
    def parse(cls, entry: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> "Relief":
        texture = LatentTexture.parse(entry, tensors)
        low, high = fields.numbers("height_range", entry["height_range"])
        if not (low <= high and len(texture.scale) >= 2 * texture.normal_count + HEIGHTS):
            raise ValueError("its relief is not valid")
        parts = (texture.grid, texture.texels, texture.scale, texture.offset, texture.normal, texture.normals)
        return cls(*parts, (low, high), fields.number("detail", entry["detail"], 0, 1))
