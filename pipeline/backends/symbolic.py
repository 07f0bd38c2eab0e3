"""Ops that compute nothing, and record what they are asked. An export prints that record in another language."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from pipeline.model.graph import ELEMENTWISE, Block, Graph
from pipeline.model.latents import clamp
from pipeline.model.ops import NUMPY, Ops

MASKS = ("lt", "le", "gt", "ge", "and_", "or_", "not_")


class Term:
    """One number of one sample, or one truth. `op` is a name in `operator` or in Ops, or one of:

    constant, argument   `detail` is the value, or the argument's name and component
    layer                several numbers; `detail` is the matrix, with the bias as its last row, and the activation
    texel, filtered      several numbers: a texture's bytes at (level, x, y), or at (level, s, t)
    row                  several numbers: a row of the table in `detail`
    value                several numbers: the exported `eval`, at this wo
    channel              number `detail` of those
    """

    __array_ufunc__ = None  # so that NumPy's numbers defer to it

    def __init__(self, op: str, operands: tuple["Term", ...] = (), detail: Any = None) -> None:
        self.op, self.operands, self.detail = op, operands, detail

    def __bool__(self) -> bool:
        raise TypeError("a recorded number cannot decide a Python branch")

    def channels(self, count: int) -> list["Term"]:
        return [Term("channel", (self,), index) for index in range(count)]

    def __neg__(self) -> "Term":
        return apply("neg", self)

    def __abs__(self) -> "Term":
        return apply("abs", self)

    def __invert__(self) -> "Term":
        return apply("not_", self)


def lift(x: Any) -> Term:
    return (
        x if isinstance(x, Term) else Term("constant", detail=bool(x) if isinstance(x, bool | np.bool_) else float(x))
    )


def _shortcut(op: str, operands: Sequence[Term]) -> Any:
    """The result, where a constant operand makes it plain."""
    known = [x.detail if x.op == "constant" else None for x in operands]
    if op == "select":
        is_same = known[1] is not None and known[1] == known[2]
        return operands[1] if is_same or known[0] else None if known[0] is None else operands[2]
    if None not in known:
        return getattr(NUMPY if op in Ops._fields else operator, op)(*known)
    neutral, absorbing = {"add": (0, None), "mul": (1, 0), "and_": (1, 0), "or_": (0, 1)}.get(op, (None, None))
    for constant, other in zip(known, operands[::-1], strict=True):
        if constant is not None and constant in (neutral, absorbing):
            return other if constant == neutral else constant
    return operands[0] if (op, known[-1]) in (("sub", 0), ("truediv", 1)) else None


def apply(op: str, *operands: Any) -> Term:
    terms = tuple(map(lift, operands))
    result = _shortcut(op, terms)
    return Term(op, terms) if result is None else lift(result)


def _recording(op: str, is_reflected: bool = False) -> Callable[..., Term]:
    return lambda *operands: apply(op, *(operands[::-1] if is_reflected else operands))


for _op in ("add", "sub", "mul", "truediv", "and_", "or_"):
    setattr(Term, f"__{_op.rstrip('_')}__", _recording(_op))
    setattr(Term, f"__r{_op.rstrip('_')}__", _recording(_op, is_reflected=True))
for _op in ("lt", "le", "gt", "ge"):
    setattr(Term, f"__{_op}__", _recording(_op))


def _erf(x: Any) -> Term:
    """No shading language has it. This is within 1.5e-7 (Abramowitz and Stegun, 7.1.26)."""
    t = 1 / (1 + 0.3275911 * abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    size = 1 - series * SYMBOLIC.exp(-x * x)
    return apply("select", apply("lt", x, 0), -size, size)


def _tanh(x: Term) -> Term:
    return apply("tanh", clamp(SYMBOLIC, lift(x), -15.0, 15.0))  # some drivers overflow beyond


SYMBOLIC: Ops = Ops(**{name: _recording(name) for name in Ops._fields} | {"erf": _erf, "tanh": _tanh})


def activation(name: str, x: Term) -> Term:
    return ELEMENTWISE[name][1](SYMBOLIC, x)


class _Backend:
    """A value is a list with a term for each channel."""

    ops = SYMBOLIC

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights

    def linear(self, index: int, block: Block, x: list[Term] | None, then: str | None = None) -> list[Term]:
        if x is None:
            return list(map(lift, block.of(self.weights)[-1]))
        return Term("layer", tuple(x), (block.of(self.weights), then)).channels(block.outputs)

    def take(self, values: Sequence[list[Term]], channels: Sequence[int]) -> list[Term]:
        joined = [channel for value in values for channel in value]
        return [joined[channel] for channel in channels]

    def sum(self, x: list[Any], group: int) -> list[Term]:
        return [sum(x[first + 1 : first + group], x[first]) for first in range(0, len(x), group)]

    def number(self, number: float) -> list[Term]:
        return [lift(number)]

    def map(self, function: Callable[..., Term], values: Sequence[list[Term]]) -> list[Term]:
        return [function(*(value[i % len(value)] for value in values)) for i in range(max(map(len, values)))]


def run(graph: Graph, weights: np.ndarray, inputs: Sequence[Any]) -> list[Term]:
    backend, x = _Backend(weights), list(map(lift, inputs))
    if not graph.stages:
        return graph.evaluate(backend, x)
    for index, stage in enumerate(graph.stages):  # an activation stays with its layer, and so stays wide
        x = backend.linear(index, stage.block, x, stage.activation)
    return x


def schedule(results: Iterable[Term]) -> tuple[list[Term], dict[Term, int]]:
    """The terms that these need, each once and after its operands; and for every term, its place among them."""
    steps: list[Term] = []
    places: dict[Term, int] = {}
    seen: dict[Any, int] = {}
    pending = list(results)[::-1]
    while pending:
        term = pending[-1]
        if missing := [x for x in term.operands if x not in places]:
            pending += missing[::-1]
        elif pending.pop() not in places:
            parts = term.detail if isinstance(term.detail, tuple) else (term.detail,)
            detail = tuple(x.tobytes() if isinstance(x, np.ndarray) else repr(x) for x in parts)
            places[term] = seen.setdefault((term.op, detail, *(places[x] for x in term.operands)), len(steps))
            steps += [term] if places[term] == len(steps) else []
    return steps, places


def literal(number: float) -> str:
    """The shortest text that gives the same float32, with a point or an exponent."""
    largest = float(np.finfo(np.float32).max) * 0.99
    return str(np.float32(math.copysign(min(abs(number), largest), number) if abs(number) > 1e-37 else 0))
