"""Random numbers where Mitsuba's sampler cannot be had: inside a BSDF's methods, and inside a branch of `dr.switch`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import drjit as dr
import mitsuba as mi
import numpy as np

WORD = 0xFFFFFFFF  # In scalar variants, the state is a Python integer, which would otherwise grow.

_seed: ContextVar["mi.Float | float"] = ContextVar("seed", default=0.0)


@contextmanager
def handing_over(seed: "mi.Float") -> Iterator[None]:
    """Inside the block, our noisy plugins also seed themselves from this random number in each lane.

    Mitsuba's `eval` takes no random numbers, and the plugin may lie deep inside Mitsuba's own BSDFs.
    """
    token = _seed.set(seed)
    try:
        yield
    finally:
        _seed.reset(token)


def handed_seed() -> "mi.Float | float":
    """Return what `handing_over` was given, or 0 outside it, as in a render."""
    return _seed.get()


def _mixed(bits: "mi.UInt32") -> "mi.UInt32":
    """Scramble 32 bits, so that each affects all. This is the output function of a PCG generator (O'Neill 2014)."""
    bits = ((bits >> ((bits >> 28) + 4)) ^ bits) * 277803737 & WORD
    return (bits >> 22) ^ bits


def _bits_of(number: "mi.Float") -> "mi.UInt32":
    if not dr.is_jit_v(mi.Float):
        return int(np.float32(number).view(np.uint32))
    number = mi.Float(dr.detach(number))
    # A hit that was made by hand may have left a field empty.
    return dr.reinterpret_array(mi.UInt32, number) if dr.width(number) else mi.UInt32(0)


@dataclass
class LaneSampler:
    """Draws as an `mi.Sampler` does, from a seed of its own in each lane. It may be part of a loop's state."""

    state: "mi.UInt32"

    @classmethod
    def seeded_by(cls, *numbers: "mi.Float") -> "LaneSampler":
        """Return a sampler whose numbers change altogether if any bit of these does."""
        state = mi.UInt32(0x9E3779B9)
        for number in numbers:
            state = _mixed((state * 747796405 + _bits_of(number)) & WORD)
        return cls(state)

    def next_1d(self, active: "mi.Bool" = True) -> "mi.Float":
        self.state = (self.state * 747796405 + 2891336453) & WORD
        return mi.Float(mi.Int32(_mixed(self.state) >> 8)) * 2.0**-24

    def next_2d(self, active: "mi.Bool" = True) -> "mi.Point2f":
        return mi.Point2f(self.next_1d(), self.next_1d())
