"""The C header: the functions of c.py, and forms of them for many samples, with a sample in each lane of a vector."""

from collections.abc import Sequence

import numpy as np

from pipeline.exports.c import C, padded_length, vector_spelling
from pipeline.exports.functions import INDEX, Argument, Function
from pipeline.exports.printer import Printer
from pipeline.frameworks.symbolic import Term


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class _Wide(C):
    """Prints a function whose every number is a vector of samples. It shares the tables of the `single` printer."""

    def __init__(self, single: C) -> None:
        super().__init__(single.model, single.name)
        self.tables = single.tables
        self.spelling = vector_spelling(self.name)
        self.vector = f"{self.name}_Vector"
        self.lanes = f"{self.name}_LANES"

    def leaf(self, term: Term) -> str:
        text = super().leaf(term)
        return f"{self.name}_splat({text})" if term.op == "constant" else text

    def define(self, name: str, text: str, is_mask: bool) -> str:
        return f"const {self.name}_{'Mask' if is_mask else 'Vector'} {name} = {text};"

    def argument(self, name: str, length: int, index: int) -> str:
        return f"{self.name}_load({name}_lanes[{index}])"

    def layer(
        self, name: str, matrix: np.ndarray, activation: str | None, inputs: list[str], starts: Sequence[str] = ()
    ) -> list[str]:
        outputs = matrix.shape[1]
        lines = []
        array = inputs[0].partition("[")[0]
        if inputs != [f"{array}[{index}]" for index in range(len(inputs))]:
            array = f"{name}_in"
            lines.append(f"const {self.vector} {array}[{len(inputs)}] = {{{', '.join(inputs)}}};")

        sizes = f"{len(inputs)}, {outputs}, {padded_length(outputs)}"
        lines.append(f"{self.vector} {name}[{outputs}];")
        lines.append(f"{self.name}_wide_layer({sizes}, {self.table_of(matrix)}, {array}, {name});")
        if activation:
            expression = self.activated(activation, f"{name}[j]", self.spelling)
            lines.append(f"for (int j = 0; j < {outputs}; ++j) {name}[j] = {expression};")
        return lines

    def _stored(self, name: str, vectors: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the lines that put vectors in memory, and the text of each one's number in the lane `lane`."""
        lines = [f"float {name}[{len(vectors)}][{self.lanes}];"]
        lines += [f"{self.name}_store({name}[{index}], {vector});" for index, vector in enumerate(vectors)]
        return lines, [f"{name}[{index}][lane]" for index in range(len(vectors))]

    def several(self, name: str, term: Term, operands: list[str]) -> tuple[list[str], list[str]]:
        if term.op == "layer":
            return super().several(name, term, operands)

        # Each lane reads another place in memory, so a look-up takes them in turn.
        lines, numbers = self._stored(f"{name}_in", operands)
        look_up, channels = super().several(f"{name}_one", term, numbers)
        look_up += [f"{name}[{index}][lane] = {channel};" for index, channel in enumerate(channels)]
        lines.append(f"float {name}[{len(channels)}][{self.lanes}];")
        lines += [f"for (int lane = 0; lane < {self.lanes}; ++lane) {{", *_indented(look_up), "}"]
        return lines, [f"{self.name}_load({name}[{index}])" for index in range(len(channels))]

    def function(self, function: Function) -> str:
        return Printer.function(self, function)  # its calls are on whole vectors already

    def _gathered(self, arguments: Sequence[Argument]) -> list[str]:
        """Return the lines that put each component of each argument in an array of lanes."""
        arrays = []
        copies = []
        for argument in arguments:
            name = argument.name
            length = max(argument.length, 1)
            arrays.append(f"float {name}_lanes[{length}][{self.lanes}]; (void){name}_lanes;")
            copies += [f"{name}_lanes[{k}][lane] = (float){name}[{length} * i + {k}];" for k in range(length)]
        return [
            *arrays,
            f"for (size_t lane = 0; lane < {self.lanes}; ++lane) {{",
            "    const size_t i = first + lane < count ? first + lane : first; // spare lanes repeat a sample",
            *_indented(copies),
            "}",
        ]

    def wrap(self, function: Function, lines: list[str], results: list[str]) -> list[str]:
        declared = [f"const {'int' if x.length == INDEX else 'float'} *{x.name}" for x in function.arguments]
        if self.reads_texels:
            declared.append("const unsigned char *texels")

        storing, numbers = self._stored("result_lanes", results)
        if len(results) in (1, 3):
            declared.append("float *results")
            copies = [f"results[{len(results)} * (first + lane) + {k}] = {x};" for k, x in enumerate(numbers)]
        else:
            declared.append(f"{self.sample_type} *results")
            drawn = f"const {self.sample_type} drawn = {self.sample_initializer(numbers)};"
            copies = [drawn, "results[first + lane] = drawn;"]
        storing += [f"for (size_t lane = 0; lane < {self.lanes} && first + lane < count; ++lane) {{"]
        storing += [*_indented(copies), "}"]

        return [
            f"static inline void {self.name}_{function.name}_many(size_t count, {', '.join(declared)})",
            *["(void)texels;"] * self.reads_texels,
            f"for (size_t first = 0; first < count; first += {self.lanes}) {{",
            *_indented([*self._gathered(function.arguments), *lines, *storing]),
            "}",
        ]


class CHeader(C):
    def unprepared_functions(self) -> list[str]:
        recorder = self.recorder
        for_many = (recorder.eval(), recorder.pdf(), recorder.sample(calls_eval=False))
        return [*super().unprepared_functions(), *map(_Wide(self).function, for_many)]

    def usage(self) -> list[str]:
        return [
            *super().usage(),
            "",
            "// Many samples at once are faster still. Each argument is an array, with one sample after another.",
            f"{self.name}_eval_many(count, to_eyes, to_lights{self.more_arguments()}, values); // and pdf, sample",
        ]
