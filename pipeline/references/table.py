"""A table of measurements as a reference: what it shows of its material, and what it leaves open."""

import hashlib

import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.errors import Unfittable
from pipeline.references.base import Facts, Reference
from pipeline.references.probing.gamut_probe import choose_gamut
from pipeline.references.probing.traits import Traits, support_of
from pipeline.references.rows import Rows

CELL_DEGREES = 15
FLAT = 1e-3  # a sine under this is rounding
IN_PLANE = 0.02  # the sine of the azimuth between two planes of incidence that count as one
TEST_PAIRS = 2**14


class Measurements(Reference):
    """A material that is known only at its rows. It has no `estimate`, and proposes directions around any peak."""

    facts = Facts(is_noisy=False, is_textured=False)
    is_builtin = True

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    def measurements(self) -> Rows:
        return self.rows

    def lobe_flags(self) -> int:
        crosses = self.rows.wi[:, 2] * self.rows.wo[:, 2] < 0
        transmits = (self.rows.value[crosses] > 0).any()
        return +mi.BSDFFlags.GlossyTransmission if transmits else +mi.BSDFFlags.GlossyReflection

    def fingerprint(self) -> str:
        return hashlib.sha256(np.hstack([self.rows.wi, self.rows.wo, self.rows.value]).tobytes()).hexdigest()


def _azimuths(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The azimuth of wi, and that of wo relative to it."""
    phi_i = np.arctan2(rows.wi[:, 1], rows.wi[:, 0])
    phi_o = np.arctan2(rows.wo[:, 1], rows.wo[:, 0])
    return phi_i, phi_o - phi_i


def table_traits(rows: Rows, name: str) -> Traits:
    """The only symmetries assumed are those that the table's layout implies, since it is of no use without them."""
    lit = rows.value.max(axis=1) > 0
    if not lit.any():
        raise Unfittable(f"{name} has no value above zero: there is nothing to fit.", "black")

    # At normal incidence there is no plane of incidence, so only the other rows show the layout.
    oblique = rows.at(np.hypot(*rows.wi[:, :2].T) > FLAT)
    phi_i, phi_o = _azimuths(oblique)
    has_one_plane = bool((np.abs(np.sin(phi_i - phi_i[:1])) < IN_PLANE).all())
    out_of_plane = np.sin(phi_o) * np.hypot(*oblique.wo[:, :2].T)
    covers_one_side = bool((out_of_plane > -FLAT).all() or (out_of_plane < FLAT).all())

    return Traits(
        support=support_of(rows.wi, rows.wo, lit, np.full(len(lit), np.nan)),
        isotropic=has_one_plane,
        mirror_symmetric=has_one_plane and covers_one_side,
        same_both_sides=False,
        reciprocal=False,
        delta_share=0.0,
        negative_share=float((rows.value < 0).mean()),
        gamut=choose_gamut([rows.value]),
    )


def _cells(rows: Rows, traits: Traits) -> np.ndarray:
    """The index of each row's cell in a grid over the four angles, which the table's symmetries fold."""
    theta_i = np.arccos(np.clip(rows.wi[:, 2], -1, 1))
    theta_o = np.arccos(np.clip(rows.wo[:, 2], -1, 1))
    phi_i, phi_o = _azimuths(rows)
    phi_o = np.arccos(np.cos(phi_o)) if traits.mirror_symmetric else phi_o % (2 * np.pi)
    # A material changes slowly as it is turned, so these cells are three times as wide.
    phi_i = np.zeros_like(phi_i) if traits.isotropic else phi_i % (2 * np.pi) / 3

    indices = [(np.degrees(angle) // CELL_DEGREES).astype(int) for angle in (theta_i, theta_o, phi_o, phi_i)]
    cells_per_angle = 360 // CELL_DEGREES + 1
    return np.ravel_multi_index(indices, (cells_per_angle,) * 4)


def unmeasured_fraction(rows: Rows, traits: Traits) -> float:
    """The fraction of all pairs of directions in the material's support whose cell holds no row."""
    wi, wo = spherical.uniform_pairs(np.random.default_rng(0), TEST_PAIRS)
    support = traits.support
    has_side = np.where(wi[:, 2] > 0, support.front, support.back)
    has_lobe = np.where(wi[:, 2] * wo[:, 2] < 0, support.transmits, support.reflects)
    pairs = Rows(wi, wo, value=np.zeros_like(wo)).at(has_side & has_lobe)
    return float(1 - np.isin(_cells(pairs, traits), _cells(rows, traits)).mean())


def describe_table(rows: Rows, traits: Traits) -> str:
    """Return the table and the symmetries that it is taken to have, in words."""
    notes = [f"a table of {len(rows.wi):,} rows"]
    if traits.isotropic:
        notes.append("taken to be isotropic, since it has one plane of incidence")
    else:
        notes.append("no symmetry assumed")
    if traits.mirror_symmetric:
        notes.append("and mirror-symmetric, since it covers one side of that")
    if traits.negative_share:
        notes.append(traits.describe_negatives())
    return ", ".join(notes)
