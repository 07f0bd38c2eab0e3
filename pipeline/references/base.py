"""The interface of everything that a network can be fitted to."""

from dataclasses import dataclass
from typing import NamedTuple

import drjit as dr
import mitsuba as mi

from pipeline.model.encoding import Support
from pipeline.references.probing import peak
from pipeline.references.rows import Rows
from pipeline.references.simulators.user_code import checked, wrong_return
from pipeline.references.simulators.walks import as_bsdf_sample


@dataclass(frozen=True)
class Facts:
    """What a reference declares of itself. Whatever it leaves at None is found by evaluating it.

    Attributes:
        is_noisy: Two estimates for the same directions may differ.
        is_textured: It varies with `si.uv`.
        resolution: The number of texels along one unit of uv that holds its finest detail.
        support: The sides from which it reflects and transmits, and its index of refraction.
        isotropic: Turning both directions about the normal changes nothing.
        mirror_symmetric: Mirroring both directions in the xz plane, or in the yz plane, changes nothing.
        same_both_sides: Its back is the mirror image of its front.
        reciprocal: Exchanging the two directions changes nothing.
    """

    is_noisy: bool | None = None
    is_textured: bool | None = None
    resolution: int | None = None
    support: Support | None = None
    isotropic: bool | None = None
    mirror_symmetric: bool | None = None
    same_both_sides: bool | None = None
    reciprocal: bool | None = None


class Proposal(NamedTuple):
    """A direction that a reference has drawn, as `mi.BSDF.sample` returns it."""

    sample: "mi.BSDFSample3f"
    weight: "mi.Color3f"  # f·cos over the density


class Reference:
    """The material that a network is fitted to. Subclass it to fit a simulator of your own.

    A subclass defines `estimate` or `scatter`, and needs nothing else. docs/simulations.md has an example of each.

        class Grey(pipeline.Reference):
            def estimate(self, si, wo, sampler):
                return mi.Color3f(0.5 * dr.inv_pi * dr.select((si.wi.z > 0) & (wo.z > 0), wo.z, 0))

        run = pipeline.fit(Grey())

    Directions are unit vectors in the shading frame, and point away from the surface. `si.wi` points to the viewer.
    Each method is called with Dr.Jit arrays, which have one lane for each sample.

    Attributes:
        facts: What is known beforehand, and so need not be probed.
        is_builtin: It runs none of the user's code. So it may be called inside Dr.Jit's symbolic loops, and all its
            textures are among its `scene_parameters`.
        y_against_v: Its y points to an image's top on any surface, as `model/axes.py` explains.
        reverses_back: It is a sheet with shading normals, which are reversed from behind, and not mirrored.
    """

    facts = Facts()
    is_builtin = False
    y_against_v = False
    reverses_back = False

    def estimate(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> "mi.Color3f":
        """Return an unbiased estimate of f·cos, without delta lobes. `sampler` is None if no noise was declared."""
        raise NotImplementedError

    def scatter(self, si: "mi.SurfaceInteraction3f", sampler: "mi.Sampler") -> tuple["mi.Vector3f", "mi.Color3f"]:
        """Follow one ray from `si.wi`, and return where it leaves to and its weight, which is zero if it was absorbed.

        The weight is what `mi.BSDF.sample` would give. An exact reflection or refraction counts as a delta lobe.
        """
        raise NotImplementedError

    @property
    def can_estimate(self) -> bool:
        return type(self).estimate is not Reference.estimate

    @property
    def can_scatter(self) -> bool:
        return type(self).scatter is not Reference.scatter

    def is_known(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Bool":
        """Tell where it has a value. The gaps in a measurement are left out of the fit."""
        return mi.Bool(True)

    def propose(
        self, si: "mi.SurfaceInteraction3f", choice: "mi.Float", square: "mi.Point2f", sampler: "mi.Sampler"
    ) -> Proposal:
        """Draw wo, preferring the directions that matter. Without `scatter`, those are around the specular peak."""
        if self.can_scatter:
            return self._scattered(si, sampler)
        sample = peak.draw(si.wi, choice, square, self._may_transmit())
        weight = self.estimate(si, sample.wo, sampler) / sample.pdf
        return Proposal(sample, dr.select(sample.pdf > 0, weight, 0))

    def _scattered(self, si: "mi.SurfaceInteraction3f", sampler: "mi.Sampler") -> Proposal:
        result = self.scatter(si, sampler)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise wrong_return("scatter", result)
        lanes = dr.width(si.wi, si.uv, sampler.next_1d())
        wo = checked("scatter", result[0], mi.Vector3f, lanes)
        eta = self.facts.support.eta if self.facts.support else 1.0
        return Proposal(as_bsdf_sample(si.wi, wo, eta), checked("scatter", result[1], mi.Color3f, lanes))

    def proposal_pdf(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f") -> "mi.Float":
        """Return the density with which `propose` draws wo. That of a noisy reference may be an approximation."""
        return peak.density(si.wi, wo, self._may_transmit())

    def lobe_flags(self) -> int:
        """Return the `mi.BSDFFlags` of the lobes that it may have."""
        flags = mi.BSDFFlags
        support = self.facts.support or Support(True, True, True, True)
        possible = {
            flags.GlossyReflection: support.reflects,
            flags.GlossyTransmission: support.transmits,
            flags.FrontSide: support.front,
            flags.BackSide: support.back,
            flags.Anisotropic: not self.facts.isotropic,
        }
        return sum(+flag for flag, is_possible in possible.items() if is_possible)

    def _may_transmit(self) -> bool:
        return bool(self.lobe_flags() & +mi.BSDFFlags.Transmission)

    def scene_parameters(self) -> "mi.SceneParameters":
        """Return its parameters in Mitsuba, among which its textures are looked for."""
        return mi.SceneParameters()

    def held_parameters(self) -> "mi.SceneParameters":
        """Return all that a renderer holds of it, which may be more than its own parameters."""
        return self.scene_parameters()

    def measurements(self) -> Rows | None:
        """Return all that is known of it, if that is a list of samples. Such a reference has no `estimate`."""
        return None

    def fingerprint(self) -> str | None:
        """Return text that changes when the material does, so that a run is never resumed on another one.

        Without it, the material's file or a few of its values are compared.
        """
        return None

    def mitsuba_bsdf(self) -> "mi.BSDF | None":
        """Return the Mitsuba BSDF that it stands for, if there is one that a scene can use as it is."""
        return None

    def after_probe(self, is_noisy: bool) -> "Reference":
        """Return the reference to use once the probe has found whether it is noisy."""
        return self

    def replicated(self, copies: int) -> "Reference":
        """Return it with its lanes repeated so many times, if it differs from lane to lane."""
        return self
