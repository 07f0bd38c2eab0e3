"""The few lobes by which a real-time engine lights a model with its *prefiltered* environment.

An engine blurs its environment map once for each roughness. One look-up then gives the mean light within a round lobe
about any direction. So if a weighted sum of such lobes resembles the BSDF, the same sum of look-ups is its lit colour.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.model.encoding import Encoding
from pipeline.model.features import Geometry, feature
from pipeline.model.head import Head
from pipeline.model.latents import clamp
from pipeline.model.ops import Array, Ops, Vector
from pipeline.model.optics import ShadingFrame, normalized, refract
from pipeline.model.scatterer import Scatterer

# A lobe's outputs of the head: the roots of its weight in the model's gamut, the logit of its GGX alpha, and how its
# axis is shifted.
WEIGHT_ROOTS = slice(0, 3)
ALPHA_LOGIT = 3
SHIFTS = slice(4, None)
LOGIT_RANGE = 6.0


class EnvironmentLobe(NamedTuple):
    wo: Vector  # its axis
    weight: Vector  # RGB
    roughness: Array  # the root of GGX's alpha, as engines have it; 0 for a delta lobe


class Anchor(NamedTuple):
    """Where a lobe's axis lies before the head shifts it."""

    is_glossy: bool  # then it is the mirrored or the refracted direction, and otherwise the normal
    transmits: bool

    def direction(self, view: Geometry, frame: ShadingFrame) -> Vector:
        """Return it, mirrored as `view.wi` is."""
        g = frame.enter(view)
        side = -1.0 if self.transmits else 1.0
        if not self.is_glossy:
            return frame.leave(view, (0.0, 0.0, side))
        if self.transmits and g.refracts:
            return frame.leave(view, refract(g.ops, g.wi, (0.0, 0.0, 1.0), g.eta).wo)
        return frame.leave(view, (-g.wi[0], -g.wi[1], g.wi[2] * side))


def is_anisotropic(encoding: Encoding) -> bool:
    """Under a normal map, every network has inputs along the tangents, but only an anisotropic one has their peaks."""
    if encoding.latents.tilts:
        return any("h_x2" in name for name in encoding.features)
    return not encoding.is_isotropic


def head_inputs(view: Geometry, encoding: Encoding) -> list[Array]:
    support = encoding.support
    shading = ShadingFrame(encoding.latents.tilts).enter(view)
    inputs = [2 * view.ops.sqrt(shading.wi[2]) - 1, 2 * view.wi[2] - 1, *view.latents]
    if support.front and support.back:
        inputs.append(view.side)
    if is_anisotropic(encoding):
        inputs += view.wi[:2]
    if "facing" in encoding.features:
        inputs.append(feature("facing")(view))
    return inputs


def shift_directions(view: Geometry, encoding: Encoding) -> list[Vector]:
    """Return the vectors along which the head may shift an axis. They keep an isotropic material's symmetry."""
    if is_anisotropic(encoding):
        return [(0.0, 0.0, 1.0), (1.0, 0.0, 0.0), (0.0, 1.0, 0.0)]
    directions: list[Vector] = [(0.0, 0.0, 1.0), (view.wi[0], view.wi[1], 0.0)]
    if encoding.latents.tilts:
        _, _, normal = view.frame
        directions.append((normal[0], normal[1], 0.0))
    return directions


def alpha_and_axis(
    ops: Ops, anchor: Vector, directions: Sequence[Vector], outputs: Sequence[Array]
) -> tuple[Array, Vector]:
    """Return the shape of a lobe, given its anchor's direction, the `shift_directions` and its outputs of the head."""
    alpha = 1 / (1 + ops.exp(-clamp(ops, outputs[ALPHA_LOGIT], -LOGIT_RANGE, LOGIT_RANGE)))

    # A shift counts in widths of the lobe, so that a sharp reflection stays where it belongs.
    axis = anchor
    for shift, along in zip(outputs[SHIFTS], directions, strict=True):
        distance = alpha * shift
        axis = [x + distance * step for x, step in zip(axis, along, strict=True)]
    return alpha, normalized(ops, axis)


def _lobe_from_head(scatterer: Scatterer, anchor: Anchor, outputs: Sequence[Array]) -> EnvironmentLobe:
    ops = scatterer.ops
    view = scatterer.view
    support = scatterer.support
    directions = shift_directions(view, scatterer.model.encoding)
    alpha, (x, y, z) = alpha_and_axis(ops, anchor.direction(view, scatterer.frame), directions, outputs)

    if anchor.transmits:
        is_present = ops.select(view.is_front, float(support.transmits_front), float(support.transmits_back))
    else:
        is_present = ops.select(view.is_front, float(support.reflects_front), float(support.reflects_back))
    scale = is_present
    if anchor.transmits and not scatterer.is_radiance:  # the fit includes the compression of refracted radiance
        scale = scale * view.eta * view.eta
    weight = scatterer.model.encoding.gamut.to_srgb([root * root * scale for root in outputs[WEIGHT_ROOTS]])
    return EnvironmentLobe(scatterer.carried((x, y, z * view.side)), weight, ops.sqrt(alpha))


@dataclass(frozen=True)
class EnvironmentLobes:
    """A head that gives a lobe for each anchor. A model with only delta lobes has neither."""

    anchors: tuple[Anchor, ...] = ()
    head: Head | None = None

    def at(self, scatterer: Scatterer) -> list[EnvironmentLobe]:
        """Return the lobes at a scatterer's point and wi. The delta lobes come last."""
        lobes = []
        if self.head:
            outputs = self.head(scatterer.run, head_inputs(scatterer.view, scatterer.model.encoding))
            length = len(outputs) // len(self.anchors)
            for index, anchor in enumerate(self.anchors):
                lobes.append(_lobe_from_head(scatterer, anchor, outputs[index * length : (index + 1) * length]))
        return lobes + [EnvironmentLobe(delta.wo, delta.weight, roughness=0.0) for delta in scatterer.deltas]
