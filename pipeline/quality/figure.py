"""The figure that compares methods: for each material and method, a render, two insets and a map of the error."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter
from matplotlib.transforms import Bbox

from pipeline.quality import images
from pipeline.quality.shots import Shot

# Lengths are in inches. Both columns of a journal's page are about 7 wide.
PAGE_WIDTH = 7.0
PANEL_WIDTHS = (1.0, 1.7)  # the least and the most
MARGIN = 0.18  # for the material's name
GAP = 0.035
LINE = 0.125
CAPTION_LINES = 3
LETTERS_PER_INCH = 17
DPI = 300
STYLE: Any = {"font.family": ["STIXGeneral", "DejaVu Sans"], "font.size": 7.5, "text.parse_math": False}

INSET_SHARE = 1 / 7  # of the picture's height
INSET_PURITY = 8  # The share of an inset that shows the material counts to this power.
INSET_COLOURS = ("#ff8c00", "#00a2e8")
ERROR_QUANTILE = 0.995  # A row's scale of errors reaches at least this far.
ERROR_SCALES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0)


@dataclass(frozen=True)
class Panel:
    """One method's render of one material, held to the reference."""

    label: str
    shot: Shot
    size: int | None  # in bytes
    psnr: float
    flip: np.ndarray | None  # [height, width], or None where FLIP is not installed

    @property
    def mean_flip(self) -> float | None:
        return None if self.flip is None else float(self.flip.mean())


class FigureRow(NamedTuple):
    material: str
    titles: list[str]  # of the methods
    is_material: np.ndarray  # [height, width]: whether a pixel shows it
    reference: Shot
    source: Panel  # the material itself, with the same allowance as the methods
    methods: list[Panel | None]  # A method that has no fit of this material leaves a gap.

    @property
    def fits(self) -> list[Panel]:
        return [panel for panel in self.methods if panel]

    def error_map(self, panel: Panel) -> np.ndarray:
        if panel.flip is not None:
            return panel.flip
        return np.abs(images.display(panel.shot.image) - images.display(self.reference.image)).mean(axis=-1)


class Window(NamedTuple):
    """A square of pixels."""

    top: int
    left: int
    side: int

    def of(self, image: np.ndarray) -> np.ndarray:
        return image[self.top : self.top + self.side, self.left : self.left + self.side]


def _box_means(image: np.ndarray, side: int) -> np.ndarray:
    """Return the mean of each window, by its top left pixel."""
    sums = np.pad(image, ((1, 0), (1, 0))).cumsum(axis=0, dtype=np.float64).cumsum(axis=1)
    return (sums[side:, side:] - sums[:-side, side:] - sums[side:, :-side] + sums[:-side, :-side]) / side**2


def inset_windows(row: FigureRow) -> list[Window]:
    """Return two places on the material: where the methods together err most, and where it has the most detail."""
    side = max(round(INSET_SHARE * len(row.reference.image)), 2)
    error = np.mean([row.error_map(panel) for panel in row.fits], axis=0)
    detail = np.hypot(*np.gradient(images.display(row.reference.image).mean(axis=-1)))
    windows: list[Window] = []
    for interest in (error, detail):
        means = _box_means(interest, side) * _box_means(row.is_material, side) ** INSET_PURITY
        for top, left, _ in windows:
            means[max(top - side, 0) : top + side + 1, max(left - side, 0) : left + side + 1] = -1
        top, left = map(int, np.unravel_index(means.argmax(), means.shape))
        windows.append(Window(top, left, side))
    return windows


class _Sheet:
    """A figure on which things are placed in inches from its top left corner.

    It is one inch high, and what is drawn reaches far below that. The box that is saved takes it all in.
    """

    def __init__(self, columns: int) -> None:
        self.panel_width = float(np.clip((PAGE_WIDTH - MARGIN) / columns - GAP, *PANEL_WIDTHS))
        self.figure = Figure(figsize=(self.left_of(columns), 1))

    def left_of(self, column: int) -> float:
        return MARGIN + column * (self.panel_width + GAP)

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        page_width = self.figure.get_figwidth()
        return self.figure.add_axes((left / page_width, 1 - top - height, width / page_width, height))

    def picture(self, pixels: np.ndarray, left: float, top: float, width: float, **colouring: Any) -> Axes:
        axes = self.axes(left, top, width, width * pixels.shape[0] / pixels.shape[1])
        axes.imshow(pixels, interpolation="none", aspect="auto", **colouring)  # A PDF then holds the very pixels.
        axes.set_axis_off()
        return axes

    def text(self, text: str, column: int, top: float, **style: Any) -> None:
        middle = (self.left_of(column) + self.panel_width / 2) / self.figure.get_figwidth()
        self.figure.text(middle, 1 - top, text, ha="center", va="center", **style)


def _frame(axes: Axes, window: Window, colour: str, width: float) -> None:
    corner = (window.left - 0.5, window.top - 0.5)
    axes.add_patch(Rectangle(corner, window.side, window.side, fill=False, edgecolor=colour, linewidth=width))


