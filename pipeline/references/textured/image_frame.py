"""The image frame of `model/axes.py` at a hit in Mitsuba, and a BSDF of Mitsuba's own in that frame."""

import drjit as dr
import mitsuba as mi

from pipeline.frameworks.traced import DRJIT
from pipeline.model.axes import Tangents, image_handedness


def tangents_at(si: "mi.SurfaceInteraction3f") -> Tangents:
    """Return how uv lies at a hit. One that was made by hand may have no tangents, and then gives zeros."""
    if not all(map(dr.width, (si.dp_du, si.dp_dv, si.sh_frame.s))):
        return Tangents(*[mi.Float(0)] * 4)
    du = si.sh_frame.to_local(si.dp_du)
    dv = si.sh_frame.to_local(si.dp_dv)
    return Tangents(du.x, du.y, dv.x, dv.y)


def in_image_frame(si: "mi.SurfaceInteraction3f", direction: "mi.Vector3f") -> "mi.Vector3f":
    """Take a direction from the shading frame to the image frame, or back."""
    direction = mi.Vector3f(direction)
    direction.y *= image_handedness(DRJIT, tangents_at(si))
    return direction


def following_uv(inner: "mi.BSDF") -> "mi.BSDF":
    """Return the BSDF with its y towards an image's top on any surface. Mitsuba's `normalmap` does not see to that."""

    def hit(si: "mi.SurfaceInteraction3f") -> "mi.SurfaceInteraction3f":
        mirrored = mi.SurfaceInteraction3f(si)
        mirrored.wi = in_image_frame(si, si.wi)
        return mirrored

    class FollowingUv(mi.BSDF):  # Each variant has its own mi.BSDF.
        y_against_v = True

        def __init__(self) -> None:
            super().__init__(mi.Properties())
            self.m_flags = inner.flags()
            self.m_components = [inner.flags(index) for index in range(inner.component_count())]

        def traverse(self, callback: "mi.TraversalCallback") -> None:
            callback.put("bsdf", inner, mi.ParamFlags.Differentiable)

        def eval(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Spectrum":
            return inner.eval(ctx, hit(si), in_image_frame(si, wo), active)

        def pdf(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Float":
            return inner.pdf(ctx, hit(si), in_image_frame(si, wo), active)

        def eval_pdf(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> tuple["mi.Spectrum", "mi.Float"]:
            return inner.eval_pdf(ctx, hit(si), in_image_frame(si, wo), active)

        def sample(
            self,
            ctx: "mi.BSDFContext",
            si: "mi.SurfaceInteraction3f",
            choice: "mi.Float",
            square: "mi.Point2f",
            active: "mi.Bool" = True,
        ) -> tuple["mi.BSDFSample3f", "mi.Spectrum"]:
            sample, weight = inner.sample(ctx, hit(si), choice, square, active)
            sample.wo = in_image_frame(si, sample.wo)
            return sample, weight

        def eval_null_transmission(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Spectrum":
            return inner.eval_null_transmission(hit(si), active)

        def eval_diffuse_reflectance(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Spectrum":
            return inner.eval_diffuse_reflectance(hit(si), active)

    return FollowingUv()
