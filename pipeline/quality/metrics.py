"""The figures of a fit's quality, on directions that training has not seen, and a verdict on them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import mitsuba as mi
import numpy as np

from pipeline import spherical
from pipeline.quality import images, render_check
from pipeline.quality.albedo import Albedo, directional_albedo
from pipeline.quality.pair import Pair, on_arrays
from pipeline.quality.sphere import Sphere, shade_sphere, sphere_psnr
from pipeline.quality.swatch import lit_swatch
from pipeline.readers.table import MAX_ROWS
from pipeline.references.probe import reciprocity_factor
from pipeline.references.surface import on_host
from pipeline.references.textures import Textures
from pipeline.sampling.sources import Table, Whole
from pipeline.sampling.textured import Textured
from pipeline.sampling.varying import Varied

# The same wherever a fit is scored, so that one model has one set of figures.
DIRECTIONS, ALBEDO_SAMPLES = 2**14, 2**12
EXAMPLES, SCORED_LEVELS = 8, 7  # of a family or a texture
EACH = (
    "smape",
    "smape_own",
    "log_error",
    "albedo_error_worst",
    "psnr",
    "render_error",
)  # kept for each example


class Effort(NamedTuple):
    """Of the picture."""

    sphere_size: int
    sphere_samples: int


SHORT, THOROUGH = Effort(64, 16), Effort(160, 64)

# A fit is poor if any one of these is passed.
POOR_PSNR = 35.0
POOR_SMAPE = 0.2
POOR_ALBEDO_ERROR = 0.1
POOR_RENDER_ERROR = 0.02
POOR_COARSE_RENDER_ERROR = 0.1  # at a MIP level past the first, where one texel stands for many
OUTSIDE_SLACK = 3.0  # in dB, that a texture may lose outside the unit square
OUTSIDE_REACH = 3.0  # in tiles, of the points that are taken there
ONLY_INSIDE = "it holds only for uv from 0 to 1"


@dataclass(frozen=True)
class Assessment:
    figures: dict[str, Any]
    albedo: Albedo | None = None
    sphere: Sphere | None = None


def errors(reference: np.ndarray, fit: np.ndarray) -> dict[str, float]:
    log_error = np.abs(np.log1p(fit) - np.log1p(reference)).mean(dtype=np.float64) if len(fit) else 0.0
    return {"smape": spherical.smape(fit, reference), "log_error": float(log_error)}


def held_out(pair: Pair, count: int) -> dict[str, float]:
    rng = np.random.default_rng(2)
    wi = pair.whole.incident_directions(rng, count)
    cosine = errors(*pair.values(wi, pair.whole.cosine_directions(wi, rng.random((count, 3)))))

    wo, valid = pair.whole.own_directions(wi, rng.random((count, 3)))
    reference, fit = (values[valid] for values in pair.values(wi, wo))
    own = errors(reference, fit)
    factor = reciprocity_factor(wi, wo, pair.material.traits.support.eta)
    reference_back, fit_back = ((values * factor)[valid] for values in pair.values(wo, wi))
    return {
        **{name: (cosine[name] + own[name]) / 2 for name in own},
        **{f"{name}_cosine": value for name, value in cosine.items()},
        **{f"{name}_own": value for name, value in own.items()},
        "reciprocity_error": spherical.smape(fit, fit_back),
        "reference_reciprocity_error": spherical.smape(reference, reference_back),
    }


def _assess_rows(pair: Pair) -> Assessment:
    """Of a source that is known at some directions only."""
    rows = pair.source.held_out(DIRECTIONS if pair.material.table is None else MAX_ROWS, seed=2)
    figures: dict[str, Any] = errors(rows.value, pair.fit(rows.wi, rows.wo))
    if isinstance(pair.source, Table):  # between the rows, only physics can tell a wild guess
        gain = max(float(directional_albedo(pair, ALBEDO_SAMPLES).fit.max()) - 1, 0.0)
        figures |= {"held_out_rows": len(pair.source.kept_back.wi), "test_rows": len(rows.wi)}
        figures |= {"energy_gain": gain, "left_out": 0.0}
        figures["verdict"] = "poor" if shortcomings(figures) else "good"
    return Assessment(figures)


def _render_error(pair: Pair, count: int) -> float:
    """Return the render check's error for a uniform material, or one point of a family or a collection."""
    if not pair.model:  # only a model has a `sample`
        return 0.0
    rays = render_check.Rays.draw(np.random.default_rng(6), count, pair.faces())
    points = None if pair.point is None else np.tile(pair.point, (count, 1))
    with pair.material.surface.as_given():
        return render_check.render_error(pair.model, pair.material.surface, rays, points)


