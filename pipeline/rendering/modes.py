"""The two ways in which Mitsuba runs the plugin. All that differs between them is here."""

import dataclasses
from collections.abc import Sequence

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.frameworks import arrays, traced, traced_latents, traced_mlp
from pipeline.model.latents import Latents
from pipeline.model.model_file import Model
from pipeline.model.ops import Array, Vector
from pipeline.rendering.network import ScalarNetwork, TracedNetwork


class ScalarMode:
    """The scalar_ variants call the plugin for one ray at a time, and it computes with NumPy."""

    ops = arrays.SCALAR
    run = staticmethod(arrays.run)
    has_scene_parameters = False

    def vector(self, w: Vector) -> Vector:
        return np.array(w, float)

    def network(self, model: Model, trainable: bool, shared: bool) -> ScalarNetwork:
        return ScalarNetwork(model)

    def shareable(self, model: Model) -> Model:
        return model

    def store(self, numbers: np.ndarray) -> Array:
        return numbers

    def load(self, stored: Array, active: "mi.Bool") -> list[Array]:
        return list(stored)

    def upload_texture(self, latents: Latents, trainable: bool) -> Array:
        return None

    def latents_at(
        self, latents: Latents, point: Sequence[Array], view: Vector, memory: Array, active: "mi.Bool"
    ) -> list[Array]:
        return latents.seen(self.ops, list(np.array(point, float)), view, arrays.fetching(latents))


class TracedMode:
    """The llvm_ and cuda_ variants call the plugin once for many rays, and Dr.Jit records what it does as a kernel."""

    ops = traced.RENDERING
    run = staticmethod(traced_mlp.run)
    has_scene_parameters = True

    def vector(self, w: Vector) -> Vector:
        return mi.Vector3f(*w)

    def network(self, model: Model, trainable: bool, shared: bool) -> TracedNetwork:
        return TracedNetwork(model, trainable, shared)

    def shareable(self, model: Model) -> Model:
        """Return the model with its lobes' numbers in memory. As literals, they would set its code apart."""

        def opaque(numbers: tuple[float, ...]) -> Array:
            return tuple(dr.opaque(mi.Float, x) for x in numbers)

        assert model.mixture
        lobes = (dataclasses.replace(x, alpha=opaque(x.alpha), weights=opaque(x.weights)) for x in model.mixture.lobes)
        return model.replace(mixture=dataclasses.replace(model.mixture, lobes=tuple(lobes)))

    def store(self, numbers: np.ndarray) -> Array:
        """Put a few numbers where a kernel can read them, and an optimizer change them."""
        return traced.resident(mi.Float(numbers))

    def load(self, stored: Array, active: "mi.Bool") -> list[Array]:
        """Read each number that `store` put away."""
        return [dr.gather(mi.Float, stored, index, active) for index in range(len(stored))]

    def upload_texture(self, latents: Latents, trainable: bool) -> Array:
        return traced_latents.upload(latents, as_floats=trainable)

    def latents_at(
        self, latents: Latents, point: Sequence[Array], view: Vector, memory: Array, active: "mi.Bool"
    ) -> list[Array]:
        return traced_latents.latents_at(latents, point, memory, active, is_render=True, view=view)


Mode = ScalarMode | TracedMode


def current_mode() -> Mode:
    """Return the mode of the variant that is set."""
    return TracedMode() if dr.is_jit_v(mi.Float) else ScalarMode()
