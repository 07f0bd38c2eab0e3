"""Comparing two images, as a display shows them."""

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ERROR_GAIN = 10
MIN_PANEL_HEIGHT = 128
LABEL_HEIGHT = 22


def display(linear: np.ndarray) -> np.ndarray:
    return np.clip(linear, 0, 1) ** (1 / 2.2)


def decibels(mean_square: float) -> float:
    return float(-10 * np.log10(max(mean_square, 1e-12)))


def psnr(reference: np.ndarray, image: np.ndarray) -> float:
    return decibels(np.mean((display(reference) - display(image)) ** 2))


def error(reference: np.ndarray, image: np.ndarray) -> np.ndarray:
    return np.minimum(ERROR_GAIN * np.abs(display(reference) - display(image)), 1)


def comparison(reference: np.ndarray, image: np.ndarray) -> dict[str, np.ndarray]:
    return {"reference": display(reference), "neural": display(image), f"error x{ERROR_GAIN}": error(reference, image)}


def labelled_row(panels: Mapping[str, np.ndarray]) -> bytes:
    """A PNG of equally large images with values from 0 to 1, each under its name. Wide ones are stacked."""
    height, width = next(iter(panels.values())).shape[:2]
    if len(panels) > 1 and width > 2 * height:
        return _encoded(Image.fromarray(np.vstack([np.asarray(_labelled({name: x})) for name, x in panels.items()])))
    return _encoded(_labelled(panels))


def _labelled(panels: Mapping[str, np.ndarray]) -> Image.Image:
    pixels = np.rint(255 * np.nan_to_num(np.hstack(list(panels.values())))).astype(np.uint8)
    zoom = -(-MIN_PANEL_HEIGHT // len(pixels))
    picture = Image.fromarray(np.pad(pixels.repeat(zoom, 0).repeat(zoom, 1), ((LABEL_HEIGHT, 0), (0, 0), (0, 0))))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
    for index, name in enumerate(panels):
        centre = ((index + 0.5) * picture.width / len(panels), LABEL_HEIGHT / 2)
        draw.text(centre, name, "white", font, anchor="mm")
    return picture


def _encoded(picture: Image.Image) -> bytes:
    png = io.BytesIO()
    picture.save(png, "PNG")
    return png.getvalue()


def to_png(figure: "Figure") -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110)
    return png.getvalue()