def _render_error_at(pair: Pair, source: Textured, level: int, uv: np.ndarray) -> float:
    """Return the render check's error at the points uv [N, 2] of one level of a texture."""
    if not pair.model:
        return 0.0
    rng = np.random.default_rng(6)
    rays = render_check.Rays.draw(rng, len(uv), pair.faces())
    points = np.column_stack([uv, np.full(len(uv), level)]).astype(np.float32)
    # Each ray meets one texel of its block, so the mean over rays is the mean over the block.
    surface = source.within(mi.Vector3f(points.T), mi.Point2f(rng.random((2, len(uv)), np.float32)))
    with source.material.surface.as_given():
        return render_check.render_error(pair.model, surface, rays, points)


def _outside(pair: Pair, source: Textured) -> dict[str, Any]:
    """Compare the fit where it was trained with the fit all around that square."""
    square = np.random.default_rng(7).random((2, render_check.RAYS))
    inside = np.transpose(source.grid.from_square(*square))
    around = np.transpose(source.grid.from_square(*((1 + 2 * OUTSIDE_REACH) * square - OUTSIDE_REACH)))

    def psnr(uv: np.ndarray) -> float:
        rows = source.at_level(0, len(uv), seed=2, uv=uv)
        return images.psnr(np.pi * rows.value, np.pi * on_arrays(pair.net, rows.wi, rows.wo, rows.point))

    psnr_outside = psnr(around)
    error_outside = _render_error_at(pair, source, 0, around)
    is_as_sharp = psnr_outside >= POOR_PSNR or psnr_outside >= psnr(inside) - OUTSIDE_SLACK
    is_as_bright = error_outside <= POOR_RENDER_ERROR or error_outside <= 2 * _render_error_at(pair, source, 0, inside)
    return {
        "psnr_outside": psnr_outside,
        "render_error_outside": error_outside,
        "holds_outside": is_as_sharp and is_as_bright,
    }


def _assess_uniform(
    pair: Pair, effort: Effort | None, directions: int = DIRECTIONS, albedo_samples: int = ALBEDO_SAMPLES
) -> Assessment:
    albedo = directional_albedo(pair, albedo_samples)
    figures: dict[str, Any] = held_out(pair, directions) | {
        "albedo_error": float(albedo.errors().mean()),
        "albedo_error_worst": float(albedo.errors().max()),
        "energy_gain": max(float(albedo.fit.max()) - 1, 0.0),
        "reference_energy_gain": max(float(albedo.reference.max()) - 1, 0.0),
        "psnr": sphere_psnr(pair),
        "render_error": _render_error(pair, directions),
        "left_out": 0.0 if pair.keeps_delta else max(pair.material.traits.delta_by_face),
    }
    return Assessment(figures, albedo, shade_sphere(pair, *effort) if effort else None)


