"""How a pair of directions becomes the network's inputs, and how its outputs become f·cos."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline.model.calibration import UNCALIBRATED, Calibration
from pipeline.model.features import Geometry, feature
from pipeline.model.gamut import SRGB, Gamut
from pipeline.model.latents import UNIFORM, Latents
from pipeline.model.ops import Array, Ops, Vector
from pipeline.model.output import activate


@dataclass(frozen=True)
class Support:
    """The pairs of directions where a material is not black. Front and back are wi's side."""

    reflects_front: bool = True
    reflects_back: bool = False
    transmits_front: bool = False
    transmits_back: bool = False
    eta: float = 1.0  # inside over outside; 1 for a thin sheet
    facets_only: bool = False  # light is transmitted only where a microfacet can refract it
    reversed_back: bool = False  # from behind, a sheet's shading normals are reversed, and not mirrored

    @property
    def front(self) -> bool:
        return self.reflects_front or self.transmits_front

    @property
    def back(self) -> bool:
        return self.reflects_back or self.transmits_back

    @property
    def reflects(self) -> bool:
        return self.reflects_front or self.reflects_back

    @property
    def transmits(self) -> bool:
        return self.transmits_front or self.transmits_back

    @property
    def sides(self) -> list[float]:
        """The signs of wi's z for which the material is not black."""
        return [1.0] * self.front + [-1.0] * self.back

    @property
    def crossings(self) -> list[bool]:
        """False if the material reflects, and then True if it transmits: the `transmits` that its lobes need."""
        return [False] * self.reflects + [True] * self.transmits

    def turned(self, ops: Ops, wi: Vector, w: Vector) -> Vector:
        """Return a direction w as the network sees it, whose back is the mirror image of its front. This undoes itself.

        Reversing a normal is mirroring it, and then turning it by half a circle about z.
        """
        if not self.reversed_back:
            return w
        side = ops.select(wi[2] >= 0, 1.0, -1.0)
        return [w[0] * side, w[1] * side, w[2]]

    def contains(self, g: Geometry) -> Array:
        """Tell whether the material may scatter light between this pair of directions."""
        reflected = g.wo[2] > 0
        transmitted = g.is_transmitted & ~g.has_no_facet if self.facets_only else g.is_transmitted
        inside = reflected & False
        for present, quadrant in (
            (self.reflects_front, reflected & g.is_front),
            (self.reflects_back, reflected & ~g.is_front),
            (self.transmits_front, transmitted & g.is_front),
            (self.transmits_back, transmitted & ~g.is_front),
        ):
            if present:
                inside = inside | quadrant
        return inside & (g.wi[2] > 0)


@dataclass(frozen=True)
class Encoding:
    """The names of the network's inputs, and all else that is needed to turn a query into them."""

    features: tuple[str, ...]
    output: str = "exp"  # or "linear", which only the slice uses
    support: Support = field(default_factory=Support)
    latents: Latents = UNIFORM
    horizon: float = 0.0  # the output's scale at a grazing wo, where a measured f·cos does not vanish
    y_against_v: bool = False  # it was fitted in the image frame of `axes.py`, which Mitsuba's plugins must follow
    gamut: Gamut = SRGB  # the colour space of the network's outputs
    calibration: Calibration = UNCALIBRATED  # It is added after training, so no engine knows of it.

    @property
    def is_isotropic(self) -> bool:
        """Whether no input is tied to the tangent axes."""
        return not any("_x" in name for name in self.features)

    @property
    def format_version(self) -> int:
        """The oldest version of the file formats, from 2 on, whose readers miss nothing of this encoding."""
        if self.y_against_v or self.support.reversed_back or self.gamut.is_wide or self.calibration:
            return 4
        if any(name.startswith("difference_") or name in ("mean_cos", "mean_log_cos") for name in self.features):
            return 4
        has_new_inputs = any(name.startswith("fibre_") or name == "facing" for name in self.features)
        return 3 if has_new_inputs else self.latents.format_version

    def encode(self, ops: Ops, wi: Vector, wo: Vector, latents: Sequence[Array] = ()) -> tuple[list[Array], Array]:
        """The MLP's inputs, and the scale of its output: from `horizon` to 1 with |cos θo|, and 0 off the support."""
        wi, wo = (self.support.turned(ops, wi, w) for w in (wi, wo))
        g = Geometry(ops, wi, wo, self.support.eta, latents)
        inputs = [feature(name)(g) for name in self.features]
        if self.output == "linear":
            return inputs, abs(g.side)
        scale = abs(g.wo[2])
        if self.horizon:
            scale = scale * (1 - self.horizon) + self.horizon
        return inputs, ops.select(self.support.contains(g), scale, 0.0)

    def gains(self, ops: Ops, wi: Vector) -> list[Array]:
        """Return the calibration's three gains at wi, or none."""
        return self.calibration.at(ops, wi[2])

    def to_srgb(self, channels: Vector, gains: Sequence[Array]) -> list[Array]:
        """Return the model's value, from that of its network and what `gains` gave."""
        if gains:
            channels = [channel * gain for channel, gain in zip(channels, gains, strict=True)]
        return self.gamut.to_srgb(channels)

    def decode(self, ops: Ops, outputs: Sequence[Array], scale: Array, gains: Sequence[Array]) -> list[Array]:
        """Return f·cos in sRGB, from the MLP's outputs and what `encode` and `gains` gave."""
        return self.to_srgb([activate(ops, y, scale, self.output) for y in outputs], gains)


DIRECTIONS = ("wi_x", "wi_y", "wi_z", "wo_x", "wo_y", "wo_z")
# The half vector, turned into the xz plane, and the difference vector (Rusinkiewicz 1998).
RUSINKIEWICZ = ("sin_h", "cos_h", "difference_along", "difference_across", "cos_d")
SLICE = Encoding(("wo_x", "wo_y", "wo_z"), output="linear")
