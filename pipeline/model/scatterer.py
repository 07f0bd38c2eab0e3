"""A model at one point, lit or seen from one direction: its value, its density and its samples.

It is written against Ops, so this one text is the plugin in every variant, and the source of every export.
"""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from pipeline.model.delta_sampling import ONLY_SMOOTH, DeltaChoice, DeltaLobe, delta_choice
from pipeline.model.features import Geometry
from pipeline.model.head import Run
from pipeline.model.learned_lobes import LearnedLobe
from pipeline.model.lobe_sampling import sample_direction
from pipeline.model.lobes import Lobe, LocalMixture, WeightedLobe, in_frame_of
from pipeline.model.model_file import Model
from pipeline.model.ops import Array, Ops, Vector
from pipeline.model.optics import ShadingFrame, select_fields

SMOOTH = ("reflection", "transmission")  # the components that the network gives


class Sample(NamedTuple):
    """A BSDF sample."""

    wo: Vector
    pdf: Array  # for a delta lobe, the probability of choosing it; 0 for a failed sample
    is_delta: Array
    delta_weight: Vector  # already over that probability. A smooth sample's weight is the value at wo over the pdf
    eta: Array  # the relative index of refraction along wo
    component: Array  # its index in `components`


class _Candidate(NamedTuple):
    """The numbers of a sample, as one component would give them."""

    wo: Vector
    pdf: Array
    delta_weight: Vector
    eta: Array
    component: Array


def components(model: Model) -> list[str]:
    """Return the names of the model's smooth components, and then those of its delta lobes."""
    names = []
    if model.encoding.support.reflects:
        names.append("reflection")
    if model.encoding.support.transmits:
        names.append("transmission")
    if model.delta:
        names.extend(model.delta.kinds)
    return names


