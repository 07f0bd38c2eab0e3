"""The probe of a noisy reference. Two of its values can hardly be compared, so this compares sums over many samples.

The weighted samples (wi, wo) describe the BSDF. If it has a symmetry, then any function has the same weighted mean over
the samples as over their images under that symmetry. We try some random functions.
"""

from collections.abc import Callable
from dataclasses import dataclass

import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.frameworks.host import on_host
from pipeline.model.encoding import Support
from pipeline.references.probing.traits import support_of
from pipeline.references.surface import Surface

ROUNDS = 16  # of as many samples as the surface has lanes
TEST_FUNCTIONS = 24
SIGNIFICANT = 5.0  # standard errors
NEGLIGIBLE = 2e-3  # of the scattered energy
THIN_SHEET = 0.03  # An index of refraction that is guessed to be this near to 1 is taken to be 1.

Transform = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class SampleProbe:
    """A reference's own samples, for wi all over the sphere."""

    wi: np.ndarray  # [N, 3]
    wo: np.ndarray  # [N, 3]
    weight: np.ndarray  # [N, 3], which is zero for a failed sample
    is_delta: np.ndarray  # [N]
    eta: np.ndarray  # [N]

    @classmethod
    def draw(cls, surface: Surface, lanes: int) -> "SampleProbe":
        rng = np.random.default_rng(5)
        rounds = []
        for seed in range(ROUNDS):

            def sample(wi: "mi.Vector3f", numbers: "mi.Vector3f", seed: int = seed) -> tuple:
                drawn = surface.replace(seed=seed).drawn(wi, numbers.z, mi.Point2f(numbers.xy))
                return drawn.sample.wo, drawn.weight, drawn.is_valid, drawn.is_delta, drawn.sample.eta

            wi = spherical.uniform_sphere(rng, lanes)
            wo, weight, is_valid, is_delta, eta = on_host(sample, wi, rng.random((lanes, 3)))
            is_valid = is_valid[:, None]
            rounds.append((wi, np.where(is_valid, wo, wi), np.where(is_valid, weight, 0), is_delta, eta))
        return cls(*(np.concatenate(column) for column in zip(*rounds, strict=True)))

    @property
    def is_lit(self) -> np.ndarray:
        """Whether each sample [N] carries light of the smooth part."""
        return self.weight.any(axis=1) & ~self.is_delta

    def _guessed_eta(self) -> np.ndarray:
        """Return the index of refraction [N] by which each sample has bent, where that can be told, and else NaN."""
        sin2_i = (self.wi[:, :2] ** 2).sum(axis=1)
        sines = -(self.wi[:, :2] * self.wo[:, :2]).sum(axis=1)  # sin θi · sin θo, if it stays in its plane
        is_telling = (sin2_i > 0.1) & (sin2_i < 0.35) & (sines > 0)  # Total reflection would skew steeper ones.
        return np.where(is_telling, sin2_i / np.maximum(sines, 1e-9), np.nan)

    def support(self, knows_eta: bool) -> Support:
        """Return where it is lit. If its samples do not say their index of refraction, that is guessed."""
        if knows_eta:
            return support_of(self.wi, self.wo, self.is_lit, np.where(self.eta > 0, self.eta, np.nan))
        eta = self._guessed_eta()
        inner_eta = np.where(self.wi[:, 2] > 0, eta, 1 / eta)[self.is_lit & (self.wi[:, 2] * self.wo[:, 2] < 0)]
        inner_eta = inner_eta[np.isfinite(inner_eta)]
        # A lobe about one direction gives a narrow spread of guesses. Diffuse transmission gives any.
        low, middle, high = np.quantile(inner_eta, (0.25, 0.5, 0.75)) if len(inner_eta) else (1, 1, 1)
        refracts = abs(middle - 1) > THIN_SHEET and high < 1.5 * low
        return support_of(self.wi, self.wo, self.is_lit, eta if refracts else np.full(len(eta), np.nan))

    def is_unchanged_by(self, transform: Transform, factor: np.ndarray | float = 1.0) -> bool:
        """Tell whether the BSDF, times a factor [N], is the same after its pairs of directions are transformed."""
        is_lit = self.is_lit
        if not is_lit.any():
            return True
        weight = (self.weight * np.reshape(factor, (-1, 1)))[is_lit].astype(np.float32)
        before = _coordinates(self.wi[is_lit], self.wo[is_lit])
        after = _coordinates(*transform(self.wi[is_lit], self.wo[is_lit]))

        # Each function is a plane wave over the coordinates, and looks at a random mix of the colours.
        rng = np.random.default_rng(0)
        frequencies = 0.7 * rng.standard_normal((before.shape[1], TEST_FUNCTIONS), np.float32)
        phases = 2 * np.pi * rng.random(TEST_FUNCTIONS, np.float32)
        colours = rng.dirichlet([0.5] * 3, TEST_FUNCTIONS).T.astype(np.float32)
        differences = (weight @ colours) * (
            np.cos(before @ frequencies + phases) - np.cos(after @ frequencies + phases)
        )

        standard_error = differences.std(axis=0) / np.sqrt(len(differences))
        limit = SIGNIFICANT * standard_error + NEGLIGIBLE * np.abs(weight).mean()
        return bool((np.abs(differences.mean(axis=0)) <= limit).all())


def _coordinates(wi: np.ndarray, wo: np.ndarray) -> np.ndarray:
    """Return numbers [N, 10] that describe a pair. The half vector's azimuth shows even a narrow lobe's shape."""
    azimuth = np.arctan2(wi[:, 1] + wo[:, 1], wi[:, 0] + wo[:, 0])
    harmonics = [function(order * azimuth) for order in (1, 2) for function in (np.cos, np.sin)]
    return np.column_stack([wi, wo, *harmonics]).astype(np.float32)
