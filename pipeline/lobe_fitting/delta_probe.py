"""Measuring a material's delta lobes, and fitting those of a uniform one. Only `sample` shows them."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np
from numpy.polynomial import chebyshev

from pipeline import spherical
from pipeline.errors import Unfittable
from pipeline.frameworks.host import on_host
from pipeline.frameworks.traced import channel_mean
from pipeline.model.delta import BACK, FRONT, KINDS, PIECES, TOTAL_REFLECTION, Delta, Polynomial
from pipeline.references.probing.traits import Probed
from pipeline.references.surface import UNROLLED, Surface

STRATA = UNROLLED  # of the number that chooses a lobe, in each lane
LANES = 2**17
AZIMUTH = np.array(0.7)  # of wi. Delta lobes do not depend on it.
NOTABLE_ENERGY = 1e-4
ETA_SPREAD = 1.01  # Indices of refraction within this factor count as one.

NODES = 48  # values of wi to which a polynomial is fitted
MAX_DEGREE = 14
TOLERANCE = 6e-4
SMOOTH_TOLERANCE = 0.03  # The smooth part's energy decides only how often it is sampled.

# What is summed for each kind of lobe: its energy in RGB, and then wo and η, each times the mean of that energy.
ENERGY = slice(0, 3)
WEIGHTED_WO = slice(3, 6)
WEIGHTED_ETA = slice(6, 7)
COLUMNS = 7


class DeltaMeasurement(NamedTuple):
    """A material's delta lobes at N directions of wi. The second axis is that of `KINDS`."""

    wo: np.ndarray  # [N, kind, 3]
    energy: np.ndarray  # [N, kind, 3]
    eta: np.ndarray  # [N, kind, 1]
    smooth_energy: np.ndarray  # [N]


def traced_energies(surface: Surface, wi: "mi.Vector3f", jitter: "mi.Float") -> list["mi.Float"]:
    """Return the COLUMNS of each of `KINDS`, and then the smooth part's energy, as means of stratified samples."""

    def one_sample(surface: Surface, number: "mi.UInt32") -> list["mi.Float"]:
        choice = (mi.Float(number) + jitter) / STRATA
        square = (mi.Float(number) + 61 * jitter) * mi.Point2f(0.7549, 0.5698)  # a low-discrepancy sequence
        sample, weight, is_valid, is_delta = surface.drawn(wi, choice, square - dr.floor(square))

        if not surface.is_noisy:  # A delta lobe's colour stays within sRGB.
            weight = dr.maximum(weight, 0)

        # Undo the compression of refracted radiance.
        eta = dr.select(sample.eta > 0, sample.eta, 1)
        energy = weight * eta * eta
        mean_energy = channel_mean(energy)
        columns = (*energy, *(sample.wo * mean_energy), eta * mean_energy)

        crosses = wi.z * sample.wo.z < 0
        bends = dr.abs(eta - 1) > 1e-4
        is_of_kind = {"mirror": ~crosses, "refraction": crosses & bends, "null": crosses & ~bends}
        terms = [dr.select(is_valid & is_delta & is_of_kind[kind], column, 0) for kind in KINDS for column in columns]
        return [*terms, dr.select(is_valid & ~is_delta, mean_energy, 0)]

    sums = surface.total(one_sample, COLUMNS * len(KINDS) + 1, mi.UInt32(STRATA), dr.width(wi, jitter))
    return [total / STRATA for total in sums]


