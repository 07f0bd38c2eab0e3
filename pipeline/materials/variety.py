"""Many materials as one: what a family and a collection have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.materials.surface import Surface
from pipeline.model.latents import Latents

Random = Callable[[], "mi.Float"]


class Bank:
    """Stands where a BSDF does, and is for each lane the one that `index` names."""

    def __init__(
        self,
        bsdfs: Sequence["mi.BSDF"],
        index: "mi.UInt32",
        during: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self.bsdfs, self.index, self.during = bsdfs, index, during

    def _call(self, method: str, ctx: "mi.BSDFContext", *arguments: Any) -> Any:
        def of(bsdf: "mi.BSDF") -> Callable[..., Any]:
            return lambda *arguments: getattr(bsdf, method)(ctx, *arguments)

        with self.during():
            calls = list(map(of, self.bsdfs))
            return dr.switch(self.index, calls, *arguments) if calls[1:] else calls[0](*arguments)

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
