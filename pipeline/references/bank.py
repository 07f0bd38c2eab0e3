"""Several references as one, of which each lane sees its own. Families and collections are sampled through these."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import drjit as dr
import mitsuba as mi

from pipeline.frameworks.host import replicated
from pipeline.references.base import Facts, Proposal, Reference
from pipeline.references.simulators.lane_sampler import LaneSampler


class Bank(Reference):
    """For each lane, the member that `index` names.

    Args:
        point: Numbers for each lane, on which the members' values may depend.
        during: Each call of a member happens inside `with during(point)`.
        active: The lanes that matter. The others get zeros, and cost nothing if they fill a whole SIMD packet.
    """

    def __init__(
        self,
        members: Sequence[Reference],
        index: "mi.UInt32",
        point: Sequence["mi.Float"] = (),
        during: Callable[[Any], AbstractContextManager[Any]] = nullcontext,
        active: "mi.Bool" = True,
    ) -> None:
        self.members = members
        self.index = index
        self.point = point
        self.during = during
        self.active = mi.Bool(active)
        self.is_builtin = all(member.is_builtin for member in members)
        self.y_against_v = any(member.y_against_v for member in members)
        self.reverses_back = any(member.reverses_back for member in members)
        self.facts = Facts(is_noisy=any(member.facts.is_noisy is not False for member in members))

    def switch(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """Return `call(member, *arguments)`. A branch of `dr.switch` sees only the arrays that it is handed."""

        def branch(member: Reference, point: Sequence["mi.Float"], arguments: tuple, _active: "mi.Bool") -> Any:
            with self.during(point):
                return call(member, *arguments)

        branches = [functools.partial(branch, member) for member in self.members]
        if len(branches) == 1:
            return branches[0](self.point, arguments, self.active)
        return dr.switch(self.index, branches, self.point, arguments, self.active)

    def _seed(self, sampler: "mi.Sampler") -> "mi.Float":
        """Return the number from which a branch seeds its own sampler."""
        return sampler.next_1d() if self.facts.is_noisy else mi.Float(0)

    def estimate(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> "mi.Color3f":
        def call(member: Reference, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", seed: "mi.Float") -> "mi.Color3f":
            return member.estimate(si, wo, LaneSampler.seeded_by(seed))

        return self.switch(call, si, wo, self._seed(sampler))

    def is_known(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Bool":
        return self.switch(lambda member, wi, wo: member.is_known(wi, wo), wi, wo) | ~self.active

    def propose(
        self, si: "mi.SurfaceInteraction3f", choice: "mi.Float", square: "mi.Point2f", sampler: "mi.Sampler"
    ) -> Proposal:
        def call(member: Reference, si: Any, choice: "mi.Float", square: "mi.Point2f", seed: "mi.Float") -> tuple:
            return tuple(member.propose(si, choice, square, LaneSampler.seeded_by(seed)))

        return Proposal(*self.switch(call, si, choice, square, self._seed(sampler)))

    def proposal_pdf(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f") -> "mi.Float":
        return self.switch(lambda member, si, wo: member.proposal_pdf(si, wo), si, wo)

    def replicated(self, copies: int) -> "Bank":
        point = [replicated(number, copies) for number in self.point]
        return Bank(self.members, replicated(self.index, copies), point, self.during, replicated(self.active, copies))


class Blend(Bank):
    """For each lane, the member `first`, mixed with a `fraction` of the member `second`. That is mostly zero."""

    def __init__(
        self, members: Sequence[Reference], first: "mi.UInt32", second: "mi.UInt32", fraction: "mi.Float"
    ) -> None:
        super().__init__(members, first)
        self.second = Bank(members, second, active=fraction > 0)
        self.fraction = fraction

    def estimate(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> "mi.Color3f":
        return dr.lerp(super().estimate(si, wo, sampler), self.second.estimate(si, wo, sampler), self.fraction)

    def is_known(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Bool":
        return super().is_known(wi, wo) & self.second.is_known(wi, wo)

    def propose(
        self, si: "mi.SurfaceInteraction3f", choice: "mi.Float", square: "mi.Point2f", sampler: "mi.Sampler"
    ) -> Proposal:
        # Pick one of the two, and stretch what is left of the random number back to [0, 1).
        is_second = choice < self.fraction
        rest = dr.select(is_second, choice / self.fraction, (choice - self.fraction) / (1 - self.fraction))
        picked = Bank(self.members, dr.select(is_second, self.second.index, self.index))
        return picked.propose(si, rest, square, sampler)

    def proposal_pdf(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f") -> "mi.Float":
        return dr.lerp(super().proposal_pdf(si, wo), self.second.proposal_pdf(si, wo), self.fraction)

    def replicated(self, copies: int) -> "Blend":
        return Blend(self.members, *(replicated(x, copies) for x in (self.index, self.second.index, self.fraction)))
