"""A lobe is one term of a BSDF, at one point and for one wi. A BSDF is the sum of its lobes."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import drjit as dr
import mitsuba as mi

from pipeline.frameworks.traced import channel_mean

OfDirection = Callable[["mi.Vector3f"], "mi.Color3f"]

LEAST_ALBEDO = 0.02  # A smooth lobe is sampled at least as often as if it had this albedo.


def is_constant(number: "mi.Float", value: float) -> bool:
    """Tell whether a number is known, before any kernel runs, to have this value in every lane."""
    number = mi.Float(number)
    return bool(number.state == dr.VarState.Literal and number[0] == value)


def is_black(colour: "mi.Color3f") -> bool:
    """Tell whether a colour is known to be zero in every lane."""
    return all(is_constant(channel, 0) for channel in mi.Color3f(colour))


@dataclass(frozen=True, eq=False)
class MaterialLobe:
    """One term of a BSDF. Its directions are in the surface's frame.

    Attributes:
        kind: One of `mi.BSDFFlags`, such as GlossyReflection.
        value: f·cos for a direction wo. For a delta lobe, it is the fraction of the light that goes there.
        sample: Draws wo from two random numbers. It gives a zero vector if it fails.
        pdf: The density of `sample`, or None for a delta lobe.
        albedo: A rough estimate of the lobe's energy, which decides how often it is sampled.
        eta: The relative index of refraction on the way from wi to wo.
        is_anisotropic: It may have another roughness along the tangent than across it.
    """

    kind: "mi.BSDFFlags"
    value: OfDirection
    sample: Callable[["mi.Point2f"], "mi.Vector3f"]
    pdf: Callable[["mi.Vector3f"], "mi.Float"] | None
    albedo: Callable[[], "mi.Color3f"]
    eta: "mi.Float | float" = 1.0
    is_anisotropic: bool = False

    @property
    def transmits(self) -> bool:
        return bool(+self.kind & +mi.BSDFFlags.Transmission)

    def attenuated(self, factor: OfDirection) -> "MaterialLobe":
        """Return the lobe times a factor that depends on wo. It is sampled as before."""
        return dataclasses.replace(self, value=lambda wo: self.value(wo) * factor(wo))


def scaled(lobes: Sequence[MaterialLobe], weight: "mi.Color3f | mi.Float") -> list[MaterialLobe]:
    """Return the lobes times a weight, or none if that is a constant zero."""
    colour = mi.Color3f(weight)
    if is_black(colour):
        return []

    def scale(lobe: MaterialLobe) -> MaterialLobe:
        return dataclasses.replace(lobe.attenuated(lambda wo: colour), albedo=lambda: lobe.albedo() * colour)

    return [scale(lobe) for lobe in lobes]


def delta(kind: "mi.BSDFFlags", wo: "mi.Vector3f", energy: "mi.Color3f", eta: "mi.Float | float" = 1.0) -> MaterialLobe:
    """Return a lobe that sends this fraction of the light in one direction."""
    return MaterialLobe(
        kind, value=lambda wo: energy, sample=lambda square: wo, pdf=None, albedo=lambda: energy, eta=eta
    )


def holes(fraction: "mi.Float | float", wi: "mi.Vector3f") -> list[MaterialLobe]:
    """Return the lobe of the light that passes straight through, if this fraction of a surface is not there."""
    return scaled([delta(mi.BSDFFlags.Null, -wi, mi.Color3f(1))], fraction)


def diffuse(frame: "mi.Frame3f", value: OfDirection, albedo: "mi.Color3f", transmits: bool = False) -> MaterialLobe:
    """Return a wide lobe about the frame's normal. `value` is f·cos for a direction in that frame."""
    return MaterialLobe(
        kind=mi.BSDFFlags.DiffuseTransmission if transmits else mi.BSDFFlags.DiffuseReflection,
        value=lambda wo: dr.select(dr.dot(wo, frame.n) > 0, value(frame.to_local(wo)), 0),
        sample=lambda square: frame.to_world(mi.warp.square_to_cosine_hemisphere(square)),
        pdf=lambda wo: dr.maximum(dr.dot(wo, frame.n), 0) * dr.inv_pi,
        albedo=lambda: albedo,
    )


