"""The mixture of analytic lobes that a fitted material is sampled with. Its density runs on Dr.Jit and NumPy alike."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pipeline.model import fields, learned_lobes
from pipeline.model.encoding import Encoding, Support
from pipeline.model.features import Geometry, dot
from pipeline.model.head import Head, Run, parse_head
from pipeline.model.latents import clamp
from pipeline.model.learned_lobes import LearnedLobe
from pipeline.model.ops import Array, Ops, Vector
from pipeline.model.optics import ShadingFrame

KINDS = ("cosine", "ggx", "learned")
KNOTS = 10  # of each lobe's weight, evenly spaced in √cos θi
# Floors under what a head gives, which may be wrong at a point that it has not seen.
MIN_ALPHA = 2e-4
COSINE_FLOOR = 0.01


@dataclass(frozen=True)
class Lobe:
    """A transmitting `ggx` lobe is a rough dielectric, which reflects too, or at η = 1 a mirrored reflection.

    A `learned` lobe holds only the widths from which its head starts, and becomes a `LearnedLobe` at each wi.
    """

    kind: str
    transmits: bool
    alpha: tuple[float, float] = (1.0, 1.0)
    weights: tuple[float, ...] = ()  # KNOTS for the front side, then KNOTS for the back
    normal: int = 0  # which of the latents' shading normals a `ggx` lobe lies about

    def slopes(self, g: Geometry) -> tuple[Array, Array]:
        return g.h[0] * (1 / self.alpha[0]), g.h[1] * (1 / self.alpha[1])

    def stretched_wi(self, g: Geometry) -> tuple[Array, Array, Array]:
        """Return the squares of wi's x and y, scaled by the roughness, and the length of the scaled vector."""
        x = g.wi[0] * self.alpha[0]
        y = g.wi[1] * self.alpha[1]
        return x * x, y * y, g.ops.sqrt(x * x + y * y + g.wi[2] * g.wi[2])

    def density(self, g: Geometry, fresnel: Array = None) -> Array:
        """Return the density of wo. `fresnel`, if given, replaces the probability that a dielectric goes wo's way."""
        select = g.ops.select
        on_its_side = g.is_transmitted if self.transmits else ~g.is_transmitted
        if self.kind == "cosine":
            return select(on_its_side, abs(g.wo[2]) * (1 / math.pi), 0.0)

        # GGX's visible normals, but for the factor wi·h.
        x, y = self.slopes(g)
        spread = x * x + y * y + g.h[2] * g.h[2]
        normalization = 2 / (math.pi * self.alpha[0] * self.alpha[1])
        normals = normalization / (spread * spread * (g.wi[2] + self.stretched_wi(g)[2]))
        if not (self.transmits and g.refracts):
            return select(on_its_side, normals / 4, 0.0)

        # That factor, times the Jacobian from the half vector to wo. For a reflection the two come to 1/4.
        cos_o = dot(g.wo, g.h)
        length = g.cos_d + g.eta * cos_o  # of the half vector, before it is normalized
        refraction = select(g.has_no_facet, 0.0, g.cos_d * g.eta * g.eta * abs(cos_o) / (length * length + 1e-20))
        return normals * select(g.is_transmitted, refraction, 0.25) * (g.fresnel if fresnel is None else fresnel)


def in_frame_of(lobe: Lobe | LearnedLobe, g: Geometry, frame: ShadingFrame) -> Geometry:
    """Return the pair in the frame that a lobe's density takes. Only a `ggx` lobe follows a shading normal."""
    return frame.enter(g.about(lobe.normal)) if isinstance(lobe, Lobe) and lobe.kind == "ggx" else g


class WeightedLobe(NamedTuple):
    lobe: Lobe | LearnedLobe
    weight: Array


class LocalMixture(NamedTuple):
    """A mixture at one point and one wi."""

    lobes: list[WeightedLobe]  # the weights need not sum to one
    albedo: Vector  # RGB, of the reflection


@dataclass(frozen=True)
class Mixture:
    """A uniform material's lobes hold their weights as knots. A varying one's get weight and roughness from a head.

    Learned lobes always have a head. They come first, and only cosine lobes follow them.
    """

    lobes: tuple[Lobe, ...]
    albedo: tuple[float, float, float]  # reflected, under uniform light
    head: Head | None = None  # gives some numbers for each lobe, then the albedo

    @property
    def learned_count(self) -> int:
        return sum(lobe.kind == "learned" for lobe in self.lobes)

    @property
    def format_version(self) -> int:
        """The oldest version of the file formats that can hold it."""
        return 3 if self.learned_count else 1

    @property
    def head_outputs(self) -> int:
        """How many numbers its head gives. Beside learned lobes, a cosine lobe gets only its weight."""
        if not self.learned_count:
            return 3 * len(self.lobes) + 3
        return len(self.lobes) + (learned_lobes.OUTPUTS - 1) * self.learned_count + 3

    def stored(self) -> dict[str, Any]:
        """Return what a model file holds of it. Whatever older formats lack is left out where it is not needed."""
        entry = {key: value for key, value in dataclasses.asdict(self).items() if value is not None}
        for lobe in entry["lobes"]:
            if not lobe["normal"]:
                del lobe["normal"]
        return entry

    def head_inputs(self, view: Geometry) -> list[Array]:
        return learned_lobes.head_inputs(view) if self.learned_count else head_inputs(view)

    def from_head(self, view: Geometry, outputs: Sequence[Array], encoding: Encoding) -> list[WeightedLobe]:
        """Return the weighted lobes that the head's outputs stand for."""
        if self.learned_count:
            return _learned_from_head(view, self.lobes, outputs)
        return lobes_from_head(view.ops, self.lobes, outputs, encoding.is_isotropic)

    def at(self, view: Geometry, run: Run, encoding: Encoding) -> LocalMixture:
        """Return the weighted lobes and the albedo at the wi and latents of `view`, whichever form they are in."""
        if self.head is None:
            return LocalMixture(_lobes_from_knots(self.lobes, view, encoding.support), self.albedo)
        outputs = self.head(run, self.head_inputs(view))
        albedo = [view.ops.relu(channel) for channel in outputs[-3:]] if encoding.latents else self.albedo
        return LocalMixture(self.from_head(view, outputs, encoding), albedo)


