"""What a network is taught of a polished texture. From afar, each of its texels is a tiny and very bright glint."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.domains.base import Lesson
from pipeline.frameworks.host import on_host
from pipeline.frameworks.traced import DRJIT
from pipeline.model.encoding import Support
from pipeline.model.features import Geometry
from pipeline.model.latent_texture import Grid
from pipeline.references.surface import Surface
from pipeline.references.textured.textures import Textures

POINTS = 2**16
POLISHED_DENSITY = 75.0  # of a sample, per steradian. It is that at the peak of a lobe whose alpha is about 0.03.
# Of the samples. A polished dielectric reflects only 4% of them, and most of those may go to its delta lobe.
POLISHED_FRACTION = 0.0002
BRIGHTEST = 200.0  # f·cos. What a glint has above this is spread out.
# A gathered glint falls off as (1 + (angle / width)²) to the minus this power. That hides under a polished lobe's tail.
GATHERED_WIDTH = 0.008
GATHERED_POWER = 6

# The radii over which glints are spread, up to level 2 and from level 5 on. A larger block's own normals hide more.
GLINT_RADII = (0.006, 0.012)
AGREEING_NORMALS = 0.015  # The standard deviation under which a small block's glints are gathered into one.
GLINT_JITTER = 0.02  # in radians: a little more than one step of an 8-bit normal map turns a reflection by
GATHERED_JITTER = 0.012  # up to level 1, where it spreads the samples over a gathered glint
GLINT_STEP = (0.8192, 0.6710, 0.5497)  # of a low-discrepancy sequence in the cube (Roberts 2018)

AtTap = Callable[[Surface, "mi.UInt32"], list["mi.Float"]]  # from a texel of a block, and the tap's number
BlockSums = Callable[[AtTap, int], list["mi.Float"]]  # adds up so many results over the block's taps


class CutGlint(NamedTuple):
    """A surface's value, taken apart at the height BRIGHTEST."""

    below: "mi.Color3f"  # f·cos, up to the cut
    energy: "mi.Color3f"  # what lies above the cut, over all directions
    spread: "mi.Color3f"  # f·cos of that energy, when it is spread over a small disc


def has_polished_areas(surface: Surface, grid: Grid) -> bool:
    """Tell whether the material, seen from straight above, draws some of its samples from a very narrow lobe."""

    def is_narrow(square: "mi.Point2f", numbers: "mi.Vector3f") -> "mi.Bool":
        wi = mi.Vector3f(0, 0, dr.ones(mi.Float, POINTS))
        drawn = surface.at(*grid.from_square(*square)).drawn(wi, numbers.z, mi.Point2f(numbers.xy))
        return drawn.is_valid & ~drawn.is_delta & (drawn.sample.pdf > POLISHED_DENSITY)

    rng = np.random.default_rng(0)
    return bool(on_host(is_narrow, rng.random((POINTS, 2)), rng.random((POINTS, 3))).mean() > POLISHED_FRACTION)


def _on_disc(wi: "mi.Vector3f", wo: "mi.Vector3f") -> tuple["mi.Vector2f", "mi.Float"]:
    """Return the x and y of the half vector, and the area in that plane of a unit of solid angle around wo.

    Transmitted light has no such simple half vector, so half of its own x and y stand in.
    """
    h = dr.normalize(wi + wo)
    is_reflected = wi.z * wo.z > 0
    return dr.select(is_reflected, h.xy, wo.xy / 2), dr.abs(dr.select(is_reflected, h.z / dr.dot(wo, h), wo.z)) / 4


def cut_glint(
    value: "mi.Color3f",
    surface: Surface,
    wi: "mi.Vector3f",
    wo: "mi.Vector3f",
    numbers: "mi.Vector3f",
    radius: "mi.Float",
) -> CutGlint:
    """Cut the top off the glint in the surface's `value`, and spread it over a disc of half vectors with this radius.

    A rare sample that hits a glint would throw the network far off. A higher roughness would prevent that too, but it
    brightens the lobe's whole tail. This keeps both the tail and the energy. The light above the cut is estimated by
    one of the surface's own samples, which takes three uniform `numbers`.
    """
    drawn = surface.drawn(wi, numbers.z, mi.Point2f(numbers.xy))
    above_cut = dr.maximum(drawn.weight - BRIGHTEST / drawn.sample.pdf, 0)
    energy = dr.select(drawn.is_valid & ~drawn.is_delta, above_cut, 0)
    place, area = _on_disc(wi, wo)
    centre, _ = _on_disc(wi, drawn.sample.wo)
    is_near = (dr.norm(place - centre) < radius) & (wo.z * drawn.sample.wo.z > 0)
    spread = dr.select(is_near, energy * area / (dr.pi * radius**2), 0)
    return CutGlint(dr.minimum(value, BRIGHTEST), energy, spread)


def gathered_glint(support: Support, wi: "mi.Vector3f", wo: "mi.Vector3f", normal: Sequence["mi.Float"]) -> "mi.Float":
    """Return f·cos of a glint that reflects a unit of energy about the shading normal with this x and y."""
    g = Geometry(DRJIT, support.turned(DRJIT, wi, wi), support.turned(DRJIT, wi, wo), support.eta, normal).tilted
    peak = (GATHERED_POWER - 1) / (dr.pi * GATHERED_WIDTH**2)
    density = peak * (1 + g.sin2_h / GATHERED_WIDTH**2) ** -GATHERED_POWER
    return dr.select(g.is_transmitted, 0, density / (4 * dr.maximum(g.cos_d, 1e-3)))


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
