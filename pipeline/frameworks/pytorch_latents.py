"""Turning a call's `uv=`, `level=`, `parameters=` or `member=` into a point, and looking up its latents."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pipeline.errors import PipelineError
from pipeline.model.latents import Latents
from pipeline.model.ops import Ops
from pipeline.model.parameters import Parameter, Role

TORCH = Ops.of(torch, select=torch.where, minimum=lambda x, limit: x.clamp(max=limit))


class _Keywords(NamedTuple):
    """How a call gives a parameter of one role."""

    names: set[str]  # it uses one of these
    example: str
    is_optional: bool = False


KEYWORDS = {
    Role.UV: _Keywords({"uv"}, "uv=uv"),
    Role.FOOTPRINT: _Keywords({"level"}, "level=0", is_optional=True),
    Role.VALUE: _Keywords({"parameters"}, "parameters={key: values}"),
    Role.CODE: _Keywords({"member", "code"}, "member=name"),
}


def _floats(value: Any) -> Tensor:
    if torch.is_tensor(value) and value.is_floating_point():
        return value
    return torch.as_tensor(value).float()


def _require_keywords(latents: Latents, where: Mapping[str, Any]) -> None:
    """Refuse a call that lacks a parameter, or gives one that the model does not have."""
    parameters = latents.parameters()
    roles = dict.fromkeys(parameter.role for parameter in parameters)
    unused = set(where)
    is_complete = True
    for role in roles:
        given = KEYWORDS[role].names & unused
        is_complete &= len(given) == 1 or (KEYWORDS[role].is_optional and not given)
        unused -= given
    if unused or not is_complete:
        examples = ", ".join(KEYWORDS[role].example for role in roles)
        alternative = ", or code=" if Role.CODE in roles else ""
        raise PipelineError(f"This model is {latents.description}: call net(wi, wo, {examples}){alternative}.")

    needed = [parameter.name for parameter in parameters if parameter.role is Role.VALUE]
    values = where.get("parameters", {})
    if set(values) != set(needed):
        raise PipelineError(
            f"parameters has {', '.join(values) or 'nothing'}, and this {latents.kind} needs {', '.join(needed)}."
        )


def _vector_columns(keyword: str, given: Any, length: int) -> list[Tensor]:
    vector = _floats(given)
    if vector.shape[-1:] != (length,):
        raise ValueError(f"{keyword} must have the shape [..., {length}], not {list(vector.shape)}")
    return list(vector.unbind(-1))


def _value_columns(parameter: Parameter, given: Any) -> list[Tensor]:
    """A colour is [..., 3], or one number for all channels. One number is [...], or a column [N, 1]."""
    value = _floats(given)
    if not torch.is_tensor(given) and value.numel() <= parameter.length:
        parameter.require(value.tolist())
    if parameter.length == 3 and value.shape[-1:] == (3,):
        return list(value.unbind(-1))
    if value.shape[1:] == (1,):
        value = value[..., 0]
    return [value] * parameter.length


def _columns(parameter: Parameter, where: Mapping[str, Any]) -> list[Tensor]:
    """Return each of a parameter's numbers as a tensor [...]."""
    match parameter.role:
        case Role.UV:
            return _vector_columns("uv", where["uv"], parameter.length)
        case Role.FOOTPRINT:
            return [_floats(where.get("level", 0))]
        case Role.VALUE:
            return _value_columns(parameter, where["parameters"][parameter.name])
        case Role.CODE:
            code = where["code"] if "code" in where else parameter.value_of(where["member"])
            return _vector_columns("code", code, parameter.length)


def point_of(latents: Latents, **where: Any) -> Tensor | None:
    """Return the point [..., P] that a call's keywords name, or None for a uniform material.

    The keywords are those of `KEYWORDS`, for the roles of the model's parameters. `point=` gives the point as it is.
    """
    where = {key: value for key, value in where.items() if value is not None}
    if not latents:
        if where.keys() - {"uv", "level"}:  # it is the same at every uv
            raise PipelineError(f"This model is of one uniform material, and takes no {', '.join(where)}.")
        return None
    if where.keys() == {"point"}:
        return _floats(where["point"])

    _require_keywords(latents, where)
    columns = [column for parameter in latents.parameters() for column in _columns(parameter, where)]
    device = next((column.device for column in columns if column.is_cuda), "cpu")
    return torch.stack(torch.broadcast_tensors(*(column.to(device) for column in columns)), dim=-1)


def latents_at(latents: Latents, point: Tensor, wi: Tensor, texels: Tensor | None = None) -> list[Tensor]:
    """Return each latent [N] at points [N, P], which are seen from wi [N, 3].

    `texels`, if given, takes the place of the texture's bytes. It has floats from 0 to 1, and may have a gradient.
    """

    def fetch(level: Tensor, x: Tensor, y: Tensor) -> list[Tensor]:
        # The bytes stay on the host: a call reads little of them.
        texture = latents.texture
        assert texture
        table = torch.from_numpy(texture.texels) if texels is None else texels
        level, x, y = (value.long().to(table.device) for value in (level, x, y))
        widths = torch.tensor(texture.grid.sizes, device=table.device)[:, 0]
        starts = torch.tensor(texture.grid.starts, device=table.device)
        found = table[starts[level] + y * widths[level] + x].to(point)
        return list((found if texels is None else 255 * found).T)

    return latents.seen(TORCH, list(point.T), list(wi.T), fetch)
