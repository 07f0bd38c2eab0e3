"""A network that the authors of NBRDF published (Sztrajman et al. 2021), from its Keras file."""

from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.backends import traced
from pipeline.errors import PipelineError, cause_of
from pipeline.files import require_file
from pipeline.model.graph import Graph
from pipeline.references import peak

MAX_BYTES, MAX_WEIGHTS = 2**24, 2**15


def read_weights(path: Path) -> tuple[Graph, np.ndarray]:
    import h5py  # slow to import

    require_file(path, MAX_BYTES)
    try:
        with h5py.File(path) as file:
            root, matrices = file.get("model_weights", file), []  # a whole model, or its weights alone
            for layer in (root[name] for name in root.attrs["layer_names"]):
                if parts := [layer[name] for name in layer.attrs["weight_names"]]:
                    if sum(part.size for part in parts) > MAX_WEIGHTS or any(part.external for part in parts):
                        raise ValueError(f"a layer has over {MAX_WEIGHTS:,} weights, or keeps them elsewhere")
                    kernel, bias = parts
                    matrices.append(np.vstack([kernel[()], bias[()]]).astype(np.float32))
        graph = Graph.mlp([6, *(matrix.shape[1] for matrix in matrices)])
        if [block.shape for block in graph.blocks] != [matrix.shape for matrix in matrices] or graph.sizes[-1] != 3:
            raise ValueError("its layers do not lead from 6 inputs to 3 outputs")
    except (OSError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise PipelineError(
            f"{path} is not one of NBRDF's Keras files ({cause_of(error)}). Download it again."
        ) from None
    return graph, np.concatenate([matrix.ravel() for matrix in matrices])


def load(path: Path) -> "mi.BSDF":
    graph, weights = read_weights(path)

    def evaluate(
        ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool"
    ) -> "mi.Color3f":
        # Rusinkiewicz's half and difference vectors, with the half vector turned into the xz plane.
        h = dr.normalize(si.wi + wo)
        sin_h = dr.norm(h.xy)
        towards = dr.select(sin_h > 0, h.xy / sin_h, mi.Vector2f(1, 0))
        x, y = towards.x * wo.x + towards.y * wo.y, towards.x * wo.y - towards.y * wo.x
        outputs = traced.run(graph, weights, [sin_h, 0.0, h.z, h.z * x - sin_h * wo.z, y, sin_h * x + h.z * wo.z])
        value = dr.maximum(dr.exp(mi.Color3f(*outputs)) - 1, 0) * wo.z
        return dr.select((si.wi.z > 0) & (wo.z > 0) & active, value, 0)

    return peak.sampled_bsdf(evaluate, 0)
