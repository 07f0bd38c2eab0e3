"""The model file: the only link from training to rendering. It needs neither PyTorch nor the source material."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pipeline.errors import PipelineError
from pipeline.files import PathLike, absolute
from pipeline.model.encoding import SLICE, Encoding, Support
from pipeline.model.features import FEATURES
from pipeline.model.layout import CHANNELS
from pipeline.model.lobes import Mixture, parse_mixture
from pipeline.model.tensor_file import TensorFormat

FORMAT = TensorFormat("model", version=1)
MODEL_FILE = "model.safetensors"


class Layer(NamedTuple):
    weight: np.ndarray  # [outputs, inputs], as in torch.nn.Linear
    bias: np.ndarray  # [outputs]


@dataclass(frozen=True, eq=False)
class Model:
    encoding: Encoding
    layers: list[Layer]
    material: dict[str, Any] = field(default_factory=dict)  # what was fitted: its name and fingerprint
    mixture: Mixture | None = None  # for sampling; the slice has none

    @property
    def sizes(self) -> tuple[int, ...]:
        return (len(self.encoding.features), *(len(layer.bias) for layer in self.layers))

    def replace(self, **changes: Any) -> "Model":
        return dataclasses.replace(self, **changes)

    def flat_weights(self) -> np.ndarray:
        """The order that engines and the plugin use: each layer as [inputs + 1, outputs], with the bias last."""
        return np.concatenate([np.vstack([layer.weight.T, layer.bias]).ravel() for layer in self.layers])

    def with_weights(self, flat: np.ndarray) -> "Model":
        pieces = np.split(flat.astype(np.float32), np.cumsum([w.size + b.size for w, b in self.layers])[:-1])
        matrices = (piece.reshape(-1, len(layer.bias)) for piece, layer in zip(pieces, self.layers, strict=True))
        return self.replace(layers=[Layer(matrix[:-1].T, matrix[-1]) for matrix in matrices])

    def save(self, path: PathLike) -> None:
        tensors = {
            f"layers.{index}.{part}": array
            for index, layer in enumerate(self.layers)
            for part, array in layer._asdict().items()
        }
        entries = {"encoding": dataclasses.asdict(self.encoding), "material": self.material}
        if not np.isfinite(self.flat_weights()).all():
            raise PipelineError(f"{path} was not written: some weights are not finite. Lower the learning rate.")
        FORMAT.write(
            absolute(path), tensors, entries | ({"mixture": dataclasses.asdict(self.mixture)} if self.mixture else {})
        )


def parse_encoding(entry: dict[str, Any]) -> Encoding:
    encoding = Encoding(tuple(entry["features"]), entry["output"], Support(**entry["support"]))
    if unknown := [name for name in encoding.features if name not in FEATURES]:
        raise ValueError(f"the inputs {unknown} are not known; a newer release may have written them")
    if encoding.output not in ("exp", "linear") or not 0 < encoding.support.eta < math.inf:
        raise ValueError("its output or index of refraction is not valid")
    return encoding


def read_model(path: PathLike) -> Model:
    """The model in a file, or in a run's folder."""
    path = absolute(path)
    with FORMAT.reading(path / MODEL_FILE if path.is_dir() else path) as (tensors, entries):
        depth = sum(name.startswith("layers.") for name in tensors) // 2
        layers = [Layer(tensors[f"layers.{i}.weight"], tensors[f"layers.{i}.bias"]) for i in range(depth)]
        encoding = parse_encoding(entries["encoding"])
        mixture = None if encoding == SLICE else parse_mixture(entries["mixture"])
        material = entries["material"] | {key: entries["material"][key] for key in ("name", "fingerprint")}
        model = Model(encoding, layers, material, mixture)

        sizes = model.sizes
        expected = [((sizes[i + 1], sizes[i]), (sizes[i + 1],)) for i in range(depth)]
        if depth < 2 or sizes[-1] != CHANNELS or [(w.shape, b.shape) for w, b in layers] != expected:
            raise ValueError("its layers do not fit together")
        return model
