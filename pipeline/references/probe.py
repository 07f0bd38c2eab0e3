"""The probe, which finds out by evaluating a reference whatever that has not declared."""

import dataclasses
import logging
from typing import NamedTuple

import numpy as np

from pipeline import spherical
from pipeline.backends.host import columns_to_device, on_host
from pipeline.errors import Unfittable
from pipeline.model.encoding import Support
from pipeline.model.features import Geometry
from pipeline.model.ops import NUMPY
from pipeline.references import variation
from pipeline.references.surface import Surface
from pipeline.references.table import table_traits
from pipeline.references.traits import NOISY_ABOVE, NOISY_REPEATS, Probed, Traits, reciprocity_factor, support_of
from pipeline.references.user_code import nested_mistake

log = logging.getLogger(__name__)

PAIRS = 2**13
SYMMETRIC_BELOW = 1e-3  # This SMAPE is well under what a fit reaches, and well over rounding.
MIRRORS = np.array([[1, -1, 1], [-1, 1, 1]])  # in the xz plane, and in the yz plane


class _Pairs(NamedTuple):
    """The directions that are probed. Half of them follow the material's own lobes, however narrow."""

    wi: np.ndarray
    wo: np.ndarray
    follows: np.ndarray  # whether wo is the material's own sample
    weight: np.ndarray  # of the material's sample for this wi, whether or not it became wo
    is_delta: np.ndarray  # likewise
    eta: np.ndarray  # likewise

    @classmethod
    def draw(cls, surface: Surface, rng: np.random.Generator) -> "_Pairs":
        wi = spherical.uniform_sphere(rng, PAIRS)
        sampled, weight, is_delta, eta = on_host(surface.sample, wi, rng.random(PAIRS), rng.random((PAIRS, 2)))
        follows = (weight > 0) & ~is_delta & (np.arange(PAIRS) % 2 == 0)
        wo = np.where(follows[:, None], sampled, spherical.uniform_sphere(rng, PAIRS))
        return cls(wi, wo, follows, weight, is_delta, eta)

    def delta_fraction(self, among: np.ndarray) -> float:
        """Return the fraction of the energy that goes into delta lobes, for the wi that a mask selects."""
        return float(self.weight[among & self.is_delta].sum() / max(self.weight[among].sum(), 1e-30))


def _noise(surface: Surface, pairs: _Pairs) -> float:
    """Return the SMAPE between two targets for the same directions, where the material is lit."""
    if surface.reference.facts.is_noisy is False:
        return 0.0
    seeded = (surface.replace(seed=draw * surface.repeats) for draw in range(3))
    values = np.stack([on_host(each.target, pairs.wi, pairs.wo)[0] for each in seeded])
    values = values[:, values.max(axis=(0, 2)) > 0]
    return spherical.smape(values, np.roll(values, 1, axis=0))


def _is_textured(surface: Surface, pairs: _Pairs, name: str) -> bool:
    """Tell whether all of uv is to be fitted. A material that varies with anything else is refused."""
    is_textured = surface.reference.facts.is_textured
    if is_textured is None:
        reasons = variation.variations(surface, pairs.wi, pairs.wo)
        is_textured = variation.TEXTURED in reasons
        for reason in reasons:
            if reason == variation.POSITION and surface.is_one_point:
                log.warning(
                    f"{name} {reason}. The fit and its metrics hold only at the point (u, v, 0) of sampling.uv."
                )
            elif reason != variation.TEXTURED:
                raise variation.refusal(name, reason)
    return is_textured and not surface.is_one_point


def _measure_support(pairs: _Pairs, is_lit: np.ndarray) -> Support:
    sampled_eta = np.where(pairs.follows & (pairs.eta > 0), pairs.eta, np.nan)
    support = support_of(pairs.wi, pairs.wo, is_lit, sampled_eta)
    has_no_facet = Geometry(NUMPY, pairs.wi.T, pairs.wo.T, support.eta).has_no_facet
    # Rounding lights a few pairs on the border.
    facets_only = support.eta != 1 and bool(is_lit[has_no_facet].mean() < 2e-3)
    return dataclasses.replace(support, facets_only=facets_only)


def _refuse_dark(name: str, has_unknown: bool) -> Unfittable:
    if has_unknown:
        return Unfittable(f"{name} has no finite, measured value above zero. Check its parameters.", "not finite")
    return Unfittable(f"{name} is black in every direction: there is nothing to fit. Check its colours.", "black")


