"""From a model's RGB to the spectrum of the variant that is set."""

from collections.abc import Sequence
from typing import Any

import drjit as dr
import mitsuba as mi

# Three bands that sum to one, with edges in nanometres where they come closest to sRGB's primaries under D65.
EDGES, SOFTNESS = (490.0, 592.0), 5.0
# From a colour to the bands' heights, so that they give that colour back. Each row sums to one, so white stays flat.
TO_BANDS = ((0.9923, 0.0064, 0.0013), (0.0187, 0.9486, 0.0327), (0.0175, 0.0398, 0.9427))


def lifted(rgb: Sequence[Any], si: "mi.SurfaceInteraction3f") -> Any:
    """A spectrum is never negative, and never over the largest channel: so an albedo of at most 1 stays so."""
    colour = mi.Color3f(*rgb)
    if mi.is_monochromatic:
        return mi.Spectrum(mi.luminance(colour))
    if not mi.is_spectral:
        return colour
    red, green, blue = (dr.clip(dr.dot(colour, mi.Color3f(*row)), 0, dr.max(colour)) for row in TO_BANDS)
    past_blue, past_green = (dr.clip((si.wavelengths - edge) / (2 * SOFTNESS) + 0.5, 0, 1) for edge in EDGES)
    return blue * (1 - past_blue) + green * (past_blue - past_green) + red * past_green
