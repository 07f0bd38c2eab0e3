"""A material and its fit, evaluated at the same directions so that sampling noise cancels."""

import dataclasses
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from pipeline.backends import arrays
from pipeline.backends.own_network import evaluating
from pipeline.backends.pytorch import NeuralBSDF
from pipeline.config import TrainConfig
from pipeline.fitting.delta_probe import measure
from pipeline.materials.material import Material
from pipeline.model.model_file import Model
from pipeline.model.ops import NUMPY
from pipeline.model.scatterer import Scatterer
from pipeline.references.surface import Surface, on_host
from pipeline.sampling.sources import Source, Whole, source_for, source_of

Fit = Callable[..., torch.Tensor]  # wi and wo [N, 3], and if the material varies `point=` -> f·cos [N, 3]

BLOCK = 2**13  # directions at a time: the network's activations stay in cache
# Steps of a low-discrepancy sequence in three dimensions (Roberts 2018).
LATTICE_STEP = 1.2207440846057596 ** -np.arange(1.0, 4.0)


def on_arrays(net: Fit, wi: np.ndarray, wo: np.ndarray, point: np.ndarray | None = None) -> np.ndarray:
    """The fit's values [N, 3], without negative ones."""
    given = (wi, wo) if point is None else (wi, wo, np.broadcast_to(point, (len(wi), point.shape[-1])))
    blocks = zip(*(torch.tensor(x, dtype=torch.float32).split(BLOCK) for x in given), strict=True)
    with torch.no_grad(), evaluating(net) if isinstance(net, torch.nn.Module) else nullcontext():
        return (
            torch.cat([net(*x) if point is None else net(*x[:2], point=x[2]) for x in blocks])
            .clamp(min=0)
            .cpu()
            .numpy()
        )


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
    point: np.ndarray | None = None  # where on a varying fit the uniform `material` lies

    @cached_property
    def source(self) -> Source:
        encoding = getattr(self.net, "encoding", None)
        source = source_of(self.material, self.config) if self.config else source_for(self.material, encoding)
        if encoding and encoding.latents and self.point is None:
            source.adopt(encoding)
        return source

    def at(self, point: np.ndarray, surface: Surface) -> "Pair":
        """One point of a varying material."""
        traits = dataclasses.replace(self.material.traits, textured=False)
        material = dataclasses.replace(self.material, surface=surface, traits=traits, variety=None)
        return Pair(material, self.net, self.config, point)

    @property
    def model(self) -> Model | None:
        """What the plugin would load. A user's own function has none."""
        return self.net.model if isinstance(self.net, NeuralBSDF) and self.net.model.mixture else None

    @property
    def keeps_delta(self) -> bool:
        """Anything but a model stands for the smooth part alone, and is given the material's own delta lobes."""
        return not isinstance(self.net, NeuralBSDF) or self.net.model.delta is not None

    @cached_property
    def whole(self) -> Whole:
        return Whole(self.material)

    def fit(self, wi: np.ndarray, wo: np.ndarray) -> np.ndarray:
        return on_arrays(self.net, wi, wo, self.point)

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
        views, shifts = wi, np.random.default_rng(1).random((len(wi), 1, 3))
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
        smooth = [x.reshape(len(views), count, -1) for x in (wo, reference, fit, eta**2)]
        if not self.material.traits.has_delta:
            return Scattered(*smooth)
        # Each delta lobe is one more sample, which carries all of its light.
        deltas = self._deltas(views)
        total = count + deltas[0].shape[1]
        factors = ((1, 1), (total / count, total), (total / count, total), (1, 1))
        return Scattered(*(np.hstack([a * x, b * y]) for x, y, (a, b) in zip(smooth, deltas, factors, strict=True)))

    def _deltas(self, wi: np.ndarray) -> Scattered:
        """The material's lobes, and then the model's."""
        wo, energy, eta, _ = measure(self.material, wi)
        weight = energy / eta**2
        parts = [(wo, weight, 0 * weight if isinstance(self.net, NeuralBSDF) else weight, eta**2)]
        if isinstance(self.net, NeuralBSDF) and (model := self.net.model).delta:
            point = [] if self.point is None else [np.full(len(wi), x, np.float32) for x in self.point]
            latents = (
                model.encoding.latents.at(NUMPY, point, arrays.fetching(model.encoding.latents))
                if model.encoding.latents
                else []
            )
            for lobe in Scatterer(model, NUMPY, arrays.run, wi.T, latents).deltas:
                wo, weight, eta = (
                    np.stack(np.broadcast_arrays(wi[:, 0], *x)[1:], axis=1)[:, None]
                    for x in (lobe.wo, lobe.weight, [lobe.eta])
                )
                parts.append((wo, 0 * weight, weight, eta**2))
        return Scattered(*(np.hstack(column) for column in zip(*parts, strict=True)))
