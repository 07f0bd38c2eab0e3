"""Plots of a uniform fit against its reference."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pipeline import spherical
from pipeline.quality.albedo import DEGREES, Albedo
from pipeline.quality.images import to_png
from pipeline.quality.pair import Pair, View
from pipeline.references.rows import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CHANNEL_COLOURS = ("#d1342f", "#23924a", "#2563c9")
REFERENCE_STYLE: dict[str, Any] = {"linewidth": 4.0, "alpha": 0.3}
FIT_STYLE: dict[str, Any] = {"linewidth": 1.1, "alpha": 1.0}
LOBE_POINTS = 1441
NOISY_STRIDE = 24
NOISY_ESTIMATES = 4096
MAX_DOTS = 4000


class Plot(NamedTuple):
    png: bytes
    data: dict[str, Any] | None = None  # what it shows, if evaluation.json should hold that too


def new_figure(width: float, height: float, title: str) -> "Figure":
    """Return an empty figure of so many inches."""
    from matplotlib.figure import Figure  # It is slow to import, and training draws no plot.

    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure


def _grid(rows: int, columns: int, title: str) -> tuple["Figure", np.ndarray]:
    """Return a figure with a legend for `_compare`, and its axes [rows, columns]."""
    from matplotlib.lines import Line2D

    figure = new_figure(max(3.3 * columns, 6), 2.7 * rows + 0.7, title)
    handles = [Line2D([], [], color="black", **style) for style in (REFERENCE_STYLE, FIT_STYLE)]
    figure.legend(handles, ["reference", "fit"], loc="outside lower center", ncols=2, frameon=False)
    return figure, figure.subplots(rows, columns, squeeze=False)


def _compare(axes: "Axes", x: np.ndarray, reference: np.ndarray, fit: np.ndarray) -> None:
    for channel, colour in enumerate(CHANNEL_COLOURS):
        axes.plot(x, reference[:, channel], color=colour, **REFERENCE_STYLE)
        axes.plot(x, fit[:, channel], color=colour, **FIT_STYLE)
    axes.grid(alpha=0.2)


def _plot_lobe(axes: "Axes", pair: Pair, view: View, incident_degrees: int) -> None:
    # Positive angles lean away from wi, so the mirror direction is at θi.
    reach = 179.9 if pair.material.traits.support.transmits else 89.9
    degrees = np.linspace(-reach, reach, LOBE_POINTS)
    if pair.material.traits.is_noisy:  # Each point is costly, so there are few, but for those near the peak.
        degrees = np.union1d(degrees[::NOISY_STRIDE], degrees[np.abs(degrees - incident_degrees) < 8][::4])
    wo = spherical.from_angles(view.side * np.cos(np.radians(degrees)), np.radians(view.azimuth + 180 * (degrees > 0)))
    cos_i = view.side * np.cos(np.radians(incident_degrees))
    wi = spherical.from_angles(np.full(len(wo), cos_i), np.radians(view.azimuth))

    reference, fit = pair.values(wi, wo, NOISY_ESTIMATES)
    _compare(axes, degrees, np.where(reference > 0, reference, np.nan), np.where(fit > 0, fit, np.nan))

    # The axis shows all but the darkest 2% of the reference, and at least a factor of ten.
    top = 2 * max(reference.max(), 1e-2)
    bottom = max(np.quantile(reference[reference > 0], 0.02) / 2, 1e-4) if (reference > 0).any() else 1e-4
    axes.set(ylim=(min(bottom, top / 10), top), yscale="log", title=f"θi = {incident_degrees}°", xlabel="θo (degrees)")
    axes.set_xticks(np.linspace(-round(reach), round(reach), 5))


def lobe_slices(pair: Pair, views: list[View], angles: tuple[int, ...]) -> bytes:
    """Plot f·cos in these planes of incidence, for these angles of wi in degrees."""
    figure, grid = _grid(len(views), len(angles), f"{pair.material.name}: lobes in the plane of incidence")
    for row, view in zip(grid, views, strict=True):
        row[0].set_ylabel(f"f·cos ({view.label})")
        for axes, angle in zip(row, angles, strict=True):
            _plot_lobe(axes, pair, view, angle)
    return to_png(figure)


def albedo_curves(albedo: Albedo, name: str) -> bytes:
    """Plot the albedo over the angle of wi, with its error below it."""
    figure, grid = _grid(2, len(albedo.curves), f"{name}: directional albedo")
    for index, (above, below) in enumerate(grid.T):
        _compare(above, DEGREES, albedo.reference[index], albedo.fit[index])
        above.set(title=albedo.curves[index], ylabel="albedo", ylim=(0, 1.08 * albedo.reference.max() + 1e-3))
        below.plot(DEGREES, 100 * albedo.errors()[index], color="black", marker=".")
        below.set(xlabel="θi (degrees)", ylabel="relative error (%)", ylim=(0, None))
        below.grid(alpha=0.2)
    return to_png(figure)


def held_out_rows(pair: Pair, rows: Rows) -> bytes:
    """Plot the fit against a table's values. A perfect fit lies on the diagonal."""
    rows = rows.first(MAX_DOTS)
    reference = np.maximum(rows.value, 1e-5)
    fit = np.maximum(pair.fit(rows.wi, rows.wo), 1e-5)

    figure = new_figure(5.5, 5.5, f"{pair.material.name}: rows that were held out")
    axes = figure.subplots()
    for channel, colour in enumerate(CHANNEL_COLOURS):
        axes.loglog(reference[:, channel], fit[:, channel], ".", color=colour, markersize=3, alpha=0.4)
    axes.axline((1, 1), (10, 10), color="black", linewidth=0.6)
    axes.set(xlabel="measured f·cos", ylabel="fitted f·cos")
    axes.grid(alpha=0.2)
    return to_png(figure)
