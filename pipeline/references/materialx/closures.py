"""What a BSDF node evaluates to, and how two of them are combined.

A transmitting node under a reflecting one is one interface.
"""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import drjit as dr
import mitsuba as mi

from pipeline.errors import PipelineError
from pipeline.references.lobes.lobe import MaterialLobe, scaled
from pipeline.references.lobes.microfacets import Masking, Microfacets, OfCosine, from_either_side
from pipeline.references.lobes.plugin import ShadingPoint

MAX_PARTS = 64


@dataclass(frozen=True, eq=False)
class Reflection:
    """The light that microfacets reflect.

    Attributes:
        fresnel: Their reflectance, for light that comes from outside.
        compensation: For a reflectance, the factor that makes up for light that bounces between facets.
        solid_ior: The index of refraction of what lies under it, if that transmits.
    """

    facets: Microfacets
    fresnel: OfCosine
    compensation: Callable[["mi.Color3f"], "mi.Color3f"]
    masking: Masking
    tint: "mi.Color3f"
    is_opaque: bool = False
    solid_ior: "mi.Float | None" = None


@dataclass(frozen=True, eq=False)
class Transmission:
    """The light that passes microfacets.

    Attributes:
        fresnel: The reflectance of its interface, for light that comes from outside. It transmits the rest.
        is_paired: That interface's reflection is a part of the BSDF too.
    """

    facets: Microfacets
    fresnel: OfCosine
    tint: "mi.Color3f"
    ior: "mi.Float"
    is_paired: bool = False


Part = MaterialLobe | Reflection | Transmission  # A plain lobe is the same wherever it is layered.


@dataclass(frozen=True)
class Closure:
    """A BSDF at one hit.

    Attributes:
        weights: For each of its parts.
        throughput: The fraction of the light from wi that it leaves to a layer under it.
        holes: The fraction of a surface that is not there.
    """

    weights: Mapping[Part, "mi.Color3f"]
    throughput: "mi.Color3f"
    holes: "mi.Float | float" = 0.0

    def __post_init__(self) -> None:
        if len(self.weights) > MAX_PARTS:
            raise PipelineError(f"it is past the limit of {MAX_PARTS} BSDF nodes that have a weight. Simplify it.")

    def times(self, factor: "mi.Color3f | mi.Float") -> dict[Part, "mi.Color3f"]:
        return {part: weight * factor for part, weight in self.weights.items()}


def or_nothing(closure: Closure | None) -> Closure:
    return closure or Closure({}, mi.Color3f(1))


def summed(first: Mapping[Part, "mi.Color3f"], second: Mapping[Part, "mi.Color3f"]) -> dict[Part, "mi.Color3f"]:
    """Add two BSDFs. A part that both have stays one part, and so is evaluated once."""
    return {**first, **{part: first[part] + weight if part in first else weight for part, weight in second.items()}}


def layer(top: Closure, base: Closure, hit: ShadingPoint) -> Closure:
    """Put one BSDF over another, which gets the light that the top leaves.

    Surfaces build glass as a reflecting node over a transmitting one. The two are one interface, so each microfacet
    transmits exactly what it does not reflect, and the top's mean throughput is not applied a second time.
    """
    unpaired = [part for part in base.weights if isinstance(part, Transmission) and not part.is_paired]
    covers = {part: weight for part, weight in top.weights.items() if isinstance(part, Reflection)}
    is_interface = covers and len(covers) == len(top.weights) and not any(part.is_opaque for part in covers)
    if not (unpaired and is_interface):
        return Closure(summed(top.weights, base.times(top.throughput)), top.throughput * base.throughput)

    def fresnel(cosine: "mi.Float") -> "mi.Color3f":
        return sum((weight * part.fresnel(cosine) for part, weight in covers.items()), mi.Color3f(0))

    # From inside the solid, the top can reflect everything.
    ior = unpaired[0].ior
    reflected_inside = from_either_side(fresnel, ior, hit.wi)(unpaired[0].facets.cos_i)
    throughput = dr.select(hit.wi.z < 0, 1 - reflected_inside, top.throughput)

    weights: dict[Part, mi.Color3f] = {dataclasses.replace(part, solid_ior=ior): covers[part] for part in covers}
    for part, weight in base.weights.items():
        if isinstance(part, Transmission) and not part.is_paired:
            weights[dataclasses.replace(part, fresnel=fresnel, is_paired=True)] = weight
        else:
            weights[part] = weight * throughput
    return Closure(weights, throughput * base.throughput)


def _reflection_lobes(part: Reflection, hit: ShadingPoint, refracts: bool) -> list[MaterialLobe]:
    if part.solid_ior is None or not refracts:
        return part.facets.reflection(lambda cosine: _compensated(part, part.fresnel(cosine)), part.masking)

    # MaterialX's GLSL never looks from inside a solid. There, this is Mitsuba's rough dielectric.
    is_inside = hit.wi.z < 0
    either_side = from_either_side(part.fresnel, part.solid_ior, hit.wi)

    def fresnel(cosine: "mi.Float") -> "mi.Color3f":
        reflectance = either_side(cosine)
        return dr.select(is_inside, reflectance, _compensated(part, reflectance))

    def masking(wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Float":
        return dr.select(is_inside, part.facets.separable_masking(wi, wo), part.masking(wi, wo))

    return part.facets.reflection(fresnel, masking)


def _compensated(part: Reflection, reflectance: "mi.Color3f") -> "mi.Color3f":
    return reflectance * part.compensation(reflectance)


def _transmission_lobes(part: Transmission, hit: ShadingPoint, refracts: bool) -> list[MaterialLobe]:
    facets = part.facets
    if not refracts:
        return facets.thin_transmission(lambda cosine: 1 - part.fresnel(cosine), facets.separable_masking)
    fresnel = from_either_side(part.fresnel, part.ior, hit.wi)
    eta = dr.select(hit.wi.z < 0, dr.rcp(part.ior), part.ior)
    return facets.refraction(lambda cosine: 1 - fresnel(cosine), facets.separable_masking, eta, hit.is_radiance)


def lobes_of(closure: Closure, hit: ShadingPoint, refracts: bool) -> list[MaterialLobe]:
    """Return a closure's lobes. What it transmits is bent if it `refracts`, and otherwise passes a thin wall."""
    lobes = []
    for part, weight in closure.weights.items():
        if isinstance(part, MaterialLobe):
            lobes += scaled([part], weight)
        elif isinstance(part, Reflection):
            lobes += scaled(scaled(_reflection_lobes(part, hit, refracts), part.tint), weight)
        else:
            lobes += scaled(scaled(_transmission_lobes(part, hit, refracts), part.tint), weight)
    return lobes
