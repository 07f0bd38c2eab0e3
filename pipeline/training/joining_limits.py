"""What a collection assumes of all its members, and so what no code can give to a material that joins it.

The SMAPE that `join` returns covers every side on which either the material or the model scatters light.
"""

from collections.abc import Callable

import numpy as np

from pipeline import spherical
from pipeline.frameworks import arrays
from pipeline.materials.material import Material
from pipeline.model.delta_sampling import delta_lobes
from pipeline.model.encoding import Encoding
from pipeline.model.features import Geometry
from pipeline.model.model_file import Model
from pipeline.model.ops import NUMPY
from pipeline.model.optics import ShadingFrame
from pipeline.references.rows import Rows

# The fields of a `Support`, and what each says of a material.
QUADRANTS = {
    "reflects_front": "reflects on its front side",
    "reflects_back": "reflects on its back side",
    "transmits_front": "transmits from its front side",
    "transmits_back": "transmits from its back side",
}
PAIRS = 64
ETA_TOLERANCE = 0.01
NOTABLE_DELTA_ENERGY = 0.01  # of the incident light
NOTABLE_CUT_OFF = 0.01  # of a channel, beside the colour's largest


def _is_blind_to(encoding: Encoding, transform: Callable[[np.ndarray], np.ndarray]) -> bool:
    """Whether the network's inputs, and the scale of its output, stay the same when both directions are transformed."""
    wi, wo = spherical.uniform_sphere(np.random.default_rng(0), 2 * PAIRS).reshape(2, PAIRS, 3)
    code = [np.zeros(PAIRS)] * encoding.latents.count

    def encoded(wi: np.ndarray, wo: np.ndarray) -> np.ndarray:
        inputs, scale = encoding.encode(NUMPY, wi.T, wo.T, code)
        return np.array([*inputs, scale])

    return np.allclose(encoded(wi, wo), encoded(transform(wi), transform(wo)), atol=1e-2)


def ties_sides(encoding: Encoding) -> bool:
    """Whether every member's back side is the mirror image of its front."""
    return _is_blind_to(encoding, lambda w: w * spherical.MIRROR_Z)


def _broken_symmetries(encoding: Encoding, material: Material) -> list[str]:
    traits = material.traits
    problems = []
    if not traits.same_both_sides and ties_sides(encoding):
        problems.append("its front and back sides differ, and the collection gives both the same values")
    if not traits.isotropic and _is_blind_to(encoding, lambda w: spherical.turned(w, np.array(1.0))):
        problems.append("it is anisotropic, and the collection is isotropic")
    elif not traits.mirror_symmetric and _is_blind_to(encoding, lambda w: w * np.array([1, -1, 1])):
        problems.append("it is not mirror-symmetric, and the collection is")
    return problems


def _delta_energy(model: Model, code: np.ndarray) -> float:
    """The fraction of the light that the collection's delta lobes carry at this code: the most over sides and kinds."""
    if model.delta is None:
        return 0.0
    front = spherical.cosine_hemisphere(np.random.default_rng(0).random((PAIRS, 2)))
    latents = [np.full(PAIRS, number, np.float32) for number in code]
    energies = []
    for wi in (front, front * spherical.MIRROR_Z):
        geometry = Geometry(NUMPY, wi.T, wi.T, model.delta.eta, latents)
        lobes, _ = delta_lobes(model.delta, geometry, ShadingFrame(has_normal=False), arrays.run)
        energies += [float(np.mean(channel)) for lobe in lobes for channel in lobe.weight]
    return max(energies)


def _cut_off(encoding: Encoding, rows: Rows) -> float:
    """The mean part of the rows' colours that lies outside the collection's gamut, in the worst channel."""
    outside = np.maximum(-np.array(encoding.gamut.from_srgb(rows.value.T)), 0)
    return float((outside / (np.abs(rows.value).max(axis=1) + spherical.SMAPE_FLOOR)).mean(axis=1).max())


def mismatches(model: Model, material: Material, rows: Rows, code: np.ndarray) -> list[str]:
    """A clause for each way in which the collection, at this code, cannot be the material that has these rows."""
    own = material.traits.support
    shared = model.encoding.support
    problems = [
        f"it {action}, where the collection is black"
        for quadrant, action in QUADRANTS.items()
        if getattr(own, quadrant) and not getattr(shared, quadrant)
    ]

    # A table's traits describe its layout, and not its material. There, only the SMAPE can tell.
    if material.surface.reference.measurements() is None:
        problems += _broken_symmetries(model.encoding, material)
        if own.transmits and shared.transmits and abs(own.eta / shared.eta - 1) > ETA_TOLERANCE:
            problems.append(f"its index of refraction is {own.eta:.4g}, and the collection's is {shared.eta:.4g}")

    if _cut_off(model.encoding, rows) > NOTABLE_CUT_OFF:
        problems.append("its colours are more saturated than the collection's gamut can hold")
    if (energy := _delta_energy(model, code)) > NOTABLE_DELTA_ENERGY:
        problems.append(f"its code picks up a delta lobe from other members, with {energy:.0%} of the light")
    return problems
