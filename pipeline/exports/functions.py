"""The functions that an export offers, recorded from the very scatterer that Mitsuba runs."""

import itertools
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.exports.environment_fit import fit_environment_lobes
from pipeline.frameworks import symbolic
from pipeline.frameworks.symbolic import SYMBOLIC, ArgumentDetail, Term, lift
from pipeline.model.environment import EnvironmentLobe, EnvironmentLobes
from pipeline.model.latent_texture import LatentTexture
from pipeline.model.latents import Fetch, clamp
from pipeline.model.model_file import Model
from pipeline.model.ops import Array, Vector
from pipeline.model.parameters import Parameter, Role
from pipeline.model.scatterer import Scatterer

SAMPLE = {"wo": 3, "weight": 3, "pdf": 1, "eta": 1, "is_delta": 1}  # the fields of a sample, and their lengths
LOBE = {"wo": 3, "weight": 3, "roughness": 1}  # the same, of an environment lobe
INDEX = 0  # as an argument's length: it is a whole number


class Argument(NamedTuple):
    name: str
    length: int
    meaning: str = ""

    def terms(self) -> list[Array]:
        details = (ArgumentDetail(self.name, self.length, index) for index in range(max(self.length, 1)))
        return [Term("argument", detail=detail) for detail in details]


class Function(NamedTuple):
    name: str
    arguments: tuple[Argument, ...]
    results: list[Term]  # one number, three, or SAMPLE's; `prepare` has any number, and `environment` has LOBEs


WI = Argument("wi", 3)
WO = Argument("wo", 3)
CHOICE = Argument("choice", 1)
SQUARE = Argument("square", 2)
ENVIRONMENT = "environment"  # the function that gives the lobes for a prefiltered environment
PREPARE = "prepare"  # the function that does the work of a hit
PREPARED = "prepared"  # the argument by which other functions take its results


def axes(model: Model) -> str:
    """Say where the shading frame's axes and v point. Every export starts with this."""
    lines = [
        "Directions are unit vectors in the shading frame, whose z is the normal and whose x follows u.",
        "v points down: v = 0 is the top row of an image.",
    ]
    latents = model.encoding.latents
    if latents.y_follows_v:
        lines.append("y points along v, to the image's bottom: y = cross(z, x), negated where dot(y, dp/dv) < 0.")
        if latents.bump_uv_size:
            size = f"{latents.bump_uv_size:g}"
            lines.append(f"Its bumps' slopes are those of a surface where one unit of uv is {size} long.")
        elif latents.has_parallax:
            lines.append("Its depth is in proportion to its tile, which is taken to be square on the surface.")
    else:
        lines.append("y points against v, to the image's top: y = cross(z, x), negated where dot(y, dp/dv) > 0.")
    lines.append("That sign changes on mirrored uv, and under a negative scale.")
    if has_back(model):
        lines.append("From behind, keep the front's frame, so that wi.z < 0.")
    else:
        negated = "z" if latents.is_tile else "all three axes"
        lines.append(f"It has no back. To show its front from behind, negate {negated} of the frame.")
    return "\n".join(lines)


def has_back(model: Model) -> bool:
    """Tell whether the material scatters light when it is seen from behind. Passing straight through does not count."""
    delta = model.delta
    return model.encoding.support.back or bool(delta and delta.faces[1] and delta.kinds != ("null",))


def refracts(model: Model) -> bool:
    """Tell whether the material is the boundary of a solid, and bends the light that it lets through."""
    support = model.encoding.support
    return (support.transmits and support.eta != 1) or bool(model.delta and "refraction" in model.delta.kinds)


def _argument_for(parameter: Parameter) -> Argument:
    match parameter.role:
        case Role.UV:
            return Argument("uv", parameter.length, parameter.meaning)
        case Role.FOOTPRINT:
            return Argument("level", parameter.length, parameter.meaning)
        case Role.VALUE:  # the prefix keeps the name clear of the language's own words
            name = re.sub(r"[^A-Za-z0-9]+", "_", parameter.name).strip("_")
            return Argument(f"in_{name or 'value'}", parameter.length, parameter.meaning)
        case Role.CODE:
            return Argument("member", INDEX, "its number in the list below")


def arguments_for(parameters: Sequence[Parameter]) -> tuple[Argument, ...]:
    """Return the arguments by which each exported function takes a model's parameters.

    A name keeps only its ASCII letters and digits. Where two are then alike, the later one gets a number.
    """
    arguments = list(map(_argument_for, parameters))
    for index, argument in enumerate(arguments):
        names = [x.name for x in arguments]
        if argument.name in names[:index]:
            numbered = (f"{argument.name}_{number}" for number in itertools.count(2))
            arguments[index] = argument._replace(name=next(name for name in numbered if name not in names))
    return tuple(arguments)


def _terms_of(parameter: Parameter, argument: Argument) -> list[Array]:
    """Return a parameter's numbers. Those of a code are looked up in a table, by the member's number."""
    terms = argument.terms()
    if parameter.role is not Role.CODE:
        return terms
    table = np.array(list(parameter.named_values.values()))
    index = clamp(SYMBOLIC, terms[0], 0.0, len(table) - 1.0)
    return Term("row", (index,), table).channels(parameter.length)


