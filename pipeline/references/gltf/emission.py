"""The `gltf_emission` plugin."""

import drjit as dr
import mitsuba as mi


def plugin_class(variant: str) -> type:
    """Return the plugin's class for the variant that is set."""

    class GltfEmission(mi.Emitter):
        """An area light that may be cut out, and may shine from both sides, as Mitsuba's cannot (`gltf_emission`).

        radiance (colour): what it emits where its textures are 1.
        tint, opacity (textures, default 1): factors of that. If one reads a mesh's attribute, which a point that is
            drawn on a shape lacks, `sampling_weight` must be 0.
        double_sided (boolean, default false): whether its back emits too.

        No path can start on it, so it does not work with `ptracer`.
        """

        def __init__(self, props: "mi.Properties") -> None:
            super().__init__(props)
            self.radiance = props.get_emissive_texture("radiance", 1.0)
            self.tint = props.get_texture("tint", 1.0)
            self.opacity = props.get_texture("opacity", 1.0)
            self.is_double_sided = bool(props.get("double_sided", False))
            self.is_sampled = props.get("sampling_weight", 1.0) > 0
            self.m_flags = +mi.EmitterFlags.Surface

        def _emitted(self, si: "mi.SurfaceInteraction3f", cosine: "mi.Float", active: "mi.Bool") -> "mi.Spectrum":
            """Return the radiance in a direction that has this cosine with the front's normal."""
            radiance = self.radiance.eval(si, active) * self.tint.eval(si, active) * self.opacity.eval_1(si, active)
            return dr.select(active & ((cosine > 0) | self.is_double_sided), radiance, 0)

        def eval(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Spectrum":
            return self._emitted(si, si.wi.z, active)

        def eval_direction(
            self, it: "mi.Interaction3f", ds: "mi.DirectionSample3f", active: "mi.Bool" = True
        ) -> "mi.Spectrum":
            if not self.is_sampled:
                return mi.Spectrum(0)
            return self._emitted(mi.SurfaceInteraction3f(ds, it.wavelengths), -dr.dot(ds.d, ds.n), active)

        def sample_direction(
            self, it: "mi.Interaction3f", sample: "mi.Point2f", active: "mi.Bool" = True
        ) -> tuple["mi.DirectionSample3f", "mi.Spectrum"]:
            if self.get_shape() is None:  # Dr.Jit also traces an emitter whose scene is gone.
                return dr.zeros(mi.DirectionSample3f), mi.Spectrum(0)
            ds = self.get_shape().sample_direction(it, sample, active)
            ds.emitter = mi.EmitterPtr(self) if dr.is_jit_v(mi.Float) else self
            return ds, self.eval_direction(it, ds, active) * dr.select(ds.pdf > 0, dr.rcp(ds.pdf), 0)

        def pdf_direction(
            self, it: "mi.Interaction3f", ds: "mi.DirectionSample3f", active: "mi.Bool" = True
        ) -> "mi.Float":
            shape = self.get_shape()
            return mi.Float(0) if shape is None else shape.pdf_direction(it, ds, active)

        def bbox(self) -> "mi.ScalarBoundingBox3f":
            return self.get_shape().bbox()

        def to_string(self) -> str:
            return f"GltfEmission[radiance={self.radiance}, double_sided={self.is_double_sided}]"

    return GltfEmission
