"""Mitsuba's `principled` inside `normalmap`, as a folder of maps is read, written out so that it can be fitted fast.

Its value is linear in the base colour and in metallic, so only the normal and the roughness change its costly terms.
"""

from typing import NamedTuple

import drjit as dr
import mitsuba as mi

ETA = 1.5  # of `principled`, by default


class Parameters(NamedTuple):
    """The numbers of one texel, as they are fitted."""

    red: "mi.Float"
    green: "mi.Float"
    blue: "mi.Float"
    slope_x: "mi.Float"  # the normal's x over its z
    slope_y: "mi.Float"
    log_roughness: "mi.Float"
    metallic: "mi.Float"

    @property
    def colour(self) -> "mi.Color3f":
        return mi.Color3f(self.red, self.green, self.blue)

    @property
    def normal(self) -> "mi.Vector3f":
        return dr.normalize(mi.Vector3f(self.slope_x, self.slope_y, 1))


class Terms(NamedTuple):
    """The f·cos of a white diffuse lobe, and of a specular one that reflects all."""

    diffuse: "mi.Float"
    specular: "mi.Float"


def _schlick_weight(cosine: "mi.Float") -> "mi.Float":
    x = dr.clip(1 - cosine, 0, 1)
    return dr.square(dr.square(x)) * x


class PlainBrdf:
    """It holds what depends only on a pair of directions above the surface."""

    def __init__(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> None:
        self.wi = wi
        self.wo = wo
        self.h = dr.normalize(wi + wo)
        self.cos_d = dr.dot(wi, self.h)
        self.dielectric = mi.fresnel(self.cos_d, mi.Float(ETA))[0]
        self.grazing = _schlick_weight(self.cos_d)
        self.tan2_o = dr.rcp(dr.maximum(dr.square(wo.z), 1e-8)) - 1

    def terms(self, normal: "mi.Vector3f", roughness: "mi.Float") -> Terms:
        """The normal must have unit length."""
        # Mitsuba turns a normal that faces away from the viewer, and darkens a steep one (Estevez et al. 2019).
        n = dr.select(dr.dot(normal, self.wi) > 0, normal, mi.Vector3f(-normal.x, -normal.y, normal.z))
        steepness = dr.minimum(0.125 * (dr.rcp(dr.square(normal.z)) - 1), 1)
        unshadowed = 2 / (1 + dr.sqrt(1 + steepness * self.tan2_o))
        cos_i = dr.dot(n, self.wi)
        cos_o = dr.maximum(dr.dot(n, self.wo), 0)

        # GGX's distribution, times Smith's masking, over 4 cos θi.
        alpha2 = dr.square(dr.square(roughness))
        spread = 1 + (alpha2 - 1) * dr.minimum(dr.square(dr.dot(n, self.h)), 1)
        masked_i, masked_o = (x + dr.sqrt(alpha2 + (1 - alpha2) * x * x) for x in (cos_i, cos_o))
        specular = alpha2 / (spread * spread * masked_i * masked_o)

        # Burley's diffuse lobe, with its retro-reflection.
        weight_i = _schlick_weight(cos_i)
        weight_o = _schlick_weight(cos_o)
        retro = 2 * roughness * dr.square(self.cos_d)
        diffuse = (1 - weight_i / 2) * (1 - weight_o / 2)
        diffuse += retro * (weight_i + weight_o + weight_i * weight_o * (retro - 1))

        light = dr.inv_pi * cos_o * unshadowed
        return Terms(diffuse * light, specular * light)

    def mixed(self, terms: Terms, metallic: "mi.Float") -> tuple["mi.Float", "mi.Float"]:
        """Return the part of f·cos that the base colour multiplies, and the part that is white."""
        coloured = dr.lerp(terms.diffuse, terms.specular * (1 - self.grazing), metallic)
        return coloured, terms.specular * dr.lerp(self.dielectric, self.grazing, metallic)

    def value(self, texel: Parameters) -> "mi.Color3f":
        """Return f·cos."""
        coloured, white = self.mixed(self.terms(texel.normal, dr.exp(texel.log_roughness)), texel.metallic)
        return texel.colour * coloured + white