def _sample_results(wo: Vector, weight: Vector, pdf: Array, eta: Array, is_delta: Array) -> list[Array]:
    """Lay a sample's fields out in the order of SAMPLE."""
    return [*wo, *weight, pdf, eta, is_delta]


def texture_reading(op: str, texture: LatentTexture | None) -> Fetch:
    """Return a function that records a look-up in a texture, as a term of this op."""

    def read(*where: Array) -> list[Array]:
        assert texture
        return Term(op, tuple(map(lift, where))).channels(len(texture.scale))

    return read


class Recorder:
    """Records a model's functions. Without samplers, a texture is filtered by the exported code itself."""

    def __init__(self, model: Model, has_samplers: bool) -> None:
        latents = model.encoding.latents
        self.model = model
        self.texture = latents.texture
        self.parameters = latents.parameters()
        self.point = arguments_for(self.parameters)  # the arguments that follow the directions

        point = [term for terms in map(_terms_of, self.parameters, self.point) for term in terms]
        fetch = texture_reading("texel", self.texture)
        sampler = texture_reading("filtered", self.texture) if has_samplers else None
        self.latents = latents.seen(SYMBOLIC, point, WI.terms(), fetch, sampler)

    def _scatterer(self, is_radiance: bool = True) -> Scatterer:
        return Scatterer(self.model, SYMBOLIC, symbolic.run, WI.terms(), self.latents, is_radiance=is_radiance)

    def _function(self, name: str, arguments: Sequence[Argument], results: Sequence[Array]) -> Function:
        return Function(name, (*arguments, *self.point), list(map(lift, results)))

    def _value(self, wo: Vector, is_radiance: bool = True) -> list[Array]:
        scatterer = self._scatterer(is_radiance)
        inputs, scale = scatterer.arguments(wo)
        outputs = symbolic.run(self.model.graph, self.model.fixed_weights, inputs)
        value = self.model.encoding.decode(SYMBOLIC, outputs, scale, scatterer.gains)
        return [SYMBOLIC.select(scale > 0, channel, 0.0) for channel in value]

    def eval(self, is_radiance: bool = True) -> Function:
        """Without `is_radiance`, refraction keeps its energy, and does not scale radiance by the square of eta."""
        return self._function("eval", (WI, WO), self._value(WO.terms(), is_radiance))

    def pdf(self) -> Function:
        return self._function("pdf", (WI, WO), [self._scatterer().pdf(WO.terms())])

    def sample(self, calls_eval: bool = True) -> Function:
        """With `calls_eval`, the value at wo is a call of `eval_prepared`, so the network is printed only once."""

        def called(wo: Vector) -> list[Array]:
            return Term("value", tuple(map(lift, wo))).channels(3)

        return self._sample("sample", self._scatterer(), called if calls_eval else self._value)

    def _sample(self, name: str, scatterer: Scatterer, value_at: Callable[[Vector], list[Array]]) -> Function:
        select = SYMBOLIC.select
        (choice,) = CHOICE.terms()
        drawn = scatterer.sample(choice, SQUARE.terms())
        pdf: Array = lift(drawn.pdf)
        value = value_at(drawn.wo) if scatterer.is_smooth else [0.0] * 3
        weight = [
            select(pdf > 0, select(drawn.is_delta, delta, smooth / (pdf + 1e-30)), 0.0)
            for delta, smooth in zip(drawn.delta_weight, value, strict=True)
        ]
        results = _sample_results(drawn.wo, weight, pdf, drawn.eta, is_delta=select(drawn.is_delta, 1.0, 0.0))
        return self._function(name, (WI, CHOICE, SQUARE), results)

    def deltas(self) -> list[Function]:
        """Return a function for each delta lobe by itself, for a renderer that follows them all."""
        return [
            self._function(lobe.kind, (WI,), _sample_results(lobe.wo, lobe.weight, 1.0, lobe.eta, is_delta=1.0))
            for lobe in self._scatterer().deltas
        ]

    def draw(self) -> Function:
        """Return `sample` without the network: a smooth sample's weight is 1 / pdf, and still lacks the value at wo."""
        return self._sample("draw", self._scatterer(), lambda wo: [1.0] * 3)

    @cached_property
    def _environment_lobes(self) -> EnvironmentLobes:
        return fit_environment_lobes(self.model)

    @property
    def lobe_count(self) -> int:
        """How many lobes `environment` gives."""
        return len(self.environment().results) // sum(LOBE.values())

    def environment(self, is_radiance: bool = True) -> Function:
        """No language has an empty array, so a black material gets one lobe with no weight."""
        scatterer = self._scatterer(is_radiance)
        lobes = self._environment_lobes.at(scatterer) or [EnvironmentLobe((0.0, 0.0, 1.0), [0.0] * 3, 1.0)]
        return self._function(
            ENVIRONMENT, (WI,), [x for lobe in lobes for x in (*lobe.wo, *lobe.weight, lobe.roughness)]
        )

    def functions(self, calls_eval: bool = True) -> list[Function]:
        return [self.eval(), self.pdf(), self.sample(calls_eval=calls_eval), *self.deltas()]
