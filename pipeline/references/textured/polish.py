"""The polished areas of a textured material. From afar, each of their texels is a tiny and very bright glint."""

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.frameworks.host import on_host
from pipeline.model.latent_texture import Grid
from pipeline.references.surface import Surface

POINTS = 4096
POLISHED_DENSITY = 1e4  # of a sample, per steradian. It is that at the peak of a lobe whose alpha is about 0.003.
POLISHED_FRACTION = 0.002  # of the samples
BRIGHTEST = 200.0  # f·cos. What a glint has above this is spread out.
GLINT_RADIUS = 0.01  # in radians: the disc of directions that it is spread over


def has_polished_areas(surface: Surface, grid: Grid) -> bool:
    """Tell whether the material, seen from straight above, draws some of its samples from a very narrow lobe."""

    def is_narrow(square: "mi.Point2f", numbers: "mi.Vector3f") -> "mi.Bool":
        wi = mi.Vector3f(0, 0, dr.ones(mi.Float, POINTS))
        drawn = surface.at(*grid.from_square(*square)).drawn(wi, numbers.z, mi.Point2f(numbers.xy))
        return drawn.is_valid & ~drawn.is_delta & (drawn.sample.pdf > POLISHED_DENSITY)

    rng = np.random.default_rng(0)
    return bool(on_host(is_narrow, rng.random((POINTS, 2)), rng.random((POINTS, 3))).mean() > POLISHED_FRACTION)


def with_spread_glint(
    value: "mi.Color3f", surface: Surface, wi: "mi.Vector3f", wo: "mi.Vector3f", numbers: "mi.Vector3f"
) -> "mi.Color3f":
    """Return the surface's `value` with the top of its glint cut off, and spread over a small disc.

    A rare sample that hits a glint would throw the network far off. A higher roughness would prevent that too, but it
    brightens the lobe's whole tail. This keeps both the tail and the energy. The light above the cut is estimated by
    one of the surface's own samples, which takes three uniform `numbers`.
    """
    drawn = surface.drawn(wi, numbers.z, mi.Point2f(numbers.xy))
    above_cut = dr.maximum(drawn.weight - BRIGHTEST / drawn.sample.pdf, 0)
    is_near = drawn.is_valid & ~drawn.is_delta & (dr.norm(wo - drawn.sample.wo) < GLINT_RADIUS)
    return dr.minimum(value, BRIGHTEST) + dr.select(is_near, above_cut / (dr.pi * GLINT_RADIUS**2), 0)
