"""Scoring the fit of an object, by rendering photographs that it has not seen."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pipeline.frameworks.traced_network import TracedModel
from pipeline.model.gamut import encode_srgb
from pipeline.quality import images
from pipeline.quality.held_out_photographs import MOST_SCORED, Compared, Comparison
from pipeline.quality.metrics import value_errors
from pipeline.quality.pair import Pair, on_arrays
from pipeline.quality.plots import Plot, new_figure
from pipeline.references.object_scene.cameras import Pixels
from pipeline.references.object_scene.coverage import Coverage
from pipeline.references.object_scene.directions import STRATA
from pipeline.references.object_scene.material import PhotographedObject
from pipeline.references.object_scene.transport import Guess
from pipeline.references.rows import Rows

SCORED_PIXELS = 2**14  # at most, in all photographs together
LANES = 6 * STRATA
LEAST_ERROR = 0.1  # of the error with the render's noise. What is left under that cannot be told from the noise.
DARKEST_WHITE = 0.05  # The pictures are shown as they are, if this is under the object's brighter pixels
BRIGHTEST_WHITE = 4.0  # and this is over them.


def _thinned(pixels: Pixels, count: int) -> tuple[Pixels, np.ndarray]:
    """Return about `count` pixels of one photograph, one for each cell of a grid, and their cells' x and y [N, 2]."""
    stride = math.ceil(math.sqrt(len(pixels.place) / count))
    cells = ((pixels.place[:, 1:] - pixels.place[:, 1:].min(axis=0)) // stride).astype(int)
    firsts = np.unique(cells[:, 1] * (cells[:, 0].max() + 1) + cells[:, 0], return_index=True)[1]
    return pixels.at(firsts), cells[firsts]


def _psnr(halves: np.ndarray, photograph: np.ndarray) -> float:
    """The product of two independent renders' errors leaves their noise out. That of the photograph stays."""
    first, second, both = (encode_srgb(np.clip(x, 0, 1)) - encode_srgb(photograph) for x in (*halves, halves.mean(0)))
    return images.decibels(max(float((first * second).mean()), LEAST_ERROR * float(np.square(both).mean())))


def _compare(pair: Pair, recovered: PhotographedObject, photo: int, count: int, guess: Guess) -> Compared:
    pixels, cells = _thinned(recovered.shoot.of_photos([photo]), count)
    known = recovered.shoot.known
    bright = float(np.quantile(recovered.pixels.some(count).radiance, 0.9))
    unit = 1.0 if DARKEST_WHITE < bright < BRIGHTEST_WHITE or bright <= 0 else 2 * bright

    def rendered(guess: Guess, values: Callable[[Rows], np.ndarray]) -> np.ndarray:
        """Return two independent renders [2, N, 3], which clip where the photograph does."""

        def block(places: np.ndarray) -> np.ndarray:
            rows = known.paths(places, LANES, guess, seed=2).as_rows(places, recovered.plain.is_textured)
            return rows.halves(values(rows)).swapaxes(0, 1)

        halves = known.in_blocks(block, pixels.place, LANES).swapaxes(0, 1)
        return np.where(pixels.is_clipped, np.clip(halves, 0, pixels.radiance), np.maximum(halves, 0)) / unit

    def of_fit(rows: Rows) -> np.ndarray:
        terms = rows.spread_out()
        return on_arrays(pair.net, terms.wi, terms.wo, terms.point)

    def picture(radiance: np.ndarray) -> np.ndarray:
        image = np.zeros((*cells.max(axis=0)[::-1] + 1, 3), np.float32)
        image[cells[:, 1], cells[:, 0]] = radiance
        return image

    photograph = np.maximum(pixels.radiance, 0) / unit
    fit = rendered(guess, of_fit)
    plain = rendered(recovered.plain.guess, recovered.plain_values)
    psnr, of_plain = (_psnr(halves, np.minimum(photograph, 1)) for halves in (fit, plain))
    metrics = value_errors(photograph, fit.mean(axis=0)).replace(psnr=psnr, psnr_of_plain_maps=of_plain)
    return Compared(picture(photograph), picture(fit.mean(axis=0)), picture(plain.mean(axis=0)), metrics)


def compare_photographs(pair: Pair, recovered: PhotographedObject, photos: Sequence[int]) -> Comparison:
    """Render these photographs with the fit and with the plain model."""
    guess = recovered.plain.guess
    if recovered.lights_itself and pair.model and pair.model.graph.stages:
        guess = guess._replace(value=TracedModel.of(pair.model).at_uv)
    scored = photos[:: -(-len(photos) // MOST_SCORED)]
    each = {recovered.shoot.names[x]: _compare(pair, recovered, x, SCORED_PIXELS // len(scored), guess) for x in scored}
    return Comparison(each, "plain model")


def plot_coverage(name: str, coverage: Coverage) -> Plot:
    """Plot the cells of directions that the photographs show."""
    figure = new_figure(5.5, 5.5, f"{name}: the directions that were seen, in green")
    axes = figure.subplots()
    colours = np.where(coverage.is_seen[..., None], [0.35, 0.65, 0.4], [0.92, 0.92, 0.92])
    axes.imshow(colours, origin="lower", extent=(0, 180, 0, 90), aspect="auto")
    axes.set(xlabel="angle between the light and the camera (degrees)", ylabel="half angle (degrees)")
    axes.set_title("Highlights lie along the bottom. Pairs at the top right are rare.", fontsize="medium")
    return Plot(images.to_png(figure), {"is_seen": coverage.is_seen.tolist()})
