"""The sheen of KHR_materials_sheen: Conty and Kulla's (2017) fibres, with their own fit of the shadowing."""

import functools

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.references.lobes.image import Addressing, Image

# The coefficients a to e of the shadowing's curve, for an alpha of 1 and of 0.
ROUGHEST = (21.5473, 3.82987, 0.19823, -1.97760, -4.32054)
SMOOTHEST = (25.3245, 3.32435, 0.16801, -1.27393, -4.85967)

TABLE_SIDE = 48  # of the albedo's table, over the square root of the cosine and over the roughness
ELEVATIONS = 64  # of wo, in the albedo's integral
AZIMUTHS = 16


def _smith_lambda(cosine: "mi.Float", alpha: "mi.Float") -> "mi.Float":
    a, b, c, d, e = (dr.lerp(*ends, dr.square(1 - alpha)) for ends in zip(ROUGHEST, SMOOTHEST, strict=True))

    def curve(x: "mi.Float") -> "mi.Float":
        return a / (1 + b * dr.power(dr.maximum(x, 1e-20), c)) + d * x + e

    nearer_end = curve(dr.minimum(cosine, 1 - cosine))
    return dr.exp(dr.select(cosine < 0.5, nearer_end, 2 * curve(mi.Float(0.5)) - nearer_end))


def value(wi: "mi.Vector3f", wo: "mi.Vector3f", roughness: "mi.Float") -> "mi.Float":
    """Return f·cos of a white sheen, for directions in the shading frame."""
    alpha = dr.maximum(roughness * roughness, 1e-6)
    cos_i = dr.maximum(dr.abs(wi.z), 1e-6)
    sin2_h = dr.maximum(1 - dr.square(dr.normalize(wi + wo).z), 1e-20)
    fibres = (2 + 1 / alpha) * dr.power(sin2_h, 0.5 / alpha) * dr.inv_two_pi
    return fibres / (4 * cos_i * (1 + _smith_lambda(cos_i, alpha) + _smith_lambda(wo.z, alpha)))


@functools.cache
def _albedos() -> np.ndarray:
    """Return the table [roughness, √cos] of the albedo, by the midpoint rule."""
    count = ELEVATIONS * AZIMUTHS
    index = dr.arange(mi.UInt32, TABLE_SIDE**2 * count)
    roughness = mi.Float(index // count // TABLE_SIDE) / (TABLE_SIDE - 1)
    cos_i = dr.square(mi.Float(index // count % TABLE_SIDE) / (TABLE_SIDE - 1))

    # The lobe hugs the horizon, so wo is spread evenly in the square root of its cosine.
    root = (mi.Float(index % ELEVATIONS) + 0.5) / ELEVATIONS
    sin_phi, cos_phi = dr.sincos(dr.pi * (mi.Float(index // ELEVATIONS % AZIMUTHS) + 0.5) / AZIMUTHS)
    sin_o = dr.sqrt(1 - root**4)
    wi = mi.Vector3f(dr.sqrt(1 - cos_i * cos_i), 0, cos_i)
    wo = mi.Vector3f(sin_o * cos_phi, sin_o * sin_phi, root * root)
    sums = dr.block_sum(value(wi, wo, roughness) * 2 * root, count)
    return np.minimum(sums.numpy().reshape(TABLE_SIDE, TABLE_SIDE) * 2 * np.pi / count, 1)


class SheenAlbedo:
    """The fraction of the light that a white sheen reflects."""

    def __init__(self) -> None:
        self.table = Image([_albedos()], Addressing(wraps=("clamp", "clamp")))

    def __call__(self, cosine: "mi.Float", roughness: "mi.Float") -> "mi.Float":
        place = mi.Point2f(dr.sqrt(dr.abs(cosine)), roughness)
        return self.table.at((place * (TABLE_SIDE - 1) + 0.5) / TABLE_SIDE)[0]
