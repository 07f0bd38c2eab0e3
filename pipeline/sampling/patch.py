"""Samples of a patch of real geometry. Its highlights may lie anywhere, so its directions follow only the cosine."""

import drjit as dr
import mitsuba as mi

from pipeline.domains.base import Points
from pipeline.sampling.all_directions import AllDirections
from pipeline.sampling.directions import random_sign

UNIFORM_FRACTION = 0.2  # of the directions are uniform, so that grazing ones are learned too


def _direction(sampler: "mi.Sampler", side: "mi.Float") -> "mi.Vector3f":
    square = sampler.next_2d()
    is_uniform = sampler.next_1d() < UNIFORM_FRACTION
    w = dr.select(is_uniform, mi.warp.square_to_uniform_hemisphere(square), mi.warp.square_to_cosine_hemisphere(square))
    return mi.Vector3f(w.x, w.y, w.z * side)


class PatchSource(AllDirections):
    # Its values differ far more from row to row than from path to path.
    noisy_rows = 2048
    noisy_estimates = 128

    def draw_pair(self, sampler: "mi.Sampler", points: Points, seed: "mi.UInt32") -> tuple["mi.Vector3f", ...]:
        support = self.material.traits.support
        side = random_sign(support.front, support.back, sampler)
        crossing = random_sign(support.reflects, support.transmits, sampler)
        return _direction(sampler, side), _direction(sampler, side * crossing)
