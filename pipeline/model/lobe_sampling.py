"""Drawing a direction from a mixture of lobes. Every lobe's steps run, and masks choose between their results."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.model.features import Geometry
from pipeline.model.learned_lobes import LearnedLobe
from pipeline.model.lobes import Lobe, WeightedLobe
from pipeline.model.ops import Array, Ops, Vector
from pipeline.model.optics import (
    ShadingFrame,
    normalized,
    reflect,
    refract,
    sample_visible_normal,
    select_each,
    select_fields,
)


class Direction(NamedTuple):
    wo: Vector
    is_valid: Array  # whether it left on the side that its lobe meant it to


class _Choice(NamedTuple):
    """The lobe that a random number chose. Its truths are 1 or 0, since `select` gives floats."""

    alpha: Sequence[Array]
    is_cosine: Array
    transmits: Array
    normal: Sequence[Array]  # the x and y of its shading normal, if the lobes have several
    remainder: Array  # what is left of the random number, stretched back to [0, 1)


def _has_several_normals(lobes: Sequence[WeightedLobe]) -> bool:
    return any(isinstance(lobe, Lobe) and lobe.normal for lobe, _ in lobes)


def _choose(view: Geometry, lobes: Sequence[WeightedLobe], choice: Array) -> _Choice:
    ops = view.ops
    chosen = None
    start = 0.0
    for lobe, probability in lobes:
        assert isinstance(lobe, Lobe)
        remainder = (choice - start) / (probability + 1e-20)
        normal = list(view.about(lobe.normal).latents[:2]) if _has_several_normals(lobes) else []
        candidate = _Choice(lobe.alpha, float(lobe.kind == "cosine"), float(lobe.transmits), normal, remainder)
        chosen = select_fields(ops, choice >= start, candidate, chosen or candidate)
        start = start + probability
    assert chosen
    return chosen


def _sample_cosine(ops: Ops, square: Sequence[Array], side: Array = 1.0) -> Direction:
    radius = ops.sqrt(square[1])
    phi = 2 * math.pi * square[0]
    z = ops.sqrt(ops.relu(1 - square[1])) * side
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


def _sample_learned(ops: Ops, lobes: Sequence[WeightedLobe], choice: Array, square: Sequence[Array]) -> Direction:
    """Every lobe here is a linear map of the upper cosine lobe, so one sample of that serves them all."""
    cosine, is_valid = _sample_cosine(ops, square)
    wo = cosine
    start = 0.0
    for lobe, probability in lobes:
        if isinstance(lobe, LearnedLobe):
            candidate = lobe.mapped(cosine)
        else:
            candidate = (cosine[0], cosine[1], -cosine[2] if lobe.transmits else cosine[2])
        wo = select_each(ops, choice >= start, candidate, wo)
        start = start + probability
    return Direction(normalized(ops, wo), is_valid)


def _sample_analytic(
    view: Geometry,
    frame: ShadingFrame,
    lobes: Sequence[WeightedLobe],
    choice: Array,
    square: Sequence[Array],
    fresnel: float | None,
) -> Direction:
    ops = view.ops
    chosen = _choose(view, lobes, choice)
    cosine = _sample_cosine(ops, square, side=1 - 2 * chosen.transmits)
    if all(lobe.kind == "cosine" for lobe, _ in lobes):
        return cosine
    is_cosine = chosen.is_cosine > 0
    if chosen.normal:
        view = view.with_normal(*chosen.normal)
    glossy = _sample_ggx(frame.enter(view), chosen, square, fresnel)
    return Direction(select_each(ops, is_cosine, cosine.wo, frame.leave(view, glossy.wo)), is_cosine | glossy.is_valid)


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
    if any(lobe.kind == "learned" for lobe, _ in lobes):
        wo, is_valid = _sample_learned(ops, lobes, choice, square)
    else:
        wo, is_valid = _sample_analytic(view, frame, lobes, choice, square, fresnel)

    # Undo the mirroring that put wi above the surface.
    return Direction((wo[0], wo[1], wo[2] * view.side), is_valid)
