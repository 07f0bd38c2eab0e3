"""A model's files for one target."""

import io
import json
import logging
import re
from pathlib import Path
from typing import Any

from PIL import Image

from pipeline.config import require_choice
from pipeline.errors import PipelineError
from pipeline.files import write_atomically, writing
from pipeline.model.latent_texture import LatentTexture
from pipeline.model.model_file import read_model
from pipeline.run_folder import RunFolder
from pipeline.targets import c, onnx_graph, shaders, web
from pipeline.targets.ownership import require_replaceable
from pipeline.targets.printer import Printer

log = logging.getLogger(__name__)

PRINTERS: dict[str, type[Printer]] = {"c": c.C, "glsl": shaders.Glsl, "hlsl": shaders.Hlsl, "wgsl": shaders.Wgsl}
TARGETS = (*PRINTERS, "onnx", "web")
DEFAULT_NAME = "neural"
MAX_WEIGHTS = 2**18  # each is text that a compiler must read


def _images(texture: LatentTexture, name: str) -> dict[str, bytes]:
    files = {}
    for level, texels in enumerate(texture.levels()):
        for index in range(texels.shape[2] // 4):
            Image.fromarray(texels[..., 4 * index : 4 * index + 4]).save(png := io.BytesIO(), "PNG", compress_level=3)
            files[f"{name}_latents{index}_level{level}.png"] = png.getvalue()
    return files


def _quality(folder: RunFolder) -> dict[str, Any]:
    """A model file that has left its run has no figures."""
    try:
        return dict(json.loads(folder.summary.read_bytes())["quality"]) if folder.results == folder.path else {}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def export(folder: RunFolder, target: str, out: Path | None = None, name: str = DEFAULT_NAME) -> Path:
    """Returns the main file."""
    require_choice("to", target, TARGETS)
    if not re.fullmatch(r"(?!gl(_|$)|webgl)[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name) or len(name) > 64:
        raise PipelineError(f"name={name} cannot start a function's name. Use letters, digits and single underscores.")
    model, out = read_model(folder.model), out or folder.results / "export"
    if model.mixture is None:
        raise PipelineError(f"{folder.model} was trained with experiment=slice, and is no material. Train without it.")
    if model.graph.size > MAX_WEIGHTS and target != "onnx":
        raise PipelineError(f"{folder.model} has {model.graph.size:,} weights, and to={target} takes {MAX_WEIGHTS:,}.")

    if target == "web":
        page = "index.html" if name == DEFAULT_NAME else f"{name}.html"
        files = {page: web.page(model, _quality(folder)).encode()}
    elif target == "onnx":
        files = {f"{name}.onnx": onnx_graph.onnx_bytes(model, name)}
    else:
        printer = PRINTERS[target](model, name)
        files = {f"{name}.{printer.suffix}": printer.source().encode()}
        if texture := printer.texture:
            files |= (
                _images(texture, name) if printer.has_samplers else {f"{name}_latents.bin": texture.texels.tobytes()}
            )
    with writing(out):
        require_replaceable(out, files, name)
    for file, content in files.items():
        write_atomically(out / file, content)
    main = out / next(iter(files))
    log.info(f"Wrote {main}" + ", with its latents beside it." * (len(files) > 1))
    return main
