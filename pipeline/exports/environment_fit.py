"""Fitting a model's environment lobes to its own network, when it is exported.

The loss is the Poisson divergence between the network's f·cos and the sum of the lobes, in each colour channel. At its
minimum the weights add up to the network's albedo, and the lobes lie where the network scatters.

Each side has one diffuse lobe. A glossy material adds three, or five if it is anisotropic, but only two or three if it
varies or has under 1,000 weights. Delta lobes follow, with a roughness of 0.
"""

import logging
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pipeline import spherical
from pipeline.frameworks import arrays
from pipeline.lobe_fitting.own_samples import random_points
from pipeline.model import environment
from pipeline.model.environment import ALPHA_LOGIT, SHIFTS, WEIGHT_ROOTS, Anchor, EnvironmentLobes
from pipeline.model.features import dot
from pipeline.model.head import HeadTask
from pipeline.model.latents import clamp
from pipeline.model.model_file import Model
from pipeline.model.ops import NUMPY, Array, Ops, Vector
from pipeline.model.scatterer import SMOOTH, Scatterer

log = logging.getLogger(__name__)

DIRECTIONS = 8  # of wo, for each row: a point and a wi
BATCH = 512
BAND = 2048  # rows that are evaluated at once
MAX_SAMPLE_WEIGHT = 1e3  # over the mean. It removes fireflies
MAX_HEAD_WIDTH = 32
DIFFUSE_ALPHA = 0.9
MIN_DENSITY = 1e-4  # of a lobe, so that a sample that no lobe reaches has a finite loss
LATTICE_STEPS = (0.7548777, 0.5698403)  # whose multiples cover a square evenly (Roberts's R2 sequence)


class _Effort(NamedTuple):
    rows: int
    steps: int
    least_widths: tuple[int, ...]  # of the head's hidden layers. A large network gets a larger head


ISOTROPIC = _Effort(rows=2**13, steps=600, least_widths=(8, 8))
ANISOTROPIC = _Effort(rows=2**15, steps=1200, least_widths=(12, 12))
VARYING = _Effort(rows=2**16, steps=2500, least_widths=(20,))  # two narrow layers would lose a texture's hues
IRREGULAR = _Effort(rows=2**16, steps=2500, least_widths=(32, 32))  # for a material that needed learned sampling lobes

# Where the glossy lobes of one side start, by their count.
GLOSSY_ALPHAS = {0: (), 2: (0.04, 0.2), 3: (0.02, 0.08, 0.25), 5: (0.02, 0.08, 0.1, 0.2, 0.25)}
SMALL_NETWORK = 1000  # weights. Below this, the look-ups cost more than the network, and it gets fewer


class _Rows(NamedTuple):
    """Each array's last axis is the row. Directions are mirrored so that wi is above the surface."""

    inputs: np.ndarray  # [channels, N]
    anchors: np.ndarray  # [lobes, 3, N]
    shift_directions: np.ndarray  # [shifts, 3, N]
    wo: np.ndarray  # [DIRECTIONS, 3, N]
    energy: np.ndarray  # [DIRECTIONS, RGB, N], which sums over the directions to an estimate of the albedo


def _random_scatterer(model: Model, count: int, rng: np.random.Generator) -> Scatterer:
    latents = model.encoding.latents
    points = random_points(latents, rng, count)
    sides = rng.choice(model.encoding.support.sides, count)
    cosines = rng.uniform(1e-3, 1, count) ** (2 / 3)  # between an even spread and that of a sphere's pixels
    wi = spherical.from_angles(sides * cosines, rng.uniform(0, 2 * np.pi, count)).astype(np.float32)
    return Scatterer(model, NUMPY, arrays.run, list(wi.T), arrays.latents_at(latents, points, wi), SMOOTH)


def _draw_band(model: Model, anchors: list[Anchor], rng: np.random.Generator) -> _Rows:
    def stacked(vectors: list[Vector]) -> np.ndarray:
        return np.array([[np.broadcast_to(x, BAND) for x in vector] for vector in vectors], np.float32)

    scatterer = _random_scatterer(model, BAND, rng)
    view = scatterer.view

    # A row's random numbers are a lattice with a random offset, which gives its albedo with far less noise.
    steps = np.array([1 / DIRECTIONS, *LATTICE_STEPS])[:, None, None] * np.arange(DIRECTIONS)[:, None]
    choice, *square = ((rng.random((3, 1, BAND)) + steps) % 1).astype(np.float32)
    drawn = scatterer.sample(choice, square)
    value = arrays.predict(model, *scatterer.arguments(drawn.wo), scatterer.gains)
    value = np.maximum(model.encoding.gamut.from_srgb(value), 0)  # The loss needs values that are not negative.
    energy = np.nan_to_num(value * (drawn.pdf > 0) / (DIRECTIONS * drawn.pdf + 1e-20))
    return _Rows(
        inputs=stacked([environment.head_inputs(view, model.encoding)])[0],
        anchors=stacked([anchor.direction(view, scatterer.frame) for anchor in anchors]),
        shift_directions=stacked(environment.shift_directions(view, model.encoding)),
        wo=np.nan_to_num(np.stack(scatterer.towards(scatterer.carried(drawn.wo)).wo, axis=1)).astype(np.float32),
        energy=np.minimum(energy, MAX_SAMPLE_WEIGHT * energy.mean()).swapaxes(0, 1).astype(np.float32),
    )


