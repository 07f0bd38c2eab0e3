"""Dividing recorded functions into the work of a hit, which `prepare` does once, and the work of each query.

The division looks only at which arguments a term depends on. So it holds for every kind of model and of lobe.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.exports.functions import PREPARE, PREPARED, Argument, Function
from pipeline.frameworks import symbolic
from pipeline.frameworks.symbolic import MASKS, SYMBOLIC, LayerDetail, Term, lift

MIN_FIXED_INPUTS = 4  # of a layer. With fewer, their products cost no more than storing and loading the sums


class Split(NamedTuple):
    prepare: Function  # its results fill whole vectors of four numbers
    functions: list[Function]  # each takes those results in place of the fixed arguments


def _terms_of_queries(results: Sequence[Term], fixed: Collection[Argument]) -> set[Term]:
    """Return the terms of a merged record that depend on an argument that is not fixed."""
    fixed_names = {argument.name for argument in fixed}
    found: set[Term] = set()
    steps, _ = symbolic.schedule(results)
    for term in steps:
        is_query = term.op == "argument" and term.detail.name not in fixed_names
        if is_query or term.op == "value" or found.intersection(term.operands):
            found.add(term)
    return found


def _with_divided_layers(results: Sequence[Term], fixed: Collection[Argument]) -> list[Term]:
    """Divide each layer that has both kinds of input. One part sums the fixed inputs, and the other resumes from it."""
    results = symbolic.merged(results)
    of_queries = _terms_of_queries(results, fixed)

    def divided(term: Term, inputs: tuple[Term, ...]) -> Term | None:
        if term.op != "layer" or term not in of_queries:
            return None
        fixed_rows = [row for row, x in enumerate(term.operands) if x not in of_queries]
        query_rows = [row for row, x in enumerate(term.operands) if x in of_queries]
        if len(fixed_rows) < MIN_FIXED_INPUTS:
            return None

        matrix, activation = term.detail
        with_bias = matrix[[*fixed_rows, -1]]
        without_bias = np.pad(matrix[query_rows], ((0, 1), (0, 0)))
        first_part = Term("layer", tuple(inputs[row] for row in fixed_rows), LayerDetail(with_bias, None))
        operands = (*(inputs[row] for row in query_rows), *first_part.channels(matrix.shape[1]))
        return Term("resumed", operands, LayerDetail(without_bias, activation))

    return symbolic.merged(symbolic.rewritten(results, divided))


def _terms_of_the_hit(results: Sequence[Term], frequent: Sequence[Term], fixed: Collection[Argument]) -> set[Term]:
    """Return the terms that `prepare` works out: all that it can for `frequent`, and every look-up and layer."""
    of_queries = _terms_of_queries(results, fixed)
    steps, _ = symbolic.schedule(results)
    always = [term for term in steps if term.op in ("argument", "channel") and term not in of_queries]
    needed, _ = symbolic.schedule([*frequent, *always])
    return {term for term in needed if term not in of_queries and term.op != "constant"}


def _terms_to_store(results: Sequence[Term], of_the_hit: set[Term]) -> list[Term]:
    """Return the terms of the hit that a query reads. A layer's sums come first, so that they lie in whole vectors."""
    steps, _ = symbolic.schedule(results)
    sums = [x for term in steps if term.op == "resumed" for x in term.operands[len(term.detail.matrix) - 1 :]]
    operands = [x for term in steps if term not in of_the_hit for x in term.operands]
    return [term for term in dict.fromkeys([*sums, *operands, *results]) if term in of_the_hit]


def split(functions: Sequence[Function], fixed: Sequence[Argument], rare: Sequence[Function] = ()) -> Split:
    """Return `prepare`, which takes the `fixed` arguments, and each function in the form that takes its results.

    The `rare` functions use those results too, but `prepare` does no arithmetic for their sake alone.
    """
    everything = [*functions, *rare]
    results = _with_divided_layers([term for function in everything for term in function.results], fixed)
    frequent_count = sum(len(function.results) for function in functions)
    stored = _terms_to_store(results, _terms_of_the_hit(results, results[:frequent_count], fixed))

    # `prepare` gives numbers only, so a truth is stored as 1 or 0.
    numbers = [SYMBOLIC.select(term, 1.0, 0.0) if term.op in MASKS else term for term in stored]
    numbers += [lift(0.0)] * (-len(numbers) % 4 if numbers else 4)
    prepared = Argument(PREPARED, len(numbers))
    readings = {
        term: number > 0 if term.op in MASKS else number for term, number in zip(stored, prepared.terms(), strict=False)
    }
    remaining = iter(symbolic.rewritten(results, lambda term, operands: readings.get(term)))
    prepared_forms = [
        Function(
            name=f"{function.name}_{PREPARED}",
            arguments=(prepared, *(x for x in function.arguments if x not in fixed)),
            results=[next(remaining) for _ in function.results],
        )
        for function in everything
    ]
    return Split(Function(PREPARE, tuple(fixed), numbers), prepared_forms)
