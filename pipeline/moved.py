"""Modules, functions and classes that were released under another name. Programs that use those names keep working.

The source never mentions an old name. Instead, an import hook consults the three tables below. All their dotted names
are relative to `pipeline`.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# A released module that has moved whole, and its place today.
MOVED = {
    "materials.legacy": "materials.readers.legacy",
    "materials.merl": "materials.readers.merl",
    "materials.rgl": "materials.readers.rgl",
    "materials.scene_file": "materials.readers.scene_file",
    "materials.text_files": "materials.readers.text_files",
    "materials.xml_tree": "materials.readers.xml_tree",
    "network.batch": "model.layout",
    "network.encoding": "model.encoding",
    "network.features": "model.features",
    "network.lobes": "model.lobes",
    "network.losses": "engines.losses",
    "network.mlp": "backends.pytorch",
    "network.model_file": "model.model_file",
    "network.tensor_file": "model.tensor_file",
    "network.traced": "backends.traced",
    "quality.sweep_plots": "reports.plots",
    "quality.sweep_report": "reports.sweep",
    "quality.sweep_rows": "reports.runs",
    "rendering.lobe_fit": "materials.lobe_fit",
    "rendering.rewrite": "scenes.rewrite",
    "training.conversion": "scenes.conversion",
}

# For a module, the released names that it no longer defines, and their places today. The module itself may be gone.
RENAMED: dict[str, dict[str, str]] = {
    "materials.measurements": {"unmeasured_share": "materials.measurements.unmeasured_fraction"},
    "materials.surface": {"is_python": "materials.python_bsdf.is_python"},
    "reports.runs": {"FIGURES": "reports.runs.METRICS"},
}

# For a class, by its place today, the released names of its methods and attributes, and their names today.
RENAMED_ATTRIBUTES: dict[str, dict[str, str]] = {}

# Released packages in which nothing is left.
EMPTY_PACKAGES = ("network",)


def _forwarding_property(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


def _add_released_names(module: ModuleType) -> None:
    """Let a freshly loaded module, and its classes, answer to their released names too."""
    place = module.__name__.removeprefix("pipeline.")

    def find(name: str) -> object:
        if name not in RENAMED[place]:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        home, _, new_name = RENAMED[place][name].rpartition(".")
        return getattr(importlib.import_module(f"pipeline.{home}"), new_name)

    if place in RENAMED:
        vars(module)["__getattr__"] = find
    for class_place, attributes in RENAMED_ATTRIBUTES.items():
        home, _, class_name = class_place.rpartition(".")
        if home == place:
            for old_name, new_name in attributes.items():
                setattr(getattr(module, class_name), old_name, _forwarding_property(new_name))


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

        has_renamed_attributes = any(key.rpartition(".")[0] == place for key in RENAMED_ATTRIBUTES)
        if place not in RENAMED and not has_renamed_attributes:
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
