"""A bump map was fitted on one surface, and its slopes depend on how uv lies on the surface that is rendered."""

import drjit as dr
import mitsuba as mi

MAX_BUMP_STRETCH = 1.5  # of a surface against the fitted one, up to which a bump map is filtered


def safe_level(si: "mi.SurfaceInteraction3f", level: "mi.Float", uv_size: float) -> "mi.Float":
    """Return this MIP level on a surface like the fitted one, and 0 on any other, where its blur would be wrong."""
    for step in (si.dp_du, si.dp_dv):
        stretch = dr.norm(step) / uv_size
        level = dr.select(dr.maximum(stretch, 1 / stretch) <= MAX_BUMP_STRETCH, level, 0)
    return level


def normal_on(si: "mi.SurfaceInteraction3f", x: "mi.Float", y: "mi.Float", uv_size: float) -> "mi.Vector3f":
    """Carry a normal from the fitted square to this surface, whose uv may be scaled, mirrored and sheared."""
    # How fast the height falls along u and along v, times z.
    z = dr.sqrt(dr.maximum(1 - x * x - y * y, 1e-4))
    along_u = x * uv_size
    along_v = y * uv_size

    # Solve for the gradient in the shading frame, whose products with dp_du and dp_dv are along_u and along_v.
    du = si.sh_frame.to_local(si.dp_du)
    dv = si.sh_frame.to_local(si.dp_dv)
    area = du.x * dv.y - du.y * dv.x
    area = dr.select(area != 0, area, 1)
    slope_x = (along_u * dv.y - along_v * du.y) / area
    slope_y = (along_v * du.x - along_u * dv.x) / area
    return dr.normalize(mi.Vector3f(slope_x, slope_y, z))
