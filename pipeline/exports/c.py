"""C99 that is C++ too, for one sample at a time. Layers, logarithms and exponentials run on c_parts/vectors.h."""

import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files

import numpy as np

from pipeline.exports.functions import INDEX, PREPARE, PREPARED, SAMPLE, Function
from pipeline.exports.printer import SPELLING, Printer
from pipeline.frameworks import symbolic
from pipeline.frameworks.symbolic import Term
from pipeline.frameworks.symbolic_whole import Program
from pipeline.model.graph import Block
from pipeline.model.model_file import Model

LANES = 8  # outputs are padded to whole vectors of this many floats
VECTORISED = ("log", "exp")  # the costly functions of which a model has many
MIN_GROUP = 3  # of calls that repay packing their operands into a vector
# A signed number must not overflow in C, so whatever can is worked out without a sign.
WHOLE_SPELLING = {
    op: f"(long long)((unsigned long long){{}} {sign} (unsigned long long){{}})"
    for op, sign in {"add": "+", "sub": "-", "mul": "*", "lshift": "<<"}.items()
} | {"floordiv": "{} / {}", "and": "{} & {}", "or": "{} | {}", "xor": "{} ^ {}", "rshift": "{} >> {}"}


def _program_lines(name: str, program: Program, operands: Sequence[str]) -> tuple[list[str], str]:
    """Return the lines that work out a whole number from floats, and its variable."""
    names = [f"{name}_w{place}" for place in range(len(program))]
    lines = []
    for variable, (op, arguments) in zip(names, program, strict=True):
        if op == "constant":
            text = f"(long long){arguments[0] % 2**64}ULL"
        elif op == "truncate":
            text = f"(long long){operands[arguments[0]]}"
        else:
            text = WHOLE_SPELLING[op].format(*(names[place] for place in arguments))
        lines.append(f"const long long {variable} = {text};")
    return lines, names[-1]


def _declared(name: str, length: int) -> str:
    if length == INDEX:
        return f"int {name}"
    return f"float {name}" if length == 1 else f"float {name}[{length}]"


def padded_length(length: int) -> int:
    return length + -length % LANES


def _with_grouped_calls(results: Sequence[Term]) -> list[Term]:
    """Join the calls of one costly function that do not depend on one another, so that a vector does them at once."""
    # A call's depth counts the calls on the longest path to it. So calls of equal depth are independent.
    steps, places = symbolic.schedule(results)
    depths: list[int] = []
    for term in steps:
        deepest_operand = max((depths[places[x]] for x in term.operands), default=0)
        depths.append(deepest_operand + (term.op in VECTORISED))

    copies: dict[int, Term] = {}  # by place
    for depth in range(max(depths) + 1):
        layer = [place for place, its_depth in enumerate(depths) if its_depth == depth]
        for op in VECTORISED:
            calls = [place for place in layer if steps[place].op == op]
            if len(calls) >= MIN_GROUP:
                operands = tuple(copies[places[steps[place].operands[0]]] for place in calls)
                copies.update(zip(calls, Term("each", operands, op).channels(len(calls)), strict=True))
        for place in layer:
            if place not in copies:
                term = steps[place]
                copies[place] = Term(term.op, tuple(copies[places[x]] for x in term.operands), term.detail)
    return [copies[places[x]] for x in results]


def vector_spelling(name: str) -> dict[str, str]:
    """Return the spelling of operations on the vectors of c_parts/vectors.h, in the export of this name."""
    spelling = SPELLING | {"and_": "{} & {}", "or_": "{} | {}", "not_": "{} == 0"}
    spelling["select"] = name + "_select({}, {}, {})"
    spelling |= {op: f"{name}_{op}({{}})" for op in ("relu", "abs", "sqrt", "log", "exp")}
    spelling |= {op: f"{name}_each({op}f, {{}})" for op in ("sin", "cos", "tanh", "floor")}
    return spelling


