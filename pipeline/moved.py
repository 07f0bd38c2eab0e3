"""Modules, functions and classes that were released under another name. Programs that use those names keep working.

The source never mentions an old name. Instead, an import hook consults the tables in `moved_names.py`.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from pipeline.moved_names import (
    EMPTY_PACKAGES,
    LOST_FIELDS,
    LOST_METHODS,
    MOVED,
    RENAMED,
    RENAMED_ARGUMENTS,
    RENAMED_ATTRIBUTES,
)


def _imported(place: str) -> Any:
    home, _, name = place.rpartition(".")
    return getattr(importlib.import_module(f"pipeline.{home}"), name)


class _LostMethod:
    """Stands in a class for a function elsewhere, which is imported on first use."""

    def __init__(self, place: str) -> None:
        self.place = place

    def __get__(self, instance: object, owner: type) -> object:
        return _imported(self.place).__get__(instance, owner)


def _forwarding_property(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


def _with_released_arguments(function: Callable[..., object], new_names: dict[str, str]) -> Callable[..., object]:
    @functools.wraps(function)
    def forward(*arguments: object, **keywords: object) -> object:
        return function(*arguments, **{new_names.get(name, name): value for name, value in keywords.items()})

    return forward


def _with_lost_fields(init: Callable[..., None], kept: int, lost: Sequence[str], adapter: str) -> Callable[..., None]:
    @functools.wraps(init)
    def forward(self: object, *arguments: object, **keywords: object) -> None:
        if len(arguments) > kept or keywords.keys() & lost:
            init(self, **_imported(adapter)(*arguments, **keywords))
        else:
            init(self, *arguments, **keywords)

    return forward


def _add_released_names(module: ModuleType) -> None:
    """Let a freshly loaded module, and its classes, answer to their released names too."""
    place = module.__name__.removeprefix("pipeline.")

    def find(name: str) -> object:
        if name not in RENAMED[place]:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return _imported(RENAMED[place][name])

    if place in RENAMED:
        vars(module)["__getattr__"] = find
    for class_place, attributes in RENAMED_ATTRIBUTES.items():
        home, _, class_name = class_place.rpartition(".")
        if home == place:
            for old_name, new_name in attributes.items():
                setattr(getattr(module, class_name), old_name, _forwarding_property(new_name))
    for class_place, methods in LOST_METHODS.items():
        home, _, class_name = class_place.rpartition(".")
        if home == place:
            for name, function_place in methods.items():
                setattr(getattr(module, class_name), name, _LostMethod(function_place))
    for class_place, change in LOST_FIELDS.items():
        home, _, class_name = class_place.rpartition(".")
        if home == place:
            owner = getattr(module, class_name)
            owner.__init__ = _with_lost_fields(owner.__init__, *change)
    for function_place, new_names in RENAMED_ARGUMENTS.items():
        home, _, path = function_place.partition(":")
        if home == place:
            class_name, _, name = path.rpartition(".")
            owner = getattr(module, class_name) if class_name else module
            setattr(owner, name, _with_released_arguments(getattr(owner, name), new_names))


class _SourceLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_released_names(module)


class Forwarder(MetaPathFinder, Loader):
    """The import hook. `pipeline/__init__.py` installs it."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        package, _, place = name.partition(".")
        if package != "pipeline":
            return None
        if place in EMPTY_PACKAGES:
            return ModuleSpec(name, None, is_package=True)
        if place in MOVED:
            return ModuleSpec(name, self)

        changed_classes = (*RENAMED_ATTRIBUTES, *LOST_METHODS, *LOST_FIELDS)
        has_renamed_attributes = any(key.rpartition(".")[0] == place for key in changed_classes)
        has_renamed_arguments = any(key.partition(":")[0] == place for key in RENAMED_ARGUMENTS)
        if place not in RENAMED and not has_renamed_attributes and not has_renamed_arguments:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # the module is gone, and only its names are left
            return ModuleSpec(name, self)
        spec.loader = _SourceLoader(name, spec.origin)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        place = module.__name__.removeprefix("pipeline.")
        if place in MOVED:
            sys.modules[module.__name__] = importlib.import_module(f"pipeline.{MOVED[place]}")
        else:
            _add_released_names(module)
