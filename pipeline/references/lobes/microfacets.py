"""The lobes of a GGX surface: reflection, refraction (Walter et al. 2007), and transmission through a thin sheet."""

import dataclasses
from collections.abc import Callable

import drjit as dr
import mitsuba as mi

from pipeline.references.lobes.lobe import LEAST_ALBEDO, MaterialLobe, delta, scaled

OfCosine = Callable[["mi.Float"], "mi.Color3f"]  # of the angle between wi and a microfacet's normal
Masking = Callable[["mi.Vector3f", "mi.Vector3f"], "mi.Float"]  # of wi and wo, in the shading frame

PERFECTLY_SMOOTH = 1e-6  # Under this alpha, a lobe is a delta lobe and nothing else.
NO_BENDING = 1e-3  # An index of refraction so close to 1 lets light through as a delta lobe, however rough the surface.


def frame_about(normal: "mi.Vector3f", tangent: "mi.Vector3f") -> "mi.Frame3f":
    """Return the shading frame with this unit normal, whose x is as near to the tangent as it can be."""
    tangent = tangent - normal * dr.dot(tangent, normal)
    is_usable = dr.squared_norm(tangent) > 1e-12
    tangent = dr.select(is_usable, dr.normalize(tangent), mi.coordinate_system(normal)[0])
    return mi.Frame3f(tangent, dr.cross(normal, tangent), normal)


def from_either_side(fresnel: OfCosine, ior: "mi.Float", wi: "mi.Vector3f") -> OfCosine:
    """Return a solid's reflectance. A ray meets the same one on its way out as it would on its way in."""

    def reflectance(cosine: "mi.Float") -> "mi.Color3f":
        # Snell's law gives the ray's cosine outside, which is 0 if it cannot leave.
        outside = dr.select(wi.z < 0, dr.safe_sqrt(1 - (1 - cosine * cosine) * ior * ior), cosine)
        return dr.select(outside > 0, fresnel(outside), 1)

    return reflectance


def mirrored(direction: "mi.Vector3f") -> "mi.Vector3f":
    return mi.Vector3f(direction.x, direction.y, -direction.z)


