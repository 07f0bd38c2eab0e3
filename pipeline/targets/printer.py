"""From recorded functions to source text. A language says only how it spells things."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from typing import ClassVar

from pipeline.backends import symbolic
from pipeline.backends.symbolic import MASKS, Term
from pipeline.model.latents import Codes
from pipeline.model.model_file import Model
from pipeline.targets.functions import SAMPLE, Function, Recorder, axes

SPELLING = {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "truediv": "{} / {}", "neg": "-{}"}
SPELLING |= {"lt": "{} < {}", "le": "{} <= {}", "gt": "{} > {}", "ge": "{} >= {}"}
SPELLING |= {"and_": "{} && {}", "or_": "{} || {}", "not_": "!{}", "select": "{} ? {} : {}", "relu": "max({}, 0.0)"}
SPELLING |= {name: name + "({})" for name in ("abs", "sqrt", "log", "exp", "sin", "cos", "tanh", "floor")}
CONVENTIONS = """\
Both point away from the surface: wi to the viewer, and wo to the light. Colours are linear RGB.

  {name}_eval    the BSDF times |cos| of wo, without delta lobes
  {name}_pdf     the density, over solid angle, with which {name}_sample draws that wo
  {name}_sample  draws wo from three numbers in [0, 1). Its weight is eval / pdf, and its pdf is 0 if it failed. eta is
      the relative index of refraction along wo. is_delta is 1 for a delta lobe, whose pdf is its chance"""


def quoted(text: str) -> str:
    """ASCII on one line, that can neither end a comment nor continue it."""
    return json.dumps(text).replace("/", "\\u002f").replace("?", "\\u003f")


class Printer(ABC):
    suffix: ClassVar[str]
    has_samplers: ClassVar[bool] = True
    spelling: ClassVar[dict[str, str]] = SPELLING

    def __init__(self, model: Model, name: str) -> None:
        self.model, self.name, self.recorder = model, name, Recorder(model, self.has_samplers)
        self.sample_type, self.texture = f"{name}_Sample", self.recorder.texture

    def number(self, value: float) -> str:
        return symbolic.literal(value)

    @abstractmethod
    def define(self, name: str, text: str, is_mask: bool) -> str: ...

    @abstractmethod
    def argument(self, name: str, length: int, index: int) -> str: ...

    @abstractmethod
    def several(self, name: str, term: Term, operands: list[str]) -> tuple[list[str], list[str]]:
        """The lines that work out a term of several numbers, and the text of each of those."""

    @abstractmethod
    def wrap(self, function: Function, lines: list[str], results: list[str]) -> list[str]:
        """A function's head, these lines, and its return."""

    @abstractmethod
    def preamble(self) -> list[str]: ...

    @abstractmethod
    def usage(self) -> list[str]: ...

    def epilogue(self) -> list[str]:
        return []

    def leaf(self, term: Term) -> str:
        if term.op == "argument":
            return self.argument(*term.detail)
        text = str(term.detail).lower() if isinstance(term.detail, bool) else self.number(term.detail)
        return f"({text})" if text.startswith("-") else text

    def activated(self, activation: str, y: str, spelling: dict[str, str]) -> str:
        """As one expression of `y`, which may be wide."""

        def text(term: Term) -> str:
            if not term.operands:
                return y if term.op == "argument" else self.leaf(term)
            inner = spelling[term.op].format(*map(text, term.operands))
            return inner if spelling[term.op][0].isalpha() else f"({inner})"

        return text(symbolic.activation(activation, Term("argument")))

    def function(self, function: Function) -> str:
        (steps, places), lines, count = symbolic.schedule(function.results), [], 0
        texts: list[list[str]] = []
        for term in steps:
            operands, name = [texts[places[x]][0] for x in term.operands], f"t{count}"
            if not term.operands:
                texts.append([self.leaf(term)])
            elif term.op == "channel":
                texts.append([texts[places[term.operands[0]]][term.detail]])
            elif term.op in self.spelling:
                lines.append(self.define(name, self.spelling[term.op].format(*operands), term.op in MASKS))
                texts.append([name])
            else:
                more, channels = self.several(name, term, operands)
                lines += more
                texts.append(channels)
            count += bool(term.operands) and term.op != "channel"
        head, *body = self.wrap(function, lines, [texts[places[x]][0] for x in function.results])
        return "\n".join([f"{head} {{", *(f"    {line}" for line in body), "}"])

    @staticmethod
    def fields(results: list[str]) -> dict[str, list[str]]:
        starts = accumulate(SAMPLE.values(), initial=0)
        return {
            name: results[first : first + length] for (name, length), first in zip(SAMPLE.items(), starts, strict=False)
        }

    def header(self) -> str:
        model, name, latents = self.model, self.name, self.model.encoding.latents
        lines = [
            f"The material {quoted(str(model.material.get('name')))}, as a network of {model.graph.size:,} weights."
        ]
        lines += [
            "Written by python -m pipeline.export.",
            "",
            *axes(model).splitlines(),
            *CONVENTIONS.format(name=name).splitlines(),
        ]
        lines += [
            f"  {name}_{kind}  that delta lobe alone: its wo and its weight"
            for kind in (model.delta.kinds if model.delta else ())
        ]
        if self.recorder.point:
            lines += ["", "Each also takes:", *(f"  {x.name}: {x.meaning}" for x in self.recorder.point)]
        if isinstance(latents, Codes):
            lines += [f"    {index} {quoted(member)}" for index, member in enumerate(latents.names)]
        if self.texture and self.has_samplers:
            lines += [
                f"  latentsK: RGBA8, linear, not premultiplied; its MIP level L is {name}_latentsK_levelL.png.",
                f"      Do not flip or regenerate them. Filter trilinearly, and wrap by `{self.texture.grid.wrap}`",
            ]
        elif self.texture:
            lines += [f"  texels: the bytes of {name}_latents.bin"]
        return "\n".join(f"// {line}".rstrip() for line in [*lines, "", *(f"  {line}" for line in self.usage())])

    def source(self, functions: Sequence[Function] = ()) -> str:
        parts = [self.header(), "\n".join(self.preamble()), *map(self.function, functions or self.recorder.functions())]
        return "\n\n".join([*parts, *self.epilogue()]) + "\n"
