"""From recorded functions to source text. A language says only how it spells things."""

import io
import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from PIL import Image

from pipeline.exports.functions import SAMPLE, WI, Function, Recorder, axes
from pipeline.exports.ktx2 import ktx2_bytes
from pipeline.exports.ownership import WRITER
from pipeline.exports.preparing import Split, split
from pipeline.frameworks import symbolic
from pipeline.frameworks.symbolic import MASKS, Term
from pipeline.model.model_file import Model
from pipeline.model.parameters import Role

SPELLING = {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "truediv": "{} / {}", "neg": "-{}"}
SPELLING |= {"lt": "{} < {}", "le": "{} <= {}", "gt": "{} > {}", "ge": "{} >= {}"}
SPELLING |= {"and_": "{} && {}", "or_": "{} || {}", "not_": "!{}", "select": "{} ? {} : {}", "relu": "max({}, 0.0)"}
SPELLING |= {name: name + "({})" for name in ("abs", "sqrt", "log", "exp", "sin", "cos", "tanh", "floor")}
CONVENTIONS = """\
Both point away from the surface: wi to the viewer, and wo to the light. Colours are linear RGB.

  {name}_eval    the BSDF times |cos| of wo, without delta lobes
  {name}_pdf     the density, over solid angle, with which {name}_sample draws that wo
  {name}_sample  draws wo from three numbers in [0, 1). Its weight is eval / pdf, and its pdf is 0 if it failed. eta is
      the relative index of refraction along wo. is_delta is 1 for a delta lobe, whose pdf is its probability"""
PREPARING = """\
To ask several things of one hit, call {name}_prepare once. It does all that depends only on wi and on the point. Each
function above has a form that ends in _prepared, and takes that result in place of those arguments."""


def quoted(text: str) -> str:
    """ASCII on one line, that can neither end a comment nor continue it."""
    return json.dumps(text).replace("/", "\\u002f").replace("?", "\\u003f")


def title(model: Model) -> list[str]:
    """Return the first two lines of a source file, by which ownership.py knows an export."""
    return [
        f"The material {quoted(str(model.material.get('name')))}, as a network of {model.graph.size:,} weights.",
        WRITER,
    ]


