"""A graph's arithmetic on whole numbers, from which a network computes where to look in a table.

They have 64 bits and a sign, and wrap around, as PyTorch's do. Each operation has a result for all operands, so no
model file can make a renderer divide by zero.
"""

from collections.abc import Callable

from pipeline.model.ops import Array

SIGN_BIT = 63
LARGEST_TRUNCATED = 2.0**62  # A float is limited to this before it becomes a whole number.


def negative_part(x: Array) -> Array:
    """Return min(x, 0). Shifting by SIGN_BIT gives all ones for a negative number, and otherwise zero."""
    return x & (x >> SIGN_BIT)


def _floor_divide(a: Array, b: Array) -> Array:
    """Return floor(a / b), for a b of at least 1. A library's own `//` may round down, or towards zero."""
    b = b - negative_part(b)  # In two steps, so that nothing overflows.
    b = b - negative_part(b - 1)
    quotient = a // b
    return quotient + ((a - quotient * b) >> SIGN_BIT)


ON_WHOLE_NUMBERS: dict[str, Callable[[Array, Array], Array]] = {
    "whole_add": lambda a, b: a + b,
    "whole_sub": lambda a, b: a - b,
    "whole_mul": lambda a, b: a * b,
    "whole_div": _floor_divide,
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "shift_left": lambda a, b: a << (b & SIGN_BIT),
    "shift_right": lambda a, b: a >> (b & SIGN_BIT),
}
