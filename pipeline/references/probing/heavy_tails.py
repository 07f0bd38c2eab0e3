"""Finding out whether rare, very bright estimates carry much of a reference's light.

Two estimates of such a reference mostly agree, so it seems quiet, or even exact. But a fit that learns the median
leaves that light out, and an optimizer that normalises its steps damps it.
"""

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.frameworks.host import new_sampler, on_host
from pipeline.references.surface import Surface, Target

ESTIMATES = 32  # for each pair of directions
USUAL_QUANTILE = 0.9  # of those, which stands for a usual estimate
DARK = 0.003  # It is added to that.
OUTLIER = 20.0  # times a usual estimate
HEAVY_ABOVE = 0.05  # the fraction of the light that is in outliers


def has_heavy_tail(surface: Surface, wi: np.ndarray, wo: np.ndarray) -> bool:
    """Tell whether the user's own `estimate` has such outliers, at these pairs of directions [N, 3]."""
    reference = surface.reference
    if reference.is_builtin or reference.facts.is_noisy is False or not reference.can_estimate:
        return False
    lanes = ESTIMATES * len(wi)

    def estimate(wi: "mi.Vector3f", wo: "mi.Vector3f") -> Target:
        repeated = surface.replicated(ESTIMATES).using(new_sampler(0, lanes))
        return repeated.target(dr.tile(wi, ESTIMATES), dr.tile(wo, ESTIMATES))

    value, _ = on_host(estimate, wi, wo, lanes=lanes)
    sizes = np.abs(value).mean(axis=1).reshape(ESTIMATES, -1)
    relative = sizes / (np.quantile(sizes, USUAL_QUANTILE, axis=0) + DARK)
    return bool(relative[relative > OUTLIER].sum() > HEAVY_ABOVE * relative.sum())
