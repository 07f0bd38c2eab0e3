"""The few functions that features, graphs and lobes are written against, so that each is written once."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = Any  # one float for each sample
Vector = Any  # three Arrays: x, y and z
Function = Callable[..., Array]


class Ops(NamedTuple):
    """What arrays lack as operators."""

    select: Function
    relu: Function
    erf: Function
    sqrt: Function
    log: Function
    exp: Function
    sin: Function
    cos: Function
    tanh: Function
    floor: Function
    minimum: Function  # of an array and a plain number

    @classmethod
    def of(cls, library: Any, **spelt_otherwise: Function) -> "Ops":
        """Take each function from a library, such as NumPy, unless it is given here."""
        same = {name: getattr(library, name) for name in cls._fields if name not in spelt_otherwise}
        return cls(**same, **spelt_otherwise)


NUMPY = Ops.of(
    np,
    select=lambda mask, a, b: np.asarray(np.where(mask, a, b), np.float32),
    relu=lambda x: np.maximum(x, 0),
    erf=np.vectorize(math.erf, [np.float32]),
)
