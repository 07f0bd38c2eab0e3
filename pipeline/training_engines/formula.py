"""Losses that are written against Ops, so that PyTorch can run them, and the fused CPU kernel can take them in."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from pipeline.frameworks.pytorch import TORCH
from pipeline.frameworks.symbolic import SYMBOLIC, ArgumentDetail, Term, schedule
from pipeline.model.head import RowError


def arguments(name: str, count: int) -> list[Term]:
    return [Term("argument", detail=ArgumentDetail(name, count, index)) for index in range(count)]


class Recorded(ABC):
    """A `Loss` whose record the fused CPU kernel differentiates.

    Attributes:
        targets: How many columns of a row it reads.
        constant: The outputs that are the same for all inputs. Each is its bias alone.
    """

    targets: int
    constant: tuple[int, ...] = ()

    @cached_property
    @abstractmethod
    def record(self) -> tuple[Term, list[Term]]:
        """A row's error, and the terms that stand for the outputs in it."""

    def __repr__(self) -> str:
        """Return text that changes with what it computes. That names its kernel in the cache."""
        error, outputs = self.record
        steps, places = schedule([error])
        listing = [(term.op, term.detail, [places[x] for x in term.operands]) for term in steps]
        digest = hashlib.sha256(repr(listing).encode()).hexdigest()
        return f"{type(self).__name__}({digest}, {len(outputs)}, {self.targets}, {self.constant})"


@dataclass(frozen=True, repr=False)
class Formula(Recorded):
    """A head's loss: the mean of a row's error, for any number of outputs and of targets."""

    error: RowError
    outputs: int
    targets: int
    constant: tuple[int, ...] = ()

    def __call__(self, outputs: Tensor, targets: Tensor, scale: Tensor, kind: Tensor) -> Tensor:
        outputs.register_hook(lambda slope: slope.nan_to_num(0, 0, 0))  # One degenerate row must not spoil the fit.
        return self.error(TORCH, outputs.unbind(), targets.unbind()).mean()

    @cached_property
    def record(self) -> tuple[Term, list[Term]]:
        outputs = arguments("outputs", self.outputs)
        return self.error(SYMBOLIC, outputs, arguments("targets", self.targets)), outputs
