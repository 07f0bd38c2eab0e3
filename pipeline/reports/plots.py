"""A sweep's error against its size, its render time and its training time."""

from collections import defaultdict
from itertools import cycle
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from pipeline.quality.ticks import plain_log_ticks
from pipeline.reports.comparison import Comparison
from pipeline.reports.runs import Group, short_name, short_value

MAX_LABELLED_POINTS = 24
MAX_LEGEND_ENTRIES = 20
MAX_MATERIAL_ROWS = 8
SMALLEST_VALUE = 1e-9  # a logarithmic axis has no place for zero
WIDE_RANGE = 20  # of costs, which then get a logarithmic axis
HEADROOM = 1.6  # over the largest error, and under the smallest
MARKERS = "osD^v"
COSTS = {
    "model_bytes": "size (bytes)",
    "render_ns": "render time (ns a sample)",
    "model_ns": "time of one evaluation (ns)",
    "train_s": "training time after warm-up (s)",
}
ERRORS = {"log_error": "held-out log error", "smape": "held-out SMAPE"}

Series = dict[str, list[Group]]  # by the legend's entry


class _PlotRow(NamedTuple):
    """One error of some groups, which is drawn against each cost."""

    title: str
    error: str
    series: Series
    is_numbered: bool = False


def _colouring_key(groups: list[Group]) -> str:
    """The swept setting with the fewest values. Size has an axis of its own, so it comes last."""
    keys = groups[0].settings if groups else {}
    value_counts = {key: len({str(group.settings[key]) for group in groups}) for key in keys}
    varying = [key for key in keys if value_counts[key] > 1]
    return min(varying, key=lambda key: (key in ("model.width", "model.depth"), value_counts[key]), default="")


def _row_for_each_error(groups: list[Group]) -> list[_PlotRow]:
    key = _colouring_key(groups)
    series = defaultdict(list)
    for group in groups:
        series[f"{key}={short_value(key, group.settings.get(key))}"].append(group)
    return [_PlotRow("", error, series, is_numbered=len(groups) <= MAX_LABELLED_POINTS) for error in ERRORS]


def _row_for_each_material(comparison: Comparison) -> list[_PlotRow]:
    rows = []
    for material, title in comparison.materials.items():
        found = {comparison.name_of(name): comparison.groups.get((name, material)) for name in comparison.networks}
        rows.append(_PlotRow(title, "log_error", {name: [group] if group else [] for name, group in found.items()}))
    return rows


def _means(groups: list[Group], metric: str) -> list[float]:
    return [max(group.mean(metric) or 0, SMALLEST_VALUE) for group in groups]


def _spreads(groups: list[Group], metric: str) -> list[float]:
    return [group.spread(metric) or 0 for group in groups]


def _draw(axes: Axes, row: _PlotRow, cost: str) -> None:
    count = len(row.series)
    palette = matplotlib.colormaps["tab10" if count <= 10 else "turbo"].resampled(max(count, 10))
    all_costs = []
    for index, ((label, groups), marker) in enumerate(zip(row.series.items(), cycle(MARKERS))):
        groups = [group for group in groups if group.values(cost)]
        costs = _means(groups, cost)
        errors = _means(groups, row.error)
        axes.errorbar(
            costs,
            errors,
            xerr=_spreads(groups, cost),
            yerr=_spreads(groups, row.error),
            fmt=marker,
            capsize=2,
            color=palette(index),
            label=label,
        )
        all_costs += costs
        if row.is_numbered:
            for group, x, y in zip(groups, costs, errors, strict=True):
                job = short_name(group.rows[0]).rpartition("/")[2]
                axes.annotate(job, (x, y), (4, 4), textcoords="offset points", size="small", parse_math=False)

    axes.grid(alpha=0.2)
    if not all_costs:
        return
    if SMALLEST_VALUE < min(all_costs) < max(all_costs) / WIDE_RANGE:
        axes.set(xscale="log", xmargin=0.1)
        plain_log_ticks(axes.xaxis)
    else:
        axes.set(xlim=(0, max(1.12 * max(all_costs), axes.get_xlim()[1])))
    if max(all_costs) >= 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def quality_against_cost(groups: list[Group]) -> Figure:
    """A point for each group, with bars of one standard deviation over its seeds.

    A few materials that were each fitted in several ways get a row each. Otherwise, points are numbered as their jobs.
    """
    comparison = Comparison.of(groups)
    is_small_grid = comparison.is_grid and len(comparison.materials) <= MAX_MATERIAL_ROWS
    rows = _row_for_each_material(comparison) if is_small_grid else _row_for_each_error(groups)
    is_rendered = any(group.values("render_ns") for group in groups)
    costs = ("model_bytes", "render_ns" if is_rendered else "model_ns", "train_s")

    figure = Figure(figsize=(11, 0.5 + 2.7 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(costs), sharey="row", squeeze=False)
    for plots, row in zip(grid, rows, strict=True):
        for axes, cost in zip(plots, costs, strict=True):
            _draw(axes, row, cost)
            axes.set(xlabel=COSTS[cost])
        runs = [run for groups in row.series.values() for group in groups for run in group.rows]
        errors = [max(run.figures.get(row.error, 0), SMALLEST_VALUE) for run in runs] or [1.0]
        plots[0].set(ylabel=ERRORS[row.error], yscale="log", ylim=(min(errors) / HEADROOM, max(errors) * HEADROOM))
        plain_log_ticks(plots[0].yaxis, as_percent=row.error == "smape")
        plots[0].set_title(row.title, loc="left", parse_math=False)
    if 1 < len(rows[0].series) <= MAX_LEGEND_ENTRIES:
        legend = figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure
