"""Diffuse and sheen models. Each takes wi in the shading frame, and returns f·cos as a function of wo there."""

import math
from typing import NamedTuple

import drjit as dr
import mitsuba as mi

from pipeline.references.lobes.lobe import OfDirection, is_constant

TINY = 1e-8


def _cosine(direction: "mi.Vector3f") -> "mi.Float":
    return dr.clip(direction.z, TINY, 1)


def lambert(colour: "mi.Color3f") -> OfDirection:
    return lambda wo: colour * wo.z * dr.inv_pi


def _backscatter(wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Float":
    """Return Oren and Nayar's sin·sin·cos(φ). As in the GLSL, directions count as at most 90° apart."""
    return dr.clip(dr.dot(wi, wo), TINY, 1) - _cosine(wi) * _cosine(wo)


def oren_nayar(wi: "mi.Vector3f", colour: "mi.Color3f", roughness: "mi.Float") -> OfDirection:
    """Oren and Nayar's (1994) qualitative model."""
    if is_constant(roughness, 0):
        return lambert(colour)
    variance = roughness * roughness
    a = 1 - 0.5 * variance / (variance + 0.33)
    b = 0.45 * variance / (variance + 0.09)

    def value(wo: "mi.Vector3f") -> "mi.Color3f":
        backscatter = dr.maximum(_backscatter(wi, wo), 0) / dr.maximum(_cosine(wi), wo.z)
        return lambert(colour)(wo) * (a + b * backscatter)

    return value


def compensated_oren_nayar(wi: "mi.Vector3f", colour: "mi.Color3f", roughness: "mi.Float") -> OfDirection:
    """Fujii's model, with a second term that returns the energy it loses (Portsmouth, Kutz and Hill 2024)."""
    if is_constant(roughness, 0):
        return lambert(colour)
    scale = 1 / (1 + (1 / 2 - 2 / (3 * math.pi)) * roughness)
    mean_albedo = scale * (1 + (2 / 3 - 28 / (15 * math.pi)) * roughness)
    mean_loss = dr.maximum(1 - mean_albedo, TINY)
    colour_of_bounces = colour * colour * mean_albedo / (1 - colour * mean_loss)

    def loss(cosine: "mi.Float") -> "mi.Float":
        sine = dr.safe_sqrt(1 - cosine * cosine)
        # This is tan·(1 - sin³), in a form that does not cancel at the horizon.
        near_horizon = sine * cosine * (1 + sine + sine * sine) / (1 + sine)
        integral = sine * (dr.safe_acos(cosine) - sine * cosine) + 2 / 3 * (near_horizon - sine)
        return dr.maximum(1 - scale * (1 + roughness * integral * dr.inv_pi), TINY)

    def value(wo: "mi.Vector3f") -> "mi.Color3f":
        backscatter = _backscatter(wi, wo)
        backscatter = dr.select(backscatter > 0, backscatter / dr.maximum(_cosine(wi), wo.z), backscatter)
        single = colour * scale * (1 + roughness * backscatter)
        multiple = colour_of_bounces * (loss(_cosine(wi)) * loss(_cosine(wo)) / mean_loss)
        return lambert(single + multiple)(wo)

    return value


def burley(wi: "mi.Vector3f", colour: "mi.Color3f", roughness: "mi.Float") -> OfDirection:
    """Burley's (2012) diffuse term."""

    def value(wo: "mi.Vector3f") -> "mi.Color3f":
        at_grazing = 0.5 + roughness * (1 + dr.dot(wi, wo))  # 2·cos² of the difference angle
        on_way_in, on_way_out = (dr.lerp(1, at_grazing, (1 - _cosine(w)) ** 5) for w in (wi, wo))
        return lambert(colour)(wo) * on_way_in * on_way_out

    return value


class Sheen(NamedTuple):
    """A white sheen for one wi."""

    value: OfDirection
    albedo: "mi.Float"


def conty_kulla_sheen(wi: "mi.Vector3f", roughness: "mi.Float") -> Sheen:
    """Conty and Kulla's (2017) fibres, with Neubelt and Pettineo's (2013) visibility, and MaterialX's fitted albedo."""
    cos_i = _cosine(wi)
    exponent = dr.rcp(dr.maximum(roughness, 0.005))

    def value(wo: "mi.Vector3f") -> "mi.Color3f":
        sin2_h = dr.maximum(1 - dr.square(dr.normalize(wi + wo).z), 1e-20)
        fibres = (2 + exponent) * dr.power(sin2_h, exponent / 2) * dr.inv_two_pi
        return mi.Color3f(fibres * wo.z / (4 * (cos_i + wo.z - cos_i * wo.z)))

    x = cos_i
    y = roughness
    numerator = 13.673 - 68.78018 * x + 799.08825 * y - 905.00061 * x * y + 60.28956 * x * x + 1086.96473 * y * y
    denominator = 1 + 61.57746 * x + 442.78211 * y + 2597.49308 * x * y + 121.81241 * x * x + 3045.55075 * y * y
    return Sheen(value, dr.clip(numerator / denominator, 0, 1))


def zeltner_sheen(wi: "mi.Vector3f", roughness: "mi.Float") -> Sheen:
    """Zeltner, Burley and Chiang's (2022) linearly transformed cosine, with MaterialX's fits of their tables."""
    x = _cosine(wi)
    y = dr.clip(roughness, 0.01, 1)

    # The albedo is a Gaussian in the cosine, over a floor.
    width = y * (0.0206607 + 1.58491 * y) / (0.0379424 + y * (1.32227 + y))
    centre = y * (-0.193854 + y * (-1.14885 + y * (1.7932 - 0.95943 * y * y))) / (0.046391 + y)
    floor = y * (0.000654023 + y * (-0.0207818 + 0.119681 * y)) / (1.26264 + y * (y - 1.92021))
    albedo = floor + dr.exp(-0.5 * dr.square((x - centre) / width)) / (width * math.sqrt(2 * math.pi))

    # The transform scales wo's part in the plane, and shears it towards wi.
    stretch = y * (2.58126 * x + 0.813703 * y) / (1 + 0.310327 * x * x + 2.60994 * x * y)
    shear = dr.safe_sqrt(1 - x) * (y - 1) * y**3 / (0.0000254053 + 1.71228 * x - 1.71506 * x * y + 1.34174 * y * y)
    towards_wi = wi.xy * dr.rsqrt(dr.squared_norm(wi.xy) + 1e-20)

    def value(wo: "mi.Vector3f") -> "mi.Color3f":
        squared_length = dr.squared_norm(stretch * wo.xy + shear * wo.z * towards_wi) + wo.z * wo.z
        return mi.Color3f(albedo * wo.z * dr.inv_pi * dr.square(stretch / squared_length))

    return Sheen(value, albedo)
