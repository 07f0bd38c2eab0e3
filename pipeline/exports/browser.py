"""What the page and the three.js modules share: their scripts, and what JavaScript must know of a model."""

import json
from importlib.resources import files
from typing import Any

from pipeline.exports.functions import arguments_for
from pipeline.model.model_file import Model
from pipeline.model.parameters import Role


def part(path: str) -> str:
    """Return a file of this package."""
    return files(__package__).joinpath(*path.split("/")).read_text("utf-8")


def as_json(settings: dict[str, Any]) -> str:
    """Without a `<`, no name can close the element that holds it."""
    return json.dumps(settings).replace("<", "\\u003c")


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
