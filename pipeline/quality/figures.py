"""Plots of a fit against its reference."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pipeline import spherical
from pipeline.quality.albedo import DEGREES, Albedo
from pipeline.quality.images import to_png
from pipeline.quality.pair import Pair
from pipeline.sampling.sources import Whole

CHANNEL_COLOURS = ("#d1342f", "#23924a", "#2563c9")
REFERENCE_STYLE = {"linewidth": 4.0, "alpha": 0.3}
FIT_STYLE = {"linewidth": 1.1, "alpha": 1.0}
INCIDENT_DEGREES = (0, 30, 60, 80)
MAX_DOTS = 4000


def _grid(rows: int, columns: int, title: str) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(max(3.3 * columns, 6), 2.7 * rows + 0.7), layout="constrained")
    figure.suptitle(title, parse_math=False)
    handles = [Line2D([], [], color="black", **style) for style in (REFERENCE_STYLE, FIT_STYLE)]  # type: ignore[arg-type]
    figure.legend(handles, ["reference", "fit"], loc="outside lower center", ncols=2, frameon=False)
    return figure, figure.subplots(rows, columns, squeeze=False)


def _compare(axes: Axes, x: np.ndarray, reference: np.ndarray, fit: np.ndarray) -> None:
    for channel, colour in enumerate(CHANNEL_COLOURS):
        for values, style in ((reference, REFERENCE_STYLE), (fit, FIT_STYLE)):
            axes.plot(x, values[:, channel], color=colour, **style)  # type: ignore[arg-type]
    axes.grid(alpha=0.2)


def lobe_slices(pair: Pair) -> bytes:
    """f·cos in the plane of incidence, for a few angles of wi."""
    traits = pair.material.traits
    is_slice = not isinstance(pair.source, Whole)
    views = [(1.0, 0, "front")] if is_slice else pair.views()
    incident = (0,) if is_slice else INCIDENT_DEGREES
    reach = 179.9 if traits.support.transmits else 89.9
    degrees = np.linspace(-reach, reach, 1441)

    figure, grid = _grid(len(views), len(incident), f"{pair.material.name}: lobes in the plane of incidence")
    for row, (side, azimuth, label) in zip(grid, views, strict=True):
        row[0].set_ylabel(f"f·cos ({label})")
        # Positive angles lean away from wi, so the mirror direction is at θi.
        wo = spherical.from_angles(side * np.cos(np.radians(degrees)), np.radians(azimuth + 180 * (degrees > 0)))
        for axes, theta in zip(row, incident, strict=True):
            wi = spherical.from_angles(np.full(len(wo), side * np.cos(np.radians(theta))), np.radians(azimuth))
            reference, fit = pair.values(wi, wo)
            _compare(axes, degrees, *(np.where(values > 0, values, np.nan) for values in (reference, fit)))
            top = 2 * max(reference.max(), 1e-2)
            bottom = max(np.quantile(reference[reference > 0], 0.02) / 2, 1e-4) if reference.any() else 1e-4
            axes.set(ylim=(min(bottom, top / 10), top), yscale="log", title=f"θi = {theta}°", xlabel="θo (degrees)")
            axes.set_xticks(np.linspace(-round(reach), round(reach), 5))
    return to_png(figure)


def albedo_curves(albedo: Albedo, name: str) -> bytes:
    figure, grid = _grid(2, len(albedo.curves), f"{name}: directional albedo")
    for index, (above, below) in enumerate(grid.T):
        _compare(above, DEGREES, albedo.reference[index], albedo.fit[index])
        above.set(title=albedo.curves[index], ylabel="albedo", ylim=(0, 1.08 * albedo.reference.max() + 1e-3))
        below.plot(DEGREES, 100 * albedo.errors()[index], color="black", marker=".")
        below.set(xlabel="θi (degrees)", ylabel="relative error (%)", ylim=(0, None))
        below.grid(alpha=0.2)
    return to_png(figure)


def held_out_rows(pair: Pair) -> bytes:
    """The fit against a table's values. A perfect one lies on the diagonal."""
    rows = pair.source.held_out(MAX_DOTS, seed=2)
    reference, fit = (np.maximum(values, 1e-5) for values in (rows.value, pair.fit(rows.wi, rows.wo)))
    figure = Figure(figsize=(5.5, 5.5), layout="constrained")
    axes = figure.subplots()
    for channel, colour in enumerate(CHANNEL_COLOURS):
        axes.loglog(reference[:, channel], fit[:, channel], ".", color=colour, markersize=3, alpha=0.4)
    axes.axline((1, 1), (10, 10), color="black", linewidth=0.6)
    axes.set(xlabel="measured f·cos", ylabel="fitted f·cos")
    axes.set_title(f"{pair.material.name}: rows that were held out", parse_math=False)
    axes.grid(alpha=0.2)
    return to_png(figure)
