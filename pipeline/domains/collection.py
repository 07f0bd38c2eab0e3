"""A library of materials, each with a short code: the principal components of its values."""

from collections.abc import Mapping
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.domains.base import Bank, Random, Variety
from pipeline.fitting.delta_probe import measure
from pipeline.fitting.projection import Projection
from pipeline.materials.material import Material
from pipeline.model.delta import KINDS
from pipeline.model.latents import Codes
from pipeline.references import peak
from pipeline.references.surface import Surface, on_host

PROBES, DELTA_PROBES, PROBE_FLOOR = 1024, 64, 0.01
CODE_SPREAD = 0.5
BLENDED_SHARE = 0.04  # of the samples. Without them, a code between two members' would mean anything


def _delta_energies(member: Material) -> np.ndarray:
    """`eval` does not show them, and two mirrors differ in nothing else."""
    wi = spherical.from_angles(np.linspace(-0.98, 0.98, DELTA_PROBES), np.array(0.7))
    return measure(member, wi)[1].ravel() if member.traits.has_delta else np.zeros(DELTA_PROBES * len(KINDS) * 3)


def _codes(members: list[Material], length: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    wi, wo = spherical.uniform_sphere(rng, 2 * PROBES).reshape(2, PROBES, 3)
    h = on_host(peak.sample_normal, rng.random((PROBES, 2)))
    wo[::2] = (2 * (wi * h).sum(axis=1, keepdims=True) * h - wi)[::2]
    values = [np.r_[on_host(x.surface.target, wi, wo)[0].ravel(), _delta_energies(x)] for x in members]
    rows = np.log(np.array(values, float) + PROBE_FLOOR)
    return (CODE_SPREAD * Projection.principal(rows, length)(rows)).astype(np.float32)


class _Blend:
    """Stands where a BSDF does: for each lane, one member with a share of another, which is mostly zero."""

    def __init__(self, surfaces: list[Surface], first: "mi.UInt32", second: "mi.UInt32", share: "mi.Float") -> None:
        self.bsdfs, self.first, self.second, self.share = [x.bsdf for x in surfaces], first, second, share
        tests = [surface.is_measured or (lambda wi, wo: mi.Bool(True)) for surface in surfaces]
        if any(surface.is_measured for surface in surfaces):
            self.is_measured = lambda *pair: (
                dr.switch(first, tests, *pair) & (dr.switch(second, tests, *pair) | (share == 0))
            )

    def eval(self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool") -> Any:
        other = Bank(self.bsdfs, self.second).eval(ctx, si, wo, active & (self.share > 0))  # a masked packet is skipped
        return dr.lerp(Bank(self.bsdfs, self.first).eval(ctx, si, wo, active), other, self.share)

    def sample(self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", choice: "mi.Float", *rest: Any) -> Any:
        is_second = choice < self.share
        choice = dr.select(is_second, choice / self.share, (choice - self.share) / (1 - self.share))
        return Bank(self.bsdfs, dr.select(is_second, self.second, self.first)).sample(ctx, si, choice, *rest)


class Library(Variety):
    latents: Codes

    def __init__(self, members: Mapping[str, Material], code_length: int) -> None:
        self.surfaces = [member.surface for member in members.values()]
        self.use(Codes(tuple(members), _codes(list(members.values()), max(min(code_length, len(members) - 1), 1))))

    def use(self, latents: Codes) -> None:
        """A stored model's own codes, which may have been joined by more."""
        self.latents = Codes(latents.names[: len(self.surfaces)], latents.codes[: len(self.surfaces)])
        self.table = [mi.Float(np.resize(column, len(column) + 1)) for column in self.latents.codes.T]

    def somewhere(self, choice: "mi.Float", random: Random) -> tuple[list["mi.Float"], Surface]:
        count = len(self.surfaces)
        first = dr.minimum(mi.UInt32(choice * count), count - 1)
        rest = (choice * count - mi.Float(first)) / BLENDED_SHARE
        second, share = dr.minimum(mi.UInt32(rest * count), count - 1), dr.select(rest < 1, random(), 0)
        code = [dr.lerp(*(dr.gather(mi.Float, column, x) for x in (first, second)), share) for column in self.table]
        return code, Surface(_Blend(self.surfaces, first, second, share))

    def examples(self, count: int) -> dict[str, np.ndarray]:
        return dict(zip(self.latents.names, self.latents.codes, strict=True))

    def surface_at(self, point: np.ndarray) -> Surface:
        return self.surfaces[np.abs(self.latents.codes - point).sum(axis=1).argmin()]

    def describe(self) -> str:
        return f"a collection of {len(self.surfaces)} materials, with codes of {self.latents.count} numbers"
