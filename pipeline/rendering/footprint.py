"""Which MIP level a ray sees. Wherever its footprint is not known, that is level 0, which is never too blurred."""

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.model.latent_texture import Grid
from pipeline.rendering.camera import Spacing

MIN_COSINE = 0.05  # a grazing footprint is long and thin, and a square of its whole area would blur across it
MAX_BUMP_STRETCH = 1.5  # of a surface against the fitted one, up to which a bump map is filtered


def _has_same_bits(a: "mi.Vector3f", b: "mi.Vector3f") -> "mi.Bool":
    """Tell whether two vectors are equal, and their zeros have the same signs too."""
    if not dr.is_jit_v(mi.Float):
        return np.array(a).tobytes() == np.array(b).tobytes()
    return dr.all(dr.reinterpret_array(mi.Vector3u, a) == dr.reinterpret_array(mi.Vector3u, b))


def has_made_up_tangents(si: "mi.SurfaceInteraction3f") -> "mi.Bool":
    """Tell whether dp_du and dp_dv say nothing of how uv lies on the surface.

    On a mesh with no uvs, and on a triangle whose uvs span no area, Mitsuba fills them in with `coordinate_system`.
    """
    if dr.is_jit_v(mi.Float):
        if not dr.width(si.shape):  # the interaction was made by hand
            return mi.Bool(False)
        is_mesh = si.shape.is_mesh()
        has_uvs = mi.MeshPtr(si.shape).has_vertex_texcoords()
        is_instanced = dr.reinterpret_array(mi.UInt32, si.instance) != 0
    else:
        is_mesh = isinstance(si.shape, mi.Mesh)
        has_uvs = is_mesh and si.shape.has_vertex_texcoords()
        is_instanced = si.instance is not None

    # A floor with one unit of uv to the metre has the same tangents, but for the signs of their zeros.
    normal = dr.mulsign(mi.Vector3f(si.n), dr.dot(dr.cross(si.dp_du, si.dp_dv), si.n))  # undoes `flip_normals`
    s, t = mi.coordinate_system(normal)
    is_filled_in = _has_same_bits(si.dp_du, s) & _has_same_bits(si.dp_dv, t)

    # An instance has turned and scaled them. All that still shows is that they span a perfect square.
    length2 = dr.squared_norm(si.dp_du)
    skew = dr.abs(dr.dot(si.dp_du, si.dp_dv)) + dr.abs(dr.squared_norm(si.dp_dv) - length2)
    may_be_filled_in = dr.select(is_instanced, skew < 1e-5 * length2, is_filled_in)
    return is_mesh & dr.select(has_uvs, may_be_filled_in, True)


def level_at(si: "mi.SurfaceInteraction3f", grid: Grid, spacing: Spacing | None) -> "mi.Float":
    """Return the level whose texel has the area of one sample's footprint.

    `spacing` is the camera's, if that is known. After a bounce, only the path's last segment widens the footprint.
    """
    # An interaction that was made by hand may have left any of its fields empty.
    has_tangents = bool(dr.width(si.dp_du) and dr.width(si.dp_dv))
    area = mi.Float(dr.inf)  # in uv

    if has_tangents and spacing:
        area_on_surface = dr.square(si.t * spacing.angle + spacing.distance) / dr.maximum(dr.abs(si.wi.z), MIN_COSINE)
        area = area_on_surface / dr.norm(dr.cross(si.dp_du, si.dp_dv))

    # Some integrators, such as `direct`, work the footprint out themselves.
    if dr.width(si.duv_dx):
        from_partials = dr.abs(si.duv_dx.x * si.duv_dy.y - si.duv_dx.y * si.duv_dy.x)
        area = dr.select(from_partials > 0, dr.minimum(area, from_partials), area)

    level = 0.5 * dr.log2(dr.detach(area) * grid.texels_per_area)
    level = dr.select(dr.isfinite(level), level, 0)
    return dr.select(has_made_up_tangents(si), 0, level) if has_tangents else level


def level_for_bumps(si: "mi.SurfaceInteraction3f", level: "mi.Float", uv_size: float) -> "mi.Float":
    """Return this level on a surface like the one that a bump map was fitted on. Elsewhere its blur is wrong, so 0."""
    for step in (si.dp_du, si.dp_dv):
        stretch = dr.norm(step) / uv_size
        level = dr.select(dr.maximum(stretch, 1 / stretch) <= MAX_BUMP_STRETCH, level, 0)
    return level