class Printer(ABC):
    suffix: ClassVar[str]
    has_samplers: ClassVar[bool] = True
    spelling: Mapping[str, str] = SPELLING

    def __init__(self, model: Model, name: str) -> None:
        self.model = model
        self.name = name
        self.recorder = Recorder(model, has_samplers=True)  # a language that has none brings its own filter
        self.sample_type = f"{name}_Sample"
        self.prepared_type = f"{name}_Prepared"
        self.texture = self.recorder.texture

    def number(self, value: float) -> str:
        return symbolic.literal(value)

    @abstractmethod
    def define(self, name: str, text: str, is_mask: bool) -> str:
        """Return the line that gives a name to one number, or to one truth."""

    @abstractmethod
    def argument(self, name: str, length: int, index: int) -> str:
        """Return the text of one component of an argument, as a float."""

    @abstractmethod
    def several(self, name: str, term: Term, operands: list[str]) -> tuple[list[str], list[str]]:
        """Return the lines that work out a term of several numbers, and the text of each of those."""

    @abstractmethod
    def wrap(self, function: Function, lines: list[str], results: list[str]) -> list[str]:
        """Return a function's head, these lines, and its return."""

    @property
    def queries_read_texture(self) -> bool:
        """Whether the prepared functions need the texture too. A relief's do, to look for shadows."""
        return self.model.encoding.latents.has_parallax or bool(self.model.graph.tables)

    @property
    def reads_texels(self) -> bool:
        """Whether there is any data beside the source: a texture, or the network's tables."""
        return bool(self.texture or self.model.graph.tables)

    def texels(self) -> bytes:
        """Return that data for a language without samplers: the texture's bytes, and then each table's floats."""
        tables = (table.of(self.model.fixed_weights)[:-1].astype("<f4") for table in self.model.graph.tables)
        return b"".join(array.tobytes() for array in (*([self.texture.texels] if self.texture else []), *tables))

    @abstractmethod
    def prepared_struct(self, length: int) -> str:
        """Return the declaration of the type that `prepare` returns, which holds this many numbers."""

    @abstractmethod
    def unprepared_functions(self) -> list[str]:
        """Return the source of the functions that take wi and the point themselves."""

    @abstractmethod
    def preamble(self) -> list[str]:
        """Return the lines that come before the functions."""

    @abstractmethod
    def usage(self) -> list[str]:
        """Return an example of the calls, for the header."""

    def offered(self) -> list[Function]:
        """Return the functions that the file offers."""
        return self.recorder.functions()

    def more_conventions(self) -> list[str]:
        """Return the header's lines about the functions that only this language has."""
        return []

    def epilogue(self) -> list[str]:
        return []

    def leaf(self, term: Term) -> str:
        if term.op == "argument":
            return self.argument(*term.detail)
        text = str(term.detail).lower() if isinstance(term.detail, bool) else self.number(term.detail)
        return f"({text})" if text.startswith("-") else text

    def activated(self, activation: str, y: str, spelling: Mapping[str, str]) -> str:
        """Return an activation as one expression of `y`, which may be wide."""

        def text(term: Term) -> str:
            if not term.operands:
                return y if term.op == "argument" else self.leaf(term)
            inner = spelling[term.op].format(*map(text, term.operands))
            return inner if spelling[term.op][0].isalpha() else f"({inner})"

        return text(symbolic.activation(activation, Term("argument")))

    def function(self, function: Function) -> str:
        """Return a function's source, with a variable for each step of its record."""
        lines: list[str] = []
        variables = (f"t{number}" for number in itertools.count())

        def printed(term: Term, texts: list[list[str]]) -> list[str]:
            """Add a step's lines. It takes the text of each of its operands' numbers, and returns that of its own."""
            if not term.operands:
                return [self.leaf(term)]
            if term.op == "channel":
                return [texts[0][term.detail]]

            name = next(variables)
            operands = [text for (text,) in texts]
            if term.op in self.spelling:
                lines.append(self.define(name, self.spelling[term.op].format(*operands), term.op in MASKS))
                return [name]
            more_lines, channels = self.several(name, term, operands)
            lines.extend(more_lines)
            return channels

        results = [text for (text,) in symbolic.interpreted(function.results, printed)]
        head, *body = self.wrap(function, lines, results)
        return "\n".join([f"{head} {{", *(f"    {line}" for line in body), "}"])

    @staticmethod
    def inputs_and_starts(term: Term, operands: list[str]) -> tuple[list[str], list[str]]:
        """Divide a layer's operands into its inputs and, if it is resumed, the sums that it starts from."""
        count = len(term.detail.matrix) - 1
        return operands[:count], operands[count:]

    @staticmethod
    def fields(results: list[str], lengths: Mapping[str, int] = SAMPLE) -> dict[str, list[str]]:
        """Group a struct's numbers by its fields."""
        remaining = iter(results)
        return {name: [next(remaining) for _ in range(length)] for name, length in lengths.items()}

    def header(self) -> str:
        """Return the comment that starts the file."""
        model = self.model
        name = self.name
        lines = [
            *title(model),
            "",
            *axes(model).splitlines(),
            *CONVENTIONS.format(name=name).splitlines(),
        ]
        if model.delta:
            lines += [f"  {name}_{kind}  that delta lobe alone: its wo and its weight" for kind in model.delta.kinds]
        lines += self.more_conventions()

        if self.recorder.point:
            lines += ["", "Each also takes:"]
        for parameter, argument in zip(self.recorder.parameters, self.recorder.point, strict=True):
            is_respelled = parameter.role is Role.VALUE and argument.name != f"in_{parameter.name}"
            key = f"{quoted(parameter.name)}, " if is_respelled else ""
            lines.append(f"  {argument.name}: {key}{argument.meaning}")
            lines += [f"    {index} {quoted(member)}" for index, member in enumerate(parameter.named_values)]
        if self.texture and self.has_samplers:
            lines += [
                f"  latentsK: RGBA8, linear, not premultiplied; its MIP level L is {name}_latentsK_levelL.png.",
                f"      Do not flip or regenerate them. Filter trilinearly, and wrap by `{self.texture.grid.wrap}`.",
                f"      {name}_latents.ktx2 has the same bytes in one file, with texture K as its layer K",
            ]
        elif self.reads_texels:
            lines += [f"  texels: the bytes of {name}_latents.bin"]
        lines += ["", *PREPARING.format(name=name).splitlines(), "", *(f"  {line}" for line in self.usage())]
        return "\n".join(f"// {line}".rstrip() for line in lines)

    def data_files(self) -> dict[str, bytes]:
        """Return the files that the source needs beside it, by their names."""
        if self.reads_texels and not self.has_samplers:
            return {f"{self.name}_latents.bin": self.texels()}
        if not self.texture:
            return {}
        files = {f"{self.name}_latents.ktx2": ktx2_bytes(self.texture)}
        for level, texels in enumerate(self.texture.levels()):
            for index in range(texels.shape[2] // 4):
                png = io.BytesIO()
                Image.fromarray(texels[..., 4 * index : 4 * index + 4]).save(png, "PNG", compress_level=3)
                files[f"{self.name}_latents{index}_level{level}.png"] = png.getvalue()
        return files

    def prepared_functions(self, parts: Split) -> list[str]:
        """Return the source of `prepare`, of its type, and of the functions that take its result."""
        struct = self.prepared_struct(len(parts.prepare.results))
        return [struct, self.function(parts.prepare), *map(self.function, parts.functions)]

    def source(self) -> str:
        """Return the whole file."""
        parts = split(self.offered(), fixed=(WI, *self.recorder.point))
        bodies = [*self.prepared_functions(parts), *self.unprepared_functions()]
        return "\n\n".join([self.header(), "\n".join(self.preamble()), *bodies, *self.epilogue()]) + "\n"
