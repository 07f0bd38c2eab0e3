"""The benchmark's results, as Markdown tables and as a plot."""

from collections.abc import Sequence
from itertools import groupby

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pipeline.benchmark.case import WORKLOADS
from pipeline.benchmark.results import BASELINE, CommandRow, RenderRow, Results, TimedCase
from pipeline.quality.images import to_png
from pipeline.telemetry.console import markdown_table

# The colours of the ladder's bars.
OURS = "#2563c9"
OTHERS = "#9aa3ad"


def _step_time(row: TimedCase) -> str:
    """Format the median time in microseconds, ± half the interquartile range."""
    if "step_us" not in row:
        return "cannot run"
    return f"{row['step_us']:,.0f} ±{row['spread'] / 2:.0%}"


def _cell(value: float | None, template: str) -> str:
    """Format a value, or leave the cell empty if there is none."""
    return "" if value is None else template.format(value)


def _engine_label(row: TimedCase) -> str:
    """Name a column of the scaling table, such as "fused, 2 threads"."""
    if row["variant"].startswith("cuda"):
        return f"{row['way']}, {row['precision']}"
    unit = "thread" if row["threads"] == 1 else "threads"
    return f"{row['way']}, {row['threads']} {unit}"


def _ladder_cells(row: TimedCase) -> dict[str, str]:
    return {
        "method": row["way"],
        "µs/step": _step_time(row),
        "speed-up": _cell(row.get("speedup"), "{:.2f}×"),
        "first step (s)": _cell(row.get("first_step_s"), "{:.2f}"),
        "launches/step": _cell(row.get("launches_per_step"), "{:.3g}"),
        "beats eager after (steps)": _cell(row.get("break_even_steps"), "{:,}"),
        "of peak": _cell(row.get("peak_share"), "{:.0%}"),
        "telemetry": _cell(row.get("telemetry_share"), "{:.1%}"),
    }


def _scaling_cells(rows: list[TimedCase]) -> dict[str, str]:
    """Make one line of the scaling table, from the rows of one workload, batch size and width."""
    first = rows[0]
    samples_per_s = first["samples_per_s"]
    auto_threads_by_engine = {row["way"]: str(row["auto_threads"]) for row in rows}
    return {
        "workload": first["workload"],
        "batch": str(first["batch_size"]),
        "width": str(first["width"]),
        **{_engine_label(row): _step_time(row) for row in rows},
        "ns/sample": f"{1e9 / samples_per_s:,.1f}" if samples_per_s else "",
        "of peak": _cell(first.get("peak_share"), "{:.0%}"),
        "auto threads": " / ".join(auto_threads_by_engine.values()),
    }


def _loss_cells(unfused: TimedCase, fused: TimedCase) -> dict[str, str]:
    _, name, _ = unfused["way"].split()
    return {
        "loss": name,
        "elements": f"{unfused['width']}×{unfused['batch_size']:,}",
        "unfused (µs)": _step_time(unfused),
        "fused (µs)": _step_time(fused),
    }


def _table(lines: list[dict[str, str]]) -> str:
    """Make a Markdown table from lines that each map the headings to their cells."""
    return markdown_table(list(lines[0]), [list(line.values()) for line in lines])


def _ladder_table(rows: list[TimedCase]) -> str:
    table = _table([_ladder_cells(row) for row in rows])
    peak = _cell(rows[0]["peak_gflops"], "{:,.0f}")
    sgemm = _cell(rows[0]["sgemm_gflops"], "{:,.0f}")
    return (
        f'{table}\n\nThe speed-up is over "{BASELINE}". '
        f"The peak is {peak} GFLOP/s, and a large matrix product reaches {sgemm}."
    )


def _scaling_table(rows: list[TimedCase]) -> str:
    groups = groupby(rows, lambda row: (row["workload"], row["batch_size"], row["width"]))
    table = _table([_scaling_cells(list(group)) for _, group in groups])
    return f'{table}\n\nTimes are in µs per step. "ns/sample" and "of peak" are for {_engine_label(rows[0])}.'


def _losses_table(rows: list[TimedCase]) -> str:
    pairs = zip(rows[::2], rows[1::2], strict=True)
    return _table([_loss_cells(unfused, fused) for unfused, fused in pairs])


