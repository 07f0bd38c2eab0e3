"""What can be read from the rays that a reference scatters, which say neither their lobe nor their density."""

import drjit as dr
import mitsuba as mi

EXACT = 2e-6  # A direction this near to a perfect reflection or refraction is taken to be one.


def as_bsdf_sample(wi: "mi.Vector3f", wo: "mi.Vector3f", eta: float) -> "mi.BSDFSample3f":
    """Return a ray that went from wi to wo as Mitsuba would describe it. `eta` is that of its rough refraction."""
    crosses = wi.z * wo.z < 0
    sin_i = dr.norm(wi.xy)
    sin_o = dr.norm(wo.xy)
    is_mirrored = ~crosses & (dr.norm(wi.xy + wo.xy) < EXACT)
    # A perfect refraction stays in the plane of incidence, and bends by Snell's law.
    stays_in_plane = (dr.abs(wi.x * wo.y - wi.y * wo.x) <= EXACT * sin_i * sin_o) & (dr.dot(wi.xy, wo.xy) <= 0)
    is_delta = is_mirrored | (crosses & stays_in_plane)
    by_snells_law = dr.select(sin_o > 0, sin_i / sin_o, 1)

    flags = mi.BSDFFlags
    sample = dr.zeros(mi.BSDFSample3f)
    sample.wo = wo
    sample.pdf = mi.Float(1)  # It is not known, and only marks the sample as valid.
    sample.eta = dr.select(crosses, dr.select(is_delta, by_snells_law, dr.select(wi.z > 0, eta, 1 / eta)), 1)
    if_delta = dr.select(crosses, mi.UInt32(+flags.DeltaTransmission), mi.UInt32(+flags.DeltaReflection))
    if_smooth = dr.select(crosses, mi.UInt32(+flags.GlossyTransmission), mi.UInt32(+flags.GlossyReflection))
    sample.sampled_type = dr.select(is_delta, if_delta, if_smooth)
    return sample
