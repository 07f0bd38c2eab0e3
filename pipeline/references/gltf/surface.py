"""The `gltf_surface` plugin: what a glTF mesh adds to its material. It stays as it is around a neural one."""

import functools
from typing import NamedTuple

import drjit as dr
import mitsuba as mi

from pipeline.frameworks.traced import channel_mean
from pipeline.references.lobes.microfacets import frame_about
from pipeline.references.textured.image_frame import in_image_frame

BLACK_PROBABILITY = 0.2  # of a tinted surface's samples. Most of its light is in the other term.


class _Term(NamedTuple):
    """One of the BSDFs that a surface is the sum of."""

    bsdf: "mi.BSDF"
    weight: "mi.Spectrum"
    probability: "mi.Float"  # that a sample comes from it


def _is_back(si: "mi.SurfaceInteraction3f") -> "mi.Bool":
    """Tell whether a hit is on the back of its triangle. Near a silhouette, the shading normal would mislead."""
    return dr.dot(si.n, si.to_world(si.wi)) < 0


def _is_turned_from(eye: "mi.Sensor", si: "mi.SurfaceInteraction3f") -> "mi.Bool":
    to_world = eye.world_transform()
    if "Orthographic" in eye.class_name():
        return dr.dot(si.n, to_world @ mi.Vector3f(0, 0, 1)) > 0
    return dr.dot(si.n, si.p - to_world.translation()) > 0


