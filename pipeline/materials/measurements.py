"""What a table of measurements shows of its material, and what it leaves open."""

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.errors import Unfittable
from pipeline.materials import peak, spherical
from pipeline.materials.probe import Traits, support_of
from pipeline.materials.readers.table import Rows
from pipeline.materials.surface import Surface
from pipeline.model.encoding import Support

CELL_DEGREES = 15
FLAT = 1e-3  # a sine under this is rounding


def _azimuths(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """wi's, and wo's relative to it."""
    phi_i, phi_o = (np.arctan2(w[:, 1], w[:, 0]) for w in (rows.wi, rows.wo))
    return phi_i, phi_o - phi_i


def table_traits(rows: Rows, name: str) -> Traits:
    """No symmetry is assumed, but those that the table's own layout implies: it is of no use without them."""
    lit = rows.value.max(axis=1) > 0
    if not lit.any():
        raise Unfittable(f"{name} has no value above zero: there is nothing to fit.", "black")
    is_oblique = np.hypot(*rows.wi[:, :2].T) > FLAT
    phi_i, phi_o = (phi[is_oblique] for phi in _azimuths(rows))
    isotropic = bool((np.abs(np.sin(phi_i - phi_i[:1])) < 20 * FLAT).all())  # one plane of incidence
    across = np.sin(phi_o) * np.hypot(*rows.wo[is_oblique, :2].T)
    return Traits(
        support=support_of(rows.wi, rows.wo, lit, np.full(len(lit), np.nan)),
        isotropic=isotropic,
        mirror_symmetric=isotropic and bool((across > -FLAT).all() or (across < FLAT).all()),  # half of the hemisphere
        same_both_sides=False,
        reciprocal=False,
        delta_share=0.0,
        negative_share=float((rows.value < 0).mean()),
        unknown_share=0.0,
    )


def unmeasured_share(rows: Rows, traits: Traits) -> float:
    """Of the pairs of directions: those in a cell of angles that holds no row."""

    def cells(rows: Rows) -> np.ndarray:
        phi_i, phi_o = _azimuths(rows)
        phi_o = np.arccos(np.cos(phi_o)) if traits.mirror_symmetric else phi_o % (2 * np.pi)
        thetas = (np.arccos(np.clip(w[:, 2], -1, 1)) for w in (rows.wi, rows.wo))
        angles = (*thetas, phi_o, phi_i % (2 * np.pi) / 3 * (not traits.isotropic))
        return np.ravel_multi_index([(np.degrees(x) // CELL_DEGREES).astype(int) for x in angles], (32,) * 4)

    support, (wi, wo) = traits.support, spherical.uniform_sphere(np.random.default_rng(0), 2**15).reshape(2, -1, 3)
    crosses = wi[:, 2] * wo[:, 2] < 0
    inside = np.where(wi[:, 2] > 0, support.front, support.back) & np.where(
        crosses, support.transmits, support.reflects
    )
    return float(1 - np.isin(cells(Rows(wi, wo, wo).at(inside)), cells(rows)).mean())


def proposing_surface(support: Support) -> Surface:
    """A table cannot be asked for a direction. This draws them around any peak, and its own values mean nothing."""
    flags = mi.BSDFFlags.GlossyTransmission if support.transmits else mi.BSDFFlags.GlossyReflection
    return Surface(peak.sampled_bsdf(lambda ctx, si, wo, active: mi.Color3f(dr.abs(wo.z)), +flags))


def describe_table(rows: Rows, traits: Traits) -> str:
    notes = [
        f"a table of {len(rows.wi):,} rows",
        "taken to be isotropic, since it has one plane of incidence" if traits.isotropic else "no symmetry assumed",
        "and mirror-symmetric, since it covers one side of that" if traits.mirror_symmetric else "",
        f"{traits.negative_share:.2%} negative values (clamped)" if traits.negative_share else "",
    ]
    return ", ".join(filter(None, notes))
