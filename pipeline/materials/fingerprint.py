"""How a stored run knows its material again."""

import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.frameworks.host import columns_to_device, on_host
from pipeline.references.lobes.plugin import materials_among
from pipeline.references.probing.probe import PAIRS
from pipeline.references.probing.traits import Probed
from pipeline.references.surface import Surface

# A digest of its parameters and files; or, for a Python object, a few averages of its values.
Fingerprint = str | list[float]

GROUPS = 4  # of pairs of directions, each with an average for red, green and blue
NOISY_DRAWS = 8


def _values(surface: Surface, wi: np.ndarray, wo: np.ndarray) -> np.ndarray:
    """Return f·cos [N, 3]. For a reference that only scatters, return numbers that depend on where its rays go."""
    if surface.reference.can_estimate:
        return on_host(surface.target, wi, wo)[0]
    scattered, weight, _, _ = on_host(surface.sample, wi, wi[:, 0], wi[:, :2])
    return weight[:, None] * (scattered + wi) ** 2


def averages_of(material: Probed) -> tuple[Fingerprint, float]:
    """Return the fingerprint of a material that has no digest, and its standard deviation."""
    wi, wo = spherical.uniform_pairs(np.random.default_rng(0), PAIRS)
    surface = material.surface.replace(repeats=1)
    if material.traits.textured:
        surface = surface.at(*columns_to_device(np.random.default_rng(1).random((2, PAIRS)).T))

    draws = []
    for seed in range(NOISY_DRAWS if material.traits.noise > 1e-4 else 1):
        value = np.maximum(_values(surface.replace(seed=seed), wi, wo), 0)
        draws.append(np.log1p(value).reshape(GROUPS, -1, 3).mean(axis=1).ravel())
    return np.mean(draws, axis=0).tolist(), float(np.std(draws, axis=0).max())


def with_corrections(digest: str | None, bsdf: "mi.BSDF") -> str | None:
    """Return the digest of a material's files, followed by whatever in them an earlier release misread.

    So a fit of the misread material does not pass for a fit of this one, and any other fit still does.
    """
    materials = materials_among((bsdf, *mi.traverse(bsdf).hierarchy)).values()
    corrections = sorted({word for material in materials for word in material.corrections})
    return digest and "+".join([digest, *corrections])


def was_misread(ours: Fingerprint, stored: Fingerprint | None) -> bool:
    """Tell whether a stored fingerprint is of the same files, as an earlier release misread them."""
    if not (isinstance(ours, str) and isinstance(stored, str)):
        return False
    return ours != stored and ours.partition("+")[0] == stored.partition("+")[0]


def are_same(ours: Fingerprint, stored: Fingerprint | None, noise: float) -> bool:
    """Tell whether two fingerprints are of one material. Averages may differ by noise, and by a device's rounding."""
    if not (isinstance(ours, list) and isinstance(stored, list)):
        return ours == stored
    if len(ours) != len(stored):
        return False

    # The mean of all groups has less noise than each, so it shows a smaller change of brightness.
    each_agrees = np.allclose(stored, ours, rtol=1e-3, atol=1e-7 + 5 * noise)
    mean_agrees = np.isclose(np.mean(stored), np.mean(ours), rtol=1e-3, atol=1e-7 + 5 * noise / np.sqrt(GROUPS))
    return bool(each_agrees and mean_agrees)
