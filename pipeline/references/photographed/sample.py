"""A flat sample as a reference. It gives the values of its plain maps, and holds what the photographs add to those."""

import logging
from functools import cached_property

import mitsuba as mi

from pipeline.references.base import Facts, Reference
from pipeline.references.mitsuba_bsdf import MitsubaBsdf
from pipeline.references.photographed import checks
from pipeline.references.photographed.capture import Capture
from pipeline.references.photographed.plain_maps import Surveyor, fit_maps
from pipeline.references.photographed.seen import Seen

log = logging.getLogger(__name__)


class FlatSample(MitsubaBsdf):
    """The plain maps of a capture.

    Attributes:
        fitted: The photographs that the maps were fitted to, and that the network may see.
        held_out: Those that only score the result.
        knows_strength: Whether the lamps' strength was given, and so the material's brightness is no guess.
    """

    def __init__(self, capture: Capture, held_out_count: int, strength: float | None) -> None:
        """Fit the maps, and name the photographs that disagree with them. `strength` is as `PlainMaps` has it."""
        held_out = capture.best_surrounded(held_out_count)
        fitted = [photo for photo in range(len(capture)) if photo not in held_out]
        surveyor = Surveyor(capture, fitted)
        survey = surveyor.survey(strength)
        maps = fit_maps(capture, fitted, survey)

        if axes := checks.flipped_axes(surveyor, survey):
            log.warning(
                f"The photographs fit far better with the {axes} of all cameras and lamps flipped. "
                "x must point to the pictures' right, and y to their top."
            )
        elif faulty := checks.left_out(capture.names, checks.faulty_photographs(capture, maps)):
            fitted, held_out = ([photo for photo in some if photo not in faulty] for some in (fitted, held_out))
            maps = fit_maps(capture, fitted, Surveyor(capture, fitted).survey(strength))

        super().__init__(mi.load_dict(maps.description()), digest=capture.digest, is_set_of_maps=True)
        self.facts = Facts(is_noisy=False, is_textured=True)  # even if its maps came out even
        self.capture = capture
        self.maps = maps
        self.fitted = fitted
        self.held_out = held_out
        self.knows_strength = strength is not None

    @cached_property
    def seen(self) -> Seen:
        return Seen(self.capture, self.fitted, self.maps)

    def after_probe(self, is_noisy: bool) -> Reference:
        return self
