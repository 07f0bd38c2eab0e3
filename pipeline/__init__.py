"""Turn a Mitsuba 3 material into a small neural network, and render with it."""

import contextlib
import importlib
from typing import TYPE_CHECKING, Any

from pipeline import stages
from pipeline.errors import PipelineError
from pipeline.forking import watch_for_forks
from pipeline.system import read_paths_as_utf8

if TYPE_CHECKING:
    from pipeline.api import Batch, Run, batches, fit, load, score
    from pipeline.references.base import Facts, Reference
    from pipeline.rendering.camera import seen_from
    from pipeline.rendering.plugin import register

watch_for_forks()
read_paths_as_utf8()

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Facts",
    "PipelineError",
    "Reference",
    "Run",
    "batches",
    "fit",
    "load",
    "register",
    "score",
    "seen_from",
]

# Imported on first use, so that rendering never imports PyTorch.
_HOMES = dict.fromkeys(("Batch", "Run", "batches", "fit", "load", "score"), "api")
_HOMES |= dict.fromkeys(("Facts", "Reference"), "references.base")
_HOMES |= {"register": "rendering.plugin", "seen_from": "rendering.camera"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    with stages.importing() if name == "fit" else contextlib.nullcontext():
        return getattr(importlib.import_module(f"pipeline.{_HOMES[name]}"), name)
