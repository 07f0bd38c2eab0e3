"""Connecting the points of a walk to the light, with multiple importance sampling.

On a path's way out, its direction in each slab can come from two places: the walk's own sample, or the slab's exit. So
there is one strategy for each depth at which the two could meet, and each gets its weight by the power heuristic. The
best one meets at the roughest interface.
"""

import drjit as dr
import mitsuba as mi

from pipeline.references.layered import exits
from pipeline.references.layered.exits import Exit, rival_sum
from pipeline.references.layered.stack import Slab, Stack, picked
from pipeline.references.layered.walk import Ray
from pipeline.references.lobes.microfacets import mirrored
from pipeline.references.simulators.lane_sampler import LaneSampler

NOT_DELTA = +mi.BSDFFlags.Smooth


class Connection:
    """The light along wo, which is on the side of the stack that `is_above` names.

    The `from_` methods return the fraction of a ray's energy that gets there.
    """

    def __init__(self, stack: Stack, wo: "mi.Vector3f", is_above: bool, sampler: LaneSampler) -> None:
        self.wo = wo
        self.is_above = is_above
        self.last = len(stack.slabs)
        # In this class, the interfaces and the slabs are counted from the light's side.
        self.stack = stack if is_above else stack.upside_down()
        self.exits = exits.find_exits(self.stack, wo, sampler)
        self.has_echoes = exits.has_echoes(self.stack)

    def deeper_rivals(self, index: int, ray: Ray, leaving: "mi.Vector3f") -> "mi.Float":
        """If the ray crosses this interface towards the light, an exit could have drawn its direction too."""
        k = index if self.is_above else self.last - index
        if k not in exits.rough_interfaces(self.stack):
            return mi.Float(0)
        exit_pdf = self.stack.interfaces[k].pdf(-leaving, -ray.direction, exits.ROUGH_TRANSMISSION)
        goes_out = (ray.direction.z * self.wo.z > 0) & (leaving.z * self.wo.z > 0)
        return dr.select(goes_out, rival_sum(ray.pdf, exit_pdf, ray.rivals), 0)

    def from_interface(self, index: int, ray: Ray) -> "mi.UnpolarizedSpectrum":
        k = index if self.is_above else self.last - index
        interface = self.stack.interfaces[k]
        rough = exits.rough_interfaces(self.stack)
        fraction = mi.UnpolarizedSpectrum(0)
        if not interface.has(NOT_DELTA) or k > rough.stop:
            return fraction

        # Aim at the exit of the slab on the light's side.
        target = self.exits[k - 1] if k else Exit.outside(self.wo)
        value, pdf = interface.eval_pdf(ray.direction, target.direction)
        rivals = rival_sum(target.pdf, pdf, target.rivals) + self.deeper_rivals(index, ray, target.direction)
        fraction = value * target.weight / (1 + rivals)
        if k:
            fraction *= self.stack.slabs[k - 1].transmittance(target.direction)

        # Aim away from the light, at a mirror.
        if self.has_echoes and k < rough.start:
            target = self.exits[k]
            value, _ = interface.eval_pdf(ray.direction, mirrored(target.direction))
            fraction += value * target.echo * self.stack.slabs[k].transmittance(target.direction)
        return fraction

    def from_slab(self, index: "mi.Float", slab: Slab, ray: Ray) -> "mi.UnpolarizedSpectrum":
        target = picked(index, self.exits if self.is_above else self.exits[::-1])
        to_light = ray.depth - index if self.is_above else index + 1 - ray.depth

        phase = slab.phase(dr.dot(ray.direction, target.direction))
        fraction = target.weight * slab.transmittance(target.direction, to_light)
        fraction *= phase / (1 + rival_sum(target.pdf, phase, target.rivals))
        if self.has_echoes:
            phase = slab.phase(dr.dot(ray.direction, mirrored(target.direction)))
            fraction += target.echo * slab.transmittance(target.direction, 1 - to_light) * phase
        return fraction
