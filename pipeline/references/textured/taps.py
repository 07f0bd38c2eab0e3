"""Adding up many evaluations of a material inside one kernel. Each is called a tap, as in a texture filter."""

from collections.abc import Callable

import drjit as dr
import mitsuba as mi

Term = Callable[["mi.UInt32"], list["mi.Float"]]

UNROLLED = 16  # The most terms for a user's own code, whose loop is written out in the kernel's source.


def total(
    term: Term, results: int, count: "mi.UInt32", lanes: int, is_builtin: bool, sampler: "mi.Sampler | None" = None
) -> list["mi.Float"]:
    """Return term(0) + ... + term(count - 1), for each of its results. Lanes may differ in `count`.

    `sampler` is the one that the terms draw from, if they do. A symbolic loop must know all that changes in it.
    """

    def add(number: "mi.UInt32", sums: list["mi.Float"], sampler: "mi.Sampler | None") -> tuple:
        added = [x + dr.select(number < count, y, 0) for x, y in zip(sums, term(number), strict=True)]
        return number + 1, added, sampler

    state = (dr.zeros(mi.UInt32, lanes), [dr.zeros(mi.Float, lanes) for _ in range(results)], sampler)
    if is_builtin:
        state = dr.while_loop(state, lambda number, *_: number < count, add)
    else:
        for _ in range(UNROLLED):
            state = add(*state)
    _, sums, _ = state
    return sums
