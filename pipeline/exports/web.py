"""One HTML file that path-traces a model in WebGL2, and needs nothing else."""

import base64
import zlib
from typing import Any

from pipeline.exports import browser
from pipeline.exports.functions import refracts
from pipeline.exports.shaders import Glsl
from pipeline.model.latent_texture import LatentTexture
from pipeline.model.model_file import Model

# The files of page/, in the order in which they are joined.
SHADER_PARTS = ("shapes.glsl", "light.glsl", "path.glsl")
SCRIPTS = ("shapes.js", "glb.js", "lighting.js", "renderer.js", "view.js", "controls.js", "main.js")

# The metrics that the page shows, each with its label and its format.
FIGURES = {
    "psnr": ("PSNR", "{:.1f} dB"),
    "smape": ("SMAPE", "{:.2%}"),
    "log_error": ("Log error", "{:.2e}"),
    "albedo_error_worst": ("Worst albedo error", "{:.2%}"),
    "verdict": ("Verdict", "{}"),
}


def _part(name: str) -> str:
    return browser.part("page", name)


def _tracer(model: Model) -> str:
    printer = Glsl(model, "neural")
    recorder = printer.recorder
    functions = browser.shader(printer, [recorder.eval(), recorder.pdf(), recorder.draw()])
    return "\n".join(["#version 300 es", "precision highp int;", functions, *map(_part, SHADER_PARTS)])


def _texture_settings(texture: LatentTexture) -> dict[str, object]:
    planes = texture.texels.reshape(len(texture.texels), -1, 4).swapaxes(0, 1)  # [RGBA textures, texels, 4]
    return {
        "sizes": texture.grid.sizes,
        "wrap": texture.grid.wrap,
        "toUv": texture.grid.to_uv,
        "count": len(planes),
        "bytes": base64.b64encode(zlib.compress(planes.tobytes())).decode(),
    }


def _figures(model: Model, quality: dict[str, Any]) -> dict[str, str]:
    metrics = {
        label: form.format(quality[key]) for key, (label, form) in FIGURES.items() if quality.get(key) is not None
    }
    return {"Weights": f"{model.graph.size:,}"} | metrics


def _settings(model: Model, quality: dict[str, Any], run: str) -> dict[str, Any]:
    """Return all that page/main.js needs to know of a model."""
    controls = browser.controls(model)
    of_members = quality.get("each") or {}
    texture = model.encoding.latents.texture
    material = str(model.material.get("name"))
    return controls | {
        "run": run or material,
        "material": material,
        "figures": _figures(model, quality),
        "memberFigures": [_figures(model, of_members.get(name, {})) for name in controls["members"]],
        "refracts": refracts(model),
        "texture": texture and _texture_settings(texture),
        "shaders": [_tracer(model), _part("display.glsl")],
    }


def page(model: Model, quality: dict[str, Any], run: str = "") -> str:
    """Return the page of a model, given the metrics and the name of its run."""
    template = _part("index.html").replace("/*SCRIPTS*/", "\n".join(map(_part, SCRIPTS)))
    return template.replace("/*SETTINGS*/", browser.as_json(_settings(model, quality, run)))
