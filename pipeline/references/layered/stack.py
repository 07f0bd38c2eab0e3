"""A stack of layers at one hit.

Interface 0 is the top one, and the last is the base. Slab k lies between the interfaces k and k + 1. A place in the
stack is a *depth*, which is k on interface k, and grows by 1 through each slab.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import drjit as dr
import mitsuba as mi

T = TypeVar("T")

MIN_COSINE = 1e-6  # A direction along the layers would never reach an interface.


def negated(mask: "mi.Bool") -> "mi.Bool":
    """Return `~mask`, also in scalar variants, where that operator would give an integer."""
    return mask ^ True


@dataclass
class Slab:
    """A medium between two interfaces."""

    optical_depth: "mi.UnpolarizedSpectrum"  # its extinction times its thickness
    albedo: "mi.UnpolarizedSpectrum"  # the probability that a collision scatters the light, and does not absorb it
    g: "mi.Float"  # the mean cosine of the angle by which it is scattered

    def transmittance(self, direction: "mi.Vector3f", depth: "mi.Float" = 1.0) -> "mi.UnpolarizedSpectrum":
        """Return the fraction of the light that crosses so much of the slab's depth without a collision."""
        return dr.exp(self.optical_depth * (-depth / dr.maximum(dr.abs(direction.z), MIN_COSINE)))

    def phase(self, cosine: "mi.Float") -> "mi.Float":
        """Return the Henyey-Greenstein density of being turned by an angle with this cosine."""
        spread = 1 + self.g * self.g - 2 * self.g * cosine
        return (1 - self.g * self.g) / (4 * math.pi * spread * dr.sqrt(spread))

    def scattered(self, direction: "mi.Vector3f", square: "mi.Point2f") -> tuple["mi.Vector3f", "mi.Float"]:
        """Return a direction that is drawn from `phase`, and its density."""
        # This form of the inverted distribution does not divide by g.
        g = self.g
        t = 2 * square.x - 1
        cosine = (t + g) / (1 + g * t) + 0.5 * g * (1 - g * g) * (1 - t * t) / dr.square(1 + g * t)
        sine = dr.safe_sqrt(1 - cosine * cosine)
        sin_phi, cos_phi = dr.sincos(dr.two_pi * square.y)
        turned = mi.Frame3f(direction).to_world(mi.Vector3f(sine * cos_phi, sine * sin_phi, cosine))
        return turned, self.phase(cosine)


class Interface:
    """One BSDF of the stack. Its methods take the direction in which light *travels*, which is -wi."""

    def __init__(self, bsdf: "mi.BSDF", si: "mi.SurfaceInteraction3f") -> None:
        self.bsdf = bsdf
        self.si = si

    def has(self, lobes: int) -> bool:
        """Tell whether it has any of these `mi.BSDFFlags`."""
        return bool(int(self.bsdf.flags()) & lobes)

    def _hit(self, direction: "mi.Vector3f") -> "mi.SurfaceInteraction3f":
        si = mi.SurfaceInteraction3f(self.si)
        si.wi = -direction
        return si

    @staticmethod
    def _context(lobes: int | None, is_backwards: bool = False) -> "mi.BSDFContext":
        """A forward walk carries energy. A walk backwards from the light carries radiance."""
        context = mi.BSDFContext(mi.TransportMode.Radiance if is_backwards else mi.TransportMode.Importance)
        if lobes is not None:
            context.type_mask = lobes
        return context

    def eval_pdf(self, direction: "mi.Vector3f", leaving: "mi.Vector3f") -> tuple["mi.Spectrum", "mi.Float"]:
        """Return the energy for each unit of solid angle that leaves this way, and the density of `sample`."""
        return self.bsdf.eval_pdf(self._context(None), self._hit(direction), leaving, mi.Bool(True))

    def pdf(self, direction: "mi.Vector3f", leaving: "mi.Vector3f", lobes: int | None = None) -> "mi.Float":
        return self.bsdf.pdf(self._context(lobes), self._hit(direction), leaving, mi.Bool(True))

    def sample(
        self,
        direction: "mi.Vector3f",
        choice: "mi.Float",
        square: "mi.Point2f",
        lobes: int | None = None,
        is_backwards: bool = False,
    ) -> tuple["mi.BSDFSample3f", "mi.Spectrum"]:
        """Draw from all its lobes, or from those with these flags. A failed sample has a weight of zero."""
        context = self._context(lobes, is_backwards)
        sample, weight = self.bsdf.sample(context, self._hit(direction), choice, square, mi.Bool(True))
        return sample, dr.select(sample.pdf > 0, weight, 0)


@dataclass
class Stack:
    interfaces: list[Interface]
    slabs: list[Slab]
    scatters: bool  # False if no slab can turn the light, which spares the code for that

    def upside_down(self) -> "Stack":
        """Return the same layers in the order in which they are met from below."""
        return Stack(self.interfaces[::-1], self.slabs[::-1], self.scatters)


def picked(index: "mi.Float", options: Sequence[T]) -> T:
    """Return for each lane the option with this index. They are arrays, or dataclasses of arrays."""
    chosen = options[0]
    for number, option in enumerate(options[1:], start=1):
        chosen = dr.select(index == number, option, chosen)
    return chosen
