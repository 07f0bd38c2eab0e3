"""The least roughness that a network is asked to fit.

Mitsuba turns an `alpha` of 0 into a lobe that is 0.0001 radians wide and ten million times as high as a diffuse one.
The network's inputs cannot tell directions so near apart, so a fit would get its energy wrong. Such a lobe is fitted as
the narrowest one that the network resolves, which reflects as much, and blurs a reflection by a tenth of a degree.
Mitsuba's `principled` has that same floor of its own, so its `roughness` is always fitted as it is.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mitsuba as mi
import numpy as np

from pipeline.references.lobes.plugin import NARROWEST_FITTED, materials_among
from pipeline.references.textured.bitmaps import linear_texels, stored_like

MIN_ALPHA = 0.001
MIN_VARIED_ALPHA = 0.003  # in a family or a texture of alpha, whose network must cover all wider lobes too
ALPHAS = ("alpha", "alpha_u", "alpha_v")

_KEY = re.compile(rf"(?:.*\.)?(?:{'|'.join(ALPHAS)})(?:\.color[01])*(\.value|\.data)?")


def split_narrow_lobes(parameters: "mi.SceneParameters") -> None:
    """Have MaterialX's and glTF's materials turn the core of too narrow a lobe into a delta lobe, and keep its tail."""
    for bsdf in materials_among(parameters.hierarchy):
        bsdf.narrowest = NARROWEST_FITTED


class RoughnessFloor:
    """The roughness parameters of a loaded BSDF that are too low, as they are and raised to the floor."""

    def __init__(self, parameters: "mi.SceneParameters", floor: float = MIN_ALPHA) -> None:
        self.parameters = parameters
        self.original: dict[str, Any] = {}
        self.raised: dict[str, Any] = {}
        for key in self.parameters.keys():  # noqa: SIM118 - not a dict, and some of its values cannot be read
            match = _KEY.fullmatch(key)
            if not match:
                continue
            value = self.parameters[key]
            is_bitmap = match[1] == ".data"
            if is_bitmap and len(value.shape) != 3:  # a volume, which the probe refuses
                continue
            numbers = linear_texels(self.parameters, key) if is_bitmap else np.array(value)
            is_texture = is_bitmap or ".color" in key
            least = max(floor, MIN_VARIED_ALPHA) if is_texture else floor
            is_too_smooth = float(numbers.min()) < 0.99 * least  # The floor itself is not, however it was rounded.
            if not is_too_smooth:
                continue
            numbers = np.maximum(numbers, least)
            self.original[key] = type(value)(value)
            self.raised[key] = stored_like(self.parameters, key, numbers) if is_bitmap else type(value)(numbers)

    def apply(self) -> None:
        """Raise them, in the BSDF itself."""
        self.parameters.update(self.raised)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Inside the block, the BSDF is as the user gave it."""
        self.parameters.update(self.original)
        try:
            yield
        finally:
            self.apply()


def raised_note(name: str) -> str:
    """Return the warning for a material whose roughness has been raised."""
    return (
        f"Where {name} is smoother than alpha={MIN_ALPHA} ({MIN_VARIED_ALPHA} if alpha varies), it is fitted with "
        "that roughness, which blurs a reflection slightly. For a perfect mirror or glass, use conductor or "
        "dielectric."
    )


def too_smooth_note(name: str) -> str:
    """Return the warning for a user's own object whose roughness is too low. We may not change that."""
    return (
        f"{name} is smoother in places than a network can resolve. Raise its alpha to {MIN_ALPHA}, or "
        "give it as a dictionary, in which we may do that."
    )