class C(Printer):
    suffix = "h"
    has_samplers = False
    spelling: Mapping[str, str] = (
        SPELLING
        | {name: name + "f({})" for name in ("sqrt", "log", "exp", "sin", "cos", "tanh", "floor")}
        | {"abs": "fabsf({})", "relu": "({0} > 0.0f ? {0} : 0.0f)"}  # fmaxf is a call, for NaN's sake
        | {"and_": "{} & {}", "or_": "{} | {}"}  # with no branch to mispredict
    )

    def __init__(self, model: Model, name: str) -> None:
        super().__init__(model, name)
        self.tables: dict[str, np.ndarray] = {}  # those that the functions printed so far read, by their names

    def number(self, value: float) -> str:
        return f"{super().number(value)}f"

    def leaf(self, term: Term) -> str:
        return str(int(term.detail)) if isinstance(term.detail, bool) else super().leaf(term)

    def define(self, name: str, text: str, is_mask: bool) -> str:
        return f"const {'int' if is_mask else 'float'} {name} = {text};"

    def argument(self, name: str, length: int, index: int) -> str:
        if name == PREPARED:
            return f"{name}->numbers[{index}]"
        if length == INDEX:
            return f"(float){name}"
        return name if length == 1 else f"{name}[{index}]"

    def table(self, name: str, rows: np.ndarray) -> str:
        """Return the definition of a flat array that holds these rows."""
        texts = ",\n    ".join(", ".join(map(self.number, row)) for row in rows)
        return f"static const float {name}[{len(rows)} * {rows.shape[1]}] {self.name}_ALIGNED = {{\n    {texts}}};"

    def table_of(self, matrix: np.ndarray) -> str:
        """Return the name of the table that holds a matrix, with padded rows. All functions share it."""
        rows = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % LANES)))
        for name, known in self.tables.items():
            if np.array_equal(known, rows):
                return name
        name = f"{self.name}_table{len(self.tables)}"
        self.tables[name] = rows
        return name

    def more_arguments(self) -> str:
        return "".join(f", {x.name}" for x in self.recorder.point) + ", texels" * self.reads_texels

    def more_prepared_arguments(self) -> str:
        return ", texels" * self.queries_read_texture

    @staticmethod
    def _array(name: str, numbers: Sequence[str], length: int) -> tuple[list[str], str]:
        """Return the lines that gather numbers in an array of this length, if they are not in one, and its address."""
        element = re.fullmatch(r"([\w>-]+)\[(\d+)\]", numbers[0])
        if element:
            array = element[1]
            first = int(element[2])
            if list(numbers) == [f"{array}[{first + index}]" for index in range(length)]:
                return [], f"{array} + {first}" if first else array
        return [f"const float {name}[{length}] = {{{', '.join(numbers)}}};"], name

    def _for_each_vector(self, array: str, count: int, expression: str) -> list[str]:
        """Return a loop that replaces each vector `y` of an array by an expression of it."""
        prefix = self.name
        return [
            f"{prefix}_UNROLL for (int j = 0; j < {count}; j += {prefix}_LANES) {{",
            f"    const {prefix}_Vector y = {prefix}_load({array} + j);",
            f"    {prefix}_store({array} + j, {expression});",
            "}",
        ]

    def layer(
        self, name: str, matrix: np.ndarray, activation: str | None, inputs: list[str], starts: Sequence[str] = ()
    ) -> list[str]:
        """Return the lines that put a layer's outputs in the array `name`. `starts` take the place of the bias."""
        outputs = matrix.shape[1]
        width = padded_length(outputs)
        weights = self.table_of(matrix)
        lines, x = self._array(f"{name}_in", inputs, len(inputs))
        start = f"{weights} + {len(inputs)} * {width}"
        if starts:
            more_lines, start = self._array(f"{name}_start", starts, width)
            lines += more_lines

        lines.append(f"float {name}[{width}];")
        lines.append(f"{self.name}_layer({len(inputs)}, {outputs}, {width}, {weights}, {x}, {start}, {name});")
        if activation:
            expression = self.activated(activation, "y", vector_spelling(self.name))
            lines += self._for_each_vector(name, outputs, expression)
        return lines

    def _each(self, name: str, op: str, operands: list[str]) -> list[str]:
        """Return the lines that put one function of each operand in the array `name`."""
        width = padded_length(len(operands))
        padded = operands + ["1.0f"] * (width - len(operands))
        lines = [f"float {name}[{width}];"]
        for first in range(0, width, LANES):
            lines.append(f"{self.name}_pack({name} + {first}, {', '.join(padded[first : first + LANES])});")
        return [*lines, *self._for_each_vector(name, len(operands), f"{self.name}_{op}(y)")]

    def _eval_call(self, name: str, wo: list[str]) -> list[str]:
        lines, address = self._array(f"{name}_wo", wo, 3)
        call = f"{self.name}_eval_prepared({PREPARED}, {address}{self.more_prepared_arguments()}, {name});"
        return [*lines, f"float {name}[3];", call]

    def _look_up(self, name: str, table: Block, row: str) -> list[str]:
        """Return the lines that copy a table's row from `texels` to the array `name`."""
        tables = self.model.graph.tables
        start = self.texture.texels.nbytes if self.texture else 0
        start += sum(4 * other.inputs * other.outputs for other in tables[: tables.index(table)])
        last = table.inputs - 1
        limited = f"(size_t)({row} < 0 ? 0 : {row} > {last} ? {last} : {row})"
        return [
            f"float {name}[{table.outputs}];",
            f"memcpy({name}, texels + {start} + sizeof {name} * {limited}, sizeof {name});",
        ]

    def several(self, name: str, term: Term, operands: list[str]) -> tuple[list[str], list[str]]:
        def elements(count: int, form: str = "{}[{}]") -> list[str]:
            return [form.format(name, index) for index in range(count)]

        match term.op:
            case "layer" | "resumed":
                matrix, activation = term.detail
                inputs, starts = self.inputs_and_starts(term, operands)
                return self.layer(name, matrix, activation, inputs, starts), elements(matrix.shape[1])
            case "each":
                return self._each(name, term.detail, operands), elements(len(operands))
            case "value":
                return self._eval_call(name, operands), elements(3)
            case "to_float":
                lines, whole = _program_lines(name, term.detail.program, operands)
                return lines, [f"(float){whole}"]
            case "look_up":
                lines, row = _program_lines(name, term.detail.program, operands)
                return lines + self._look_up(name, term.detail.table, row), elements(term.detail.table.outputs)
            case "row":
                length = term.detail.shape[1]
                row = f"{self.table_of(term.detail)} + {padded_length(length)} * (int){operands[0]}"
                return [f"const float *{name} = {row};"], elements(length)

        assert self.texture
        channels = len(self.texture.scale)
        if term.op == "filtered":
            call = f"{self.name}_filter(texels, {', '.join(operands)}, {name});"
            return [f"float {name}[{channels}];", call], elements(channels)
        texel = f"{self.name}_texel(texels, {', '.join(f'(int){x}' for x in operands)})"
        return [f"const unsigned char *{name} = {texel};"], elements(channels, "(float){}[{}]")

    def function(self, function: Function) -> str:
        return super().function(function._replace(results=_with_grouped_calls(function.results)))

    def sample_initializer(self, results: list[str]) -> str:
        fields = (x[0] if len(x) == 1 else f"{{{', '.join(x)}}}" for x in self.fields(results).values())
        return f"{{{', '.join(fields)}}}"

    def wrap(self, function: Function, lines: list[str], results: list[str]) -> list[str]:
        declared = {x.name: "const " * (x.length > 1) + _declared(x.name, x.length) for x in function.arguments}
        if PREPARED in declared:
            declared[PREPARED] = f"const {self.prepared_type} *{PREPARED}"
        if self.queries_read_texture if PREPARED in declared else self.reads_texels:
            declared["texels"] = "const unsigned char *texels"
        # A function need not use every argument, and a compiler should not warn of that.
        lines = [" ".join(f"(void){name};" for name in declared), *lines]

        def head(result: str, more: Iterable[str] = ()) -> str:
            return f"static inline {result} {self.name}_{function.name}({', '.join([*declared.values(), *more])})"

        if function.name == PREPARE:
            struct = f"const {self.prepared_type} {PREPARED} = {{{{{', '.join(results)}}}}};"
            return [head(self.prepared_type), *lines, struct, f"return {PREPARED};"]
        if len(results) == 1:
            return [head("float"), *lines, f"return {results[0]};"]
        if len(results) == 3:
            return [head("void", ["float value[3]"]), *lines, *(f"value[{i}] = {x};" for i, x in enumerate(results))]
        struct = f"const {self.sample_type} drawn = {self.sample_initializer(results)};"
        return [head(self.sample_type), *lines, struct, "return drawn;"]

    def prepared_struct(self, length: int) -> str:
        return f"typedef struct {{ float numbers[{length}]; }} {self.prepared_type};"

    def unprepared_functions(self) -> list[str]:
        """Each has its own body, since a C compiler would not drop the part of `prepare` that it does not need."""
        return list(map(self.function, self.recorder.functions(calls_eval=False)))

    def _part(self, file: str) -> str:
        return (files(__package__) / "c_parts" / file).read_text("utf-8").replace("PREFIX", self.name)

    def _texture_lines(self) -> list[str]:
        """Return the facts of the texture, and the filter that reads them."""
        if not self.texture:
            return []
        name = self.name
        grid = self.texture.grid
        return [
            f"#define {name}_CHANNELS {len(self.texture.scale)}",
            f"#define {name}_REPEATS {int(grid.wrap == 'repeat')}",
            f"#define {name}_MIRRORS {int(grid.wrap == 'mirror')}",
            f"static const size_t {name}_starts[] = {{{', '.join(map(str, grid.starts[:-1]))}}};",
            f"static const int {name}_widths[] = {{{', '.join(str(width) for width, _ in grid.sizes)}}};",
            f"static const int {name}_heights[] = {{{', '.join(str(height) for _, height in grid.sizes)}}};",
            "",
            self._part("filter.h"),
        ]

    def preamble(self) -> list[str]:
        """It holds the tables, so it is printed after the functions that come below it."""
        fields = " ".join(f"{_declared(*field)};" for field in SAMPLE.items())
        return [
            f"#ifndef {self.name}_H_INCLUDED",
            f"#define {self.name}_H_INCLUDED",
            "",
            "#include <math.h>",
            "#include <stddef.h>",
            *["#include <string.h>"] * bool(self.model.graph.tables),
            "",
            f"typedef struct {{ {fields} }} {self.sample_type};",
            "",
            self._part("vectors.h"),
            *self._texture_lines(),
            *(self.table(name, rows) for name, rows in self.tables.items()),
        ]

    def epilogue(self) -> list[str]:
        return ["#endif"]

    def usage(self) -> list[str]:
        name = self.name
        more = self.more_arguments()
        textures = self.more_prepared_arguments()
        return [
            "float value[3];",
            f"{name}_eval(to_eye, to_light{more}, value);",
            "",
            f"{self.prepared_type} hit = {name}_prepare(to_eye{more});",
            f"{name}_eval_prepared(&hit, to_light{textures}, value);",
            f"{self.sample_type} bounce = {name}_sample_prepared(&hit, random[0], random + 1{textures});",
        ]
