"""ONNX. Each number is a column [N, 1], and a layer is one matrix product."""

from typing import Any

import numpy as np

from pipeline.backends import symbolic
from pipeline.backends.symbolic import Term
from pipeline.errors import PipelineError
from pipeline.model.model_file import Model
from pipeline.targets.functions import INDEX, Recorder, axes

OPSET, IR_VERSION = 17, 8
# The others are their own names, capitalised.
OPERATORS = {"truediv": "Div", "and_": "And", "or_": "Or", "not_": "Not", "select": "Where"}
OPERATORS |= {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}


class _Builder:
    def __init__(self, onnx: Any, recorder: Recorder) -> None:
        self.onnx, self.texture = onnx, recorder.texture
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.texels = self.constant(self.texture.texels) if self.texture else ""

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [name := f"t{len(self.nodes)}"], **attributes))
        return name

    def constant(self, value: Any) -> str:
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(value), name := f"c{len(self.constants)}"))
        return name

    def column(self, x: str, index: int) -> str:
        return self.node("Gather", x, self.constant([index]), axis=1)

    def joined(self, terms: tuple[Term, ...] | list[Term], columns: list[str]) -> str:
        parent = terms[0].operands[0] if terms[0].op == "channel" else None
        is_layer = parent is not None and parent.op == "layer" and len(terms) == parent.detail[0].shape[1]
        if is_layer and all(
            x.op == "channel" and x.operands[0] is parent and x.detail == i for i, x in enumerate(terms)
        ):
            return next(node.input[0] for node in reversed(self.nodes) if node.output[0] == columns[0])
        shape = self.node("Shape", self.column("wi", 0)) if any(x.op == "constant" for x in terms) else ""
        wide = (
            self.node("Expand", name, shape) if x.op == "constant" else name
            for x, name in zip(terms, columns, strict=True)
        )
        return self.node("Concat", *wide, axis=1)

    def rows(self, table: str, index: str) -> str:
        return self.node("Cast", self.node("GatherND", table, index), to=self.onnx.TensorProto.FLOAT)

    def whole(self, x: str) -> str:
        return self.node("Cast", x, to=self.onnx.TensorProto.INT64)

    def step(self, term: Term, operands: list[str], given: str = "") -> str:
        """`given` stands for a nameless argument, as an activation has."""
        if term.op == "constant":
            return self.constant(
                term.detail if isinstance(term.detail, bool) else np.float32(symbolic.literal(term.detail))
            )
        if term.op == "argument":
            if given:
                return given
            name, length, index = term.detail
            x = self.column(name, index) if length > 1 else self.node("Unsqueeze", name, self.constant([1]))
            return self.node("Cast", x, to=self.onnx.TensorProto.FLOAT) if length == INDEX else x
        if term.op == "channel":
            return self.column(operands[0], term.detail)
        if term.op == "row":
            return self.rows(self.constant(term.detail), self.whole(operands[0]))
        if term.op == "texel" and self.texture:
            level, x, y = map(self.whole, operands)
            start, width = (
                self.node("Gather", self.constant(table), level)
                for table in (self.texture.grid.starts, np.array(self.texture.grid.sizes)[:, 0])
            )
            return self.rows(self.texels, self.node("Add", self.node("Add", start, x), self.node("Mul", y, width)))
        if term.op == "layer":
            matrix, activation = term.detail
            y = self.node(
                "Gemm", self.joined(term.operands, operands), self.constant(matrix[:-1]), self.constant(matrix[-1])
            )
            return self.evaluate([symbolic.activation(activation, Term("argument"))], y)[0] if activation else y
        return self.node(OPERATORS.get(term.op, term.op.capitalize()), *operands)

    def evaluate(self, results: list[Term], given: str = "") -> list[str]:
        (steps, places), names = symbolic.schedule(results), []  # type: ignore[var-annotated]
        for term in steps:
            names.append(self.step(term, [names[places[x]] for x in term.operands], given))
        return [names[places[x]] for x in results]

    def needed(self, output: str) -> tuple[list[Any], list[Any]]:
        """The nodes and constants that it depends on."""
        wanted, nodes = {output}, []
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
    builder, function, helper = _Builder(onnx, recorder), recorder.eval(), onnx.helper
    value = builder.joined(function.results, builder.evaluate(function.results))
    builder.nodes.append(helper.make_node("Identity", [value], ["value"]))

    def described(name: str, length: int) -> Any:
        kind = onnx.TensorProto.INT64 if length == INDEX else onnx.TensorProto.FLOAT
        return helper.make_tensor_value_info(name, kind, ["N", length] if length > 1 else ["N"])

    nodes, constants = builder.needed("value")
    graph = helper.make_graph(
        nodes, name, [described(*x[:2]) for x in function.arguments], [described("value", 3)], constants
    )
    note = f"{model.material.get('name')!a}: the BSDF times |cos| of wo.\n{axes(model)}"
    made = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION, doc_string=note
    )
    return made.SerializeToString()