def head_inputs(g: Geometry) -> list[Array]:
    return [2 * g.ops.sqrt(g.wi[2]) - 1, g.side, *g.latents]


def lobes_from_head(
    ops: Ops, lobes: Sequence[Lobe], outputs: Sequence[Array], is_isotropic: bool
) -> list[WeightedLobe]:
    """For each lobe, the head gives three logarithms: of its weight, and of a factor on each axis's roughness."""
    factors = [ops.exp(clamp(ops, y, -8.0, 8.0)) for y in outputs[: 3 * len(lobes)]]
    total = sum(factors[::3])
    weighted = []
    for index, lobe in enumerate(lobes):
        weight, along_x, along_y = factors[3 * index : 3 * index + 3]
        if is_isotropic:
            along_y = along_x
        alpha = (lobe.alpha[0] * along_x + MIN_ALPHA, lobe.alpha[1] * along_y + MIN_ALPHA)
        floor = COSINE_FLOOR if lobe.kind == "cosine" else 0.0
        weighted.append(WeightedLobe(dataclasses.replace(lobe, alpha=alpha), weight / total + floor))
    return weighted


def _learned_from_head(view: Geometry, lobes: Sequence[Lobe], outputs: Sequence[Array]) -> list[WeightedLobe]:
    """The head gives the logarithm of every lobe's weight, and then the shape of each learned lobe."""
    weights = [learned_lobes.factor_of(view, output) for output in outputs[: len(lobes)]]
    scale = 1 / sum(weights)
    shape_length = learned_lobes.OUTPUTS - 1
    weighted = []
    for index, (lobe, weight) in enumerate(zip(lobes, weights, strict=True)):
        if lobe.kind == "cosine":
            weighted.append(WeightedLobe(lobe, weight * scale + COSINE_FLOOR))
            continue
        first = len(lobes) + index * shape_length
        shape = outputs[first : first + shape_length]
        learned = learned_lobes.lobe_from_head(view, learned_lobes.STARTS[index], lobe.alpha, shape)
        weighted.append(WeightedLobe(learned, weight * scale))
    return weighted


def knot_weights(g: Geometry) -> list[Array]:
    """Return how much each knot counts at wi: linear interpolation, as a sum that needs no look-up."""
    position = g.ops.sqrt(g.wi[2]) * (KNOTS - 1) + g.ops.select(g.is_front, 0.0, float(KNOTS))
    tents = (1 - abs(position - knot) for knot in range(2 * KNOTS))
    return [g.ops.select(tent > 0, tent, 0.0) for tent in tents]


def _lobes_from_knots(lobes: Sequence[Lobe], view: Geometry, support: Support) -> list[WeightedLobe]:
    if len(lobes) <= 1:
        return [WeightedLobe(lobe, 1.0) for lobe in lobes]
    weights = knot_weights(view)
    # The knots of a black side are left out.
    first = 0 if support.front else KNOTS
    stop = 2 * KNOTS if support.back else KNOTS
    return [WeightedLobe(lobe, sum(weights[i] * lobe.weights[i] for i in range(first, stop))) for lobe in lobes]


def _parse_lobe(stored: dict[str, Any], knots: int) -> Lobe:
    alpha_x, alpha_y = fields.numbers("lobe's alpha", stored["alpha"])
    transmits = fields.flag("lobe's transmits", stored["transmits"])
    weights = fields.numbers("lobe's weights", stored["weights"])
    normal = fields.whole("lobe's normal", stored.get("normal", 0))
    lobe = Lobe(stored["kind"], transmits, (alpha_x, alpha_y), weights, normal)
    in_range = all(1e-12 < alpha < 100 for alpha in lobe.alpha) and all(0 < weight <= 1 for weight in lobe.weights)
    if lobe.kind not in KINDS or len(lobe.weights) != knots or not in_range:
        raise ValueError("one of its sampling lobes is not valid")
    return lobe


def parse_mixture(entry: dict[str, Any], latents: int = 0) -> Mixture:
    """Read a file's mixture, for a model with this many latents."""
    red, green, blue = fields.numbers("albedo", entry["albedo"])
    stored_lobes = fields.sequence("lobes", entry["lobes"])
    kinds = [stored["kind"] for stored in stored_lobes]
    learned = kinds.count("learned")
    in_order = kinds == ["learned"] * learned + ["cosine"] * (len(kinds) - learned)
    if learned and not (in_order and learned <= len(learned_lobes.STARTS) and learned < len(kinds)):
        raise ValueError("one of its sampling lobes is not valid")

    has_head = bool(kinds and (latents or learned))
    lobes = tuple(_parse_lobe(stored, knots=0 if has_head else 2 * KNOTS) for stored in stored_lobes)
    mixture = Mixture(lobes, (red, green, blue))
    if not has_head:
        return mixture
    of_wi = learned_lobes.INPUTS_OF_WI if learned else 2
    head = parse_head(entry["head"], inputs=of_wi + latents, outputs=mixture.head_outputs)
    if head is None:
        raise ValueError("its lobes do not fit its latents")
    return dataclasses.replace(mixture, head=head)
