"""Every public name of a release still works. released_names.py lists them: add to the list, and never remove."""

import dataclasses
import functools
import importlib.util
import inspect
import operator
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import preset

from pipeline import moved
from pipeline.references.rows import Rows

LINES = (Path(__file__).parent / "formats/released-names.txt").read_text().splitlines()
RELEASED = dict(line.split(": ") for line in LINES)
# These need Triton or JAX, which are slow to import, and are not on every platform.
HEAVY = ("engines.cuda.fused", "engines.cuda.kernels", "engines.cuda.soap", "benchmark.in_jax")


def arguments_of(function):
    """Return the names that a function or a class takes, with the released ones that moved.py forwards."""
    if hasattr(function, "arg_names"):  # a Triton kernel
        return set(function.arg_names)
    function = getattr(function, "fn", function)  # one in Triton's interpreter
    names = set(inspect.signature(function).parameters)
    if change := moved.LOST_FIELDS.get(f"{function.__module__}.{function.__name__}".removeprefix("pipeline.")):
        names.update(change[1])
    for part in (function.__init__, function.__new__) if inspect.isclass(function) else (function,):
        place = f"{getattr(part, '__module__', '')}:{part.__qualname__}".removeprefix("pipeline.")
        if inspect.isclass(function) and issubclass(function, tuple):  # its __new__ has no module of ours
            place = f"{function.__module__}:{function.__name__}.__new__".removeprefix("pipeline.")
        names.update(moved.RENAMED_ARGUMENTS.get(place, ()))
    return names


def missing_from(place):
    module = importlib.import_module(f"pipeline.{place}")
    for entry in RELEASED[place].split():
        name, _, arguments = entry.removesuffix(")").partition("(")
        try:
            found = operator.attrgetter(name)(module)
        except AttributeError:
            yield f"{place}.{name}"
            continue
        if arguments and isinstance(found, property):  # it forwards a renamed method: ask it on the class
            found = found.fget(getattr(module, name.partition(".")[0]))
        if arguments:
            taken = arguments_of(found)
            yield from (f"{place}.{name}({argument})" for argument in arguments.split(",") if argument not in taken)


def test_released_names_and_arguments_are_still_there():
    assert {name for place in RELEASED if place not in HEAVY for name in missing_from(place)} == set()


@pytest.mark.slow
@pytest.mark.triton
@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is installed on Linux, or for a GPU")
def test_those_that_need_triton_or_jax_import():
    assert [name for place in HEAVY for name in missing_from(place)] == []


def test_a_material_is_made_from_its_released_fields():
    from pipeline.materials.readers.map_names import Placed

    from pipeline.materials.material import Material

    gold = preset("gold")
    again = Material(gold.name, gold.surface, gold.traits, gold.source, gold.fingerprint, True, 0.25)
    assert (again.is_native, again.fingerprint_noise, again.table) == (True, 0.25, None)
    rows = Rows(*np.ones((3, 2, 3), np.float32))
    np.testing.assert_array_equal(dataclasses.replace(gold, table=rows).table.value, rows.value)
    assert Placed("a.png", None, "bricks").set_name == "bricks"


def test_the_released_loops_and_branches_write_the_same_ir():
    from pipeline.engines.cpu.ir import Code

    def count_to_five(code, limit):
        (last,) = code.until(lambda index: [index.equals(5), index.binary("", "add", 1)], [code.integer(0)])
        code.when(last.equals(limit), lambda: code.write("; reached"))

    code = Code()
    code.define("count", ["i64"], functools.partial(count_to_five, code))
    assert re.search(r"phi i64 \[0, .*add i64 %v\d+, 1.*br i1.*; reached", code.source(), re.S)


def test_an_unknown_name_is_still_an_error():
    for place in set(moved.RENAMED) - set(HEAVY):
        assert not hasattr(importlib.import_module(f"pipeline.{place}"), "never_released")


def test_renamed_arguments_lead_to_real_ones():
    for place, new_names in moved.RENAMED_ARGUMENTS.items():
        function = pkgutil.resolve_name(f"pipeline.{place}")
        assert set(new_names.values()) <= set(inspect.signature(function).parameters), place


def test_an_argument_may_be_given_by_its_released_name():
    from pipeline.engines.cpu.plan import Layer

    layer = Layer(stage=0, sheet=1, start=2, gradient=3, outputs=4)
    assert layer.sheet == layer.layout == 1
