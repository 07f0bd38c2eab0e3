"""The mixture of analytic lobes that a fitted material is sampled with. Its density runs on Dr.Jit and NumPy alike."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.model import fields
from pipeline.model.features import Geometry, dot
from pipeline.model.head import Head, parse_head
from pipeline.model.latents import clamp
from pipeline.model.ops import Array, Ops

KINDS = ("cosine", "ggx")
KNOTS = 10  # of each lobe's weight, evenly spaced in √cos θi
MIN_ALPHA, COSINE_FLOOR = 2e-4, 0.01  # under a head, which may be wrong at a point that it has not seen


@dataclass(frozen=True)
class Lobe:
    """A transmitting `ggx` lobe is a rough dielectric, which reflects too, or at η = 1 a mirrored reflection."""

    kind: str
    transmits: bool
    alpha: tuple[float, float] = (1.0, 1.0)
    weights: tuple[float, ...] = ()  # KNOTS for the front side, then KNOTS for the back

    def slopes(self, g: Geometry) -> tuple[Array, Array]:
        return g.h[0] * (1 / self.alpha[0]), g.h[1] * (1 / self.alpha[1])

    def stretched_wi(self, g: Geometry) -> tuple[Array, Array, Array]:
        """The squares of wi's x and y, scaled by the roughness, and the length of the scaled vector."""
        x, y = g.wi[0] * self.alpha[0], g.wi[1] * self.alpha[1]
        return x * x, y * y, g.ops.sqrt(x * x + y * y + g.wi[2] * g.wi[2])

    def density(self, g: Geometry, fresnel: Array = None) -> Array:
        """Of wo. `fresnel` replaces the chance that a dielectric goes wo's way."""
        select = g.ops.select
        on_its_side = g.is_transmitted if self.transmits else ~g.is_transmitted
        if self.kind == "cosine":
            return select(on_its_side, abs(g.wo[2]) * (1 / math.pi), 0.0)

        # GGX's visible normals, but for the factor wi·h.
        x, y = self.slopes(g)
        spread = x * x + y * y + g.h[2] * g.h[2]
        normals = (2 / (math.pi * self.alpha[0] * self.alpha[1])) / (
            spread * spread * (g.wi[2] + self.stretched_wi(g)[2])
        )
        if not (self.transmits and g.refracts):
            return select(on_its_side, normals / 4, 0.0)

        cos_o = dot(g.wo, g.h)
        reach = g.cos_d + g.eta * cos_o
        refraction = select(g.has_no_facet, 0.0, g.cos_d * g.eta * g.eta * abs(cos_o) / (reach * reach + 1e-20))
        return normals * select(g.is_transmitted, refraction, 0.25) * (g.fresnel if fresnel is None else fresnel)


@dataclass(frozen=True)
class Mixture:
    lobes: tuple[Lobe, ...]
    albedo: tuple[float, float, float]  # reflected, under uniform light
    head: Head | None = None  # of a varying material: three numbers for each lobe, then the albedo


def head_inputs(g: Geometry) -> list[Array]:
    return [2 * g.ops.sqrt(g.wi[2]) - 1, g.side, *g.latents]


def lobes_from_head(
    ops: Ops, lobes: Sequence[Lobe], outputs: Sequence[Array], is_isotropic: bool
) -> list[tuple[Lobe, Array]]:
    """Each with its weight. The head gives that weight's logarithm, and those of factors on the roughness."""
    factors = [ops.exp(clamp(ops, y, -8.0, 8.0)) for y in outputs[: 3 * len(lobes)]]
    total = sum(factors[::3])
    return [
        (
            dataclasses.replace(lobe, alpha=(lobe.alpha[0] * x + MIN_ALPHA, lobe.alpha[1] * y + MIN_ALPHA)),
            weight / total + (COSINE_FLOOR if lobe.kind == "cosine" else 0.0),
        )
        for lobe, weight, x, y in zip(lobes, factors[::3], factors[1::3], factors[2 - is_isotropic :: 3], strict=True)
    ]


def knot_shares(g: Geometry) -> list[Array]:
    """How much each of a lobe's weights counts at wi: linear interpolation, as a sum that needs no look-up."""
    position = g.ops.sqrt(g.wi[2]) * (KNOTS - 1) + g.ops.select(g.is_front, 0.0, float(KNOTS))
    nearness = (1 - abs(position - knot) for knot in range(2 * KNOTS))
    return [g.ops.select(share > 0, share, 0.0) for share in nearness]


def parse_mixture(entry: dict[str, Any], latents: int = 0) -> Mixture:
    red, green, blue = fields.numbers("albedo", entry["albedo"])
    lobes = []
    for stored in fields.sequence("lobes", entry["lobes"]):
        alpha_x, alpha_y = fields.numbers("lobe's alpha", stored["alpha"])
        transmits = fields.flag("lobe's transmits", stored["transmits"])
        lobe = Lobe(stored["kind"], transmits, (alpha_x, alpha_y), fields.numbers("lobe's weights", stored["weights"]))
        in_range = all(1e-12 < alpha < 100 for alpha in lobe.alpha) and all(0 < weight <= 1 for weight in lobe.weights)
        if lobe.kind not in KINDS or len(lobe.weights) != (0 if latents else 2 * KNOTS) or not in_range:
            raise ValueError("one of its sampling lobes is not valid")
        lobes.append(lobe)
    head = parse_head(entry["head"], 2 + latents, 3 * len(lobes) + 3) if latents and lobes else None
    if latents and lobes and head is None:
        raise ValueError("its lobes do not fit its latents")
    return Mixture(tuple(lobes), (red, green, blue), head)
