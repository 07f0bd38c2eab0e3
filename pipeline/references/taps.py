"""Summing many evaluations of a material inside one kernel."""

from collections.abc import Callable

import drjit as dr
import mitsuba as mi

Term = Callable[["mi.UInt32"], list["mi.Float"]]

UNROLLED = 16  # the most terms for a user's own code, which may do what a symbolic loop forbids


def total(term: Term, results: int, count: "mi.UInt32", lanes: int, is_native: bool) -> list["mi.Float"]:
    """term(0) + ... + term(count - 1), for each of its results. Lanes may differ in `count`."""

    def add(number: "mi.UInt32", sums: list["mi.Float"]) -> tuple["mi.UInt32", list["mi.Float"]]:
        return number + 1, [x + dr.select(number < count, y, 0) for x, y in zip(sums, term(number), strict=True)]

    state = (dr.zeros(mi.UInt32, lanes), [dr.zeros(mi.Float, lanes) for _ in range(results)])
    if is_native:
        return dr.while_loop(state, lambda number, _: number < count, add)[1]
    for _ in range(UNROLLED):
        state = add(*state)
    return state[1]
