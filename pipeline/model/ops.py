"""The few functions that features, graphs and lobes are written against, so that each is written once."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

Array = Any  # one float or one truth for each sample. A plain number stands for the same in all
Function = Callable[..., Array]
Unary = Callable[[Array], Array]


class Vector(Protocol):
    """Three Arrays, such as x, y and z: in a list, along an array's first axis, or as a vector of Mitsuba's."""

    def __getitem__(self, axis: Any, /) -> Array: ...
    def __iter__(self) -> Iterator[Array]: ...


class Ops(NamedTuple):
    """What arrays lack as operators."""

    select: Callable[[Array, Array, Array], Array]  # of a mask, what it gives where that is true, and where it is not
    relu: Unary
    erf: Unary
    sqrt: Unary
    log: Unary
    exp: Unary
    sin: Unary
    cos: Unary
    tanh: Unary
    floor: Unary
    minimum: Callable[[Array, float], Array]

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
