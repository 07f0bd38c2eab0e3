"""ONNX. Each number is a column [N, 1], and a layer is one matrix product."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pipeline.errors import PipelineError
from pipeline.exports.functions import INDEX, Argument, Recorder, axes
from pipeline.frameworks import symbolic
from pipeline.frameworks.symbolic import Term
from pipeline.frameworks.symbolic_whole import Program
from pipeline.model.model_file import Model

OPSET = 17
OPSET_OF_BITS = 18  # the first with bitwise operators
IR_VERSION = 8
# The others are their own names, capitalised.
OPERATORS = {"truediv": "Div", "and_": "And", "or_": "Or", "not_": "Not", "select": "Where"}
OPERATORS |= {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
WHOLE_OPERATORS = {"add": "Add", "sub": "Sub", "mul": "Mul", "floordiv": "Div"}
WHOLE_OPERATORS |= {"and": "BitwiseAnd", "or": "BitwiseOr", "xor": "BitwiseXor"}


def _is_whole_layer(terms: Sequence[Term]) -> bool:
    """Tell whether these are all the outputs of one layer, in order."""
    if any(term.op != "channel" for term in terms):
        return False
    parent = terms[0].operands[0]
    if parent.op != "layer" or len(terms) != parent.detail.matrix.shape[1]:
        return False
    return all(term.operands[0] is parent and term.detail == index for index, term in enumerate(terms))


class _Builder:
    """Adds ONNX nodes for recorded terms. Its methods take and return the names of tensors."""

    def __init__(self, onnx: Any, recorder: Recorder) -> None:
        self.onnx = onnx
        self.texture = recorder.texture
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.matrix_of: dict[str, str] = {}  # for each column, the tensor that it was taken from
        self.texels = self.constant(self.texture.texels) if self.texture else ""
        model = recorder.model
        self.tables = {table: self.constant(table.of(model.fixed_weights)[:-1]) for table in model.graph.tables}

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        array = np.asarray(value)
        if array.dtype.kind == "i":  # ONNX wants its indices in 64 bits, and on Windows NumPy 1 gives 32.
            array = array.astype(np.int64)
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def column(self, matrix: str, index: int) -> str:
        name = self.node("Gather", matrix, self.constant([index]), axis=1)
        self.matrix_of[name] = matrix
        return name

    def joined(self, terms: Sequence[Term], columns: list[str]) -> str:
        """Join the terms' columns into a matrix [N, terms]."""
        if _is_whole_layer(terms):
            return self.matrix_of[columns[0]]
        # A constant is one number, and must be repeated for each sample.
        if any(term.op == "constant" for term in terms):
            shape = self.node("Shape", self.column("wi", 0))
            columns = [
                self.node("Expand", column, shape) if term.op == "constant" else column
                for term, column in zip(terms, columns, strict=True)
            ]
        return self.node("Concat", *columns, axis=1)

    def rows(self, table: str, index: str) -> str:
        return self.node("Cast", self.node("GatherND", table, index), to=self.onnx.TensorProto.FLOAT)

    def whole(self, x: str) -> str:
        return self.node("Cast", x, to=self.onnx.TensorProto.INT64)

    def argument(self, name: str, length: int, component: int) -> str:
        if length > 1:
            return self.column(name, component)
        column = self.node("Unsqueeze", name, self.constant([1]))
        return self.node("Cast", column, to=self.onnx.TensorProto.FLOAT) if length == INDEX else column

    def texel(self, operands: list[str]) -> str:
        assert self.texture
        grid = self.texture.grid
        level, x, y = map(self.whole, operands)
        start = self.node("Gather", self.constant(grid.starts), level)
        width = self.node("Gather", self.constant(np.array(grid.sizes)[:, 0]), level)
        index = self.node("Add", self.node("Add", start, x), self.node("Mul", y, width))
        return self.rows(self.texels, index)

    def shifted(self, op: str, x: str, count: str) -> str:
        """ONNX shifts only unsigned numbers. So a negative one is inverted before a shift to the right, and after."""
        types = self.onnx.TensorProto
        if op == "rshift":
            sign = self.node("Neg", self.whole(self.node("Less", x, self.constant(0))))
            x = self.node("BitwiseXor", x, sign)
        unsigned = (self.node("Cast", operand, to=types.UINT64) for operand in (x, count))
        x = self.whole(self.node("BitShift", *unsigned, direction="RIGHT" if op == "rshift" else "LEFT"))
        return self.node("BitwiseXor", x, sign) if op == "rshift" else x

    def program(self, program: Program, operands: list[str]) -> str:
        """Add the nodes that work out a whole number from floats."""
        names: list[str] = []
        for op, arguments in program:
            if op == "constant":
                names.append(self.constant(np.array([arguments], np.int64)))
            elif op == "truncate":
                names.append(self.whole(operands[arguments[0]]))
            elif op in WHOLE_OPERATORS:
                names.append(self.node(WHOLE_OPERATORS[op], *(names[place] for place in arguments)))
            else:
                names.append(self.shifted(op, *(names[place] for place in arguments)))
        return self.node("Expand", names[-1], self.node("Shape", self.column("wi", 0)))  # It may be a constant.

    def look_up(self, term: Term, operands: list[str]) -> str:
        program, table = term.detail
        row = self.node("Clip", self.program(program, operands), self.constant(0), self.constant(table.inputs - 1))
        return self.rows(self.tables[table], row)

    def layer(self, term: Term, operands: list[str]) -> str:
        matrix, activation = term.detail
        inputs = self.joined(term.operands, operands)
        outputs = self.node("Gemm", inputs, self.constant(matrix[:-1]), self.constant(matrix[-1]))
        if activation:
            activated = symbolic.activation(activation, Term("argument"))
            (outputs,) = symbolic.interpreted([activated], partial(self.step, given=outputs))
        return outputs

    def step(self, term: Term, operands: list[str], given: str = "") -> str:
        """Add the nodes of one term. `given` stands for a nameless argument, as an activation has."""
        match term.op:
            case "constant" if isinstance(term.detail, bool):
                return self.constant(term.detail)
            case "constant":
                return self.constant(np.float32(symbolic.literal(term.detail)))
            case "argument":
                return given or self.argument(*term.detail)
            case "channel":
                return self.column(operands[0], term.detail)
            case "row":
                return self.rows(self.constant(term.detail), self.whole(operands[0]))
            case "to_float":
                return self.node("Cast", self.program(term.detail.program, operands), to=self.onnx.TensorProto.FLOAT)
            case "look_up":
                return self.look_up(term, operands)
            case "texel":
                return self.texel(operands)
            case "layer":
                return self.layer(term, operands)
        return self.node(OPERATORS.get(term.op, term.op.capitalize()), *operands)

    def needed(self, output: str) -> tuple[list[Any], list[Any]]:
        """Return the nodes and the constants that a tensor depends on."""
        wanted = {output}
        nodes = []
        for node in reversed(self.nodes):
            if node.output[0] in wanted:
                wanted.update(node.input)
                nodes.append(node)
        return nodes[::-1], [x for x in self.constants if x.name in wanted]


