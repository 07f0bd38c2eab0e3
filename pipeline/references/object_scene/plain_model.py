"""The plain model of an object: `principled`, with one roughness, one metallic, and a colour or a map of colours.

A pixel is linear in the colour and in metallic. So each of a few roughnesses is tried, and the rest is solved for.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.frameworks.host import uploaded
from pipeline.references.object_scene.cameras import Pixels
from pipeline.references.object_scene.directions import STRATA, Guide, on_lattice
from pipeline.references.object_scene.transport import Guess, KnownScene, Paths
from pipeline.references.photographed.plain_brdf import PlainBrdf

ROUGHNESSES = np.geomspace(0.05, 1, 19)
METALLICS = np.linspace(0, 1, 6)
LANES = 2 * STRATA
SURVEYED_PIXELS = 2048
ALBEDO_KNOTS = 32  # in cos θ
ALBEDO_SAMPLES = 512


@dataclass(frozen=True, eq=False)
class PlainModel:
    """Its `colour` is [side, side, 3]. `wanted` is the largest channel that the pixels asked for, which may pass 1."""

    colour: np.ndarray
    roughness: float = 0.35
    metallic: float = 0.0
    wanted: float = 0.0

    @property
    def is_textured(self) -> bool:
        return len(self.colour) > 1

    def description(self) -> dict[str, Any]:
        """Return its Mitsuba dictionary."""
        colour: dict[str, Any] = {"type": "rgb", "value": self.colour[0, 0].tolist()}
        if self.is_textured:
            colour = {"type": "bitmap", "data": mi.TensorXf(self.colour.astype(np.float32)), "raw": True}
        return {"type": "principled", "base_color": colour, "roughness": self.roughness, "metallic": self.metallic}

    def describe(self) -> str:
        colour = ", ".join(f"{channel:.2f}" for channel in self.colour[0, 0])
        of_colour = "a map of colours" if self.is_textured else f"the colour {colour}"
        return f"{of_colour}, roughness {self.roughness:.2f} and metallic {self.metallic:.1f}"

    @cached_property
    def _in_memory(self) -> tuple["mi.Float", ...]:
        """As constants in a kernel, its numbers would compile a new one for each model."""
        numbers = (dr.opaque(mi.Float, number) for number in (len(self.colour), self.roughness, self.metallic))
        return uploaded(mi.Float, self.colour.astype(np.float32).ravel()), *numbers

    def parts(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> tuple["mi.Float", "mi.Float"]:
        """Return the part of f·cos that the colour multiplies, and the part that is white."""
        _, _, roughness, metallic = self._in_memory
        brdf = PlainBrdf(wi, wo)
        return brdf.mixed(brdf.terms(mi.Vector3f(0, 0, 1), roughness), metallic)

    def value(self, wi: "mi.Vector3f", wo: "mi.Vector3f", uv: "mi.Point2f") -> "mi.Color3f":
        """Return f·cos, with the colour of the nearest texel."""
        colours, side, _, _ = self._in_memory
        texel = dr.minimum(dr.floor((uv - dr.floor(uv)) * side), side - 1)
        coloured, white = self.parts(wi, wo)
        return dr.gather(mi.Color3f, colours, mi.UInt32(texel.y * side + texel.x)) * coloured + white

    def shading(self, paths: Paths, lanes: int) -> np.ndarray:
        """Return the two `parts` of the pixels' radiance, as [2, pixels, 3]."""

        def part(index: int, wi: "mi.Vector3f", wo: "mi.Vector3f", uv: "mi.Point2f") -> "mi.Color3f":
            return mi.Color3f(self.parts(wi, wo)[index])

        return np.array([paths.shaded(partial(part, index), lanes) for index in (0, 1)])

    @property
    def guess(self) -> Guess:
        return Guess(self.value, Guide(dr.square(self._in_memory[2])))

    @cached_property
    def _dimming(self) -> "mi.Float":
        """[ALBEDO_KNOTS, 3]: one over the albedo of its brightest colour, wherever that is over 1."""
        lane = dr.arange(mi.UInt32, ALBEDO_KNOTS * ALBEDO_SAMPLES)
        cosine = (mi.Float(lane // ALBEDO_SAMPLES) + 0.5) / ALBEDO_KNOTS
        wi = mi.Vector3f(dr.sqrt(1 - cosine * cosine), 0, cosine)
        guide = self.guess.guide
        wo = guide.sample(wi, on_lattice(lane % ALBEDO_SAMPLES, ALBEDO_SAMPLES, mi.Point2f(0.5 / ALBEDO_SAMPLES)))
        density = guide.pdf(wi, wo)
        parts = dr.select(density > 0, mi.Vector2f(*self.parts(wi, wo)) / density, 0)
        dr.eval(parts)
        coloured, white = parts.numpy().reshape(2, ALBEDO_KNOTS, ALBEDO_SAMPLES, 1).mean(axis=2)
        albedo = coloured * np.quantile(self.colour, 0.95, axis=(0, 1)) + white
        return uploaded(mi.Float, 1 / np.maximum(albedo, 1).astype(np.float32).ravel())

    def conserving(self, wi: "mi.Vector3f", wo: "mi.Vector3f") -> "mi.Color3f":
        """Return a reciprocal factor that takes off the energy which a bright `principled` gains near the horizon."""
        knots = (dr.minimum(mi.UInt32(abs(w.z) * ALBEDO_KNOTS), ALBEDO_KNOTS - 1) for w in (wi, wo))
        return dr.minimum(*(dr.gather(mi.Color3f, self._dimming, knot) for knot in knots))


GREY = PlainModel(np.full((1, 1, 3), 0.4))


def fit_uniform(known: KnownScene, pixels: Pixels, earlier: PlainModel) -> PlainModel:
    """Return the model of one colour that is nearest to the pixels. `earlier` shades the later bounces."""
    pixels = pixels.some(SURVEYED_PIXELS)
    paths = known.paths(pixels.place, LANES, earlier.guess)
    weights = pixels.weights(pixels.radiance) ** 2 * ~pixels.is_clipped
    low, high = (np.sqrt(np.maximum(bound, 0)) for bound in pixels.bounds())

    fits = []
    for roughness in ROUGHNESSES.tolist():
        ends = [replace(GREY, roughness=roughness, metallic=x).shading(paths, LANES) for x in (0.0, 1.0)]
        for metallic in METALLICS.tolist():
            coloured, white = (1 - metallic) * ends[0] + metallic * ends[1]
            wanted = (weights * coloured * (pixels.radiance - white)).sum(0) / ((weights * coloured**2).sum(0) + 1e-20)
            colour = np.clip(wanted, 0, 1)
            root = np.sqrt(np.maximum(coloured * colour + white, 0))
            error = np.square(root - np.clip(root, low, high)).mean()
            fits.append((error, PlainModel(colour[None, None], roughness, metallic, float(wanted.max()))))
    return min(fits, key=lambda fit: fit[0])[1]
