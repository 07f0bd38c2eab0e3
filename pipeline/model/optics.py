"""Vectors, reflection and refraction, written against Ops."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from pipeline.model.features import Geometry, dielectric_reflectance, dot
from pipeline.model.ops import Array, Ops, Vector

Record = TypeVar("Record", bound=tuple)


def select_each(ops: Ops, mask: Array, a: Vector, b: Vector) -> Vector:
    """Choose between two vectors."""
    return [ops.select(mask, x, y) for x, y in zip(a, b, strict=True)]


def select_fields(ops: Ops, mask: Array, a: Record, b: Record) -> Record:
    """Choose between two named tuples, whose fields are numbers or lists of numbers."""
    chosen = (
        select_each(ops, mask, x, y) if isinstance(x, list | tuple) else ops.select(mask, x, y)
        for x, y in zip(a, b, strict=True)
    )
    return type(a)(*chosen)


def normalized(ops: Ops, w: Vector) -> Vector:
    scale = 1 / ops.sqrt(dot(w, w) + 1e-30)
    return [x * scale for x in w]


def reflect(wi: Vector, normal: Vector) -> Vector:
    return [2 * dot(wi, normal) * n - x for x, n in zip(wi, normal, strict=True)]


class Refraction(NamedTuple):
    wo: Vector
    reflectance: Array  # the fraction of the light that is reflected instead; 1 under total reflection


def refract(ops: Ops, wi: Vector, normal: Vector, eta: Array) -> Refraction:
    # Snell's law gives the direction.
    cos_i = dot(wi, normal)
    cos_t = ops.sqrt(ops.relu(1 - (1 - cos_i * cos_i) / (eta * eta)))
    wo = [n * (cos_i / eta - cos_t) - x / eta for x, n in zip(wi, normal, strict=True)]
    return Refraction(wo, ops.select(cos_t > 0, dielectric_reflectance(cos_i, cos_t + 1e-20, eta), 1.0))


def sample_visible_normal(ops: Ops, wi: Vector, alpha: Sequence[Array], square: Sequence[Array]) -> Vector:
    """Draw one of GGX's visible normals from two random numbers, by spherical caps (Dupuy and Benyoub 2023)."""
    # Stretch the view, so that the microfacets become a hemisphere.
    view = normalized(ops, (wi[0] * alpha[0], wi[1] * alpha[1], wi[2]))

    # Draw a point on the cap above the height -view.z.
    z = (1 - square[1]) * (1 + view[2]) - view[2]
    phi = 2 * math.pi * square[0]
    radius = ops.sqrt(ops.relu(1 - z * z))

    # The normal lies halfway between that point and the view. Undo the stretch.
    x = (view[0] + radius * ops.cos(phi)) * alpha[0]
    y = (view[1] + radius * ops.sin(phi)) * alpha[1]
    return normalized(ops, (x, y, view[2] + z))


class ShadingFrame(NamedTuple):
    """The frame of the glossy and delta lobes: about the latents' normal if they have one, or else the local frame."""

    has_normal: bool

    def enter(self, g: Geometry) -> Geometry:
        return g.tilted if self.has_normal else g

    def leave(self, g: Geometry, w: Vector) -> Vector:
        """Return a direction of this frame in the local one. Both are mirrored, as `g.wi` is."""
        if not self.has_normal:
            return w
        return [dot(w, axis) for axis in zip(*g.frame, strict=True)]
