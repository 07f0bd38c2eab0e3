"""Fitting the delta lobes of a material that varies. A head gives their energies, and is fitted by least squares."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import mitsuba as mi
import numpy as np

from pipeline.lobe_fitting import delta_probe
from pipeline.lobe_fitting.heads import SAMPLES, draw_samples
from pipeline.model.delta import KINDS, Delta
from pipeline.model.delta_sampling import delta_lobe
from pipeline.model.encoding import Encoding
from pipeline.model.features import Geometry
from pipeline.model.head import HeadTask
from pipeline.model.ops import NUMPY, Array, Ops
from pipeline.model.optics import ShadingFrame
from pipeline.references.lobes.plugin import lets_normals_face_away
from pipeline.references.probing.traits import Probed
from pipeline.references.surface import Surface
from pipeline.training_engines.head_training import train_head

if TYPE_CHECKING:
    from pipeline.domains.base import Domain

log = logging.getLogger(__name__)

WIDTHS = (16, 16)
STEPS = 3000
ONE_DIRECTION = 0.999  # Samples whose mean direction is shorter than this have left in different directions.
NOTABLE_SHARE = 0.05  # of the delta lobes' energy


def _delta_energies(surface: Surface, wi: "mi.Vector3f", sampler: "mi.Sampler") -> list[Any]:
    return [delta_probe.traced_energies(surface, wi, sampler.next_1d())]


def _delta_error(ops: Ops, outputs: Sequence[Array], targets: Sequence[Array]) -> Array:
    goals, are_counted = targets[: len(outputs)], targets[len(outputs) :]
    error: Array = 0
    for y, goal, is_counted in zip(outputs, goals, are_counted, strict=True):
        # Outputs are clamped, so an overshoot where the goal is none or all of the light is no error.
        is_under_nothing = (y < 0) & (goal <= 0)
        is_over_everything = (y > 1) & (goal >= 0.999)
        error = error + ops.select(is_under_nothing | is_over_everything, 0.0, (y - goal) * (y - goal)) * is_counted
    return error


def _closest_normal(kind: str, weighted_wo: np.ndarray, flat: Geometry, normal_count: int) -> int:
    """Return the shading normal about which a lobe comes closest to the measured wo [3, N], each times its energy."""

    def agreement(normal: int) -> float:
        lobe = delta_lobe(kind, [1.0] * 3, flat.about(normal), ShadingFrame(has_normal=True))
        return float((np.array(lobe.wo) * weighted_wo).sum())

    return max(range(normal_count), key=agreement)


def _warn_of_several_directions(name: str, by_kind: np.ndarray) -> None:
    """A model has one lobe of each kind, and a smooth coat over a smooth base may reflect in two directions."""
    energy = by_kind[..., delta_probe.ENERGY].mean(axis=2)
    is_spread = np.linalg.norm(by_kind[..., delta_probe.WEIGHTED_WO], axis=2) < ONE_DIRECTION * energy
    if energy[is_spread].sum() > NOTABLE_SHARE * energy.sum():
        log.warning(
            f"{name} has perfectly smooth lobes about several normals, and its fit sends their light one way. "
            "Give all but one of them some roughness."
        )


def fit_delta_head(material: Probed, domain: "Domain", encoding: Encoding) -> Delta | None:
    """Return the delta lobes. The head gives the RGB energy of each, and then the smooth part's energy."""
    samples = draw_samples(domain, encoding, 0.5, _delta_energies)
    wi = np.array(encoding.support.turned(NUMPY, samples.wi, samples.wi))
    (columns,) = samples.measured
    latents = encoding.latents

    # Find which lobes there are anywhere.
    by_kind = columns[:-1].T.reshape(SAMPLES, len(KINDS), delta_probe.COLUMNS)
    energy = by_kind[..., delta_probe.ENERGY]
    eta = (by_kind[..., delta_probe.WEIGHTED_ETA] + 1e-12) / (energy.mean(axis=2, keepdims=True) + 1e-12)
    delta = delta_probe.outline(wi.T, energy, eta)
    if not delta:
        return None
    measured = {kind: by_kind[:, KINDS.index(kind)].T for kind in delta.kinds}

    # Find the normal that each of them follows.
    flat = Geometry(NUMPY, wi, wi, delta.eta, samples.latents)
    if latents.tilts:
        _warn_of_several_directions(material.name, by_kind)
        normals = []
        for kind, of_kind in measured.items():
            weighted_wo = np.array(encoding.support.turned(NUMPY, samples.wi, of_kind[delta_probe.WEIGHTED_WO]))
            normals.append(_closest_normal(kind, weighted_wo, flat, latents.normal_count))
        reads_facing = lets_normals_face_away(material.surface.reference)
        delta = dataclasses.replace(delta, normals=tuple(normals) if any(normals) else (), reads_facing=reads_facing)

    # Where a lobe cannot leave, its weight is never read. Learning that step would dim the lobe on its other side.
    frame = ShadingFrame(latents.tilts)
    has_lobes = np.where(wi[2] > 0, *delta.faces).astype(np.float32)
    lobes = [delta_lobe(kind, [has_lobes] * 3, delta.about_normal_of(kind, flat), frame) for kind in delta.kinds]
    are_counted = [*(channel for lobe in lobes for channel in lobe.weight), has_lobes]
    goals = [*(channel for of_kind in measured.values() for channel in of_kind[delta_probe.ENERGY]), columns[-1]]

    inputs = delta.head_inputs(flat, frame)
    task = HeadTask(inputs, [*goals, *are_counted], _delta_error, WIDTHS, [0.0] * len(goals), STEPS)
    return dataclasses.replace(delta, head=train_head(task, samples.device))
