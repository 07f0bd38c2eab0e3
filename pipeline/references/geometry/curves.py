"""A guard against a crash in Mitsuba 3.9's `bsplinecurve`.

It finds a hit's segment again from the hit's v, which rounds to 1 at the very tip of the last curve. It then reads the
index of one segment too many, and follows whatever lies there. A fit of fur traces enough rays to meet that tip.
"""

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.frameworks.host import uploaded

INDICES = "segment_indices"


def guard_curves(scene: "mi.Scene") -> None:
    """Put a valid index just past the end of each curve's indices. Their number stays, and so does every uv."""
    parameters = mi.traverse(scene)
    keys = [key for key in parameters.keys() if key.endswith(f".{INDICES}")]  # noqa: SIM118
    for key in keys:
        indices = np.array(parameters[key])
        padded = uploaded(mi.UInt32, np.append(indices, indices[-1]))
        parameters[key] = dr.reshape(mi.UInt32, padded, len(indices), shrink=True)
        # The ray tracer points into the old indices, and is built anew only when the control points have changed.
        parameters.set_dirty(key.removesuffix(INDICES) + "control_points")
    if keys:
        parameters.update()
