"""The pairs of directions that the network trains on."""

import drjit as dr
import mitsuba as mi

from pipeline.backends.traced import DRJIT
from pipeline.materials.material import Material
from pipeline.model.encoding import Support
from pipeline.model.features import Geometry
from pipeline.references import peak

Pair = tuple["mi.Vector3f", "mi.Vector3f"]

# Shares of wo; the rest is uniform.
OWN_SHARE = 0.3
PEAK_SHARE = 0.3
JITTERED_SHARE = 0.3  # of the material's own samples
# Runs of this many samples share a strategy, so whole SIMD packets skip the costly `bsdf.sample`.
RUN_LENGTH = 32
GOLDEN_RATIO_32 = 0x9E3779B9


def _uniform(square: "mi.Point2f", side: "mi.Float") -> "mi.Vector3f":
    w = mi.warp.square_to_uniform_hemisphere(square)
    return mi.Vector3f(w.x, w.y, w.z * side)


def _either(first: bool, second: bool, sampler: "mi.Sampler") -> "mi.Float":
    """+1 for the first and -1 for the second, among those that are present."""
    return dr.select(sampler.next_1d() < 0.5, 1.0, -1.0) if first and second else mi.Float(1 if first else -1)


def _about_peak(wi: "mi.Vector3f", square: "mi.Point2f", through: "mi.Bool", support: Support) -> "mi.Vector3f":
    normal = mi.Normal3f(peak.sample_normal(square))
    wo = mi.reflect(wi, normal)
    if not support.transmits:
        return wo
    if support.eta == 1:
        return dr.select(through, mi.Vector3f(wo.x, wo.y, -wo.z), wo)
    reflected, cos_t, _, eta_ti = mi.fresnel(dr.dot(wi, normal), mi.Float(support.eta))
    return dr.select(through & (reflected < 1), mi.refract(wi, normal, cos_t, eta_ti), wo)


def _own(material: Material, wi: "mi.Vector3f", numbers: "mi.Vector3f", fallback: "mi.Vector3f") -> "mi.Vector3f":
    wo, weight, is_delta, _ = material.surface.sample(wi, numbers.z, mi.Point2f(numbers.xy))
    return dr.select((weight > 0) & ~is_delta, wo, fallback)


def training_pair(sampler: "mi.Sampler", material: Material, run_offset: "mi.UInt32") -> Pair:
    """wi is uniform. wo is uniform, near the specular peak, or the material's own sample.

    A wo where the material is known to be black is replaced by the uniform one, so shapes stay static.
    """
    support = material.traits.support
    side = _either(support.front, support.back, sampler)
    wi = _uniform(sampler.next_2d(), side)
    crossing = _either(support.reflects, support.transmits, sampler)
    uniform = _uniform(sampler.next_2d(), side * crossing)

    # A golden-ratio sequence gives every batch nearly the exact mix.
    run = dr.arange(mi.UInt32, sampler.wavefront_size()) // RUN_LENGTH + run_offset
    strategy = mi.Float(run * GOLDEN_RATIO_32) * 2.0**-32
    square = sampler.next_2d()
    wo = dr.select(strategy < OWN_SHARE + PEAK_SHARE, _about_peak(wi, square, crossing < 0, support), uniform)

    numbers = mi.Vector3f(square.x, square.y, sampler.next_1d())
    if material.is_native:
        wo = dr.if_stmt((wo,), strategy < OWN_SHARE, lambda _: _own(material, wi, numbers, uniform), lambda wo: wo)
    else:  # a user's code may do what a symbolic branch forbids
        wo = dr.select(strategy < OWN_SHARE, _own(material, wi, numbers, uniform), wo)
    # Jitter reaches the flanks of a lobe, where its own samples are rare.
    spread = dr.select(strategy < OWN_SHARE * JITTERED_SHARE, 0.01 * 30 ** sampler.next_1d(), 0)
    wo = dr.normalize(wo + spread * uniform * dr.sign(numbers.z - 0.5))

    return wi, dr.select(support.contains(Geometry(DRJIT, wi, wo, support.eta)), wo, uniform)
