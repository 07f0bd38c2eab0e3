"""A user's own `torch.optim.Optimizer`, run under our schedule and saved in our checkpoints."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pipeline.errors import PipelineError, cause_of

MakeOptimizer = Callable[[list[Tensor]], torch.optim.Optimizer]

_CONTAINERS = {"dict": dict, "list": list, "tuple": tuple}


class PackedOptimizer(NamedTuple):
    """An optimizer's state in a form that a checkpoint can hold without pickling.

    Attributes:
        structure: JSON. Numbers, text and None stand for themselves. Anything else is an object with a single key:
            {"tensor": name}, {"list": items}, {"tuple": items}, or {"dict": items}.
            A dictionary's items are (key, value) tuples.
        tensors: The arrays, by those names.
    """

    structure: Any
    tensors: dict[str, np.ndarray]


def _pack(value: object, tensors: dict[str, np.ndarray]) -> object:
    """Return the structure of a part of an optimizer's state, and add copies of its tensors to `tensors`."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Tensor):
        name = str(len(tensors))
        tensors[name] = value.detach().cpu().numpy().copy()
        return {"tensor": name}
    if isinstance(value, dict):
        return {"dict": [_pack(pair, tensors) for pair in value.items()]}
    if isinstance(value, list):
        return {"list": [_pack(item, tensors) for item in value]}
    if isinstance(value, tuple):
        return {"tuple": [_pack(item, tensors) for item in value]}
    raise PipelineError(
        f"The optimizer's state holds a {type(value).__name__}, which a checkpoint cannot. Keep it to "
        "tensors, numbers, text, lists and dictionaries."
    )


def _unpack(structure: object, tensors: Mapping[str, np.ndarray]) -> Any:
    """Undo `_pack`."""
    if not isinstance(structure, dict):
        return structure
    [(kind, content)] = structure.items()
    if kind == "tensor":
        return torch.tensor(tensors[content])
    return _CONTAINERS[kind](_unpack(item, tensors) for item in content)


class OwnOptimizer:
    """Wraps the optimizer `make(leaves)`. The learning rates that it is made with are the peak of our schedule."""

    def __init__(self, make: MakeOptimizer, leaves: list[Tensor]) -> None:
        try:
            self.optimizer = make(list(leaves))
            self.peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        except Exception as error:
            raise PipelineError(
                f"The optimizer fails: {type(error).__name__}: {cause_of(error)}. It is made as optimizer(weights), "
                "and must be a torch.optim.Optimizer with a rate."
            ) from error

    def step(self, loss_of: Callable[[], Tensor], rate_fraction: float) -> Tensor:
        """Take a step down `loss_of()`, at this fraction of the peak rates, and return the loss from before it."""
        for group, peak_rate in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = peak_rate * rate_fraction

        losses = []

        def compute_gradients() -> Tensor:
            self.optimizer.zero_grad()
            loss = loss_of()
            loss.backward()
            losses.append(loss.detach())
            return loss

        # L-BFGS evaluates the loss several times, through a closure. Many optimizers that people write accept none.
        if isinstance(self.optimizer, torch.optim.LBFGS):
            self.optimizer.step(compute_gradients)
        else:
            compute_gradients()
            self.optimizer.step()
        return losses[0]

    def packed(self) -> PackedOptimizer:
        """Return a copy of the optimizer's state."""
        tensors: dict[str, np.ndarray] = {}
        structure = _pack(self.optimizer.state_dict(), tensors)
        return PackedOptimizer(structure, tensors)

    def unpack(self, structure: object, tensors: Mapping[str, np.ndarray]) -> None:
        """Restore the state that `packed` returned."""
        self.optimizer.load_state_dict(_unpack(structure, tensors))
