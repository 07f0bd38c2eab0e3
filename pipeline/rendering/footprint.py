"""Which MIP level a ray sees."""

import inspect
import math

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.model.latent_texture import Grid


def sample_spacing() -> tuple[float, float]:
    """Between the camera's samples in the render that is being traced: an angle, and a distance. Zero outside one.

    Mitsuba tells a BSDF nothing of the sensor, and `path` drops ray differentials. But `mi.render` is a Python function
    that is still on the stack. Like Mitsuba's differentials, the spacing shrinks as samples are added.
    """
    frame = inspect.currentframe()
    while frame := frame.f_back if frame else None:
        is_mitsubas = frame.f_globals.get("__name__", "").startswith("mitsuba.")
        if is_mitsubas and isinstance(sensor := frame.f_locals.get("sensor"), mi.Sensor):
            spp = np.ravel(frame.f_locals.get("spp") or 0)[0] or sensor.sampler().sample_count()
            across, parameters = dr.opaque(mi.Float, 2 / sensor.film().size()[0] / math.sqrt(spp)), mi.traverse(sensor)
            if "x_fov" in parameters:
                return dr.tan(dr.deg2rad(dr.detach(parameters["x_fov"])) / 2) * across, 0.0
            if sensor.class_name() == "OrthographicCamera":
                return 0.0, dr.norm(dr.detach(sensor.world_transform() @ mi.Vector3f(1, 0, 0))) * across
            break
    return 0.0, 0.0


def level_at(si: "mi.SurfaceInteraction3f", grid: Grid, angle: float, distance: float) -> "mi.Float":
    """That of a square with the footprint's area. After a bounce, only the last segment widens it."""
    a, b, _, d, e, _ = grid.to_uv
    area = mi.Float(0)  # in uv. An interaction that was made by hand may have left any of these fields empty
    if dr.width(si.dp_du) and dr.width(si.dp_dv):
        area = (
            dr.square(si.t * angle + distance)
            / dr.maximum(dr.abs(si.wi.z), 0.05)
            / dr.norm(dr.cross(si.dp_du, si.dp_dv))
        )
    if dr.width(si.duv_dx):
        known = dr.abs(si.duv_dx.x * si.duv_dy.y - si.duv_dx.y * si.duv_dy.x)  # if the integrator has worked it out
        area = dr.select(known > 0, known, area)
    level = 0.5 * dr.log2(dr.detach(area) * abs(a * e - b * d) * grid.width * grid.height)
    return dr.select(dr.isfinite(level), level, 0)
