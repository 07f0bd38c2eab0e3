"""Light sampling through the layers: the directions in each slab that lead out along a given wo.

A walk inside the stack cannot aim at wo itself, since the interfaces bend it on its way out. So one path is first
traced inwards from wo. Each of its segments is an *exit*, at which the walk can then aim.
"""

from dataclasses import dataclass

import drjit as dr
import mitsuba as mi

from pipeline.references.layered.stack import MIN_COSINE, Interface, Stack
from pipeline.references.lobes.microfacets import mirrored
from pipeline.references.simulators.lane_sampler import LaneSampler

_FLAGS = mi.BSDFFlags
MIRROR = +_FLAGS.DeltaReflection
SMOOTH_TRANSMISSION = +_FLAGS.DeltaTransmission | +_FLAGS.Null
ROUGH_TRANSMISSION = +_FLAGS.GlossyTransmission | +_FLAGS.DiffuseTransmission
CERTAIN = 1e18  # This stands for the density of a direction that delta lobes have decided.


@dataclass
class Exit:
    """For one slab, a direction that leads out.

    Attributes:
        direction: It points to the side of the stack that wo is on.
        weight: Light that reaches the end of the slab along `direction` adds this much to the BSDF.
        pdf: The density with which `direction` was drawn.
        rivals: See `rival_sum`. They are the strategies in which the walk draws the directions that lie further out.
        echo: The same as `weight`, for the mirror image of `direction`. It leads out after a mirror has turned it.
    """

    direction: "mi.Vector3f"
    weight: "mi.UnpolarizedSpectrum"
    pdf: "mi.Float"
    rivals: "mi.Float"
    echo: "mi.UnpolarizedSpectrum"

    @classmethod
    def outside(cls, wo: "mi.Vector3f", weight: float = 1.0) -> "Exit":
        return cls(wo, mi.UnpolarizedSpectrum(weight), mi.Float(CERTAIN), mi.Float(0), mi.UnpolarizedSpectrum(0))


def rival_sum(pdf: "mi.Float", rival_pdf: "mi.Float", further_rivals: "mi.Float") -> "mi.Float":
    """Return the sum of (its density / ours)² over the other strategies that could have made a path.

    We drew one direction with `pdf`, and the nearest rival would draw it with `rival_pdf`. `further_rivals` is that
    rival's own sum. By the power heuristic, our weight is 1 / (1 + all such sums).
    """
    return dr.minimum(dr.square(rival_pdf / dr.maximum(pdf, 1e-20)) * (1 + further_rivals), 1e30)


def smooth_count(stack: Stack) -> int:
    """Return how many slabs, from the first, are seen through delta lobes alone."""
    is_smooth = [interface.has(SMOOTH_TRANSMISSION) for interface in stack.interfaces[:-1]]
    return [*is_smooth, False].index(False)


def rough_interfaces(stack: Stack) -> range:
    """Return the interfaces behind those slabs through which exits are drawn at random."""
    first = smooth_count(stack)
    is_rough = [x.has(ROUGH_TRANSMISSION) and not x.has(SMOOTH_TRANSMISSION) for x in stack.interfaces[first:-1]]
    return range(first, first + [*is_rough, False].index(False))


def has_echoes(stack: Stack) -> bool:
    """Tell whether a mirror can be seen through delta lobes."""
    return any(interface.has(MIRROR) for interface in stack.interfaces[1 : smooth_count(stack) + 1])


def _delta(
    interface: Interface, direction: "mi.Vector3f", lobes: int, sampler: LaneSampler
) -> tuple["mi.Vector3f", "mi.UnpolarizedSpectrum"]:
    """Return where a path from the light goes on by these delta lobes, and with what weight."""
    if not interface.has(lobes):
        return direction, mi.UnpolarizedSpectrum(0)
    sample, weight = interface.sample(direction, sampler.next_1d(), mi.Point2f(0.5), lobes, is_backwards=True)
    is_valid = (sample.sampled_type & lobes) != 0
    return dr.select(is_valid, sample.wo, direction), dr.select(is_valid, weight, 0)


