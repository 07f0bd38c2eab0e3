"""PyTorch's operators on tensors of integers, by their ATen names. A hash is made of these."""

import math
from collections.abc import Callable
from typing import Any

import torch

from pipeline.frameworks.operators import ARITHMETIC
from pipeline.frameworks.wires import Operand, WholeWires, Wires
from pipeline.model.whole_numbers import SIGN_BIT, negative_part

BITS = 64


def is_whole(x: Any) -> bool:
    """Tell whether wires, a number, a tensor or a dtype are of integers. Truths are not."""
    dtype = getattr(x, "dtype", x)
    if isinstance(dtype, torch.dtype):
        return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)
    return isinstance(x, WholeWires) or type(x) is int


def wrapped(x: WholeWires, dtype: torch.dtype) -> WholeWires:
    """Return what is left of 64 bits in a narrower type."""
    spare = BITS - 8 * dtype.itemsize
    if not spare:
        return x
    return (x << spare) >> spare if dtype.is_signed else x & (2 ** (BITS - spare) - 1)


def _smaller(a: WholeWires, b: Operand) -> WholeWires:
    return negative_part(a - b) + b


def _larger(a: WholeWires, b: Operand) -> WholeWires:
    return a - negative_part(a - b)


def _clamp(x: WholeWires, min: Operand | None = None, max: Operand | None = None) -> WholeWires:
    x = x if min is None else _larger(x, min)
    return x if max is None else _smaller(x, max)


def _floor_divide(a: WholeWires, b: Operand) -> WholeWires:
    if not isinstance(b, Wires) and (torch.as_tensor(b) < 1).any():
        raise ValueError("a graph divides only by positive integers")
    return a.apply("whole_div", b)


def _remainder(a: WholeWires, b: Operand) -> WholeWires:
    if not isinstance(b, Wires):
        divisor = torch.as_tensor(b).long()
        if ((divisor > 0) & (divisor & (divisor - 1) == 0)).all():  # A mask is far quicker than a division.
            return a & (divisor - 1)
    return a - _floor_divide(a, b) * b


def _divide(a: WholeWires, b: Operand, rounding_mode: str) -> WholeWires:
    if rounding_mode == "trunc":  # A negative number is rounded up.
        a = a + ((a >> SIGN_BIT) & (a.operand(b) - 1))
    return _floor_divide(a, b)


def _where(condition: WholeWires, a: Operand, b: Operand) -> WholeWires:
    return condition * (condition.operand(a) - b) + b


def _power(x: WholeWires, exponent: int) -> WholeWires:
    return math.prod([x] * exponent, start=x.operand(1))


# The first operand of each is wires of whole numbers.
WHOLE_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: ARITHMETIC[name] for name in ("add", "sub", "mul", "neg", "sum")},  # as for floats
    **dict.fromkeys(("floor", "ceil", "round", "trunc"), lambda x: x),
    **dict.fromkeys(("lshift", "bitwise_left_shift"), lambda a, b: a << b),
    **dict.fromkeys(("rshift", "bitwise_right_shift"), lambda a, b: a >> b),
    "rsub": lambda a, b: a.operand(b) - a,
    "abs": lambda x: x - negative_part(x) * 2,
    "div": _divide,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": lambda a, b: a - _divide(a, b, "trunc") * b,
    "pow": _power,
    "exp2": lambda x: x.operand(1) << x,
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a.apply("or", b),
    "bitwise_xor": lambda a, b: a.apply("xor", b),
    "bitwise_not": lambda x: x.apply("xor", -1),
    "where": _where,
    "masked_fill": lambda x, mask, value: _where(x.operand(mask), value, x),
    "maximum": _larger,
    "minimum": _smaller,
    "clamp": _clamp,
    "clamp_min": _larger,
    "clamp_max": _smaller,
}
