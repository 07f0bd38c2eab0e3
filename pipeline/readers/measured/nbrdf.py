"""A network that the authors of NBRDF published (Sztrajman et al. 2021), from its Keras file."""

from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError, cause_of
from pipeline.files import require_file
from pipeline.frameworks import traced
from pipeline.model.encoding import RUSINKIEWICZ, Encoding, Support
from pipeline.model.graph import Graph, Node
from pipeline.model.model_file import DenseLayer, Model
from pipeline.model.output import EXP_SHIFT
from pipeline.readers.formats import FileRequest
from pipeline.references.base import Facts, Reference

MAX_BYTES = 2**24
MAX_WEIGHTS = 2**15  # of a layer
DARKEST = 1e-20  # stands for a BRDF of zero, which has no logarithm


def _matrices(path: Path) -> list[np.ndarray]:
    """Return each layer's weights [inputs + 1, outputs], with the bias as the last row."""
    import h5py  # It is slow to import.

    matrices = []
    with h5py.File(path) as file:
        root = file.get("model_weights", file)  # The file has a whole model, or its weights alone.
        for layer in (root[name] for name in root.attrs["layer_names"]):
            parts = [layer[name] for name in layer.attrs["weight_names"]]
            if not parts:
                continue
            if sum(part.size for part in parts) > MAX_WEIGHTS or any(part.external for part in parts):
                raise ValueError(f"a layer has over {MAX_WEIGHTS:,} weights, or keeps them elsewhere")
            kernel, bias = parts
            matrices.append(np.vstack([kernel[()], bias[()]]).astype(np.float32))
    return matrices


def read_weights(path: Path) -> tuple[Graph, np.ndarray]:
    """Return the network in a file, and its flat weights."""
    require_file(path, MAX_BYTES)
    try:
        matrices = _matrices(path)
        graph = Graph.mlp([6, *(matrix.shape[1] for matrix in matrices)])
        if [block.shape for block in graph.blocks] != [matrix.shape for matrix in matrices] or graph.sizes[-1] != 3:
            raise ValueError("its layers do not lead from 6 inputs to 3 outputs")
    except (OSError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise PipelineError(
            f"{path} is not one of NBRDF's Keras files ({cause_of(error)}). Download it again."
        ) from None
    return graph, np.concatenate([matrix.ravel() for matrix in matrices])


def read_as_model(path: Path) -> Model:
    """Return the network in a file as one of our models, with the same values."""
    graph, weights = read_weights(path)
    encoding = Encoding(RUSINKIEWICZ)
    first, *others = Model.of(encoding, graph, weights).layers

    # The half vector's y is always zero. Three of our inputs run from -1 to 1, where NBRDF's run from 0 to 1.
    weight = np.delete(first.weight, 1, axis=1)
    is_stretched = np.array([not name.startswith("difference_") for name in RUSINKIEWICZ], np.float32)
    first = DenseLayer(weight / (1 + is_stretched), first.bias + weight @ is_stretched / 2)

    # Its output is ln(1 + f), and ours is ln(f) less a shift.
    nodes = list(graph.nodes)
    for op, number in (
        ("exp", None),
        ("sub", 1.0),
        ("relu", None),
        ("add", DARKEST),
        ("log", None),
        ("sub", EXP_SHIFT),
    ):
        latest = len(nodes)
        if number is None:
            nodes.append(Node(op, (latest,)))
        else:
            nodes += [Node("number", (), number), Node(op, (latest, latest + 1))]
    return Model(encoding, [first, *others], {"name": path.stem, "fingerprint": None}, nodes=tuple(nodes))


class Nbrdf(Reference):
    """An MLP from Rusinkiewicz's half and difference vectors to ln(1 + f)."""

    facts = Facts(is_noisy=False, is_textured=False, support=Support())
    is_builtin = True

    def __init__(self, graph: Graph, weights: np.ndarray) -> None:
        self.graph = graph
        self.weights = weights

    def estimate(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> "mi.Color3f":
        # Turn about the normal until the half vector lies in the xz plane.
        h = dr.normalize(si.wi + wo)
        sin_h = dr.norm(h.xy)
        towards = dr.select(sin_h > 0, h.xy / sin_h, mi.Vector2f(1, 0))
        x = towards.x * wo.x + towards.y * wo.y
        y = towards.x * wo.y - towards.y * wo.x

        # The difference vector is wo, turned further until the half vector is the normal.
        half_vector = [sin_h, 0.0, h.z]
        difference = [h.z * x - sin_h * wo.z, y, sin_h * x + h.z * wo.z]
        outputs = traced.run(self.graph, self.weights, [*half_vector, *difference])
        value = dr.maximum(dr.exp(mi.Color3f(*outputs)) - 1, 0) * wo.z
        return dr.select((si.wi.z > 0) & (wo.z > 0), value, 0)


def read(request: FileRequest) -> Nbrdf:
    return Nbrdf(*read_weights(request.path))
