"""Plots of a fit over what varies: a texture's uv and levels, a family's ranges, a collection's members."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pipeline.domains.family import Ranging
from pipeline.quality import metrics
from pipeline.quality.images import to_png
from pipeline.quality.pair import Pair
from pipeline.quality.swatch import error_over_uv
from pipeline.quality.ticks import plain_log_ticks
from pipeline.sampling.textured import Textured

STEPS_OF_A_RANGE = 16  # few of them are a bank's own values


def levels_and_uv(pair: Pair, source: Textured, levels: dict[str, Any]) -> bytes:
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    figure.suptitle(pair.material.name, parse_math=False)
    by_level, by_uv = figure.subplots(1, 2)
    for key, label in (("psnr", "neural"), ("psnr_of_averaged_maps", "averaged maps")):
        by_level.plot(
            *np.reshape([(int(n), x[key]) for n, x in levels.items() if key in x], (-1, 2)).T, "o-", label=label
        )
    by_level.set(xlabel="MIP level", ylabel="PSNR (dB)", title="against the mean of the BSDF over each texel")
    by_level.legend(frameon=False)
    by_level.grid(alpha=0.2)
    error = 100 * error_over_uv(pair, source, 256)
    picture = by_uv.imshow(error, "magma", extent=(0, 1, 1, 0), vmin=0, vmax=max(float(np.quantile(error, 0.995)), 0.1))
    by_uv.set(xlabel="u", ylabel="v", title="error at level 0")
    figure.colorbar(picture, label="RMS error (% of display white)")
    return to_png(figure)


def over_ranges(pair: Pair, family: Ranging) -> tuple[bytes, dict[str, Any]]:
    """Each parameter in turn, with the others in the middle of theirs. Also returns what it plots."""
    count, curves = len(family.paths), {}
    figure = Figure(figsize=(max(3.6 * min(count, 4), 6), 3.4 * -(-count // 4)), layout="constrained")
    figure.suptitle(f"{pair.material.name}: held-out error over each range", parse_math=False)
    for index, (entry, place) in enumerate(zip(family.latents.ranges, family.places.values(), strict=True)):
        shares = np.full((family.latents.point_length, STEPS_OF_A_RANGE), 0.5)
        shares[place] = np.linspace(0, 1, STEPS_OF_A_RANGE)
        points = np.transpose(family.point_at(shares))
        each = [metrics.held_out(pair.at(point, family.surface_at(point)), 4096) for point in points]
        curve = curves[entry.key] = {"values": points[:, place].mean(axis=1).tolist()}
        axes = figure.add_subplot(-(-count // 4), min(count, 4), index + 1)
        for key, label in (("smape_own", "the material's own samples"), ("smape_cosine", "cosine-distributed")):
            curve[key] = [figures[key] for figures in each]
            axes.plot(curve["values"], 100 * np.array(curve[key]), ".-", label=label)
        axes.set(ylabel="SMAPE (%)", ylim=(0, None), xscale="log" if entry.is_logarithmic else "linear")
        if entry.is_logarithmic:
            plain_log_ticks(axes.xaxis)
        axes.set_xlabel(entry.key, parse_math=False)
        axes.grid(alpha=0.2)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return to_png(figure), curves


def by_member(name: str, each: dict[str, Any]) -> bytes:
    figure = Figure(figsize=(10, 1.4 + 0.22 * len(each)), layout="constrained")
    figure.suptitle(f"{name}: held-out error of each member", parse_math=False)
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (key, label, factor) in zip(
        panels, (("smape", "SMAPE (%)", 100), ("psnr", "sphere PSNR (dB)", 1)), strict=True
    ):
        axes.barh(range(len(each)), [factor * figures[key] for figures in each.values()])
        axes.set(xlabel=label, ylim=(len(each) - 0.4, -0.6))
        axes.grid(axis="x", alpha=0.2)
    panels[0].set_yticks(range(len(each)), list(each), parse_math=False)
    return to_png(figure)
