"""The directions on which a fit is scored, in NumPy. They follow the cosine or the material, as a renderer's do."""

from typing import NamedTuple

import numpy as np

from pipeline import spherical
from pipeline.frameworks.host import on_host
from pipeline.references.probing.traits import Probed, Traits


class Directions(NamedTuple):
    wo: np.ndarray  # [N, 3]
    is_valid: np.ndarray  # [N]


def incident_directions(traits: Traits, rng: np.random.Generator, count: int) -> np.ndarray:
    """Draw cosine-distributed wi, on the sides that differ."""
    above = spherical.cosine_hemisphere(rng.random((count, 2)))
    return spherical.on_side(above, rng.choice(traits.sides(), count))


def scorable_directions(material: Probed, rng: np.random.Generator, count: int, distinct: int) -> np.ndarray:
    """Draw `incident_directions`. For a reference that only scatters, each costs many rays, so a few are repeated."""
    if material.surface.reference.can_estimate:
        return incident_directions(material.traits, rng, count)
    square = np.column_stack([(np.arange(distinct) + rng.random()) / distinct, rng.random(distinct)])
    wi = spherical.on_side(spherical.cosine_hemisphere(square), np.resize(material.traits.sides(), distinct))
    return wi[np.arange(count) * distinct // count]


def cosine_directions(traits: Traits, wi: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Turn uniform numbers [N, 3] into cosine-distributed wo: on wi's side, or on both if the material transmits."""
    crosses = traits.support.transmits & (numbers[:, 2] < 0.5)
    return spherical.on_side(spherical.cosine_hemisphere(numbers), wi[:, 2] * np.where(crosses, -1, 1))


def cosine_pdf(traits: Traits, wi: np.ndarray, wo: np.ndarray) -> np.ndarray:
    """Return the density of `cosine_directions`."""
    of_its_side = 0.5 if traits.support.transmits else wi[:, 2] * wo[:, 2] > 0
    return np.abs(wo[:, 2]) / np.pi * of_its_side


def own_directions(material: Probed, wi: np.ndarray, numbers: np.ndarray) -> Directions:
    """Turn uniform numbers [N, 3] into the material's own samples. Those of delta lobes are not valid."""
    wo, weight, is_delta, _ = on_host(material.surface.sample, wi, numbers[:, 2], numbers[:, :2])
    return Directions(wo, (weight != 0) & ~is_delta)


def mixed_directions(material: Probed, wi: np.ndarray, numbers: np.ndarray) -> Directions:
    """Return the material's own samples and cosine-distributed ones, in turn."""
    own = own_directions(material, wi, numbers)
    is_own = np.arange(len(wi)) % 2 == 0
    wo = np.where(is_own[:, None], own.wo, cosine_directions(material.traits, wi, numbers))
    return Directions(wo, own.is_valid | ~is_own)
