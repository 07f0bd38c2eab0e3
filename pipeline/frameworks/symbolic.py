"""Ops that compute nothing, and record what they are asked. An export prints that record in another language."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pipeline.frameworks.symbolic_whole import Program, WholeTerm
from pipeline.model.graph import ELEMENTWISE, Block, Graph, ListBackend
from pipeline.model.latents import clamp
from pipeline.model.ops import NUMPY, Ops

MASKS = ("lt", "le", "gt", "ge", "and_", "or_", "not_")

Value = TypeVar("Value")


class ArgumentDetail(NamedTuple):
    name: str
    length: int
    component: int


class LayerDetail(NamedTuple):
    matrix: np.ndarray  # [inputs + 1, outputs], with the bias as its last row
    activation: str | None


class WholeDetail(NamedTuple):
    program: Program  # which reads the term's operands
    table: Block | None = None


class Term:
    """One number of one sample, or one truth. `op` is a name in `operator` or in Ops, or one of:

    constant, argument   `detail` is the value, or an ArgumentDetail
    layer                several numbers; `detail` is a LayerDetail
    resumed              a layer with no bias, whose last operands are the sums that its outputs start from
    texel, filtered      several numbers: a texture's bytes at (level, x, y), or at (level, s, t)
    row                  several numbers: a row of the table in `detail`
    look_up              several numbers: a row of one of the network's tables; `detail` is a WholeDetail
    to_float             a whole number as a float, which is its one channel; `detail` is a WholeDetail
    value                several numbers: the exported `eval_prepared`, at this wo
    each                 several numbers: the function named `detail`, of each operand
    channel              number `detail` of those
    """

    __array_ufunc__ = None  # so that NumPy's numbers defer to it

    def __init__(self, op: str, operands: tuple["Term", ...] = (), detail: Any = None) -> None:
        self.op = op
        self.operands = operands
        self.detail = detail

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
    """Return a term as it is, and a number or a truth as a constant."""
    if isinstance(x, Term):
        return x
    if isinstance(x, bool | np.bool_):
        return Term("constant", detail=bool(x))
    return Term("constant", detail=float(x))


NEUTRAL = {"add": 0, "mul": 1, "and_": 1, "or_": 0}  # on either side, it leaves the other operand as it is
RIGHT_NEUTRAL = {"sub": 0, "truediv": 1}  # the same, but only as the second operand
ABSORBING = {"mul": 0, "and_": 0, "or_": 1}  # it is the result, whatever the other operand


def _constant(term: Term) -> float | bool | None:
    return term.detail if term.op == "constant" else None


def _simplified_select(mask: Term, if_true: Term, if_false: Term) -> Term | None:
    if _constant(if_true) is not None and _constant(if_true) == _constant(if_false):
        return if_true
    if _constant(mask) is None:
        return None
    return if_true if _constant(mask) else if_false


def _simplified(op: str, operands: Sequence[Term]) -> Term | float | bool | None:
    """Return the result if constant operands decide it, and otherwise None."""
    if op == "select":
        return _simplified_select(*operands)
    constants = [_constant(x) for x in operands]
    if None not in constants:
        library = NUMPY if op in Ops._fields else operator
        return getattr(library, op)(*constants)
    for constant, other in zip(constants, reversed(operands), strict=True):
        if op in NEUTRAL and constant == NEUTRAL[op]:
            return other
        if op in ABSORBING and constant == ABSORBING[op]:
            return constant
    if op in RIGHT_NEUTRAL and constants[1] == RIGHT_NEUTRAL[op]:
        return operands[0]
    return None


def apply(op: str, *operands: Any) -> Term:
    """Record an operation, unless its result is known already."""
    terms = tuple(map(lift, operands))
    result = _simplified(op, terms)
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


def _minimum(x: Term, limit: float) -> Term:
    return apply("select", apply("lt", x, limit), x, limit)


_RECORDED = Ops(*(_recording(name) for name in Ops._fields))
SYMBOLIC: Ops = _RECORDED._replace(erf=_erf, tanh=_tanh, minimum=_minimum)


def activation(name: str, x: Term) -> Term:
    return ELEMENTWISE[name][1](SYMBOLIC, x)


class _Backend(ListBackend):
    ops = SYMBOLIC

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights

    def linear(self, index: int, block: Block, x: list[Term] | None, then: str | None = None) -> list[Term]:
        if x is None:
            return list(map(lift, block.of(self.weights)[-1]))
        return Term("layer", tuple(x), LayerDetail(block.of(self.weights), then)).channels(block.outputs)

    def number(self, number: float) -> list[Term]:
        return [lift(number)]

    def whole(self, numbers: Sequence[int]) -> list[Any]:
        return [WholeTerm("constant", number) for number in numbers]

    def truncate(self, x: Term) -> WholeTerm:
        return WholeTerm("truncate", x)

    def _using(self, op: str, x: WholeTerm, table: Block | None = None) -> Term:
        program, floats = x.flattened()
        return Term(op, tuple(floats) or (lift(0.0),), WholeDetail(program, table))  # Only leaves have no operand.

    def to_float(self, x: WholeTerm) -> Term:
        return self._using("to_float", x).channels(1)[0]

    def look_up(self, index: int, block: Block, rows: list[Any]) -> list[Term]:
        return [channel for row in rows for channel in self._using("look_up", row, block).channels(block.outputs)]


def run(graph: Graph, weights: np.ndarray, inputs: Sequence[Any]) -> list[Term]:
    backend = _Backend(weights)
    x = list(map(lift, inputs))
    if not graph.stages:
        return graph.evaluate(backend, x)
    for index, stage in enumerate(graph.stages):  # an activation stays with its layer, and so stays wide
        x = backend.linear(index, stage.block, x, stage.activation)
    return x


def _detail_key(term: Term) -> tuple[bytes | str, ...]:
    """Return something hashable that is equal for equal details."""
    parts = term.detail if isinstance(term.detail, tuple) else (term.detail,)
    return tuple(x.tobytes() if isinstance(x, np.ndarray) else repr(x) for x in parts)


def schedule(results: Iterable[Term]) -> tuple[list[Term], dict[Term, int]]:
    """Return the terms that these need, each after its operands; and for every term, its place among them.

    Terms that do the same to the same operands share one place.
    """
    steps: list[Term] = []
    places: dict[Term, int] = {}
    place_of_work: dict[tuple[object, ...], int] = {}
    # Depth first, with a stack of its own: a record is deeper than Python's limit on recursion.
    stack = list(results)[::-1]
    while stack:
        missing = [x for x in stack[-1].operands if x not in places]
        if missing:
            stack.extend(reversed(missing))
            continue
        term = stack.pop()
        if term in places:
            continue
        work = (term.op, _detail_key(term), *(places[x] for x in term.operands))
        if work not in place_of_work:
            place_of_work[work] = len(steps)
            steps.append(term)
        places[term] = place_of_work[work]
    return steps, places


def interpreted(results: Sequence[Term], step: Callable[[Term, list[Value]], Value]) -> list[Value]:
    """Return the values of these terms. `step(term, its operands' values)` gives one, and runs once for each place."""
    steps, places = schedule(results)
    values: list[Value] = []
    for term in steps:
        values.append(step(term, [values[places[x]] for x in term.operands]))
    return [values[places[x]] for x in results]


def rewritten(results: Sequence[Term], replace: Callable[[Term, tuple[Term, ...]], Term | None]) -> list[Term]:
    """Return a copy of a record. `replace(term, its copied operands)` gives a term's substitute, or None to keep it."""

    def copy(term: Term, operands: list[Term]) -> Term:
        substitute = replace(term, tuple(operands))
        return Term(term.op, tuple(operands), term.detail) if substitute is None else substitute

    return interpreted(results, copy)


def merged(results: Sequence[Term]) -> list[Term]:
    """Return a copy of a record in which terms that do the same work are one object, so that sets can hold them."""
    return rewritten(results, lambda term, operands: None)


def literal(number: float) -> str:
    """Return the shortest text that gives the same float32, with a point or an exponent.

    Compilers refuse or warn of what is nearly too small or too large, so that is rounded to zero or capped.
    """
    if not abs(number) > 1e-37:
        return "0.0"
    largest = float(np.finfo(np.float32).max) * 0.99
    return str(np.float32(math.copysign(min(abs(number), largest), number)))
