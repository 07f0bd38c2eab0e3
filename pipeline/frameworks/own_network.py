"""A user's own module, where the MLP stands."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor, nn

from pipeline.errors import PipelineError, cause_of
from pipeline.frameworks.pytorch import TORCH, Network, flattened, matrices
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


class OwnBSDF(Network):
    """Its parameters are made views of one flat tensor, so that optimizers and checkpoints treat it as any other."""

    def __init__(self, make: MakeNetwork, encoding: Encoding, device: str = "cpu") -> None:
        super().__init__()
        self.encoding = encoding
        inputs = len(encoding.features)
        try:
            module = make(inputs, CHANNELS)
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
        leaves = self.leaves()
        if not leaves or any(leaf.dtype != torch.float32 for leaf in leaves):
            raise PipelineError("The network must have parameters to train, and all of them in float32.")
        for name, tensor in (self.other_state() | module.state_dict()).items():
            if torch.is_tensor(tensor) and not _can_be_stored(tensor):
                raise PipelineError(
                    f"The network's {name} cannot be saved: a model file holds no {tensor.dtype} tensor in the layout "
                    f"{tensor.layout}. Keep it dense and in float32, and convert it in `forward`."
                )
        self.shapes = [(len(leaf), leaf[0].numel()) if leaf.ndim > 1 else (1, leaf.numel()) for leaf in leaves]
        self.weights = flattened(leaves).detach()
        for leaf, matrix in zip(leaves, matrices(self.weights, self.shapes), strict=True):
            leaf.data = matrix.view(leaf.shape)

    def examples(self) -> Tensor:
        """The inputs [N, features] of some pairs of directions."""
        pairs = torch.randn(2, 257, 3, generator=torch.Generator().manual_seed(0))
        wi, wo = (pairs / pairs.norm(dim=-1, keepdim=True)).mT
        latents = torch.rand(self.encoding.latents.count, 257, generator=torch.Generator().manual_seed(1)) - 0.5
        at_hits = WithShadows(list(latents), lambda wo: Shadows(wo[0], wo[1]))  # Any numbers from -1 to 1 will do.
        return torch.stack(self.encoding.encode(TORCH, wi, wo, at_hits)[0], dim=1)

    def leaves(self) -> list[Tensor]:
        return [leaf for leaf in self.module.parameters() if leaf.requires_grad and leaf.numel()]

    def outputs(self, inputs: Tensor, leaves: Sequence[Tensor] | None) -> Tensor:
        return self.module(inputs.T.clone(memory_format=torch.contiguous_format)).T  # it may write into its inputs

    def other_state(self) -> dict[str, Tensor]:
        frozen = ((name, leaf) for name, leaf in self.module.named_parameters() if not leaf.requires_grad)
        return {name: tensor.detach() for name, tensor in (*frozen, *self.module.named_buffers())}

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
