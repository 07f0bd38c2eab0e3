"""How much of the light a network scatters: for a denoiser's albedo, and to tell when it makes light."""

import logging
from collections.abc import Callable

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.frameworks.host import on_host
from pipeline.model.encoding import Support
from pipeline.references.surface import Surface

log = logging.getLogger(__name__)

NOTABLE_GAIN = 0.02  # over what a good fit of a white material and the estimate's own noise add up to
SAMPLES = 2**12
# Steps of a low-discrepancy sequence in five dimensions (Roberts 2018).
LATTICE_STEP = 1.1347241384015194 ** -np.arange(1.0, 6.0)


def warn_of_gain(albedo: float) -> None:
    if albedo > 1 + NOTABLE_GAIN:
        log.warning(
            f"This model gains energy: at some angles it scatters {albedo:.0%} of the light that arrives, so "
            "interreflections grow too bright."
        )


def _lattice(count: int) -> np.ndarray:
    return ((0.5 + np.arange(count)[:, None] * LATTICE_STEP) % 1).astype(np.float32)


def largest_albedo(bsdf: "mi.BSDF", support: Support) -> float:
    """Return the largest albedo over the channels, both faces, and angles up to 85°."""
    cosines = np.cos(np.radians([0, 30, 50, 65, 75, 85]))
    views = [spherical.from_angles(side * cosines, np.radians(phi)) for side in support.sides for phi in (0, 90)]
    wi = np.repeat(np.concatenate(views), SAMPLES, axis=0)

    def energy(wi: "mi.Vector3f", u: "mi.Vector3f") -> "mi.Color3f":
        with dr.suspend_grad():
            bs, weight = bsdf.sample(mi.BSDFContext(), Surface(bsdf).interaction(wi), u.z, mi.Point2f(u.xy))
        return weight * bs.eta**2  # radiance is compressed on the way into glass

    values = on_host(energy, wi, np.tile(_lattice(SAMPLES)[:, :3], (len(wi) // SAMPLES, 1)))
    return float(values.reshape(-1, SAMPLES, 3).mean(axis=1).max())


def reflected_albedo(sample: Callable[..., tuple["mi.Vector3f", "mi.Color3f"]], support: Support) -> "mi.Color3f":
    """Return the albedo under uniform light, from `sample(wi, choice, square) -> wo, weight`, all on the device."""
    # The points of `_lattice`, in 32-bit fixed point, whose overflow takes the fractional part.
    index = dr.arange(mi.UInt32, SAMPLES)
    u = [mi.Float((index * int(step * 2**32) + 2**31) >> 8) * 2.0**-24 for step in LATTICE_STEP]
    wi = mi.warp.square_to_cosine_hemisphere(mi.Point2f(u[3], u[4]))
    wi.z *= dr.select(index < SAMPLES // 2, support.sides[0], support.sides[-1])
    wo, weight = sample(wi, u[2], mi.Point2f(u[0], u[1]))
    return mi.Color3f(*(dr.mean(channel) for channel in dr.select(wi.z * wo.z > 0, weight, 0)))
