"""Choosing the gamut that a material is fitted in: sRGB if that will do, and otherwise one that is just wide enough."""

import itertools
from collections.abc import Sequence

import numpy as np

from pipeline.model.gamut import MAX_MARGIN, SRGB, Gamut

ROUNDING = 1e-6  # A value must be under minus this to count as negative.
DARK = 0.01  # As in the loss, a colour counts relative to its own size, unless it is darker than this.
# The light that a margin adds is fitted with about this relative error, which stays when that light is taken off again.
FIT_ERROR = 0.002
MARGINS = np.array([0, *np.geomspace(MAX_MARGIN / 2**12, MAX_MARGIN, 97)], np.float32)
# The weights to try: all that are quarters and add up to 1.
WEIGHTS = [tuple(n / 4 for n in parts) for parts in itertools.product(range(5), repeat=3) if sum(parts) == 4]
MOST_COLOURS = 2**13  # of one material


def negative_fraction(colours: np.ndarray) -> float:
    """Return the fraction of the channels that are negative, among the colours [N, 3] that are not simply black."""
    colours = colours[colours.any(axis=1)]
    return float((colours < -ROUNDING).mean()) if len(colours) else 0.0


def _relative(colours: np.ndarray) -> np.ndarray:
    colours = colours[colours.any(axis=1)]
    colours = colours[np.random.default_rng(0).permutation(len(colours))[:MOST_COLOURS]]
    return colours / (np.abs(colours).max(axis=1, keepdims=True) + DARK)


def _errors(colours: np.ndarray, weights: tuple[float, ...]) -> np.ndarray:
    """Return the error [margins, 3] that each of MARGINS would leave in each channel of some relative colours [N, 3].

    Too small a margin leaves negative values, which are cut off. Too large a one adds light that must be fitted too.
    """
    brightness = colours @ np.array(weights, np.float32)
    is_at_risk = colours.min(axis=1) < 0
    widened = colours[is_at_risk] + MARGINS[:, None, None] * brightness[is_at_risk, None]
    cut_off = np.maximum(-widened, 0).sum(axis=1) / len(colours)
    return cut_off + FIT_ERROR * MARGINS[:, None] * np.abs(brightness).mean()


def choose_gamut(materials: Sequence[np.ndarray]) -> Gamut:
    """Return the gamut with the least error for the worst of some materials, each given by its values [N, 3].

    A value that is negative in all channels is no colour, and no gamut holds it.
    """
    materials = [_relative(colours) for colours in materials if negative_fraction(colours)]
    if not materials:
        return SRGB
    errors = {weights: np.max([_errors(colours, weights) for colours in materials], axis=0) for weights in WEIGHTS}
    weights = min(WEIGHTS, key=lambda weights: errors[weights].min(axis=0).sum())
    margins = tuple(round(float(margin), 4) for margin in MARGINS[errors[weights].argmin(axis=0)])
    return Gamut(margins, weights) if any(margins) else SRGB