def _commands_table(rows: list[CommandRow]) -> str:
    return _table(
        [{"what": row["what"], "result": f"{row['value']:.3g} {row['unit']}", "note": row["note"]} for row in rows]
    )


def _render_cells(row: RenderRow) -> dict[str, str]:
    return {
        "material": row["material"],
        "size": row["size"],
        "weights": f"{row['weights']:,}",
        "PSNR": f"{row['psnr']:.1f} dB",
        "source (ns/sample)": f"{row['source_ns']:,.0f}",
        "time": f"{row['time_ratio']:.2f}×",
        "noise": f"{row['noise_ratio']:.2f}×",
        "time to equal noise": f"{row['time_ratio'] * row['noise_ratio']:.2f}×",
    }


def _renders_table(rows: list[RenderRow]) -> str:
    return f"{_table([_render_cells(row) for row in rows])}\n\nThe last three columns are over the source's."


def tables(results: Results) -> str:
    """Return a line about the machine, and then a table for each part that was measured."""
    machine = ", ".join(f"{key} {value}" for key, value in results["machine"].items() if value)
    caches = "cold" if results["cold_caches"] else "warm"
    sections = [f"{machine}; {caches} caches. Times are medians, ± half the interquartile range."]
    if results.get("ladder"):
        sections.append(_ladder_table(results["ladder"]))
    if results.get("scaling"):
        sections.append(_scaling_table(results["scaling"]))
    if results.get("losses"):
        sections.append(_losses_table(results["losses"]))
    if results.get("commands"):
        sections.append(_commands_table(results["commands"]))
    if results.get("renders"):
        sections.append(_renders_table(results["renders"]))
    return "\n\n".join(sections)


def _plot_ladder(axes: Axes, rows: Sequence[TimedCase]) -> None:
    rows = sorted((row for row in rows if "step_us" in row), key=lambda row: row["step_us"])
    names = [row["way"] for row in rows]
    times = [row["step_us"] for row in rows]
    colours = [OTHERS if row["telemetry_share"] is None else OURS for row in rows]  # Only our engines have telemetry.
    labels = [f"{row['step_us']:,.0f}" + _cell(row.get("speedup"), " ({:.2f}×)") for row in rows]

    bars = axes.barh(names, times, color=colours, log=True)
    axes.bar_label(bars, labels, padding=3)
    axes.set_title("The slice (ours in blue)")
    axes.set_xlabel("µs per step (speed-up over the tuned loop)")
    axes.set_xlim(times[0] / 2, 20 * times[-1])  # The labels need room on the right.


def _plot_scaling(axes: Axes, rows: Sequence[TimedCase], workload: str) -> None:
    """Plot each engine's throughput over the batch size, for the first width in the table."""
    width = rows[0]["width"]
    curves: dict[str, dict[int, float]] = {}
    for row in rows:
        if row["workload"] == workload and row["width"] == width and row["samples_per_s"]:
            curve = curves.setdefault(_engine_label(row), {})
            curve[row["batch_size"]] = row["samples_per_s"] / 1e6

    for label, curve in curves.items():
        axes.plot(list(curve), list(curve.values()), marker="o", label=label)
    axes.set_title(f"{workload}, width {width}")
    axes.set_xlabel("batch size")
    axes.set_xscale("log", base=2)
    axes.set_ylabel("million samples per second")
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.2)
    axes.legend(frameon=False, fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2)


def plot(results: Results) -> bytes:
    """Return a PNG file with a panel for the ladder, and one for each workload's scaling, if they were measured."""
    panel_widths = []  # In inches.
    if results.get("ladder"):
        panel_widths.append(6.0)
    if results.get("scaling"):
        panel_widths += [4.0] * len(WORKLOADS)
    if not panel_widths:
        return to_png(Figure())

    figure = Figure(figsize=(sum(panel_widths), 4), layout="constrained")
    panels = iter(figure.subplots(1, len(panel_widths), width_ratios=panel_widths, squeeze=False).flat)
    if results.get("ladder"):
        _plot_ladder(next(panels), results["ladder"])
    if results.get("scaling"):
        for workload in WORKLOADS:
            _plot_scaling(next(panels), results["scaling"], workload)
    return to_png(figure)
