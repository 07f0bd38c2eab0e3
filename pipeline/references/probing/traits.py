"""What a material is like: its declared facts, completed by the probe."""

import math
from dataclasses import dataclass

import numpy as np

from pipeline import spherical
from pipeline.model.encoding import Support
from pipeline.model.gamut import SRGB, Gamut
from pipeline.references.surface import Surface

NOISY_ABOVE = 5e-3  # SMAPE between two estimates
SPARSE_ABOVE = 1.2  # At this SMAPE, most estimates are nearly zero, and a few carry all the light.
MAX_NOISE = 2.0  # The largest SMAPE that there is. It stands for a reference that has no values.
NOTABLE_DELTA_SHARE = 1e-3


@dataclass(frozen=True)
class Traits:
    """`Facts` explains the first five. A run's summary stores these under the same names.

    Attributes:
        delta_share: The fraction of the scattered energy that is in delta lobes, on the sides that have a smooth part.
        negative_share: The fraction of the values that are negative.
        unknown_share: The fraction of the values that are not finite or not measured. They are masked.
        delta_by_face: The fraction of the energy in delta lobes, for the front and for the back.
        noise: The SMAPE between two estimates.
        textured: It varies with uv. The other traits then hold over all of uv.
        y_against_v: As `Reference` has it.
        gamut: A colour space in which its colours are not negative.
    """

    support: Support
    isotropic: bool
    mirror_symmetric: bool
    same_both_sides: bool
    reciprocal: bool
    delta_share: float
    negative_share: float = 0.0
    unknown_share: float = 0.0
    delta_by_face: tuple[float, float] = (0.0, 0.0)
    noise: float = 0.0
    textured: bool = False
    y_against_v: bool = False
    gamut: Gamut = SRGB

    @property
    def has_delta(self) -> bool:
        return max(self.delta_by_face) > NOTABLE_DELTA_SHARE

    @property
    def is_noisy(self) -> bool:
        return self.noise > NOISY_ABOVE

    @property
    def is_sparse(self) -> bool:
        """Whether a few of its estimates carry much of the light."""
        return SPARSE_ABOVE < self.noise < MAX_NOISE

    @property
    def lowest_value(self) -> float:
        """What its values are never under. A fit's are scored as no lower, though a linear output may undershoot."""
        return -math.inf if self.negative_share else 0.0

    @property
    def is_smooth(self) -> bool:
        """Whether it has anything beside delta lobes, and so anything for a network to fit."""
        return self.support.front or self.support.back

    def sides(self) -> list[float]:
        """Return the signs of wi's z that are worth a look of their own, as far as the smooth part goes."""
        sides = [1.0] if self.support.front else []
        if self.support.back and not self.same_both_sides:
            sides.append(-1.0)
        return sides or [1.0]

    def faces(self) -> list[float]:
        """Return those sides, and any other that its delta lobes may set apart."""
        by_face = zip((1.0, -1.0), self.delta_by_face, strict=True)
        return [side for side, delta_fraction in by_face if side in self.sides() or delta_fraction > 0]

    def _describe_support(self) -> str:
        support = self.support
        if support.transmits:
            return f"refracts (η = {support.eta:.4g})" if support.eta != 1 else "transmits as a thin sheet"
        if support.front and support.back:
            return "two-sided" if self.same_both_sides else "two-sided with different sides"
        return "one-sided" if support.front else "back side only"

    def describe_negatives(self) -> str:
        """Return how common negative values are, and what becomes of them."""
        fate = "fitted in a wider gamut" if self.gamut.is_wide else "fitted as zero"
        return f"{self.negative_share:.2%} negative values ({fate})"

    def describe(self) -> str:
        """Return the traits in words, for the log."""
        notes = ["textured"] if self.textured else []
        if not self.is_smooth:
            notes.append("only delta lobes" if self.has_delta else "black")
            return ", ".join(notes)

        notes.append(self._describe_support())
        notes.append("isotropic" if self.isotropic else "anisotropic")
        if not self.mirror_symmetric:
            notes.append("not mirror-symmetric")
        notes.append("reciprocal" if self.reciprocal else "not reciprocal")
        if self.is_noisy:
            notes.append(f"{self.noise:.0%} noise" if self.noise < MAX_NOISE else "known by its rays alone")
        if self.negative_share:
            notes.append(self.describe_negatives())
        if self.unknown_share:
            notes.append(f"{self.unknown_share:.2%} missing or non-finite values (masked)")
        return ", ".join(notes)


@dataclass(frozen=True)
class Probed:
    """A surface and what it is like. This is all that sampling, fitting and scoring need of a material."""

    name: str
    surface: Surface
    traits: Traits


def support_of(wi: np.ndarray, wo: np.ndarray, lit: np.ndarray, sampled_eta: np.ndarray) -> Support:
    """Return the support that holds the `lit` pairs. `sampled_eta` [N] is NaN where no sample has given one."""
    is_front = wi[:, 2] > 0
    crosses = wi[:, 2] * wo[:, 2] < 0
    etas = np.where(is_front, sampled_eta, 1 / sampled_eta)[lit & crosses & np.isfinite(sampled_eta)]
    refracting = etas[np.abs(etas - 1) > 1e-4]
    return Support(
        reflects_front=bool((lit & is_front & ~crosses).any()),
        reflects_back=bool((lit & ~is_front & ~crosses).any()),
        transmits_front=bool((lit & is_front & crosses).any()),
        transmits_back=bool((lit & ~is_front & crosses).any()),
        eta=round(float(np.median(refracting)), 6) if len(refracting) else 1.0,
    )


def reciprocity_factor(wi: np.ndarray, wo: np.ndarray, eta: float) -> np.ndarray:
    """Return the factor [N, 1] that turns eval(wo, wi) into eval(wi, wo), for a reciprocal material."""
    ratio_of_cosines = np.abs(wo[:, 2]) / np.maximum(np.abs(wi[:, 2]), 1e-9)
    return (ratio_of_cosines / spherical.relative_eta(wi, wo, eta) ** 2)[:, None]
