"""Lobes whose direction and shape a head has learned, for a material that GGX lobes about the normal cannot follow.

Each is a cosine lobe under a linear map (Heitz et al. 2016), so its density and its samples have closed forms.

Five are fitted if the mixture has over 1.5 times the material's noise, and are used if they remove 30% of it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.model.features import Geometry, dot
from pipeline.model.latents import clamp
from pipeline.model.ops import Array, Vector
from pipeline.model.optics import normalized

INPUTS_OF_WI = 4  # of the head, before the latents
OUTPUTS = 9  # of the head, for each lobe: its weight, two widths, a shift of its axis, and a shift of its tangent
LOG_RANGE = 6.0  # of a weight, and of a factor on a width


# Before its head has learned anything, a lobe's axis is wi with these signs. Stored heads depend on them.
STARTS = (
    (-1.0, -1.0, 1.0),  # the mirror direction
    (-1.0, -1.0, -1.0),  # straight through
    (1.0, 1.0, 1.0),  # back towards wi
    (1.0, -1.0, 1.0),  # back from a fibre along y
    (-1.0, 1.0, 1.0),  # back from a fibre along x
)


class LearnedLobe(NamedTuple):
    """A lobe at one point and one wi. Its three vectors are orthonormal, and mirrored as `Geometry.wi` is."""

    tangent: Vector
    bitangent: Vector
    axis: Vector
    widths: Sequence[Array]  # along the tangent and the bitangent; a cosine lobe has 1 and 1

    @property
    def kind(self) -> str:
        return "learned"

    def density(self, g: Geometry, fresnel: Array = None) -> Array:
        """Return the density of wo: the cosine's at the direction that the map takes to wo, times the Jacobian."""
        x = dot(g.wo, self.tangent) / self.widths[0]
        y = dot(g.wo, self.bitangent) / self.widths[1]
        z = dot(g.wo, self.axis)
        length2 = x * x + y * y + z * z + 1e-12
        return g.ops.relu(z) / (math.pi * self.widths[0] * self.widths[1] * length2 * length2)

    def mapped(self, w: Vector) -> Vector:
        """Return where the map takes a sample of the cosine lobe. The result is not normalized."""
        x = w[0] * self.widths[0]
        y = w[1] * self.widths[1]
        return [x * s + y * t + w[2] * n for s, t, n in zip(self.tangent, self.bitangent, self.axis, strict=True)]


def head_inputs(g: Geometry) -> list[Array]:
    return [*g.wi, g.side, *g.latents]


def factor_of(g: Geometry, output: Array) -> Array:
    """Turn a head's output into a positive factor."""
    return g.ops.exp(clamp(g.ops, output, -LOG_RANGE, LOG_RANGE))


def lobe_from_head(g: Geometry, signs: Vector, widths: Sequence[float], outputs: Sequence[Array]) -> LearnedLobe:
    """Return the lobe that starts with these signs and widths, given its outputs but for the weight."""
    scaled_widths = [width * factor_of(g, output) for width, output in zip(widths, outputs[0:2], strict=True)]
    axis = normalized(g.ops, [sign * x + shift for sign, x, shift in zip(signs, g.wi, outputs[2:5], strict=True)])

    # The head turns the lobe about its axis by moving a guide, which starts on y. The tangent is square to both.
    guide = (outputs[5] + 1e-3, outputs[6] + 1, outputs[7])
    tangent = normalized(g.ops, _cross(guide, axis))
    return LearnedLobe(tangent, _cross(axis, tangent), axis, scaled_widths)


def _cross(a: Vector, b: Vector) -> Vector:
    return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
