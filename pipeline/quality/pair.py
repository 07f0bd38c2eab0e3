"""A material and its fit, evaluated at the same directions so that sampling noise cancels."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from pipeline.backends.own_network import evaluating
from pipeline.config import TrainConfig
from pipeline.materials.material import Material
from pipeline.materials.surface import on_host
from pipeline.sampling.sources import Source, Whole, source_for, source_of

Fit = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # wi and wo [N, 3] -> f·cos [N, 3]

BLOCK = 2**13  # directions at a time: the network's activations stay in cache
# Steps of a low-discrepancy sequence in three dimensions (Roberts 2018).
LATTICE_STEP = 1.2207440846057596 ** -np.arange(1.0, 4.0)


def on_arrays(net: Fit, wi: np.ndarray, wo: np.ndarray) -> np.ndarray:
    """The fit's values [N, 3], without negative ones."""
    blocks = zip(torch.tensor(wi).split(BLOCK), torch.tensor(wo).split(BLOCK), strict=True)
    with torch.no_grad(), evaluating(net) if isinstance(net, torch.nn.Module) else nullcontext():
        return torch.cat([net(*block) for block in blocks]).clamp(min=0).cpu().numpy()


class Scattered(NamedTuple):
    """Light from each of some wi, as samples [wi, sample, 3] whose mean is its integral over wo."""

    wo: np.ndarray
    reference: np.ndarray  # delta lobes included
    fit: np.ndarray
    to_energy: np.ndarray  # Mitsuba scales refracted radiance by 1/η²; this undoes it


@dataclass(frozen=True)
class Pair:
    material: Material
    net: Fit
    config: TrainConfig | None = None  # of its run

    @cached_property
    def source(self) -> Source:
        if self.config:
            return source_of(self.material, self.config)
        return source_for(self.material, getattr(self.net, "encoding", None))

    @cached_property
    def whole(self) -> Whole:
        return Whole(self.material)

    def fit(self, wi: np.ndarray, wo: np.ndarray) -> np.ndarray:
        return on_arrays(self.net, wi, wo)

    def values(self, wi: np.ndarray, wo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The reference and the fit, [N, 3]. Both are zero where the reference is not known."""
        reference, known = on_host(self.material.surface.target, wi, wo)
        return reference, self.fit(wi, wo) * known[:, None]

    def sides(self) -> list[float]:
        return self.whole.sides()

    def faces(self) -> list[float]:
        """Those sides, and any whose delta lobes may set it apart."""
        by_face = zip((1.0, -1.0), self.material.traits.delta_by_face, strict=True)
        return [side for side, delta_share in by_face if side in self.sides() or delta_share > 0]

    def views(self, sides: list[float] | None = None) -> list[tuple[float, int, str]]:
        """The planes of incidence worth a look: wi's side, its azimuth in degrees, and a label."""
        azimuths = {0: ""} if self.material.traits.isotropic else {0: ", φ = 0°", 90: ", φ = 90°"}
        names = {1.0: "front", -1.0: "back"}
        return [(side, phi, names[side] + label) for side in sides or self.sides() for phi, label in azimuths.items()]

    def scatter(self, wi: np.ndarray, count: int) -> Scattered:
        """Half of the `count` samples follow the material and half the cosine, so a fit's stray energy is found too."""
        shifts = np.random.default_rng(1).random((len(wi), 1, 3))
        numbers = ((shifts + np.arange(count // 2)[:, None] * LATTICE_STEP) % 1).reshape(-1, 3).astype(np.float32)
        half = np.repeat(wi, count // 2, axis=0)
        own, valid = self.whole.own_directions(half, numbers)
        wo = np.stack([own, self.whole.cosine_directions(half, numbers)], axis=1).reshape(-1, 3)
        valid = np.stack([valid, np.ones_like(valid)], axis=1).ravel()

        wi = np.repeat(half, 2, axis=0)
        transmits = self.material.traits.support.transmits
        cosine_pdf = np.abs(wo[:, 2]) / np.pi * (0.5 if transmits else wi[:, 2] * wo[:, 2] > 0)
        pdf = (np.nan_to_num(on_host(self.material.surface.pdf, wi, wo)) + cosine_pdf) / 2
        weight = (valid / np.maximum(pdf, 1e-9))[:, None]
        reference, fit = (values * weight for values in self.values(wi, wo))
        inside = self.material.traits.support.eta
        eta = np.where(wi[:, 2] * wo[:, 2] >= 0, 1, np.where(wi[:, 2] > 0, inside, 1 / inside))

        if any(self.material.traits.delta_by_face):  # its samples take the places that they left empty above
            towards, carried, index = on_host(self.material.surface.sample_delta, half, numbers[:, 2], numbers[:, :2])
            is_delta = carried.any(axis=1)
            places = 2 * np.flatnonzero(is_delta)
            wo[places], reference[places], eta[places] = towards[is_delta], 2 * carried[is_delta], index[is_delta]
            fit[places] = 0
        return Scattered(*(x.reshape(len(x) // count, count, -1) for x in (wo, reference, fit, eta**2)))