def plugin_class(variant: str) -> type:
    """Return the plugin's class for the variant that is set."""
    flags = mi.BSDFFlags

    class GltfSurface(mi.BSDF):
        """A material on a glTF mesh (`gltf_surface`).

        base (BSDF): the material.
        single_sided (boolean, default false): rays pass through its back.
        culled_for_lamps (boolean, default false): a lamp does not see its back either, and so shines through it. This
            acts on shadow rays alone, so it is for scenes that punctual lamps light.
        eye (sensor): a face whose back is to this camera is not there for any ray, as in a viewer.
        tint (texture), black (BSDF): a vertex colour, and the material with a base colour of zero. A material is
            linear in its base colour, so a mix of the two in each channel is the tinted material.
        opacity (texture, default 1): the fraction of the surface that is there.
        tangent, handedness (textures): the mesh's own tangent in the world, and its w.
        normals (texture): a normal map, for a base that has none of its own. Unlike Mitsuba's, it follows mirrored uv.
        """

        def __init__(self, props: "mi.Properties") -> None:
            super().__init__(props)
            self.base = props["base"]
            self.is_single_sided = bool(props.get("single_sided", False))
            self.is_culled_for_lamps = bool(props.get("culled_for_lamps", False))
            self.eye = props.get("eye")
            self.tint = props.get("tint")
            self.black = props.get("black")
            self.opacity = props.get("opacity")
            self.tangent = props.get("tangent")
            self.handedness = props.get("handedness")
            self.normals = props.get("normals")

            components = [self.base.flags(index) for index in range(self.base.component_count())]
            if self.is_single_sided or self.opacity is not None or self.eye is not None:
                components.append(+flags.Null | +flags.DeltaTransmission | +flags.FrontSide | +flags.BackSide)
            self.m_components = components  # Reading this gives a copy, so it cannot be appended to.
            self.m_flags = functools.reduce(int.__or__, components, self.base.flags())

        def traverse(self, callback: "mi.TraversalCallback") -> None:
            for name in ("base", "black"):
                if getattr(self, name) is not None:
                    callback.put(name, getattr(self, name), mi.ParamFlags.Differentiable)

        def _is_culled(self, si: "mi.SurfaceInteraction3f") -> "mi.Bool":
            return _is_back(si) if self.is_single_sided else mi.Bool(False)

        def _coverage(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> "mi.Float":
            coverage = mi.Float(1) if self.opacity is None else self.opacity.eval_1(si, active)
            return coverage if self.eye is None else dr.select(_is_turned_from(self.eye, si), 0.0, coverage)

        def _terms(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> list[_Term]:
            seen = dr.select(self._is_culled(si), 0.0, self._coverage(si, active))
            if self.tint is None:
                return [_Term(self.base, mi.Spectrum(seen), seen)]
            tint = self.tint.eval(si, active)
            return [
                _Term(self.base, seen * tint, seen * (1 - BLACK_PROBABILITY)),
                _Term(self.black, seen * (1 - tint), seen * BLACK_PROBABILITY),
            ]

        def _on_own_tangents(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> "mi.SurfaceInteraction3f":
            """Return the hit as it would be if its uv ran along the mesh's own tangents."""
            if self.tangent is None:
                return si
            normal = mi.Vector3f(si.sh_frame.n)
            tangent = mi.Vector3f(self.tangent.eval_3(si, active))
            tangent -= normal * dr.dot(normal, tangent)
            tangent = dr.select(dr.squared_norm(tangent) > 1e-12, dr.normalize(tangent), si.sh_frame.s)
            turned = mi.SurfaceInteraction3f(si)
            turned.sh_frame = mi.Frame3f(tangent, dr.cross(normal, tangent), normal)
            turned.wi = turned.to_local(si.to_world(si.wi))
            turned.dp_du = tangent * dr.norm(si.dp_du)
            # glTF's bitangent points to the top of an image, and so against v.
            turned.dp_dv = dr.mulsign(turned.sh_frame.t, -self.handedness.eval_1(si, active)) * dr.norm(si.dp_dv)
            return turned

        def _shaded(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> "mi.SurfaceInteraction3f":
            """Return the hit in the frame that the base is to shade it in."""
            hit = self._on_own_tangents(si, active)
            if self.normals is None:
                return hit
            frame = frame_about(in_image_frame(hit, self.normals.eval_3(hit, active)), mi.Vector3f(1, 0, 0))
            tilted = mi.SurfaceInteraction3f(hit)
            tilted.sh_frame = mi.Frame3f(*(hit.to_world(axis) for axis in (frame.s, frame.t, frame.n)))
            tilted.wi = frame.to_local(hit.wi)
            return tilted

        def _turn(
            self, direction: "mi.Vector3f", old: "mi.SurfaceInteraction3f", new: "mi.SurfaceInteraction3f"
        ) -> "mi.Vector3f":
            is_turned = self.tangent is not None or self.normals is not None
            return new.to_local(old.to_world(direction)) if is_turned else direction

        def _is_sealed(self, wo: "mi.Vector3f", turned_wo: "mi.Vector3f") -> "mi.Bool":
            """Tell whether a direction is on the same side of the surface and of its normal map. Other light leaks."""
            return mi.Bool(True) if self.normals is None else wo.z * turned_wo.z > 0

        def eval_pdf(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> tuple["mi.Spectrum", "mi.Float"]:
            hit = self._shaded(si, active)
            turned_wo = self._turn(wo, si, hit)
            value = mi.Spectrum(0)
            pdf = mi.Float(0)
            for term in self._terms(si, active):
                its_value, its_pdf = term.bsdf.eval_pdf(ctx, hit, turned_wo, active)
                value = value + term.weight * its_value
                pdf = pdf + term.probability * its_pdf
            return dr.select(self._is_sealed(wo, turned_wo), value, 0), pdf

        def eval(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Spectrum":
            return self.eval_pdf(ctx, si, wo, active)[0]

        def pdf(
            self, ctx: "mi.BSDFContext", si: "mi.SurfaceInteraction3f", wo: "mi.Vector3f", active: "mi.Bool" = True
        ) -> "mi.Float":
            return self.eval_pdf(ctx, si, wo, active)[1]

        def _passing(
            self, si: "mi.SurfaceInteraction3f", choice: "mi.Float", active: "mi.Bool"
        ) -> tuple["mi.BSDFSample3f", "mi.Spectrum"]:
            """Return the sample that goes straight on, through a hole or through a back.

            A back passes all of a ray, but only some of a shadow ray. The rest is marked as refracted, so that an
            integrator does not count on a shadow ray to find the light behind it.
            """
            bs = dr.zeros(mi.BSDFSample3f)
            bs.wo = -si.wi
            bs.eta = 1
            bs.sampled_component = max(len(self.m_components) - 1, 0)  # A black material has no components.
            is_culled = self._is_culled(si)
            clear = self.eval_null_transmission(si, active)
            chance = channel_mean(clear)
            is_null = dr.select(is_culled, choice, -1.0) < chance
            bs.sampled_type = dr.select(is_null, mi.UInt32(+flags.Null), mi.UInt32(+flags.DeltaTransmission))
            bs.pdf = dr.select(is_culled, dr.select(is_null, chance, 1 - chance), 1 - self._coverage(si, active))
            return bs, dr.select(is_culled, dr.select(is_null, clear, 1 - clear) * dr.rcp(bs.pdf), 1)

        def sample(
            self,
            ctx: "mi.BSDFContext",
            si: "mi.SurfaceInteraction3f",
            sample1: "mi.Float",
            sample2: "mi.Point2f",
            active: "mi.Bool" = True,
        ) -> tuple["mi.BSDFSample3f", "mi.Spectrum"]:
            hit = self._shaded(si, active)
            bs, weight = self._passing(si, sample1, active)
            start = mi.Float(0)
            for term in self._terms(si, active):
                is_chosen = active & (sample1 >= start) & (sample1 < start + term.probability)
                scale = dr.select(is_chosen, dr.rcp(term.probability), 0)
                drawn, its_weight = term.bsdf.sample(ctx, hit, (sample1 - start) * scale, sample2, is_chosen)
                wo = self._turn(drawn.wo, hit, si)
                its_weight = dr.select(self._is_sealed(wo, drawn.wo), its_weight, 0)
                drawn.wo = wo
                drawn.pdf *= term.probability
                bs = dr.select(is_chosen, drawn, bs)
                weight = dr.select(is_chosen, its_weight * term.weight * scale, weight)
                start = start + term.probability

            if self.tint is not None:  # Either term could have drawn a smooth sample.
                value, pdf = self.eval_pdf(ctx, si, bs.wo, active)
                is_smooth = mi.has_flag(bs.sampled_type, flags.Smooth) & (bs.pdf > 0) & (pdf > 0)
                bs.pdf = dr.select(is_smooth, pdf, bs.pdf)
                weight = dr.select(is_smooth, value * dr.rcp(pdf), weight)
            return bs, dr.select(active, weight, 0)

        def eval_null_transmission(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Spectrum":
            clear = self.base.eval_null_transmission(si, active)
            if self.tint is not None:
                clear = dr.lerp(self.black.eval_null_transmission(si, active), clear, self.tint.eval(si, active))
            coverage = self._coverage(si, active)
            if self.is_culled_for_lamps:  # A shadow ray meets the front of a face whose back is to the lamp.
                coverage = dr.select(_is_back(si), coverage, 0.0)
            return dr.select(active, dr.lerp(1, clear, coverage), 0)

        def eval_diffuse_reflectance(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Spectrum":
            return sum(term.weight * term.bsdf.eval_diffuse_reflectance(si, active) for term in self._terms(si, active))

        def to_string(self) -> str:
            return f"GltfSurface[base={self.base}, single_sided={self.is_single_sided}]"

    return GltfSurface
