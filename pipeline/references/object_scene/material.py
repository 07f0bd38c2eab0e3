"""A photographed object as a reference. It gives the values of its plain model, and holds the pixels to train on."""

import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError
from pipeline.frameworks.host import on_host
from pipeline.model.gamut import SRGB, Gamut
from pipeline.references.base import Reference
from pipeline.references.mitsuba_bsdf import MitsubaBsdf
from pipeline.references.object_scene import checks, colour_map
from pipeline.references.object_scene.cameras import Pixels
from pipeline.references.object_scene.coverage import Coverage
from pipeline.references.object_scene.plain_model import GREY, LANES, SURVEYED_PIXELS, fit_uniform
from pipeline.references.object_scene.transport import KnownScene
from pipeline.references.photographed.checks import dark_among, left_out
from pipeline.references.rows import Rows

log = logging.getLogger(__name__)

FEWEST_PIXELS = 16
NOTABLE_RETURNS = 0.005  # If more paths than these meet the object again, the network shades those bounces.
IMPOSSIBLE_COLOUR = 1.3
# A channel gets room to be negative if it is under so much of the pixel's mean, in so many of the pixels.
SATURATED = 0.03
SATURATED_FRACTION = 0.03
MARGIN = 0.5


@dataclass(frozen=True, eq=False)
class Shoot:
    """A scene and its photographs, as they were read.

    Attributes:
        names: Of each sensor's image file.
        sketches: Each whole photograph, small.
    """

    known: KnownScene
    names: Sequence[str]
    pixels: Pixels
    sketches: list[checks.Sketch]
    digest: str

    def of_photos(self, photos: Sequence[int]) -> Pixels:
        return self.pixels.at(np.isin(self.pixels.photo, photos))


def _exposed_alike(shoot: Shoot, exposures: list[float | None]) -> Shoot:
    """Return the photographs in the unit of the scene's emitters. One with no background is taken to be as most are."""
    usual = float(np.median([exposure for exposure in exposures if exposure] or [1.0]))
    gains = np.array([exposure or usual for exposure in exposures], np.float32)
    if (gains == 1).all():
        return shoot
    times = f"{gains.min():.3g}" if gains.max() < 1.05 * gains.min() else f"{gains.min():.3g} to {gains.max():.3g}"
    log.warning(f"The photographs' backgrounds are {times} times as bright as the scene's, so each is divided by that.")
    pixels = shoot.pixels._replace(radiance=shoot.pixels.radiance / gains[shoot.pixels.photo, None])
    return dataclasses.replace(shoot, pixels=pixels)


class PhotographedObject(MitsubaBsdf):
    """The plain model of a shoot.

    Attributes:
        fitted: The photographs that the plain model was fitted to, and that the network may see.
        held_out: Those that only score the result.
        pixels: Those of `fitted`.
        knows_exposure: Whether a background has confirmed the brightness.
    """

    def __init__(self, shoot: Shoot, held_out_count: int, is_textured: bool | None) -> None:
        """Fit the plain model, and name the photographs that disagree with the scene."""
        known = shoot.known
        photos = np.unique(shoot.pixels.photo).tolist()

        # A first model shows what each sensor should see. Errors are relative, so one dark picture would blacken it.
        light = np.array([sketch.light_in(sketch.radiance) for sketch in shoot.sketches])
        bright = sorted(set(photos) - dark_among(light).keys())
        plain = fit_uniform(known, shoot.of_photos(bright or photos), GREY)
        renders = [checks.rendered(known, photo, sketch, plain.guess) for photo, sketch in enumerate(shoot.sketches)]
        pairs = list(zip(shoot.sketches, renders, strict=True))
        exposures = [checks.exposure_of(*pair) for pair in pairs]
        dark = dark_among(light, np.array([sketch.light_in(render) for sketch, render in pairs]))
        dark = {photo: fault for photo, fault in dark.items() if not exposures[photo]}  # The others can be scaled.
        faulty = left_out(shoot.names, checks.faults_of(shoot.sketches, renders) | dark)
        exposures = [None if photo in faulty else exposure for photo, exposure in enumerate(exposures)]
        shoot = _exposed_alike(shoot, exposures)

        photos = [photo for photo in photos if photo not in faulty]
        count = min(held_out_count, len(photos) // 2)
        held_out = [photos[(number + 1) * len(photos) // count - 1] for number in range(count)]
        fitted = [photo for photo in photos if photo not in held_out]
        pixels = shoot.of_photos(fitted)
        if len(pixels.place) < FEWEST_PIXELS or pixels.radiance.max() <= 0:
            raise PipelineError("The object is black, or all but unseen, in the photographs that are left to fit.")

        plain = fit_uniform(known, pixels, plain)
        if plain.wanted > IMPOSSIBLE_COLOUR:
            log.warning("The object is brighter than any material under these emitters. Check their strength.")
        uv = np.nan_to_num(known.surface_at(pixels.place))
        if colour_map.looks_textured(known, pixels, uv, plain) if is_textured is None else is_textured:
            plain = colour_map.fit_map(known, pixels, uv, plain)

        description = plain.description()
        if known.is_two_sided:
            description = {"type": "twosided", "bsdf": description}
        super().__init__(mi.load_dict(description), digest=shoot.digest)
        self.shoot = shoot
        self.plain = plain
        self.fitted = fitted
        self.held_out = held_out
        self.pixels = pixels
        self.knows_exposure = any(exposures)

    def plain_values(self, pixels: Rows) -> np.ndarray:
        """Return the plain model's f·cos at `pixels.spread_out()`."""
        terms = pixels.spread_out()
        uv = np.zeros((len(terms.wi), 2)) if terms.point is None else terms.point[:, :2]
        return on_host(self.plain.value, terms.wi, terms.wo, uv)

    @cached_property
    def _survey(self) -> tuple[Coverage, bool]:
        pixels = self.pixels.some(SURVEYED_PIXELS)
        paths = self.shoot.known.paths(pixels.place, LANES, self.plain.guess)
        rows = paths.as_rows(pixels.radiance, self.plain.is_textured)
        return Coverage(rows, self.plain_values(rows)), bool(paths.returns.numpy().mean() > NOTABLE_RETURNS)

    @property
    def coverage(self) -> Coverage:
        return self._survey[0]

    @property
    def lights_itself(self) -> bool:
        """Whether light that has left the object comes back to it."""
        return self._survey[1]

    @cached_property
    def gamut(self) -> Gamut:
        """Photographs cut a negative channel off at zero, and that is all they show of a colour beyond sRGB."""
        radiance = self.pixels.some(16 * SURVEYED_PIXELS).radiance
        mean = radiance.mean(axis=1, keepdims=True)
        is_saturated = (radiance < SATURATED * mean) & (mean > 0.1 * mean.mean())
        margins = tuple(MARGIN * (fraction > SATURATED_FRACTION) for fraction in is_saturated.mean(axis=0).tolist())
        return Gamut(margins, (0.25, 0.5, 0.25)) if any(margins) else SRGB

    def after_probe(self, is_noisy: bool) -> Reference:
        return self
