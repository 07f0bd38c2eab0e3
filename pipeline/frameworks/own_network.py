"""A user's own module, where the MLP stands."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor, nn

from pipeline.errors import PipelineError, cause_of
from pipeline.frameworks.pytorch import TORCH, Network, flattened, matrices
from pipeline.frameworks.tables import tables_of
from pipeline.model.encoding import Encoding
from pipeline.model.latents import Shadows, WithShadows
from pipeline.model.layout import CHANNELS
from pipeline.model.model_file import Model

MakeNetwork = Callable[[int, int], nn.Module]


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """No dropout, and no update of running statistics."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, was_training in modes.items():
            part.training = was_training


def _can_be_stored(tensor: Tensor) -> bool:
    try:
        empty = torch.zeros(0, dtype=tensor.dtype).numpy()
        safetensors.numpy.load(safetensors.numpy.save({"tensor": empty}))
    except (TypeError, KeyError, RuntimeError, safetensors.SafetensorError):
        return False
    return tensor.layout == torch.strided


def _accepted(make: MakeNetwork, offered: Mapping[str, object]) -> dict[str, object]:
    """Return those of the offered arguments that `make` names."""
    return {name: value for name, value in offered.items() if name in inspect.signature(make).parameters}


class OwnBSDF(Network):
    """Its parameters are made views of one flat tensor, so that optimizers and checkpoints treat it as any other.

    Args:
        parts_tables: Whether its grids and embeddings stay out of that tensor, and are its `tables`.
    """

    def __init__(self, make: MakeNetwork, encoding: Encoding, device: str = "cpu", parts_tables: bool = False) -> None:
        super().__init__()
        self.encoding = encoding
        inputs = len(encoding.features)
        try:
            module = make(inputs, CHANNELS, **_accepted(make, encoding.latents.offered_arguments()))
            if not isinstance(module, nn.Module):
                raise TypeError(f"it is a {type(module).__name__}, and not a torch.nn.Module")
            with torch.no_grad(), evaluating(module.to(device)):
                y = module(self.examples().to(device))
        except Exception as error:
            raise PipelineError(
                f"The network fails: {type(error).__name__}: {cause_of(error)}. It is made as network({inputs}, "
                f"{CHANNELS}), and must map float32 [N, {inputs}] to [N, {CHANNELS}]."
            ) from error
        shape = getattr(y, "shape", None)
        if shape != (len(self.examples()), CHANNELS):
            found = f"[N, {', '.join(map(str, shape[1:]))}]".replace(", ]", "]") if shape else f"a {type(y).__name__}"
            raise PipelineError(f"The network gives {found}. It must map [N, {inputs}] to [N, {CHANNELS}].")

        self.module = module
        self.table_list: list[nn.Parameter] = []
        leaves = self.leaves()
        if not leaves or any(leaf.dtype != torch.float32 for leaf in leaves):
            raise PipelineError("The network must have parameters to train, and all of them in float32.")
        for name, tensor in (self.other_state() | module.state_dict()).items():
            if torch.is_tensor(tensor) and not _can_be_stored(tensor):
                raise PipelineError(
                    f"The network's {name} cannot be saved: a model file holds no {tensor.dtype} tensor in the layout "
                    f"{tensor.layout}. Keep it dense and in float32, and convert it in `forward`."
                )
        if parts_tables:
            with evaluating(module):
                self.table_list = tables_of(module, self.examples().to(device))
            # The flat tensor cannot be empty, so a network of nothing but tables gets one weight that it never reads.
            self.spare = torch.zeros(1, device=device, requires_grad=True)
            leaves = self.leaves()
        self.shapes = [(len(leaf), leaf[0].numel()) if leaf.ndim > 1 else (1, leaf.numel()) for leaf in leaves]
        self.weights = flattened(leaves).detach()
        for leaf, matrix in zip(leaves, matrices(self.weights, self.shapes), strict=True):
            leaf.data = matrix.view(leaf.shape)

    def examples(self) -> Tensor:
        """The inputs [N, features] of some pairs of directions."""
        pairs = torch.randn(2, 257, 3, generator=torch.Generator().manual_seed(0))
        wi, wo = (pairs / pairs.norm(dim=-1, keepdim=True)).mT
        uniform = torch.rand(self.encoding.latents.count, 257, generator=torch.Generator().manual_seed(1))
        latents = self.encoding.latents.examples(uniform)
        at_hits = WithShadows(latents, lambda wo: Shadows(wo[0], wo[1]))  # Any numbers from -1 to 1 will do.
        return torch.stack(self.encoding.encode(TORCH, wi, wo, at_hits)[0], dim=1)

    def leaves(self) -> list[Tensor]:
        trained = [leaf for leaf in self.module.parameters() if leaf.requires_grad and leaf.numel()]
        others: list[Tensor] = [leaf for leaf in trained if not self._is_table(leaf)]
        return [self.spare] if self.table_list and not others else others

    def tables(self) -> list[Tensor]:
        return list(self.table_list)

    def _is_table(self, leaf: Tensor) -> bool:
        return any(leaf is table for table in self.table_list)

    def make_gradients_sparse(self) -> None:
        """Let each embedding among the tables give a gradient for only the rows that were read. It is quicker."""
        for part in self.module.modules():
            if isinstance(part, nn.Embedding | nn.EmbeddingBag) and self._is_table(part.weight):
                part.sparse = not (part.scale_grad_by_freq or getattr(part, "mode", None) == "max")

    def outputs(self, inputs: Tensor, leaves: Sequence[Tensor] | None) -> Tensor:
        return self.module(inputs.T.clone(memory_format=torch.contiguous_format)).T  # it may write into its inputs

    def other_state(self) -> dict[str, Tensor]:
        apart = ((name, x) for name, x in self.module.named_parameters() if not x.requires_grad or self._is_table(x))
        return {name: tensor.detach() for name, tensor in (*apart, *self.module.named_buffers())}

    def own_state(self) -> dict[str, np.ndarray]:
        tensors = self.other_state() | dict(self.module.named_parameters()) | self.module.state_dict()
        return {name: x.detach().cpu().numpy().copy() for name, x in tensors.items() if torch.is_tensor(x)}

    def take_state(self, stored: Mapping[str, np.ndarray], where: str) -> None:
        for name, tensor in (self.other_state() | dict(self.module.named_parameters())).items():
            if name not in stored or stored[name].shape != tensor.shape:
                raise PipelineError(
                    f"{where} was not trained with this network: it has no {name} {list(tensor.shape)}."
                )
            tensor.detach().copy_(torch.from_numpy(stored[name]))

    def export(self) -> Model:
        """Raises `Uncapturable`."""
        from pipeline.frameworks.capture import capture  # torch.fx's tracer is slow to import

        with evaluating(self.module):
            model = capture(self.module, self.encoding, self.examples().to(self.weights))
        return model.replace(own_state=self.own_state())

    def extra_repr(self) -> str:
        return type(self.module).__name__
