"""A reference at one point of a flat surface, where it is a function of the two directions alone."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, TypeVar

import drjit as dr
import mitsuba as mi

from pipeline.frameworks.host import new_sampler, replicated
from pipeline.frameworks.traced import channel_mean
from pipeline.references.base import Proposal, Reference
from pipeline.references.mitsuba_bsdf import MitsubaBsdf
from pipeline.references.probing import peak
from pipeline.references.simulators.user_code import checked
from pipeline.references.textured.roughness import MIN_ALPHA, RoughnessFloor, split_narrow_lobes

T = TypeVar("T")

UNROLLED = 16  # The most terms of a `total` for a user's own code, whose loop is written out in the kernel's source.


class Target(NamedTuple):
    """What the network should give for a pair of directions."""

    value: "mi.Color3f"  # f·cos, and zero where it is not known. A saturated colour has a negative channel.
    is_known: "mi.Bool"


class ReferenceSample(NamedTuple):
    """A BSDF sample of the reference's own."""

    sample: "mi.BSDFSample3f"
    weight: "mi.Color3f"
    is_valid: "mi.Bool"
    is_delta: "mi.Bool"


class SampledDirection(NamedTuple):
    """The same, reduced to what finding directions takes."""

    wo: "mi.Vector3f"
    weight: "mi.Float"  # the mean size of RGB, which is zero if the sample failed
    is_delta: "mi.Bool"
    eta: "mi.Float"


