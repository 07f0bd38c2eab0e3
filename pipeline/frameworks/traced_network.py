"""A whole network in Dr.Jit, from directions to f·cos, whose weights may change between launches."""

from typing import NamedTuple

import mitsuba as mi

from pipeline.frameworks import traced
from pipeline.frameworks.host import uploaded
from pipeline.frameworks.traced_latents import latents_at, upload
from pipeline.model.encoding import Encoding
from pipeline.model.graph import Graph
from pipeline.model.model_file import Model


class TracedModel(NamedTuple):
    encoding: Encoding
    graph: Graph
    weights: "mi.Float"
    texels: "mi.Float | mi.UInt32 | None"  # as `upload` gives them

    @classmethod
    def of(cls, model: Model) -> "TracedModel":
        weights = uploaded(mi.Float, model.flat_weights())
        return cls(model.encoding, model.graph, weights, upload(model.encoding.latents))

    def at_uv(self, wi: "mi.Vector3f", wo: "mi.Vector3f", uv: "mi.Point2f") -> "mi.Color3f":
        """Return f·cos of a uniform material, or of a textured one at level 0."""
        encoding = self.encoding
        point = [*uv, 0.0][: encoding.latents.point_length]
        inputs, scale = encoding.encode(traced.DRJIT, wi, wo, latents_at(encoding.latents, point, self.texels))
        outputs = traced.run_in_memory(self.graph, self.weights, inputs)
        return mi.Color3f(*encoding.decode(traced.DRJIT, outputs, scale, encoding.gains(traced.DRJIT, wi)))
