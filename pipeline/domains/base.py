"""Many materials as one: what a family and a collection have in common."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.model.latents import Latents
from pipeline.references.surface import Surface

Random = Callable[[], "mi.Float"]


class Bank:
    """Stands where a BSDF does, and is for each lane the one that `index` names. It runs `during(point)`."""

    def __init__(
        self,
        bsdfs: Sequence["mi.BSDF"],
        index: "mi.UInt32",
        point: Sequence["mi.Float"] = (),
        during: Callable[[Any], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self.bsdfs, self.index, self.point, self.during = bsdfs, index, point, during

    def _call(self, method: str, ctx: "mi.BSDFContext", *arguments: Any) -> Any:
        def call(bsdf: "mi.BSDF", point: Any, *arguments: Any) -> Any:  # a branch sees only what it is handed
            with self.during(point):
                return getattr(bsdf, method)(ctx, *arguments)

        calls = [functools.partial(call, bsdf) for bsdf in self.bsdfs]
        return dr.switch(self.index, calls, self.point, *arguments) if calls[1:] else calls[0](self.point, *arguments)

    def eval(self, *arguments: Any) -> Any:
        return self._call("eval", *arguments)

    def pdf(self, *arguments: Any) -> Any:
        return self._call("pdf", *arguments)

    def sample(self, *arguments: Any) -> Any:
        return self._call("sample", *arguments)


class Variety(ABC):
    latents: Latents

    def use(self, latents: Any) -> None:  # noqa: B027 - most follow from the settings alone
        """Take a stored model's latents."""

    @abstractmethod
    def somewhere(self, choice: "mi.Float", random: Random) -> tuple[list["mi.Float"], Surface]:
        """A point for each lane, and the surface there. Neighbouring lanes should share `choice`, for speed."""

    @abstractmethod
    def examples(self, count: int) -> dict[str, np.ndarray]:
        """Points to score, by name."""

    @abstractmethod
    def surface_at(self, point: np.ndarray) -> Surface:
        """Exactly, and not from a bank."""

    @abstractmethod
    def describe(self) -> str: ...
