"""An opaque glTF material as Blender shows it, once it has imported that as its Principled BSDF.

This differs from glTF's own formulas as most path tracers do: microfacets lose no energy, a layer dims what is under it
by its albedo, a dielectric has Fresnel's own curve, and the sheen is Zeltner's and lies over the coat. Iridescence is
not imported.
"""

import drjit as dr
import mitsuba as mi

from pipeline.references.gltf import fresnel
from pipeline.references.gltf.material import COAT_IOR, GltfMaterial
from pipeline.references.lobes import lobe
from pipeline.references.lobes.lobe import MaterialLobe, scaled
from pipeline.references.lobes.microfacets import Microfacets, OfCosine
from pipeline.references.lobes.plugin import ShadingPoint
from pipeline.references.materialx.bsdf_nodes import ggx_albedos
from pipeline.references.materialx.fresnel import Schlick
from pipeline.references.materialx.wide_lobes import lambert, zeltner_sheen

MEAN_COSINE = 2 / 3  # of light that comes evenly from all sides


def _dielectric(reflectance_0: "mi.Float", tint: "mi.Color3f") -> OfCosine:
    """Return the curve of the dielectric with this reflectance head-on, stretched to start from that times a tint."""
    amplitude = dr.sqrt(dr.clip(reflectance_0, 1e-8, 0.99))
    ior = (1 + amplitude) / (1 - amplitude)
    colour_0 = dr.minimum(reflectance_0 * tint, 1)
    return lambda cosine: dr.lerp(colour_0, 1, (mi.fresnel(cosine, ior)[0] - reflectance_0) / (1 - reflectance_0))


def _layer(facets: Microfacets, reflectance: OfCosine) -> tuple[list[MaterialLobe], "mi.Float"]:
    """Return the lobes of microfacets that return what they scatter twice (Turquin 2019), and their albedo."""
    alpha = dr.sqrt(facets.alpha_x * facets.alpha_y)
    head_on, grazing = ggx_albedos(alpha, facets.cos_i)
    single = head_on + grazing
    mean = sum(ggx_albedos(alpha, mi.Float(MEAN_COSINE)))
    mean_reflectance = dr.lerp(reflectance(mi.Float(1)), 1, 1 / 21)
    gain = 1 + mean_reflectance * mean / (1 - mean_reflectance * (1 - mean)) * (1 / single - 1)

    typical_cosine = 1 - dr.power(dr.maximum(grazing / single, 1e-10), 0.2)  # where Schlick's curve has its mean
    lobes = scaled(facets.reflection(reflectance, facets.correlated_masking), gain)
    return lobes, dr.max(reflectance(typical_cosine) * single * gain)


class PrincipledMaterial(GltfMaterial):
    def _base(self, hit: ShadingPoint, facets: Microfacets) -> list[MaterialLobe]:
        given = self.given
        colour = given.base_colour.colour(hit.si)
        metallic = given.metallic.number(hit.si)
        tint = given.specular_colour.colour(hit.si)
        metal, _ = _layer(facets, Schlick(colour, dr.minimum(tint, 1), mi.Color3f(1), mi.Float(5)))
        gloss, albedo = _layer(facets, _dielectric(fresnel.head_on(given.ior).x * given.specular.number(hit.si), tint))
        body = lobe.diffuse(facets.frame, lambert(colour * (1 - albedo)), colour)
        return scaled(metal, metallic) + scaled([*gloss, body], 1 - metallic)

    def _under_sheen(self, base: list[MaterialLobe], hit: ShadingPoint, facets: Microfacets) -> list[MaterialLobe]:
        if self.given.sheen_colour.is_zero:
            return base
        colour = self.given.sheen_colour.colour(hit.si)
        value, albedo = zeltner_sheen(facets.wi, self.given.sheen_roughness.number(hit.si))
        return scaled([lobe.sheen(facets.frame, value, albedo)], colour) + scaled(base, 1 - dr.max(colour) * albedo)

    def _under_coat(self, base: list[MaterialLobe], hit: ShadingPoint) -> list[MaterialLobe]:
        if self.given.coat.is_zero:
            return base
        weight = self.given.coat.number(hit.si)
        coat, albedo = _layer(self._coat_facets(hit), _dielectric(fresnel.head_on(COAT_IOR).x, mi.Color3f(1)))
        return scaled(coat, weight) + scaled(base, 1 - weight * albedo)

    def _layered(self, hit: ShadingPoint) -> list[MaterialLobe]:
        facets = self._facets(hit)
        return self._under_sheen(self._under_coat(self._base(hit, facets), hit), hit, facets)
