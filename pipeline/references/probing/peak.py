"""Directions for a material whose lobes are not known: crowded around the specular peak, at every scale at once."""

import math

import drjit as dr
import mitsuba as mi

# The range of the angle between the microfacet normal and the surface's, in radians.
NARROWEST = 0.002
WIDEST = 1.0
LOG_RANGE = math.log(WIDEST / NARROWEST)


def sample_normal(square: "mi.Point2f") -> "mi.Vector3f":
    """Draw a microfacet normal whose angle to the surface's is uniform on a logarithmic scale."""
    sin_theta, cos_theta = dr.sincos(NARROWEST * dr.exp(square.x * LOG_RANGE))
    sin_phi, cos_phi = dr.sincos(dr.two_pi * square.y)
    return mi.Vector3f(sin_theta * cos_phi, sin_theta * sin_phi, cos_theta)


def reflection_pdf(wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Float":
    """Return the density of wo, if it is wi reflected about `sample_normal`."""
    h = dr.normalize(wi + wo)
    sin_theta = dr.norm(h.xy)
    theta = dr.atan2(sin_theta, dr.abs(h.z))
    pdf = dr.rcp(dr.two_pi * LOG_RANGE * theta * sin_theta * 4 * dr.abs(dr.dot(wi, h)))
    return dr.select((theta >= NARROWEST) & (theta <= WIDEST), pdf, 0)


def _hemisphere_probability(transmits: bool) -> float:
    """Return the probability of a cosine-distributed direction, for each hemisphere that the material lights."""
    return 0.25 if transmits else 0.5


def density(wi: "mi.Vector3f", wo: "mi.Vector3f", transmits: bool) -> "mi.Float":
    """Return the density with which `draw` gives wo."""
    cosine = dr.select((wi.z * wo.z > 0) | transmits, dr.abs(wo.z) * dr.inv_pi, 0)
    return _hemisphere_probability(transmits) * cosine + reflection_pdf(wi, wo) / 2


def draw(wi: "mi.Vector3f", choice: "mi.Float", square: "mi.Point2f", transmits: bool) -> "mi.BSDFSample3f":
    """Draw wo. Half of the samples follow the peak, and half are cosine-distributed."""
    diffuse = mi.warp.square_to_cosine_hemisphere(square)
    stays_on_its_side = choice < _hemisphere_probability(transmits)
    diffuse.z = dr.mulsign(diffuse.z, dr.select(stays_on_its_side, wi.z, -wi.z))
    glossy = mi.reflect(wi, mi.Normal3f(sample_normal(square)))

    sample = dr.zeros(mi.BSDFSample3f)
    sample.wo = dr.select(choice < 0.5, diffuse, glossy)
    sample.pdf = density(wi, sample.wo, transmits)
    sample.eta = 1.0
    sample.sampled_type = mi.UInt32(+mi.BSDFFlags.GlossyReflection)
    return sample
