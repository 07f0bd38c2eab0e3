"""Plots of a fit over its domain: a texture's uv and levels, a family's ranges, and a collection's members."""

import math

import numpy as np

from pipeline.domains.family import FamilyDomain
from pipeline.domains.texture import TextureDomain
from pipeline.quality.at_points import value_metrics
from pipeline.quality.images import to_png
from pipeline.quality.metrics import Metrics
from pipeline.quality.pair import Pair
from pipeline.quality.plots import Plot, new_figure
from pipeline.quality.swatch import error_map

STEPS_OF_A_RANGE = 16  # Few of them are among a bank's own values.
DIRECTIONS_AT_A_STEP = 4096
MAX_COLUMNS = 4
ERROR_MAP_SIDE = 256
NOISY_ERROR_MAP_SIDE = 96


def plot_levels(pair: Pair, domain: TextureDomain, metrics: Metrics) -> Plot:
    """Plot the PSNR of each MIP level, and where in uv the error of level 0 lies."""
    figure = new_figure(11, 4.6, pair.material.name)
    by_level, by_uv = figure.subplots(1, 2)

    levels = {int(level): of_level for level, of_level in (metrics.levels or {}).items()}
    by_level.plot(list(levels), [level.psnr for level in levels.values()], "o-", label="neural")
    for label, key in (("averaged maps", "psnr_of_averaged_maps"), ("flat maps", "psnr_of_flat_maps")):
        if rival := {number: psnr for number, level in levels.items() if (psnr := getattr(level, key)) is not None}:
            by_level.plot(list(rival), list(rival.values()), "o-", label=label)
    by_level.set(xlabel="MIP level", ylabel="PSNR (dB)", title="against the mean of the BSDF over each texel")
    by_level.legend(frameon=False)
    by_level.grid(alpha=0.2)

    error = 100 * error_map(pair, domain, NOISY_ERROR_MAP_SIDE if pair.material.traits.is_noisy else ERROR_MAP_SIDE)
    picture = by_uv.imshow(error, "magma", extent=(0, 1, 1, 0), vmin=0, vmax=max(float(np.quantile(error, 0.995)), 0.1))
    by_uv.set(xlabel="u", ylabel="v", title="error at level 0")
    figure.colorbar(picture, label="RMS error (% of display white)")
    return Plot(to_png(figure))


def plot_ranges(pair: Pair, family: FamilyDomain) -> Plot:
    """Plot the error over each parameter's range, with the other parameters in the middle of theirs."""
    from pipeline.quality.ticks import plain_log_ticks  # It imports Matplotlib.

    columns = min(len(family.parameters), MAX_COLUMNS)
    rows = math.ceil(len(family.parameters) / columns)
    figure = new_figure(max(3.6 * columns, 6), 3.4 * rows, f"{pair.material.name}: held-out error over each range")

    curves = {}
    for index, parameter in enumerate(family.parameters):
        fractions = np.full((family.latents.point_length, STEPS_OF_A_RANGE), 0.5)
        fractions[parameter.place] = np.linspace(0, 1, STEPS_OF_A_RANGE)
        points = np.transpose(family.point_at(fractions))
        steps = [value_metrics(pair.at(point, family.surface_at(point)), DIRECTIONS_AT_A_STEP) for point in points]
        curve = {
            "values": points[:, parameter.place].mean(axis=1).tolist(),
            "smape_own": [step.smape_own for step in steps],
            "smape_cosine": [step.smape_cosine for step in steps],
        }
        curves[parameter.range.key] = curve

        axes = figure.add_subplot(rows, columns, index + 1)
        axes.plot(curve["values"], 100 * np.array(curve["smape_own"]), ".-", label="the material's own samples")
        axes.plot(curve["values"], 100 * np.array(curve["smape_cosine"]), ".-", label="cosine-distributed")
        axes.set(ylabel="SMAPE (%)", ylim=(0, None))
        if parameter.range.is_logarithmic:
            axes.set_xscale("log")
            plain_log_ticks(axes.xaxis)
        axes.set_xlabel(parameter.range.key, parse_math=False)
        axes.grid(alpha=0.2)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return Plot(to_png(figure), curves)


def plot_members(name: str, metrics: Metrics) -> Plot:
    """Plot the SMAPE and the PSNR of each test point, as bars."""
    each = metrics.each or {}
    figure = new_figure(10, 1.4 + 0.22 * len(each), f"{name}: held-out error of each member")
    panels = figure.subplots(1, 2, sharey=True)
    bars = {
        "SMAPE (%)": [100 * (member.smape or 0) for member in each.values()],
        "sphere PSNR (dB)": [member.psnr for member in each.values()],
    }
    for axes, (label, lengths) in zip(panels, bars.items(), strict=True):
        axes.barh(range(len(each)), lengths)
        axes.set(xlabel=label, ylim=(len(each) - 0.4, -0.6))
        axes.grid(axis="x", alpha=0.2)
    panels[0].set_yticks(range(len(each)), list(each), parse_math=False)
    return Plot(to_png(figure))
