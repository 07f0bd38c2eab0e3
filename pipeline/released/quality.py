"""What `pipeline.quality` offered before its results were dataclasses. A function with `self` becomes a method."""

import dataclasses
from typing import Any

import numpy as np

from pipeline.quality import assessment, domain_plots, swatch
from pipeline.quality.albedo import Albedo
from pipeline.quality.at_points import value_metrics
from pipeline.quality.images import Preview
from pipeline.quality.metrics import Metrics, value_errors
from pipeline.quality.pair import Pair
from pipeline.quality.render_metrics import RenderMetrics
from pipeline.sampling.all_directions import AllDirections
from pipeline.sampling.source import Source


class Assessment(assessment.Assessment):
    def __init__(self, figures: dict[str, Any], albedo: Albedo | None = None, sphere: Preview | None = None) -> None:
        super().__init__(Metrics.of(figures), albedo, sphere)


def errors(reference: np.ndarray, fit: np.ndarray) -> dict[str, float]:
    return value_errors(reference, fit).as_dict()


def held_out(pair: Pair, count: int) -> dict[str, float]:
    return value_metrics(pair, count).as_dict()


def compare_halves(reference: np.ndarray, neural: np.ndarray) -> dict[str, Any]:
    return dataclasses.asdict(RenderMetrics.between(reference, neural))


@property  # type: ignore[misc]
def whole(self: Pair) -> AllDirections:
    return AllDirections(self.material)


def sides(self: Pair) -> list[float]:
    return self.material.traits.sides()


def faces(self: Pair) -> list[float]:
    return self.material.traits.faces()


def lit_swatch(pair: Pair, source: Source, size: int) -> np.ndarray:
    preview = swatch.shade_swatch(pair, size)
    return np.stack([preview.reference, preview.fit])


def error_over_uv(pair: Pair, source: Source, size: int) -> np.ndarray:
    return swatch.error_map(pair, size)


def levels_and_uv(pair: Pair, source: Source, levels: dict[str, Any]) -> bytes:
    return domain_plots.plot_levels(pair, Metrics.of({"levels": levels})).png


def over_ranges(pair: Pair, family: object) -> tuple[bytes, dict[str, Any] | None]:
    return domain_plots.plot_ranges(pair, Metrics())


def by_member(name: str, each: dict[str, Any]) -> bytes:
    return domain_plots.plot_members(name, Metrics.of({"each": each})).png
