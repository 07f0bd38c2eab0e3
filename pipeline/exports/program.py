"""A model's recorded functions as data, from which a browser prints its own shader. docs/gltf.md has the format."""

from collections.abc import Collection
from typing import Any

import numpy as np

from pipeline.exports import browser
from pipeline.exports.functions import WI, Function, Recorder, has_back, refracts
from pipeline.exports.preparing import split
from pipeline.frameworks import symbolic
from pipeline.frameworks.symbolic import SYMBOLIC, ArgumentDetail, Term
from pipeline.model.model_file import Model

Json = dict[str, Any]


def _from_level(function: Function, first_level: int) -> Function:
    """Return the function for a texture that lacks its finest levels, and so starts at this one."""

    def substitute(term: Term, operands: tuple[Term, ...]) -> Term | None:
        if term.op == "argument" and term.detail.name == "level":
            return SYMBOLIC.select(symbolic.apply("gt", term, first_level), term, float(first_level))
        if term.op == "filtered":
            level, s, t = operands
            return Term("filtered", (symbolic.apply("sub", level, first_level), s, t))
        return None

    return function._replace(results=symbolic.rewritten(function.results, substitute)) if first_level else function


class Program:
    """What a rasteriser and a path tracer call, as lists of steps.

    Attributes:
        document: The functions, and the activations that their layers name.
        weights: Every matrix and table, each once, laid end to end as float32.
        facts: What a renderer must know of the model beside those.
    """

    def __init__(self, model: Model, first_level: int = 0, uses: Collection[str] = ("raster", "path")) -> None:
        self.weights = bytearray()
        self._offsets: dict[bytes, int] = {}
        self._activations: Json = {}

        recorder = Recorder(model, has_samplers=True)
        # A rasteriser refracts once, but its lights are all outside. The way out would undo the change of radiance.
        recorded = {
            "raster": [recorder.eval(is_radiance=False), recorder.environment(is_radiance=False)],
            "path": [recorder.eval(), recorder.pdf(), recorder.draw()],
        }
        self.document: Json = {"activations": self._activations}
        for use, functions in recorded.items():
            if use not in uses:
                continue
            parts = split([_from_level(function, first_level) for function in functions], fixed=(WI, *recorder.point))
            self.document[use] = {x.name: self._function(x) for x in (parts.prepare, *parts.functions)}

        latents = model.encoding.latents
        self.facts = browser.controls(model) | {
            "hasBack": has_back(model),
            "isCutOut": bool(model.delta and "null" in model.delta.kinds),
            "refracts": refracts(model),
            "isTile": latents.is_tile,
            "texelsPerArea": latents.uv_grid.texels_per_area if latents.uv_grid else 1.0,
            "yFollowsV": latents.y_follows_v,
            "lobeCount": recorder.lobe_count,
        }

    def _matrix(self, matrix: np.ndarray) -> Json:
        content = matrix.astype("<f4").tobytes()
        if content not in self._offsets:
            self._offsets[content] = len(self.weights) // 4
            self.weights += content
        return {"offset": self._offsets[content], "rows": matrix.shape[0], "columns": matrix.shape[1]}

    def _activation(self, name: str) -> str:
        if name not in self._activations:
            result = symbolic.activation(name, Term("argument", detail=ArgumentDetail("x", 1, 0)))
            self._activations[name] = self._steps([result])
        return name

    def _step(self, term: Term, operands: list[int]) -> list[Any]:
        detail: Any
        match term.op:
            case "constant":
                detail = term.detail if isinstance(term.detail, bool) else float(symbolic.literal(term.detail))
            case "argument":
                detail = {"name": term.detail.name, "component": term.detail.component}
            case "channel":
                detail = term.detail
            case "layer" | "resumed":
                matrix, activation = term.detail
                detail = self._matrix(matrix) | {"activation": activation and self._activation(activation)}
            case "row":
                detail = self._matrix(term.detail)
            case _:
                return [term.op, operands]
        return [term.op, operands, detail]

    def _steps(self, results: list[Term]) -> Json:
        terms, places = symbolic.schedule(results)
        steps = [self._step(term, [places[x] for x in term.operands]) for term in terms]
        return {"steps": steps, "results": [places[x] for x in results]}

    def _function(self, function: Function) -> Json:
        arguments = [{"name": argument.name, "length": argument.length} for argument in function.arguments]
        return {"arguments": arguments} | self._steps(function.results)
