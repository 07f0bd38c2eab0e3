"""Scoring a fit at points of its domain, at each of which the material is uniform."""

from collections.abc import Mapping

import numpy as np

from pipeline import spherical
from pipeline.quality import render_check
from pipeline.quality.albedo import Albedo, directional_albedo, energy_gain
from pipeline.quality.metrics import Metrics, errors_on
from pipeline.quality.pair import Pair
from pipeline.quality.sphere import sphere_metrics
from pipeline.references.probing.traits import reciprocity_factor
from pipeline.references.rows import Rows
from pipeline.references.simulators.converged import DISTINCT_WI
from pipeline.sampling import held_out

# These are the same wherever a fit is scored, so that one model has one set of metrics.
DIRECTIONS = 2**14
ALBEDO_SAMPLES = 2**12
TEST_POINTS = 8
NOISY_THINNING = 64  # A noisy reference is scored at so many times fewer directions, each of many estimates.

EACH = ("smape", "smape_own", "log_error", "albedo_error_worst", "psnr", "render_error")  # are kept for each point
WORST_OF_ALL = ("albedo_error_worst", "energy_gain", "reference_energy_gain", "render_error")  # The rest are averaged.


def _reciprocity_errors(pair: Pair, rows: Rows, fit: np.ndarray) -> Metrics:
    """Return how far the fit, and the reference, change when wi and wo are exchanged."""
    factor = reciprocity_factor(rows.wi, rows.wo, pair.material.traits.support.eta)
    if pair.material.traits.is_noisy:  # Noise would hide the reference's.
        return Metrics(
            reciprocity_error=spherical.smape(pair.fit(rows.wi, rows.wo), pair.fit(rows.wo, rows.wi) * factor)
        )
    reversed_reference, reversed_fit = pair.values(rows.wo, rows.wi)
    return Metrics(
        reciprocity_error=spherical.smape(fit, reversed_fit * factor),
        reference_reciprocity_error=spherical.smape(rows.value, reversed_reference * factor),
    )


def value_metrics(pair: Pair, count: int) -> Metrics:
    """Return the errors of the values, for `count` cosine-distributed wo and as many of the material's own samples."""
    traits = pair.material.traits
    if traits.is_noisy:
        count = max(count // NOISY_THINNING, DISTINCT_WI)
    rng = np.random.default_rng(2)
    wi = held_out.scorable_directions(pair.material, rng, count, DISTINCT_WI)
    cosine_wo = held_out.cosine_directions(traits, wi, rng.random((count, 3)))
    own_wo, is_valid = held_out.own_directions(pair.material, wi, rng.random((count, 3)))

    rows, fit = pair.rows(np.vstack([wi, wi[is_valid]]), np.vstack([cosine_wo, own_wo[is_valid]]))
    is_own = np.arange(len(fit)) >= count
    cosine = errors_on(rows.at(~is_own), fit[~is_own])
    own = errors_on(rows.at(is_own), fit[is_own]) if is_own.any() or not traits.is_noisy else cosine

    def mean(name: str) -> float | None:
        values = (getattr(cosine, name), getattr(own, name))
        return None if None in values else sum(values) / 2

    return _reciprocity_errors(pair, rows.at(is_own), fit[is_own]).replace(
        smape=mean("smape"),
        log_error=mean("log_error"),
        smape_noise=mean("smape_noise"),
        smape_cosine=cosine.smape,
        log_error_cosine=cosine.log_error,
        smape_own=own.smape,
        log_error_own=own.log_error,
    )


def with_albedo(metrics: Metrics, albedo: Albedo) -> Metrics:
    """Return the metrics, with those that follow from the albedo."""
    return metrics.replace(
        albedo_error=float(albedo.errors().mean()),
        albedo_error_worst=float(albedo.errors().max()),
        energy_gain=energy_gain(albedo.fit),
        albedo_noise=albedo.relative_noise(),
    )


def _check_render(pair: Pair, count: int) -> render_check.RenderCheck:
    if not pair.model:  # Only a model has a `sample`.
        return render_check.RenderCheck()
    rays = render_check.Rays.draw(np.random.default_rng(6), count, pair.material.traits.faces())
    points = np.tile([] if pair.point is None else pair.point, (count, 1))
    with pair.material.surface.as_given():
        return render_check.check_render(pair.model, pair.material.surface, rays, points)


def score_point(pair: Pair, thinning: int = 1) -> tuple[Metrics, Albedo]:
    """Score a uniform material. With `thinning`, it takes that many times fewer samples."""
    albedo = directional_albedo(pair, ALBEDO_SAMPLES // thinning)
    rendered = _check_render(pair, DIRECTIONS // thinning)
    with pair.material.surface.as_given():
        of_values = value_metrics(pair, DIRECTIONS // thinning)
    metrics = with_albedo(of_values, albedo).replace(
        reference_energy_gain=energy_gain(albedo.reference),
        **sphere_metrics(pair).as_dict(),
        render_error=rendered.error,
        noise=rendered.noise,
        left_out=0.0 if pair.keeps_delta else max(pair.material.traits.delta_by_face),
    )
    return metrics, albedo


def combined(each: Mapping[str, Metrics]) -> Metrics:
    """Return the metrics of a family or a collection, from those of its test points."""
    rows = {name: metrics.as_dict() for name, metrics in each.items()}
    shared_keys = [key for key in next(iter(rows.values())) if all(key in row for row in rows.values())]
    columns = {key: [row[key] for row in rows.values()] for key in shared_keys}
    overall = {key: float(max(values) if key in WORST_OF_ALL else np.mean(values)) for key, values in columns.items()}
    return Metrics.of(overall).replace(
        smape_worst=max(columns["smape"]),
        psnr_worst=min(columns["psnr"]),
        psnr_is_hidden_by_noise=min(each.values(), key=lambda metrics: metrics.psnr or 0).psnr_is_hidden_by_noise,
        each={name: Metrics.of({key: row.get(key) for key in EACH}) for name, row in rows.items()},
    )
