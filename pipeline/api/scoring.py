"""The metrics of any function of two directions, and of a sampler for it."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pipeline.api.settings import interpret
from pipeline.config import validate
from pipeline.errors import PipelineError
from pipeline.frameworks.own_network import evaluating
from pipeline.kinds.base import Kind
from pipeline.kinds.choice import kind_of
from pipeline.materials.loading import material_for
from pipeline.model.model_file import Model
from pipeline.quality.pair import Fit, Pair, on_arrays
from pipeline.quality.samplers import lobes_sampler, score_samplers, users_sampler
from pipeline.runtime import choose_variant, using_variant
from pipeline.telemetry import console
from pipeline.training.resources import thread_limit

UNIT_TOLERANCE = 1e-2  # of a direction's length


class _Contract(NamedTuple):
    """What one of the user's functions must give."""

    name: str
    second_argument: str
    result: str
    row_shape: tuple[int, ...]
    holds: Callable[[Tensor], Tensor]  # whether each row is allowed


def _is_direction_or_zero(wo: Tensor) -> Tensor:
    length = wo.norm(dim=1)
    return ((length - 1).abs() < UNIT_TOLERANCE) | (length == 0)


VALUE = _Contract("the function", "wo", "f·cos as [N, 3]", (3,), lambda value: value.isfinite().all(dim=1))
SAMPLE = _Contract("sample", "u", "unit vectors as [N, 3], with zeros where it fails", (3,), _is_direction_or_zero)
PDF = _Contract("pdf", "wo", "densities of 0 or more as [N]", (), lambda pdf: pdf.isfinite() & (pdf >= 0))


def _checked(function: Callable[..., Any], contract: _Contract, stack: ExitStack) -> Fit:
    """Wrap the user's function, so that it gets tensors on its device, and a wrong result is named.

    A module, or that of a method, is in `eval` mode until the stack closes.
    """
    device: torch.device | str = "cpu"
    if isinstance(module := getattr(function, "__self__", function), torch.nn.Module):
        stack.enter_context(evaluating(module))
        device = next((parameter.device for parameter in module.parameters()), device)

    def call(wi: Tensor, second: Tensor, **where: Tensor) -> Tensor:
        returned = function(wi.to(device), second.to(device), **{key: x.to(device) for key, x in where.items()})
        shape = tuple(getattr(returned, "shape", ()))
        if shape != (len(wi), *contract.row_shape):
            found = f"the shape {list(shape)}" if shape else f"a {type(returned).__name__}"
            raise PipelineError(f"For {len(wi)} pairs {contract.name} gave {found}. It must give {contract.result}.")

        result = torch.as_tensor(returned).detach().float().cpu()
        is_bad = ~contract.holds(result)
        if is_bad.any():
            row = int(is_bad.int().argmax())
            raise PipelineError(
                f"At wi={wi[row].tolist()}, {contract.second_argument}={second[row].tolist()}, {contract.name} gave "
                f"{result[row].tolist()}. It must give {contract.result}."
            )
        return result

    return call


def _with_our_lobes(kind: Kind, fit: Fit) -> Model:
    """Return a model with no network, and the sampling lobes that a run would give the material."""
    if kind.material.surface.reference.measurements() is not None or not kind.material.traits.is_smooth:
        raise PipelineError(
            f"{kind.material.name} is a table, or has only delta lobes, so no sampler can be scored on it. "
            "Leave out sample and pdf."
        )
    encoding = kind.dataset.encoding_for(kind.config.model, None)
    kind = kind_of(kind.material, kind.config, encoding.latents)
    return Model(encoding, layers=[], mixture=kind.sampling_lobes(encoding, functools.partial(on_arrays, fit)))


@console.phase("scoring")
def score(
    function: Callable[..., Any],
    material: Any,
    *,
    sample: Callable[..., Any] | None = None,
    pdf: Callable[..., Any] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Return the metrics that `evaluate` gives, for `function(wi, wo)`: f·cos [N, 3] from unit vectors [N, 3].

    Each function gets tensors on the CPU, or a module's on its own device, and may return a tensor or an array. For a
    material that varies it also gets `point=`, as in `batches`. The material's delta lobes count as fitted.

    Args:
        sample: `sample(wi, u)` turns uniform numbers [N, 3] into wo [N, 3], or into zeros where it fails.
        pdf: `pdf(wi, wo)` is the density [N] of those over solid angle. With both, the result has `sampling`: the
            variance and the χ² test of `yours`, of our `lobes` and of the `source` (docs/comparing.md, Samplers).
    """
    if (sample is None) != (pdf is None):
        raise PipelineError("A sampler is scored by its samples and their density. Give both sample and pdf.")
    material, asked = interpret(material, settings)
    config = asked.config
    validate(config)
    with ExitStack() as stack:
        stack.enter_context(using_variant(choose_variant(config.variant, torch.cuda.is_available())))
        stack.enter_context(thread_limit(config.threads))
        kind = kind_of(material_for(config, material), config)
        pair = Pair(kind.material, _checked(function, VALUE, stack))
        metrics = kind.assess(pair).metrics.as_dict()
        if sample is None or pdf is None:
            return metrics

        stack.enter_context(torch.random.fork_rng([]))  # A sampler may draw numbers of its own.
        torch.default_generator.manual_seed(config.seed)
        samplers = {
            "yours": users_sampler(_checked(sample, SAMPLE, stack), _checked(pdf, PDF, stack)),
            "lobes": lobes_sampler(_with_our_lobes(kind, pair.net)),
        }
        return metrics | {"sampling": score_samplers(pair, kind.domain, samplers)}
