"""A model's files for one target."""

import json
import logging
import re
from pathlib import Path
from typing import Any

from pipeline.config import require_choice
from pipeline.errors import PipelineError
from pipeline.exports import c_header, onnx_graph, shaders, three, web
from pipeline.exports.ownership import require_replaceable
from pipeline.exports.printer import Printer
from pipeline.files import write_atomically, writing
from pipeline.model.model_file import Model, read_model
from pipeline.run_folder import RunFolder

log = logging.getLogger(__name__)

PRINTERS: dict[str, type[Printer]] = {
    "c": c_header.CHeader,
    "glsl": shaders.Glsl,
    "hlsl": shaders.Hlsl,
    "wgsl": shaders.Wgsl,
}
TARGETS = (*PRINTERS, "onnx", "web", "three")
WITH_WHOLE_NUMBERS = ("c", "onnx", "mitsuba")  # Shaders have no integers of 64 bits, and no room for a table.
DEFAULT_NAME = "neural"
MAX_WEIGHTS = 2**18  # each is text that a compiler must read


def _quality(folder: RunFolder) -> dict[str, Any]:
    """Return the run's metrics. A model file that has left its run has none."""
    try:
        return dict(json.loads(folder.summary.read_bytes())["quality"]) if folder.results == folder.path else {}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def require_name(name: str) -> None:
    """Refuse a name that cannot stand in every language's source."""
    if not re.fullmatch(r"(?!gl(_|$)|webgl)[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name) or len(name) > 64:
        raise PipelineError(f"name={name} cannot start a function's name. Use letters, digits and single underscores.")


def why_no_shader(model: Model, target: str) -> str | None:
    """Return why a target that draws with shaders cannot write a model's network, if it cannot."""
    if not model.graph.has_whole_numbers:
        return None
    operation = "look_up, which reads a grid or a table" if model.graph.tables else "truncate, to an integer"
    others = ", ".join(f"to={other}" for other in WITH_WHOLE_NUMBERS)
    return f"to={target} cannot write the network's operation {operation}. These can: {others}."


def read_exportable(path: Path, target: str) -> Model:
    model = read_model(path)
    if model.mixture is None:
        raise PipelineError(f"{path} was trained with experiment=slice, and is no material. Train without it.")
    needs_shader = target not in (*WITH_WHOLE_NUMBERS, "gltf")  # In glTF, a stand-in can ship alone.
    if needs_shader and (reason := why_no_shader(model, target)):
        raise PipelineError(reason)
    weights = model.graph.size_without_tables
    if weights > MAX_WEIGHTS and target not in ("onnx", "gltf"):
        raise PipelineError(f"{path} has {weights:,} weights, and to={target} takes {MAX_WEIGHTS:,}.")
    model.warn_of_caveats(path)
    return model


def export(folder: RunFolder, target: str, out: Path | None = None, name: str = DEFAULT_NAME) -> Path:
    """Write a run's model for a target, and return the main file."""
    require_choice("to", target, TARGETS)
    require_name(name)
    model = read_exportable(folder.model, target)
    out = out or folder.results / "export"

    if target == "web":
        page = "index.html" if name == DEFAULT_NAME else f"{name}.html"
        run = folder.path.name if folder.results == folder.path else folder.model.stem
        files = {page: web.page(model, _quality(folder), run).encode()}
    elif target == "three":
        files = three.module_files(model, name)
    elif target == "onnx":
        files = {f"{name}.onnx": onnx_graph.onnx_bytes(model, name)}
    else:
        printer = PRINTERS[target](model, name)
        files = {f"{name}.{printer.suffix}": printer.source().encode()} | printer.data_files()

    with writing(out):
        require_replaceable(out, files, name)
    for file, content in files.items():
        write_atomically(out / file, content)
    main = out / next(iter(files))
    log.info(f"Wrote {main}" + ", with its latents beside it." * (len(files) > 1))
    return main
