"""The lobes of a glTF material. From the bottom up, they are the base, the sheen and the clear coat."""

import math
from collections.abc import Iterable

import drjit as dr
import mitsuba as mi

from pipeline.references.gltf import fresnel, sheen
from pipeline.references.gltf.parameters import Parameters, TexturedValue
from pipeline.references.lobes import lobe
from pipeline.references.lobes.image import Addressing, load_together
from pipeline.references.lobes.lobe import MaterialLobe, scaled
from pipeline.references.lobes.microfacets import Microfacets, OfCosine, frame_about, from_either_side
from pipeline.references.lobes.plugin import LobeMaterial, ShadingPoint

COAT_IOR = 1.5
NORMAL_MAPS = ("normal", "coat_normal")


def decoded_normal(texel: Iterable["mi.Float"], addressing: Addressing, scale: float) -> "mi.Vector3f":
    """Return the unit normal that a normal map's texel stands for. It turns with the image."""
    x, y, z = (2 * channel - 1 for channel in texel)
    x, y = addressing.onto_surface(x, y)
    return dr.normalize(mi.Vector3f(x * scale, y * scale, dr.maximum(z, 1e-4)))


def _addressing(parameter: TexturedValue) -> Addressing:
    return parameter.texture.addressing if parameter.texture else Addressing()


def _normal(texture: TexturedValue | None, scale: float, si: "mi.SurfaceInteraction3f") -> "mi.Vector3f":
    if texture is None:
        return mi.Vector3f(0, 0, 1)
    return decoded_normal(texture.at(si), _addressing(texture), scale)


