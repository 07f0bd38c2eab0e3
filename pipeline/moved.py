"""Modules that were released under another name. Programs that import them keep working."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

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
    "rendering.lobe_fit": "materials.lobe_fit",
    "rendering.rewrite": "scenes.rewrite",
    "training.conversion": "scenes.conversion",
}


class Forwarder(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name == "pipeline.network":  # nothing is left in it
            return ModuleSpec(name, None, is_package=True)
        return ModuleSpec(name, self) if name.startswith("pipeline.") and name.partition(".")[2] in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"pipeline.{MOVED[module.__name__.partition('.')[2]]}")
