"""What the page and the three.js modules share: their scripts, and what JavaScript must know of a model."""

import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from pipeline.exports.functions import WI, Function, arguments_for, has_back
from pipeline.exports.preparing import split
from pipeline.exports.shaders import Glsl
from pipeline.model.model_file import Model
from pipeline.model.parameters import Role


def part(*path: str) -> str:
    """Return a file of this package."""
    return files(__package__).joinpath(*path).read_text("utf-8")


def as_json(settings: dict[str, Any]) -> str:
    """Without a `<`, no name can close the element that holds it."""
    return json.dumps(settings).replace("<", "\\u003c")


def shader(printer: Glsl, functions: Sequence[Function]) -> str:
    """Return `neural_prepare`, the prepared forms of these functions, and what a shader needs to call them.

    The shader declares `uv` and `level`, and passes NEURAL_POINT after wi. It ends the arguments of each prepared
    function with NEURAL_TEXTURES. Every other parameter is a uniform.
    """
    recorder = printer.recorder
    controlled = arguments_for([x for x in recorder.parameters if x.role not in (Role.UV, Role.FOOTPRINT)])
    uniforms = {argument.name: printer.types[argument.length] for argument in controlled}
    grid = printer.model.encoding.latents.uv_grid
    texels = grid.texels_per_area if grid else 1.0
    y_along_v = 1.0 if printer.model.encoding.latents.y_follows_v else -1.0
    # From behind, a normal map's ridge is a groove, as in glTF. A relief is solid, and is only mirrored.
    back_turn = 1.0 if printer.model.encoding.latents.is_tile else -1.0
    bodies = printer.prepared_functions(split(functions, fixed=(WI, *recorder.point)))
    lines = [
        *printer.preamble(),
        *bodies,
        *(f"uniform {kind} {name};" for name, kind in (uniforms | printer.resources()).items()),
        f"#define NEURAL_POINT {printer.more_arguments()}",
        f"#define NEURAL_TEXTURES {printer.more_prepared_arguments()}",
        f"const float NEURAL_TEXELS = {printer.number(texels)}; // in a unit square of uv",
        f"const float NEURAL_Y_ALONG_V = {printer.number(y_along_v)};",
        f"const float NEURAL_BACK_TURN = {printer.number(back_turn)}; // of x and y, if it has no back",
        f"const bool NEURAL_HAS_BACK = {str(has_back(printer.model)).lower()};",
    ]
    return "\n".join(lines) + "\n"


def controls(model: Model) -> dict[str, Any]:
    """Return the parameters that a user sets: a family's ranges, and a collection's members."""
    ranges = []
    members: list[str] = []
    parameters = model.encoding.latents.parameters()
    for parameter, argument in zip(parameters, arguments_for(parameters), strict=True):
        if parameter.role is Role.CODE:
            members = list(parameter.named_values)
        elif parameter.role is Role.VALUE and parameter.range:
            control = {"uniform": argument.name, "initial": parameter.default}
            ranges.append(parameter.range._asdict() | control)
    return {"ranges": ranges, "members": members}
