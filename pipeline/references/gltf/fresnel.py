"""glTF's reflectances: Schlick's curve, and the thin film of KHR_materials_iridescence."""

import drjit as dr
import mitsuba as mi

from pipeline.references.lobes.thin_film import airy_sum, transformed, xyz_sensitivity

XYZ_TO_REC709 = (
    (3.2404542, -1.5371385, -0.4985314),
    (-0.9692660, 1.8760108, 0.0415560),
    (0.0556434, -0.2040259, 1.0572252),
)


def head_on(ior: "mi.Color3f | float", outer_ior: float = 1.0) -> "mi.Color3f":
    """Return the reflectance of an interface at normal incidence."""
    return mi.Color3f(dr.square((ior - outer_ior) / (ior + outer_ior)))


def schlick(colour_0: "mi.Color3f", cosine: "mi.Float") -> "mi.Color3f":
    return colour_0 + (1 - colour_0) * (1 - cosine) ** 5


def _rgb_sensitivity(path_difference: "mi.Float", shift: "mi.Color3f") -> "mi.Color3f":
    return transformed(XYZ_TO_REC709, xyz_sensitivity(path_difference, shift))


def iridescent(colour_0: "mi.Color3f", cosine: "mi.Float", film_ior: float, thickness: "mi.Float") -> "mi.Color3f":
    """Return the reflectance of a base with this colour head-on, under a film that is so many nm thick."""
    film_ior = dr.maximum(film_ior, 1.0)
    cos_inside = dr.safe_sqrt(1 - (1 - cosine * cosine) / film_ior**2)
    amplitude = dr.sqrt(dr.minimum(colour_0 + 1e-4, 0.9999))
    base_ior = (1 + amplitude) / (1 - amplitude)

    top = schlick(head_on(film_ior), cosine).x
    bottom = schlick(head_on(base_ior, film_ior), cos_inside)
    round_trip = dr.clip(top * bottom, 1e-5, 0.9999)
    # A reflection off a thinner medium shifts the phase by π. The film's top always does.
    shift = dr.select(base_ior < film_ior, mi.Color3f(dr.two_pi), dr.pi)
    return dr.maximum(
        airy_sum(top, bottom, round_trip, 2 * film_ior * thickness * cos_inside, shift, _rgb_sensitivity), 0
    )
