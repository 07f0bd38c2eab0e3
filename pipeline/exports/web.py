"""One HTML file that path-traces a model, or a dropped asset, in WebGL2, and needs nothing else.

Left alone, the page adds samples up to 2,048 a pixel. A material with no back shows its front on both sides, and for
glass the plane is a slab.
"""

import base64
import zlib
from typing import Any

from pipeline.exports import browser
from pipeline.exports.functions import WI, arguments_for, has_back, refracts
from pipeline.exports.preparing import split
from pipeline.exports.shaders import Glsl
from pipeline.model.latent_texture import LatentTexture
from pipeline.model.model_file import Model
from pipeline.model.parameters import Role

# The page's scripts, in the order in which they are joined.
SCRIPTS = (
    "network_parts/printer.js",
    "network_parts/extension.js",
    *(f"page/{name}.js" for name in ("shapes", "glb", "materials", "asset", "lighting", "renderer", "view")),
    "page/controls.js",
    "page/main.js",
)

# The metrics that the page shows, each with its label and its format.
FIGURES = {
    "psnr": ("PSNR", "{:.1f} dB"),
    "smape": ("SMAPE", "{:.2%}"),
    "log_error": ("Log error", "{:.2e}"),
    "albedo_error_worst": ("Worst albedo error", "{:.2%}"),
    "verdict": ("Verdict", "{}"),
}


def _model_shader(model: Model) -> str:
    """Return the functions that path.glsl calls, for the page's own model. materials.js has those of an asset.

    The tracer declares `uv` and `level`, and passes NEURAL_POINT after wi. It ends the arguments of each prepared
    function with NEURAL_TEXTURES. Every other parameter is a uniform.
    """
    printer = Glsl(model, "neural")
    recorder = printer.recorder
    functions = [recorder.eval(), recorder.pdf(), recorder.draw()]
    controlled = arguments_for([x for x in recorder.parameters if x.role not in (Role.UV, Role.FOOTPRINT)])
    uniforms = {argument.name: printer.types[argument.length] for argument in controlled}
    grid = model.encoding.latents.uv_grid
    texels = grid.texels_per_area if grid else 1.0
    y_along_v = 1.0 if model.encoding.latents.y_follows_v else -1.0
    # From behind, a normal map's ridge is a groove, as in glTF. A relief is solid, and is only mirrored.
    back_turn = 1.0 if model.encoding.latents.is_tile else -1.0
    bodies = printer.prepared_functions(split(functions, fixed=(WI, *recorder.point)))
    lines = [
        *printer.preamble(),
        *bodies,
        *(f"uniform {kind} {name};" for name, kind in (uniforms | printer.resources()).items()),
        "uniform float least_level;",
        "vec3 meet_material(Hit hit, vec3 direction) { return vec3(0.0); }",
        f"#define NEURAL_POINT {printer.more_arguments()}",
        f"#define NEURAL_TEXTURES {printer.more_prepared_arguments()}",
        f"const float NEURAL_TEXELS = {printer.number(texels)}; // in a unit square of uv",
        f"const float NEURAL_Y_ALONG_V = {printer.number(y_along_v)};",
        f"const float NEURAL_BACK_TURN = {printer.number(back_turn)}; // of x and y, if it has no back",
        f"const bool NEURAL_HAS_BACK = {str(has_back(model)).lower()};",
    ]
    return "\n".join(lines) + "\n"


def _shaders(model: Model) -> dict[str, str]:
    """A tracer is `scene`, then the functions of a material, and then `path`."""
    start = ["#version 300 es", "precision highp float;", "precision highp int;"]
    parts = {name: browser.part(f"page/{name}.glsl") for name in ("shapes", "light", "standard", "path", "display")}
    scene = "\n".join([*start, parts.pop("shapes"), parts.pop("light")])
    return {"scene": scene, "model": _model_shader(model)} | parts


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
        "shaders": _shaders(model),
    }


def page(model: Model, quality: dict[str, Any], run: str = "") -> str:
    """Return the page of a model, given the metrics and the name of its run."""
    template = browser.part("page/index.html").replace("/*SCRIPTS*/", "\n".join(map(browser.part, SCRIPTS)))
    return template.replace("/*SETTINGS*/", browser.as_json(_settings(model, quality, run)))
