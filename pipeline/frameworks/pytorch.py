"""A model in PyTorch. All its weights are one flat tensor, which every engine updates in place."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.frameworks.pytorch_latents import TORCH as TORCH
from pipeline.frameworks.pytorch_latents import latents_at, point_of
from pipeline.model.encoding import Encoding
from pipeline.model.graph import Block, Graph
from pipeline.model.layout import CHANNELS
from pipeline.model.model_file import DenseLayer, Model
from pipeline.model.output import activate

Shapes = Sequence[tuple[int, int]]


def matrices(flat: Tensor, shapes: Shapes) -> list[Tensor]:
    pieces = flat.split([rows * columns for rows, columns in shapes])
    return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _views(flat: Tensor, shapes: Shapes) -> list[Tensor]:
    return [view for layer in matrices(flat, shapes) for view in (layer[:-1], layer[-1, :, None])]


def flattened(pieces: Sequence[Tensor]) -> Tensor:
    return torch.cat([piece.reshape(-1) for piece in pieces])


class _Backend:
    """A value is a tensor [channels, N]: three channels are too few to vectorise over."""

    ops = TORCH

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = tensors

    def linear(self, index: int, block: Block, x: Tensor | None) -> Tensor:
        weight, bias = self.tensors[2 * index], self.tensors[2 * index + 1]
        return bias if x is None else weight.T @ x + bias

    def take(self, values: Sequence[Tensor], channels: Sequence[int]) -> Tensor:
        count = next((value.shape[1] for value in values if value.shape[1] != 1), 1)  # a constant has one sample
        return torch.cat([value.expand(-1, count) for value in values])[list(channels)]

    def sum(self, x: Tensor, group: int) -> Tensor:
        return x.unflatten(0, (-1, group)).sum(dim=1)

    def number(self, number: float) -> Tensor:
        return self.tensors[0].new_full((1, 1), number)

    def whole(self, numbers: Sequence[int]) -> Tensor:
        return torch.tensor(numbers, device=self.tensors[0].device)[:, None]

    def truncate(self, x: Tensor) -> Tensor:
        return x.long()

    def to_float(self, x: Tensor) -> Tensor:
        return x.to(self.tensors[0].dtype)

    def look_up(self, index: int, block: Block, rows: Tensor) -> Tensor:
        found = nn.functional.embedding(rows.clamp(0, block.inputs - 1), self.tensors[2 * index])
        return found.mT.flatten(0, 1)

    def map(self, function: Callable[..., Tensor], values: Sequence[Tensor]) -> Tensor:
        return function(*values)


def run(graph: Graph, weights: np.ndarray, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Evaluate a graph with fixed weights on inputs [N]."""
    views = _views(torch.from_numpy(weights), [block.shape for block in graph.blocks])
    return list(graph.evaluate(_Backend(views), torch.stack(list(inputs))))


