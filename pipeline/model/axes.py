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
