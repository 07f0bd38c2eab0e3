"""C99, as one header that is C++ too. A layer is a loop that compilers vectorise."""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from pipeline.backends.symbolic import Term
from pipeline.targets.functions import INDEX, SAMPLE, Function
from pipeline.targets.printer import SPELLING, Printer

LANES = 8  # outputs are padded to whole vectors of this many floats


def _declared(name: str, length: int) -> str:
    if length == INDEX:
        return f"int {name}"
    return f"float {name}" if length == 1 else f"float {name}[{length}]"


class C(Printer):
    suffix = "h"
    has_samplers = False
    spelling: ClassVar[dict[str, str]] = (
        SPELLING
        | {name: name + "f({})" for name in ("sqrt", "log", "exp", "sin", "cos", "tanh", "floor")}
        | {"abs": "fabsf({})", "relu": "({0} > 0.0f ? {0} : 0.0f)"}  # fmaxf is a call, for NaN's sake
    )

    def number(self, value: float) -> str:
        return f"{super().number(value)}f"

    def leaf(self, term: Term) -> str:
        return str(int(term.detail)) if isinstance(term.detail, bool) else super().leaf(term)

    def define(self, name: str, text: str, is_mask: bool) -> str:
        return f"const {'int' if is_mask else 'float'} {name} = {text};"

    def argument(self, name: str, length: int, index: int) -> str:
        if length == INDEX:
            return f"(float){name}"
        return name if length == 1 else f"{name}[{index}]"

    def table(self, name: str, rows: np.ndarray) -> str:
        texts = ("{" + ", ".join(map(self.number, row)) + "}" for row in rows)
        return (
            f"static const float {name}[{len(rows)}][{rows.shape[1]}] = {{\n        " + ",\n        ".join(texts) + "};"
        )

    def more_arguments(self) -> str:
        return "".join(f", {x.name}" for x in self.recorder.point) + ", texels" * bool(self.texture)

    def layer(self, name: str, matrix: np.ndarray, activation: str | None, inputs: list[str]) -> list[str]:
        """Return the lines that put a layer's outputs in the array `name`."""
        count = len(inputs)
        matrix = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % LANES)))
        width = matrix.shape[1]
        lines = [self.table(f"{name}_w", matrix), f"float {name}[{width}];"]

        # Gather the inputs in an array, unless they are one already.
        array = inputs[0].partition("[")[0]
        if inputs != [f"{array}[{index}]" for index in range(count)]:
            array = f"{name}_in"
            lines.append(f"const float {array}[{count}] = {{{', '.join(inputs)}}};")

        # One sum for each output, written out: so it stays in a register, where nested loops would go through memory.
        # The even and the odd products are added apart, so that the two chains overlap.
        products = [f"{array}[{i}] * {name}_w[{i}][j]" for i in range(count)]
        total = " + ".join(f"({' + '.join(chain)})" for chain in (products[::2], products[1::2]) if chain)
        output = self.activated(activation, "y", self.spelling) if activation else "y"
        return [
            *lines,
            f"for (int j = 0; j < {width}; ++j) {{",
            f"    const float y = {name}_w[{count}][j] + {total};",
            f"    {name}[j] = {output};",
            "}",
        ]

    def several(self, name: str, term: Term, operands: list[str]) -> tuple[list[str], list[str]]:
        def elements(count: int, form: str = "{}[{}]") -> list[str]:
            return [form.format(name, index) for index in range(count)]

        if term.op == "layer":
            matrix, activation = term.detail
            return self.layer(name, matrix, activation, operands), elements(matrix.shape[1])
        if term.op == "row":
            lines = [
                self.table(f"{name}_codes", term.detail),
                f"const float *{name} = {name}_codes[(int){operands[0]}];",
            ]
            return lines, elements(term.detail.shape[1])
        if term.op == "value":
            call = f"{self.name}_eval(wi, {name}_wo{self.more_arguments()}, {name});"
            return [f"const float {name}_wo[3] = {{{', '.join(operands)}}};", f"float {name}[3];", call], elements(3)
        assert self.texture
        place = f"{self.name}_texel({', '.join(f'(int){x}' for x in operands)})"
        return [f"const unsigned char *{name} = texels + {place};"], elements(len(self.texture.scale), "(float){}[{}]")

    def wrap(self, function: Function, lines: list[str], results: list[str]) -> list[str]:
        declared = {x.name: "const " * (x.length > 1) + _declared(x.name, x.length) for x in function.arguments}
        if self.texture:
            declared["texels"] = "const unsigned char *texels"
        # A function need not use every argument, and a compiler should not warn of that.
        lines = [" ".join(f"(void){name};" for name in declared), *lines]

        def head(result: str, more: Iterable[str] = ()) -> str:
            return f"static inline {result} {self.name}_{function.name}({', '.join([*declared.values(), *more])})"

        if len(results) == 1:
            return [head("float"), *lines, f"return {results[0]};"]
        if len(results) == 3:
            return [head("void", ["float value[3]"]), *lines, *(f"value[{i}] = {x};" for i, x in enumerate(results))]
        fields = (x[0] if len(x) == 1 else f"{{{', '.join(x)}}}" for x in self.fields(results).values())
        return [
            head(self.sample_type),
            *lines,
            f"const {self.sample_type} drawn = {{{', '.join(fields)}}};",
            "return drawn;",
        ]

    def preamble(self) -> list[str]:
        fields = " ".join(f"{_declared(*field)};" for field in SAMPLE.items())
        lines = [f"#ifndef {self.name}_H_INCLUDED", f"#define {self.name}_H_INCLUDED", "", "#include <math.h>", ""]
        lines.append(f"typedef struct {{ {fields} }} {self.sample_type};")
        if self.texture:
            grid = self.texture.grid
            lines += [
                f"\nstatic inline long {self.name}_texel(int level, int x, int y) {{",
                f"    static const long starts[] = {{{', '.join(map(str, grid.starts[:-1]))}}};",
                f"    static const long widths[] = {{{', '.join(str(width) for width, _ in grid.sizes)}}};",
                f"    return {len(self.texture.scale)} * (starts[level] + y * widths[level] + x);\n}}",
            ]
        return lines

    def epilogue(self) -> list[str]:
        return ["#endif"]

    def usage(self) -> list[str]:
        name = self.name
        more = self.more_arguments()
        return [
            "float value[3];",
            f"{name}_eval(to_eye, to_light{more}, value);",
            f"{self.sample_type} bounce = {name}_sample(to_eye, random[0], random + 1{more});",
        ]
