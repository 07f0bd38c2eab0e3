"""Every public name of a release still works. released_names.py lists them: add to the list, and never remove."""

import importlib.util
import inspect
import operator
import pkgutil
from pathlib import Path

import pytest

from pipeline import moved

LINES = (Path(__file__).parent / "formats/released-names.txt").read_text().splitlines()
RELEASED = dict(line.split(": ") for line in LINES)
# These need Triton or JAX, which are slow to import, and are not on every platform.
HEAVY = ("engines.cuda.fused", "engines.cuda.kernels", "engines.cuda.soap", "benchmark.in_jax")


# Nothing today has the meaning and the form of these, so there is nothing to forward them to.
WITHOUT_SUCCESSOR = {
    "backends.pytorch_latents.CALLS",
    "engines.choice.WORK_PER_THREAD",
    "engines.cpu.ir.Code.until",
    "engines.cpu.ir.Code.when",
    "engines.cpu.ir.Value.binary",
    "engines.cpu.steps.ADDRESSES",
    "engines.cpu.steps.STATE",
    "materials.material.Material(is_native)",  # Both are properties now.
    "materials.material.Material(table)",
    "materials.variation.ATTRIBUTE_READERS",
    "materials.readers.map_names.Placed(set_name)",
    "materials.readers.maps.ROLES",
    "materials.readers.table.KNOWN_HEADING",
    "materials.readers.table.VALUES",
    "scenes.fitting.LATER_KEYS",
}


def arguments_of(function):
    """Return the names that a function or a class takes, with the released ones that moved.py forwards."""
    function = getattr(function, "fn", function)  # a Triton kernel
    names = set(inspect.signature(function).parameters)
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
    assert {name for place in RELEASED if place not in HEAVY for name in missing_from(place)} == WITHOUT_SUCCESSOR


@pytest.mark.slow
@pytest.mark.triton
@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is installed on Linux, or for a GPU")
def test_those_that_need_triton_or_jax_import():
    assert [name for place in HEAVY for name in missing_from(place)] == []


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
