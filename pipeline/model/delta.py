"""Delta lobes: light that leaves in one direction only, which no network can stand in for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.model import fields
from pipeline.model.features import Geometry
from pipeline.model.head import Head, Run, parse_head
from pipeline.model.latents import clamp
from pipeline.model.ops import Array

KINDS = ("mirror", "refraction", "null")
PIECES = FRONT, BACK, TOTAL_REFLECTION = range(3)

Polynomial = tuple[float, ...]  # highest power first


def position(g: Geometry) -> tuple[Array, Array]:
    """Whether wi is totally reflected, and a coordinate from -1 to 1 in which Fresnel's terms are smooth.

    That is the root of the cosine on the thinner side; or, under total reflection, of wi's over the critical one.
    """
    ops, cos_i = g.ops, g.wi[2]
    cos2_t = 1 - (1 - cos_i * cos_i) / (g.eta * g.eta)
    is_total = (g.eta < 1) & (cos2_t < 0)
    beyond = cos_i / ops.sqrt(abs(1 - g.eta * g.eta) + 1e-12)
    cosine = ops.select(is_total, beyond, ops.select(g.eta < 1, ops.sqrt(abs(cos2_t)), cos_i))
    return is_total, 2 * ops.sqrt(clamp(ops, cosine, 1e-12, 1.0)) - 1


def head_inputs(g: Geometry, latents: Sequence[Array]) -> list[Array]:
    is_total, t = position(g)
    grazing = (1 - t) * (1 - t) * 0.25
    return [t, grazing * grazing, g.side, g.ops.select(is_total, 1.0, 0.0), *latents]


def _horner(polynomial: Polynomial, t: Array) -> Array:
    value = polynomial[0]
    for coefficient in polynomial[1:]:
        value = value * t + coefficient
    return value


@dataclass(frozen=True)
class Delta:
    """The share of the energy that each kind carries, in RGB; then the smooth part's, which decides how to sample."""

    kinds: tuple[str, ...]
    eta: float = 1.0
    faces: tuple[bool, bool] = (True, True)  # whether the front has any, and the back
    curves: tuple[tuple[Polynomial, ...], ...] = ()  # for each of those numbers, one for each of PIECES
    head: Head | None = None  # in their place, where the material varies
    # Whether a ray passes through as often as the null lobe's weight says, which a film's alpha counts on. Older
    # files choose that lobe by its energy, as any other.
    passes_by_opacity: bool = False

    def shares(self, g: Geometry, latents: Sequence[Array], run: Run) -> list[Array]:
        """`g` has this index of refraction."""
        select = g.ops.select
        if self.head:
            values = [clamp(g.ops, y, 0.0, 1.0) for y in self.head(run, head_inputs(g, latents))]
        else:
            (is_total, t), values = position(g), []
            for front, back, total in self.curves:
                value = _horner(front, t) + 0 * t
                value = value if front == back else select(g.is_front, value, _horner(back, t))
                values.append(select(is_total, _horner(total, t), value) if g.refracts else value)
        is_there = select(g.is_front, float(self.faces[0]), float(self.faces[1]))
        return [*(g.ops.relu(value) * is_there for value in values[:-1]), g.ops.relu(values[-1])]


def parse_delta(entry: Mapping[str, Any], latents: int) -> Delta:
    kinds = fields.texts("delta lobes", entry["kinds"])
    front, back = (fields.flag("delta lobes' face", face) for face in entry["faces"])
    curves = tuple(tuple(fields.numbers("delta lobes' curve", piece) for piece in curve) for curve in entry["curves"])
    count, head = 3 * len(kinds) + 1, parse_head(entry["head"], 4 + latents, 3 * len(kinds) + 1)
    is_whole = head or (len(curves) == count and all(len(curve) == len(PIECES) and all(curve) for curve in curves))
    if not (kinds and set(kinds) <= set(KINDS) and len(set(kinds)) == len(kinds) and is_whole):
        raise ValueError("its delta lobes are not valid")
    passes_by_opacity = fields.flag("passes_by_opacity", entry.get("passes_by_opacity", False))
    return Delta(kinds, fields.eta(entry["eta"]), (front, back), curves, head, passes_by_opacity)
