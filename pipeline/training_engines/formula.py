"""The loss of a head. It is written against Ops, so PyTorch can run it, and the fused CPU kernel can take it in."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from pipeline.frameworks.pytorch import TORCH
from pipeline.frameworks.symbolic import SYMBOLIC, ArgumentDetail, Term, schedule
from pipeline.model.head import RowError


def _arguments(name: str, count: int) -> list[Term]:
    return [Term("argument", detail=ArgumentDetail(name, count, index)) for index in range(count)]


@dataclass(frozen=True, repr=False)
class Formula:
    """A `Loss` that is the mean of a row's error, for any number of outputs and of targets.

    Attributes:
        constant: The outputs that are the same for all inputs. Each is its bias alone.
    """

    error: RowError
    outputs: int
    targets: int
    constant: tuple[int, ...] = ()

    def __call__(self, outputs: Tensor, targets: Tensor, scale: Tensor, kind: Tensor) -> Tensor:
        outputs.register_hook(lambda slope: slope.nan_to_num(0, 0, 0))  # One degenerate row must not spoil the fit.
        return self.error(TORCH, outputs.unbind(), targets.unbind()).mean()

    @cached_property
    def record(self) -> tuple[Term, list[Term]]:
        """The recorded error, and the terms that stand for the outputs in it."""
        outputs = _arguments("outputs", self.outputs)
        return self.error(SYMBOLIC, outputs, _arguments("targets", self.targets)), outputs

    def __repr__(self) -> str:
        """Return text that changes with what it computes. That names its kernel in the cache."""
        steps, places = schedule([self.record[0]])
        listing = [(term.op, term.detail, [places[x] for x in term.operands]) for term in steps]
        digest = hashlib.sha256(repr(listing).encode()).hexdigest()
        return f"Formula({digest}, {self.outputs}, {self.targets}, {self.constant})"
