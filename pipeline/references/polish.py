"""Whether a textured material has polished areas. From afar, each texel of those is a tiny and very bright glint."""

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.backends.host import on_host
from pipeline.model.latent_texture import Grid
from pipeline.references.surface import Surface

POINTS = 4096
POLISHED_DENSITY = 1e4  # of a sample, per steradian. It is that at the peak of a lobe whose alpha is about 0.003.
POLISHED_FRACTION = 0.002  # of the samples


def has_polished_areas(surface: Surface, grid: Grid) -> bool:
    """Tell whether the material, seen from straight above, draws some of its samples from a very narrow lobe."""

    def is_narrow(square: "mi.Point2f", numbers: "mi.Vector3f") -> "mi.Bool":
        wi = mi.Vector3f(0, 0, dr.ones(mi.Float, POINTS))
        drawn = surface.at(*grid.from_square(*square)).drawn(wi, numbers.z, mi.Point2f(numbers.xy))
        return drawn.is_valid & ~drawn.is_delta & (drawn.sample.pdf > POLISHED_DENSITY)

    rng = np.random.default_rng(0)
    return bool(on_host(is_narrow, rng.random((POINTS, 2)), rng.random((POINTS, 3))).mean() > POLISHED_FRACTION)
