"""GLSL, HLSL and WGSL. A layer is a sum of products of 4×4 matrices with four-wide vectors."""

import re
from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from pipeline.backends.symbolic import Term
from pipeline.targets.functions import INDEX, SAMPLE, Function
from pipeline.targets.printer import SPELLING, Printer


class Glsl(Printer):
    suffix = "glsl"
    types: ClassVar[dict[int, str]] = {INDEX: "int", 1: "float", 2: "vec2", 3: "vec3", 4: "vec4"}
    product, look_up = "mat4({matrix}) * {x}", "textureLod({texture}, {st}, {level})"
    texture_type, sampler_type = "highp sampler2D", ""
    wide: ClassVar[dict[str, str]] = SPELLING

    def typed(self, kind: str, name: str) -> str:
        return f"{kind} {name}"

    def let(self, kind: str, name: str, text: str) -> str:
        return f"{kind} {name} = {text};"

    def head(self, result: str, name: str, arguments: str) -> str:
        return f"{result} {name}({arguments})"

    def sample_of(self, fields: dict[str, str]) -> list[str]:
        return [f"return {self.sample_type}({', '.join(fields.values())});"]

    def table(self, name: str, rows: list[str]) -> str:
        return f"const vec4 {name}[{len(rows)}] = vec4[{len(rows)}]({', '.join(rows)});"

    def preamble(self) -> list[str]:
        return ["precision highp float;", *self.struct()]

    def struct(self) -> list[str]:
        return [
            f"struct {self.sample_type} {{ {' '.join(f'{self.types[n]} {field};' for field, n in SAMPLE.items())} }};"
        ]

    def define(self, name: str, text: str, is_mask: bool) -> str:
        return self.let("bool" if is_mask else self.types[1], name, text)

    def argument(self, name: str, length: int, index: int) -> str:
        return f"{self.types[1]}({name})" if length == INDEX else name if length == 1 else f"{name}.{'xyz'[index]}"

    def vector(self, parts: Iterable[str]) -> str:
        parts = list(parts)
        if len(parts) == 4 and (whole := re.fullmatch(r"(\w+)\.x \1\.y \1\.z \1\.w", " ".join(parts))):
            return whole[1]
        return f"{self.types[len(parts)]}({', '.join(parts)})" if parts[1:] else parts[0]

    def resources(self) -> dict[str, str]:
        """The textures are arguments, so two materials in one shader share no binding."""
        count = len(self.texture.scale) // 4 if self.texture else 0
        sampler = {"filtering": self.sampler_type} if count and self.sampler_type else {}
        return {f"latents{index}": self.texture_type for index in range(count)} | sampler

    def more_arguments(self) -> str:
        return "".join(f", {name}" for name in (*(x.name for x in self.recorder.point), *self.resources()))

    def layer(self, name: str, matrix: np.ndarray, activation: str | None, inputs: list[str]) -> list[str]:
        inputs = inputs + ["0.0"] * (-len(inputs) % 4)
        weights, bias = np.pad(matrix[:-1], ((0, len(inputs) + 1 - len(matrix)), (0, -matrix.shape[1] % 4))), matrix[-1]
        fours, lines = [self.vector(inputs[first : first + 4]) for first in range(0, len(inputs), 4)], []
        for index, x in enumerate(fours):
            if not x.isidentifier():
                lines.append(self.let(self.types[4], f"{name}_in{index}", x))
                fours[index] = f"{name}_in{index}"
        for out, columns in enumerate(np.hsplit(weights, weights.shape[1] // 4)):
            y = f"{name}_{'y' * bool(activation)}{out}"
            start = self.vector(map(self.number, np.pad(bias, (0, 3))[4 * out : 4 * out + 4]))
            blocks = (", ".join(map(self.number, block)) for block in columns.reshape(-1, 16))
            products = (self.product.format(matrix=block, x=x) for block, x in zip(blocks, fours, strict=True))
            lines.append(self.let(self.types[4], y, "\n        + ".join([start, *products])))
            if activation:
                lines.append(self.let(self.types[4], f"{name}_{out}", self.activated(activation, y, self.wide)))
        return lines

    def several(self, name: str, term: Term, operands: list[str]) -> tuple[list[str], list[str]]:
        if term.op == "value":
            call = f"{self.name}_eval(wi, {self.vector(operands)}{self.more_arguments()})"
            return [self.let(self.types[3], name, call)], [f"{name}.{axis}" for axis in "xyz"]
        if term.op == "layer":
            count, lines = -(-term.detail[0].shape[1] // 4), self.layer(name, term.detail[0], term.detail[1], operands)
        elif term.op == "row":
            count, lines = -(-term.detail.shape[1] // 4), []
            for index, part in enumerate(
                np.hsplit(np.pad(term.detail, ((0, 0), (0, -term.detail.shape[1] % 4))), count)
            ):
                lines.append(self.table(f"{name}_codes{index}", [self.vector(map(self.number, row)) for row in part]))
                lines.append(
                    self.let(
                        self.types[4], f"{name}_{index}", f"{name}_codes{index}[{self.types[INDEX]}({operands[0]})]"
                    )
                )
        else:
            textures, where = (
                [x for x in self.resources() if x != "filtering"],
                {"level": operands[0], "st": self.vector(operands[1:])},
            )
            count, reads = len(textures), (f"255.0 * {self.look_up.format(texture=x, **where)}" for x in textures)
            lines = [self.let(self.types[4], f"{name}_{index}", read) for index, read in enumerate(reads)]
        return lines, [f"{name}_{index}.{axis}" for index in range(count) for axis in "xyzw"]

    def wrap(self, function: Function, lines: list[str], results: list[str]) -> list[str]:
        kinds = {x.name: self.types[x.length] for x in function.arguments} | self.resources()
        arguments = ", ".join(self.typed(kind, name) for name, kind in kinds.items())
        head = self.head(self.types.get(len(results), self.sample_type), f"{self.name}_{function.name}", arguments)
        if len(results) in self.types:
            return [head, *lines, f"return {self.vector(results)};"]
        return [head, *lines, *self.sample_of({field: self.vector(x) for field, x in self.fields(results).items()})]

    def usage(self) -> list[str]:
        name, more = self.name, self.more_arguments()
        return [
            self.let(self.types[3], "colour", f"irradiance * {name}_eval(to_eye, to_light{more})"),
            self.let(self.sample_type, "bounce", f"{name}_sample(to_eye, random.x, random.yz{more})"),
        ]


class Hlsl(Glsl):
    suffix = "hlsl"
    types: ClassVar[dict[int, str]] = {INDEX: "int", 1: "float", 2: "float2", 3: "float3", 4: "float4"}
    product, look_up = "mul({x}, float4x4({matrix}))", "{texture}.SampleLevel(filtering, {st}, {level})"
    texture_type, sampler_type = "Texture2D<float4>", "SamplerState"

    def sample_of(self, fields: dict[str, str]) -> list[str]:
        return [
            f"{self.sample_type} drawn;",
            *(f"drawn.{field} = {x};" for field, x in fields.items()),
            "return drawn;",
        ]

    def table(self, name: str, rows: list[str]) -> str:
        return f"const float4 {name}[{len(rows)}] = {{{', '.join(rows)}}};"

    def preamble(self) -> list[str]:
        return self.struct()


class Wgsl(Glsl):
    suffix = "wgsl"
    types: ClassVar[dict[int, str]] = {INDEX: "i32", 1: "f32", 2: "vec2f", 3: "vec3f", 4: "vec4f"}
    product, look_up = "mat4x4f({matrix}) * {x}", "textureSampleLevel({texture}, filtering, {st}, {level})"
    texture_type, sampler_type = "texture_2d<f32>", "sampler"
    spelling: ClassVar[dict[str, str]] = SPELLING | {"select": "select({2}, {1}, {0})"}
    wide: ClassVar[dict[str, str]] = SPELLING | {"relu": "max({}, vec4f())"}

    def typed(self, kind: str, name: str) -> str:
        return f"{name}: {kind}"

    def let(self, kind: str, name: str, text: str) -> str:
        return f"let {name}: {kind} = {text};"

    def head(self, result: str, name: str, arguments: str) -> str:
        return f"fn {name}({arguments}) -> {result}"

    def table(self, name: str, rows: list[str]) -> str:
        return f"var {name} = array<vec4f, {len(rows)}>({', '.join(rows)});"

    def preamble(self) -> list[str]:
        return [
            f"struct {self.sample_type} {{ {', '.join(f'{field}: {self.types[n]}' for field, n in SAMPLE.items())} }}"
        ]
