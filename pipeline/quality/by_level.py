"""Scoring the fit of a domain that has a grid: at each MIP level, and outside the square that it was trained on."""

import mitsuba as mi
import numpy as np

from pipeline.domains.base import Domain, Points
from pipeline.frameworks.host import columns_to_device, on_host, to_host
from pipeline.quality import images, render_check
from pipeline.quality.albedo import Albedo, directional_albedo
from pipeline.quality.at_points import DIRECTIONS, TEST_POINTS, with_albedo
from pipeline.quality.metrics import Metrics, errors_on
from pipeline.quality.pair import Pair
from pipeline.quality.verdict import POOR_PSNR, POOR_RENDER_ERROR
from pipeline.references.rows import Rows
from pipeline.references.simulators.converged import mean_of_estimates
from pipeline.references.surface import Target

SCORED_LEVELS = 7  # The coarser ones get only the render check.
ALBEDO_SAMPLES_AT_A_POINT = 256
FLAT_MAP_ESTIMATES = 64
OUTSIDE_REACH = 3.0  # in tiles
OUTSIDE_SLACK = 3.0  # in dB, that a texture may lose outside its square


def _psnr(rows: Rows, values: np.ndarray) -> float:
    """Return the PSNR of f·cos, scaled so that a white surface under a lamp overhead is 1. Noise is taken out."""
    if rows.noise is None:
        return images.psnr(np.pi * rows.value, np.pi * values)
    # The two halves of the rows' mean differ from the values by the true error, and by noise of their own.
    halves = (rows.value + rows.noise, rows.value - rows.noise)
    first, second = (images.display(np.pi * values) - images.display(np.pi * half) for half in halves)
    return images.decibels(max(np.mean(first * second), np.std(first * second) / np.sqrt(len(first))))


def _values_in(domain: Domain, rows: Rows) -> np.ndarray:
    """Return the values [N, 3] of another noisy domain, at the rows' points and directions."""
    assert rows.point is not None
    points = Points(columns_to_device(rows.point), domain.surface_at(rows.point.T))

    def estimator(copies: int, wi: "mi.Vector3f", wo: "mi.Vector3f", sampler: "mi.Sampler") -> Target:
        return domain.true_value(points.tiled(copies), wi, wo, sampler)

    return mean_of_estimates(estimator, rows.wi, rows.wo, FLAT_MAP_ESTIMATES)[0].value


def _value_metrics(pair: Pair, level: int) -> Metrics:
    # A coarse texel's true value takes many taps, so fewer of them are drawn.
    rows = pair.source.held_out(4 * DIRECTIONS >> min(level, 5), seed=2, level=level)
    fit = pair.fit_on(rows)
    metrics = errors_on(rows, fit).replace(psnr=_psnr(rows, fit))
    domain = pair.source.domain
    if flat := domain.flat_maps():
        return metrics.replace(psnr_of_flat_maps=_psnr(rows, _values_in(flat, rows)))
    if level == 0 or pair.material.traits.is_noisy:
        return metrics

    assert rows.point is not None
    with domain.averaged_maps(level):
        averaged, _ = on_host(domain.surface_at(rows.point.T).target, rows.wi, rows.wo)
    return metrics.replace(psnr_of_averaged_maps=_psnr(rows, averaged))


def _check_render(pair: Pair, level: int, reach: float = 0.0) -> render_check.RenderCheck:
    if not pair.model:  # Only a model has a `sample`.
        return render_check.RenderCheck()
    rng = np.random.default_rng(6)
    rays = render_check.Rays.draw(rng, render_check.RAYS, pair.material.traits.faces())
    # Each ray meets one texel of its point's block, so the mean over rays is the mean over the block.
    points = pair.source.domain.held_out(rng, render_check.RAYS, level, reach)
    coordinates = to_host(points.coordinates, render_check.RAYS)
    with pair.material.surface.as_given():
        return render_check.check_render(pair.model, points.surface, rays, coordinates)


def _with_outside(metrics: Metrics, pair: Pair) -> Metrics:
    """Add the comparison of the fit where it was trained with the fit all around that square."""
    with pair.material.surface.as_given():
        rows = pair.source.held_out(DIRECTIONS, seed=2, reach=OUTSIDE_REACH)
    psnr = _psnr(rows, pair.fit_on(rows))
    render_error = _check_render(pair, level=0, reach=OUTSIDE_REACH).error

    is_as_sharp = psnr >= min(POOR_PSNR, (metrics.psnr or 0) - OUTSIDE_SLACK)
    is_as_bright = (render_error or 0) <= max(POOR_RENDER_ERROR, 2 * (metrics.render_error or 0))
    return metrics.replace(
        psnr_outside=psnr, render_error_outside=render_error, holds_outside=is_as_sharp and is_as_bright
    )


def _mean_albedo(pair: Pair) -> Albedo:
    """Return the mean of the albedo at some points of level 0."""
    points = pair.source.domain.test_points(TEST_POINTS).values()
    albedos = [directional_albedo(pair.at(*point), ALBEDO_SAMPLES_AT_A_POINT) for point in points]
    reference = np.mean([albedo.reference for albedo in albedos], axis=0)
    fit = np.mean([albedo.fit for albedo in albedos], axis=0)
    noises = [albedo.noise for albedo in albedos if albedo.noise is not None]
    noise = np.linalg.norm(noises, axis=0) / len(noises) if noises else None
    return Albedo(albedos[0].curves, reference, fit, noise)


def screen_finest_level(pair: Pair) -> Metrics:
    """Return the errors of the values and of the albedo at level 0."""
    with pair.material.surface.as_given():
        metrics = _value_metrics(pair, level=0)
    return metrics if pair.source.domain.flat_maps() else with_albedo(metrics, _mean_albedo(pair))


def score_levels(pair: Pair, level_count: int) -> tuple[Metrics, Albedo | None]:
    """Score a texture. Its headline metrics are those of level 0."""
    checks = [_check_render(pair, level) for level in range(level_count)]
    with pair.material.surface.as_given():
        levels = {
            str(level): _value_metrics(pair, level).replace(render_error=check.error, albedo_error=check.albedo_error)
            for level, check in enumerate(checks[:SCORED_LEVELS])
        }
    metrics = levels["0"].replace(noise=checks[0].noise, left_out=0.0, levels=levels)
    if pair.model:
        coarse = [check.error or 0.0 for check in checks[1:]]
        metrics = metrics.replace(render_error_coarse=max(coarse, default=0.0))
    if pair.source.domain.flat_maps():  # A patch repeats exactly, and what one of its points shows jumps with wi.
        return metrics, None
    albedo = _mean_albedo(pair)
    return _with_outside(with_albedo(metrics, albedo), pair), albedo
