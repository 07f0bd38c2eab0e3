"""The figures of any function of two directions."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from pipeline.api.settings import interpret
from pipeline.backends.own_network import evaluating
from pipeline.config import validate
from pipeline.errors import PipelineError
from pipeline.materials.loading import material_for
from pipeline.quality.metrics import assess
from pipeline.quality.pair import Pair
from pipeline.runtime import choose_variant, using_variant
from pipeline.telemetry import console
from pipeline.training.resources import thread_limit


@console.phase("scoring")
def score(function: Callable[..., Any], material: Any, **settings: Any) -> dict[str, Any]:
    """What `evaluate` gives, for `function(wi, wo)`: f·cos [N, 3] from unit vectors [N, 3].

    It gets tensors on the CPU, or a module's on its own device, and may return a tensor or an array. For a material
    that varies it also gets `point=`, as in `batches`. The material's delta lobes count as fitted.
    """
    material, config, _ = interpret(material, settings)
    validate(config)
    module = function if isinstance(function, torch.nn.Module) else None
    device = next((leaf.device for leaf in module.parameters()), "cpu") if module is not None else "cpu"

    def checked(wi: Tensor, wo: Tensor, **where: Tensor) -> Tensor:
        returned = function(wi.to(device), wo.to(device), **{key: x.to(device) for key, x in where.items()})
        if tuple(shape := getattr(returned, "shape", ())) != wi.shape:
            found = f"the shape {list(shape)}" if shape else f"a {type(returned).__name__}"
            raise PipelineError(f"For {len(wi)} pairs the function gave {found}. It must give f·cos as [N, 3].")
        value = torch.as_tensor(returned).float().cpu()
        if (is_bad := ~value.isfinite().all(dim=1)).any():
            row = int(is_bad.int().argmax())
            raise PipelineError(
                f"The function gave {value[row].tolist()} at wi={wi[row].tolist()}, wo={wo[row].tolist()}."
            )
        return value

    variant = choose_variant(config.variant, torch.cuda.is_available())
    with using_variant(variant), thread_limit(config.threads), nullcontext() if module is None else evaluating(module):
        return assess(Pair(material_for(config, material), checked, config)).figures
