"""The random walk of one ray through a stack."""

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING

import drjit as dr
import mitsuba as mi

from pipeline.frameworks.traced import channel_mean
from pipeline.references.layered.exits import CERTAIN
from pipeline.references.layered.stack import MIN_COSINE, Slab, Stack, negated, picked
from pipeline.references.simulators.lane_sampler import LaneSampler

if TYPE_CHECKING:
    from pipeline.references.layered.connection import Connection

# Russian roulette ends a walk that has grown darker than this, at random, and brightens those that it spares.
ROULETTE_WEIGHT = 0.25
# It also thins out walks of more steps than this, however bright. So none runs for ever.
LONG_WALK = 4096
LONG_WALK_SURVIVAL = 0.99
# The lanes of a SIMD packet wait for one another. After so many collisions, those at an interface get their turn.
COLLISIONS_IN_A_ROW = 8


@dataclass
class Ray:
    """The state of a walk.

    Attributes:
        direction: Where it travels.
        depth: See `stack.py`. It is a whole number on an interface.
        weight: The energy that it carries.
        colour_odds: For each channel, the probability of the walk so far had that channel chosen its distances, over
            the mean of those. Dividing by that mean is multiple importance sampling over the channels.
        pdf: The density with which `direction` was drawn.
        rivals: See `exits.rival_sum`. They are the strategies in which exits draw the directions before that one.
        eta: The index of refraction where it is, over that where it began.
        is_delta: Whether it has met only delta lobes.
        value: What its connections to the light have added up to.
    """

    sampler: LaneSampler
    direction: "mi.Vector3f"
    depth: "mi.Float"
    weight: "mi.UnpolarizedSpectrum"
    colour_odds: "mi.UnpolarizedSpectrum"
    pdf: "mi.Float"
    rivals: "mi.Float"
    eta: "mi.Float"
    is_delta: "mi.Bool"
    is_alive: "mi.Bool"
    steps: "mi.UInt32"
    value: "mi.UnpolarizedSpectrum"

    def copy(self) -> "Ray":
        ray = copy.copy(self)
        ray.sampler = copy.copy(self.sampler)
        return ray

    def slab_ahead(self) -> "mi.Float":
        """Return the index of the slab that it is in or is entering. That is -1 above the stack."""
        return dr.select(self.direction.z > 0, dr.ceil(self.depth) - 1, dr.floor(self.depth))