def _smooth_exits(stack: Stack, wo: "mi.Vector3f", sampler: LaneSampler) -> list[Exit]:
    """Return the exits of the slabs that are seen through delta lobes.

    Light can bounce between smooth interfaces any number of times, but has only two directions in each slab. So all
    those paths are added up, as geometric series.
    """
    count = smooth_count(stack)
    interfaces = stack.interfaces

    # Go straight in.
    inwards = []
    entering = []
    direction = -wo
    for interface in interfaces[:count]:
        direction, transmitted = _delta(interface, direction, SMOOTH_TRANSMISSION, sampler)
        inwards.append(direction)
        entering.append(transmitted)
    crossings = [slab.transmittance(direction) for slab, direction in zip(stack.slabs, inwards, strict=False)]

    # From the innermost slab out, find what all that lies behind it reflects, and the gain from repeated bounces.
    behind = [mi.UnpolarizedSpectrum(0)] * count
    gains = [mi.UnpolarizedSpectrum(1)] * count
    from_deeper = mi.UnpolarizedSpectrum(0)
    for k in reversed(range(count if has_echoes(stack) else 0)):
        behind[k] = _delta(interfaces[k + 1], inwards[k], MIRROR, sampler)[1] + from_deeper
        round_trip = crossings[k] * behind[k] * crossings[k]
        _, turned_back = _delta(interfaces[k], mirrored(inwards[k]), MIRROR, sampler)
        _, leaving = _delta(interfaces[k], mirrored(inwards[k]), SMOOTH_TRANSMISSION, sampler)
        gains[k] = 1 / dr.maximum(1 - turned_back * round_trip, 1e-6)
        from_deeper = entering[k] * round_trip * gains[k] * leaving

    exits = []
    radiance = mi.UnpolarizedSpectrum(1)
    for k in range(count):
        radiance = radiance * entering[k] * gains[k]
        # The ratio of the cosines turns a density of directions in the slab into one outside.
        weight = radiance * (dr.abs(wo.z) / dr.maximum(dr.abs(inwards[k].z), MIN_COSINE))
        exits.append(Exit(-inwards[k], weight, mi.Float(CERTAIN), mi.Float(0), echo=weight * crossings[k] * behind[k]))
        radiance = radiance * crossings[k]
    return exits


def find_exits(stack: Stack, wo: "mi.Vector3f", sampler: LaneSampler) -> list[Exit]:
    """Return an exit for each slab. The stack's first interface is the one on wo's side."""
    exits = _smooth_exits(stack, wo, sampler)
    for k in rough_interfaces(stack):
        outer = exits[-1] if exits else Exit.outside(wo)
        interface = stack.interfaces[k]
        sample, _ = interface.sample(-outer.direction, sampler.next_1d(), sampler.next_2d(), ROUGH_TRANSMISSION)
        direction = -sample.wo
        is_valid = (sample.pdf > 0) & (direction.z * wo.z > 0)

        # Weigh it as the light would really travel: through this interface, the slab before it, and that one's exit.
        value, forward_pdf = interface.eval_pdf(direction, outer.direction)
        weight = value * outer.weight / sample.pdf
        if exits:
            weight *= stack.slabs[k - 1].transmittance(outer.direction)
        exits.append(
            Exit(
                direction=dr.select(is_valid, direction, wo),
                weight=dr.select(is_valid, weight, 0),
                pdf=sample.pdf,
                rivals=dr.select(is_valid, rival_sum(outer.pdf, forward_pdf, outer.rivals), 0),
                echo=mi.UnpolarizedSpectrum(0),
            )
        )
    return exits + [Exit.outside(wo, weight=0)] * (len(stack.slabs) - len(exits))
