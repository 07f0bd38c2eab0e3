"""GLSL, HLSL and WGSL. A layer is a sum of products of 4×4 matrices with four-wide vectors."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from pipeline.exports.functions import ENVIRONMENT, INDEX, LOBE, PREPARE, PREPARED, SAMPLE, WI, Function
from pipeline.exports.preparing import Split
from pipeline.exports.printer import SPELLING, Printer
from pipeline.frameworks.symbolic import Term

ENVIRONMENT_CONVENTIONS = """\
  {name}_environment  {name}_LOBES lobes that stand in for the BSDF under a prefiltered environment, with the delta
      lobes last. Each has an axis wo, an RGB weight, and a roughness whose square is GGX's alpha"""


def _padded(matrix: np.ndarray, rows: int) -> np.ndarray:
    """Pad a matrix with zeros to this many rows, and to whole vectors of four columns."""
    return np.pad(matrix, ((0, rows - len(matrix)), (0, -matrix.shape[1] % 4)))


class Glsl(Printer):
    """GLSL. The other two languages differ from it only in spelling."""

    suffix = "glsl"
    directives: tuple[str, ...] = ("precision highp float;",)
    types: ClassVar[dict[int, str]] = {INDEX: "int", 1: "float", 2: "vec2", 3: "vec3", 4: "vec4"}
    product = "mat4({matrix}) * {x}"
    look_up = "textureLod({texture}, {st}, {level})"
    texture_type = "highp sampler2D"
    sampler_type = ""
    constant = "const int"
    variable = "{kind} {name}"  # whose value can change
    definition = "{kind} {name} = {text};"
    parameter = "{kind} {name}"
    head = "{result} {name}({arguments})"
    table = "const vec4 {name}[{count}] = vec4[{count}]({rows});"
    array_struct = "struct {struct} {{ {kind} lobes[{count}]; }};"
    wide: ClassVar[dict[str, str]] = SPELLING  # the spelling of operations on four-wide vectors

    def let(self, kind: str, name: str, text: str) -> str:
        return self.definition.format(kind=kind, name=name, text=text)

    def struct_of(self, kind: str, fields: dict[str, str]) -> list[str]:
        """Return the lines that return a struct of this type, given the text of each field."""
        return [f"return {kind}({', '.join(fields.values())});"]

    def declaration(self, kind: str, lengths: dict[str, int]) -> str:
        """Return the declaration of a struct, given the length of each field."""
        fields = " ".join(f"{self.types[length]} {field};" for field, length in lengths.items())
        return f"struct {kind} {{ {fields} }};"

    def environment_types(self) -> list[str]:
        count = self.recorder.lobe_count
        return [
            f"{self.constant} {self.name}_LOBES = {count};",
            self.declaration(f"{self.name}_Lobe", LOBE),
            self.array_struct.format(struct=f"{self.name}_Environment", kind=f"{self.name}_Lobe", count=count),
        ]

    def preamble(self) -> list[str]:
        return [*self.directives, self.declaration(self.sample_type, SAMPLE)]

    def prepared_struct(self, length: int) -> str:
        return self.declaration(self.prepared_type, {f"v{index}": 4 for index in range(length // 4)})

    def define(self, name: str, text: str, is_mask: bool) -> str:
        return self.let("bool" if is_mask else self.types[1], name, text)

    def argument(self, name: str, length: int, index: int) -> str:
        if name == PREPARED:
            return f"{name}.v{index // 4}.{'xyzw'[index % 4]}"
        if length == INDEX:
            return f"{self.types[1]}({name})"
        return name if length == 1 else f"{name}.{'xyz'[index]}"

    def vector(self, parts: Iterable[str]) -> str:
        """Return the text of a vector with these components."""
        parts = list(parts)
        if len(parts) == 1:
            return parts[0]
        whole = re.fullmatch(r"([\w.]+)\.x \1\.y \1\.z \1\.w", " ".join(parts))
        if whole:  # they are those of one variable, in order
            return whole[1]
        return f"{self.types[len(parts)]}({', '.join(parts)})"

    def texture_names(self) -> list[str]:
        count = len(self.texture.scale) // 4 if self.texture else 0
        return [f"latents{index}" for index in range(count)]

    def resources(self) -> dict[str, str]:
        """Return the type of each texture and sampler. They are arguments, so two materials share no binding."""
        resources = dict.fromkeys(self.texture_names(), self.texture_type)
        if resources and self.sampler_type:
            resources["filtering"] = self.sampler_type
        return resources

    def more_arguments(self) -> str:
        return "".join(f", {name}" for name in (*(x.name for x in self.recorder.point), *self.resources()))

    def more_prepared_arguments(self) -> str:
        return "".join(f", {name}" for name in self.resources() if self.queries_read_texture)

    def layer(
        self, name: str, matrix: np.ndarray, activation: str | None, inputs: list[str], starts: Sequence[str] = ()
    ) -> list[str]:
        """Return the lines that put a layer's outputs in the vectors `name_0`, `name_1` and so on.

        `starts`, if given, take the place of the bias.
        """
        vec4 = self.types[4]
        inputs = inputs + ["0.0"] * (-len(inputs) % 4)
        weights = _padded(matrix[:-1], rows=len(inputs))
        bias = list(starts or map(self.number, matrix[-1]))
        bias += ["0.0"] * (-len(bias) % 4)

        # Gather the inputs in vectors, unless they are in vectors already.
        lines = []
        vectors = []
        for index in range(len(inputs) // 4):
            vector = self.vector(inputs[4 * index : 4 * index + 4])
            if not vector.isidentifier():
                lines.append(self.let(vec4, f"{name}_in{index}", vector))
                vector = f"{name}_in{index}"
            vectors.append(vector)

        # Each vector of outputs is its bias, plus a 4×4 block of weights times each vector of inputs.
        for index in range(len(bias) // 4):
            columns = slice(4 * index, 4 * index + 4)
            summands = [self.vector(bias[columns])]
            for block, vector in zip(weights[:, columns].reshape(-1, 16), vectors, strict=True):
                summands.append(self.product.format(matrix=", ".join(map(self.number, block)), x=vector))
            total = "\n        + ".join(summands)
            if activation:
                y = f"{name}_y{index}"
                lines.append(self.let(vec4, y, total))
                total = self.activated(activation, y, self.wide)
            lines.append(self.let(vec4, f"{name}_{index}", total))
        return lines

    def _table_row(self, name: str, table: np.ndarray, row: str) -> list[str]:
        """Return the lines that put one row of a table in the vectors `name_0`, `name_1` and so on."""
        table = _padded(table, rows=len(table))
        lines = []
        for index, part in enumerate(np.hsplit(table, table.shape[1] // 4)):
            codes = f"{name}_codes{index}"
            rows = ", ".join(self.vector(map(self.number, entry)) for entry in part)
            lines.append(self.table.format(name=codes, count=len(part), rows=rows))
            lines.append(self.let(self.types[4], f"{name}_{index}", f"{codes}[{self.types[INDEX]}({row})]"))
        return lines

    def _filtered_bytes(self, name: str, level: str, s: str, t: str) -> list[str]:
        """Return the lines that put each texture's filtered bytes in the vectors `name_0`, `name_1` and so on."""
        lines = []
        for index, texture in enumerate(self.texture_names()):
            look_up = self.look_up.format(texture=texture, st=self.vector([s, t]), level=level)
            lines.append(self.let(self.types[4], f"{name}_{index}", f"255.0 * {look_up}"))
        return lines

    def several(self, name: str, term: Term, operands: list[str]) -> tuple[list[str], list[str]]:
        if term.op == "value":
            call = f"{self.name}_eval_prepared({PREPARED}, {self.vector(operands)}{self.more_prepared_arguments()})"
            return [self.let(self.types[3], name, call)], [f"{name}.{axis}" for axis in "xyz"]
        if term.op in ("layer", "resumed"):
            inputs, starts = self.inputs_and_starts(term, operands)
            lines = self.layer(name, term.detail.matrix, term.detail.activation, inputs, starts)
            count = term.detail.matrix.shape[1]
        elif term.op == "row":
            lines = self._table_row(name, term.detail, operands[0])
            count = term.detail.shape[1]
        else:
            lines = self._filtered_bytes(name, *operands)
            count = 4 * len(lines)
        return lines, [f"{name}_{index // 4}.{'xyzw'[index % 4]}" for index in range(count)]

    def _head_of(self, function: Function) -> str:
        kinds = {x.name: self.prepared_type if x.name == PREPARED else self.types[x.length] for x in function.arguments}
        if PREPARED not in kinds or self.queries_read_texture:
            kinds |= self.resources()
        arguments = ", ".join(self.parameter.format(kind=kind, name=name) for name, kind in kinds.items())
        if function.name == PREPARE:
            result = self.prepared_type
        elif function.name.startswith(ENVIRONMENT):
            result = f"{self.name}_Environment"
        else:
            result = self.types.get(len(function.results), self.sample_type)
        return self.head.format(result=result, name=f"{self.name}_{function.name}", arguments=arguments)

    def _environment_of(self, results: list[str]) -> list[str]:
        """Return the lines that return the environment lobes."""
        length = sum(LOBE.values())
        lines = [self.variable.format(kind=f"{self.name}_Environment", name="result") + ";"]
        for index in range(len(results) // length):
            fields = self.fields(results[index * length :], LOBE)
            lines += [f"result.lobes[{index}].{field} = {self.vector(x)};" for field, x in fields.items()]
        return [*lines, "return result;"]

    def offered(self) -> list[Function]:
        return [*super().offered(), self.recorder.environment()]

    def more_conventions(self) -> list[str]:
        return ENVIRONMENT_CONVENTIONS.format(name=self.name).splitlines()

    def prepared_functions(self, parts: Split) -> list[str]:
        has_environment = any(function.name.startswith(ENVIRONMENT) for function in parts.functions)
        types = ["\n".join(self.environment_types())] if has_environment else []
        return [*types, *super().prepared_functions(parts)]

    def wrap(self, function: Function, lines: list[str], results: list[str]) -> list[str]:
        head = self._head_of(function)
        if function.name == PREPARE:
            vectors = {f"v{first // 4}": self.vector(results[first : first + 4]) for first in range(0, len(results), 4)}
            return [head, *lines, *self.struct_of(self.prepared_type, vectors)]
        if function.name.startswith(ENVIRONMENT):
            return [head, *lines, *self._environment_of(results)]
        if len(results) in self.types:
            return [head, *lines, f"return {self.vector(results)};"]
        fields = {field: self.vector(x) for field, x in self.fields(results).items()}
        return [head, *lines, *self.struct_of(self.sample_type, fields)]

    def unprepared_functions(self) -> list[str]:
        """Each only calls its prepared form. A shader compiler inlines every call, and drops what is not used."""
        sources = []
        for function in self.offered():
            arguments = [f"{self.name}_prepare(wi{self.more_arguments()})"]
            arguments += [x.name for x in function.arguments if x not in (WI, *self.recorder.point)]
            call = f"{self.name}_{function.name}_prepared({', '.join(arguments)}{self.more_prepared_arguments()})"
            sources.append(f"{self._head_of(function)} {{\n    return {call};\n}}")
        return sources

    def usage(self) -> list[str]:
        name = self.name
        more = self.more_arguments()
        textures = self.more_prepared_arguments()
        return [
            self.variable.format(kind=self.types[3], name="colour")
            + f" = irradiance * {name}_eval(to_eye, to_light{more});",
            "",
            self.let(self.prepared_type, "hit", f"{name}_prepare(to_eye{more})"),
            self.let(self.types[3], "value", f"{name}_eval_prepared(hit, to_light{textures})"),
            self.let(self.sample_type, "bounce", f"{name}_sample_prepared(hit, random.x, random.yz{textures})"),
            "",
            self.variable.format(kind=f"{name}_Environment", name="sky")
            + f" = {name}_environment_prepared(hit{textures});",
            f"for ({self.variable.format(kind=self.types[INDEX], name='k')} = 0; k < {name}_LOBES; k++) {{",
            "    colour += sky.lobes[k].weight * prefiltered(to_world(sky.lobes[k].wo), sky.lobes[k].roughness);",
            "}",
        ]


class Hlsl(Glsl):
    suffix = "hlsl"
    directives = ()
    types: ClassVar[dict[int, str]] = {INDEX: "int", 1: "float", 2: "float2", 3: "float3", 4: "float4"}
    product = "mul({x}, float4x4({matrix}))"
    look_up = "{texture}.SampleLevel(filtering, {st}, {level})"
    texture_type = "Texture2D<float4>"
    sampler_type = "SamplerState"
    constant = "static const int"
    table = "const float4 {name}[{count}] = {{{rows}}};"

    def struct_of(self, kind: str, fields: dict[str, str]) -> list[str]:
        return [f"{kind} result;", *(f"result.{field} = {x};" for field, x in fields.items()), "return result;"]


class Wgsl(Glsl):
    suffix = "wgsl"
    directives = ()
    types: ClassVar[dict[int, str]] = {INDEX: "i32", 1: "f32", 2: "vec2f", 3: "vec3f", 4: "vec4f"}
    product = "mat4x4f({matrix}) * {x}"
    look_up = "textureSampleLevel({texture}, filtering, {st}, {level})"
    texture_type = "texture_2d<f32>"
    sampler_type = "sampler"
    constant = "const"
    variable = "var {name}: {kind}"
    definition = "let {name}: {kind} = {text};"
    parameter = "{name}: {kind}"
    head = "fn {name}({arguments}) -> {result}"
    table = "var {name} = array<vec4f, {count}>({rows});"
    array_struct = "struct {struct} {{ lobes: array<{kind}, {count}> }}"
    spelling: Mapping[str, str] = SPELLING | {"select": "select({2}, {1}, {0})"}
    wide: ClassVar[dict[str, str]] = SPELLING | {"relu": "max({}, vec4f())"}

    def declaration(self, kind: str, lengths: dict[str, int]) -> str:
        fields = ", ".join(f"{field}: {self.types[length]}" for field, length in lengths.items())
        return f"struct {kind} {{ {fields} }}"
