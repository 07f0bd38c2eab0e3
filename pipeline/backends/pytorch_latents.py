"""From a caller's `uv` or the like to a point, and from that to latents, in PyTorch."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pipeline.errors import PipelineError
from pipeline.model.latent_texture import LatentTexture
from pipeline.model.latents import Codes, Family, Latents
from pipeline.model.ops import Ops

TORCH = Ops.of(torch, select=torch.where)


def _joined(columns: list[Tensor]) -> Tensor:
    device = next((column.device for column in columns if column.is_cuda), "cpu")
    return torch.stack(torch.broadcast_tensors(*(column.to(device) for column in columns)), dim=-1)


def _floats(value: Any) -> Tensor:
    return value if torch.is_tensor(value) and value.is_floating_point() else torch.as_tensor(value).float()


def _of_texture(latents: LatentTexture, uv: Any, level: Any = 0) -> Tensor:
    if (uv := _floats(uv)).shape[-1:] != (2,):
        raise ValueError(f"uv must have the shape [..., 2], not {list(uv.shape)}")
    return _joined([*uv.unbind(-1), _floats(level)])


def _of_family(latents: Family, parameters: Mapping[str, Any]) -> Tensor:
    if parameters.keys() != {entry.key for entry in latents.ranges}:
        keys = ", ".join(entry.key for entry in latents.ranges)
        raise PipelineError(f"parameters has {', '.join(parameters) or 'nothing'}, and this family needs {keys}.")
    columns: list[Tensor] = []
    for entry in latents.ranges:
        value = _floats(parameters[entry.key])
        is_rgb = len(entry.low) == 3 and value.shape[-1:] == (3,)
        columns += (
            value.unbind(-1) if is_rgb else [value[..., 0] if value.shape[1:] == (1,) else value] * len(entry.low)
        )
        if not torch.is_tensor(parameters[entry.key]) and value.numel() <= len(entry.low):
            entry.require(value.tolist())
    return _joined(columns)


def _of_collection(latents: Codes, member: Any = None, code: Any = None) -> Tensor:
    if code is not None and _floats(code).shape[-1:] != (latents.count,):
        raise ValueError(f"code must have the shape [..., {latents.count}], not {list(_floats(code).shape)}")
    return _floats(latents.code_of(member) if code is None else code)


# For each kind of latents: how a call names a point, the keywords that it may use, and what reads them.
CALLS: dict[str, tuple[str, tuple[set[str], ...], Any]] = {
    "texture": ("is textured: call net(wi, wo, uv=uv, level=0)", ({"uv"}, {"uv", "level"}), _of_texture),
    "family": ("is a family: call net(wi, wo, parameters={key: values})", ({"parameters"},), _of_family),
    "collection": ("is a collection: call net(wi, wo, member=name), or code=", ({"member"}, {"code"}), _of_collection),
}


def point_of(latents: Latents | None, **where: Any) -> Tensor | None:
    """[..., P]. `point` gives it as it is."""
    where = {key: value for key, value in where.items() if value is not None}
    if not latents:
        if where.keys() - {"uv", "level"}:  # it is the same at every uv
            raise PipelineError(f"This model is of one uniform material, and takes no {', '.join(where)}.")
        return None
    if where.keys() == {"point"}:
        return _floats(where["point"])
    usage, keywords, read = CALLS[latents.kind]
    if where.keys() not in keywords:
        raise PipelineError(f"This model {usage}.")
    return read(latents, **where)


def latents_at(latents: Any, point: Tensor) -> list[Tensor]:
    """For points [N, P]."""

    def fetch(level: Tensor, x: Tensor, y: Tensor) -> list[Tensor]:
        # The texture stays on the host: a call reads little of it.
        level, x, y = (value.long().cpu() for value in (level, x, y))
        widths, starts = torch.tensor(latents.grid.sizes)[:, 0], torch.tensor(latents.grid.starts)
        return list(torch.from_numpy(latents.texels)[starts[level] + y * widths[level] + x].to(point).T)

    return latents.at(TORCH, point.T, fetch)