class Network(nn.Module):
    """A material. `net(wi, wo)` maps local unit vectors [..., 3] to f·cos [..., 3], as `mi.BSDF.eval` does.

    Between the encoding and the output stands a graph, or a user's own module.
    """

    encoding: Encoding
    weights: Tensor
    shapes: Shapes  # of the matrices that `weights` is made of, which SOAP preconditions one by one

    def leaves(self) -> list[Tensor]:
        """What gradients are taken by: tensors that share `weights`' memory, in its order."""
        raise NotImplementedError

    def outputs(self, inputs: Tensor, leaves: Sequence[Tensor] | None) -> Tensor:
        raise NotImplementedError

    def export(self) -> Model:
        """The model with the weights as they are now."""
        raise NotImplementedError

    def tables(self) -> list[Tensor]:
        """The parameters that train apart from `weights`, since a sample reads only a few of their entries."""
        return []

    @property
    def parameter_count(self) -> int:
        return sum(tensor.numel() for tensor in (self.weights, *self.tables()))

    def other_state(self) -> dict[str, Tensor]:
        """What else a checkpoint must hold."""
        return {}

    def predict(self, inputs: Tensor, scale: Tensor, leaves: Sequence[Tensor] | None = None) -> Tensor:
        """Return f·cos [3, N] from inputs [features, N] and scale [N]. Like a row's target, it is in the gamut."""
        return activate(TORCH, self.outputs(inputs, leaves), scale, self.encoding.output)

    def latents_at(self, point: Tensor, wi: Tensor) -> list[Tensor]:
        """Return each latent [N] at points [N, P] that are seen from wi [N, 3]."""
        return latents_at(self.encoding.latents, point, wi)

    def encode(self, wi: Tensor, wo: Tensor, point: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the arguments of `predict`, for directions [N, 3] and, if the material varies, its points [N, P]."""
        latents = [] if point is None else self.latents_at(point.to(self.weights), wi.to(self.weights))
        wi, wo = (w.to(self.weights).T.contiguous() for w in (wi, wo))
        inputs, scale = self.encoding.encode(TORCH, wi, wo, latents)
        return torch.stack(inputs).to(self.weights), scale

    def forward(self, wi: Tensor, wo: Tensor, **where: Any) -> Tensor:
        """Return f·cos. A varying material also takes its point, such as `uv=` and `level=`: see `point_of`."""
        wi = torch.as_tensor(wi)
        wo = torch.as_tensor(wo)
        point = point_of(self.encoding.latents, **where)
        if wi.shape[-1:] != (3,) or wo.shape[-1:] != (3,):
            raise ValueError(f"wi and wo must have the shape [..., 3], not {list(wi.shape)} and {list(wo.shape)}")
        given = [wi, wo] if point is None else [wi, wo, point]
        shape = np.broadcast_shapes(*(x.shape[:-1] for x in given))  # PyTorch's own imports SymPy
        rows = [x.expand(*shape, -1).reshape(-1, x.shape[-1]) for x in given]
        gains = self.encoding.gains(TORCH, rows[0].to(self.weights).T)
        channels = self.encoding.to_srgb(self.predict(*self.encode(*rows)), gains)
        return torch.stack(channels, dim=1).view(*shape, CHANNELS)


class NeuralBSDF(Network):
    """A model's graph."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.encoding = model.encoding
        self.graph = model.graph
        self.sizes = model.sizes
        self.shapes = [block.shape for block in self.graph.blocks]
        self.weights = nn.Parameter(torch.from_numpy(model.flat_weights()))

    @classmethod
    def untrained(cls, encoding: Encoding, width: int, depth: int, seed: int, activation: str = "relu") -> "NeuralBSDF":
        """He initialisation, from a generator of its own so that PyTorch's global one is left alone."""
        rng = np.random.default_rng(seed)
        sizes = [len(encoding.features), *[width] * depth, CHANNELS]
        layers: list[DenseLayer] = []
        for inputs, outputs in pairwise(sizes):
            gain = 0.1 if len(layers) == depth else 1.0
            weight = rng.normal(0, gain * math.sqrt(2 / inputs), (outputs, inputs))
            layers.append(DenseLayer(weight.astype(np.float32), np.zeros(outputs, np.float32)))
        return cls(Model(encoding, layers, nodes=Graph.mlp(sizes, activation).nodes))

    def views(self, flat: Tensor) -> list[Tensor]:
        """Return each layer's weight [inputs, outputs] and bias [outputs, 1] in turn, as views of `flat`."""
        return _views(flat, self.shapes)

    def leaves(self) -> list[Tensor]:
        # Autograd would otherwise undo the slicing on every step.
        return [view.detach().requires_grad_() for view in self.views(self.weights.detach())]

    def outputs(self, inputs: Tensor, leaves: Sequence[Tensor] | None) -> Tensor:
        return self.graph.evaluate(_Backend(leaves or self.views(self.weights)), inputs)

    def export(self) -> Model:
        return self.model.with_weights(self.weights.detach().float().cpu().numpy())

    def extra_repr(self) -> str:
        return "-".join(map(str, self.sizes)) if self.graph.stages else f"a graph of {len(self.graph.nodes)} operations"