def sheen(frame: "mi.Frame3f", value: OfDirection, albedo: "mi.Float") -> MaterialLobe:
    """Return a lobe that is brightest near the horizon, and is therefore sampled uniformly."""
    return dataclasses.replace(
        diffuse(frame, value, mi.Color3f(albedo + LEAST_ALBEDO)),
        kind=mi.BSDFFlags.GlossyReflection,
        sample=lambda square: frame.to_world(mi.warp.square_to_uniform_hemisphere(square)),
        pdf=lambda wo: dr.select(dr.dot(wo, frame.n) > 0, dr.inv_two_pi, 0),
    )


@dataclass
class MaterialLobes:
    """The sum of some lobes. A sample comes from one of them, which is chosen in proportion to its energy.

    A lobe about a shading normal may reach across the surface's own plane. It is cut off there, so no light leaks.
    """

    lobes: Sequence[MaterialLobe]
    wi: "mi.Vector3f"

    def _is_on_its_side(self, lobe: MaterialLobe, wo: "mi.Vector3f") -> "mi.Bool":
        return self.wi.z * wo.z < 0 if lobe.transmits else self.wi.z * wo.z > 0

    def _probabilities(self) -> list["mi.Float"]:
        energies = [channel_mean(dr.abs(lobe.albedo())) for lobe in self.lobes]
        total = dr.maximum(sum(energies, mi.Float(0)), 1e-20)
        return [energy / total for energy in energies]

    def value(self, wo: "mi.Vector3f") -> "mi.Color3f":
        """Return f·cos, without the delta lobes."""
        total = mi.Color3f(0)
        for lobe in self.lobes:
            if lobe.pdf:
                total += dr.select(self._is_on_its_side(lobe, wo), lobe.value(wo), 0)
        return dr.select(dr.max(total) > 0, total, 0)  # A colour outside sRGB has a negative channel, but never three.

    def pdf(self, wo: "mi.Vector3f") -> "mi.Float":
        """Return the density of `sample`, without the delta lobes."""
        return self._pdf(wo, self._probabilities())

    def _pdf(self, wo: "mi.Vector3f", probabilities: Sequence["mi.Float"]) -> "mi.Float":
        total = mi.Float(0)
        for lobe, probability in zip(self.lobes, probabilities, strict=True):
            if lobe.pdf:
                total += dr.select(self._is_on_its_side(lobe, wo), probability * lobe.pdf(wo), 0)
        return total

    def sample(self, choice: "mi.Float", square: "mi.Point2f") -> tuple["mi.BSDFSample3f", "mi.Color3f"]:
        """Return a sample, whose density is zero if it failed, and its weight."""
        probabilities = self._probabilities()
        sample = dr.zeros(mi.BSDFSample3f)
        sample.eta = mi.Float(1)
        is_valid = mi.Bool(False)
        delta_probability = mi.Float(0)  # It stays zero where a smooth lobe is chosen.
        delta_energy = mi.Color3f(0)

        # Pick the last lobe whose cumulative probability starts at or below `choice`.
        start = mi.Float(0)
        for lobe, probability in zip(self.lobes, probabilities, strict=True):
            is_chosen = (choice >= start) & (probability > 0)
            start = start + probability
            drawn = lobe.sample(square)
            sample.wo = dr.select(is_chosen, drawn, sample.wo)
            sample.eta = dr.select(is_chosen, lobe.eta, sample.eta)
            sample.sampled_type = dr.select(is_chosen, +lobe.kind, sample.sampled_type)
            is_valid = dr.select(is_chosen, self._is_on_its_side(lobe, drawn), is_valid)
            delta_probability = dr.select(is_chosen, 0 if lobe.pdf else probability, delta_probability)
            if not lobe.pdf:
                delta_energy = dr.select(is_chosen, lobe.value(drawn), delta_energy)

        # Any of the smooth lobes could have drawn a smooth sample, so its density is that of their mixture.
        is_delta = delta_probability > 0
        pdf = dr.select(is_delta, delta_probability, self._pdf(sample.wo, probabilities))
        value = dr.select(is_delta, dr.maximum(delta_energy, 0), self.value(sample.wo))
        is_valid &= pdf > 0
        sample.pdf = dr.select(is_valid, pdf, 0)
        return sample, dr.select(is_valid, value / pdf, 0)