def _normalization(ops: Ops, alpha2: Array) -> Array:
    """Return the integral of `c / (1 - c + alpha² (1 + c))²` over the hemisphere.

    That is the shape by which engines prefilter: GGX as seen along its normal, times the cosine c to the axis (Karis
    2013). At alpha = 1 it is the cosine lobe.
    """
    s = (1 - alpha2) / (2 * alpha2)
    exact = (s - ops.log(1 + s)) / (s * s)
    series = 1 / 2 - s * (1 / 3 - s * (1 / 4 - s * (1 / 5 - s / 6)))  # For a small s, that difference loses its digits.
    return ops.select(s < 0.1, series, exact) * (math.pi / 2) / (alpha2 * alpha2)


def _in_groups(numbers: Sequence[Array], length: int) -> list[Sequence[Array]]:
    return [numbers[first : first + length] for first in range(0, len(numbers), length)]


def divergence(lobe_count: int, ops: Ops, outputs: Sequence[Array], targets: Sequence[Array]) -> Array:
    """Return a row's error: the sum of the lobes' weights, less that of energy × log(value) over its directions.

    The targets are vectors: each lobe's anchor, the directions of the shifts, each wo, and the energy of each.
    """
    vectors = _in_groups(targets, 3)
    anchors = vectors[:lobe_count]
    shift_directions = vectors[lobe_count : -2 * DIRECTIONS]
    directions = vectors[-2 * DIRECTIONS : -DIRECTIONS]
    energies = vectors[-DIRECTIONS:]

    error: Array = 0
    values: list[Vector] = [[1e-7] * 3 for _ in directions]
    for anchor, of_lobe in zip(anchors, _in_groups(outputs, len(outputs) // lobe_count), strict=True):
        alpha, axis = environment.alpha_and_axis(ops, anchor, shift_directions, of_lobe)
        alpha2 = alpha * alpha
        scale = 1 / _normalization(ops, alpha2)
        weight = [root * root for root in of_lobe[WEIGHT_ROOTS]]
        error = error + sum(weight)
        for index, wo in enumerate(directions):
            cosine = clamp(ops, dot(axis, wo), 0.0, 1.0)
            spread = 1 - cosine + alpha2 * (1 + cosine)
            density = scale * cosine / (spread * spread) + MIN_DENSITY
            values[index] = [so_far + channel * density for so_far, channel in zip(values[index], weight, strict=True)]

    for energy, value in zip(energies, values, strict=True):
        error = error - dot(energy, [ops.log(channel) for channel in value])
    return error


def _effort_for(model: Model) -> _Effort:
    if model.mixture and model.mixture.learned_count:
        return IRREGULAR
    if model.encoding.latents:
        return VARYING
    return ANISOTROPIC if environment.is_anisotropic(model.encoding) else ISOTROPIC


def _head_widths(model: Model, effort: _Effort) -> tuple[int, ...]:
    width = min(4 * math.ceil(math.sqrt(model.graph.size) / 13), MAX_HEAD_WIDTH)  # a shader computes four at a time
    return (width, width) if width >= max(effort.least_widths) else effort.least_widths


def _glossy_count(model: Model) -> int:
    """A long highlight takes several round lobes. A varying material needs fewer, since their roughness can vary."""
    assert model.mixture
    if all(lobe.kind == "cosine" for lobe in model.mixture.lobes):
        return 0
    is_frugal = bool(model.encoding.latents) or model.graph.size < SMALL_NETWORK
    if environment.is_anisotropic(model.encoding):
        return 3 if is_frugal else 5
    return 2 if is_frugal else 3


def fit_environment_lobes(model: Model) -> EnvironmentLobes:
    """Return the lobes of a model's smooth part: on each side that it scatters to, a diffuse one and some glossy."""
    if model.encoding.latents.uv_grid and not model.encoding.latents.texture:
        log.warning("This model has no latents, so under a prefiltered environment its texture is blurred away.")
    effort = _effort_for(model)
    glossy_alphas = GLOSSY_ALPHAS[_glossy_count(model)]
    anchors = []
    alphas = []
    for transmits in model.encoding.support.crossings:
        anchors += [Anchor(False, transmits), *[Anchor(True, transmits)] * len(glossy_alphas)]
        alphas += [DIFFUSE_ALPHA, *glossy_alphas]
    if not anchors:
        return EnvironmentLobes()

    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):  # every lobe's steps run, also where they are masked
        bands = [_draw_band(model, anchors, rng) for _ in range(effort.rows // BAND)]
    rows = _Rows(*(np.concatenate(parts, axis=-1) for parts in zip(*bands, strict=True)))

    # The lobes start with equal parts of the mean albedo. Small random shifts let similar lobes move apart.
    start = rng.normal(0, 0.2, (len(anchors), SHIFTS.start + len(rows.shift_directions)))
    start[:, WEIGHT_ROOTS] = np.sqrt(rows.energy.sum(axis=0).mean(axis=1) / len(anchors))
    start[:, ALPHA_LOGIT] = [math.log(alpha / (1 - alpha)) for alpha in alphas]

    # A look-up is cheapest if neighbouring pixels read one level. So roughness varies only where the material's does.
    is_constant = np.zeros(start.shape, bool)
    is_constant[:, ALPHA_LOGIT] = [not (anchor.is_glossy and model.encoding.latents) for anchor in anchors]

    from pipeline.training_engines.head_training import train_head  # No other part of an export needs PyTorch.

    vectors = np.concatenate([rows.anchors, rows.shift_directions, rows.wo, rows.energy])
    task = HeadTask(
        inputs=list(rows.inputs),
        targets=list(vectors.reshape(-1, effort.rows)),
        error=partial(divergence, len(anchors)),
        widths=_head_widths(model, effort),
        start=start.ravel().tolist(),
        steps=effort.steps,
        batch_size=BATCH,
        constant=tuple(np.flatnonzero(is_constant).tolist()),
    )
    return EnvironmentLobes(tuple(anchors), train_head(task))
