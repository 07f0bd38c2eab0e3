"""The MLP in PyTorch. All its weights are one flat parameter, which every engine updates in place."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.model.encoding import EXP_MAX, EXP_SHIFT, Encoding
from pipeline.model.features import Math
from pipeline.model.layout import CHANNELS
from pipeline.model.model_file import Layer, Model

TORCH = Math(torch.sqrt, torch.log, torch.where)


def layer_shapes(sizes: Sequence[int]) -> list[tuple[int, int]]:
    """Each layer is one row-major matrix [inputs + 1, outputs], whose last row is the bias."""
    return [(inputs + 1, outputs) for inputs, outputs in pairwise(sizes)]


def matrices(flat: Tensor, shapes: Sequence[tuple[int, int]]) -> list[Tensor]:
    pieces = flat.split([rows * columns for rows, columns in shapes])
    return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def flattened(pieces: Sequence[Tensor]) -> Tensor:
    return torch.cat([piece.reshape(-1) for piece in pieces])


def weights_and_biases(flat: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """Views of `flat` in its own order: weight [inputs, outputs], bias [outputs, 1], weight, bias, ..."""
    return [view for layer in matrices(flat, layer_shapes(sizes)) for view in (layer[:-1], layer[-1, :, None])]


def predict(tensors: Sequence[Tensor], output: str, inputs: Tensor, scale: Tensor) -> Tensor:
    """f·cos [3, N] from `weights_and_biases`, inputs [features, N] and scale [N].

    Samples run along the last axis, because three channels are too few to vectorise over.
    """
    x = inputs
    for index in range(0, len(tensors), 2):
        x = tensors[index].T @ (x.relu() if index else x) + tensors[index + 1]
    return (x if output == "linear" else (x + EXP_SHIFT).clamp(max=EXP_MAX).exp()) * scale


class NeuralBSDF(nn.Module):
    """A fitted material. `net(wi, wo)` maps local unit vectors [..., 3] to f·cos [..., 3], as `mi.BSDF.eval` does."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.sizes = model.sizes
        self.weights = nn.Parameter(torch.from_numpy(model.flat_weights()))

    @classmethod
    def untrained(cls, encoding: Encoding, width: int, depth: int, seed: int) -> "NeuralBSDF":
        """He initialisation, from a generator of its own so that PyTorch's global one is left alone."""
        rng = np.random.default_rng(seed)
        layers: list[Layer] = []
        for inputs, outputs in pairwise([len(encoding.features), *[width] * depth, CHANNELS]):
            gain = 0.1 if len(layers) == depth else 1.0
            weight = rng.normal(0, gain * math.sqrt(2 / inputs), (outputs, inputs))
            layers.append(Layer(weight.astype(np.float32), np.zeros(outputs, np.float32)))
        return cls(Model(encoding, layers))

    def forward(self, wi: Tensor, wo: Tensor) -> Tensor:
        wi, wo = torch.as_tensor(wi), torch.as_tensor(wo)
        if wi.shape[-1:] != (3,) or wo.shape[-1:] != (3,):
            raise ValueError(f"wi and wo must have the shape [..., 3], not {list(wi.shape)} and {list(wo.shape)}")
        wi, wo = torch.broadcast_tensors(wi.to(self.weights), wo.to(self.weights))
        encoding = self.model.encoding
        inputs, scale = encoding.encode(TORCH, wi.reshape(-1, 3).T.contiguous(), wo.reshape(-1, 3).T.contiguous())
        stacked = torch.stack(inputs).to(self.weights)
        value = predict(weights_and_biases(self.weights, self.sizes), encoding.output, stacked, scale)
        return value.T.contiguous().view(wi.shape)

    def export(self) -> Model:
        """The model with the weights as they are now."""
        return self.model.with_weights(self.weights.detach().float().cpu().numpy())

    def extra_repr(self) -> str:
        return "-".join(map(str, self.sizes))