def _assess_variety(pair: Pair, source: Varied, effort: Effort) -> Assessment:
    """The mean over some of a family or all of a collection; or the worst, where a figure is one."""
    pairs = {name: pair.at(*example) for name, example in source.examples(EXAMPLES).items()}
    each = {name: _assess_uniform(x, None, DIRECTIONS // 4, ALBEDO_SAMPLES // 4).figures for name, x in pairs.items()}
    columns = {key: [figures[key] for figures in each.values()] for key in next(iter(each.values()))}
    figures: dict[str, Any] = {
        key: float((np.max if key.endswith(("worst", "gain", "render_error")) else np.mean)(values))
        for key, values in columns.items()
    }
    figures |= {"smape_worst": max(columns["smape"]), "psnr_worst": min(columns["psnr"])}
    figures["each"] = {name: {key: x[key] for key in EACH} for name, x in each.items()}
    worst = pairs[max(each, key=lambda name: each[name]["smape"])]
    return Assessment(figures, None, shade_sphere(worst, *effort))


def _assess_texture(pair: Pair, source: Textured, effort: Effort) -> Assessment:
    """The headline figures are level 0's, and the albedo is the mean over some points."""
    levels = {str(level): _at_level(pair, source, level) for level in range(min(len(source.grid.sizes), SCORED_LEVELS))}
    rng = np.random.default_rng(8)
    render_errors = []
    for level in range(len(source.grid.sizes)):
        square = rng.random((2, render_check.RAYS))
        if level:  # a coarse texel stands for the block about its centre
            size = np.array(source.grid.sizes[level])[:, None]
            square = (np.floor(square * size) + 0.5) / size
        render_errors.append(_render_error_at(pair, source, level, np.transpose(source.grid.from_square(*square))))
    for level_figures, error in zip(levels.values(), render_errors, strict=False):
        level_figures["render_error"] = error
    albedos = [directional_albedo(pair.at(*example), 256) for example in source.examples(EXAMPLES).values()]
    albedo = Albedo(albedos[0].curves, *np.mean([(x.reference, x.fit) for x in albedos], axis=0))
    figures: dict[str, Any] = levels["0"] | {
        "albedo_error": float(albedo.errors().mean()),
        "albedo_error_worst": float(albedo.errors().max()),
        "energy_gain": max(float(albedo.fit.max()) - 1, 0.0),
        "left_out": 0.0,
        "render_error_coarse": max(render_errors[1:], default=0.0),
        **_outside(pair, source),
        "levels": levels,
    }
    return Assessment(figures, albedo, Sphere(*lit_swatch(pair, source, 2 * effort.sphere_size)))


def _at_level(pair: Pair, source: Textured, level: int) -> dict[str, float]:
    rows = source.at_level(level, 4 * DIRECTIONS >> min(level, 5), seed=2)
    fit = on_arrays(pair.net, rows.wi, rows.wo, rows.point)
    figures = errors(rows.value, fit) | {"psnr": images.psnr(np.pi * rows.value, np.pi * fit)}
    if level and rows.point is not None:
        with Textures(source.material.surface).averaged(level):
            averaged = on_host(
                lambda wi, wo, at: source.material.surface.at(at.x, at.y).target(wi, wo)[0],
                rows.wi,
                rows.wo,
                rows.point,
            )
        figures["psnr_of_averaged_maps"] = images.psnr(np.pi * rows.value, np.pi * averaged)
    return figures


def assess(pair: Pair, effort: Effort = SHORT) -> Assessment:
    if isinstance(pair.source, Textured):
        assessment = _assess_texture(pair, pair.source, effort)
    elif isinstance(pair.source, Varied):
        assessment = _assess_variety(pair, pair.source, effort)
    elif isinstance(pair.source, Whole):
        assessment = _assess_uniform(pair, effort)
    else:
        return _assess_rows(pair)
    assessment.figures["verdict"] = "poor" if shortcomings(assessment.figures) else "good"
    return assessment


def _is_poor_level(figures: dict[str, float]) -> bool:
    return figures["psnr"] < min(figures.get("psnr_of_averaged_maps", 0) - 1, POOR_PSNR)


def shortcomings(figures: dict[str, Any]) -> list[str]:
    kind = "worst albedo error" if "albedo_error_worst" in figures else "energy gain"  # a table has no albedo
    worst = figures.get("albedo_error_worst", figures["energy_gain"])
    checks = (
        (figures.get("psnr_worst", figures.get("psnr", POOR_PSNR)) >= POOR_PSNR, f"PSNR is under {POOR_PSNR:g} dB"),
        (
            not any(map(_is_poor_level, figures.get("levels", {}).values())),
            "a coarse level is worse than averaged maps",
        ),
        (figures.get("smape_worst", figures["smape"]) <= POOR_SMAPE, f"SMAPE is over {POOR_SMAPE:.0%}"),
        (worst <= POOR_ALBEDO_ERROR, f"the {kind} is over {POOR_ALBEDO_ERROR:.0%}"),
        (
            figures.get("render_error", 0) <= POOR_RENDER_ERROR,
            f"it renders {figures.get('render_error', 0):.0%} too bright or too dark in places",
        ),
        (
            figures.get("render_error_coarse", 0) <= POOR_COARSE_RENDER_ERROR,
            f"a coarse level renders {figures.get('render_error_coarse', 0):.0%} too bright or too dark",
        ),
        (figures.get("holds_outside", True), ONLY_INSIDE),
    )
    return [complaint for passed, complaint in checks if not passed]


def is_current(figures: dict[str, Any]) -> bool:
    """Tell whether a stored verdict rests on the render check. The slice has no verdict, and a table no source."""
    return "render_error" in figures or "held_out_rows" in figures or "verdict" not in figures
