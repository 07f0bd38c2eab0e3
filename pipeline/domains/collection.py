"""A collection of materials. Each has a short code: the principal components of its values."""

import copy
from collections.abc import Mapping, Sequence

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.baking.projection import Projection
from pipeline.domains.base import Points
from pipeline.domains.learned import LearnedLatents, LearningPlan, Tap
from pipeline.domains.variety import Random, Variety
from pipeline.frameworks.host import on_host, uploaded
from pipeline.lobe_fitting.delta_probe import measure
from pipeline.model.delta import KINDS
from pipeline.model.latent_codes import Codes
from pipeline.model.latents import Latents
from pipeline.references.bank import Blend
from pipeline.references.probing import peak
from pipeline.references.probing.traits import Probed
from pipeline.references.simulators.converged import true_rows
from pipeline.references.surface import Surface

PROBES = 1024  # pairs of directions at which the members are compared
DELTA_PROBES = 64
NOISY_ESTIMATES = 256  # of a noisy member, at each probe
PROBE_FLOOR = 0.01  # It is added before the logarithm is taken.
CODE_RATE = 0.02
CODE_SPREAD = 0.5  # the standard deviation of each number of a code
# The fraction of the samples that blend two members. Without them, a code between two members' would mean anything.
BLENDED_FRACTION = 0.04


def _delta_energies(member: Probed) -> np.ndarray:
    """Return the energies of its delta lobes. `eval` does not show them, and two mirrors differ in nothing else."""
    if not member.traits.has_delta:
        return np.zeros(DELTA_PROBES * len(KINDS) * 3)
    wi = spherical.from_angles(np.linspace(-0.98, 0.98, DELTA_PROBES), np.array(0.7))
    return measure(member, wi).energy.ravel()


def _descriptors(members: list[Probed]) -> np.ndarray:
    """Return the logarithms [members, numbers] of the members' values at the same directions."""
    # Half of the pairs are anywhere, and half near the specular peak.
    rng = np.random.default_rng(0)
    wi, wo = spherical.uniform_pairs(rng, PROBES)
    half_vectors = on_host(peak.sample_normal, rng.random((PROBES, 2)))
    wo[::2] = spherical.reflected(wi, half_vectors)[::2]

    descriptors = []
    for member in members:
        value = true_rows(member.surface, wi, wo, NOISY_ESTIMATES)[0].value
        descriptors.append(np.concatenate([value.ravel(), _delta_energies(member)]))
    values = np.array(descriptors, float)
    logarithms = np.log(np.abs(values) + PROBE_FLOOR)
    # Below zero the curve goes on as its own mirror image, so that negative values tell members apart too.
    return np.where(values < 0, 2 * np.log(PROBE_FLOOR) - logarithms, logarithms)


class LearnedCodes(LearnedLatents):
    """The members' codes, which training may change."""

    latents: Codes

    def __init__(self, domain: "CollectionDomain") -> None:
        self.domain = domain
        self.latents = codes = domain.latents
        self.table = codes.codes
        self.columns = range(codes.count)
        self.rates = np.full(codes.count, CODE_RATE)

    @property
    def memory(self) -> "mi.Float":
        return self.domain.memory

    def taps(self, site: Sequence["mi.Float"]) -> list[Tap]:
        first, second, fraction = site
        return [Tap(mi.UInt32(first), 1 - fraction), Tap(mi.UInt32(second), fraction)]

    def descriptors(self) -> np.ndarray:
        return self.domain.descriptors.astype(np.float32)


class CollectionDomain(Variety):
    """Its points are the members' codes, and a few blends between two of them."""

    latents: Codes

    def __init__(self, members: Mapping[str, Probed], code_length: int) -> None:
        self.surfaces = [member.surface for member in members.values()]
        length = max(min(code_length, len(members) - 1), 1)
        self.descriptors = _descriptors(list(members.values()))
        codes = CODE_SPREAD * Projection.principal(self.descriptors, length)(self.descriptors)
        self.use(Codes(tuple(members), codes.astype(np.float32)))

    def use(self, latents: Codes) -> None:
        """Take these codes. Those of materials that joined the model later are left out."""
        count = len(self.surfaces)
        self.latents = Codes(latents.names[:count], latents.codes[:count])
        self.uploads: dict[str, mi.Float] = {}  # by variant

    @property
    def memory(self) -> "mi.Float":
        """The codes on the device, where training may change them. One more keeps a lone one from being a constant."""
        if mi.variant() not in self.uploads:
            self.uploads[mi.variant()] = uploaded(mi.Float, np.append(self.latents.codes, 0).astype(np.float32))
        return self.uploads[mi.variant()]

    def learned_part(self, latents: Latents, plan: LearningPlan) -> LearnedLatents | None:
        """A few codes are easy for the network to tell apart as they are, so `auto` leaves them."""
        assert isinstance(latents, Codes)
        if plan.samples is not None:
            return None
        self.use(Codes(latents.names, latents.codes.copy()))
        return LearnedCodes(self)

    def with_latents(self, latents: Latents) -> "CollectionDomain":
        assert isinstance(latents, Codes)
        stored = copy.copy(self)
        stored.use(latents)
        return stored

    def somewhere(self, choice: "mi.Float", random: Random) -> Points:
        count = len(self.surfaces)
        first = dr.minimum(mi.UInt32(choice * count), count - 1)

        # What is left of the number decides whether to blend, and with which member.
        rest = (choice * count - mi.Float(first)) / BLENDED_FRACTION
        second = dr.minimum(mi.UInt32(rest * count), count - 1)
        fraction = dr.select(rest < 1, random(), 0)

        length = self.latents.count
        codes = self.memory
        code = [
            dr.lerp(
                dr.gather(mi.Float, codes, first * length + i),
                dr.gather(mi.Float, codes, second * length + i),
                fraction,
            )
            for i in range(length)
        ]
        references = [surface.reference for surface in self.surfaces]
        return Points(
            code, Surface(Blend(references, first, second, fraction)), (mi.Float(first), mi.Float(second), fraction)
        )

    def examples(self, count: int) -> dict[str, np.ndarray]:
        """Return all the members, however many are asked for."""
        return dict(zip(self.latents.names, self.latents.codes, strict=True))

    def surface_at(self, point: np.ndarray) -> Surface:
        """Return the member with the nearest code."""
        return self.surfaces[np.abs(self.latents.codes - point).sum(axis=1).argmin()]

    def describe(self) -> str:
        return f"a collection of {len(self.surfaces)} materials, with codes of {self.latents.count} numbers"
