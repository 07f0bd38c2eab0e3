"""The true values of a noisy reference, to score a fit against.

Each is the mean of many estimates. The mean is taken in two halves, and their difference shows the noise that is left.

There are 512 pairs of directions. `smape_noise` is taken out of the errors if it is over 1.5%, and twice `albedo_noise`
is taken off each difference of albedo. The PSNR multiplies the errors of two independent shadings, so their noise
cancels. A simulator that only scatters rays is compared over small cones of wo.
"""

from collections.abc import Callable

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.frameworks.host import new_sampler, on_host
from pipeline.references.rows import Rows
from pipeline.references.surface import Surface, Target

ESTIMATES = 8192  # for each pair of directions
QUIET_ENOUGH = 1e-3  # With a SMAPE of noise under this, no more estimates are taken.
LANES_PER_LAUNCH = 2**19
FIRST_SEED = 2**30  # which nothing else uses

WALKS = 2**18  # for each wi, of a reference that only scatters
CONE_FRACTION = 1 / 64  # of those walks land in each cone
DISTINCT_WI = 16  # Each wi costs that many walks, so the rows share a few.

# It takes the number of times that the pairs are repeated, the repeated wi and wo, and a sampler.
Estimator = Callable[[int, "mi.Vector3f", "mi.Vector3f", "mi.Sampler"], Target]


def mean_of_estimates(
    estimator: Estimator, wi: np.ndarray, wo: np.ndarray, estimates: int = ESTIMATES
) -> tuple[Rows, np.ndarray]:
    """Return rows with the mean of up to so many estimates, and whether each [N] is known."""
    count = len(wi)
    copies = 2 * int(np.clip(LANES_PER_LAUNCH // (2 * max(count, 1)), 1, estimates // 2))
    sums = np.zeros((2, count, 3))
    known = np.zeros((2, count, 1))
    rows = Rows(wi, wo, np.zeros((count, 3), np.float32))
    for launch in range(max(round(estimates / copies), 1) if count else 0):
        sampler = new_sampler(FIRST_SEED + launch, copies * count)

        def estimate(wi: "mi.Vector3f", wo: "mi.Vector3f", sampler: "mi.Sampler" = sampler) -> Target:
            return estimator(copies, dr.tile(wi, copies), dr.tile(wo, copies), sampler)

        value, is_known = on_host(estimate, wi, wo, lanes=copies * count)
        sums += value.reshape(2, -1, count, 3).sum(axis=1, dtype=float)
        known += is_known.reshape(2, -1, count, 1).sum(axis=1)

        first, second = (sums / np.maximum(known, 1)).astype(np.float32)
        rows = Rows(wi, wo, (first + second) / 2, noise=(first - second) / 2)
        if rows.value.any() and noise_smape(rows) < QUIET_ENOUGH:
            break
    return rows, known.min(axis=0)[:, 0] > 0


def noise_smape(rows: Rows) -> float:
    """Return the SMAPE that a perfect fit would have against these rows."""
    return 0.0 if rows.noise is None else spherical.smape(rows.value, rows.value + rows.noise)


def _cones_of(surface: Surface, wi: np.ndarray, wo: np.ndarray, seed: int) -> Rows:
    """Return the rows of one wi [3] and several wo [N, 3], by counting the walks that land near each."""

    def walk(wi: "mi.Vector3f") -> tuple["mi.Vector3f", "mi.Color3f"]:
        sampler = new_sampler(FIRST_SEED + seed, WALKS)
        drawn = surface.using(sampler).drawn(dr.tile(wi, WALKS // 2), sampler.next_1d(), sampler.next_2d())
        counts = drawn.is_valid & ~drawn.is_delta
        return dr.select(counts, drawn.sample.wo, 0), dr.select(counts, drawn.weight, 0)

    directions, weights = on_host(walk, np.stack([wi, wi]), lanes=WALKS)

    # Each cone is as wide as it must be to catch enough walks. A part of them is enough to tell.
    some = directions[weights.any(axis=1)][: WALKS // 32]
    cone = np.quantile(wo @ some.T, 1 - CONE_FRACTION, axis=1) if len(some) else np.zeros(len(wo))
    cone = np.clip(cone, 0, 1 - 1e-6).astype(np.float32)
    solid_angle = 2 * np.pi * (1 - cone[:, None])

    halves = zip(np.split(directions, 2), np.split(weights, 2), strict=True)
    first, second = ((wo @ d.T > cone[:, None]).astype(np.float32) @ w / (len(w) * solid_angle) for d, w in halves)
    return Rows(np.tile(wi, (len(wo), 1)), wo, (first + second) / 2, None, (first - second) / 2, cone)


def mean_of_walks(surface: Surface, wi: np.ndarray, wo: np.ndarray) -> Rows:
    """Return rows with the mean of f·cos over a small cone about each wo. There should be few distinct wi."""
    rows = Rows(wi, wo, np.zeros_like(wo), noise=np.zeros_like(wo), cone=np.zeros(len(wo), np.float32))
    distinct, index = np.unique(wi, axis=0, return_inverse=True)
    for number, direction in enumerate(distinct):
        is_this = index.ravel() == number
        found = _cones_of(surface, direction, wo[is_this], seed=number)
        for column, part in zip(rows, found, strict=True):
            if isinstance(column, np.ndarray) and column is not wi and column is not wo:
                column[is_this] = part
    return rows


def true_rows(surface: Surface, wi: np.ndarray, wo: np.ndarray, estimates: int = ESTIMATES) -> tuple[Rows, np.ndarray]:
    """Return the values of any reference at these directions, and whether each [N] is known."""
    if not surface.reference.can_estimate:
        return mean_of_walks(surface, wi, wo), np.ones(len(wi), bool)
    if not surface.is_noisy:
        value, is_known = on_host(surface.target, wi, wo)
        return Rows(wi, wo, value), is_known

    def estimator(copies: int, wi: "mi.Vector3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> Target:
        return surface.replicated(copies).using(sampler).target(wi, wo)

    return mean_of_estimates(estimator, wi, wo, estimates)
