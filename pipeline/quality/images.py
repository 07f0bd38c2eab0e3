"""Comparing two images as a display shows them, and writing pictures."""

import io
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ERROR_GAIN = 10
MIN_PANEL_HEIGHT = 128
LABEL_HEIGHT = 22


@dataclass(frozen=True)
class Preview:
    """A material and its fit, shaded alike."""

    reference: np.ndarray  # [size, size, 3], linear
    fit: np.ndarray  # [size, size, 3], linear
    name: str = "sphere"  # of the shape
    rivals: Mapping[str, np.ndarray] = field(default_factory=dict)  # the same picture by simpler methods, by name
    reference_name: str = "reference"

    def panels(self) -> dict[str, np.ndarray]:
        """Return what to show, by its labels."""
        rivals = {name: display(image) for name, image in self.rivals.items()}
        return comparison(self.reference, self.fit, self.reference_name) | rivals


def display(linear: np.ndarray) -> np.ndarray:
    """Return linear radiance as a display's values, from 0 to 1."""
    return np.clip(linear, 0, 1) ** (1 / 2.2)


def decibels(mean_square: float) -> float:
    """Return the PSNR of a mean squared error."""
    return float(-10 * np.log10(max(mean_square, 1e-12)))


def psnr(reference: np.ndarray, image: np.ndarray) -> float:
    """Return the PSNR between two linear images, on a display."""
    return decibels(np.mean((display(reference) - display(image)) ** 2))


def error(reference: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return the difference of two linear images on a display, brightened so that it shows."""
    return np.minimum(ERROR_GAIN * np.abs(display(reference) - display(image)), 1)


def comparison(reference: np.ndarray, image: np.ndarray, name: str = "reference") -> dict[str, np.ndarray]:
    """Return the three panels that compare two linear images, by their labels."""
    return {name: display(reference), "neural": display(image), f"error x{ERROR_GAIN}": error(reference, image)}


def _labelled(panels: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the panels side by side as bytes, each under its label. Small ones are enlarged."""
    pixels = np.rint(255 * np.nan_to_num(np.hstack(list(panels.values())))).astype(np.uint8)
    zoom = math.ceil(MIN_PANEL_HEIGHT / len(pixels))
    pixels = pixels.repeat(zoom, axis=0).repeat(zoom, axis=1)
    picture = Image.fromarray(np.pad(pixels, ((LABEL_HEIGHT, 0), (0, 0), (0, 0))))

    draw = ImageDraw.Draw(picture)
    for index, label in enumerate(panels):
        centre = ((index + 0.5) * picture.width / len(panels), LABEL_HEIGHT / 2)
        draw.text(centre, label, "white", ImageFont.load_default(14), anchor="mm")
    return np.asarray(picture)


def labelled_row(panels: Mapping[str, np.ndarray]) -> bytes:
    """Return a PNG of equally large images with values from 0 to 1, each under its label. Wide ones are stacked."""
    height, width = next(iter(panels.values())).shape[:2]
    if width > 2 * height:
        pixels = np.vstack([_labelled({label: panel}) for label, panel in panels.items()])
    else:
        pixels = _labelled(panels)
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG")
    return png.getvalue()


def to_png(figure: "Figure", dpi: int = 110, **options: Any) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=dpi, **options)
    return png.getvalue()


def to_pdf(figure: "Figure", **options: Any) -> bytes:
    """Return a PDF with TrueType fonts, since publishers refuse Matplotlib's default Type 3."""
    from matplotlib import rc_context

    logging.getLogger("fontTools").setLevel(logging.WARNING)  # It tells of every table that it embeds.
    pdf = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None}, **options)
    return pdf.getvalue()
