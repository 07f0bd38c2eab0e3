"""The `gltf_lamp` plugin."""

import math

import drjit as dr
import mitsuba as mi
import numpy as np

NARROWEST_EDGE = 1e-3  # of a spot's cone, as a difference of cosines


def plugin_class(variant: str) -> type:
    """Return the plugin's class for the variant that is set."""

    class GltfLamp(mi.Emitter):
        """A point or spot light that fades as KHR_lights_punctual says (`gltf_lamp`).

        intensity (colour), to_world (transform): as for Mitsuba's `point` and `spot`.
        beam_width, cutoff_angle (degrees): a spot's inner and outer cone, about its +z.
        range (number, default infinite): the distance at which it has faded to nothing.

        No path can start on it, so it does not work with `ptracer`.
        """

        def __init__(self, props: "mi.Properties") -> None:
            super().__init__(props)
            to_world = np.array(props["to_world"].matrix)
            self.axis = to_world[:3, 2].tolist()
            self.range = props.get("range", math.inf)
            self.cone = [math.cos(math.radians(props[key])) for key in ("beam_width", "cutoff_angle") if key in props]
            intensity = props.get_emissive_texture("intensity", 1.0)
            bulb = {"type": "point", "position": to_world[:3, 3].tolist(), "intensity": intensity}
            self.bulb = mi.load_dict(bulb, parallel=False)
            self.m_flags = +mi.EmitterFlags.DeltaPosition

        def _fading(self, ds: "mi.DirectionSample3f") -> "mi.Float":
            """Return the fraction of the bare bulb's light that is left."""
            fraction = dr.maximum(1 - dr.square(dr.square(ds.dist / self.range)), 0)
            if not self.cone:
                return fraction
            inner, outer = self.cone
            cosine = -dr.dot(ds.d, mi.Vector3f(self.axis))
            return fraction * dr.square(dr.clip((cosine - outer) / max(inner - outer, NARROWEST_EDGE), 0, 1))

        def sample_direction(
            self, it: "mi.Interaction3f", sample: "mi.Point2f", active: "mi.Bool" = True
        ) -> tuple["mi.DirectionSample3f", "mi.Spectrum"]:
            ds, weight = self.bulb.sample_direction(it, sample, active)
            ds.emitter = mi.EmitterPtr(self) if dr.is_jit_v(mi.Float) else self
            return ds, weight * self._fading(ds)

        def eval_direction(
            self, it: "mi.Interaction3f", ds: "mi.DirectionSample3f", active: "mi.Bool" = True
        ) -> "mi.Spectrum":
            return self.bulb.eval_direction(it, ds, active) * self._fading(ds)

        def pdf_direction(
            self, it: "mi.Interaction3f", ds: "mi.DirectionSample3f", active: "mi.Bool" = True
        ) -> "mi.Float":
            return mi.Float(0)

        def eval(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool" = True) -> "mi.Spectrum":
            return mi.Spectrum(0)

        def bbox(self) -> "mi.ScalarBoundingBox3f":
            return self.bulb.bbox()

        def to_string(self) -> str:
            return f"GltfLamp[range={self.range}]"

    return GltfLamp
