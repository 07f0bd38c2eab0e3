"""One HTML file that shows a model in WebGL2, and needs nothing else."""

import base64
import json
import zlib
from importlib.resources import files
from typing import Any

from pipeline.model.latent_texture import LatentTexture
from pipeline.model.model_file import Model
from pipeline.model.parameters import Role
from pipeline.model.scatterer import SMOOTH
from pipeline.targets.functions import argument_for
from pipeline.targets.shaders import Glsl

# The metrics that the page shows, each with its label and its format.
FIGURES = {
    "psnr": ("PSNR", "{:.1f} dB"),
    "smape": ("SMAPE", "{:.2%}"),
    "log_error": ("Log error", "{:.2e}"),
    "albedo_error_worst": ("Worst albedo error", "{:.2%}"),
    "verdict": ("Verdict", "{}"),
}


def _shader(model: Model) -> str:
    """The model's own functions, and the macros by which page/view.glsl calls them."""
    printer = Glsl(model, "neural")
    recorder = printer.recorder
    deltas = recorder.deltas()
    functions = [recorder.eval(), recorder.sample(SMOOTH), *deltas]

    # view.glsl works out the uv and the level of each hit. The other parameters come from the page's controls.
    controlled = (argument_for(x) for x in recorder.parameters if x.role not in (Role.UV, Role.FOOTPRINT))
    uniforms = {argument.name: printer.types[argument.length] for argument in controlled}
    texels = printer.texture.grid.texels_per_area if printer.texture else 1.0
    y_up = -1.0 if model.encoding.latents.bump_uv_size else 1.0  # a bump map's slopes are taken with y along v
    lines = [
        *(f"uniform {kind} {name};" for name, kind in (uniforms | printer.resources()).items()),
        f"#define MORE {printer.more_arguments()}",
        f"#define TEXELS {printer.number(texels)}",
        f"#define Y_UP ({printer.number(y_up)})",
        f"#define DELTAS {' '.join(f'ADD_DELTA(neural_{x.name})' for x in deltas)}",
    ]
    return "\n".join(["#version 300 es", printer.source(functions), *lines, _part("view.glsl")])


def _part(name: str) -> str:
    return (files(__package__) / "page" / name).read_text("utf-8")


def _texture_settings(texture: LatentTexture) -> dict[str, object]:
    planes = texture.texels.reshape(len(texture.texels), -1, 4).swapaxes(0, 1)  # [RGBA textures, texels, 4]
    return {
        "sizes": texture.grid.sizes,
        "wrap": texture.grid.wrap,
        "count": len(planes),
        "bytes": base64.b64encode(zlib.compress(planes.tobytes())).decode(),
    }


def _settings(model: Model, quality: dict[str, Any]) -> dict[str, Any]:
    """Return all that page/viewer.js needs to know of a model."""
    latents = model.encoding.latents
    metrics = {label: form.format(quality[key]) for key, (label, form) in FIGURES.items() if key in quality}
    settings: dict[str, Any] = {
        "name": str(model.material.get("name")),
        "figures": {"Weights": f"{model.graph.size:,}"} | metrics,
        "ranges": [],
    }
    for parameter in latents.parameters():
        if parameter.role is Role.CODE:
            settings["members"] = list(parameter.named_values)
        elif parameter.role is Role.VALUE and parameter.range:
            control = {"uniform": argument_for(parameter).name, "initial": parameter.default}
            settings["ranges"].append(parameter.range._asdict() | control)
    if latents.texture:
        settings["texture"] = _texture_settings(latents.texture)
    return settings | {"shader": _shader(model)}


def page(model: Model, quality: dict[str, Any]) -> str:
    # Without a `<`, no name can close the element that holds it.
    settings = json.dumps(_settings(model, quality)).replace("<", "\\u003c")
    return _part("index.html").replace("/*VIEWER*/", _part("viewer.js")).replace("/*SETTINGS*/", settings)
