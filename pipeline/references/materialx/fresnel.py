"""The reflectance of a smooth interface, as a function of the cosine of incidence: bare, or under a thin film."""

from dataclasses import dataclass
from typing import NamedTuple

import drjit as dr
import mitsuba as mi

from pipeline.references.lobes.lobe import is_constant
from pipeline.references.lobes.microfacets import OfCosine
from pipeline.references.lobes.thin_film import airy_sum, transformed, xyz_sensitivity

XYZ_TO_CIE_RGB = (
    (2.3706743, -0.9000405, -0.4706338),
    (-0.5138850, 1.4253036, 0.0885814),
    (0.0052982, -0.0146949, 1.0093968),
)
COS_82 = 1 / 7  # where a metal is furthest from Schlick's curve


class Polarized(NamedTuple):
    """A quantity for light that is polarized in the plane of incidence, and across it."""

    parallel: "mi.Color3f"
    perpendicular: "mi.Color3f"


class Reflected(NamedTuple):
    """What an interface does to a wave."""

    reflectance: Polarized
    phase: Polarized


def ior_of(reflectance: "mi.Color3f") -> "mi.Color3f":
    """Return the index of refraction of the dielectric with this reflectance head-on."""
    amplitude = dr.sqrt(dr.clip(reflectance, 0.01, 0.99))
    return (1 + amplitude) / (1 - amplitude)


def _reflected(cosine: "mi.Float", n: "mi.Color3f", k: "mi.Color3f") -> Reflected:
    """Return Fresnel's equations for the relative index n + ik (Born and Wolf, section 14.4)."""
    # Let u + iv be the index times the cosine of the refracted angle.
    real = n * n - k * k
    imaginary = 2 * n * k
    shifted = real - (1 - cosine * cosine)
    modulus = dr.sqrt(shifted * shifted + imaginary * imaginary)  # u² + v²
    u = dr.safe_sqrt((modulus + shifted) / 2)
    v = dr.safe_sqrt((modulus - shifted) / 2)

    def ratio(a: "mi.Color3f", b: "mi.Color3f") -> "mi.Color3f":
        return (dr.square(a - u) + dr.square(b - v)) / dr.maximum(dr.square(a + u) + dr.square(b + v), 1e-20)

    reflectance = Polarized(ratio(real * cosine, imaginary * cosine), ratio(mi.Color3f(cosine), mi.Color3f(0)))
    phase = Polarized(
        dr.atan2(2 * cosine * (imaginary * u - real * v), dr.square((n * n + k * k) * cosine) - modulus),
        dr.atan2(2 * cosine * v, modulus - cosine * cosine),
    )
    return Reflected(reflectance, phase)


@dataclass(frozen=True)
class Physical:
    """A dielectric, or with an extinction, a conductor."""

    ior: "mi.Color3f"
    extinction: "mi.Color3f | None" = None

    def __call__(self, cosine: "mi.Float") -> "mi.Color3f":
        if self.extinction is None:
            return mi.Color3f(mi.fresnel(cosine, self.ior.x)[0])
        indices = map(mi.Complex2f, self.ior, self.extinction)
        return mi.Color3f(*(mi.fresnel_conductor(cosine, index) for index in indices))

    def under_film(self, cosine: "mi.Float", film_ior: "mi.Float") -> Reflected:
        extinction = mi.Color3f(0) if self.extinction is None else self.extinction
        return _reflected(cosine, self.ior / film_ior, extinction / film_ior)


@dataclass(frozen=True)
class Schlick:
    """Schlick's curve, with Hoffman's (2023) tint at 82°."""

    colour_0: "mi.Color3f"
    tint_82: "mi.Color3f"
    colour_90: "mi.Color3f"
    exponent: "mi.Float"

    def _untinted(self, cosine: "mi.Float") -> "mi.Color3f":
        return dr.lerp(self.colour_0, self.colour_90, dr.power(dr.maximum(1 - cosine, 1e-20), self.exponent))

    def __call__(self, cosine: "mi.Float") -> "mi.Color3f":
        dip = cosine * (1 - cosine) ** 6 / (COS_82 * (1 - COS_82) ** 6)
        return self._untinted(cosine) - dip * self._untinted(mi.Float(COS_82)) * (1 - self.tint_82)

    def under_film(self, cosine: "mi.Float", film_ior: "mi.Float") -> Reflected:
        half = self(cosine) / 2  # MaterialX gives each polarization half of it.
        phase = dr.select(ior_of(self.colour_0) < film_ior, mi.Color3f(dr.pi), 0)
        return Reflected(Polarized(half, half), Polarized(phase, phase))


def with_film(base: Physical | Schlick, thickness: "mi.Float", ior: "mi.Float") -> OfCosine:
    """Return the reflectance of an interface under a film that is so many nm thick."""
    if is_constant(thickness, 0):
        return base
    ior = dr.maximum(ior, 1)

    def reflectance(cosine: "mi.Float") -> "mi.Color3f":
        cos_inside = dr.safe_sqrt(1 - (1 - cosine * cosine) / (ior * ior))
        top = _reflected(cosine, mi.Color3f(ior), mi.Color3f(0)).reflectance
        is_past_brewster = cosine < dr.rsqrt(1 + ior * ior)
        top_phases = (dr.select(is_past_brewster, 0, mi.Float(dr.pi)), dr.pi)
        bottom = base.under_film(cos_inside, ior)
        path_difference = 2 * ior * cos_inside * thickness

        xyz = mi.Color3f(0)
        for upper, upper_phase, lower, lower_phase in zip(top, top_phases, *bottom, strict=True):
            shift = upper_phase + lower_phase
            xyz += airy_sum(upper.x, lower, upper * lower, path_difference, shift, xyz_sensitivity) / 2
        return dr.select(thickness > 0, dr.clip(transformed(XYZ_TO_CIE_RGB, xyz), 0, 1), base(cosine))

    return reflectance
