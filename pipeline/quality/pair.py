"""A material beside its fit. Both are always evaluated at the same directions, so that sampling noise cancels."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from pipeline.frameworks.own_network import evaluating
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.materials.material import Material
from pipeline.model.model_file import Model
from pipeline.references.rows import Rows
from pipeline.references.simulators.converged import ESTIMATES, true_rows
from pipeline.references.surface import Surface

# It takes wi and wo [N, 3], and `point=` [N, P] if the material varies, and returns f·cos [N, 3].
Fit = Callable[..., torch.Tensor]

BLOCK = 2**13  # directions at a time, so that the network's activations stay in cache


def on_arrays(net: Fit, wi: np.ndarray, wo: np.ndarray, point: np.ndarray | None = None) -> np.ndarray:
    """Return the fit's values [N, 3]. `point` is [P] or [N, P]."""
    arrays = {"wi": wi, "wo": wo}
    if point is not None and point.shape[-1]:
        arrays["point"] = np.broadcast_to(point, (len(wi), point.shape[-1]))
    tensors = {name: torch.tensor(array, dtype=torch.float32) for name, array in arrays.items()}

    values = []
    with torch.no_grad(), evaluating(net) if isinstance(net, torch.nn.Module) else nullcontext():
        for first in range(0, max(len(wi), 1), BLOCK):
            block = {name: tensor[first : first + BLOCK] for name, tensor in tensors.items()}
            values.append(net(block.pop("wi"), block.pop("wo"), **block))
    return torch.cat(values).cpu().numpy()


class View(NamedTuple):
    """A plane of incidence."""

    side: float  # the sign of wi's z
    azimuth: int  # in degrees
    label: str


@dataclass(frozen=True)
class Pair:
    """What every metric and plot is taken from.

    Attributes:
        net: The fit: a model, or any function of the user's.
        point: If `material` is one point of a material that varies, that point's coordinates.
    """

    material: Material
    net: Fit
    point: np.ndarray | None = None

    def at(self, point: np.ndarray, surface: Surface) -> "Pair":
        """Return the pair at one point of the material's domain, where it is uniform."""
        return Pair(self.material.at(surface), self.net, point)

    @property
    def model(self) -> Model | None:
        """What the plugin would load, if the fit is something that can be rendered."""
        if isinstance(self.net, NeuralBSDF) and self.net.model.mixture:
            return self.net.model
        return None

    @property
    def keeps_delta(self) -> bool:
        """Whether the fit has the material's delta lobes. Anything but a model is simply given them."""
        return not isinstance(self.net, NeuralBSDF) or self.net.model.delta is not None

    def fit(self, wi: np.ndarray, wo: np.ndarray) -> np.ndarray:
        """Return the fit's f·cos [N, 3]."""
        return np.maximum(on_arrays(self.net, wi, wo, self.point), self.material.traits.lowest_value)

    def fit_on(self, rows: Rows) -> np.ndarray:
        """Return the fit's counterpart [N, 3] of the rows' values."""
        spread = rows.spread_out()
        point = self.point if spread.point is None else spread.point
        values = on_arrays(self.net, spread.wi, spread.wo, point)
        return rows.gathered(np.maximum(values, self.material.traits.lowest_value))

    def rows(self, wi: np.ndarray, wo: np.ndarray, estimates: int = ESTIMATES) -> tuple[Rows, np.ndarray]:
        """Return the reference's values and the fit's [N, 3]. Both are zero where the reference is not known.

        The value of a noisy reference is the mean of so many `estimates`.
        """
        rows, is_known = true_rows(self.material.surface, wi, wo, estimates)
        return rows, self.fit_on(rows) * is_known[:, None]

    def values(self, wi: np.ndarray, wo: np.ndarray, estimates: int = ESTIMATES) -> tuple[np.ndarray, np.ndarray]:
        """Return the same as `rows`, as two arrays [N, 3]."""
        rows, fit = self.rows(wi, wo, estimates)
        return rows.value, fit

    def views(self, sides: list[float] | None = None) -> list[View]:
        """Return the planes of incidence that are worth a look, on these sides or on all that differ."""
        traits = self.material.traits
        azimuths = {0: ""} if traits.isotropic else {0: ", φ = 0°", 90: ", φ = 90°"}
        names = {1.0: "front", -1.0: "back"}
        return [
            View(side, azimuth, names[side] + label)
            for side in sides or traits.sides()
            for azimuth, label in azimuths.items()
        ]
