"""How a material's axes lie on a surface. Normal maps and the direction of anisotropy are given along those.

Mitsuba's shading frame has x along u, and y = z × x whichever way v runs. Its own materials, and their fits, use that.

glTF, MaterialX and sets of maps use the *image frame*, whose y points to an image's top. That is against v, also where
uv is mirrored. So on some surfaces their y is the opposite of the shading frame's.
"""

from typing import NamedTuple

from pipeline.model.ops import Array, Ops


class Tangents(NamedTuple):
    """dp_du and dp_dv in the shading frame."""

    du_x: Array
    du_y: Array
    dv_x: Array
    dv_y: Array

    @property
    def area(self) -> Array:
        """The area of a unit square of uv. It is positive where v runs along the shading frame's y."""
        return self.du_x * self.dv_y - self.du_y * self.dv_x


def image_handedness(ops: Ops, tangents: Tangents) -> Array:
    """Return -1 where the image frame's y is the opposite of the shading frame's, and otherwise 1."""
    return ops.select(tangents.area > 0, -1.0, 1.0)


def bump_normal(ops: Ops, x: Array, y: Array, tangents: Tangents, uv_size: float) -> list[Array]:
    """Carry the x and y of a bump map's normal from the fitted square to a surface, however its uv lies."""
    # How fast the height falls along u and along v, times z.
    z2 = 1 - x * x - y * y
    z2 = ops.select(z2 > 1e-4, z2, 1e-4)
    along_u = x * uv_size
    along_v = y * uv_size

    # Solve for the gradient in the shading frame, whose products with dp_du and dp_dv are along_u and along_v.
    area = ops.select(abs(tangents.area) > 0, tangents.area, 1.0)
    slope_x = (along_u * tangents.dv_y - along_v * tangents.du_y) / area
    slope_y = (along_v * tangents.du_x - along_u * tangents.dv_x) / area
    scale = 1 / ops.sqrt(slope_x * slope_x + slope_y * slope_y + z2)
    return [slope_x * scale, slope_y * scale]
