"""A sweep's quality against its time and its size."""

from collections import defaultdict

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pipeline.quality.ticks import plain_log_ticks
from pipeline.reports.runs import Group, short_name, short_value

MAX_LABELLED_POINTS = 24
MAX_LEGEND_ENTRIES = 20
SMALLEST_VALUE = 1e-9  # a logarithmic axis has no place for zero
COSTS = {"train_s": "training time after warm-up (s)", "parameters": "weights"}
ERRORS = {"log_error": "held-out log error", "smape": "held-out SMAPE"}


def _colouring_key(groups: list[Group]) -> str:
    """The swept setting with the fewest values. Size has an axis of its own, so it comes last."""
    keys = groups[0].settings if groups else {}
    value_counts = {key: len({str(group.settings[key]) for group in groups}) for key in keys}
    varying = [key for key in keys if value_counts[key] > 1]
    return min(varying, key=lambda key: (key in ("model.width", "model.depth"), value_counts[key]), default="")


def _means(groups: list[Group], metric: str) -> list[float]:
    return [max(group.mean(metric) or 0, SMALLEST_VALUE) for group in groups]


def _spreads(groups: list[Group], metric: str) -> list[float]:
    return [group.spread(metric) or 0 for group in groups]


def _draw(axes: Axes, series: dict[str, list[Group]], cost: str, error: str) -> None:
    point_count = sum(map(len, series.values()))
    palette = matplotlib.colormaps["tab10" if len(series) <= 10 else "turbo"].resampled(max(len(series), 10))
    for index, (label, groups) in enumerate(series.items()):
        costs = _means(groups, cost)
        errors = _means(groups, error)
        axes.errorbar(
            costs,
            errors,
            xerr=_spreads(groups, cost),
            yerr=_spreads(groups, error),
            fmt="o",
            capsize=2,
            color=palette(index),
            label=label,
        )
        if point_count <= MAX_LABELLED_POINTS:
            for group, x, y in zip(groups, costs, errors, strict=True):
                job = short_name(group.rows[0]).rpartition("/")[2]
                axes.annotate(job, (x, y), (4, 4), textcoords="offset points", size="small", parse_math=False)
    if point_count:
        axes.set(yscale="log", xlim=(0, 1.1 * axes.get_xlim()[1]))
        plain_log_ticks(axes.yaxis, as_percent=error == "smape")
    axes.grid(alpha=0.2)


def quality_against_cost(groups: list[Group]) -> Figure:
    """A point for each group, numbered as its first job, with bars of one standard deviation over its seeds."""
    key = _colouring_key(groups)
    series = defaultdict(list)
    for group in groups:
        series[f"{key}={short_value(key, group.settings.get(key))}"].append(group)

    figure = Figure(figsize=(11, 7), layout="constrained")
    figure.suptitle("Quality against time and size")
    grid = figure.subplots(len(ERRORS), len(COSTS))
    for row, error in zip(grid, ERRORS, strict=True):
        for axes, cost in zip(row, COSTS, strict=True):
            _draw(axes, series, cost, error)
            axes.set(xlabel=COSTS[cost], ylabel=ERRORS[error])
    if 1 < len(series) <= MAX_LEGEND_ENTRIES:
        legend = figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure
