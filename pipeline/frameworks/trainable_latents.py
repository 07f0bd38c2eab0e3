"""A model in PyTorch whose latents are parameters too, so that a user's own loop can train them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.errors import PipelineError
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.frameworks.pytorch_latents import latents_at
from pipeline.model.latents import Latents
from pipeline.model.model_file import Model
from pipeline.model.parameters import Parameter, Role

HIGHEST_BYTE = np.float32(255)


def _code_of(latents: Latents) -> Parameter | None:
    return next((parameter for parameter in latents.parameters() if parameter.role is Role.CODE), None)


def _as_floats(latents: Latents) -> np.ndarray | None:
    if latents.texture:
        return latents.texture.texels / HIGHEST_BYTE
    code = _code_of(latents)
    return np.array(list(code.named_values.values()), np.float32) if code else None


class TrainableLatents(NeuralBSDF):
    """Beside `weights`, it has the parameter `latents`, which is None for a uniform material or a family.

    For a texture, that is [all levels' texels, channels], with the bytes as floats from 0 to 1, as in the plugin. For a
    collection, it is the codes [members, length].
    """

    latents: nn.Parameter | None

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.use(model)

    def use(self, model: Model) -> None:
        """Take this model's encoding, and its latents as the parameter."""
        self.model = model
        self.encoding = model.encoding
        values = _as_floats(model.encoding.latents)
        self.latents = None if values is None else nn.Parameter(torch.from_numpy(values).to(self.weights))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """A `state_dict` that has only the weights leaves the latents as they are."""
        if self.latents is not None:
            state_dict.setdefault(f"{prefix}latents", self.latents.detach())
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def latents_at(self, point: Tensor, wi: Tensor) -> list[Tensor]:
        latents = self.encoding.latents
        return latents_at(latents, point, wi, self.latents if latents.texture else None)

    def forward(self, wi: Tensor, wo: Tensor, **where: Any) -> Tensor:
        code = _code_of(self.encoding.latents)
        member = where.get("member")
        if code and self.latents is not None and member is not None and where.get("code") is None:
            code.value_of(member)  # This refuses a wrong name or a wrong blend.
            weights = dict(member) if isinstance(member, Mapping) else {member: 1.0}
            blend = self.latents.new_tensor([weights.get(name, 0.0) for name in code.named_values])
            where = where | {"member": None, "code": (blend / blend.sum()) @ self.latents}
        return super().forward(wi, wo, **where)

    def _changed_latents(self) -> Latents | None:
        latents = self.encoding.latents
        if self.latents is None:
            return None
        values = self.latents.detach().float().cpu().numpy()
        if np.array_equal(values, _as_floats(latents)):  # type: ignore[arg-type]
            return None
        if not np.isfinite(values).all():
            raise PipelineError("Some latents are not finite, so the model cannot be stored. Lower the learning rate.")
        if latents.texture:
            return latents.with_texture(latents.texture.requantized(values * HIGHEST_BYTE))
        code = _code_of(latents)
        assert code
        for name, value in zip(code.named_values, values, strict=True):
            latents = latents.with_member(name, value)
        return latents

    def export(self) -> Model:
        """Return the model with the weights and the latents as they are now. A texture's are rounded to bytes."""
        model = super().export()
        changed = self._changed_latents()
        return model.replace(encoding=dataclasses.replace(model.encoding, latents=changed)) if changed else model
