"""One HTML file that shows a model in WebGL2, and needs nothing else."""

import base64
import json
import zlib
from importlib.resources import files
from typing import Any

from pipeline.model.latents import Codes, Family
from pipeline.model.model_file import Model
from pipeline.targets.functions import Function
from pipeline.targets.shaders import Glsl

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
    recorder, (deltas, texture) = printer.recorder, (printer.recorder.deltas(), printer.texture)
    functions: list[Function] = [recorder.eval(), recorder.sample(("reflection", "transmission")), *deltas]
    uniforms = {} if texture else {x.name: printer.types[x.length] for x in recorder.point}
    texels = texture.grid.texels_per_area if texture else 1.0
    y_up = -1.0 if texture and texture.normal == "bump" else 1.0  # a bump map's slopes are taken with y along v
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


def _settings(model: Model, quality: dict[str, Any]) -> dict[str, Any]:
    latents, recorder = model.encoding.latents, Glsl(model, "neural").recorder
    figures = {label: form.format(quality[key]) for key, (label, form) in FIGURES.items() if key in quality}
    settings: dict[str, Any] = {
        "name": str(model.material.get("name")),
        "figures": {"Weights": f"{model.graph.size:,}"} | figures,
    }
    if isinstance(latents, Family):
        ranges = zip(latents.ranges, recorder.point, strict=True)
        settings["ranges"] = [entry._asdict() | {"uniform": argument.name} for entry, argument in ranges]
    elif isinstance(latents, Codes):
        settings["members"] = latents.names
    elif texture := recorder.texture:
        planes = texture.texels.reshape(len(texture.texels), -1, 4).swapaxes(0, 1)
        packed = base64.b64encode(zlib.compress(planes.tobytes())).decode()
        settings["texture"] = {
            "sizes": texture.grid.sizes,
            "wrap": texture.grid.wrap,
            "count": len(planes),
            "bytes": packed,
        }
    return settings | {"shader": _shader(model)}


def page(model: Model, quality: dict[str, Any]) -> str:
    # Without a `<`, no name can close the element that holds it.
    settings = json.dumps(_settings(model, quality)).replace("<", "\\u003c")
    return _part("index.html").replace("/*VIEWER*/", _part("viewer.js")).replace("/*SETTINGS*/", settings)
