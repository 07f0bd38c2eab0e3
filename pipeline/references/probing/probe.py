"""The probe, which finds out by evaluating a reference whatever that has not declared.

A bitmap of one colour is no texture. A noisy material's symmetries are tested on sums over many samples.
"""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipeline import spherical
from pipeline.errors import PipelineError, Unfittable
from pipeline.frameworks.host import columns_to_device, on_host
from pipeline.model.encoding import Support
from pipeline.model.features import Geometry
from pipeline.model.ops import NUMPY
from pipeline.references.base import Facts
from pipeline.references.probing import variation
from pipeline.references.probing.gamut_probe import choose_gamut, negative_fraction
from pipeline.references.probing.heavy_tails import has_heavy_tail
from pipeline.references.probing.sample_probe import SampleProbe
from pipeline.references.probing.traits import (
    MAX_NOISE,
    NOISY_ABOVE,
    SPARSE_ABOVE,
    Probed,
    Traits,
    reciprocity_factor,
    support_of,
)
from pipeline.references.simulators.converged import true_rows
from pipeline.references.simulators.user_code import nested_mistake
from pipeline.references.surface import Surface
from pipeline.references.table import table_traits

log = logging.getLogger(__name__)

PAIRS = 2**13
SYMMETRIC_BELOW = 1e-3  # This SMAPE is well under what a fit reaches, and well over rounding.
COLOUR_ESTIMATES = 64  # of a noisy reference, for each colour from which its gamut is chosen
FAINT_NOISE = 0.1  # as a SMAPE
SYMMETRIES = ("isotropic", "mirror_symmetric", "same_both_sides", "reciprocal")
MIRRORS = np.array([[1, -1, 1], [-1, 1, 1]])  # in the xz plane, and in the yz plane


class _Pairs(NamedTuple):
    """The directions that are probed. Half of them follow the material's own lobes, however narrow."""

    wi: np.ndarray
    wo: np.ndarray
    follows: np.ndarray  # whether wo is the material's own sample
    weight: np.ndarray  # of the material's sample for this wi, whether or not it became wo
    is_delta: np.ndarray  # of that sample
    eta: np.ndarray  # of that sample

    @classmethod
    def draw(cls, surface: Surface, rng: np.random.Generator) -> "_Pairs":
        wi = spherical.uniform_sphere(rng, PAIRS)
        sampled, weight, is_delta, eta = on_host(surface.sample, wi, rng.random(PAIRS), rng.random((PAIRS, 2)))
        follows = (weight > 0) & ~is_delta & (np.arange(PAIRS) % 2 == 0)
        wo = np.where(follows[:, None], sampled, spherical.uniform_sphere(rng, PAIRS))
        return cls(wi, wo, follows, weight, is_delta, eta)


def _noise(surface: Surface, pairs: _Pairs) -> float:
    """Return the SMAPE between two estimates for the same directions, where the material is lit."""
    reference = surface.reference
    if not reference.can_estimate:
        return MAX_NOISE
    if reference.facts.is_noisy is False:
        return 0.0
    values = np.stack([on_host(surface.replace(seed=seed).target, pairs.wi, pairs.wo)[0] for seed in range(3)])
    values = np.abs(values[:, values.any(axis=(0, 2))])
    return spherical.smape(values, np.roll(values, 1, axis=0))


def _may_hide_its_light(surface: Surface, pairs: _Pairs) -> bool:
    """Tell whether it gave only zeros, and yet more samples show light. Its estimates are then very sparse."""
    if surface.reference.facts.is_noisy is False or on_host(surface.target, pairs.wi, pairs.wo)[0].any():
        return False
    return bool(SampleProbe.draw(surface, PAIRS).is_lit.any())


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
    # Rounding lights a few pairs on the border, so two in a thousand are let pass.
    facets_only = support.eta != 1 and bool(is_lit[has_no_facet].mean() < 2e-3)
    return dataclasses.replace(support, facets_only=facets_only)


def _refuse_dark(name: str, has_unknown: bool) -> Unfittable:
    if has_unknown:
        return Unfittable(f"{name} has no finite, measured value above zero. Check its parameters.", "not finite")
    return Unfittable(f"{name} is black in every direction: there is nothing to fit. Check its colours.", "black")


def _to_other_side(surface: Surface) -> np.ndarray:
    """Return the factors [3] that take a direction at a sheet's front to the one that matches it at the back."""
    return np.full(3, -1, np.float32) if surface.reference.reverses_back else spherical.MIRROR_Z


def _symmetries(facts: Facts, tests: Mapping[str, Callable[[], bool]]) -> dict[str, Any]:
    """Return each of SYMMETRIES: as it was declared, or else as its test finds it."""
    return {key: tests[key]() if getattr(facts, key) is None else getattr(facts, key) for key in SYMMETRIES}


def _delta_shares(samples: _Pairs | SampleProbe, support: Support) -> dict[str, Any]:
    """Return the traits that say how much of the samples' energy goes into delta lobes."""

    def fraction(among: np.ndarray) -> float:
        return float(samples.weight[among & samples.is_delta].sum() / max(samples.weight[among].sum(), 1e-30))

    is_front = samples.wi[:, 2] > 0
    on_smooth_side = np.where(is_front, support.front, support.back)
    return {"delta_share": fraction(on_smooth_side), "delta_by_face": (fraction(is_front), fraction(~is_front))}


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
        "same_both_sides": lambda: is_unchanged_at(wi * _to_other_side(surface), wo * _to_other_side(surface)),
        "reciprocal": lambda: is_unchanged_at(wo, wi, reciprocity_factor(wi, wo, support.eta)),
    }

    # Count the gaps among the pairs that are not simply black.
    unknown_count = (~is_known & ~pairs.follows).sum()
    unknown_fraction = float(unknown_count / max(((is_lit | ~is_known) & ~pairs.follows).sum(), 1))

    return Traits(support, **_symmetries(facts, tests), **_delta_shares(pairs, support), unknown_share=unknown_fraction)


