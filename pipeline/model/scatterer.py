"""A model at one point, lit or seen from one direction: its value, its density and its samples.

It is written against Ops, so this one text is the plugin in every variant, and the source of every export.
"""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from pipeline.model.features import Geometry, dot
from pipeline.model.head import Run
from pipeline.model.lobes import KNOTS, Lobe, head_inputs, knot_shares, lobes_from_head
from pipeline.model.model_file import Model
from pipeline.model.ops import Array, Ops, Vector

MIN_SMOOTH_CHANCE = 0.02  # beside delta lobes, so that the density is positive wherever the network is


class DeltaLobe(NamedTuple):
    kind: str
    wo: Vector
    weight: Vector  # RGB
    eta: Array


class Sample(NamedTuple):
    wo: Vector
    pdf: Array  # of a delta lobe, the chance of choosing it. 0 for a failed sample
    is_delta: Array
    delta_weight: Vector  # over that chance. Otherwise the weight is the value at wo over the pdf
    eta: Array
    component: Array  # its index in `components`


def components(model: Model) -> list[str]:
    support = model.encoding.support
    smooth = [
        name for name, present in (("reflection", support.reflects), ("transmission", support.transmits)) if present
    ]
    return [*smooth, *(model.delta.kinds if model.delta else ())]


def _either(ops: Ops, mask: Array, a: Vector, b: Vector) -> Vector:
    return [ops.select(mask, x, y) for x, y in zip(a, b, strict=True)]


def _unit(ops: Ops, w: Vector) -> Vector:
    scale = 1 / ops.sqrt(dot(w, w) + 1e-30)
    return [x * scale for x in w]


def _visible_normal(ops: Ops, wi: Vector, alpha: Sequence[Array], square: Sequence[Array]) -> Vector:
    """GGX's visible normals, as spherical caps (Dupuy and Benyoub 2023)."""
    view = _unit(ops, (wi[0] * alpha[0], wi[1] * alpha[1], wi[2]))
    z, phi = (1 - square[1]) * (1 + view[2]) - view[2], 2 * math.pi * square[0]
    radius = ops.sqrt(ops.relu(1 - z * z))
    return _unit(
        ops, ((view[0] + radius * ops.cos(phi)) * alpha[0], (view[1] + radius * ops.sin(phi)) * alpha[1], view[2] + z)
    )


def _refracted(ops: Ops, wi: Vector, normal: Vector, eta: Array) -> tuple[Vector, Array]:
    """The direction, and the share of light that is reflected instead."""
    cos_i = dot(wi, normal)
    cos_t = ops.sqrt(ops.relu(1 - (1 - cos_i * cos_i) / (eta * eta)))
    s, p = (cos_i - eta * cos_t) / (cos_i + eta * cos_t + 1e-20), (eta * cos_i - cos_t) / (eta * cos_i + cos_t + 1e-20)
    wo = [n * (cos_i / eta - cos_t) - x / eta for x, n in zip(wi, normal, strict=True)]
    return wo, ops.select(cos_t > 0, (s * s + p * p) / 2, 1.0)


