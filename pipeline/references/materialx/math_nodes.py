"""Arithmetic, vectors, matrices, logic and channels."""

import math
from collections.abc import Callable
from typing import Any

import drjit as dr
import mitsuba as mi

from pipeline.errors import PipelineError
from pipeline.references.materialx.graph import LENGTHS, Point

Value = Any  # an mi.ArrayXf, whose class depends on the variant
Table = dict[str, Callable[..., Any]]


def joined(*parts: Value) -> Value:
    """Return one value with the channels of all the parts, which may also be single numbers."""
    channels = []
    for part in parts:
        channels += list(part) if dr.depth_v(part) == 2 else [mi.Float(part)]
    return mi.ArrayXf(channels)


def whole_number(value: Value, name: str, limit: int) -> int:
    """Return an input that must be known before any hit, such as a count."""
    if value[0].state != dr.VarState.Literal or not 0 <= value[0][0] <= limit:
        raise PipelineError(f"the input {name!r} of a node must be a constant from 0 to {limit}.")
    return int(value[0][0])


def power(base: Value, exponent: Value) -> Value:
    """Return a power that is finite for a base of zero, and keeps the sign of a negative one if the exponent is odd."""
    magnitude = dr.select(exponent == 0, 1, dr.power(dr.maximum(dr.abs(base), 1e-37), exponent))
    magnitude = dr.select((base == 0) & (exponent > 0), 0, magnitude)
    is_odd = exponent - 2 * dr.floor(exponent / 2) == 1
    return dr.select((base < 0) & is_odd, -magnitude, magnitude)


def _truth(condition: Value) -> Value:
    return dr.select(condition, mi.ArrayXf([1.0]), mi.ArrayXf([0.0]))


def _conditional(holds: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def choose(at: Point, value1: Value, value2: Value, in1: Value = None, in2: Value = None) -> Value:
        condition = holds(value1, value2)
        return _truth(condition) if in1 is None else dr.select(condition, in1, in2)

    return choose


def _smoothstep(at: Point, x: Value, low: Value, high: Value) -> Value:
    t = (x - low) / (high - low)
    return dr.select(x >= high, 1, dr.select(x <= low, 0, t * t * (3 - 2 * t)))


def _rotate2d(at: Point, x: Value, amount: Value) -> Value:
    sine, cosine = dr.sincos(dr.deg2rad(amount[0]))
    return joined(cosine * x[0] + sine * x[1], cosine * x[1] - sine * x[0])


def _rotate3d(at: Point, x: Value, amount: Value, axis: Value) -> Value:
    sine, cosine = dr.sincos(dr.deg2rad(amount[0]))
    vector = mi.Vector3f(*x)
    axis = dr.normalize(mi.Vector3f(*axis))
    return joined(vector * cosine + dr.cross(vector, axis) * sine + axis * dr.dot(axis, vector) * (1 - cosine))


def _rows(matrix: Value) -> list[Value]:
    side = math.isqrt(len(matrix))
    entries = list(matrix)
    return [joined(*entries[row * side : (row + 1) * side]) for row in range(side)]


def _transform_matrix(at: Point, x: Value, mat: Value) -> Value:
    """Multiply a row vector by a matrix. If that has one more row, it is a translation."""
    product: Value = sum(row * joined(weight) for row, weight in zip(_rows(mat), [*x, 1.0], strict=False))
    return joined(*list(product)[: len(x)])


def _create_matrix(at: Point, **rows: Value) -> Value:
    if len(rows) == len(rows["in1"]):
        return joined(*rows.values())
    return joined(rows["in1"], 0, rows["in2"], 0, rows["in3"], 0, rows["in4"], 1)


def _extract(at: Point, x: Value, index: Value) -> Value:
    """Return a channel of a vector, or a row of a matrix."""
    length = LENGTHS[at.node.type]
    first = length * whole_number(index, "index", len(x) // length - 1)
    return joined(*list(x)[first : first + length])


def _of_each_channel(function: Callable[[Value], Value]) -> Callable[..., Value]:
    return lambda at, x: function(x)


NODES: Table = {
    "add": lambda at, in1, in2: in1 + in2,
    "subtract": lambda at, in1, in2: in1 - in2,
    "multiply": lambda at, in1, in2: in1 * in2,
    "divide": lambda at, in1, in2: in1 / in2,
    "modulo": lambda at, in1, in2: in1 - in2 * dr.floor(in1 / in2),
    "power": lambda at, in1, in2: power(in1, in2),
    "min": lambda at, in1, in2: dr.minimum(in1, in2),
    "max": lambda at, in1, in2: dr.maximum(in1, in2),
    "invert": lambda at, x, amount: amount - x,
    "clamp": lambda at, x, low, high: dr.minimum(dr.maximum(x, low), high),
    "remap": lambda at, x, inlow, inhigh, outlow, outhigh: outlow + (x - inlow) * (outhigh - outlow) / (inhigh - inlow),
    "smoothstep": _smoothstep,
    "mix": lambda at, fg, bg, mix: bg * (1 - mix) + fg * mix,
    "fract": lambda at, x: x - dr.floor(x),
    "sign": lambda at, x: dr.select(x == 0, 0, dr.sign(x)),
    "absval": _of_each_channel(dr.abs),
    "floor": _of_each_channel(dr.floor),
    "ceil": _of_each_channel(dr.ceil),
    "round": _of_each_channel(dr.round),
    "sin": _of_each_channel(dr.sin),
    "cos": _of_each_channel(dr.cos),
    "tan": _of_each_channel(dr.tan),
    "asin": _of_each_channel(dr.safe_asin),
    "acos": _of_each_channel(dr.safe_acos),
    "sqrt": _of_each_channel(dr.safe_sqrt),
    "ln": _of_each_channel(dr.log),
    "exp": _of_each_channel(dr.exp),
    "atan2": lambda at, iny, inx: dr.atan2(iny, inx),
    # Vectors and matrices.
    "normalize": lambda at, x: x / joined(dr.norm(x)),
    "magnitude": lambda at, x: joined(dr.norm(x)),
    "dotproduct": lambda at, in1, in2: joined(dr.dot(in1, in2)),
    "crossproduct": lambda at, in1, in2: joined(dr.cross(mi.Vector3f(*in1), mi.Vector3f(*in2))),
    "rotate2d": _rotate2d,
    "rotate3d": _rotate3d,
    "transformmatrix": _transform_matrix,
    "creatematrix": _create_matrix,
    "transpose": lambda at, x: joined(*(row[column] for column in range(len(_rows(x))) for row in _rows(x))),
    # Logic. A boolean is 0 or 1.
    "ifgreater": _conditional(lambda first, second: first > second),
    "ifgreatereq": _conditional(lambda first, second: first >= second),
    "ifequal": _conditional(lambda first, second: first == second),
    "and": lambda at, in1, in2: in1 * in2,
    "or": lambda at, in1, in2: dr.maximum(in1, in2),
    "not": lambda at, x: 1 - x,
    # Channels.
    "convert": lambda at, x: x,
    "extract": _extract,
    **dict.fromkeys(("combine2", "combine3", "combine4"), lambda at, **parts: joined(*parts.values())),
}