class GltfMaterial(LobeMaterial):
    """A material with these parameters. `label` is what Mitsuba prints for it."""

    def __init__(self, parameters: Parameters, label: str) -> None:
        self.given = parameters
        self.label = label
        self.refracts = parameters.is_solid and not parameters.transmission.is_zero
        self.sheen_albedo = None if parameters.sheen_colour.is_zero else sheen.SheenAlbedo()

        self.sources = parameters.textures()
        bitmaps = load_together(list(self.sources.values()))
        self.textures = {f"image_{number}": bitmap for number, bitmap in enumerate(bitmaps)}

        has_own_coat_normal = (parameters.coat_normal, parameters.coat_normal_scale) != (
            parameters.normal,
            parameters.normal_scale,
        )
        self.normal_count = 0
        if parameters.normal or parameters.coat_normal:
            self.normal_count = 2 if has_own_coat_normal and not parameters.coat.is_zero else 1

        self.corrections = set()
        is_brushed_askew = parameters.anisotropy.texture or parameters.anisotropy_rotation
        if self.normal_count or (is_brushed_askew and not parameters.anisotropy.is_zero):
            self.corrections.add("axes")

    def __str__(self) -> str:
        return self.label

    def _base_normal(self, si: "mi.SurfaceInteraction3f") -> "mi.Vector3f":
        return _normal(self.given.normal, self.given.normal_scale, si)

    def _coat_normal(self, si: "mi.SurfaceInteraction3f") -> "mi.Vector3f":
        return _normal(self.given.coat_normal, self.given.coat_normal_scale, si)

    def normals(self, si: "mi.SurfaceInteraction3f") -> list["mi.Vector3f"]:
        return [self._base_normal(si), self._coat_normal(si)][: self.normal_count]

    def varying_values(self, si: "mi.SurfaceInteraction3f") -> list["mi.Float"]:
        sources = [source for name, source in self.sources.items() if name not in NORMAL_MAPS]
        return [channel for source in sources for channel in source.at_hit(si)]

    def _frame(self, hit: ShadingPoint, normal: "mi.Vector3f", tangent: "mi.Vector3f | None" = None) -> "mi.Frame3f":
        if self.refracts:
            normal = dr.mulsign(normal, hit.wi.z)
        return frame_about(normal, mi.Vector3f(1, 0, 0) if tangent is None else tangent)

    def _facets(self, hit: ShadingPoint) -> Microfacets:
        """Return the base's microfacets. Anisotropy roughens them along one direction."""
        given = self.given
        si = hit.si
        x, y = (2 * channel - 1 for channel in given.anisotropy_direction.at(si))
        cosine = math.cos(given.anisotropy_rotation)
        sine = math.sin(given.anisotropy_rotation)
        tangent = _addressing(given.anisotropy_direction).onto_surface(cosine * x - sine * y, sine * x + cosine * y)
        frame = self._frame(hit, self._base_normal(si), mi.Vector3f(*tangent, 0))

        alpha = dr.square(given.roughness.number(si))
        stretched = alpha if given.anisotropy.is_zero else dr.lerp(alpha, 1, dr.square(given.anisotropy.number(si)))
        return Microfacets(frame, hit.wi, stretched, alpha, hit.narrowest)

    def _reflectance(
        self, si: "mi.SurfaceInteraction3f", colour_0: "mi.Color3f", weight: "mi.Float | float" = 1.0
    ) -> OfCosine:
        """Return Schlick's curve times a weight, mixed with the same interface under the thin film."""
        given = self.given

        def reflectance(cosine: "mi.Float") -> "mi.Color3f":
            bare = weight * fresnel.schlick(colour_0, cosine)
            if given.iridescence.is_zero:
                return bare
            thickness = dr.lerp(given.thinnest_film, given.thickest_film, given.film_thickness.number(si))
            filmed = fresnel.iridescent(weight * colour_0, cosine, given.film_ior, thickness)
            return dr.lerp(bare, filmed, given.iridescence.number(si))

        return reflectance

    def _dielectric_reflectance(self, hit: ShadingPoint) -> OfCosine:
        si = hit.si
        colour_0 = dr.minimum(fresnel.head_on(self.given.ior) * self.given.specular_colour.colour(si), 1)
        from_outside = self._reflectance(si, colour_0, self.given.specular.number(si))
        return from_either_side(from_outside, mi.Float(self.given.ior), hit.wi) if self.refracts else from_outside

    def _base(self, hit: ShadingPoint, facets: Microfacets) -> list[MaterialLobe]:
        """Return a mix of a metal and a dielectric. What the dielectric does not reflect is diffused or transmitted."""
        si = hit.si
        colour = self.given.base_colour.colour(si)
        metallic = self.given.metallic.number(si)
        transmission = self.given.transmission.number(si)
        dielectric = self._dielectric_reflectance(hit)
        metal = self._reflectance(si, colour)

        def reflectance(cosine: "mi.Float") -> "mi.Color3f":
            terms = ((metal, metallic), (dielectric, 1 - metallic))
            return sum(term(cosine) * weight for term, weight in terms if not lobe.is_constant(weight, 0))

        def entering(cosine: "mi.Float") -> "mi.Color3f":
            return mi.Color3f(1 - dr.max(dielectric(cosine)))

        def lambert(wo: "mi.Vector3f") -> "mi.Color3f":
            return entering(dr.dot(facets.wi, dr.normalize(facets.wi + wo))) * wo.z * dr.inv_pi

        if self.refracts:
            ior = mi.Float(max(self.given.ior, 1))
            eta = dr.select(hit.wi.z < 0, dr.rcp(ior), ior)
            transmitted = facets.refraction(entering, facets.correlated_masking, eta, hit.is_radiance)
        else:
            transmitted = facets.thin_transmission(entering, facets.correlated_masking)
        diffused = [lobe.diffuse(facets.frame, lambert, mi.Color3f(1))]
        body = scaled(diffused, 1 - transmission) + scaled(transmitted, transmission)
        return facets.reflection(reflectance, facets.correlated_masking) + scaled(scaled(body, colour), 1 - metallic)

    def _under_sheen(self, base: list[MaterialLobe], hit: ShadingPoint, facets: Microfacets) -> list[MaterialLobe]:
        albedo = self.sheen_albedo
        if albedo is None:
            return base
        colour = self.given.sheen_colour.colour(hit.si)
        roughness = self.given.sheen_roughness.number(hit.si)
        on_way_in = albedo(facets.cos_i, roughness)

        def left_over(wo: "mi.Vector3f") -> "mi.Color3f":
            on_way_out = albedo(dr.dot(wo, facets.frame.n), roughness)
            return mi.Color3f(1 - dr.max(colour) * dr.maximum(on_way_in, on_way_out))

        fibres = lobe.sheen(facets.frame, lambda wo: mi.Color3f(sheen.value(facets.wi, wo, roughness)), on_way_in)
        return scaled([fibres], colour) + [below.attenuated(left_over) for below in base]

    def _coat_facets(self, hit: ShadingPoint) -> Microfacets:
        alpha = dr.square(self.given.coat_roughness.number(hit.si))
        return Microfacets(self._frame(hit, self._coat_normal(hit.si)), hit.wi, alpha, alpha, hit.narrowest)

    def _under_coat(self, base: list[MaterialLobe], hit: ShadingPoint) -> list[MaterialLobe]:
        if self.given.coat.is_zero:
            return base
        si = hit.si
        facets = self._coat_facets(hit)
        weight = self.given.coat.number(si) * fresnel.schlick(fresnel.head_on(COAT_IOR), facets.cos_i)
        coat = facets.reflection(lambda cosine: mi.Color3f(1), facets.correlated_masking)
        return scaled(coat, weight) + scaled(base, 1 - weight)

    def _layered(self, hit: ShadingPoint) -> list[MaterialLobe]:
        facets = self._facets(hit)
        return self._under_coat(self._under_sheen(self._base(hit, facets), hit, facets), hit)

    def lobes(self, hit: ShadingPoint) -> list[MaterialLobe]:
        lobes = self._layered(hit)
        opacity = dr.clip(self.given.alpha.number(hit.si), 0, 1)
        if self.given.alpha_mode == "MASK":
            opacity = dr.select(opacity >= self.given.alpha_cutoff, mi.Float(1), 0)
        return scaled(lobes, opacity) + lobe.holes(1 - opacity, hit.wi)