class Scatterer:
    def __init__(
        self,
        model: Model,
        ops: Ops,
        run: Run,
        wi: Vector,
        latents: Sequence[Array] = (),
        wanted: Collection[str] | None = None,
        is_radiance: bool = True,
    ) -> None:
        """`wanted` names the components that count; by default all."""
        assert model.mixture
        self.model, self.mixture, self.support = model, model.mixture, model.encoding.support
        self.ops, self.run, self.wi, self.latents, self.is_radiance = ops, run, wi, latents, is_radiance
        self.components = components(model)
        self.wanted = [name for name in self.components if wanted is None or name in wanted]
        self.reflects, self.transmits = "reflection" in self.wanted, "transmission" in self.wanted
        self.is_smooth = self.reflects or self.transmits
        self.tilts = bool(model.encoding.latents and model.encoding.latents.tilts)
        self.view = self.towards(wi)

    def towards(self, wo: Vector) -> Geometry:
        return Geometry(self.ops, self.wi, wo, self.support.eta, self.latents)

    def _shading(self, g: Geometry) -> Geometry:
        return g.tilted if self.tilts else g

    def _from_shading(self, g: Geometry, w: Vector) -> Vector:
        """Both are mirrored, as `g.wi` is."""
        return [dot(w, axis) for axis in zip(*g.frame, strict=True)] if self.tilts else w

    def _allows(self, g: Geometry) -> Array:
        inside = self.support.contains(g)
        if self.reflects == self.transmits:
            return inside & self.reflects
        return inside & (g.is_transmitted if self.transmits else ~g.is_transmitted)

    def arguments(self, wo: Vector) -> tuple[list[Array], Array]:
        """The network's inputs, and the scale of its output, which is zero where nothing is scattered."""
        (inputs, scale), g = self.model.encoding.encode(self.ops, self.wi, wo, self.latents), self.towards(wo)
        if not self.is_radiance:  # the fit includes the compression of refracted radiance
            scale = scale * self.ops.select(g.is_transmitted, g.eta * g.eta, 1.0)
        return inputs, self.ops.select(self._allows(g), scale, 0.0)

    @cached_property
    def _head(self) -> list[Array]:
        return self.mixture.head(self.run, head_inputs(self.view)) if self.mixture.head else []

    @property
    def albedo(self) -> Vector:
        """Of the smooth part's reflection."""
        return [self.ops.relu(x) for x in self._head[-3:]] or self.mixture.albedo

    def _is_dielectric(self, lobe: Lobe) -> bool:
        return lobe.kind == "ggx" and lobe.transmits and self.support.eta != 1

    @cached_property
    def lobes(self) -> list[tuple[Lobe, Array]]:
        """That the wanted part is sampled with, each with its chance."""
        if self.mixture.head:
            lobes = lobes_from_head(self.ops, self.mixture.lobes, self._head, self.model.encoding.is_isotropic)
        else:
            shares = knot_shares(self.view)
            knots = range(0 if self.support.front else KNOTS, 2 * KNOTS if self.support.back else KNOTS)
            is_alone = len(self.mixture.lobes) == 1
            lobes = [(x, 1.0 if is_alone else sum(shares[i] * x.weights[i] for i in knots)) for x in self.mixture.lobes]
        lobes = [
            (x, w) for x, w in lobes if self._is_dielectric(x) or (self.transmits if x.transmits else self.reflects)
        ]
        scale = 1 / (sum(weight for _, weight in lobes) + 1e-20)
        return [(lobe, weight * scale) for lobe, weight in lobes]

    @cached_property
    def _deltas(self) -> tuple[list[DeltaLobe], list[Array]]:
        """Those that are wanted; and the chance of each, then that of the smooth part."""
        ops, delta = self.ops, self.model.delta
        if not (delta and set(delta.kinds) & set(self.wanted)):
            return [], [1.0]
        flat = Geometry(ops, self.wi, self.wi, delta.eta, self.latents)
        g, lobes, chances = self._shading(flat), [], []
        shares = delta.shares(g, self.latents, self.run)
        for index, kind in enumerate(delta.kinds):
            weight, eta = shares[3 * index : 3 * index + 3], 1.0
            if kind == "null":
                wo: Vector = [-x for x in self.wi]
            else:
                wo, is_valid = (-g.wi[0], -g.wi[1], g.wi[2]), g.wi[2] > 0
                if kind == "refraction":
                    (wo, reflected), eta = _refracted(ops, g.wi, (0.0, 0.0, 1.0), g.eta), g.eta
                    is_valid = reflected < 1
                x, y, z = self._from_shading(flat, wo)
                wo, is_valid = (x, y, z * g.side), is_valid & (z > 0 if kind == "mirror" else z < 0)
                weight = [ops.select(is_valid, x, 0.0) for x in weight]
            if kind in self.wanted:
                chances.append(weight[0] + weight[1] + weight[2])
                lobes.append(
                    DeltaLobe(kind, wo, [x / (eta * eta) for x in weight] if self.is_radiance else weight, eta)
                )
        if delta.passes_by_opacity and lobes[-1].kind == "null":
            return lobes, self._with_opacity(chances, shares[-1])
        on_a_lit_side = ops.select(g.is_front, float(self.support.front), float(self.support.back))
        chances.append((3 * shares[-1] + MIN_SMOOTH_CHANCE * sum(chances) + 1e-9) * on_a_lit_side * self.is_smooth)
        scale = 1 / (sum(chances) + 1e-20)
        return lobes, [chance * scale for chance in chances]

    def _with_opacity(self, energies: list[Array], smooth_energy: Array) -> list[Array]:
        """Return the probabilities of the delta lobes and the smooth part, given the lobes' energies summed over RGB.

        The null lobe is the last, and is chosen as often as light passes. The others share the rest by their energies.
        """
        *others, passing = energies
        others.append((3 * smooth_energy + MIN_SMOOTH_CHANCE * sum(others) + 1e-9) * self.is_smooth)
        total = sum(others)
        opacity = self.ops.select(total > 0, self.ops.relu(1 - passing * (1 / 3)), 0.0)
        *deltas, smooth = (energy * opacity / (total + 1e-20) for energy in others)
        return [*deltas, 1 - opacity, smooth]

    @property
    def deltas(self) -> list[DeltaLobe]:
        return self._deltas[0]

    def pdf(self, wo: Vector) -> Array:
        """Of the smooth part."""
        g, fresnel = self.towards(wo), None if self.reflects and self.transmits else 1.0
        if not self.is_smooth:
            return 0 * g.side
        parts = (w * lobe.density(g if lobe.kind == "cosine" else self._shading(g), fresnel) for lobe, w in self.lobes)
        return self.ops.select(self._allows(g), sum(parts) * self._deltas[1][-1], 0.0)

    def _smooth_direction(self, choice: Array, square: Sequence[Array]) -> tuple[Vector, Array]:
        """wo, and whether it left on the side that its lobe meant it to."""
        ops, g, select = self.ops, self._shading(self.view), self.ops.select

        # Pick a lobe, and stretch what is left of the random number back to [0, 1).
        picked: Any = (1.0, 1.0, 1.0, 0.0, 0.0)
        start = 0.0
        for lobe, weight in self.lobes:
            own = (
                *lobe.alpha,
                float(lobe.kind == "cosine"),
                float(lobe.transmits),
                (choice - start) / (weight + 1e-20),
            )
            picked, start = _either(ops, choice >= start, own, picked), start + weight
        alpha, is_cosine, crosses, rest = picked[:2], picked[2] > 0, picked[3] > 0, picked[4]

        radius, phi = ops.sqrt(square[1]), 2 * math.pi * square[0]
        wo = (
            radius * ops.cos(phi),
            radius * ops.sin(phi),
            ops.sqrt(ops.relu(1 - square[1])) * select(crosses, -1.0, 1.0),
        )
        is_valid = square[1] < 1
        if any(lobe.kind == "ggx" for lobe, _ in self.lobes):
            normal = _visible_normal(ops, g.wi, alpha, square)
            glossy = [2 * dot(g.wi, normal) * n - x for x, n in zip(g.wi, normal, strict=True)]
            height = glossy[2]
            if self.support.eta != 1:
                through, reflected = _refracted(ops, g.wi, normal, g.eta)
                threshold = reflected if self.reflects and self.transmits else float(self.reflects)
                refracts = crosses & (rest >= threshold) & (reflected < 1)
                glossy, height = _either(ops, refracts, through, glossy), select(refracts, -through[2], height)
            else:  # a thin sheet transmits the mirror image of its lobe
                glossy[2] = select(crosses, -height, height)
            wo, is_valid = _either(ops, is_cosine, wo, self._from_shading(self.view, glossy)), is_cosine | (height > 0)
        return (wo[0], wo[1], wo[2] * g.side), is_valid

    def sample(self, choice: Array, square: Sequence[Array]) -> Sample:
        ops, zero, (deltas, chances) = self.ops, 0 * choice, self._deltas
        start: Array = sum(chances[:-1])
        drawn = [zero, zero, zero + 1, zero, zero, zero, zero, zero + 1, zero]
        if self.is_smooth:
            wo, is_valid = self._smooth_direction(ops.relu(choice - start) / (chances[-1] + 1e-20), square)
            g, last = self.towards(wo), float(self.support.reflects and self.support.transmits)
            drawn[:4] = *wo, ops.select(is_valid, self.pdf(wo), 0.0)
            drawn[7:] = ops.select(g.is_transmitted, g.eta, 1.0), ops.select(g.is_transmitted, last, 0.0)
        is_delta = (choice < start) if self.is_smooth else (choice >= 0)
        start = 0.0
        for lobe, chance in zip(deltas, chances, strict=False):
            weight = (x / (chance + 1e-20) for x in lobe.weight)
            own = (*lobe.wo, chance, *weight, lobe.eta, float(self.components.index(lobe.kind)))
            drawn, start = _either(ops, is_delta & (choice >= start) & (chance > 0), own, drawn), start + chance
        return Sample(drawn[:3], drawn[3], is_delta, drawn[4:7], drawn[7], drawn[8])
