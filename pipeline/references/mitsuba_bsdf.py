"""The adapter that makes any Mitsuba BSDF a `Reference`."""

import drjit as dr
import mitsuba as mi

from pipeline.references.base import Facts, Proposal, Reference
from pipeline.references.simulators import eval_only
from pipeline.references.simulators.lane_sampler import handing_over
from pipeline.references.simulators.user_code import checked, wrong_return
from pipeline.references.textured.image_frame import following_uv

# A direction's length is changed by one of so many of float32's smallest steps. The probe takes fewer, so that it
# never mistakes the change in a sharp lobe for noise.
NUDGES = 512
PROBING_NUDGES = 32


class MitsubaBsdf(Reference):
    """A Mitsuba BSDF. It declares almost nothing, since its flags miss textures, anisotropy and more.

    Args:
        bsdf: Any BSDF. One that is written in Python needs only `eval`, and may mark its gaps with a method
            `is_measured(wi, wo)`.
        is_builtin: See `Reference`.
        is_noisy: Whether its `eval` is a Monte Carlo estimate, or None if the probe is to find that out.
        digest: Its fingerprint, if its reader has worked one out.
        is_set_of_maps: It is made of Mitsuba's own plugins, but its normal map is meant in the image frame.
    """

    def __init__(
        self,
        bsdf: "mi.BSDF",
        is_builtin: bool = True,
        is_noisy: bool | None = False,
        digest: str | None = None,
        is_set_of_maps: bool = False,
    ) -> None:
        self.bsdf = bsdf
        self.is_builtin = is_builtin
        self.facts = Facts(is_noisy=is_noisy)
        self.digest = digest
        self.has_only_eval = eval_only.lacks_sampling(bsdf)
        eval_only.complete(bsdf)

        # Our plugins say how their axes lie. But a bump map needs y along v, and `twosided` mirrors what it holds.
        parts = (bsdf, *mi.traverse(bsdf).hierarchy)
        classes = {part.class_name() for part in parts}
        follows_uv = is_set_of_maps or any(getattr(part, "y_against_v", False) for part in parts)
        reverses_back = any(getattr(part, "reverses_back", False) for part in parts)
        self.is_set_of_maps = is_set_of_maps
        self.y_against_v = follows_uv and "BumpMap" not in classes
        self.reverses_back = reverses_back and "TwoSidedBRDF" not in classes

    def estimate(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> "mi.Color3f":
        if self.facts.is_noisy and self.is_builtin:
            with handing_over(sampler.next_1d()):
                return self._eval(si, wo)
        if self.facts.is_noisy is not False:
            # Mitsuba gives `eval` no random numbers, so a Monte Carlo BSDF seeds itself from the directions' bits.
            # The only way to hand it ours is through the lowest of those.
            nudges = NUDGES if self.facts.is_noisy else PROBING_NUDGES
            stretch = 1 + dr.floor((sampler.next_2d() - 0.5) * nudges) * 2.0**-23
            si = mi.SurfaceInteraction3f(si)
            si.wi = si.wi * stretch.x
            wo = wo * stretch.y
        return self._eval(si, wo)

    def _eval(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f") -> "mi.Color3f":
        value = self.bsdf.eval(mi.BSDFContext(), si, wo, mi.Bool(True))
        return checked("eval", value, mi.Color3f, dr.width(si.wi, wo, si.uv))

    def is_known(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Bool":
        is_measured = getattr(self.bsdf, "is_measured", None)
        return mi.Bool(is_measured(wi, wo) if is_measured else True)

    def propose(
        self, si: "mi.SurfaceInteraction3f", choice: "mi.Float", square: "mi.Point2f", sampler: "mi.Sampler"
    ) -> Proposal:
        if self.has_only_eval:
            return super().propose(si, choice, square, sampler)
        result = self.bsdf.sample(mi.BSDFContext(), si, choice, square, mi.Bool(True))
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if not (is_pair and isinstance(result[0], mi.BSDFSample3f)):
            raise wrong_return("sample", result)
        return Proposal(result[0], checked("sample", result[1], mi.Color3f, dr.width(si.wi, choice, square)))

    def proposal_pdf(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f") -> "mi.Float":
        if self.has_only_eval:
            return super().proposal_pdf(si, wo)
        density = self.bsdf.pdf(mi.BSDFContext(), si, wo, mi.Bool(True))
        return checked("pdf", density, mi.Float, dr.width(si.wi, wo))

    def lobe_flags(self) -> int:
        return int(self.bsdf.flags())

    def scene_parameters(self) -> "mi.SceneParameters":
        return mi.traverse(self.bsdf)

    def fingerprint(self) -> str | None:
        return self.digest

    def mitsuba_bsdf(self) -> "mi.BSDF":
        has_normal_map = any(part.class_name() == "NormalMap" for part in self.scene_parameters().hierarchy)
        return following_uv(self.bsdf) if self.is_set_of_maps and has_normal_map else self.bsdf

    def after_probe(self, is_noisy: bool) -> Reference:
        return MitsubaBsdf(self.bsdf, self.is_builtin, is_noisy, self.digest, self.is_set_of_maps)