def measure(material: Probed, wi: np.ndarray, total_lanes: int = LANES) -> DeltaMeasurement:
    """Measure the delta lobes for the directions wi [N, 3], with about so many lanes between them."""
    lanes = int(np.clip(total_lanes // len(wi), 8, 512))  # for each wi
    jitter = np.tile((np.arange(lanes) + 0.5) / lanes, len(wi))
    columns = on_host(
        lambda wi, jitter: tuple(traced_energies(material.surface, wi, jitter)), wi.repeat(lanes, 0), jitter
    )
    means = np.stack([column.reshape(-1, lanes).mean(axis=1, dtype=float) for column in columns], axis=1)

    by_kind = means[:, :-1].reshape(len(wi), len(KINDS), COLUMNS)
    energy = by_kind[..., ENERGY]
    weight = energy.mean(axis=2, keepdims=True)
    wo = by_kind[..., WEIGHTED_WO]
    return DeltaMeasurement(
        wo=np.where(weight > 0, wo / (np.linalg.norm(wo, axis=2, keepdims=True) + 1e-30), wi[:, None]),
        energy=energy,
        eta=np.where(weight > 0, by_kind[..., WEIGHTED_ETA] / (weight + 1e-30), 1),
        smooth_energy=means[:, -1],
    )


def outline(wi: np.ndarray, energy: np.ndarray, eta: np.ndarray) -> Delta | None:
    """Return which lobes a measurement shows, and on which faces, without their weights."""
    is_present = energy.mean(axis=2) > NOTABLE_ENERGY  # [N, kind]
    if not is_present.any():
        return None
    is_front = wi[:, 2] > 0
    refraction = KINDS.index("refraction")
    inner_eta = np.where(is_front, eta[:, refraction, 0], 1 / eta[:, refraction, 0])[is_present[:, refraction]]
    return Delta(
        kinds=tuple(kind for kind, column in zip(KINDS, is_present.T, strict=True) if column.any()),
        eta=round(float(np.median(inner_eta)), 6) if len(inner_eta) else 1.0,
        faces=(bool(is_present[is_front].any()), bool(is_present[~is_front].any())),
        passes_by_opacity=True,
    )


def outline_of(material: Probed) -> Delta | None:
    """Return the `outline` of a uniform material."""
    wi = spherical.from_angles(np.linspace(-0.99, 0.99, 64), AZIMUTH)
    found = measure(material, wi)
    return outline(wi, found.energy, found.eta)


def require_one_refraction(material: Probed, surfaces: Mapping[str, Surface]) -> None:
    """Refuse a family or a collection whose smooth refraction bends light by several indices. A model keeps one."""
    etas = {}
    for name, surface in surfaces.items():
        found = outline_of(dataclasses.replace(material, surface=surface))
        if found and "refraction" in found.kinds:
            etas[name] = found.eta
    if etas and max(etas.values()) > ETA_SPREAD * min(etas.values()):
        by_eta = sorted(etas, key=lambda name: etas[name])
        ends = " and ".join(f"{etas[name]:.4g} for {name}" for name in (by_eta[0], by_eta[-1]))
        raise Unfittable(
            f"A model keeps one index for its smooth refraction, and {material.name} has {ends}. Fit each on its own."
        )


def _polynomial(positions: np.ndarray, values: np.ndarray, tolerance: float) -> Polynomial:
    """Return the polynomial of the lowest degree that is within the tolerance of the values."""
    for degree in range(MAX_DEGREE + 1):
        series = chebyshev.chebfit(positions, values, degree)
        if np.abs(chebyshev.chebval(positions, series) - values).max() < tolerance:
            break
    return tuple(np.round(chebyshev.cheb2poly(series)[::-1], 6).tolist())


def _directions(piece: int, eta: float, positions: np.ndarray) -> np.ndarray:
    """Return the wi at these positions, from -1 to 1, on one piece of a curve. This inverts `model.delta.position`."""
    denser_side = -1 if eta > 1 else 1
    side = {FRONT: 1, BACK: -1, TOTAL_REFLECTION: denser_side}[piece]
    relative_eta = eta**side
    cosine = ((positions + 1) / 2) ** 2
    if relative_eta < 1 and piece == TOTAL_REFLECTION:  # That was a fraction of the critical angle's cosine.
        cosine = cosine * np.sqrt(1 - relative_eta**2)
    elif relative_eta < 1:  # That was the cosine on the thinner side.
        cosine = np.sqrt(1 - relative_eta**2 * (1 - cosine**2))
    return spherical.from_angles(side * cosine, AZIMUTH)


def fit_delta(material: Probed) -> Delta | None:
    """Return the delta lobes of a uniform material, with their energies as polynomials in wi."""
    lobes = outline_of(material) if material.traits.has_delta else None
    if not lobes:
        return None
    # The last degree before grazing, or before the critical angle, is too narrow to resolve in float32.
    positions = 0.04 + 0.96 * chebyshev.chebpts1(NODES)
    found = measure(material, np.vstack([_directions(piece, lobes.eta, positions) for piece in PIECES]))

    def curve(values: np.ndarray, tolerance: float) -> tuple[Polynomial, ...]:
        return tuple(_polynomial(positions, piece, tolerance) for piece in values.reshape(len(PIECES), -1))

    curves = [
        curve(found.energy[:, KINDS.index(kind), channel], TOLERANCE) for kind in lobes.kinds for channel in range(3)
    ]
    return dataclasses.replace(lobes, curves=(*curves, curve(found.smooth_energy, SMOOTH_TOLERANCE)))
