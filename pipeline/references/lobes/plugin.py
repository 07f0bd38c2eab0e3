"""The Mitsuba BSDF of a material that is a sum of lobes."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import drjit as dr
import mitsuba as mi

from pipeline.errors import PipelineError
from pipeline.references.base import Reference
from pipeline.references.lobes.lobe import MaterialLobe, MaterialLobes
from pipeline.references.textured.image_frame import in_image_frame

NARROWEST_RENDERED = 1e-4  # alpha: the limit of Mitsuba's own microfacets
NARROWEST_FITTED = 0.0015  # alpha: the limit of a network


class ShadingPoint(NamedTuple):
    """What a material needs to know to make its lobes."""

    si: "mi.SurfaceInteraction3f"
    wi: "mi.Vector3f"  # It is under the surface only if the material refracts.
    narrowest: float = NARROWEST_RENDERED  # see `Microfacets`
    is_radiance: bool = True


class LobeMaterial(ABC):
    """A material that gives its lobes at any hit. Their directions are in the image frame of `model/axes.py`.

    Attributes:
        refracts: It is the boundary of a solid. Otherwise its back is like its front, with all its axes reversed.
        textures: All its textures, by name.
        has_pattern: It varies in a way that no bitmap shows.
        normal_count: How many shading normals its lobes have, or 0 if that is the surface's own alone.
        corrections: A word for each part of it that an earlier release misread. They enter its fingerprint.
    """

    refracts: bool
    textures: dict[str, "mi.Texture"]
    has_pattern = False
    normal_count: int
    corrections: set[str]

    @abstractmethod
    def lobes(self, hit: ShadingPoint) -> list[MaterialLobe]:
        """Return the terms of the BSDF."""

    @abstractmethod
    def normals(self, si: "mi.SurfaceInteraction3f") -> list["mi.Vector3f"]:
        """Return each of the shading normals, with the length that it has before it is normalised."""

    @abstractmethod
    def varying_values(self, si: "mi.SurfaceInteraction3f") -> list["mi.Float"]:
        """Return the numbers that, with the normals, tell the BSDF at one point from that at another."""


def materials_among(nodes: Iterable["mi.Object"]) -> dict["mi.Object", LobeMaterial]:
    """Return the material of each of these nodes that is a BSDF of this kind."""
    found = {node: getattr(node, "material", None) for node in nodes}
    return {node: material for node, material in found.items() if isinstance(material, LobeMaterial)}


def lets_normals_face_away(reference: Reference) -> bool:
    """Tell whether a shading normal may face away from wi. Mitsuba bends it back, and MaterialX and glTF do not."""
    return bool(materials_among(reference.scene_parameters().hierarchy))


def any_hit() -> "mi.SurfaceInteraction3f":
    """Return a hit of which nothing is known beforehand, and at which a material thus shows all that it can do."""
    si = dr.zeros(mi.SurfaceInteraction3f)
    si.uv = dr.opaque(mi.Point2f, 0.5)
    si.wi = dr.normalize(dr.opaque(mi.Vector3f, 1.0))
    return si


def require_rgb_jit(plugin: str) -> None:
    if not (mi.is_rgb and dr.is_jit_v(mi.Float)) or mi.is_polarized:
        raise PipelineError(
            f"The {plugin} BSDF needs an llvm_ or cuda_ RGB variant, and this is {mi.variant()}. Its fit runs in any."
        )


@functools.cache
def lobe_bsdf_class(variant: str) -> type:
    """Return the base class of such plugins, for the variant that is set. Each variant has its own `mi.BSDF`."""
    flags = mi.BSDFFlags

    class LobeBsdf(mi.BSDF):
        is_noisy = False
        y_against_v = True

        def __init__(self, props: "mi.Properties", material: LobeMaterial) -> None:
            super().__init__(props)
            self.material = material
            self.reverses_back = bool(material.normal_count) and not material.refracts
            self.narrowest = NARROWEST_RENDERED

            # A component is a kind of lobe.
            si = any_hit()
            lobes = material.lobes(ShadingPoint(si, si.wi, NARROWEST_FITTED))
            self.kinds = sorted({lobe.kind for lobe in lobes}, key=int)
            shared = flags.FrontSide | flags.BackSide
            if any(lobe.is_anisotropic for lobe in lobes):
                shared |= +flags.Anisotropic
            if material.textures or material.has_pattern:
                shared |= +flags.SpatiallyVarying
            if material.refracts:
                shared |= +flags.NonSymmetric
            self.m_components = [+kind | shared for kind in self.kinds]
            self.m_flags = functools.reduce(int.__or__, self.m_components, shared)

        def traverse(self, callback: "mi.TraversalCallback") -> None:
            for name, texture in self.material.textures.items():
                callback.put(name, texture, mi.ParamFlags.NonDifferentiable)

        def _to_front(self, si: "mi.SurfaceInteraction3f", direction: "mi.Vector3f") -> "mi.Vector3f":
            """Take a direction to the image frame, and to the front if it has no inside. This undoes itself."""
            direction = in_image_frame(si, direction)
            if self.reverses_back:
                return dr.mulsign(direction, si.wi.z)
            if not self.material.refracts:  # With no shading normals, mirroring does as much as reversing.
                direction.z = dr.mulsign(direction.z, si.wi.z)
            return direction

        def _mixture(self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f") -> MaterialLobes:
            hit = ShadingPoint(si, self._to_front(si, si.wi), self.narrowest, ctx.mode == mi.TransportMode.Radiance)
            wanted = [kind for index, kind in enumerate(self.kinds) if ctx.is_enabled(kind, index)]
            return MaterialLobes([lobe for lobe in self.material.lobes(hit) if lobe.kind in wanted], hit.wi)

        def eval(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Color3f":
            return dr.select(active, self._mixture(ctx, si).value(self._to_front(si, wo)), 0)

        def pdf(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Float":
            return dr.select(active, self._mixture(ctx, si).pdf(self._to_front(si, wo)), 0)

        def eval_pdf(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> tuple["mi.Color3f", "mi.Float"]:
            mixture = self._mixture(ctx, si)
            wo = self._to_front(si, wo)
            return dr.select(active, mixture.value(wo), 0), dr.select(active, mixture.pdf(wo), 0)

        def sample(
            self,
            ctx: "mi.BSDFContext",
            si: "mi.SurfaceInteraction3f",
            sample1: "mi.Float",
            sample2: "mi.Point2f",
            active: "mi.Bool" = True,
        ) -> tuple["mi.BSDFSample3f", "mi.Color3f"]:
            bs, weight = self._mixture(ctx, si).sample(mi.Float(sample1), mi.Point2f(sample2))
            bs.wo = self._to_front(si, bs.wo)
            bs.pdf = dr.select(active, bs.pdf, 0)
            for index, kind in enumerate(self.kinds):
                bs.sampled_component = dr.select(bs.sampled_type == +kind, index, bs.sampled_component)
            return bs, dr.select(active, weight, 0)

        def _energy(self, si: "mi.SurfaceInteraction3f", kinds: int) -> "mi.Color3f":
            lobes = self._mixture(mi.BSDFContext(mi.TransportMode.Radiance, kinds, 2**32 - 1), si).lobes
            wo = -self._to_front(si, si.wi)
            return sum((lobe.albedo() if lobe.pdf else lobe.value(wo) for lobe in lobes), mi.Color3f(0))

        def eval_null_transmission(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Color3f":
            return dr.select(active, self._energy(si, +flags.Null), 0)

        def eval_diffuse_reflectance(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Color3f":
            """Return an estimate of the reflected albedo, which is what a denoiser wants."""
            return dr.select(active, dr.clip(self._energy(si, +flags.Reflection), 0, 1), 0)

        def to_string(self) -> str:
            return f"{type(self).__name__}[{self.material}]"

    return LobeBsdf
