"""The properties of one coat and the slab under it, checked."""

from dataclasses import dataclass

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.errors import PipelineError
from pipeline.references.layered.stack import Slab

MAX_OPTICAL_DEPTH = 1000.0
MAX_G = 0.99
# The lowest and the highest value of each of the slab's properties. Each is 0 by default.
SLAB_LIMITS = {"optical_depth": (0.0, MAX_OPTICAL_DEPTH), "albedo": (0.0, 1.0), "g": (-MAX_G, MAX_G)}


class SlabProperty:
    """A number, a colour or a texture. Numbers are compiled in, so a grey one costs a third of a colour."""

    def __init__(self, props: "mi.Properties", name: str) -> None:
        self.limits = SLAB_LIMITS[name]
        self.texture: mi.Texture | None = None
        self.numbers: list[float] = []

        given = props.get(name, 0.0)
        if isinstance(given, mi.Texture):
            self.texture = given
            return
        self.numbers = self._checked(name, given)
        if not mi.is_rgb and len(set(self.numbers)) > 1:  # Mitsuba turns a colour into a spectrum.
            self.texture = mi.load_dict({"type": "srgb", "color": self.numbers, "unbounded": True})

    def _checked(self, name: str, given: object) -> list[float]:
        lengths = (1,) if name == "g" else (1, 3)
        try:
            numbers = np.ravel(np.array(given, float)).tolist()
        except (TypeError, ValueError):
            numbers = []
        if isinstance(given, str | bool) or len(numbers) not in lengths:
            kinds = "a number" if name == "g" else "a number, a colour"
            raise PipelineError(f"layered: {name} is {given!r:.60}. Give {kinds} or a texture.")
        low, high = self.limits
        if not all(low <= number <= high for number in numbers):
            shown = ", ".join(f"{number:g}" for number in numbers)
            raise PipelineError(f"layered: {name} is {shown}, which is out of range. Use {low:g} to {high:g}.")
        return numbers

    @property
    def is_zero(self) -> bool:
        return self.texture is None and not any(self.numbers)

    def colour(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> "mi.UnpolarizedSpectrum":
        if self.texture:
            return dr.clip(mi.UnpolarizedSpectrum(self.texture.eval(si, active)), *self.limits)
        return mi.UnpolarizedSpectrum(*(self.numbers if mi.is_rgb else self.numbers[:1]))

    def number(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> "mi.Float":
        if self.texture:
            return dr.clip(self.texture.eval_1(si, active), *self.limits)
        return mi.Float(self.numbers[0])


def bsdf_property(props: "mi.Properties", name: str) -> "mi.BSDF":
    bsdf = props.get(name, None)
    if not isinstance(bsdf, mi.BSDF):
        example = "roughdielectric" if name == "coat" else "diffuse"
        raise PipelineError(f'layered: {name} is missing, or is not a BSDF. Give one, such as {{"type": "{example}"}}.')
    return bsdf


@dataclass
class Layer:
    coat: "mi.BSDF"
    properties: dict[str, SlabProperty]

    @classmethod
    def read(cls, props: "mi.Properties") -> "Layer":
        coat = bsdf_property(props, "coat")
        if not mi.has_flag(coat.flags(), mi.BSDFFlags.Transmission):
            raise PipelineError(
                "layered: the coat is opaque, so no light would reach the base. Use dielectric or roughdielectric."
            )
        return cls(coat, {name: SlabProperty(props, name) for name in SLAB_LIMITS})

    @property
    def scatters(self) -> bool:
        return not (self.properties["optical_depth"].is_zero or self.properties["albedo"].is_zero)

    def textures(self) -> dict[str, "mi.Texture"]:
        return {name: entry.texture for name, entry in self.properties.items() if entry.texture}

    def slab_at(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> Slab:
        return Slab(
            optical_depth=self.properties["optical_depth"].colour(si, active),
            albedo=self.properties["albedo"].colour(si, active),
            g=self.properties["g"].number(si, active),
        )