class Walk:
    """Follows rays from wi until they leave the stack or are absorbed.

    Args:
        first_numbers: The choice of a lobe and the square for the first interface, if a renderer has stratified those.
        light: If given, each point at which a ray is scattered is also connected to it.
    """

    def __init__(
        self,
        stack: Stack,
        sampler: LaneSampler,
        first_numbers: "mi.Vector3f | None" = None,
        light: "Connection | None" = None,
    ) -> None:
        self.stack = stack
        self.first_numbers = first_numbers
        self.light = light
        # One channel chooses all the distances of a walk.
        channels = dr.size_v(mi.UnpolarizedSpectrum)
        self.channel = dr.minimum(dr.floor(sampler.next_1d() * channels), channels - 1)
        self.sampler = sampler

    def _at_interface(self, index: int, ray: Ray, numbers: "mi.Vector3f") -> Ray:
        ray = ray.copy()
        if self.light:
            ray.value = ray.value + ray.weight * self.light.from_interface(index, ray)
        sample, weight = self.stack.interfaces[index].sample(ray.direction, numbers.x, mi.Point2f(numbers.y, numbers.z))
        is_delta = mi.has_flag(sample.sampled_type, mi.BSDFFlags.Delta)
        if self.light and 0 < index < len(self.stack.slabs):  # Past an outer interface, nothing is left to connect.
            ray.rivals = self.light.deeper_rivals(index, ray, sample.wo)
        else:
            ray.rivals = mi.Float(0)
        ray.direction = mi.Vector3f(sample.wo)
        ray.weight = ray.weight * dr.select(dr.abs(sample.wo.z) > MIN_COSINE, weight, 0)
        ray.pdf = dr.select(is_delta, CERTAIN, sample.pdf)
        ray.eta = ray.eta * sample.eta
        ray.is_delta = ray.is_delta & is_delta
        return ray

    def _fly(self, index: "mi.Float", slab: Slab, ray: Ray) -> "mi.Bool":
        """Move the ray to its next collision or to the slab's end, and tell which. It changes the ray in place."""
        end = dr.select(ray.direction.z > 0, index, index + 1)
        if not self.stack.scatters:
            ray.weight = ray.weight * slab.transmittance(ray.direction)
            ray.depth = end
            return mi.Bool(False)

        # Only collisions that may scatter are drawn. Absorption dims the ray instead, which is less noisy.
        rate = slab.optical_depth * dr.max(slab.albedo)
        own_rate = picked(self.channel, list(rate))
        to_end = dr.abs(end - ray.depth) / dr.maximum(dr.abs(ray.direction.z), MIN_COSINE)
        to_collision = -dr.log(1 - ray.sampler.next_1d()) / own_rate
        collides = to_collision < to_end
        distance = dr.select(collides, to_collision, to_end)

        odds = ray.colour_odds * dr.exp(-rate * distance) * dr.select(collides, rate, 1)
        energy = dr.exp(-slab.optical_depth * distance) * dr.select(collides, slab.optical_depth * slab.albedo, 1)
        inverse_probability = 1 / dr.maximum(channel_mean(odds), 1e-30)
        ray.weight = ray.weight * energy * inverse_probability
        ray.colour_odds = odds * inverse_probability

        # A collision is kept strictly inside, or it would be taken for a hit on the interface.
        inside = dr.clip(ray.depth - ray.direction.z * distance, index + 2e-6, index + (1 - 2e-6))
        ray.depth = dr.select(collides, inside, end)
        return collides

    def _collide(self, index: "mi.Float", slab: Slab, ray: Ray, collides: "mi.Bool") -> None:
        """Scatter the ray where it collides. It changes the ray in place."""
        if self.light:
            ray.value = ray.value + dr.select(collides, ray.weight * self.light.from_slab(index, slab, ray), 0)
        direction, pdf = slab.scattered(ray.direction, ray.sampler.next_2d())
        ray.direction = dr.select(collides, direction, ray.direction)
        ray.pdf = dr.select(collides, pdf, ray.pdf)
        ray.rivals = dr.select(collides, 0, ray.rivals)
        ray.is_delta = ray.is_delta & negated(collides)
        ray.steps = ray.steps + 1

    def _through_slab(self, ray: Ray) -> Ray:
        index = ray.slab_ahead()
        slab = picked(index, self.stack.slabs)
        if not self.stack.scatters:
            ray = ray.copy()
            self._fly(index, slab, ray)
            return ray

        def step(ray: Ray, left: "mi.UInt32") -> tuple[Ray, "mi.UInt32"]:
            ray = ray.copy()
            collides = self._fly(index, slab, ray)
            self._collide(index, slab, ray, collides)
            return ray, dr.select(collides, left - 1, mi.UInt32(0))

        ray, _ = dr.while_loop((ray, mi.UInt32(COLLISIONS_IN_A_ROW)), lambda _, left: left > 0, step)
        return ray

    def _step(self, ray: Ray) -> tuple[Ray]:
        """Take a ray over the interface that it is on, if any, and on through a slab."""
        ray = ray.copy()
        numbers = mi.Vector3f(ray.sampler.next_1d(), ray.sampler.next_1d(), ray.sampler.next_1d())
        if self.first_numbers is not None:
            numbers = dr.select(ray.steps == 0, self.first_numbers, numbers)
        ray.steps = ray.steps + 1

        # These are branches, so a SIMD packet skips each interface that none of its lanes is on.
        for index in range(len(self.stack.interfaces)):
            ray = dr.if_stmt(
                (ray,), ray.depth == index, lambda ray, i=index: self._at_interface(i, ray, numbers), lambda ray: ray
            )

        ahead = ray.slab_ahead()
        is_inside = (ahead >= 0) & (ahead < len(self.stack.slabs))
        survival = dr.minimum(
            dr.max(ray.weight) / ROULETTE_WEIGHT, dr.select(ray.steps > LONG_WALK, LONG_WALK_SURVIVAL, 1.0)
        )
        survives = (ray.sampler.next_1d() < survival) & (dr.max(ray.weight) > 0)
        ray.weight = dr.select(is_inside, dr.select(survives, ray.weight / dr.maximum(survival, 1e-30), 0), ray.weight)
        ray.is_alive = is_inside & survives
        return (dr.if_stmt((ray,), ray.is_alive, self._through_slab, lambda ray: ray),)

    def follow(self, wi: "mi.Vector3f", active: "mi.Bool") -> Ray:
        """Return the ray as it leaves. Its weight is zero if it was absorbed."""
        is_alive = mi.Bool(active) & (dr.abs(wi.z) > MIN_COSINE)
        ray = Ray(
            sampler=self.sampler,
            direction=-wi,
            depth=dr.select(wi.z > 0, mi.Float(0), mi.Float(len(self.stack.slabs))),
            weight=dr.select(is_alive, mi.UnpolarizedSpectrum(1), 0),
            colour_odds=mi.UnpolarizedSpectrum(1),
            pdf=mi.Float(CERTAIN),
            rivals=mi.Float(0),
            eta=mi.Float(1),
            is_delta=mi.Bool(True),
            is_alive=is_alive,
            steps=mi.UInt32(0),
            value=mi.UnpolarizedSpectrum(0),
        )
        (ray,) = dr.while_loop((ray,), lambda ray: ray.is_alive, self._step)
        return ray
