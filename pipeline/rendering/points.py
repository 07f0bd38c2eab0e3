"""How the plugin finds its latents: one class for each kind of model, with the scene parameters that it adds."""

import dataclasses
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.backends import arrays, traced, traced_latents
from pipeline.errors import PipelineError
from pipeline.model.latent_texture import LatentTexture
from pipeline.model.latents import Codes, Family, Latents
from pipeline.rendering import camera, footprint

MAX_BUMP_STRETCH = 1.5  # of a surface against the fitted one, up to which a bump map is filtered


def is_scalar() -> bool:
    return not dr.is_jit_v(mi.Float)


class Uniform:
    is_spatially_varying = False
    needs_differentials = False
    memory: Any

    def __init__(self, latents: Any, props: "mi.Properties", trainable: bool) -> None:
        self.latents, self.memory = latents, None

    def point(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> list["mi.Float"]:
        return []

    def at(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool", is_from_eye: bool = True) -> list["mi.Float"]:
        return self.latents_at(self.point(si, active), active)

    def latents_at(self, point: list["mi.Float"], active: "mi.Bool") -> list["mi.Float"]:
        if not point:
            return []
        if is_scalar():
            return self.latents.at(arrays.SCALAR, np.array(point, float), arrays.fetching(self.latents))
        return traced_latents.latents_at(self.latents, point, self.memory, active)

    def traverse(self, callback: "mi.TraversalCallback") -> None:
        pass

    def parameters_changed(self) -> None:
        pass

    def current(self) -> Latents | None:
        """With what an optimizer has changed."""
        return self.latents


class OnTexture(Uniform):
    is_spatially_varying = True

    def __init__(self, latents: LatentTexture, props: "mi.Properties", trainable: bool) -> None:
        self.latents, self.trainable, level = latents, trainable, props.get("level", "auto")
        self.pixel_angle = float(props.get("pixel_angle", 0.0))
        try:
            self.level = None if level == "auto" else float(level)
            if not 0 <= (self.level or 0) < np.inf:
                raise ValueError
        except (TypeError, ValueError):
            raise PipelineError(f"level={level} is not known. Use auto, or a number from 0, the finest.") from None
        self.needs_differentials = self.level is None
        self.memory = None if is_scalar() else traced_latents.upload(latents, trainable)

    def _level(self, si: "mi.SurfaceInteraction3f", is_from_eye: bool) -> "mi.Float":
        if self.level is not None:
            return self.level
        if not is_from_eye:  # the length of a ray from a lamp says nothing of a pixel's footprint
            return 0.0
        spacing = camera.Spacing(self.pixel_angle, 0.0) if self.pixel_angle else camera.current_spacing()
        level = footprint.level_at(si, self.latents.grid, *(spacing or (None, None)))
        if self.latents.normal == "bump":
            # The blur of a coarse level is that of the slopes on the fitted surface, and is wrong on any other.
            for step in (si.dp_du, si.dp_dv):
                stretch = dr.norm(step) / self.latents.grid.uv_size
                level = dr.select(dr.maximum(stretch, 1 / stretch) <= MAX_BUMP_STRETCH, level, 0)
        return level

    def point(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool", is_from_eye: bool = True) -> list["mi.Float"]:
        return [si.uv.x, si.uv.y, self._level(si, is_from_eye)]

    def _bump_normal(self, si: "mi.SurfaceInteraction3f", x: "mi.Float", y: "mi.Float") -> "mi.Vector3f":
        """Carry a normal from the fitted square to this surface, whose uv may be scaled, mirrored and sheared."""
        # How fast the height falls along u and along v, times z.
        z = dr.sqrt(dr.maximum(1 - x * x - y * y, 1e-4))
        along_u = x * self.latents.grid.uv_size
        along_v = y * self.latents.grid.uv_size

        # Solve for the gradient in the shading frame, whose products with dp_du and dp_dv are those two.
        du = si.sh_frame.to_local(si.dp_du)
        dv = si.sh_frame.to_local(si.dp_dv)
        area = du.x * dv.y - du.y * dv.x
        area = dr.select(area != 0, area, 1)
        slope_x = (along_u * dv.y - along_v * du.y) / area
        slope_y = (along_v * du.x - along_u * dv.x) / area
        return dr.normalize(mi.Vector3f(slope_x, slope_y, z))

    def at(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool", is_from_eye: bool = True) -> list["mi.Float"]:
        x, y, *others = self.latents_at(self.point(si, active, is_from_eye), active)
        if self.latents.normal == "bump":
            x, y, _ = self._bump_normal(si, x, y)
        return [x, y, *others]

    def traverse(self, callback: "mi.TraversalCallback") -> None:
        if self.trainable:
            callback.put("latents", self.memory, mi.ParamFlags.Differentiable)

    def parameters_changed(self) -> None:
        if self.trainable and len(self.memory) != self.latents.texels.size:
            raise PipelineError(f"latents must have {self.latents.texels.size} values, and it has {len(self.memory)}.")

    def current(self) -> Latents:
        if not self.trainable:
            return self.latents
        values = 255 * np.array(self.memory).reshape(self.latents.texels.shape)
        # A channel that has left its range gets a wider one.
        low = np.minimum(values.min(axis=0), 0)
        stretch = (np.maximum(values.max(axis=0), 255) - low) / 255
        scale, offset = self.latents.scale * stretch, self.latents.offset + low * self.latents.scale
        texels = np.rint((values - low) / stretch).astype(np.uint8)
        return dataclasses.replace(self.latents, texels=texels, scale=tuple(scale), offset=tuple(offset))


class InFamily(Uniform):
    def __init__(self, latents: Family, props: "mi.Properties", trainable: bool) -> None:
        self.latents, self.memory, self.values = latents, None, {}
        for entry in latents.ranges:
            name = self.name(entry.key)
            given = props.get(name, [entry.value_at(0.5, channel) for channel in range(len(entry.low))])
            if isinstance(given, str | bool) or (len(entry.low) == 1 and np.size(given) == 3 and np.ptp(given)):
                raise PipelineError(f"{name} must be a {'number' if len(entry.low) == 1 else 'colour'} or a texture.")
            if isinstance(given, mi.Texture):
                self.is_spatially_varying, self.values[name] = True, given
                continue
            numbers = np.resize(np.array(given, float), len(entry.low)).tolist()
            self.values[name] = mi.Float(*numbers) if len(numbers) == 1 else mi.Color3f(*numbers)
        self.parameters_changed()

    @staticmethod
    def name(key: str) -> str:
        """Mitsuba keeps the dot for its own paths."""
        return key.replace(".", "_")

    def point(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> list["mi.Float"]:
        point: list[Any] = []
        for entry, value in zip(self.latents.ranges, self.values.values(), strict=True):
            if isinstance(value, mi.Texture):
                value = value.eval_1(si, active) if len(entry.low) == 1 else value.eval_3(si, active)
            point.extend([value] if len(entry.low) == 1 else value)
        return point

    def traverse(self, callback: "mi.TraversalCallback") -> None:
        for name, value in self.values.items():
            callback.put(name, value, mi.ParamFlags.Differentiable)

    def parameters_changed(self) -> None:
        for entry, value in zip(self.latents.ranges, self.values.values(), strict=True):
            if not isinstance(value, mi.Texture):
                dr.make_opaque(value)
                if not dr.flag(dr.JitFlag.FreezingScope):
                    entry.require(np.array(value).ravel())


class InCollection(Uniform):
    def __init__(self, latents: Codes, props: "mi.Properties", trainable: bool) -> None:
        self.latents, self.memory = latents, None
        if "member" not in props:
            raise PipelineError(f"This model is a collection. Name a member: {', '.join(latents.names)[:2000]}.")
        self.member = member = str(props["member"])
        try:
            parts = (part.rsplit(":", 1) for part in member.split(","))
            blend = {name.strip(): float(share) for name, share in parts} if member not in latents.names else None
        except ValueError:
            blend = None
        code = latents.code_of(blend or member)
        self.stored_code = code
        self.code = code if is_scalar() else traced.resident(mi.Float(code))

    def point(self, si: "mi.SurfaceInteraction3f", active: "mi.Bool") -> list["mi.Float"]:
        if is_scalar():
            return list(self.code)
        return [dr.gather(mi.Float, self.code, index, active) for index in range(self.latents.count)]

    def traverse(self, callback: "mi.TraversalCallback") -> None:
        if not is_scalar():
            callback.put("code", self.code, mi.ParamFlags.Differentiable)

    def parameters_changed(self) -> None:
        if len(self.code) != self.latents.count:
            raise PipelineError(f"code must have {self.latents.count} values, and it has {len(self.code)}.")
        dr.make_opaque(self.code)

    def current(self) -> Latents:
        """A changed code replaces its member's. That of a blend becomes a new member, named by the blend's text."""
        code = np.array(self.code)
        if np.array_equal(code, self.stored_code):
            return self.latents
        codes = dict(zip(self.latents.names, self.latents.codes, strict=True)) | {self.member: code}
        return Codes(tuple(codes), np.array(list(codes.values())))


def points_for(latents: Latents | None, props: "mi.Properties", trainable: bool) -> Uniform:
    kinds = {"texture": OnTexture, "family": InFamily, "collection": InCollection}
    if not isinstance(latents, LatentTexture):
        props.get("level", 0)  # it is the same at every level
    return (kinds[latents.kind] if latents else Uniform)(latents, props, trainable)
