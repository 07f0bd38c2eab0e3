"""A user's `torch.optim.Optimizer`, under our schedule and in our checkpoints."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.errors import PipelineError, cause_of

MakeOptimizer = Callable[[list[Tensor]], torch.optim.Optimizer]


class OwnOptimizer:
    def __init__(self, make: MakeOptimizer, leaves: list[Tensor]) -> None:
        try:
            self.optimizer = make(list(leaves))
            self.peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        except Exception as error:
            raise PipelineError(
                f"The optimizer fails: {type(error).__name__}: {cause_of(error)}. It is made as optimizer(weights), "
                "and must be a torch.optim.Optimizer with a rate."
            ) from error

    def step(self, loss_of: Callable[[], Tensor], share: float) -> Tensor:
        """Returns the loss before the step."""
        losses = []

        def closure() -> Tensor:
            self.optimizer.zero_grad()
            loss = loss_of()
            loss.backward()
            losses.append(loss.detach())
            return loss

        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = peak * share
        if isinstance(self.optimizer, torch.optim.LBFGS):
            self.optimizer.step(closure)
        else:  # many that people write take no closure
            closure()
            self.optimizer.step()
        return losses[0]

    def packed(self) -> tuple[Any, dict[str, np.ndarray]]:
        """Its state as JSON and tensors, since nothing is pickled."""
        tensors: dict[str, np.ndarray] = {}

        def pack(value: Any) -> Any:
            if isinstance(value, Tensor):
                tensors[name := str(len(tensors))] = value.detach().cpu().numpy().copy()
                return {"tensor": name}
            if isinstance(value, dict | list | tuple):
                kind = next(kind.__name__ for kind in (dict, list, tuple) if isinstance(value, kind))
                return {kind: list(map(pack, value.items() if isinstance(value, dict) else value))}
            if value is None or isinstance(value, bool | int | float | str):
                return value
            raise PipelineError(
                f"The optimizer's state holds a {type(value).__name__}, which a checkpoint cannot. Keep it to "
                "tensors, numbers, text, lists and dictionaries."
            )

        return pack(self.optimizer.state_dict()), tensors

    def unpack(self, structure: Any, tensors: Mapping[str, np.ndarray]) -> None:
        def unpack(value: Any) -> Any:
            if not isinstance(value, dict):
                return value
            ((kind, content),) = value.items()
            if kind == "tensor":
                return torch.tensor(tensors[content])
            return {"dict": dict, "list": list, "tuple": tuple}[kind](map(unpack, content))

        self.optimizer.load_state_dict(unpack(structure))
