"""The benchmark's results as Markdown tables and as a plot."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pipeline.benchmark.race import Row
from pipeline.quality.images import to_png
from pipeline.telemetry.console import markdown_table

OURS, OTHERS = "#2563c9", "#9aa3ad"


def _time(row: Row) -> str:
    return f"{row['step_us']:,.0f} ±{row['spread'] / 2:.0%}" if "step_us" in row else "cannot run"


def _optional(row: Row, key: str, form: str) -> str:
    return "" if row.get(key) is None else form.format(row[key])


def _form(row: Row) -> str:
    if row["variant"].startswith("cuda"):
        return f"{row['way']}, {row['precision']}"
    return f"{row['way']}, {row['threads']} thread{'s' * (row['threads'] > 1)}"


def _ladder(rows: list[Row]) -> str:
    columns = {
        "speed-up": ("speedup", "{:.2f}×"),
        "first step (s)": ("first_step_s", "{:.2f}"),
        "launches/step": ("launches_per_step", "{:.3g}"),
        "beats eager after (steps)": ("break_even_steps", "{:,}"),
        "of peak": ("peak_share", "{:.0%}"),
        "telemetry": ("telemetry_share", "{:.1%}"),
    }
    cells = [[row["way"], _time(row), *(_optional(row, *column) for column in columns.values())] for row in rows]
    table = markdown_table(["way", "µs/step", *columns], cells)
    return f"{table}\n\nPeak: {rows[0]['peak_gflops']:,.0f} GFLOP/s. SGEMM: {rows[0]['sgemm_gflops']:,.0f}."


def _scaling(rows: list[Row]) -> str:
    cells = []
    for shape, members in groupby(rows, lambda row: (row["workload"], row["batch_size"], row["width"])):
        group = list(members)
        automatic = " / ".join({row["way"]: str(row["auto_threads"]) for row in group}.values())
        ns = f"{1e9 / group[0]['samples_per_s']:,.1f}" if group[0]["samples_per_s"] else ""
        cells.append([*map(str, shape), *map(_time, group), ns, _optional(group[0], "peak_share", "{:.0%}"), automatic])
    headings = ["workload", "batch", "width", *map(_form, group), "ns/sample", "of peak", "auto threads"]
    return f"{markdown_table(headings, cells)}\n\nIn µs per step. ns/sample and the share are for {_form(group[0])}."


def _losses(rows: list[Row]) -> str:
    cells = [
        [unfused["way"].split()[1], f"{unfused['width']}×{unfused['batch_size']:,}", _time(unfused), _time(fused)]
        for unfused, fused in zip(rows[::2], rows[1::2], strict=True)
    ]
    return markdown_table(["loss", "elements", "unfused (µs)", "fused (µs)"], cells)


def _commands(rows: list[Row]) -> str:
    return markdown_table(
        ["what", "result", ""], [[x["what"], f"{x['value']:.3g} {x['unit']}", x["note"]] for x in rows]
    )


def tables(results: dict[str, Any]) -> str:
    makers: dict[str, Callable[[list[Row]], str]] = {
        "ladder": _ladder,
        "scaling": _scaling,
        "losses": _losses,
        "commands": _commands,
    }
    machine = ", ".join(f"{key} {value}" for key, value in results["machine"].items() if value)
    heading = (
        f"{machine}; {'cold' if results['cold_caches'] else 'warm'} caches. Medians, ± half the interquartile range."
    )
    return "\n\n".join([heading, *(make(results[part]) for part, make in makers.items() if results.get(part))])


def _plot_ladder(axes: Axes, rows: Sequence[Row]) -> None:
    rows = sorted((row for row in rows if "step_us" in row), key=lambda row: row["step_us"])
    colours = [OTHERS if row["telemetry_share"] is None else OURS for row in rows]
    bars = axes.barh([row["way"] for row in rows], [row["step_us"] for row in rows], color=colours, log=True)
    axes.bar_label(bars, [f"{row['step_us']:,.0f} ({row['speedup']:.2f}×)" for row in rows], padding=3)
    axes.set(
        title="The slice (ours in blue)", xlabel="µs per step", xlim=(rows[0]["step_us"] / 2, 20 * rows[-1]["step_us"])
    )


def _plot_scaling(axes: Axes, rows: Sequence[Row], workload: str) -> None:
    width = rows[0]["width"]
    rows = [row for row in rows if row["workload"] == workload and row["width"] == width and row["samples_per_s"]]
    for form in dict.fromkeys(map(_form, rows)):
        points = [(row["batch_size"], row["samples_per_s"] / 1e6) for row in rows if _form(row) == form]
        axes.plot(*zip(*points, strict=True), marker="o", label=form)
    axes.set(
        title=f"{workload}, width {width}", xlabel="batch size", ylabel="million samples per second", ylim=(0, None)
    )
    axes.set_xscale("log", base=2)
    axes.grid(alpha=0.2)
    axes.legend(frameon=False, fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2)


def plot(results: dict[str, Any]) -> bytes:
    figure = Figure(figsize=(14, 4), layout="constrained")
    first, *others = figure.subplots(1, 3, width_ratios=(1.2, 1, 1))
    if results.get("ladder"):
        _plot_ladder(first, results["ladder"])
    for axes, workload in zip(others, ("slice", "gold"), strict=True):
        if results.get("scaling"):
            _plot_scaling(axes, results["scaling"], workload)
    for axes in figure.axes:
        axes.set_visible(axes.has_data())
    return to_png(figure)
