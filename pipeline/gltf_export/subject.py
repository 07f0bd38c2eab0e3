"""The network that a stand-in is fitted to, seen in glTF's own frame."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.exports.functions import has_back, refracts
from pipeline.frameworks import arrays
from pipeline.model.latent_texture import Grid
from pipeline.model.model_file import Model
from pipeline.model.ops import NUMPY
from pipeline.model.parameters import Parameter, Role
from pipeline.model.scatterer import Scatterer

SIDE_WITHOUT_TEXTURE = 512  # of the maps of a network that takes uv itself


@dataclass(frozen=True, eq=False)
class Subject:
    """A model with its member or its parameters chosen, so that only uv is left.

    Attributes:
        settings: The plugin's `member`, and the numbers of each of a family's parameters. The rest have their defaults.
        level: The MIP level at which it is seen.
    """

    model: Model
    settings: Mapping[str, Any] = field(default_factory=dict)
    level: float = 0.0

    @cached_property
    def grid(self) -> Grid | None:
        """How its texels lie over uv, if it varies over a surface."""
        latents = self.model.encoding.latents
        if latents.uv_grid:
            return latents.uv_grid
        takes_uv = any(parameter.role is Role.UV for parameter in latents.parameters())
        return Grid(SIDE_WITHOUT_TEXTURE, SIDE_WITHOUT_TEXTURE) if takes_uv else None

    @property
    def delta_kinds(self) -> tuple[str, ...]:
        return self.model.delta.kinds if self.model.delta else ()

    @property
    def transmits(self) -> bool:
        """Whether it lets light through in some other way than straight on."""
        return self.model.encoding.support.transmits or "refraction" in self.delta_kinds

    @property
    def inner_ior(self) -> float | None:
        """The index of refraction of the solid that it bounds, if it does. glTF has none under 1."""
        if not refracts(self.model):
            return None
        delta = self.model.delta
        return max(delta.eta if delta and "refraction" in delta.kinds else self.model.encoding.support.eta, 1.0)

    @property
    def sides(self) -> list[float]:
        """The signs of wi.z from which it is not black. A stand-in is fitted to the first."""
        delta = self.model.delta
        has_front = self.model.encoding.support.front or bool(delta and delta.faces[0])
        return [side for side, is_lit in ((1.0, has_front), (-1.0, has_back(self.model))) if is_lit] or [1.0]

    def at_level(self, level: float) -> "Subject":
        return dataclasses.replace(self, level=level)

    def _numbers(self, parameter: Parameter, uv: np.ndarray) -> np.ndarray:
        match parameter.role:
            case Role.UV:
                return uv
            case Role.FOOTPRINT:
                return np.array(self.level)
            case Role.CODE:
                return parameter.value_of(self.settings["member"])
            case Role.VALUE:
                return np.array(self.settings.get(parameter.property_name, parameter.default))

    def scatterer(self, uv: np.ndarray, wi: np.ndarray, has_parallax: bool = True) -> Scatterer:
        """Return the model at uv [N, 2] and wi [N, 3]. Without parallax, it shows what lies straight below each uv."""
        latents = self.model.encoding.latents
        handedness = -1.0 if latents.y_follows_v else 1.0
        columns = [np.broadcast_to(self._numbers(x, uv), (len(uv), x.length)) for x in latents.parameters()]
        points = np.hstack([np.zeros((len(uv), 0)), *columns])
        view = wi * ([1, handedness, 1] if has_parallax else [0, 0, 1])
        seen = arrays.latents_at(latents, points, view)
        directions = list(wi.T.astype(np.float32))
        return Scatterer(self.model, NUMPY, arrays.run, directions, seen, is_radiance=False, handedness=handedness)

    def normals(self, uv: np.ndarray) -> dict[str, np.ndarray]:
        """Return the x and y [N, 2] of the shading normals that the latents hold, by their names in a stand-in."""
        latents = self.model.encoding.latents
        seen = self.scatterer(uv, np.tile([0.0, 0.0, 1.0], (len(uv), 1))).latents
        y_sign = -1 if latents.y_follows_v else 1
        names = ("normal", "coat_normal")[: latents.normal_count]
        return {name: np.column_stack([seen[2 * k], y_sign * seen[2 * k + 1]]) for k, name in enumerate(names)}

    def values(self, scatterer: Scatterer, wo: np.ndarray) -> np.ndarray:
        """Return f·cos [S, N, 3] towards wo [S, N, 3]."""
        if not scatterer.is_smooth:
            return np.zeros(wo.shape, np.float32)
        inputs, scale = scatterer.arguments(list(np.moveaxis(wo, -1, 0).astype(np.float32)))
        inputs = [np.broadcast_to(x, wo.shape[:-1]) for x in inputs]
        value = arrays.predict(self.model, inputs, scale, scatterer.gains)
        return np.moveaxis(np.where(scale > 0, value, 0), 0, -1)
