"""The usual limits of a good fit. It is poor if any one of its metrics is past its limit."""

from collections.abc import Mapping
from typing import Any

from pipeline.quality.metrics import Metrics

POOR_PSNR = 35.0
POOR_SMAPE = 0.2
POOR_ALBEDO_ERROR = 0.1
POOR_RENDER_ERROR = 0.02
POOR_COARSE_RENDER_ERROR = 0.1  # at a MIP level past the first, where one texel stands for many
POOR_NOISE = 2.0
SLACK = 1.0  # dB, by which a fit may be under a simpler method
ONLY_INSIDE = "it holds only for uv from 0 to 1"


def is_over(value: float | None, limit: float) -> bool:
    return value is not None and not value <= limit  # A NaN is over every limit.


def is_under(value: float | None, limit: float) -> bool:
    return value is not None and not value >= limit


def trails(psnr: float | None, of_rival: float | None, lead: float = -SLACK) -> bool:
    """Tell whether a PSNR is less than `lead` dB over that of a simpler method, and is not good enough anyway."""
    return is_under(psnr, min((of_rival or 0) + lead, POOR_PSNR))


def shortcomings(metrics: Metrics) -> list[str]:
    """Return a clause for each way in which a fit with these metrics is poor."""
    clauses = []
    if is_under(metrics.psnr_worst or metrics.psnr, POOR_PSNR) and not metrics.psnr_is_hidden_by_noise:
        clauses.append(f"PSNR is under {POOR_PSNR:g} dB")
    if any(trails(level.psnr, level.psnr_of_averaged_maps) for level in (metrics.levels or {}).values()):
        clauses.append("a coarse level is worse than averaged maps")
    if is_over(metrics.smape_worst or metrics.smape, POOR_SMAPE):
        clauses.append(f"SMAPE is over {POOR_SMAPE:.0%}")
    if is_over(metrics.albedo_error_worst, POOR_ALBEDO_ERROR):
        clauses.append(f"the worst albedo error is over {POOR_ALBEDO_ERROR:.0%}")
    if is_over(metrics.render_error, POOR_RENDER_ERROR):
        clauses.append(f"it renders {metrics.render_error:.0%} too bright or too dark in places")
    if is_over(metrics.render_error_coarse, POOR_COARSE_RENDER_ERROR):
        clauses.append(f"a coarse level renders {metrics.render_error_coarse:.0%} too bright or too dark")
    if is_over(metrics.noise, POOR_NOISE):
        clauses.append(f"it renders with {metrics.noise:.1f} times the material's noise")
    if metrics.holds_outside is False:
        clauses.append(ONLY_INSIDE)
    return clauses


def ignores_negatives(traits: Mapping[str, Any]) -> bool:
    """Tell from a run's stored traits whether it was scored with its material's negative values set to zero."""
    return bool(traits.get("negative_share")) and "gamut" not in traits


def is_current(figures: Mapping[str, Any], is_renderable: bool = True) -> bool:
    """Tell whether a stored verdict rests on today's checks. Older ones saw neither delta lobes nor a render."""
    metrics = Metrics.of(figures)
    if metrics.verdict is None:  # The slice has none.
        return True
    needs_render_check = is_renderable and metrics.held_out_rows is None and metrics.held_out_photographs is None
    return metrics.left_out is not None and (metrics.render_error is not None or not needs_render_check)