class Scatterer:
    """What depends only on the point and on wi is worked out on first use, and kept for every later query.

    `wanted` names the components that count, which by default are all. `is_radiance` is false on a path from a lamp.
    Where `handedness` is -1, the caller's y points against the model's, and all directions are mirrored on their way.
    """

    def __init__(
        self,
        model: Model,
        ops: Ops,
        run: Run,
        wi: Vector,
        latents: Sequence[Array] = (),
        wanted: Collection[str] | None = None,
        is_radiance: bool = True,
        handedness: Array | None = None,
    ) -> None:
        assert model.mixture
        self.model = model
        self.mixture = model.mixture
        self.support = model.encoding.support
        self.ops = ops
        self.run = run
        self.handedness = handedness
        self.given_wi = wi
        self.wi = self.carried(wi)
        self.latents = latents
        self.is_radiance = is_radiance

        self.components = components(model)
        self.wanted = [name for name in self.components if wanted is None or name in wanted]
        self.reflects = "reflection" in self.wanted
        self.transmits = "transmission" in self.wanted
        self.is_smooth = self.reflects or self.transmits

        self.frame = ShadingFrame(model.encoding.latents.tilts)
        self.view = self.towards(self.wi)

    def with_latents(self, latents: Sequence[Array]) -> "Scatterer":
        """Return the scatterer for the same wi at other latents."""
        return Scatterer(
            self.model, self.ops, self.run, self.given_wi, latents, self.wanted, self.is_radiance, self.handedness
        )

    def _mirrored(self, w: Vector) -> Vector:
        return w if self.handedness is None else [w[0], w[1] * self.handedness, w[2]]

    def carried(self, w: Vector) -> Vector:
        """Take a direction from the caller's frame to the one that the network and the lobes see, or back."""
        return self.support.turned(self.ops, self.given_wi, self._mirrored(w))

    # What depends only on the point and on wi.

    @cached_property
    def _local_mixture(self) -> LocalMixture:
        return self.mixture.at(self.view, self.run, self.model.encoding)

    @property
    def albedo(self) -> Vector:
        """The albedo of the smooth part's reflection."""
        return self._local_mixture.albedo

    @cached_property
    def gains(self) -> list[Array]:
        """What `Encoding.decode` takes."""
        return self.model.encoding.gains(self.ops, self.wi)

    def _is_wanted(self, lobe: Lobe | LearnedLobe) -> bool:
        if isinstance(lobe, LearnedLobe):  # It may reach either side.
            return True
        is_dielectric = lobe.kind == "ggx" and lobe.transmits and self.support.eta != 1  # which does both
        return is_dielectric or (self.transmits if lobe.transmits else self.reflects)

    @cached_property
    def lobes(self) -> list[WeightedLobe]:
        """The lobes that the wanted smooth part is sampled with, each with its probability."""
        lobes = [weighted for weighted in self._local_mixture.lobes if self._is_wanted(weighted.lobe)]
        if len(lobes) == 1:
            return [WeightedLobe(lobes[0].lobe, 1.0)]
        scale = 1 / (sum(weight for _, weight in lobes) + 1e-20)
        return [WeightedLobe(lobe, weight * scale) for lobe, weight in lobes]

    @cached_property
    def _choice(self) -> DeltaChoice:
        delta = self.model.delta
        if not (delta and set(delta.kinds) & set(self.wanted)):
            return ONLY_SMOOTH
        local = Geometry(self.ops, self.wi, self.wi, delta.eta, self.latents)
        return delta_choice(
            delta,
            local,
            self.frame,
            self.run,
            wanted=self.wanted,
            smooth_support=self.support,
            has_smooth=self.is_smooth,
            is_radiance=self.is_radiance,
        )

    @property
    def deltas(self) -> list[DeltaLobe]:
        """The wanted delta lobes."""
        return [lobe._replace(wo=self.carried(lobe.wo)) for lobe in self._choice.lobes]

    def delta_weight(self, kind: str) -> Vector:
        """Return the RGB of one delta lobe, which is black if that is not among the wanted ones."""
        return next((lobe.weight for lobe in self._choice.lobes if lobe.kind == kind), [0.0] * 3)

    # What depends on wo too.

    def towards(self, wo: Vector) -> Geometry:
        return Geometry(self.ops, self.wi, wo, self.support.eta, self.latents)

    def _allows(self, g: Geometry) -> Array:
        """Tell whether a wanted smooth component scatters light between this pair of directions."""
        inside = self.support.contains(g)
        if self.reflects == self.transmits:
            return inside & self.reflects
        return inside & (g.is_transmitted if self.transmits else ~g.is_transmitted)

    def arguments(self, wo: Vector) -> tuple[list[Array], Array]:
        """Return the network's inputs, and the scale of its output, which is zero where nothing is scattered."""
        wi = self._mirrored(self.given_wi)  # The encoding turns a pair from behind itself.
        inputs, scale = self.model.encoding.encode(self.ops, wi, self._mirrored(wo), self.latents)
        g = self.towards(self.carried(wo))
        if not self.is_radiance:  # the fit includes the compression of refracted radiance
            scale = scale * self.ops.select(g.is_transmitted, g.eta * g.eta, 1.0)
        return inputs, self.ops.select(self._allows(g), scale, 0.0)

    def pdf(self, wo: Vector) -> Array:
        """Return the density, over solid angle, with which `sample` draws wo from the smooth part."""
        return self._density(self.towards(self.carried(wo)))

    def _density(self, g: Geometry) -> Array:
        if not self.is_smooth:
            return 0 * g.side
        # Where only one side is wanted, a dielectric always goes that way.
        fresnel = None if self.reflects and self.transmits else 1.0
        density = 0
        for lobe, probability in self.lobes:
            density = density + probability * lobe.density(in_frame_of(lobe, g, self.frame), fresnel)
        return self.ops.select(self._allows(g), density * self._choice.smooth_probability, 0.0)

    # Sampling.

    def _sample_smooth(self, choice: Array, square: Sequence[Array], zero: Array) -> _Candidate:
        select = self.ops.select
        fresnel = None if self.reflects and self.transmits else float(self.reflects)
        wo, is_valid = sample_direction(self.view, self.frame, self.lobes, choice, square, fresnel)
        g = self.towards(wo)
        transmission_index = float(self.support.reflects and self.support.transmits)
        return _Candidate(
            wo=list(wo),
            pdf=select(is_valid, self._density(g), 0.0),
            delta_weight=[zero] * 3,
            eta=select(g.is_transmitted, g.eta, 1.0),
            component=select(g.is_transmitted, transmission_index, 0.0),
        )

    def _sample_delta(self, lobe: DeltaLobe, probability: Array) -> _Candidate:
        weight = [channel / (probability + 1e-20) for channel in lobe.weight]
        return _Candidate(lobe.wo, probability, weight, lobe.eta, float(self.components.index(lobe.kind)))

    def sample(self, choice: Array, square: Sequence[Array]) -> Sample:
        """Draw a sample from three numbers in [0, 1). The delta lobes take the low end of `choice`."""
        ops = self.ops
        zero = 0 * choice
        deltas, probabilities, smooth_probability = self._choice

        # Start from a sample of the smooth part, or from a failed one.
        if self.is_smooth:
            delta_probability = sum(probabilities)
            is_delta = choice < delta_probability
            lobe_choice = ops.relu(choice - delta_probability) / (smooth_probability + 1e-20)
            drawn = self._sample_smooth(lobe_choice, square, zero)
        else:
            is_delta = choice >= 0
            drawn = _Candidate([zero, zero, zero + 1], pdf=zero, delta_weight=[zero] * 3, eta=zero + 1, component=zero)

        # A delta lobe replaces it if `choice` reaches the start of that lobe's interval.
        start = 0.0
        for lobe, probability in zip(deltas, probabilities, strict=True):
            is_chosen = is_delta & (choice >= start) & (probability > 0)
            drawn = select_fields(ops, is_chosen, self._sample_delta(lobe, probability), drawn)
            start = start + probability
        return Sample(is_delta=is_delta, **drawn._replace(wo=self.carried(drawn.wo))._asdict())