def onnx_bytes(model: Model, name: str) -> bytes:
    try:
        import onnx
    except ImportError:
        raise PipelineError('to=onnx needs the onnx package. Install it with pip install ".[onnx]".') from None
    recorder = Recorder(model, has_samplers=False)
    builder = _Builder(onnx, recorder)
    function = recorder.eval()
    helper = onnx.helper
    value = builder.joined(function.results, symbolic.interpreted(function.results, builder.step))
    builder.nodes.append(helper.make_node("Identity", [value], ["value"]))

    def described(argument: Argument) -> Any:
        kind = onnx.TensorProto.INT64 if argument.length == INDEX else onnx.TensorProto.FLOAT
        shape = ["N", argument.length] if argument.length > 1 else ["N"]
        return helper.make_tensor_value_info(argument.name, kind, shape)

    nodes, constants = builder.needed("value")
    inputs = [described(argument) for argument in function.arguments]
    graph = helper.make_graph(nodes, name, inputs, [described(Argument("value", 3))], constants)
    note = f"{model.material.get('name')!a}: the BSDF times |cos| of wo.\n{axes(model)}"
    opset = OPSET_OF_BITS if model.graph.has_whole_numbers else OPSET
    made = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=IR_VERSION, doc_string=note
    )
    return made.SerializeToString()
