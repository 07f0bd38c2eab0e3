"""What a network is taught at the coarser levels of a polished texture, where each texel is a glint."""

from collections.abc import Callable

import drjit as dr
import mitsuba as mi

from pipeline.domains.base import Lesson
from pipeline.references.surface import Surface
from pipeline.references.textured.polish import cut_glint
from pipeline.references.textured.textures import Textures

# The radii over which glints are spread, up to level 2 and from level 5 on. A larger block's own normals hide more.
GLINT_RADII = (0.006, 0.012)
AGREEING_NORMALS = 0.015  # The standard deviation under which a small block's glints are gathered into one.
GLINT_JITTER = 0.02  # in radians: a little more than one step of an 8-bit normal map turns a reflection by
GATHERED_JITTER = 0.012  # up to level 1, where it spreads the samples over a gathered glint
GLINT_STEP = (0.8192, 0.6710, 0.5497)  # of a low-discrepancy sequence in the cube (Roberts 2018)

AtTap = Callable[[Surface, "mi.UInt32"], list["mi.Float"]]  # from a texel of a block, and the tap's number
BlockSums = Callable[[AtTap, int], list["mi.Float"]]  # adds up so many results over the block's taps


def least_jitter(level: "mi.Float") -> "mi.Float":
    """Return the angle by which wo is moved at random. A map has few distinct normals, and each would aim at glints."""
    return dr.select(level > 1, GLINT_JITTER, dr.select(level > 0, GATHERED_JITTER, 0.0))


def lesson(
    block_sums: BlockSums,
    level: "mi.Float",
    wi: "mi.Vector3f",
    wo: "mi.Vector3f",
    sampler: "mi.Sampler",
    textures: Textures,
    may_gather: bool,
) -> Lesson:
    """Return a block's mean, with the top of each texel's glint spread out.

    Up to level 1, glints that lie close together are instead gathered into one, about the latents' normal. That is as
    predictable as level 0, and can be fitted in the same way. The loss for a mean would give it a halo.
    """
    first_numbers = mi.Vector3f(*sampler.next_2d(), sampler.next_1d())
    radius = dr.lerp(*GLINT_RADII, dr.clip((level - 2) / 3, 0, 1))
    is_coarse = level > 0

    def at(texel: Surface, number: "mi.UInt32") -> list["mi.Float"]:
        value, is_known = texel.target(wi, wo)
        numbers = first_numbers + mi.Float(number) * mi.Vector3f(*GLINT_STEP)
        cut = cut_glint(value, texel, wi, wo, numbers - dr.floor(numbers), radius)
        top = [dr.select(is_coarse & is_known, x, 0) for x in (*cut.spread, *cut.energy)]
        # The normals count as much as they glint.
        weight = dr.max(cut.energy) + 1e-3
        x, y, _ = textures.normals(texel)[0]
        moments = [weight, weight * x, weight * y, weight * (x * x + y * y)]
        return [*dr.select(is_coarse, cut.below, value), *top, *moments, dr.select(is_known, 1.0, 0.0)]

    *colours, weight, x, y, square, known_taps = block_sums(at, 14)
    below, spread, energy = (mi.Color3f(*colours[i : i + 3]) / dr.maximum(known_taps, 1) for i in (0, 3, 6))
    variance = square / weight - (x * x + y * y) / (weight * weight)
    is_gathered = (level <= 1) & (variance < AGREEING_NORMALS**2) & may_gather
    value = below + dr.select(is_gathered, 0, spread)
    return Lesson(value, known_taps > 0, is_coarse & ~is_gathered, dr.select(is_gathered, energy, 0))
