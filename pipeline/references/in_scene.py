"""Any reference as a Mitsuba BSDF, so that a scene can show it beside its fit."""

import drjit as dr
import mitsuba as mi

from pipeline.references.simulators.lane_sampler import LaneSampler
from pipeline.references.simulators.untraceable import black_where_untraceable, watch
from pipeline.references.surface import Surface


def bsdf_of(surface: Surface) -> "mi.BSDF":
    """Return the surface as a BSDF. If one point of it was asked for, that is everywhere."""
    reference = surface.reference
    name = type(reference).__name__

    def hit(si: "mi.SurfaceInteraction3f") -> "mi.SurfaceInteraction3f":
        return surface.interaction(si.wi, None if surface.is_one_point else si.uv)

    class InScene(mi.BSDF):  # Each variant has its own mi.BSDF.
        def __init__(self) -> None:
            super().__init__(mi.Properties())
            self.m_flags = reference.lobe_flags()
            self.m_components = [self.m_flags]

        def eval(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Color3f":
            if not reference.can_estimate:
                return mi.Color3f(0)
            sampler = LaneSampler.seeded_by(*si.wi, *wo, *si.p)
            value = black_where_untraceable(name, lambda: mi.Color3f(reference.estimate(hit(si), wo, sampler)))
            return dr.select(active, value, 0)

        def pdf(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Float":
            return dr.select(active, reference.proposal_pdf(hit(si), wo), 0)

        def sample(
            self,
            ctx: "mi.BSDFContext",
            si: "mi.SurfaceInteraction3f",
            choice: "mi.Float",
            square: "mi.Point2f",
            active: "mi.Bool" = True,
        ) -> tuple["mi.BSDFSample3f", "mi.Color3f"]:
            samples = [dr.zeros(mi.BSDFSample3f)]

            def weight() -> "mi.Color3f":
                proposal = reference.propose(hit(si), choice, square, LaneSampler.seeded_by(choice, *square))
                samples.append(proposal.sample)
                return proposal.weight

            value = black_where_untraceable(name, weight)
            sample = samples[-1]
            if not reference.can_estimate:  # As a delta lobe, it gets all its light from its own samples.
                sample.sampled_type = mi.UInt32(+mi.BSDFFlags.DeltaReflection)
            elif reference.can_scatter:
                is_delta = mi.has_flag(sample.sampled_type, mi.BSDFFlags.Delta)
                sample.pdf = dr.select(is_delta, sample.pdf, self.pdf(ctx, si, sample.wo, active))
            return sample, dr.select(active, value, 0)

    bsdf = InScene()
    watch(bsdf)
    return bsdf