class Surface:
    """Everything that samples a reference goes through this class. Its methods that change it return copies.

    Args:
        bsdf: A `Reference`, or a Mitsuba BSDF.
        uv: The one point of a textured material that is to be fitted, if the rest of it is not.

    Attributes:
        uv_size: The length of one unit of uv, on which a bump map's slopes depend.
        is_noisy: Its values are random estimates, or it has none. Its `pdf` is then not to be relied on.
        repeats: The number of estimates that a target is the mean of.
        sampler: Where a noisy reference's random numbers come from. Without one, each call makes its own from `seed`.
        roughness_floor: How the roughness has been raised, if it was too low to fit.
    """

    def __init__(self, bsdf: "Reference | mi.BSDF", uv: Sequence[float] | None = None) -> None:
        self.reference = bsdf if isinstance(bsdf, Reference) else MitsubaBsdf(bsdf)
        self.is_one_point = uv is not None
        self.uv = uv or (0.5, 0.5)
        self.uv_size = 1.0
        self.is_noisy = bool(self.reference.facts.is_noisy)
        self.repeats = 1
        self.sampler: mi.Sampler | None = None
        self.seed = 0
        self.roughness_floor: RoughnessFloor | None = None

    def replace(self, **attributes: object) -> "Surface":
        """Return a copy with these attributes changed."""
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def at(self, u: "mi.Float", v: "mi.Float") -> "Surface":
        """Return the same surface at another point, which may differ from lane to lane."""
        return self.replace(uv=(u, v))

    def using(self, sampler: "mi.Sampler") -> "Surface":
        """Return the same surface, with its noise drawn from this sampler. An exact one draws nothing."""
        return self.replace(sampler=sampler) if self._draws_numbers else self

    def replicated(self, copies: int) -> "Surface":
        """Return the same surface with its lanes repeated so many times."""
        return self.replace(reference=self.reference.replicated(copies), uv=[replicated(x, copies) for x in self.uv])

    def with_roughness_floor(self, least_alpha: float = MIN_ALPHA) -> "Surface":
        """Raise any roughness that is too low to fit. This changes the BSDF, so it must be one that we loaded."""
        parameters = self.reference.scene_parameters()
        split_narrow_lobes(parameters)
        floor = RoughnessFloor(parameters, least_alpha)
        if not floor.raised:
            return self
        floor.apply()
        return self.replace(roughness_floor=floor)

    def as_given(self) -> AbstractContextManager[None]:
        """Inside the block, the reference has the user's own roughness, however low."""
        return self.roughness_floor.lifted() if self.roughness_floor else nullcontext()

    @property
    def bsdf(self) -> "mi.BSDF":
        """The reference as a BSDF for a scene."""
        return self.reference.mitsuba_bsdf() or self.as_bsdf()

    def as_bsdf(self) -> "mi.BSDF":
        """Return what the network is fitted to, as a BSDF for a scene."""
        from pipeline.references.in_scene import bsdf_of  # It imports this module.

        return bsdf_of(self)

    def interaction(self, wi: "mi.Vector3f", uv: "mi.Point2f | None" = None) -> "mi.SurfaceInteraction3f":
        """Return a hit on this surface. It has a frame and tangents, without which bump and normal maps turn black."""
        si = dr.zeros(mi.SurfaceInteraction3f)
        si.t = 1.0
        si.wi = wi
        si.uv = mi.Point2f(*self.uv) if uv is None else uv
        si.p = mi.Point3f(si.uv.x, si.uv.y, 0)
        si.dp_du = mi.Vector3f(self.uv_size, 0, 0)
        si.dp_dv = mi.Vector3f(0, -self.uv_size if self.reference.y_against_v else self.uv_size, 0)
        si.n = mi.Normal3f(0, 0, 1)
        si.sh_frame = mi.Frame3f(mi.Vector3f(1, 0, 0), mi.Vector3f(0, 1, 0), mi.Vector3f(si.n))
        return si

    @property
    def _draws_numbers(self) -> bool:
        return self.reference.facts.is_noisy is not False or self.reference.can_scatter

    def _with_sampler(self, lanes: int) -> "Surface":
        """Return the surface with a sampler, if it needs one and has none."""
        if self.sampler is not None or not self._draws_numbers:
            return self
        return self.replace(sampler=new_sampler(self.seed, lanes))

    # Values.

    def evaluate(self, si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", repeat: int = 0) -> "mi.Color3f":
        """Return one estimate of f·cos, just as the reference gives it. Another `repeat` gives other noise."""
        lanes = dr.width(si.wi, wo, si.uv)
        sampler = self.replace(seed=self.seed + repeat)._with_sampler(lanes).sampler
        with dr.suspend_grad():
            value = self.reference.estimate(si, wo, sampler)
        return checked("estimate", value, mi.Color3f, lanes)

    def raw(self, wi: "mi.Vector3f", wo: "mi.Vector3f", uv: "mi.Point2f | None" = None) -> "mi.Color3f":
        """Return one estimate of f·cos, which may be negative or not finite."""
        return self.evaluate(self.interaction(wi, uv), wo)

    def target(self, wi: "mi.Vector3f", wo: "mi.Vector3f", repeats: range | None = None) -> Target:
        """Return the mean of several estimates: those numbered `repeats`, or by default `self.repeats` of them."""
        estimates = [self.evaluate(self.interaction(wi), wo, repeat) for repeat in repeats or range(self.repeats)]
        value = sum(estimates[1:], estimates[0]) / len(estimates)
        is_known = dr.all(dr.isfinite(value)) & self.reference.is_known(wi, wo)
        return Target(dr.select(is_known, value, 0), is_known)

    # Directions.

    def pdf(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Float":
        """Return the density with which the reference proposes wo."""
        with dr.suspend_grad():
            return self.reference.proposal_pdf(self.interaction(wi), wo)

    def propose(self, wi: "mi.Vector3f", choice: "mi.Float", square: "mi.Point2f") -> Proposal:
        """Return the reference's own sample, just as it gives it."""
        si = self.interaction(wi)
        sampler = self._with_sampler(dr.width(wi, choice, square, si.uv)).sampler
        with dr.suspend_grad():
            return self.reference.propose(si, choice, square, sampler)

    def drawn(self, wi: "mi.Vector3f", choice: "mi.Float", square: "mi.Point2f") -> ReferenceSample:
        """Return the reference's own sample, and whether it can be used."""
        sample, weight = self.propose(wi, choice, square)
        is_unit_vector = dr.abs(dr.squared_norm(sample.wo) - 1) < 1e-2
        is_valid = (sample.pdf > 0) & dr.all(dr.isfinite(weight)) & is_unit_vector
        return ReferenceSample(sample, weight, is_valid, mi.has_flag(sample.sampled_type, mi.BSDFFlags.Delta))

    def sample(self, wi: "mi.Vector3f", choice: "mi.Float", square: "mi.Point2f") -> SampledDirection:
        """Return the direction of the reference's own sample."""
        drawn = self.drawn(wi, choice, square)
        weight = drawn.weight if self.is_noisy else dr.abs(drawn.weight)  # Noise must cancel in a sum of these.
        return SampledDirection(
            wo=dr.select(drawn.is_valid, dr.normalize(drawn.sample.wo), wi),
            weight=dr.select(drawn.is_valid, channel_mean(weight), 0),
            is_delta=drawn.is_delta,
            eta=drawn.sample.eta,
        )

    def blind_sample(
        self, wi: "mi.Vector3f", choice: "mi.Float", square: "mi.Point2f"
    ) -> tuple["mi.Vector3f", "mi.Float"]:
        """Return a direction around the specular peak and its density. This asks the reference for no value."""
        transmits = bool(self.reference.lobe_flags() & +mi.BSDFFlags.Transmission)
        sample = peak.draw(wi, choice, square, transmits)
        return sample.wo, sample.pdf

    # Loops and branches. A user's code may do what Dr.Jit's symbolic ones forbid, so for it they are spelt out.

    def most_terms(self, wanted: int) -> int:
        """Return how many terms `total` can add up, if this many are wanted."""
        return wanted if self.reference.is_builtin else min(wanted, UNROLLED)

    def total(
        self, term: Callable[["Surface", "mi.UInt32"], list["mi.Float"]], results: int, count: "mi.UInt32", lanes: int
    ) -> list["mi.Float"]:
        """Add up `term(surface, 0)` to `term(surface, count - 1)`, each a list of `results` numbers, in one kernel.

        Lanes may differ in `count`.
        """
        surface = self._with_sampler(lanes)

        def add(number: "mi.UInt32", sums: list["mi.Float"], sampler: "mi.Sampler | None") -> tuple:
            added = [x + dr.select(number < count, y, 0) for x, y in zip(sums, term(surface, number), strict=True)]
            return number + 1, added, sampler

        # A symbolic loop must know all that changes in it, and so the sampler that the terms draw from.
        state = (dr.zeros(mi.UInt32, lanes), [dr.zeros(mi.Float, lanes) for _ in range(results)], surface.sampler)
        if self.reference.is_builtin:
            state = dr.while_loop(state, lambda number, *_: number < count, add)
        else:
            for _ in range(UNROLLED):
                state = add(*state)
        _, sums, _ = state
        return sums

    def where(self, condition: "mi.Bool", costly: Callable[[], T], otherwise: T) -> T:
        """Return `costly()` where the condition holds. If it can, it skips that call for lanes where it does not."""
        if self.reference.is_builtin and not self._draws_numbers:
            return dr.if_stmt((otherwise,), condition, lambda _: costly(), lambda unchanged: unchanged)
        return dr.select(condition, costly(), otherwise)
