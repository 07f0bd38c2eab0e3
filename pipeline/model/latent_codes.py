"""The latents of a collection: several materials in one network, each with a code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.model import fields
from pipeline.model.latents import Fetch, Latents, Stored
from pipeline.model.ops import Array, Ops
from pipeline.model.parameters import Parameter, Role


@dataclass(frozen=True, eq=False)
class Codes(Latents):
    """Its point is a code, a member's or any other, and its latents are that code itself."""

    kind = "collection"
    description = "a collection"
    names: tuple[str, ...]
    codes: np.ndarray  # [members, length]

    @property
    def count(self) -> int:
        return self.codes.shape[1]

    def _members(self) -> dict[str, np.ndarray]:
        return dict(zip(self.names, self.codes, strict=True))

    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter("code", self.count, Role.CODE, "a member's code", named_values=self._members()),)

    def at(self, ops: Ops, point: Sequence[Array], fetch: Fetch) -> list[Array]:
        return list(point)

    def with_member(self, name: str, code: np.ndarray) -> "Codes":
        members = self._members() | {name: code}
        return Codes(tuple(members), np.array(list(members.values())))

    def shared_points(self, other: Latents) -> tuple[np.ndarray, np.ndarray] | None:
        """The points are the members that both collections have."""
        if not isinstance(other, Codes):
            return None
        names = [name for name in other.names if name in self.names]
        ours = self.codes[[self.names.index(name) for name in names]].astype(np.float32)
        theirs = other.codes[[other.names.index(name) for name in names]].astype(np.float32)
        return None if not names or np.array_equal(ours, theirs) else (ours, theirs)

    def stored(self) -> Stored:
        return {"names": self.names}, {"latents.codes": self.codes}

    @classmethod
    def parse(cls, entry: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> "Codes":
        names = fields.texts("members' names", entry["names"])
        codes = tensors["latents.codes"]
        if codes.ndim != 2 or len(codes) != len(names) or not codes.size:
            raise ValueError("its codes do not fit its members")
        if len(set(names)) < len(names):
            raise ValueError("its members need names of their own")
        return cls(names, codes)
