"""The functions that an export offers, recorded from the very scatterer that Mitsuba runs."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from pipeline.backends import symbolic
from pipeline.backends.symbolic import SYMBOLIC, Term, lift
from pipeline.model.encoding import EXP_MAX, EXP_SHIFT
from pipeline.model.latent_texture import LatentTexture
from pipeline.model.latents import Codes, Family, clamp
from pipeline.model.model_file import Model
from pipeline.model.scatterer import Scatterer

SAMPLE = {"wo": 3, "weight": 3, "pdf": 1, "eta": 1, "is_delta": 1}  # the fields of a sample, and their lengths
INDEX = 0  # as an argument's length: it is a whole number


class Argument(NamedTuple):
    name: str
    length: int
    meaning: str = ""

    def terms(self) -> list[Any]:
        return [Term("argument", detail=(self.name, self.length, index)) for index in range(max(self.length, 1))]


class Function(NamedTuple):
    name: str
    arguments: tuple[Argument, ...]
    results: list[Term]  # one number, three, or SAMPLE's


WI, WO, CHOICE, SQUARE = Argument("wi", 3), Argument("wo", 3), Argument("choice", 1), Argument("square", 2)


def axes(model: Model) -> str:
    """Say where the shading frame's axes and v point. Every export starts with this."""
    latents = model.encoding.latents
    lines = [
        "Directions are unit vectors in the shading frame, whose z is the normal and whose x follows u.",
        "v points down: v = 0 is the top row of an image.",
    ]
    if isinstance(latents, LatentTexture) and latents.normal == "bump":
        lines += [
            "This bump map needs y to point along v, to the image's bottom. Where y = cross(z, x) points to its top,",
            "as on most meshes, negate the y of wi and wo.",
            f"Its slopes are those of a surface where one unit of uv is {latents.grid.uv_size:g} long.",
        ]
    else:
        lines.append("y = cross(z, x) points against v, to the image's top, as an OpenGL normal map's green does.")
    return "\n".join(lines)


class Recorder:
    def __init__(self, model: Model, has_samplers: bool) -> None:
        """Without samplers, a texture is filtered by the exported code itself."""
        self.model, latents = model, model.encoding.latents
        self.texture = latents if isinstance(latents, LatentTexture) else None
        self.point: tuple[Argument, ...] = ()
        self.latents: list[Any] = []
        if isinstance(latents, LatentTexture):
            self.point = (
                Argument("uv", 2, "as Mitsuba's and glTF's; pass 1 - v where v points up, as in three.js"),
                Argument("level", 1, "the MIP level, from 0; it may be fractional"),
            )

            def reading(op: str) -> Any:
                return lambda *where: Term(op, tuple(map(lift, where))).channels(len(latents.scale))

            self.latents = latents.at(
                SYMBOLIC, self._point(), reading("texel"), reading("filtered") if has_samplers else None
            )
        elif isinstance(latents, Family):
            self.point = tuple(
                Argument(
                    f"in_{re.sub(r'[^A-Za-z0-9]+', '_', x.key).strip('_')}",
                    len(x.low),
                    f"clamped to {min(x.low):g} .. {max(x.high):g}",
                )
                for x in latents.ranges
            )
            self.latents = latents.at(SYMBOLIC, self._point(), lambda *_: [])
        elif isinstance(latents, Codes):
            self.point = (Argument("member", INDEX, "its number in the list below"),)
            index = clamp(SYMBOLIC, self._point()[0], 0.0, len(latents.names) - 1.0)
            self.latents = Term("row", (index,), latents.codes).channels(latents.count)

    def _point(self) -> list[Any]:
        return [term for argument in self.point for term in argument.terms()]

    def _scatterer(self, wanted: Collection[str] | None = None) -> Scatterer:
        return Scatterer(self.model, SYMBOLIC, symbolic.run, WI.terms(), self.latents, wanted)

    def _function(self, name: str, arguments: Sequence[Argument], results: Sequence[Any]) -> Function:
        return Function(name, (*arguments, *self.point), list(map(lift, results)))

    def eval(self) -> Function:
        inputs, scale = self._scatterer().arguments(WO.terms())
        outputs: list[Any] = symbolic.run(self.model.graph, self.model.flat_weights(), inputs)
        values = (
            SYMBOLIC.exp(SYMBOLIC.select(y + EXP_SHIFT < EXP_MAX, y + EXP_SHIFT, EXP_MAX)) * scale for y in outputs
        )
        return self._function("eval", (WI, WO), [SYMBOLIC.select(scale > 0, value, 0.0) for value in values])

    def pdf(self) -> Function:
        return self._function("pdf", (WI, WO), [self._scatterer().pdf(WO.terms())])

    def sample(self, wanted: Collection[str] | None = None) -> Function:
        scatterer, select = self._scatterer(wanted), SYMBOLIC.select
        drawn = scatterer.sample(CHOICE.terms()[0], SQUARE.terms())
        value: list[Any] = Term("value", tuple(map(lift, drawn.wo))).channels(3) if scatterer.is_smooth else [0.0] * 3
        pdf: Any = lift(drawn.pdf)
        parts = zip(drawn.delta_weight, value, strict=True)
        weight = [
            select(pdf > 0, select(drawn.is_delta, delta, smooth / (pdf + 1e-30)), 0.0) for delta, smooth in parts
        ]
        results = [*drawn.wo, *weight, pdf, drawn.eta, select(drawn.is_delta, 1.0, 0.0)]
        return self._function("sample", (WI, CHOICE, SQUARE), results)

    def deltas(self) -> list[Function]:
        """Each delta lobe by itself, for a renderer that follows them all."""
        return [self._function(x.kind, (WI,), [*x.wo, *x.weight, 1.0, x.eta, 1.0]) for x in self._scatterer().deltas]

    def functions(self) -> list[Function]:
        return [self.eval(), self.pdf(), self.sample(), *self.deltas()]
