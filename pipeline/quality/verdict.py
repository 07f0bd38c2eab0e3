"""Whether a fit is good or poor. It is poor if any one of its metrics is past the limit here."""

from collections.abc import Mapping
from typing import Any

from pipeline.quality.metrics import Metrics

POOR_PSNR = 35.0
POOR_SMAPE = 0.2
POOR_ALBEDO_ERROR = 0.1
POOR_RENDER_ERROR = 0.02
POOR_COARSE_RENDER_ERROR = 0.1  # at a MIP level past the first, where one texel stands for many
POOR_NOISE = 2.0
# Of a patch, whose shadows and hidden parts no few bytes can hold exactly.
GAIN_OVER_FLAT_MAPS = 3.0  # dB
POOR_PATCH_ALBEDO_ERROR = 0.05
ONLY_INSIDE = "it holds only for uv from 0 to 1"


def _is_over(value: float | None, limit: float) -> bool:
    return value is not None and not value <= limit  # A NaN is over every limit.


def _is_under(value: float | None, limit: float) -> bool:
    return value is not None and not value >= limit


def _is_poor_level(level: Metrics) -> bool:
    """A level is poor if it is clearly worse than ordinary MIP mapping, and not good enough anyway."""
    return _is_under(level.psnr, min((level.psnr_of_averaged_maps or 0) - 1, POOR_PSNR))


def _shortcomings_of_patch(metrics: Metrics) -> list[str]:
    levels = (metrics.levels or {"0": metrics}).values()
    clauses = []
    if any(_is_under(x.psnr, min((x.psnr_of_flat_maps or 0) + GAIN_OVER_FLAT_MAPS, POOR_PSNR)) for x in levels):
        clauses.append(f"a level is not {GAIN_OVER_FLAT_MAPS:g} dB better than flat maps")
    if any(_is_over(level.albedo_error, POOR_PATCH_ALBEDO_ERROR) for level in levels):
        clauses.append(f"a level's albedo is over {POOR_PATCH_ALBEDO_ERROR:.0%} off")
    return clauses


def shortcomings(figures: Metrics | Mapping[str, Any]) -> list[str]:
    """Return a clause for each way in which a fit with these metrics is poor."""
    metrics = Metrics.of(figures)
    if metrics.psnr_of_flat_maps is not None:
        return _shortcomings_of_patch(metrics)
    clauses = []
    if _is_under(metrics.psnr_worst or metrics.psnr, POOR_PSNR) and not metrics.psnr_is_hidden_by_noise:
        clauses.append(f"PSNR is under {POOR_PSNR:g} dB")
    if any(map(_is_poor_level, (metrics.levels or {}).values())):
        clauses.append("a coarse level is worse than averaged maps")
    if _is_over(metrics.smape_worst or metrics.smape, POOR_SMAPE):
        clauses.append(f"SMAPE is over {POOR_SMAPE:.0%}")
    if _is_over(metrics.albedo_error_worst, POOR_ALBEDO_ERROR):
        clauses.append(f"the worst albedo error is over {POOR_ALBEDO_ERROR:.0%}")
    if metrics.albedo_error_worst is None and _is_over(metrics.energy_gain, POOR_ALBEDO_ERROR):  # as for a table
        clauses.append(f"the energy gain is over {POOR_ALBEDO_ERROR:.0%}")
    if _is_over(metrics.render_error, POOR_RENDER_ERROR):
        clauses.append(f"it renders {metrics.render_error:.0%} too bright or too dark in places")
    if _is_over(metrics.render_error_coarse, POOR_COARSE_RENDER_ERROR):
        clauses.append(f"a coarse level renders {metrics.render_error_coarse:.0%} too bright or too dark")
    if _is_over(metrics.noise, POOR_NOISE):
        clauses.append(f"it renders with {metrics.noise:.1f} times the material's noise")
    if metrics.holds_outside is False:
        clauses.append(ONLY_INSIDE)
    return clauses


def with_verdict(metrics: Metrics) -> Metrics:
    return metrics.replace(verdict="poor" if shortcomings(metrics) else "good")


def verdict_record(metrics: Metrics) -> dict[str, Any]:
    """Return what a model file says of its own quality. `Model.caveats` reads it."""
    if metrics.verdict is None:
        return {}
    clauses = [clause for clause in shortcomings(metrics) if clause != ONLY_INSIDE]
    return {"verdict": metrics.verdict, "shortcomings": clauses, "holds_outside": metrics.holds_outside is not False}


def ignores_negatives(traits: Mapping[str, Any]) -> bool:
    """Tell from a run's stored traits whether it was scored with its material's negative values set to zero."""
    return bool(traits.get("negative_share")) and "gamut" not in traits


def is_current(figures: Metrics | Mapping[str, Any], is_renderable: bool = True) -> bool:
    """Tell whether a stored verdict rests on today's checks. Older ones saw neither delta lobes nor a render."""
    metrics = Metrics.of(figures)
    if metrics.verdict is None:  # The slice has none.
        return True
    needs_render_check = is_renderable and metrics.held_out_rows is None
    return metrics.left_out is not None and (metrics.render_error is not None or not needs_render_check)
