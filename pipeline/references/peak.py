"""Directions crowded around the specular peak, at every scale at once, for materials whose lobe is not known."""

import math
from collections.abc import Callable

import drjit as dr
import mitsuba as mi

NARROWEST, WIDEST = 0.002, 1.0  # the range of θh, in radians
LOG_RANGE = math.log(WIDEST / NARROWEST)


def sample_normal(square: "mi.Point2f") -> "mi.Vector3f":
    """A microfacet normal whose angle is log-uniform."""
    sin_theta, cos_theta = dr.sincos(NARROWEST * dr.exp(square.x * LOG_RANGE))
    sin_phi, cos_phi = dr.sincos(dr.two_pi * square.y)
    return mi.Vector3f(sin_theta * cos_phi, sin_theta * sin_phi, cos_theta)


def reflection_pdf(wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Float":
    """The density of wi reflected about `sample_normal`."""
    h = dr.normalize(wi + wo)
    sin_theta = dr.norm(h.xy)
    theta = dr.atan2(sin_theta, dr.abs(h.z))
    density = dr.rcp(dr.two_pi * LOG_RANGE * theta * sin_theta * 4 * dr.abs(dr.dot(wi, h)))
    return dr.select((theta >= NARROWEST) & (theta <= WIDEST), density, 0)


def _cosine_share(bsdf: "mi.BSDF") -> float:
    """Of each hemisphere that the BSDF scatters into."""
    return 0.25 if mi.has_flag(bsdf.flags(), mi.BSDFFlags.Transmission) else 0.5


def mixed_pdf(
    bsdf: "mi.BSDF", ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
) -> "mi.Float":
    share = _cosine_share(bsdf)
    cosine = dr.select((si.wi.z * wo.z > 0) | (share < 0.5), dr.abs(wo.z) * dr.inv_pi, 0)
    return dr.select(active, share * cosine + reflection_pdf(si.wi, wo) / 2, 0)


def mixed_sample(
    bsdf: "mi.BSDF",
    ctx: "mi.BSDFContext",
    si: "mi.SurfaceInteraction3f",
    choice: "mi.Float",
    square: "mi.Point2f",
    active: "mi.Bool" = True,
) -> tuple["mi.BSDFSample3f", "mi.Color3f"]:
    """`sample` for a BSDF that has only `eval`: half of the samples follow the peak, and half the cosine."""
    diffuse = mi.warp.square_to_cosine_hemisphere(square)
    diffuse.z = dr.mulsign(diffuse.z, dr.select(choice < _cosine_share(bsdf), si.wi.z, -si.wi.z))
    bs = dr.zeros(mi.BSDFSample3f)
    bs.wo = dr.select(choice < 0.5, diffuse, mi.reflect(si.wi, mi.Normal3f(sample_normal(square))))
    bs.pdf, bs.eta = mixed_pdf(bsdf, ctx, si, bs.wo, active), 1.0
    bs.sampled_type = mi.UInt32(+mi.BSDFFlags.GlossyReflection)
    return bs, dr.select(bs.pdf > 0, bsdf.eval(ctx, si, bs.wo, active) / bs.pdf, 0)


def sampled_bsdf(evaluate: Callable[..., "mi.Color3f"], flags: int) -> "mi.BSDF":
    """A whole BSDF from its `eval` alone."""

    class Sampled(mi.BSDF):
        pdf, sample = mixed_pdf, mixed_sample

        def __init__(self) -> None:
            super().__init__(mi.Properties())
            self.m_flags = flags or mi.BSDFFlags.GlossyReflection | mi.BSDFFlags.FrontSide
            self.m_components = [self.m_flags]

        def eval(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Color3f":
            return evaluate(ctx, si, wo, active)

    return Sampled()