class Microfacets:
    """A GGX surface, as seen from wi.

    A lobe that is narrower than `narrowest` is split in two. Its tail grows with alpha², so a fraction
    (alpha / narrowest)² of the narrowest lobe has the same tail. The rest of its energy goes into a delta lobe.

    Args:
        frame: The shading frame, whose normal is on wi's side.
        wi: In the surface's frame.
    """

    def __init__(
        self, frame: "mi.Frame3f", wi: "mi.Vector3f", alpha_x: "mi.Float", alpha_y: "mi.Float", narrowest: float
    ) -> None:
        self.frame = frame
        self.wi = frame.to_local(wi)
        self.cos_i = dr.clip(dr.abs(self.wi.z), 1e-8, 1)
        self.viewer = mi.Vector3f(self.wi.x, self.wi.y, self.cos_i)  # A normal map may put wi under the horizon.

        widest = dr.maximum(alpha_x, alpha_y)
        self.smooth_fraction = dr.select(widest < PERFECTLY_SMOOTH, 0, dr.minimum(dr.square(widest / narrowest), 1))
        self.alpha_x = dr.maximum(alpha_x, narrowest)
        self.alpha_y = dr.maximum(alpha_y, narrowest)
        self.ggx = mi.MicrofacetDistribution(mi.MicrofacetType.GGX, self.alpha_x, self.alpha_y, True)

    def _stretched_length(self, w: "mi.Vector3f") -> "mi.Float":
        return dr.norm(mi.Vector3f(self.alpha_x * w.x, self.alpha_y * w.y, w.z))

    def correlated_masking(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Float":
        """Return Smith's height-correlated masking and shadowing (Heitz 2014)."""
        cos_o = dr.abs(wo.z)
        return 2 * self.cos_i * cos_o / (cos_o * self._stretched_length(wi) + self.cos_i * self._stretched_length(wo))

    def separable_masking(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Float":
        """Return the product of Smith's terms for each direction, as Mitsuba's dielectrics use."""
        cos_o = dr.abs(wo.z)
        seen = 2 * self.cos_i / (self.cos_i + self._stretched_length(wi))
        return seen * 2 * cos_o / (cos_o + self._stretched_length(wo))

    def _visible_normal(self, square: "mi.Point2f") -> "mi.Vector3f":
        return mi.Vector3f(self.ggx.sample(self.viewer, square)[0])

    def _glossy(self, kind: "mi.BSDFFlags", fresnel: OfCosine, masking: Masking) -> MaterialLobe:
        """Return the lobe of reflection, or for a kind that transmits, its mirror image under the surface."""
        is_mirrored = kind == mi.BSDFFlags.GlossyTransmission

        def as_reflected(wo: "mi.Vector3f") -> "mi.Vector3f":
            local = self.frame.to_local(wo)
            return mirrored(local) if is_mirrored else local

        def value(wo: "mi.Vector3f") -> "mi.Color3f":
            wo = as_reflected(wo)
            h = dr.normalize(self.wi + wo)
            geometry = self.ggx.eval(h) * masking(self.wi, wo) / (4 * self.cos_i)
            return dr.select(wo.z > 0, fresnel(dr.clip(dr.dot(self.wi, h), 1e-8, 1)) * geometry, 0)

        def pdf(wo: "mi.Vector3f") -> "mi.Float":
            wo = as_reflected(wo)
            h = dr.normalize(self.wi + wo)
            return dr.select(wo.z > 0, self.ggx.pdf(self.viewer, h) / (4 * dr.dot(wo, h)), 0)

        def sample(square: "mi.Point2f") -> "mi.Vector3f":
            h = self._visible_normal(square)
            wo = mi.reflect(self.wi, mi.Normal3f(h))
            is_valid = (wo.z > 0) & (dr.dot(self.wi, h) > 0)
            return dr.select(is_valid, self.frame.to_world(mirrored(wo) if is_mirrored else wo), 0)

        return MaterialLobe(kind, value, sample, pdf, albedo=lambda: fresnel(self.cos_i) + LEAST_ALBEDO)

    def _split(self, smooth: MaterialLobe, sharp: MaterialLobe, smooth_fraction: "mi.Float") -> list[MaterialLobe]:
        is_anisotropic = self.alpha_x.index != self.alpha_y.index  # Dr.Jit makes one variable of equal expressions.
        smooth = dataclasses.replace(smooth, is_anisotropic=is_anisotropic)
        return scaled([smooth], smooth_fraction) + scaled([sharp], 1 - smooth_fraction)

    def reflection(self, fresnel: OfCosine, masking: Masking) -> list[MaterialLobe]:
        """Return the lobes of light that the microfacets reflect."""
        wo = self.frame.to_world(mi.reflect(self.wi))
        mirror = delta(mi.BSDFFlags.DeltaReflection, wo, dr.select(self.wi.z > 0, fresnel(self.cos_i), 0))
        return self._split(self._glossy(mi.BSDFFlags.GlossyReflection, fresnel, masking), mirror, self.smooth_fraction)

    def thin_transmission(self, transmittance: OfCosine, masking: Masking) -> list[MaterialLobe]:
        """Return the lobes of light that passes a sheet, which blurs it and does not bend it."""
        straight = delta(mi.BSDFFlags.Null, self.frame.to_world(-self.wi), transmittance(self.cos_i))
        blurred = self._glossy(mi.BSDFFlags.GlossyTransmission, transmittance, masking)
        return self._split(blurred, straight, self.smooth_fraction)

    def refraction(
        self, transmittance: OfCosine, masking: Masking, eta: "mi.Float", is_radiance: bool
    ) -> list[MaterialLobe]:
        """Return the lobes of light that enters or leaves a solid. `eta` is the far side's index over wi's."""
        compression = dr.rcp(eta * eta) if is_radiance else mi.Float(1)

        def refracted(h: "mi.Vector3f") -> "mi.Vector3f":
            cos_i = dr.dot(self.wi, h)
            cos2_t = 1 - (1 - cos_i * cos_i) / (eta * eta)
            wo = h * (cos_i / eta - dr.safe_sqrt(cos2_t)) - self.wi / eta
            return dr.select((cos_i > 0) & (cos2_t > 0) & (wo.z < 0), self.frame.to_world(wo), 0)

        def facet(wo: "mi.Vector3f") -> tuple["mi.Vector3f", "mi.Float"]:
            """Return the normal that refracts wi into wo, and the Jacobian from wo to it, or 0 if there is none."""
            unscaled = self.wi + eta * wo
            h = dr.mulsign(dr.normalize(unscaled), unscaled.z)
            exists = (wo.z < 0) & (dr.dot(self.wi, h) > 0) & (dr.dot(wo, h) < 0)
            return h, dr.select(exists, -eta * eta * dr.dot(wo, h) / dr.squared_norm(unscaled), 0)

        def value(wo: "mi.Vector3f") -> "mi.Color3f":
            wo = self.frame.to_local(wo)
            h, jacobian = facet(wo)
            cos_d = dr.clip(dr.dot(self.wi, h), 1e-8, 1)
            geometry = self.ggx.eval(h) * masking(self.wi, wo) * cos_d * jacobian / self.cos_i
            return dr.select(jacobian > 0, transmittance(cos_d) * geometry * compression, 0)

        def pdf(wo: "mi.Vector3f") -> "mi.Float":
            h, jacobian = facet(self.frame.to_local(wo))
            return dr.select(jacobian > 0, self.ggx.pdf(self.viewer, h) * jacobian, 0)

        energy = transmittance(self.cos_i)
        blurred = MaterialLobe(
            kind=mi.BSDFFlags.GlossyTransmission,
            value=value,
            sample=lambda square: refracted(self._visible_normal(square)),
            pdf=pdf,
            albedo=lambda: energy + self.alpha_x + LEAST_ALBEDO,  # Some facets let light out past the critical angle.
            eta=eta,
        )
        sharp = delta(mi.BSDFFlags.DeltaTransmission, refracted(mi.Vector3f(0, 0, 1)), energy * compression, eta)
        sharp = dataclasses.replace(sharp, albedo=lambda: energy)  # How often it is sampled ignores the compression.
        return self._split(blurred, sharp, dr.select(dr.abs(eta - 1) < NO_BENDING, 0, self.smooth_fraction))
