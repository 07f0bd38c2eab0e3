"""Scoring any fit. How it is done follows from what the source and its domain can be asked."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from pipeline.config import TrainConfig
from pipeline.materials.material import Material
from pipeline.quality import at_points, by_level
from pipeline.quality.albedo import Albedo, directional_albedo, energy_gain
from pipeline.quality.images import Preview
from pipeline.quality.metrics import Metrics, errors_on
from pipeline.quality.pair import Fit, Pair
from pipeline.quality.sphere import shade_sphere, sphere_metrics
from pipeline.quality.swatch import shade_swatch
from pipeline.quality.verdict import with_verdict

THINNING_OF_MANY_POINTS = 4


class Effort(NamedTuple):
    """How much work goes into the preview. The metrics do not depend on it."""

    sphere_size: int
    sphere_samples: int


SHORT = Effort(64, 16)
THOROUGH = Effort(160, 64)


@dataclass(frozen=True)
class Assessment:
    metrics: Metrics
    albedo: Albedo | None = None
    preview: Preview | None = None

    @property
    def figures(self) -> dict[str, Any]:
        """The metrics, as they are stored."""
        return self.metrics.as_dict()


def _on_rows(pair: Pair) -> Assessment:
    """Score a source that is known at some directions only."""
    held_out_count = pair.source.held_out_count()
    rows = pair.source.held_out(held_out_count or at_points.DIRECTIONS, seed=2)
    metrics = errors_on(rows, pair.fit_on(rows))
    if held_out_count is None:  # A slice is no material, and gets no verdict.
        return Assessment(metrics)

    # Between a table's rows, only physics can tell a wild guess.
    albedo = directional_albedo(pair, at_points.ALBEDO_SAMPLES)
    metrics = metrics.replace(
        held_out_rows=held_out_count, test_rows=len(rows.wi), energy_gain=energy_gain(albedo.fit), left_out=0.0
    )
    return Assessment(with_verdict(metrics))


def assess(pair: Pair, effort: Effort = SHORT) -> Assessment:
    """Return a fit's metrics with their verdict, its albedo, and a picture of it beside its reference."""
    domain = pair.source.domain
    if not pair.source.covers_all_directions:
        return _on_rows(pair)

    albedo: Albedo | None
    if domain.grid:
        metrics, albedo = by_level.score_levels(pair, len(domain.grid.sizes))
        return Assessment(with_verdict(metrics), albedo, shade_swatch(pair, 2 * effort.sphere_size))

    if domain.is_one_point:
        metrics, albedo = at_points.score_point(pair)
        return Assessment(with_verdict(metrics), albedo, shade_sphere(pair, *effort))

    # The preview shows the worst of the points.
    pairs = {name: pair.at(*point) for name, point in domain.test_points(at_points.TEST_POINTS).items()}
    each = {name: at_points.score_point(pairs[name], THINNING_OF_MANY_POINTS)[0] for name in pairs}
    worst = max(each, key=lambda name: each[name].smape or 0)
    return Assessment(with_verdict(at_points.combined(each)), preview=shade_sphere(pairs[worst], *effort))


def screen(material: Material, net: Fit, config: TrainConfig) -> Metrics:
    """Return at least the PSNR and the albedo errors that `assess` would, for a network that has no lobes yet."""
    pair = Pair(material, functools.partial(net), config)  # As a plain function, it is given the delta lobes.
    domain = pair.source.domain
    if domain.grid:
        return by_level.screen_finest_level(pair)
    if domain.is_one_point:
        albedo = directional_albedo(pair, at_points.ALBEDO_SAMPLES)
        return at_points.with_albedo(sphere_metrics(pair), albedo)
    return assess(pair).metrics