def _measure_traits(surface: Surface, pairs: _Pairs, rng: np.random.Generator, name: str, may_be_black: bool) -> Traits:
    wi = pairs.wi
    wo = pairs.wo
    value, is_known = on_host(surface.target, wi, wo)
    is_lit = value.max(axis=1) > 0
    has_light = is_lit.any() or pairs.weight[pairs.is_delta].any()
    if not (has_light or (may_be_black and is_known.all())):
        raise _refuse_dark(name, has_unknown=not is_known.all())

    facts = surface.reference.facts
    support = facts.support or _measure_support(pairs, is_lit)
    tolerance = SYMMETRIC_BELOW + 1.25 * _noise(surface, pairs)

    def is_unchanged_at(other_wi: np.ndarray, other_wo: np.ndarray, factor: np.ndarray | float = 1.0) -> bool:
        other, other_is_known = on_host(surface.target, other_wi, other_wo)
        compared = is_known & other_is_known & (is_lit | (other.max(axis=1) > 0))
        return spherical.smape(value[compared], (other * factor)[compared]) < tolerance

    # A symmetry holds if the material has the same values at the transformed directions.
    angle = rng.uniform(0, 2 * np.pi, PAIRS)
    tests = {
        "isotropic": lambda: is_unchanged_at(spherical.turned(wi, angle), spherical.turned(wo, angle)),
        "mirror_symmetric": lambda: all(is_unchanged_at(wi * mirror, wo * mirror) for mirror in MIRRORS),
        "same_both_sides": lambda: is_unchanged_at(wi * spherical.MIRROR_Z, wo * spherical.MIRROR_Z),
        "reciprocal": lambda: is_unchanged_at(wo, wi, reciprocity_factor(wi, wo, support.eta)),
    }
    symmetries = {key: test() if getattr(facts, key) is None else getattr(facts, key) for key, test in tests.items()}

    # Count the flaws among the pairs that are not simply black.
    raw = on_host(surface.raw, wi, wo)
    is_not_black = is_lit | (raw < 0).any(axis=1)
    negative_fraction = float((raw[is_not_black] < -1e-6).mean()) if is_lit.any() else 0.0
    unknown_count = (~is_known & ~pairs.follows).sum()
    unknown_fraction = float(unknown_count / max(((is_lit | ~is_known) & ~pairs.follows).sum(), 1))

    is_front = wi[:, 2] > 0
    return Traits(
        support=support,
        **symmetries,
        delta_share=pairs.delta_fraction(np.where(is_front, support.front, support.back)),
        negative_share=negative_fraction,
        unknown_share=unknown_fraction,
        delta_by_face=(pairs.delta_fraction(is_front), pairs.delta_fraction(~is_front)),
    )


def _probe(surface: Surface, name: str, may_be_black: bool, may_vary: bool) -> Probed:
    rng = np.random.default_rng(0)
    pairs = _Pairs.draw(surface, rng)

    noise = _noise(surface, pairs)
    if noise > NOISY_ABOVE:
        surface = surface.replace(repeats=NOISY_REPEATS)
    else:
        surface = surface.replace(reference=surface.reference.known_to_be_exact())

    # On a textured material, each pair of directions gets a point of its own.
    is_textured = may_vary and _is_textured(surface, pairs, name)
    all_over = surface
    if is_textured:
        all_over = surface.at(*columns_to_device(rng.uniform(-1, 2, (2, PAIRS)).T))
        pairs = _Pairs.draw(all_over, rng)

    traits = _measure_traits(all_over, pairs, rng, name, may_be_black)
    return Probed(name, surface, dataclasses.replace(traits, noise=noise, textured=is_textured))


def probe_surface(surface: Surface, name: str, may_be_black: bool = False, may_vary: bool = True) -> Probed:
    """Return a material's traits, with its surface set up to suit them. Or refuse it.

    Args:
        name: What messages call it.
        may_be_black: Whether a black material is meant. Otherwise it is taken for a mistake.
        may_vary: Whether to look for textures, and for other variation, which is refused.
    """
    if rows := surface.reference.measurements():
        return Probed(name, surface, table_traits(rows, name))
    try:
        return _probe(surface, name, may_be_black, may_vary)
    except RuntimeError as error:
        if mistake := nested_mistake(error, name):
            raise mistake from None
        raise
