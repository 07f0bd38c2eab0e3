"""Differentiating a record of `symbolic.py` in reverse mode, as autograd does. The derivatives are records too."""

from collections.abc import Callable, Sequence
from typing import Any

from pipeline.frameworks.symbolic import MASKS, SYMBOLIC, Term, lift, schedule

select = SYMBOLIC.select

# A rule takes the slope by an operation's result y, then y, and then its operands. It gives the slope by each operand.
RULES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda slope, y, a, b: (slope, slope),
    "sub": lambda slope, y, a, b: (slope, -slope),
    "mul": lambda slope, y, a, b: (slope * b, slope * a),
    "truediv": lambda slope, y, a, b: (slope / b, -(slope / b) * y),
    "neg": lambda slope, y, x: (-slope,),
    "abs": lambda slope, y, x: (select(x < 0, -slope, slope),),
    "relu": lambda slope, y, x: (select(x > 0, slope, 0.0),),
    "sqrt": lambda slope, y, x: (0.5 * slope / y,),
    "exp": lambda slope, y, x: (slope * y,),
    "log": lambda slope, y, x: (slope / x,),
    "select": lambda slope, y, mask, a, b: (0.0, select(mask, slope, 0.0), select(mask, 0.0, slope)),
}


def gradient(result: Term, variables: Sequence[Term]) -> list[Term]:
    """Return the derivative of a result by each of these terms."""
    steps, places = schedule([*variables, result])

    # Forwards: find what depends on the variables. A truth has no slope.
    dependent = {places[x] for x in variables}
    for place, term in enumerate(steps):
        if term.op not in MASKS and any(places[x] in dependent for x in term.operands):
            dependent.add(place)

    # Backwards: each of those terms hands its slope on to its operands.
    slopes: list[Any] = [lift(0.0)] * len(steps)
    slopes[places[result]] = lift(1.0)
    for place in sorted(dependent, reverse=True):
        term = steps[place]
        if term.operands:
            for operand, slope in zip(term.operands, RULES[term.op](slopes[place], term, *term.operands), strict=True):
                slopes[places[operand]] += slope
    return [slopes[places[x]] for x in variables]
