"""Scoring a fit on photographs that it has not seen, beside the plain maps and the nearest photograph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.model.gamut import encode_srgb
from pipeline.quality import images
from pipeline.quality.images import Preview
from pipeline.quality.metrics import Metrics, value_errors
from pipeline.quality.pair import Pair
from pipeline.quality.plots import Plot, new_figure
from pipeline.references.photographed.capture import MISSING
from pipeline.references.photographed.sample import FlatSample
from pipeline.sampling.photographed import Photographed

LONGEST_SIDE = 400  # A larger picture is scored and shown at every second or third pixel, and so on.
MOST_SCORED = 12
GAINS = np.geomspace(1 / 2, 2, 41)
GAIN_STRIDE = 7  # pixels
GAP = 4  # rows of pixels between two pictures


def _shown(radiance: np.ndarray) -> np.ndarray:
    return encode_srgb(np.clip(radiance, 0, 1))


def _at_best_gain(radiance: np.ndarray, photograph: np.ndarray) -> np.ndarray:
    """Nobody knows how strong the lamp of a held-out photograph was, so each prediction gets the gain that suits it."""
    some, goal = (picture.reshape(-1, 3)[::GAIN_STRIDE] for picture in (radiance, _shown(photograph)))
    return radiance * GAINS[np.argmin([np.square(_shown(gain * some) - goal).sum() for gain in GAINS])]


class Compared(NamedTuple):
    """One photograph and its two predictions, each a radiance [height, width, 3] that is zero where it is masked."""

    photograph: np.ndarray
    fit: np.ndarray
    plain_maps: np.ndarray
    metrics: Metrics


def _compare(pair: Pair, dataset: Photographed, photo: int) -> Compared:
    sample = dataset.sample
    capture = sample.capture
    stride = -(-max(capture.height, capture.width) // LONGEST_SIDE)
    texels = np.arange(capture.height * capture.width).reshape(capture.height, -1)[::stride, ::stride]
    rows, light, flags = dataset.pixels_of(np.full(texels.size, photo), texels.ravel())
    is_valid = flags != MISSING

    others = [other for other in sample.fitted if other != photo]
    nearest = others[int(capture.distances([photo], others).argmin())]
    rivals = (sample.maps.rendered(capture, [photo], texels), capture.pixels_at([nearest], texels)[..., :3])
    photograph = rows.value * light * is_valid[:, None]
    predictions = [
        _at_best_gain(radiance.reshape(-1, 3) * is_valid[:, None], photograph)
        for radiance in (pair.fit_on(rows) * light, *rivals)
    ]
    errors = [np.square(_shown(x) - _shown(photograph)).sum() / max(3 * is_valid.sum(), 1) for x in predictions]
    of_fit, of_maps, of_nearest = map(images.decibels, errors)
    is_exact = flags == 0
    metrics = value_errors(rows.value[is_exact], (predictions[0] / light)[is_exact])
    metrics = metrics.replace(psnr=of_fit, psnr_of_plain_maps=of_maps, psnr_of_nearest=of_nearest)
    fit, plain_maps = (x.reshape(*texels.shape, 3) for x in predictions[:2])
    return Compared(photograph.reshape(fit.shape), fit, plain_maps, metrics)


@dataclass(frozen=True)
class Comparison:
    """The photographs that a fit is scored on, by their names."""

    each: dict[str, Compared]
    rival: str = "plain maps"

    @classmethod
    def of(cls, pair: Pair, dataset: Photographed, photos: Sequence[int]) -> "Comparison":
        scored = photos[:: -(-len(photos) // MOST_SCORED)]
        return cls({dataset.sample.capture.names[photo]: _compare(pair, dataset, photo) for photo in scored})

    @property
    def metrics(self) -> Metrics:
        """Those of each photograph, and their means."""
        each = {name: compared.metrics for name, compared in self.each.items()}
        stored = [metrics.as_dict() for metrics in each.values()]
        return Metrics.of({key: float(np.mean([one[key] for one in stored])) for key in stored[0]}).replace(each=each)

    @property
    def preview(self) -> Preview:
        """A row for each photograph."""

        def column(index: int) -> np.ndarray:
            pictures = [one[:3][index] for one in self.each.values()]
            width = max(picture.shape[1] for picture in pictures)
            return np.vstack([np.pad(x, ((0, GAP), (0, width - x.shape[1]), (0, 0))) for x in pictures])[:-GAP]

        return Preview(column(0), column(1), "photographs", {self.rival: column(2)}, reference_name="photograph")


def plot_directions(name: str, sample: FlatSample) -> Plot:
    """Plot where the cameras and the lamps were, as seen from above."""
    figure = new_figure(9, 4.8, f"{name}: the directions that were seen")
    figure_axes = figure.subplots(1, 2, subplot_kw={"projection": "polar"})
    held_out = np.hstack(sample.capture.central_directions)[list(sample.held_out)]
    for axes, title, first in zip(figure_axes, ("cameras", "lamps"), (0, 3), strict=True):
        for pairs, label, marker in ((sample.seen.pairs, "fitted", "."), (held_out, "held out", "x")):
            x, y, z = pairs[:, first : first + 3].T
            axes.plot(np.arctan2(y, x), np.degrees(np.arccos(np.clip(z, 0, 1))), marker, label=label)
        axes.set(title=title, ylim=(0, 90))
        axes.set_yticks([30, 60], ["30°", "60°"])
        axes.set_xticks([0, np.pi / 2], ["x", "y"])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return Plot(images.to_png(figure))