def _draw_render(sheet: _Sheet, shot: Shot, windows: list[Window], column: int, top: float) -> float:
    """Draw a picture over its insets, and return where they end."""
    pixels = images.display(np.nan_to_num(shot.image))
    left = sheet.left_of(column)
    whole = sheet.picture(pixels, left, top, sheet.panel_width)
    top += sheet.panel_width * pixels.shape[0] / pixels.shape[1] + GAP
    side = (sheet.panel_width - GAP) / 2
    for index, (window, colour) in enumerate(zip(windows, INSET_COLOURS, strict=True)):
        _frame(whole, window, colour, 0.6)
        inset = sheet.picture(window.of(pixels), left + index * (side + GAP), top, side)
        _frame(inset, Window(0, 0, window.side), colour, 1.8)
    return top + side + GAP


def _caption(panel: Panel) -> list[str]:
    of_flip = "" if panel.mean_flip is None else f"FLIP {panel.mean_flip:.4f}"
    of_size = "" if panel.size is None else ", " + EngFormatter(unit="B")(float(f"{panel.size:.3g}"))
    return [of_flip, f"{panel.shot.spp:,} spp in {panel.shot.seconds:.2f} s", f"{panel.psnr:.1f} dB{of_size}"]


def _draw_titles(sheet: _Sheet, titles: list[str], top: float) -> float:
    wrapped = [textwrap.wrap(title, round(LETTERS_PER_INCH * sheet.panel_width)) for title in titles]
    bottom = top + LINE * max(map(len, wrapped))
    for column, lines in enumerate(wrapped):
        for index, line in enumerate(reversed(lines)):
            sheet.text(line, column, bottom - (index + 0.5) * LINE, size=8.5)
    return bottom + GAP


def _draw_row(sheet: _Sheet, row: FigureRow, top: float) -> float:
    """Draw a material's pictures, and return where they end."""
    windows = inset_windows(row)
    panels = {column: panel for column, panel in enumerate([row.source, *row.methods], start=1) if panel}
    reach = max(np.quantile(row.error_map(panel), ERROR_QUANTILE) for panel in panels.values())
    scale = next((scale for scale in ERROR_SCALES if scale >= reach), ERROR_SCALES[-1])
    best = min(row.fits, key=lambda panel: float(row.error_map(panel).mean())) if len(row.fits) > 1 else None

    maps_top = _draw_render(sheet, row.reference, windows, 0, top)
    map_height = sheet.panel_width * row.reference.image.shape[0] / row.reference.image.shape[1]
    bottom = maps_top + map_height
    for column, panel in panels.items():
        _draw_render(sheet, panel.shot, windows, column, top)
        left = sheet.left_of(column)
        errors = sheet.picture(row.error_map(panel), left, maps_top, sheet.panel_width, cmap="magma", clim=(0, scale))
        for index, line in enumerate(_caption(panel)):
            is_bold = panel is best and index == 0
            sheet.text(line, column, bottom + GAP + (index + 0.5) * LINE, weight="bold" if is_bold else "normal")
    for column, method in enumerate(row.methods, start=2):
        if not method:
            sheet.text("no fit", column, (top + bottom) / 2, style="italic", color="grey")

    # The reference has no error, so the scale of the others' takes its place.
    place = sheet.axes(sheet.left_of(1) - 3 * GAP, maps_top + LINE / 2, 2 * GAP, max(map_height - LINE, LINE))
    bar = sheet.figure.colorbar(errors.images[0], place, ticks=[0, scale], format="{x:g}", ticklocation="left")
    bar.set_label("error" if row.source.flip is None else "FLIP", labelpad=0)
    place.set_frame_on(False)
    sheet.text(f"{row.reference.spp:,} spp", 0, bottom + GAP + 1.5 * LINE)

    middle = (MARGIN / 2 / sheet.figure.get_figwidth(), 1 - (top + bottom) / 2)
    sheet.figure.text(*middle, row.material, rotation=90, ha="center", va="center", size=8.5)
    return bottom + CAPTION_LINES * LINE + 3 * GAP


def comparison_figure(rows: Sequence[FigureRow]) -> dict[str, bytes]:
    """Return the figure as "pdf" and as "png". A column's title is repeated only where it changes."""
    with rc_context(STYLE):
        sheet = _Sheet(columns=2 + max(len(row.methods) for row in rows))
        top = GAP
        above: dict[int, str] = {}
        for row in rows:
            titles = ["reference", row.source.label, *row.titles]
            new = [title if title != above.get(column) else "" for column, title in enumerate(titles)]
            above |= enumerate(titles)
            top = _draw_row(sheet, row, _draw_titles(sheet, new, top))

        page = Bbox([[0, 1 - top], [sheet.figure.get_figwidth(), 1]])
        return {
            "pdf": images.to_pdf(sheet.figure, bbox_inches=page),
            "png": images.to_png(sheet.figure, DPI, bbox_inches=page),
        }
