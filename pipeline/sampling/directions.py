"""The pairs of directions that the network trains on."""

import drjit as dr
import mitsuba as mi

from pipeline.domains.base import RUN_LENGTH
from pipeline.frameworks.traced import DRJIT
from pipeline.model.encoding import Support
from pipeline.model.features import Geometry
from pipeline.references.probing import peak
from pipeline.references.probing.traits import Probed

# The fractions of wo that are the material's own samples, and that are near the specular peak. The rest is uniform.
OWN_FRACTION = 0.3
PEAK_FRACTION = 0.3
NOISY_PEAK_FRACTION = 0.4
JITTERED_FRACTION = 0.3  # of the material's own samples
GOLDEN_RATIO_FRACTION = 0x9E3779B9  # in 32 bits


def _uniform(square: "mi.Point2f", side: "mi.Float") -> "mi.Vector3f":
    w = mi.warp.square_to_uniform_hemisphere(square)
    return mi.Vector3f(w.x, w.y, w.z * side)


def random_sign(may_be_plus: bool, may_be_minus: bool, sampler: "mi.Sampler") -> "mi.Float":
    if may_be_plus and may_be_minus:
        return dr.select(sampler.next_1d() < 0.5, 1.0, -1.0)
    return mi.Float(1 if may_be_plus else -1)


def incident_direction(sampler: "mi.Sampler", support: Support) -> "mi.Vector3f":
    """Draw wi uniformly, on the sides that are lit."""
    side = random_sign(support.front, support.back, sampler)
    return _uniform(sampler.next_2d(), side)


def _about_peak(wi: "mi.Vector3f", square: "mi.Point2f", crosses: "mi.Bool", support: Support) -> "mi.Vector3f":
    """Reflect wi at a microfacet near the surface's normal, or where `crosses` holds, transmit it."""
    normal = mi.Normal3f(peak.sample_normal(square))
    reflected = mi.reflect(wi, normal)
    if not support.transmits:
        return reflected
    if support.eta == 1:  # A thin sheet transmits the mirror image of its lobe.
        return dr.select(crosses, mi.Vector3f(reflected.x, reflected.y, -reflected.z), reflected)
    reflectance, cos_t, _, inverse_eta = mi.fresnel(dr.dot(wi, normal), mi.Float(support.eta))
    return dr.select(crosses & (reflectance < 1), mi.refract(wi, normal, cos_t, inverse_eta), reflected)


def training_pair(
    sampler: "mi.Sampler", material: Probed, run_offset: "mi.UInt32", least_jitter: "mi.Float" = 0.0
) -> tuple["mi.Vector3f", "mi.Vector3f"]:
    """Draw wi, which is uniform, and wo, which is uniform, near the specular peak, or the material's own sample.

    `least_jitter` is the angle, in radians, by which wo is moved at random at least.
    """
    support = material.traits.support
    surface = material.surface.using(sampler)
    wi = incident_direction(sampler, support)
    side = dr.sign(wi.z)
    crossing = random_sign(support.reflects, support.transmits, sampler)
    uniform = _uniform(sampler.next_2d(), side * crossing)

    # A run of lanes shares its strategy, so that whole SIMD packets skip the material's costly `sample`. The runs step
    # by the golden ratio, which gives every batch nearly the exact mix.
    run = dr.arange(mi.UInt32, sampler.wavefront_size()) // RUN_LENGTH + run_offset
    strategy = mi.Float(run * GOLDEN_RATIO_FRACTION) * 2.0**-32
    square = sampler.next_2d()
    choice = sampler.next_1d()

    def own_sample() -> "mi.Vector3f":
        drawn = surface.sample(wi, choice, square)
        return dr.select((drawn.weight > 0) & ~drawn.is_delta, drawn.wo, uniform)

    near_peak = _about_peak(wi, square, crossing < 0, support)
    if material.traits.is_noisy:  # Its own sample would cost as much as one more row.
        wo = dr.select(strategy < NOISY_PEAK_FRACTION, near_peak, uniform)
        return wi, dr.select(support.contains(Geometry(DRJIT, wi, wo, support.eta)), wo, uniform)
    wo = dr.select(strategy < OWN_FRACTION + PEAK_FRACTION, near_peak, uniform)
    wo = surface.where(strategy < OWN_FRACTION, own_sample, otherwise=wo)

    # A jitter of 0.01 to 0.3 radians reaches the flanks of a lobe, where its own samples are rare.
    spread = dr.select(strategy < OWN_FRACTION * JITTERED_FRACTION, 0.01 * 30 ** sampler.next_1d(), 0)
    wo = dr.normalize(wo + dr.maximum(spread, least_jitter) * uniform * dr.sign(choice - 0.5))

    # Where the material is known to be black, take the uniform direction instead. So no sample is wasted.
    return wi, dr.select(support.contains(Geometry(DRJIT, wi, wo, support.eta)), wo, uniform)
