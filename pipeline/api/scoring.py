"""The metrics of any function of two directions."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from pipeline.api.settings import interpret
from pipeline.config import validate
from pipeline.errors import PipelineError
from pipeline.frameworks.own_network import evaluating
from pipeline.kinds.choice import kind_of
from pipeline.materials.loading import material_for
from pipeline.quality.pair import Fit, Pair
from pipeline.runtime import choose_variant, using_variant
from pipeline.telemetry import console
from pipeline.training.resources import thread_limit


def _checked(function: Callable[..., Any], device: torch.device | str) -> Fit:
    """Wrap the user's function, so that it gets tensors on its device, and a wrong result is named."""

    def fit(wi: Tensor, wo: Tensor, **where: Tensor) -> Tensor:
        returned = function(wi.to(device), wo.to(device), **{key: value.to(device) for key, value in where.items()})
        shape = tuple(getattr(returned, "shape", ()))
        if shape != wi.shape:
            found = f"the shape {list(shape)}" if shape else f"a {type(returned).__name__}"
            raise PipelineError(f"For {len(wi)} pairs the function gave {found}. It must give f·cos as [N, 3].")

        value = torch.as_tensor(returned).float().cpu()
        is_bad = ~value.isfinite().all(dim=1)
        if is_bad.any():
            row = int(is_bad.int().argmax())
            raise PipelineError(
                f"The function gave {value[row].tolist()} at wi={wi[row].tolist()}, wo={wo[row].tolist()}."
            )
        return value

    return fit


@console.phase("scoring")
def score(function: Callable[..., Any], material: Any, **settings: Any) -> dict[str, Any]:
    """Return the metrics that `evaluate` gives, for `function(wi, wo)`: f·cos [N, 3] from unit vectors [N, 3].

    It gets tensors on the CPU, or a module's on its own device, and may return a tensor or an array. For a material
    that varies it also gets `point=`, as in `batches`. The material's delta lobes count as fitted.
    """
    material, asked = interpret(material, settings)
    config = asked.config
    validate(config)
    device: torch.device | str = "cpu"
    with ExitStack() as stack:
        stack.enter_context(using_variant(choose_variant(config.variant, torch.cuda.is_available())))
        stack.enter_context(thread_limit(config.threads))
        if isinstance(function, torch.nn.Module):
            stack.enter_context(evaluating(function))
            device = next((parameter.device for parameter in function.parameters()), device)
        kind = kind_of(material_for(config, material), config)
        return kind.assess(Pair(kind.material, _checked(function, device))).metrics.as_dict()
