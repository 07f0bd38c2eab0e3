"""The delta lobes at one point and one wi: where each sends light, and how often a sample chooses it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from pipeline.model.delta import Delta
from pipeline.model.encoding import Support
from pipeline.model.features import Geometry
from pipeline.model.head import Run
from pipeline.model.ops import Array, Ops, Vector
from pipeline.model.optics import ShadingFrame, refract

MIN_SMOOTH_PROBABILITY = 0.02  # beside delta lobes, so that the density is positive wherever the network is


class DeltaLobe(NamedTuple):
    kind: str
    wo: Vector
    weight: Vector  # RGB
    eta: Array  # the relative index of refraction along wo


class DeltaChoice(NamedTuple):
    """What a sample chooses between."""

    lobes: list[DeltaLobe]
    probabilities: list[Array]  # one for each lobe
    smooth_probability: Array


ONLY_SMOOTH = DeltaChoice([], [], 1.0)


def delta_lobe(kind: str, weight: Vector, local: Geometry, frame: ShadingFrame) -> DeltaLobe:
    """Return a lobe whose weight is its fraction of the energy, or zero where it has no way to leave."""
    if kind == "null":
        return DeltaLobe(kind, [-x for x in local.raw_wi], weight, eta=1.0)

    ops = local.ops
    g = frame.enter(local)
    if kind == "mirror":
        wo: Vector = (-g.wi[0], -g.wi[1], g.wi[2])
        is_valid = g.wi[2] > 0
        eta = 1.0
    else:
        wo, reflectance = refract(ops, g.wi, (0.0, 0.0, 1.0), g.eta)
        is_valid = reflectance < 1
        eta = g.eta

    # A shading normal may send it to the wrong side of the real surface.
    x, y, z = frame.leave(local, wo)
    is_valid = is_valid & (z > 0 if kind == "mirror" else z < 0)
    return DeltaLobe(kind, (x, y, z * g.side), [ops.select(is_valid, channel, 0.0) for channel in weight], eta)


def delta_lobes(delta: Delta, local: Geometry, frame: ShadingFrame, run: Run) -> tuple[list[DeltaLobe], Array]:
    """Return all the lobes, and the smooth part's fraction of the energy."""
    *channels, smooth = delta.flat_weights(local, frame, run)
    weights = {kind: channels[3 * i : 3 * i + 3] for i, kind in enumerate(delta.kinds)}
    lobes = [delta_lobe(kind, weights[kind], delta.about_normal_of(kind, local), frame) for kind in delta.kinds]
    return lobes, smooth


def _smooth_energy(fraction: Array, delta_energies: Sequence[Array]) -> Array:
    """Return the smooth part's energy, summed over RGB, and raised so that it is never left unsampled."""
    return 3 * fraction + MIN_SMOOTH_PROBABILITY * sum(delta_energies) + 1e-9


def _by_energy(lobes: list[DeltaLobe], energies: list[Array], smooth: Array) -> DeltaChoice:
    scale = 1 / (sum([*energies, smooth]) + 1e-20)
    return DeltaChoice(lobes, [energy * scale for energy in energies], smooth * scale)


def _by_opacity(ops: Ops, lobes: list[DeltaLobe], energies: list[Array], smooth: Array) -> DeltaChoice:
    """The null lobe is the last, and is chosen as often as light passes. The others divide the rest by energy."""
    *scattered, passing = energies
    total = sum([*scattered, smooth])
    opacity = ops.select(total > 0, ops.relu(1 - passing * (1 / 3)), 0.0)
    probabilities = [energy * opacity / (total + 1e-20) for energy in scattered]
    return DeltaChoice(lobes, [*probabilities, 1 - opacity], smooth * opacity / (total + 1e-20))


def delta_choice(
    delta: Delta,
    local: Geometry,
    frame: ShadingFrame,
    run: Run,
    *,
    wanted: Collection[str],
    smooth_support: Support,
    has_smooth: bool,
    is_radiance: bool,
) -> DeltaChoice:
    """Return the wanted lobes and their probabilities. `local` is wi's geometry, with the delta lobes' own η."""
    ops = local.ops
    lobes, smooth = delta_lobes(delta, local, frame, run)
    lobes = [lobe for lobe in lobes if lobe.kind in wanted]
    energies = [red + green + blue for red, green, blue in (lobe.weight for lobe in lobes)]
    if is_radiance:  # which is compressed on the way into a denser medium
        lobes = [lobe._replace(weight=[x / (lobe.eta * lobe.eta) for x in lobe.weight]) for lobe in lobes]

    if delta.passes_by_opacity and lobes[-1].kind == "null":
        return _by_opacity(ops, lobes, energies, _smooth_energy(smooth, energies[:-1]) * has_smooth)
    is_lit_side = ops.select(local.is_front, float(smooth_support.front), float(smooth_support.back))
    return _by_energy(lobes, energies, _smooth_energy(smooth, energies) * is_lit_side * has_smooth)
