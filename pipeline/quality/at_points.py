"""Scoring a fit at points of its domain, at each of which the material is uniform."""

from collections.abc import Mapping

import numpy as np

from pipeline import spherical
from pipeline.quality import render_check
from pipeline.quality.albedo import Albedo, directional_albedo, energy_gain
from pipeline.quality.metrics import Metrics, value_errors
from pipeline.quality.pair import Pair
from pipeline.quality.sphere import sphere_psnr
from pipeline.references.traits import reciprocity_factor
from pipeline.sampling import held_out

# These are the same wherever a fit is scored, so that one model has one set of metrics.
DIRECTIONS = 2**14
ALBEDO_SAMPLES = 2**12
TEST_POINTS = 8

EACH = ("smape", "smape_own", "log_error", "albedo_error_worst", "psnr", "render_error")  # are kept for each point
WORST_OF_ALL = ("albedo_error_worst", "energy_gain", "reference_energy_gain", "render_error")  # The rest are averaged.


def value_metrics(pair: Pair, count: int) -> Metrics:
    """Return the errors of the values, for `count` cosine-distributed wo and as many of the material's own samples."""
    traits = pair.material.traits
    rng = np.random.default_rng(2)
    wi = held_out.incident_directions(traits, rng, count)
    cosine = value_errors(*pair.values(wi, held_out.cosine_directions(traits, wi, rng.random((count, 3)))))

    wo, is_valid = held_out.own_directions(pair.material, wi, rng.random((count, 3)))
    reference, fit = (values[is_valid] for values in pair.values(wi, wo))
    own = value_errors(reference, fit)

    factor = reciprocity_factor(wi, wo, traits.support.eta)
    reversed_reference, reversed_fit = ((values * factor)[is_valid] for values in pair.values(wo, wi))
    return Metrics(
        smape=((cosine.smape or 0) + (own.smape or 0)) / 2,
        log_error=((cosine.log_error or 0) + (own.log_error or 0)) / 2,
        smape_cosine=cosine.smape,
        log_error_cosine=cosine.log_error,
        smape_own=own.smape,
        log_error_own=own.log_error,
        reciprocity_error=spherical.smape(fit, reversed_fit),
        reference_reciprocity_error=spherical.smape(reference, reversed_reference),
    )


def with_albedo(metrics: Metrics, albedo: Albedo) -> Metrics:
    """Return the metrics, with those that follow from the albedo."""
    return metrics.replace(
        albedo_error=float(albedo.errors().mean()),
        albedo_error_worst=float(albedo.errors().max()),
        energy_gain=energy_gain(albedo.fit),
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
    metrics = with_albedo(value_metrics(pair, DIRECTIONS // thinning), albedo).replace(
        reference_energy_gain=energy_gain(albedo.reference),
        psnr=sphere_psnr(pair),
        render_error=rendered.error,
        noise=rendered.noise,
        left_out=0.0 if pair.keeps_delta else max(pair.material.traits.delta_by_face),
    )
    return metrics, albedo


def combined(each: Mapping[str, Metrics]) -> Metrics:
    """Return the metrics of a family or a collection, from those of its test points."""
    rows = {name: metrics.as_dict() for name, metrics in each.items()}
    columns = {key: [row[key] for row in rows.values()] for key in next(iter(rows.values()))}
    overall = {key: float(max(values) if key in WORST_OF_ALL else np.mean(values)) for key, values in columns.items()}
    return Metrics.of(overall).replace(
        smape_worst=max(columns["smape"]),
        psnr_worst=min(columns["psnr"]),
        each={name: Metrics.of({key: row.get(key) for key in EACH}) for name, row in rows.items()},
    )
