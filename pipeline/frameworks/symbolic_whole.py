"""Whole numbers in a record of `symbolic.py`.

A recorded term is always a float or a truth. So all the arithmetic that leads from some floats to one whole number is
kept as a small program, which is the detail of the term that uses that number.
"""

from typing import Any, NamedTuple

OPERATORS = ("add", "sub", "mul", "floordiv", "and", "or", "xor", "lshift", "rshift")  # as Python names them


class Instruction(NamedTuple):
    """`op` is one of OPERATORS, of the results of the two earlier instructions in `arguments`, or one of:

    constant   the number in `arguments`
    truncate   the term's operand that `arguments` numbers, rounded towards zero

    `floordiv` may round either way, and its divisor is positive. A shift is by less than 64.
    """

    op: str
    arguments: tuple[int, ...]


Program = tuple[Instruction, ...]  # Its result is that of the last.


class WholeTerm:
    """One whole number of one sample."""

    def __init__(self, op: str, *operands: Any) -> None:
        self.op = op
        self.operands = operands

    def flattened(self) -> tuple[Program, list[Any]]:
        """Return the program that computes it, and the float terms that this reads."""
        places: dict[Instruction, int] = {}
        known: dict[WholeTerm, int] = {}
        floats: dict[Any, int] = {}

        def place_of(term: WholeTerm) -> int:
            if term not in known:
                if term.op == "truncate":
                    arguments: tuple[int, ...] = (floats.setdefault(term.operands[0], len(floats)),)
                else:
                    arguments = term.operands if term.op == "constant" else tuple(map(place_of, term.operands))
                known[term] = places.setdefault(Instruction(term.op, arguments), len(places))
            return known[term]

        place_of(self)
        return tuple(places), list(floats)


def _recording(op: str) -> Any:
    return lambda a, b: WholeTerm(op, a, b if isinstance(b, WholeTerm) else WholeTerm("constant", b))


for _op in OPERATORS:
    setattr(WholeTerm, f"__{_op}__", _recording(_op))
