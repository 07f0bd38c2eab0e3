"""What a material is like, found by evaluating it. Mitsuba's flags miss textures, anisotropy and more."""

import dataclasses
import functools
import logging
from dataclasses import dataclass

import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.errors import Unfittable
from pipeline.model.encoding import Support
from pipeline.model.features import Geometry
from pipeline.model.ops import NUMPY
from pipeline.references import variation
from pipeline.references.surface import Surface, on_host

log = logging.getLogger(__name__)

PAIRS = 2**13
SYMMETRIC_BELOW = 1e-3  # SMAPE; well under what a fit reaches, and well over rounding
NOISY_ABOVE = 5e-3  # SMAPE between two evaluations
NOISY_REPEATS = 16  # `log_l1` learns the median of a noisy target, which only a mean of many brings near the truth
NOTABLE_DELTA_SHARE = 1e-3


@dataclass(frozen=True)
class Traits:
    support: Support
    isotropic: bool  # unchanged by turning both directions about the normal
    mirror_symmetric: bool  # unchanged by mirroring both in the xz plane, and in the yz plane
    same_both_sides: bool
    reciprocal: bool
    delta_share: float  # of the scattered energy: `eval` leaves it out
    negative_share: float  # of the values; they are clamped
    unknown_share: float  # of the values: not finite or not measured; they are masked
    delta_by_face: tuple[float, float] = (0.0, 0.0)  # that share for the front and the back, fitted or not
    noise: float = 0.0  # SMAPE between two evaluations of a Monte Carlo BSDF
    textured: bool = False  # it varies with uv, and the rest holds over all of it

    @property
    def has_delta(self) -> bool:
        return max(self.delta_by_face) > NOTABLE_DELTA_SHARE

    @property
    def is_smooth(self) -> bool:
        """Whether there is anything for a network to fit."""
        return self.support.front or self.support.back

    def describe(self) -> str:
        support = self.support
        if not self.is_smooth:
            return "textured, " * self.textured + ("only delta lobes" if self.has_delta else "black")
        if support.transmits:
            kind = f"refracts (η = {support.eta:.4g})" if support.eta != 1 else "transmits as a thin sheet"
        elif support.front and support.back:
            kind = "two-sided" if self.same_both_sides else "two-sided with different sides"
        else:
            kind = "one-sided" if support.front else "back side only"
        notes = [
            "textured" if self.textured else "",
            kind,
            "isotropic" if self.isotropic else "anisotropic",
            "" if self.mirror_symmetric else "not mirror-symmetric",
            "reciprocal" if self.reciprocal else "not reciprocal",
            f"{self.noise:.0%} noise ({NOISY_REPEATS} evaluations are averaged)" if self.noise > NOISY_ABOVE else "",
            f"{self.negative_share:.2%} negative values (clamped)" if self.negative_share else "",
            f"{self.unknown_share:.2%} missing or non-finite values (masked)" if self.unknown_share else "",
        ]
        return ", ".join(filter(None, notes))


def support_of(wi: np.ndarray, wo: np.ndarray, lit: np.ndarray, sampled_eta: np.ndarray) -> Support:
    front, through = wi[:, 2] > 0, wi[:, 2] * wo[:, 2] < 0
    etas = np.where(front, sampled_eta, 1 / sampled_eta)[lit & through & np.isfinite(sampled_eta)]
    refracting = etas[np.abs(etas - 1) > 1e-4]
    eta = round(float(np.median(refracting)), 6) if len(refracting) else 1.0
    return Support(
        reflects_front=bool((lit & front & ~through).any()),
        reflects_back=bool((lit & ~front & ~through).any()),
        transmits_front=bool((lit & front & through).any()),
        transmits_back=bool((lit & ~front & through).any()),
        eta=eta,
    )


def _only_facets_transmit(wi: np.ndarray, wo: np.ndarray, lit: np.ndarray, eta: float) -> bool:
    no_facet = Geometry(NUMPY, wi.T, wo.T, eta).has_no_facet
    return eta != 1 and bool(lit[no_facet].mean() < 2e-3)  # rounding lights a few pairs on the border


def _refuse_dark(name: str, has_unknown: bool) -> Unfittable:
    if has_unknown:
        return Unfittable(f"{name} has no finite, measured value above zero. Check its parameters.", "not finite")
    return Unfittable(f"{name} is black in every direction: there is nothing to fit. Check its colours.", "black")


def _noise(surface: Surface, wi: np.ndarray, wo: np.ndarray, count: int) -> float:
    """The SMAPE between two means of `count` evaluations each, where the material is lit."""
    draws = (range(start * count, (start + 1) * count) for start in range(3))
    values = np.stack([on_host(functools.partial(surface.target, repeats=draw), wi, wo)[0] for draw in draws])
    values = values[:, values.max(axis=(0, 2)) > 0]
    return spherical.smape(values, np.roll(values, 1, axis=0))


