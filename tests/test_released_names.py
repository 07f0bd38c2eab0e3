"""Every function and class of a release can still be imported from where it was. Add to the list; never remove."""

import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest

from pipeline import moved

LINES = (Path(__file__).parent / "formats/released-names.txt").read_text().splitlines()
RELEASED = dict(line.split(": ") for line in LINES)
# These need Triton or JAX, which are slow to import, and are not on every platform.
HEAVY = ("engines.cuda.fused", "engines.cuda.kernels", "engines.cuda.soap", "benchmark.in_jax")


def missing_from(place):
    module = importlib.import_module(f"pipeline.{place}")
    return [f"{place}.{name}" for name in RELEASED[place].split() if not hasattr(module, name)]


def test_released_functions_and_classes_import():
    assert [name for place in RELEASED if place not in HEAVY for name in missing_from(place)] == []


@pytest.mark.slow
@pytest.mark.triton
def test_those_that_need_triton_or_jax_import():
    assert [name for place in HEAVY for name in missing_from(place)] == []


def test_an_unknown_name_is_still_an_error():
    for place in moved.RENAMED:
        assert not hasattr(importlib.import_module(f"pipeline.{place}"), "never_released")


def test_renamed_arguments_lead_to_real_ones():
    for place, new_names in moved.RENAMED_ARGUMENTS.items():
        function = pkgutil.resolve_name(f"pipeline.{place}")
        assert set(new_names.values()) <= set(inspect.signature(function).parameters), place


def test_an_argument_may_be_given_by_its_released_name():
    from pipeline.engines.cpu.plan import Layer

    layer = Layer(stage=0, sheet=1, start=2, gradient=3, outputs=4)
    assert layer.sheet == layer.layout == 1
