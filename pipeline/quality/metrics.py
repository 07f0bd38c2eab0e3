"""The figures of a fit's quality, on directions that training has not seen, and a verdict on them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pipeline.materials import spherical
from pipeline.materials.probe import reciprocity_factor
from pipeline.materials.readers.table import MAX_ROWS
from pipeline.quality.albedo import Albedo, directional_albedo
from pipeline.quality.pair import Pair
from pipeline.quality.sphere import Sphere, shade_sphere, sphere_psnr
from pipeline.sampling.sources import Whole

# The same wherever a fit is scored, so that one model has one set of figures.
DIRECTIONS, ALBEDO_SAMPLES = 2**14, 2**12


class Effort(NamedTuple):
    """Of the picture."""

    sphere_size: int
    sphere_samples: int


SHORT, THOROUGH = Effort(64, 16), Effort(160, 64)

# A fit is poor if any one of these is passed.
POOR_PSNR = 35.0
POOR_SMAPE = 0.2
POOR_ALBEDO_ERROR = 0.1


@dataclass(frozen=True)
class Assessment:
    figures: dict[str, Any]
    albedo: Albedo | None = None
    sphere: Sphere | None = None


def _errors(reference: np.ndarray, fit: np.ndarray) -> dict[str, float]:
    log_error = np.abs(np.log1p(fit) - np.log1p(reference)).mean(dtype=np.float64) if len(fit) else 0.0
    return {"smape": spherical.smape(fit, reference), "log_error": float(log_error)}


def _held_out(pair: Pair, count: int) -> dict[str, float]:
    rng = np.random.default_rng(2)
    wi = pair.whole.incident_directions(rng, count)
    cosine = _errors(*pair.values(wi, pair.whole.cosine_directions(wi, rng.random((count, 3)))))

    wo, valid = pair.whole.own_directions(wi, rng.random((count, 3)))
    reference, fit = (values[valid] for values in pair.values(wi, wo))
    own = _errors(reference, fit)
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
    figures: dict[str, Any] = _errors(rows.value, pair.fit(rows.wi, rows.wo))
    if pair.material.table is not None:  # between the rows, only physics can tell a wild guess
        gain = max(float(directional_albedo(pair, ALBEDO_SAMPLES).fit.max()) - 1, 0.0)
        figures |= {"held_out_rows": len(rows.wi), "energy_gain": gain, "left_out": 0.0}
        figures["verdict"] = "poor" if shortcomings(figures) else "good"
    return Assessment(figures)


def assess(pair: Pair, effort: Effort = SHORT) -> Assessment:
    if not isinstance(pair.source, Whole):
        return _assess_rows(pair)

    albedo = directional_albedo(pair, ALBEDO_SAMPLES)
    sphere = shade_sphere(pair, effort.sphere_size, effort.sphere_samples)
    figures: dict[str, Any] = _held_out(pair, DIRECTIONS) | {
        "albedo_error": float(albedo.errors().mean()),
        "albedo_error_worst": float(albedo.errors().max()),
        "energy_gain": max(float(albedo.fit.max()) - 1, 0.0),
        "reference_energy_gain": max(float(albedo.reference.max()) - 1, 0.0),
        "psnr": sphere_psnr(pair),
        "left_out": max(pair.material.traits.delta_by_face),
    }
    return Assessment(figures | {"verdict": "poor" if shortcomings(figures) else "good"}, albedo, sphere)


def shortcomings(figures: dict[str, Any]) -> list[str]:
    kind = "worst albedo error" if "albedo_error_worst" in figures else "energy gain"  # a table has no albedo
    worst = figures.get("albedo_error_worst", figures["energy_gain"])
    checks = (
        (figures.get("psnr", POOR_PSNR) >= POOR_PSNR, f"PSNR is under {POOR_PSNR:g} dB"),
        (figures["smape"] <= POOR_SMAPE, f"SMAPE is over {POOR_SMAPE:.0%}"),
        (worst <= POOR_ALBEDO_ERROR, f"the {kind} is over {POOR_ALBEDO_ERROR:.0%}"),
    )
    return [complaint for passed, complaint in checks if not passed]


def is_current(figures: dict[str, Any]) -> bool:
    """Figures stored without `left_out` ignore delta lobes, and their PSNR is mostly noise. The slice has neither."""
    return "left_out" in figures or "verdict" not in figures
