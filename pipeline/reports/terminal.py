"""A sweep as Markdown tables for the terminal."""

from collections import defaultdict

from pipeline.reports.comparison import Comparison
from pipeline.reports.latex import paper_metrics
from pipeline.reports.runs import METRICS, Group, Row, short_name, short_value
from pipeline.stages import STAGES, name_the_largest
from pipeline.telemetry.console import markdown_table


def terminal_table(rows: list[Row], keys: list[str]) -> str:
    """A line for each run with these of its settings, and below them the reason for each failure."""
    metrics = [name for name in METRICS if any(name in row.figures for row in rows)]
    lines = []
    for row in rows:
        settings = [short_value(key, row.settings.get(key)) for key in keys]
        results = [METRICS[name].format(row.figures[name]) if name in row.figures else "" for name in metrics]
        lines.append([short_name(row), *settings, *results, row.status.split(":")[0]])
    problems = [f"{short_name(row)} {row.status}" for row in rows if ":" in row.status]
    return "\n".join([markdown_table(["run", *keys, *metrics, "status"], lines), *problems])


def _mean_and_spread(group: Group, metric: str) -> str:
    if metric == "parameters":
        return f"{group.mean(metric):,.0f}"
    numbers = (group.mean(metric), group.spread(metric))
    return " ± ".join(METRICS[metric].format(number) for number in numbers if number is not None)


def groups_table(groups: list[Group]) -> str:
    metrics = paper_metrics(groups)
    lines = []
    for group in groups:
        settings = [short_value(key, value) for key, value in group.settings.items()]
        lines.append([*settings, str(len(group.rows)), *(_mean_and_spread(group, name) for name in metrics)])
    table = markdown_table([*groups[0].settings, "runs", *metrics], lines)
    return f"Over seeds, as mean ± standard deviation:\n{table}"


def comparison_table(comparison: Comparison) -> str:
    """The SMAPE of each network on each material."""

    def cell(group: Group | None) -> str:
        if group is None:
            return ""
        text = _mean_and_spread(group, "smape")
        return f"**{text}**" if comparison.is_best(group, "smape") else text

    lines = [[*labels, *map(cell, comparison.groups_of(network))] for network, labels in comparison.networks.items()]
    table = markdown_table([*comparison.network_keys, *comparison.materials.values()], lines)
    return f"SMAPE by {', '.join(comparison.material_keys)}, with the best for each material in bold:\n{table}"


def stages_table(rows: list[Row]) -> str:
    """The seconds of each run's stages, their sums, and what shortens the largest."""
    totals = {name: sum(row.stages.get(name, 0.0) for row in rows) for name in STAGES}

    def line(label: str, seconds: dict[str, float]) -> list[str]:
        return [label, *(f"{seconds.get(name, 0.0):.1f}" for name in STAGES), f"{sum(seconds.values()):.1f}"]

    lines = [line(short_name(row), row.stages) for row in rows if row.stages]
    table = markdown_table(["run", *STAGES, "whole"], [*lines, line("all", totals)])
    return f"Seconds by stage:\n{table}\n{name_the_largest(totals)}"


def wall_times(rows: list[Row]) -> list[str]:
    """For each sweep, how long it took and how much its jobs overlapped."""
    sweeps = defaultdict(list)
    for row in rows:
        if row.span:
            sweeps[row.name.rpartition("/")[0]].append(row.span)
    lines = []
    for name, spans in sweeps.items():
        wall = (max(end for _, end in spans) - min(start for start, _ in spans)).total_seconds()
        busy = sum((end - start).total_seconds() for start, end in spans)
        lines.append(f"{name or 'In all'}: {len(spans)} finished in {wall:.1f} s, {busy / wall:.2f} at a time.")
    return lines
