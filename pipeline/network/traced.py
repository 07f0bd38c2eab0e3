"""The network in Dr.Jit."""

import drjit as dr
import mitsuba as mi

from pipeline.network.features import Array, Math


def _select(mask: Array, a: Array, b: Array) -> Array:
    return dr.select(mask, mi.Float(a), mi.Float(b))


DRJIT = Math(dr.sqrt, dr.log, _select)
