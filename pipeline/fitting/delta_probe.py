"""A material's delta lobes, found by drawing from it: `eval` does not show them."""

import dataclasses
from collections.abc import Mapping

import drjit as dr
import mitsuba as mi
import numpy as np
from numpy.polynomial import chebyshev

from pipeline import spherical
from pipeline.errors import Unfittable
from pipeline.materials.material import Material
from pipeline.model.delta import BACK, FRONT, KINDS, PIECES, Delta, Polynomial
from pipeline.references import taps
from pipeline.references.surface import Surface, on_host

STRATA = taps.UNROLLED  # of the choice of a lobe, in one lane
NODES, MAX_DEGREE = 48, 14
TOLERANCE, SMOOTH_TOLERANCE = 6e-4, 0.03  # the smooth part's share only decides how often it is sampled
NOTABLE_SHARE, ETA_SPREAD = 1e-4, 1.01
COLUMNS = 7  # for each kind: its energy in RGB; then wo and η, times the mean of that


def traced_shares(surface: Surface, wi: "mi.Vector3f", jitter: "mi.Float", is_native: bool) -> list["mi.Float"]:
    """COLUMNS numbers for each of KINDS, and then the smooth part's energy."""

    def term(number: "mi.UInt32") -> list["mi.Float"]:
        square = (mi.Float(number) + 61 * jitter) * mi.Point2f(0.7549, 0.5698)
        bs, weight, is_valid, is_delta = surface.drawn(
            wi, (mi.Float(number) + jitter) / STRATA, square - dr.floor(square)
        )
        eta = dr.select(bs.eta > 0, bs.eta, 1)
        energy, crosses, bends = weight * eta * eta, wi.z * bs.wo.z < 0, dr.abs(eta - 1) > 1e-4
        mean = dr.mean(energy, axis=0)
        kinds = {"mirror": ~crosses, "refraction": crosses & bends, "null": crosses & ~bends}
        numbers = (*energy, *(bs.wo * mean), eta * mean)
        of_deltas = [dr.select(is_valid & is_delta & kinds[kind], x, 0) for kind in KINDS for x in numbers]
        return [*of_deltas, dr.select(is_valid & ~is_delta, mean, 0)]

    sums = taps.total(term, COLUMNS * len(KINDS) + 1, mi.UInt32(STRATA), dr.width(wi, jitter), is_native)
    return [x / STRATA for x in sums]


def measure(material: Material, wi: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each kind's wo [N, kind, 3], energy [N, kind, 3] and η [N, kind, 1]; and the smooth part's energy [N]."""
    lanes = int(np.clip(2**17 // len(wi), 8, 512))
    jitter = np.tile((np.arange(lanes) + 0.5) / lanes, len(wi))
    found = on_host(
        lambda wi, jitter: tuple(traced_shares(material.surface, wi, jitter, material.is_native)),
        wi.repeat(lanes, 0),
        jitter,
    )
    means = np.stack([x.reshape(-1, lanes).mean(axis=1, dtype=float) for x in found], axis=1)
    energy, wo, eta = np.split(means[:, :-1].reshape(len(wi), len(KINDS), COLUMNS), [3, 6], axis=2)
    weight = energy.mean(axis=2, keepdims=True)
    wo = np.where(weight > 0, wo / (np.linalg.norm(wo, axis=2, keepdims=True) + 1e-30), wi[:, None])
    return wo, energy, np.where(weight > 0, eta / (weight + 1e-30), 1), means[:, -1]


def outline(wi: np.ndarray, energy: np.ndarray, eta: np.ndarray) -> Delta | None:
    """Which lobes there are, without their weights."""
    is_there, is_front = energy.mean(axis=2) > NOTABLE_SHARE, wi[:, 2] > 0
    if not is_there.any():
        return None
    refraction = KINDS.index("refraction")
    etas = np.where(is_front, eta[:, refraction, 0], 1 / eta[:, refraction, 0])[is_there[:, refraction]]
    return Delta(
        tuple(kind for kind, column in zip(KINDS, is_there.T, strict=True) if column.any()),
        round(float(np.median(etas)), 6) if len(etas) else 1.0,
        (bool(is_there[is_front].any()), bool(is_there[~is_front].any())),
        passes_by_opacity=True,
    )


def outline_of(material: Material) -> Delta | None:
    wi = spherical.from_angles(np.linspace(-0.99, 0.99, 64), np.array(0.7))
    return outline(wi, *measure(material, wi)[1:3])


def require_one_refraction(material: Material, surfaces: Mapping[str, Surface]) -> None:
    """A model's delta lobe bends light by one index, wherever in a family or a collection it is."""
    outlines = {name: outline_of(dataclasses.replace(material, surface=x)) for name, x in surfaces.items()}
    etas = sorted((x.eta, name) for name, x in outlines.items() if x and "refraction" in x.kinds)
    if etas and etas[-1][0] > ETA_SPREAD * etas[0][0]:
        ends = " and ".join(f"{eta:.4g} for {name}" for eta, name in (etas[0], etas[-1]))
        raise Unfittable(
            f"A model keeps one index for its smooth refraction, and {material.name} has {ends}. Fit each on its own."
        )


def _polynomial(t: np.ndarray, values: np.ndarray, tolerance: float) -> Polynomial:
    """Of the lowest degree that will do."""
    for degree in range(MAX_DEGREE + 1):
        series = chebyshev.chebfit(t, values, degree)
        if np.abs(chebyshev.chebval(t, series) - values).max() < tolerance:
            break
    return tuple(np.round(chebyshev.cheb2poly(series)[::-1], 6).tolist())


def _directions(piece: int, eta: float, t: np.ndarray) -> np.ndarray:
    """The inverse of `delta.position`."""
    side = {FRONT: 1, BACK: -1}.get(piece, -1 if eta > 1 else 1)
    cosine, relative = ((t + 1) / 2) ** 2, eta**side
    if relative < 1:
        cosine = (
            np.sqrt(1 - relative**2 * (1 - cosine**2)) if piece in (FRONT, BACK) else cosine * np.sqrt(1 - relative**2)
        )
    return spherical.from_angles(side * cosine, np.array(0.7))


def fit_delta(material: Material) -> Delta | None:
    """Of a uniform material."""
    if not material.traits.has_delta:
        return None
    if not (found := outline_of(material)):
        return None
    # The last degree before grazing, or before the critical angle, is too narrow to resolve in float32.
    t = 0.04 + 0.96 * chebyshev.chebpts1(NODES)
    _, energy, _, smooth = measure(material, np.vstack([_directions(piece, found.eta, t) for piece in PIECES]))
    columns = [(energy[:, KINDS.index(kind), channel], TOLERANCE) for kind in found.kinds for channel in range(3)]
    curves = tuple(
        tuple(_polynomial(t, values, tolerance) for values in column.reshape(len(PIECES), -1))
        for column, tolerance in (*columns, (smooth, SMOOTH_TOLERANCE))
    )
    return dataclasses.replace(found, curves=curves)