def _measure_noisy_traits(surface: Surface, name: str, may_be_black: bool) -> Traits:
    samples = SampleProbe.draw(surface, PAIRS)
    if not (samples.weight.any() or may_be_black):
        raise _refuse_dark(name, has_unknown=False)
    facts = surface.reference.facts
    support = facts.support or samples.support(knows_eta=not surface.reference.can_scatter)

    def turned(wi: np.ndarray, wo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        angle = np.random.default_rng(0).uniform(0, 2 * np.pi, len(wi))
        return spherical.turned(wi, angle), spherical.turned(wo, angle)

    def has_mirror(mirror: np.ndarray) -> bool:
        return samples.is_unchanged_by(lambda wi, wo: (wi * mirror, wo * mirror))

    # For a reciprocal material, f·cos times this factor is the same in both directions.
    factor = np.abs(samples.wi[:, 2]) * spherical.relative_eta(samples.wi, samples.wo, support.eta)
    tests = {
        "isotropic": lambda: samples.is_unchanged_by(turned),
        "mirror_symmetric": lambda: all(map(has_mirror, MIRRORS)),
        "same_both_sides": lambda: has_mirror(_to_other_side(surface)),
        "reciprocal": lambda: samples.is_unchanged_by(lambda wi, wo: (wo, wi), factor),
    }
    return Traits(support, **_symmetries(facts, tests), **_delta_shares(samples, support))


def _colours(surface: Surface, pairs: _Pairs) -> np.ndarray:
    """Return colours [N, 3] that the material's gamut must hold."""
    if not surface.reference.can_estimate:  # It is fitted from single rays, whose weights must not be negative.
        rays = SampleProbe.draw(surface, PAIRS)
        return rays.weight[rays.is_lit]
    value, _ = on_host(surface.target, pairs.wi, pairs.wo)
    if not (surface.is_noisy and negative_fraction(value)):
        return value
    # Noise alone can make an estimate negative. So take means, and raise each by the noise that is left in it.
    rows, _ = true_rows(surface, pairs.wi, pairs.wo, COLOUR_ESTIMATES)
    assert rows.noise is not None
    return rows.value + np.abs(rows.noise)


def with_gamut(traits: Traits, surfaces: Sequence[Surface]) -> Traits:
    """Return the traits of a collection, with a gamut that holds each of these members, however small a part it is."""
    colours = [_colours(surface, _Pairs.draw(surface, np.random.default_rng(0))) for surface in surfaces]
    negative_share = traits.negative_share or max(map(negative_fraction, colours), default=0.0)
    return dataclasses.replace(traits, gamut=choose_gamut(colours), negative_share=negative_share)


def _probe(surface: Surface, name: str, may_be_black: bool, may_vary: bool) -> Probed:
    reference = surface.reference
    if not (reference.can_estimate or reference.can_scatter):
        raise PipelineError(f"{name} has neither an estimate method nor a scatter method. Give it one of them.")
    rng = np.random.default_rng(0)
    pairs = _Pairs.draw(surface, rng)

    noise = _noise(surface, pairs)
    if (noise == 0 and _may_hide_its_light(surface, pairs)) or has_heavy_tail(surface, pairs.wi, pairs.wo):
        noise = max(noise, SPARSE_ABOVE + 0.1)
    if reference.can_scatter:  # Its rays are noisy, even if its values are not.
        noise = max(noise, 2 * NOISY_ABOVE)
    is_noisy = noise > NOISY_ABOVE
    surface = surface.replace(reference=reference.after_probe(is_noisy), is_noisy=is_noisy)

    # On a textured material, each pair of directions gets a point of its own.
    is_textured = may_vary and _is_textured(surface, pairs, name)
    if is_textured and not reference.can_estimate:
        raise Unfittable(
            f"{name} varies with uv, and a texture's latents are made from values. Give it an estimate method, or fit "
            "one point of it with sampling.uv=[u,v].",
            "textured, with no estimate",
        )
    all_over = surface
    if is_textured:
        all_over = surface.at(*columns_to_device(rng.uniform(-1, 2, (2, PAIRS)).T))
        pairs = _Pairs.draw(all_over, rng)

    if not is_noisy:
        traits = _measure_traits(all_over, pairs, rng, name, may_be_black)
    else:
        traits = _measure_noisy_traits(all_over, name, may_be_black)
    if NOISY_ABOVE < noise < FAINT_NOISE and reference.can_estimate:  # Single values still show more than sums do.
        by_values = _measure_traits(all_over, pairs, rng, name, may_be_black=True)
        both = {key: getattr(traits, key) and getattr(by_values, key) for key in SYMMETRIES}
        traits = dataclasses.replace(traits, **both, unknown_share=by_values.unknown_share)
    support = dataclasses.replace(traits.support, reversed_back=reference.reverses_back)
    traits = dataclasses.replace(traits, support=support, y_against_v=reference.y_against_v)
    colours = _colours(all_over, pairs)
    traits = dataclasses.replace(traits, negative_share=negative_fraction(colours), gamut=choose_gamut([colours]))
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
