"""Drawing a direction from a mixture of lobes. Every lobe's steps run, and masks choose between their results."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.model.features import Geometry
from pipeline.model.lobes import WeightedLobe
from pipeline.model.ops import Array, Ops, Vector
from pipeline.model.optics import ShadingFrame, reflect, refract, sample_visible_normal, select_each, select_fields


class Direction(NamedTuple):
    wo: Vector
    is_valid: Array  # whether it left on the side that its lobe meant it to


class _Choice(NamedTuple):
    """The lobe that a random number chose. Its truths are 1 or 0, since `select` gives floats."""

    alpha: Sequence[Array]
    is_cosine: Array
    transmits: Array
    remainder: Array  # what is left of the random number, stretched back to [0, 1)


def _choose(ops: Ops, lobes: Sequence[WeightedLobe], choice: Array) -> _Choice:
    chosen = _Choice(alpha=(1.0, 1.0), is_cosine=1.0, transmits=0.0, remainder=0.0)
    start = 0.0
    for lobe, probability in lobes:
        remainder = (choice - start) / (probability + 1e-20)
        candidate = _Choice(lobe.alpha, float(lobe.kind == "cosine"), float(lobe.transmits), remainder)
        chosen = select_fields(ops, choice >= start, candidate, chosen)
        start = start + probability
    return chosen


def _sample_cosine(ops: Ops, transmits: Array, square: Sequence[Array]) -> Direction:
    radius = ops.sqrt(square[1])
    phi = 2 * math.pi * square[0]
    z = ops.sqrt(ops.relu(1 - square[1])) * ops.select(transmits, -1.0, 1.0)
    return Direction((radius * ops.cos(phi), radius * ops.sin(phi), z), is_valid=square[1] < 1)


def _sample_ggx(g: Geometry, chosen: _Choice, square: Sequence[Array], fresnel: float | None) -> Direction:
    ops = g.ops
    transmits = chosen.transmits > 0
    normal = sample_visible_normal(ops, g.wi, chosen.alpha, square)
    x, y, z = reflect(g.wi, normal)
    if not g.refracts:  # a thin sheet transmits the mirror image of its lobe
        return Direction((x, y, ops.select(transmits, -z, z)), is_valid=z > 0)

    # A dielectric's microfacet reflects or refracts, by Fresnel's term.
    refracted, reflectance = refract(ops, g.wi, normal, g.eta)
    reflection_probability = reflectance if fresnel is None else fresnel
    refracts = transmits & (chosen.remainder >= reflection_probability) & (reflectance < 1)
    height = ops.select(refracts, -refracted[2], z)  # above the side that it should leave on
    return Direction(select_each(ops, refracts, refracted, (x, y, z)), is_valid=height > 0)


def sample_direction(
    view: Geometry,
    frame: ShadingFrame,
    lobes: Sequence[WeightedLobe],
    choice: Array,
    square: Sequence[Array],
    fresnel: float | None,
) -> Direction:
    """Draw wo in the local frame. `choice` picks a lobe, and the two numbers of `square` a direction in it.

    `fresnel`, if given, replaces the probability that a dielectric reflects.
    """
    ops = view.ops
    shading = frame.enter(view)
    chosen = _choose(ops, lobes, choice)
    wo, is_valid = _sample_cosine(ops, chosen.transmits > 0, square)
    if any(lobe.kind == "ggx" for lobe, _ in lobes):
        is_cosine = chosen.is_cosine > 0
        glossy = _sample_ggx(shading, chosen, square, fresnel)
        wo = select_each(ops, is_cosine, wo, frame.leave(view, glossy.wo))
        is_valid = is_cosine | glossy.is_valid

    # Undo the mirroring that put wi above the surface.
    return Direction((wo[0], wo[1], wo[2] * shading.side), is_valid)
