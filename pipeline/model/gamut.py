"""The colour space in which a network works.

A colour that is more saturated than sRGB's primaries has a negative channel in sRGB, as many measured materials do. The
network's output is an exponential, and so is never negative. Such a material is therefore fitted in a wider gamut, in
which all its colours are positive, and the network's values are turned back into sRGB.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.model import fields
from pipeline.model.ops import Array, Vector

MAX_MARGIN = 32.0


def decode_srgb(values: np.ndarray) -> np.ndarray:
    """Return the linear values that these stand for, in an image or a colour that is stored with sRGB's curve."""
    return np.where(values <= 0.04045, values / 12.92, ((np.maximum(values, 0) + 0.055) / 1.055) ** 2.4)


def encode_srgb(values: np.ndarray) -> np.ndarray:
    """Undo `decode_srgb`."""
    return np.where(values <= 0.0031308, 12.92 * values, 1.055 * np.maximum(values, 0) ** (1 / 2.4) - 0.055)


@dataclass(frozen=True)
class Gamut:
    """A linear map of sRGB, which adds a multiple of the colour's brightness to each channel.

    It is linear so that a mean of colours, as in a noisy estimate or a MIP level, is the same in both spaces.

    Attributes:
        margins: That multiple, for red, green and blue. So a channel may be as low as -margin × brightness in sRGB.
        weights: The brightness is the sum of the sRGB channels, each times its weight.
    """

    margins: tuple[float, ...] = (0.0, 0.0, 0.0)
    weights: tuple[float, ...] = (0.0, 0.0, 0.0)

    @property
    def is_wide(self) -> bool:
        """Whether it is anything but sRGB itself."""
        return any(self.margins)

    def _shifted(self, colour: Iterable[Array], factor: float) -> list[Array]:
        """Add `factor` × margin × brightness to each channel. Terms that are zero cost nothing."""
        channels = list(colour)
        terms = [channel * weight for channel, weight in zip(channels, self.weights, strict=True) if weight]
        if not terms:
            return channels
        brightness = sum(terms[1:], terms[0])
        return [
            channel + brightness * (factor * margin) if margin else channel
            for channel, margin in zip(channels, self.margins, strict=True)
        ]

    def from_srgb(self, colour: Vector) -> list[Array]:
        """Return the three channels of an sRGB colour in this gamut."""
        return self._shifted(colour, 1.0)

    def to_srgb(self, colour: Vector) -> list[Array]:
        """Undo `from_srgb`, which has also multiplied the brightness by a constant."""
        growth = 1 + sum(margin * weight for margin, weight in zip(self.margins, self.weights, strict=True))
        return self._shifted(colour, -1 / growth)


SRGB = Gamut()


def parse_gamut(entry: dict[str, Any]) -> Gamut:
    def three_numbers(key: str, highest: float) -> tuple[float, ...]:
        name = f"gamut's {key}"
        red, green, blue = fields.sequence(name, fields.mapping("gamut", entry)[key])
        return tuple(fields.number(name, number, 0, highest) for number in (red, green, blue))

    return Gamut(three_numbers("margins", MAX_MARGIN), three_numbers("weights", 1))