def _is_textured(surface: Surface, wi: np.ndarray, wo: np.ndarray, name: str) -> bool:
    """Any other variation is refused."""
    reasons = variation.variations(surface, wi, wo)
    for reason in reasons:
        if reason == variation.POSITION and surface.is_one_point:
            log.warning(f"{name} {reason}. The fit and its figures hold only at the point (u, v, 0) of sampling.uv.")
        elif reason != variation.TEXTURED:
            raise variation.refusal(name, reason)
    return variation.TEXTURED in reasons and not surface.is_one_point


def _pairs(surface: Surface, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Half of them follow the material's own lobes, however narrow, and half are anywhere."""
    wi = spherical.uniform_sphere(rng, PAIRS)
    own, weight, is_delta, eta = on_host(surface.sample, wi, rng.random(PAIRS), rng.random((PAIRS, 2)))
    follows = (weight > 0) & ~is_delta & (np.arange(PAIRS) % 2 == 0)
    return wi, np.where(follows[:, None], own, spherical.uniform_sphere(rng, PAIRS)), follows, weight, is_delta, eta


def probe(
    surface: Surface, name: str, may_be_noisy: bool = True, may_be_black: bool = False, may_vary: bool = True
) -> Traits:
    """Measure the traits, or refuse the material."""
    rng = np.random.default_rng(0)
    wi, wo, follows, weight, is_delta, eta = _pairs(surface, rng)
    noise = noise_left = _noise(surface, wi, wo, 1) if may_be_noisy else 0.0
    if noise > NOISY_ABOVE:
        surface.repeats, noise_left = NOISY_REPEATS, _noise(surface, wi, wo, NOISY_REPEATS)
    if textured := may_vary and _is_textured(surface, wi, wo, name):  # each pair gets a point of its own
        surface = surface.at(*map(mi.Float, rng.uniform(-1, 2, (2, PAIRS))))
        wi, wo, follows, weight, is_delta, eta = _pairs(surface, rng)

    value, known = on_host(surface.target, wi, wo)
    raw, lit = on_host(surface.raw, wi, wo), value.max(axis=1) > 0
    if not (lit.any() or weight[is_delta].any() or (may_be_black and known.all())):
        raise _refuse_dark(name, not known.all())

    def holds(other_wi: np.ndarray, other_wo: np.ndarray, factor: np.ndarray | float = 1.0) -> bool:
        other, other_known = on_host(surface.target, other_wi, other_wo)
        compared = known & other_known & (lit | (other.max(axis=1) > 0))
        return spherical.smape(value[compared], (other * factor)[compared]) < SYMMETRIC_BELOW + 1.25 * noise_left

    support = support_of(wi, wo, lit, np.where(follows & (eta > 0), eta, np.nan))
    support = dataclasses.replace(support, facets_only=_only_facets_transmit(wi, wo, lit, support.eta))
    is_front = wi[:, 2] > 0

    def delta_share(among: np.ndarray) -> float:
        return float(weight[among & is_delta].sum() / max(weight[among].sum(), 1e-30))

    angle = rng.uniform(0, 2 * np.pi, PAIRS)
    return Traits(
        support=support,
        isotropic=holds(spherical.turned(wi, angle), spherical.turned(wo, angle)),
        mirror_symmetric=all(holds(wi * mirror, wo * mirror) for mirror in np.array([[1, -1, 1], [-1, 1, 1]])),
        same_both_sides=holds(wi * spherical.MIRROR_Z, wo * spherical.MIRROR_Z),
        reciprocal=holds(wo, wi, reciprocity_factor(wi, wo, support.eta)),
        delta_share=delta_share(np.where(is_front, support.front, support.back)),
        negative_share=float((raw[lit | (raw < 0).any(axis=1)] < -1e-6).mean()) if lit.any() else 0.0,
        unknown_share=float((~known & ~follows).sum() / max(((lit | ~known) & ~follows).sum(), 1)),
        delta_by_face=(delta_share(is_front), delta_share(~is_front)),
        noise=noise,
        textured=textured,
    )


def reciprocity_factor(wi: np.ndarray, wo: np.ndarray, eta: float) -> np.ndarray:
    """[N, 1]: what turns eval(wo, wi) into eval(wi, wo) for a reciprocal material."""
    relative_eta = np.where(wi[:, 2] * wo[:, 2] > 0, 1, np.where(wi[:, 2] > 0, eta, 1 / eta))
    return (np.abs(wo[:, 2]) / np.maximum(np.abs(wi[:, 2]), 1e-9) / relative_eta**2)[:, None]
