"""What tells one point of a varying material from another: a few numbers, which are inputs of the network.

No engine changes them, so every engine trains a varying material as it does a uniform one.

To add a kind, subclass `Latents` in a new file, and name the class in `model_file.KINDS_OF_LATENTS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from pipeline.model.ops import Array, Ops, Vector
from pipeline.model.parameters import Parameter

if TYPE_CHECKING:
    from pipeline.model.latent_texture import Grid, LatentTexture

Fetch = Callable[[Array, Array, Array], list[Array]]  # level, x and y, as whole floats -> each channel's byte
Stored = tuple[dict[str, Any], dict[str, np.ndarray]]  # JSON, and tensors whose names start with `latents.`


class Shadows(NamedTuple):
    """How near the ray from a hit to the light comes to the surface. Both are negative where it passes through that."""

    least_clearance: Array
    mean_clearance: Array


class WithShadows(list[Array]):
    """The latents at a hit on a surface that shadows itself. `shadows(wo)` looks from there towards the light."""

    def __init__(self, latents: Sequence[Array], shadows: Callable[[Vector], Shadows]) -> None:
        super().__init__(latents)
        self.shadows = shadows


class Latents(ABC):
    """A function from a point, which is the values of `parameters()` laid end to end, to `count` numbers.

    A kind also has a class method `parse(entry, tensors)`, which reads what `stored` wrote.
    """

    kind: ClassVar[str]  # its name in a file
    description: ClassVar[str] = "of a material that varies"  # completes "This model is ..."
    # Whether the network must learn any shading normals by itself. It can then rely on no symmetry.
    may_hide_normals: ClassVar[bool] = False
    has_parallax: ClassVar[bool] = False  # Whether its look-up moves with the view. `at` then gives `WithShadows`.

    @property
    @abstractmethod
    def count(self) -> int:
        """How many numbers `at` gives."""

    @abstractmethod
    def parameters(self) -> tuple[Parameter, ...]:
        """Return what a caller gives to name a point, in the point's order."""

    @abstractmethod
    def at(self, ops: Ops, point: Sequence[Array], fetch: Fetch) -> list[Array]:
        """Return the latents at a point. `fetch` reads the texels of `self.texture`."""

    @abstractmethod
    def stored(self) -> Stored:
        """Return what a file must hold."""

    @property
    def point_length(self) -> int:
        return sum(parameter.length for parameter in self.parameters())

    @property
    def texture(self) -> "LatentTexture | None":
        """The texture that `at` fetches from, which each renderer must keep in its own memory."""
        return None

    @property
    def uv_grid(self) -> "Grid | None":
        """The texels by which a MIP level is counted, if it takes one."""
        return self.texture.grid if self.texture else None

    @property
    def normal_count(self) -> int:
        """How many shading normals the latents start with, each as its x and y."""
        return 0

    @property
    def tilts(self) -> bool:
        """Whether the first two latents are the x and y of a shading normal."""
        return self.normal_count > 0

    @property
    def is_tile(self) -> bool:
        """Whether the model's x and y lie along u and v, however those lie on a surface."""
        return self.has_parallax

    @property
    def bump_uv_size(self) -> float | None:
        """If that normal is a bump map's, the length of one unit of uv on the surface where it was taken."""
        return None

    @property
    def y_follows_v(self) -> bool:
        """Whether the model was fitted with y along v. Otherwise y points against v, as in an OpenGL normal map."""
        return self.is_tile or self.bump_uv_size is not None

    @property
    def format_version(self) -> int:
        """The oldest version of the file formats that can hold these latents."""
        return 2

    def moved(
        self, ops: Ops, point: Sequence[Array], view: Vector, fetch: Fetch, sampler: Fetch | None = None
    ) -> Sequence[Array]:
        """Return what to give `at`, for a point that is seen from the direction `view`. Only parallax changes it."""
        return point

    def seen(
        self, ops: Ops, point: Sequence[Array], view: Vector, fetch: Fetch, sampler: Fetch | None = None
    ) -> list[Array]:
        """Return the latents at a point that is seen from the direction `view`, through a GPU's sampler if given."""
        point = self.moved(ops, point, view, fetch, sampler)
        return self.at_with_sampler(ops, point, fetch, sampler) if sampler else self.at(ops, point, fetch)

    def at_with_sampler(self, ops: Ops, point: Sequence[Array], fetch: Fetch, sampler: Fetch) -> list[Array]:
        """Return the same as `at`, where a GPU's `sampler(level, s, t)` can filter the texture."""
        return self.at(ops, point, fetch)

    def examples(self, uniform: Array) -> list[Array]:
        """Turn uniform numbers [count, N] into latents that a user's network can be tried on."""
        return list(uniform - 0.5)

    def offered_arguments(self) -> dict[str, object]:
        """Return what a user's network is told when it is made, if it has parameters of these names."""
        return {}

    def settings_at(self, point: np.ndarray) -> dict[str, object]:
        """Return the plugin's properties for a point [point_length]. What the hit decides is left out."""
        settings: dict[str, object] = {}
        start = 0
        for parameter in self.parameters():
            settings |= parameter.settings_at(np.asarray(point[start : start + parameter.length]))
            start += parameter.length
        return settings

    def shared_points(self, other: "Latents") -> tuple[np.ndarray, np.ndarray] | None:
        """Return these latents and the other's, each [N, count], at points that both know.

        Return None if they know no common point, or agree at all of them.
        """
        return None

    def with_texture(self, texture: "LatentTexture") -> "Latents":
        """Return a copy with other texels. A kind that has a texture needs this to be saved after optimisation."""
        raise NotImplementedError

    def with_member(self, name: str, code: np.ndarray) -> "Latents":
        """Return a copy in which a member, old or new, has this code. A kind that has codes needs this."""
        raise NotImplementedError


@dataclass(frozen=True)
class Uniform(Latents):
    """The latents of a material that is the same everywhere: there are none. Like an empty list, it is false."""

    kind = "uniform"
    description = "of one uniform material"
    count = 0

    def __bool__(self) -> bool:
        return False

    def parameters(self) -> tuple[Parameter, ...]:
        return ()

    def at(self, ops: Ops, point: Sequence[Array], fetch: Fetch) -> list[Array]:
        return []

    def stored(self) -> Stored:
        return {}, {}


UNIFORM = Uniform()


def no_texture(level: Array, x: Array, y: Array) -> list[Array]:
    """The `fetch` for latents that have no texture."""
    return []


def clamp(ops: Ops, x: Array, low: Array, high: Array) -> Array:
    """Limit x to a range. A NaN becomes `low`, so that no look-up leaves its texture."""
    return ops.select(x > low, ops.select(x < high, x, high), low)
